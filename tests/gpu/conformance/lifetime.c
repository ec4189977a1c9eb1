/* SPDX-License-Identifier: MIT */
/* How long a dead process's memory, and its entry in NVML's list, stay behind. */
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/conformance/probe.h"

#define HELD_BYTES (64 * MIB)
#define STEP_MS 100
#define STEPS 20

static bool with_child, by_signal;

static void holder(int link)
{
	gpu_open();
	block_take("alloc", HELD_BYTES);
	/* The child keeps the driver's descriptors until the probe ends, and never reads. */
	if (with_child && !fork()) {
		poll(&(struct pollfd){ .fd = link, .events = POLLRDHUP }, 1, -1);
		return;
	}
	link_nudge(link);
	link_await(link);
}

static void say_wait(const char *what, int steps)
{
	if (steps > STEPS)
		say("%s stays over %d ms", what, STEPS * STEP_MS);
	else
		say("%s stays %d ms", what, steps * STEP_MS);
}

static void watch_end(void)
{
	struct peer peer = peer_start(holder);
	int listed = 0, held = 0;
	long long level;

	link_await(peer.link);
	level = card_kib() - (long long)(HELD_BYTES / KIB);
	if (by_signal)
		kill(peer.pid, SIGKILL);
	else
		link_nudge(peer.link);
	waitpid(peer.pid, NULL, 0);
	for (int step = 0; step <= STEPS && (listed == step || held == step); step++) {
		if (step)
			usleep(STEP_MS * 1000);
		listed += listed == step && process_kib(peer.pid) >= 0;
		held += held == step && card_kib() > level;
	}
	say_wait(by_signal ? "after SIGKILL the entry" : "after an exit the entry", listed);
	say_wait("the memory", held);
}

static void both_ends(void)
{
	apart(watch_end);
	by_signal = true;
	apart(watch_end);
}

static void both_ends_with_child(void)
{
	with_child = true;
	both_ends();
}

const struct probe lifetime_probes[] = {
	{ "a process that has been reaped", .run = both_ends },
	{ "one whose forked child lives on", .run = both_ends_with_child },
	{ 0 },
};
