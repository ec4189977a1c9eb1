/* SPDX-License-Identifier: MIT */
/* Choosing which of the records that were found are the answer. */
#pragma once

#include "ctl/cli/why/find.h"

/* The records that answer one question. Any may be NULL. */
struct answer {
	const json_t *main;    /* a process's record, or an end */
	const json_t *result;  /* of the job that @main is in, or that is asked about */
	const json_t *earlier; /* a failure or an end that the answer should not hide */
};

/*
 * Chooses the answer from @records, and sets *@of_job to the records of its job. A job that has
 * failed is itself the answer if that is the latest news, unless one of its records explains it.
 */
struct answer answer_choose(const struct gq_site *site, const json_t *records,
			    const struct history_filter *filter, json_t **of_job);

/* Returns the result of the job @id among @records, or NULL. */
const json_t *result_find(const json_t *records, const char *id);

/* Whether @json is a failure that its process did not get over, or an end. */
bool is_fatal(const json_t *json);
