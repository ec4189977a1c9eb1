/* SPDX-License-Identifier: MIT */
/*
 * Which GPUs a run of the past would have got under other rules.
 *
 * A run whose user named its GPUs stays on them. A plain program that named none gets, for its
 * cuda:N, the Nth GPU that it would have been shown. A job, and a program under "placement =
 * spread", gets those with most room. The daemon has to guess how large the running programs will
 * grow, and we know, so the choice can be better than the daemon's.
 */
#pragma once

#include "ctl/cli/replay/rules.h"

/* What runs have on one GPU. They are *expected* to reach their peaks for as long as they last. */
struct gpu_load {
	uint64_t level, expected;
};

/* The load on each GPU, by index. */
struct loads {
	const struct gpu_load *machine, *user;
};

struct slot_place {
	int gpu;
	bool unshown; /* the program asks for a cuda:N beyond the GPUs that it is shown */
};

/* Sets the entries of @places, which is indexed by slot, for the slots of @run. */
void placing_choose(const struct rules *rules, const struct past_run *run, struct loads loads,
		    struct slot_place *places);

/* Whether @user may have @bytes on @gpu, if nobody has anything else. */
bool placing_can_ever_fit(const struct past *past, const struct user_rules *user, int gpu,
			  uint64_t bytes);
