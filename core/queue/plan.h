/* SPDX-License-Identifier: MIT */
/*
 * The *planner* decides which waiting jobs start, on which GPUs, and which others may claim a GPU.
 *
 * One run of the planner is a *pass*. It works on a copy of the ledger's figures and writes its
 * results into that copy; see input.h. A job needs *room*, which is memory that is neither used nor
 * booked, on its GPUs and under its user's limits. A job that lacks room may get a *claim* on GPUs
 * on which other users hold more than they are entitled to; see claim.h.
 *
 * A pass follows these rules:
 *
 * 1. Each user's jobs start in the order in which they arrived, so only the first is considered. A
 *    job whose "run" is stopped is passed over.
 * 2. Jobs with a claim go first. After them, the user who was served longest ago goes next.
 * 3. A job that lacks room *keeps* some of the room that there is, for as long as more comes free:
 *    no job that is considered after it may take that room. See keep.h.
 * 4. Once a job's kept room has lapsed, the later jobs of its user may take what is left over.
 */
#pragma once

#include "core/queue/input.h"

/* Runs one pass. Returns how many jobs start, and enters their bookings in @input. */
size_t gq_plan(struct gq_plan_input *input);

/* Returns the most that a new job of @user could book on @gpu at once, after a pass. */
uint64_t gq_plan_room_for(const struct gq_plan_input *input, const struct gq_plan_user *user,
			  int gpu);
