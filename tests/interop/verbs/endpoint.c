/* Making, connecting and destroying an endpoint. */
#include "endpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define made(object) require(object, "%s: %s", #object, strerror(errno))
#define done(call) require((errno = (call)) == 0, "%s: %s", #call, strerror(errno))

enum {
	PORT = 1,
	READS_IN_FLIGHT = 4,
	/* 4.096 us times two to this power: 17 ms. */
	ACK_TIMEOUT = 12,
	MOST_RETRIES = 7,
	/* 5 ms. */
	RNR_TIMER = 18,
	/* Every batch crosses the wrap of the sequence numbers. */
	FIRST_PSN = 0xfffffa,
	MULTICAST_QPN = 0xffffff,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

/* ff12::1b71 */
static const union ibv_gid group = { .raw = { 0xff, 0x12, [14] = 0x1b, 0x71 } };

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	made(list);
	for (struct ibv_device **device = list; *device; device++)
		if (strcmp(ibv_get_device_name(*device), name) == 0)
			context = ibv_open_device(*device);
	ibv_free_device_list(list);
	require(context, "cannot open %s", name);
	return context;
}

static void create_queue_pair(struct endpoint *end, const char *transport)
{
	struct ibv_qp_init_attr wanted = {
		.send_cq = end->sent,
		.recv_cq = end->received,
		.cap = { MAX_SENDS, MAX_MESSAGES, MAX_PIECES, MAX_PIECES, MAX_INLINE },
		.qp_type = IBV_QPT_RC,
	};

	if (strcmp(transport, "uc") == 0) {
		wanted.qp_type = IBV_QPT_UC;
	} else if (strcmp(transport, "ud") == 0) {
		wanted.qp_type = IBV_QPT_UD;
	} else if (strcmp(transport, "srq") == 0) {
		struct ibv_srq_init_attr shared = { .attr = { MAX_MESSAGES, MAX_PIECES, 0 } };

		made(wanted.srq = end->srq = ibv_create_srq(end->pd, &shared));
	} else {
		require(strcmp(transport, "rc") == 0, "no transport %s", transport);
	}
	made(end->qp = ibv_create_qp(end->pd, &wanted));
}

void endpoint_open(struct endpoint *end, const char *device, const char *transport)
{
	struct ibv_port_attr port;
	struct ibv_qp_attr init = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS,
	};
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	*end = (struct endpoint){ .context = open_device(device) };
	made(end->pd = ibv_alloc_pd(end->context));
	made(end->memory = aligned_alloc(4096, MEMORY_BYTES));
	made(end->mr = ibv_reg_mr(end->pd, end->memory, MEMORY_BYTES,
				  IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));
	made(end->sent = ibv_create_cq(end->context, MAX_SENDS, NULL, NULL, 0));
	made(end->received = ibv_create_cq(end->context, MAX_MESSAGES, NULL, NULL, 0));
	create_queue_pair(end, transport);
	mask |= end->qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	done(ibv_modify_qp(end->qp, &init, mask));
	done(ibv_query_port(end->context, PORT, &port));
	end->own = (struct address){ port.lid, end->qp->qp_num, FIRST_PSN, (uintptr_t)end->memory,
				     end->mr->rkey };
}

void endpoint_connect(struct endpoint *end, const struct address *peer)
{
	struct ibv_qp_attr attr = {
		.ah_attr = { .dlid = peer->lid, .port_num = PORT },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qpn,
		.rq_psn = peer->psn,
		.sq_psn = end->own.psn,
		.max_dest_rd_atomic = READS_IN_FLIGHT,
		.max_rd_atomic = READS_IN_FLIGHT,
		.min_rnr_timer = RNR_TIMER,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = MOST_RETRIES,
		.rnr_retry = MOST_RETRIES,
	};
	int to_receive = IBV_QP_STATE, to_send = IBV_QP_STATE | IBV_QP_SQ_PSN;

	end->peer = *peer;
	if (end->qp->qp_type == IBV_QPT_UD)
		made(end->ah = ibv_create_ah(end->pd, &attr.ah_attr));
	else
		to_receive |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (end->qp->qp_type == IBV_QPT_RC) {
		to_receive |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		to_send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			   IBV_QP_MAX_QP_RD_ATOMIC;
	}
	attr.qp_state = IBV_QPS_RTR;
	done(ibv_modify_qp(end->qp, &attr, to_receive));
	attr.qp_state = IBV_QPS_RTS;
	done(ibv_modify_qp(end->qp, &attr, to_send));
}

void endpoint_join(struct endpoint *end, uint16_t lid)
{
	done(ibv_attach_mcast(end->qp, &group, lid));
	end->group_lid = lid;
}

void endpoint_aim_at_group(struct endpoint *end, uint16_t lid)
{
	struct ibv_ah_attr path = {
		.grh = { .dgid = group, .hop_limit = 1 },
		.dlid = lid,
		.is_global = 1,
		.port_num = PORT,
	};

	done(ibv_destroy_ah(end->ah));
	made(end->ah = ibv_create_ah(end->pd, &path));
	end->peer.qpn = MULTICAST_QPN;
}

void check_group_header(const struct ibv_grh *header)
{
	require(memcmp(&header->dgid, &group, sizeof(group)) == 0, "the GRH names another group");
}

void endpoint_close(struct endpoint *end)
{
	if (!end->context)
		return;
	if (end->group_lid)
		done(ibv_detach_mcast(end->qp, &group, end->group_lid));
	done(ibv_destroy_qp(end->qp));
	if (end->ah)
		done(ibv_destroy_ah(end->ah));
	if (end->srq)
		done(ibv_destroy_srq(end->srq));
	done(ibv_destroy_cq(end->sent));
	done(ibv_destroy_cq(end->received));
	done(ibv_dereg_mr(end->mr));
	done(ibv_dealloc_pd(end->pd));
	done(ibv_close_device(end->context));
	free(end->memory);
	end->context = NULL;
}
