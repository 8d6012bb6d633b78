/* One queue pair with its memory, and the batch of messages that it is moving. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	MAX_MESSAGES = 1024,
	MAX_SENDS = 64,
	MAX_PIECES = 3,
	MAX_INLINE = 48,
	MEMORY_BYTES = 1 << 20,
	/* Before each message: guard bytes, then room for a datagram's GRH. It is odd, so that
	 * messages begin at every alignment. */
	GAP_BYTES = 67,
	GRH_BYTES = 40,
	QKEY = 0x1b71c0de,
};

struct address {
	uint16_t lid;
	uint32_t qpn, psn;
	uint64_t memory;
	uint32_t rkey;
};

struct message {
	uint32_t offset, length;
};

struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *sent, *received;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	/* Its first word is the target of atomics, and the second takes their results. */
	uint8_t *memory;
	struct address own, peer;
	/* Zero unless it has joined the multicast group. */
	uint16_t group_lid;
	uint32_t seed, count;
	struct message messages[MAX_MESSAGES];
};

/* Prints the message and exits, which the harness takes as the failure of its command. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* endpoint.c */
void endpoint_open(struct endpoint *, const char *device, const char *transport);
void endpoint_connect(struct endpoint *, const struct address *peer);
void endpoint_join(struct endpoint *, uint16_t lid);
void endpoint_aim_at_group(struct endpoint *, uint16_t lid);
void check_group_header(const struct ibv_grh *);
void endpoint_close(struct endpoint *);

/* batch.c */
uint32_t header_bytes(const struct endpoint *);
void batch_add(struct endpoint *, uint32_t length);
void batch_fill(struct endpoint *, uint32_t seed);
void batch_check(const struct endpoint *, uint32_t seed);

/* work.c */
void post_receives(struct endpoint *);
void await_receives(struct endpoint *, enum ibv_wr_opcode);
void transfer(struct endpoint *, enum ibv_wr_opcode);
uint64_t atomic(struct endpoint *, enum ibv_wr_opcode, uint64_t compare_or_add, uint64_t swap);
void flush(struct endpoint *);

#endif
