/* Where a batch's messages lie, and what each byte should be. Both ends of a transfer lay out the
 * same batch, and fill their memory from different seeds. */
#include "endpoint.h"

/* No two nearby offsets or seeds give the same run of bytes. */
static uint8_t pattern(uint32_t seed, uint32_t offset)
{
	uint32_t mixed = (offset + (seed << 20)) * 0x9e3779b1u;

	return ((mixed ^ (mixed >> 15)) * 0x85ebca6bu) >> 24;
}

/* The first byte past the last message, or past the two words of the atomics. */
static uint32_t batch_end(const struct endpoint *end)
{
	if (end->count == 0)
		return 2 * sizeof(uint64_t);
	return end->messages[end->count - 1].offset + end->messages[end->count - 1].length;
}

/* What a receive takes before its message. */
uint32_t header_bytes(const struct endpoint *end)
{
	return end->qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
}

void batch_add(struct endpoint *end, uint32_t length)
{
	uint32_t offset = batch_end(end) + GAP_BYTES;

	require(end->count < MAX_MESSAGES && (uint64_t)offset + length + GAP_BYTES <= MEMORY_BYTES,
		"the batch is too large");
	end->messages[end->count++] = (struct message){ offset, length };
}

void batch_fill(struct endpoint *end, uint32_t seed)
{
	uint32_t last = batch_end(end) + GAP_BYTES;

	end->seed = seed;
	for (uint32_t offset = 0; offset < last; offset++)
		end->memory[offset] = pattern(seed, offset);
}

static void check_range(const struct endpoint *end, uint32_t seed, uint32_t from, uint32_t to)
{
	for (uint32_t offset = from; offset < to; offset++)
		require(end->memory[offset] == pattern(seed, offset),
			"wrong byte at offset %u, in %s from %u to %u: %#x for %#x", offset,
			seed == end->seed ? "the guard" : "the message", from, to,
			end->memory[offset], pattern(seed, offset));
}

/* Each message holds the pattern of `seed`, and all around them is as it was filled. */
void batch_check(const struct endpoint *end, uint32_t seed)
{
	uint32_t header = header_bytes(end), checked = 0;

	for (uint32_t index = 0; index < end->count; index++) {
		const struct message *message = &end->messages[index];

		check_range(end, end->seed, checked, message->offset - header);
		checked = message->offset + message->length;
		check_range(end, seed, message->offset, checked);
	}
	check_range(end, end->seed, checked, checked + GAP_BYTES);
}
