/* Posting a batch, and checking each of its completions. */
#include "endpoint.h"

#include <arpa/inet.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
	LIMIT_SECONDS = 40,
	POLL_PAUSE_US = 500,
	/* mlx4 takes the BlueFlame path only for an inline request that is posted alone. */
	POSTED_SINGLY = 6,
	/* Message n carries this plus n. */
	FIRST_IMMEDIATE = 0x1b710000,
};

static struct ibv_wc take(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	time_t limit = time(NULL) + LIMIT_SECONDS;
	struct ibv_wc wc;
	int taken;

	while ((taken = ibv_poll_cq(cq, 1, &wc)) == 0) {
		require(time(NULL) < limit, "request %lu did not complete", id);
		usleep(POLL_PAUSE_US);
	}
	require(taken == 1, "polling for request %lu failed", id);
	require(wc.wr_id == id && wc.status == status, "expected request %lu with '%s', got %lu with '%s'",
		id, ibv_wc_status_str(status), (uint64_t)wc.wr_id, ibv_wc_status_str(wc.status));
	return wc;
}

static void require_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };

	require(ibv_poll_cq(cq, 1, &wc) == 0, "request %lu has a completion too many",
		(uint64_t)wc.wr_id);
}

/* Cuts a range into one to three pieces, by the message's index. None of them is empty. */
static int scatter(const struct endpoint *end, uint32_t index, uint32_t offset, uint32_t length,
		   struct ibv_sge *pieces)
{
	uint32_t count = index % MAX_PIECES + 1;

	if (count > length)
		count = length;
	for (uint32_t piece = 0; piece < count; piece++) {
		uint32_t from = length * piece / count, to = length * (piece + 1) / count;

		pieces[piece] = (struct ibv_sge){ end->own.memory + offset + from, to - from,
						  end->mr->lkey };
	}
	return count;
}

/* Posts a receive for each message, all in one call. */
void post_receives(struct endpoint *end)
{
	static struct ibv_recv_wr requests[MAX_MESSAGES];
	static struct ibv_sge pieces[MAX_MESSAGES][MAX_PIECES];
	struct ibv_recv_wr *refused;
	uint32_t header = header_bytes(end);

	for (uint32_t index = 0; index < end->count; index++) {
		const struct message *message = &end->messages[index];

		requests[index] = (struct ibv_recv_wr){
			.wr_id = index,
			.next = index + 1 < end->count ? &requests[index + 1] : NULL,
			.sg_list = pieces[index],
			.num_sge = scatter(end, index, message->offset - header,
					   message->length + header, pieces[index]),
		};
	}
	require((end->srq ? ibv_post_srq_recv(end->srq, requests, &refused) :
			    ibv_post_recv(end->qp, requests, &refused)) == 0,
		"receive %lu was refused", (uint64_t)refused->wr_id);
}

static void check_datagram(const struct endpoint *end, const struct ibv_wc *wc)
{
	struct ibv_grh header;

	require(wc->src_qp == end->peer.qpn && wc->slid == end->peer.lid,
		"a datagram came from LID %u, QP %#x", wc->slid, wc->src_qp);
	require(!(wc->wc_flags & IBV_WC_GRH) == !end->group_lid, "the GRH flag is wrong");
	if (end->group_lid) {
		memcpy(&header, end->memory + end->messages[wc->wr_id].offset - GRH_BYTES, GRH_BYTES);
		check_group_header(&header);
	}
}

/* Takes the receives that the peer's batch of `opcode` has used. */
void await_receives(struct endpoint *end, enum ibv_wr_opcode opcode)
{
	bool written = opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	for (uint32_t index = 0; index < end->count; index++) {
		struct ibv_wc wc = take(end->received, index, IBV_WC_SUCCESS);
		bool has_immediate = wc.wc_flags & IBV_WC_WITH_IMM;

		require(wc.opcode == (written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV),
			"receive %u has opcode %d", index, wc.opcode);
		require(wc.qp_num == end->own.qpn, "receive %u names QP %#x", index, wc.qp_num);
		require(wc.byte_len == end->messages[index].length + header_bytes(end),
			"receive %u has length %u", index, wc.byte_len);
		require(has_immediate == (opcode != IBV_WR_SEND) &&
				(!has_immediate || ntohl(wc.imm_data) == FIRST_IMMEDIATE + index),
			"receive %u has wrong immediate data", index);
		if (end->qp->qp_type == IBV_QPT_UD)
			check_datagram(end, &wc);
	}
	require_empty(end->received);
}

static void post(struct endpoint *end, struct ibv_send_wr *requests)
{
	struct ibv_send_wr *refused = requests;

	require(ibv_post_send(end->qp, requests, &refused) == 0, "request %lu was refused",
		(uint64_t)refused->wr_id);
}

/* A list signals every third message, and its last. */
static bool is_signalled(uint32_t index, uint32_t past)
{
	return index % 3 == 1 || index + 1 == past;
}

/* Posts the messages from `first` to before `past` in one call. */
static void post_list(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t first,
		      uint32_t past, bool signals)
{
	static struct ibv_send_wr requests[MAX_SENDS];
	static struct ibv_sge pieces[MAX_SENDS][MAX_PIECES];

	for (uint32_t index = first; index < past; index++) {
		const struct message *message = &end->messages[index];
		struct ibv_send_wr *request = &requests[index - first];

		*request = (struct ibv_send_wr){
			.wr_id = index,
			.next = index + 1 < past ? request + 1 : NULL,
			.sg_list = pieces[index - first],
			.num_sge = scatter(end, index, message->offset, message->length,
					   pieces[index - first]),
			.opcode = opcode,
			.send_flags = signals && is_signalled(index, past) ? IBV_SEND_SIGNALED : 0,
			.imm_data = htonl(FIRST_IMMEDIATE + index),
			.wr.rdma = { end->peer.memory + message->offset, end->peer.rkey },
		};
		if (index % 2 && message->length <= MAX_INLINE && opcode != IBV_WR_RDMA_READ)
			request->send_flags |= IBV_SEND_INLINE;
		if (end->ah) {
			request->wr.ud.ah = end->ah;
			request->wr.ud.remote_qpn = end->peer.qpn;
			request->wr.ud.remote_qkey = QKEY;
		}
	}
	post(end, requests);
}

static enum ibv_wc_opcode completion_of(enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return IBV_WC_RDMA_WRITE;
	case IBV_WR_RDMA_READ:
		return IBV_WC_RDMA_READ;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return IBV_WC_FETCH_ADD;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return IBV_WC_COMP_SWAP;
	default:
		return IBV_WC_SEND;
	}
}

static void await_request(struct endpoint *end, uint32_t id, enum ibv_wr_opcode opcode)
{
	struct ibv_wc wc = take(end->sent, id, IBV_WC_SUCCESS);

	require(wc.opcode == completion_of(opcode), "request %u has opcode %d", id, wc.opcode);
	require(opcode != IBV_WR_RDMA_READ || wc.byte_len == end->messages[id].length,
		"read %u has length %u", id, wc.byte_len);
}

/* Moves the whole batch: the first messages singly, then a full send queue at a time. */
void transfer(struct endpoint *end, enum ibv_wr_opcode opcode)
{
	for (uint32_t first = 0, past; first < end->count; first = past) {
		past = first + (first < POSTED_SINGLY ? 1 : MAX_SENDS);
		if (past > end->count)
			past = end->count;
		post_list(end, opcode, first, past, true);
		for (uint32_t index = first; index < past; index++)
			if (is_signalled(index, past))
				await_request(end, index, opcode);
	}
	require_empty(end->sent);
}

/* Works on the peer's first word, and returns what it held. */
uint64_t atomic(struct endpoint *end, enum ibv_wr_opcode opcode, uint64_t compare_or_add,
		uint64_t swap)
{
	uint64_t original;
	struct ibv_sge result = { end->own.memory + sizeof(original), sizeof(original), end->mr->lkey };
	struct ibv_send_wr request = {
		.sg_list = &result,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.atomic = { end->peer.memory, compare_or_add, swap, end->peer.rkey },
	};

	post(end, &request);
	await_request(end, 0, opcode);
	memcpy(&original, end->memory + sizeof(original), sizeof(original));
	return original;
}

/* Posts the batch in lists of growing length to a peer that has no receives, breaks the queue
 * pair, and expects each send, and each receive of its own, to be flushed exactly once. */
void flush(struct endpoint *end)
{
	struct ibv_qp_attr broken = { .qp_state = IBV_QPS_ERR };

	require(end->count <= MAX_SENDS, "the batch is too large");
	if (!end->srq)
		post_receives(end);
	for (uint32_t first = 0, length = 1; first < end->count; first += length++) {
		uint32_t past = first + length < end->count ? first + length : end->count;

		post_list(end, IBV_WR_SEND, first, past, length % 2 == 0);
	}
	require_empty(end->sent);
	require(ibv_modify_qp(end->qp, &broken, IBV_QP_STATE) == 0, "cannot enter the error state");
	for (uint32_t index = 0; index < end->count; index++) {
		take(end->sent, index, IBV_WC_WR_FLUSH_ERR);
		if (!end->srq)
			take(end->received, index, IBV_WC_WR_FLUSH_ERR);
	}
	/* One more shows that nothing else was on its way. */
	post_list(end, IBV_WR_SEND, 0, 1, false);
	take(end->sent, 0, IBV_WC_WR_FLUSH_ERR);
	require_empty(end->sent);
	require_empty(end->received);
}
