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
