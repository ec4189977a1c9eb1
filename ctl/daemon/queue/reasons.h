/* SPDX-License-Identifier: MIT */
/* Tells a user why their job has not started, from the planner's outcome. */
#pragma once

#include "ctl/daemon/queue/plan_input.h"

/*
 * Prints the words that follow "waits for". They have no figure that changes as other jobs run,
 * because each new text is sent to the user. They address the job's user as "you", unless @user
 * gives a name to use in its place.
 */
void reasons_print_wait(const struct plan_input *input, const struct gq_plan_job *plan_job,
			const char *user, struct gq_text *text);

/* Prints which limit has kept a whole job that starts from booking all of its GPUs, if any has. */
void reasons_print_cut(const struct plan_input *input, const struct gq_plan_job *plan_job,
		       struct gq_text *text);

/* Prints why a job is refused: it can never fit, or it does not fit now and does not wait. */
void reasons_print_refusal(const struct plan_input *input, const struct gq_plan_job *plan_job,
			   struct gq_text *text);
