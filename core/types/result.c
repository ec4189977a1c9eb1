/* SPDX-License-Identifier: MIT */
#include "core/types/result.h"

#include <string.h>

static const char *const words[GQ_RESULTS] = {
	[GQ_RESULT_UNKNOWN] = "unknown",     [GQ_RESULT_OK] = "ok",
	[GQ_RESULT_FAILED] = "failed",       [GQ_RESULT_OUT_OF_MEMORY] = "out_of_memory",
	[GQ_RESULT_SIGNAL] = "signal",       [GQ_RESULT_NOT_STARTED] = "not_started",
	[GQ_RESULT_CANCELLED] = "cancelled", [GQ_RESULT_RECLAIMED] = "reclaimed",
	[GQ_RESULT_IDLE] = "idle",           [GQ_RESULT_UNTRACKED] = "untracked",
	[GQ_RESULT_KILLED] = "killed",
};

const char *gq_result_word(enum gq_result result)
{
	return words[result];
}

enum gq_result gq_result_parse(const char *word)
{
	for (int result = 0; result < GQ_RESULTS; result++)
		if (!strcmp(words[result], word))
			return result;
	return GQ_RESULT_UNKNOWN;
}

void gq_job_end_print(const struct gq_job_end *end, struct gq_text *text)
{
	static const char *const predicates[GQ_RESULTS] = {
		[GQ_RESULT_UNKNOWN] = "ended, and its exit code is not known",
		[GQ_RESULT_OK] = "finished",
		[GQ_RESULT_FAILED] = "failed",
		[GQ_RESULT_OUT_OF_MEMORY] = "ran out of GPU memory",
		[GQ_RESULT_SIGNAL] = "was ended",
		[GQ_RESULT_NOT_STARTED] = "was not started",
		[GQ_RESULT_CANCELLED] = "was cancelled while it waited",
		[GQ_RESULT_RECLAIMED] = "was ended to give its memory back",
		[GQ_RESULT_IDLE] = "was ended for being idle",
		[GQ_RESULT_UNTRACKED] = "was ended for its untracked memory",
		[GQ_RESULT_KILLED] = "was killed",
	};

	gq_text_add(text, "%s", predicates[end->result]);
	if (end->result == GQ_RESULT_KILLED && end->by)
		gq_text_add(text, " by %s", end->by);
	else if (end->result == GQ_RESULT_RECLAIMED && end->by)
		gq_text_add(text, " to %s", end->by);
	if (end->exit_code < 0 || gq_result_is_cause(end->result))
		return;
	if (end->result == GQ_RESULT_OUT_OF_MEMORY)
		gq_text_add(text, ", and %s", end->signal ? "was ended" : "failed");
	if (end->signal)
		gq_text_add(text, " by signal %d (%s)", end->signal, strsignal(end->signal));
	else
		gq_text_add(text, " with exit code %d", end->exit_code);
}
