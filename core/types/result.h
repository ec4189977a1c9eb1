/* SPDX-License-Identifier: MIT */
/* The *result* of a job says what became of it. Its word is stored, and shown in JSON. */
#pragma once

#include "core/util/text.h"

/* The numbers are stored in the roster. */
enum gq_result {
	GQ_RESULT_UNKNOWN = 0,       /* its command's exit status never reached a daemon */
	GQ_RESULT_OK = 1,            /* its command exited with 0 */
	GQ_RESULT_FAILED = 2,        /* its command exited with another code */
	GQ_RESULT_OUT_OF_MEMORY = 3, /* its command failed after it had been denied GPU memory */
	GQ_RESULT_SIGNAL = 4,        /* its command died of a signal that was not ours */
	GQ_RESULT_NOT_STARTED = 5,   /* the queue refused it, or its wait ran out */
	GQ_RESULT_CANCELLED = 6,     /* its "run" left while it waited */

	/* These are the *causes* for which gpuquota ends a job or a process. */
	GQ_RESULT_RECLAIMED = 7,
	GQ_RESULT_IDLE = 8,
	GQ_RESULT_UNTRACKED = 9,
	GQ_RESULT_KILLED = 10,

	GQ_RESULTS,
};

static inline bool gq_result_is_cause(enum gq_result result)
{
	return result >= GQ_RESULT_RECLAIMED && result < GQ_RESULTS;
}

const char *gq_result_word(enum gq_result result);

/* Returns the result that @word names, or GQ_RESULT_UNKNOWN. */
enum gq_result gq_result_parse(const char *word);

/* How a job has ended. */
struct gq_job_end {
	enum gq_result result;
	int exit_code;  /* of its command, as a shell would give it; or -1 if that is not known */
	int signal;     /* that ended its command, or 0 */
	const char *by; /* who ended it, or for whom that was done; or NULL */
};

/* Prints a predicate to follow "job 5 ", such as "failed with exit code 3". */
void gq_job_end_print(const struct gq_job_end *end, struct gq_text *text);
