/* verbs-check: moves batches of messages with rdma-core, and checks every byte and completion.
 *
 * It obeys lines of the form "ENDPOINT COMMAND ARGUMENT...", and ends each answer with "@@ 0".
 * At the first fault it says what was wrong and exits with status 1. */
#include "endpoint.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ENDPOINTS = 2 };
static const char separators[] = " \n";

_Noreturn void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	exit(1);
}

static const char *word(void)
{
	const char *next = strtok(NULL, separators);

	require(next, "an argument is missing");
	return next;
}

static uint64_t number(void)
{
	return strtoull(word(), NULL, 10);
}

static enum ibv_wr_opcode operation(void)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "write-immediate",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send-immediate",
		[IBV_WR_RDMA_READ] = "read",
	};
	const char *name = word();

	for (size_t opcode = 0; opcode < sizeof(names) / sizeof(*names); opcode++)
		if (strcmp(name, names[opcode]) == 0)
			return opcode;
	fail("no operation %s", name);
}

/* open DEVICE TRANSPORT: answers with its address. */
static void open_command(struct endpoint *end)
{
	const char *device = word();

	endpoint_close(end);
	endpoint_open(end, device, word());
	printf("%u %u %u %" PRIu64 " %u", end->own.lid, end->own.qpn, end->own.psn, end->own.memory,
	       end->own.rkey);
}

/* connect LID QPN PSN MEMORY RKEY */
static void connect_command(struct endpoint *end)
{
	struct address peer;

	peer.lid = number();
	peer.qpn = number();
	peer.psn = number();
	peer.memory = number();
	peer.rkey = number();
	endpoint_connect(end, &peer);
}

/* prepare SEED COUNT LENGTH...: a batch of COUNT messages, which take the lengths in turn. */
static void prepare_command(struct endpoint *end)
{
	uint32_t seed = number(), count = number();
	const char *length;

	end->count = 0;
	while (end->count < count && (length = strtok(NULL, separators)))
		batch_add(end, strtoul(length, NULL, 10));
	for (uint32_t index = 0; end->count < count; index++)
		batch_add(end, end->messages[index].length);
	batch_fill(end, seed);
}

/* exchange VALUE: replaces the word that atomics work on, and answers with what it held. */
static void exchange_command(struct endpoint *end)
{
	uint64_t before, after = number();

	memcpy(&before, end->memory, sizeof(before));
	memcpy(end->memory, &after, sizeof(after));
	printf("%" PRIu64, before);
}

static void obey(struct endpoint *end, const char *command)
{
	if (strcmp(command, "open") == 0) {
		open_command(end);
		return;
	}
	require(end->context, "the endpoint is not open");
	if (strcmp(command, "connect") == 0) {
		connect_command(end);
	} else if (strcmp(command, "join") == 0) {
		endpoint_join(end, number());
	} else if (strcmp(command, "aim") == 0) {
		endpoint_aim_at_group(end, number());
	} else if (strcmp(command, "prepare") == 0) {
		prepare_command(end);
	} else if (strcmp(command, "receive") == 0) {
		post_receives(end);
	} else if (strcmp(command, "transfer") == 0) {
		transfer(end, operation());
	} else if (strcmp(command, "await") == 0) {
		await_receives(end, operation());
	} else if (strcmp(command, "check") == 0) {
		batch_check(end, number());
	} else if (strcmp(command, "exchange") == 0) {
		exchange_command(end);
	} else if (strcmp(command, "add") == 0) {
		printf("%" PRIu64, atomic(end, IBV_WR_ATOMIC_FETCH_AND_ADD, number(), 0));
	} else if (strcmp(command, "swap") == 0) {
		uint64_t compare = number();

		printf("%" PRIu64, atomic(end, IBV_WR_ATOMIC_CMP_AND_SWP, compare, number()));
	} else if (strcmp(command, "flush") == 0) {
		flush(end);
	} else {
		fail("no command %s", command);
	}
}

int main(void)
{
	static struct endpoint endpoints[ENDPOINTS];
	char line[512];

	for (;;) {
		printf("\n@@ 0\n");
		fflush(stdout);
		if (!fgets(line, sizeof(line), stdin) || strcmp(line, "quit\n") == 0)
			break;
		const char *index = strtok(line, separators);

		require(index && strtoul(index, NULL, 10) < ENDPOINTS, "no such endpoint");
		obey(&endpoints[strtoul(index, NULL, 10)], word());
	}
	for (int index = 0; index < ENDPOINTS; index++)
		endpoint_close(&endpoints[index]);
	return 0;
}
