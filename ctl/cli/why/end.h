/* SPDX-License-Identifier: MIT */
/*
 * Explaining the two kinds of record that are about no failure. An *end* says that gpuquota or a
 * person has ended a process or a job, and its cause is one of gq_result_is_cause(). A *result*
 * says how a job has ended, and has no cause. ctl/daemon/why/ends.c writes both.
 */
#pragma once

#include "core/types/result.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/findings/finding.h"

static inline bool record_is_end(const json_t *json)
{
	return gq_result_is_cause(gq_result_parse(field_text(json, "cause") ?: ""));
}

static inline bool record_is_result(const json_t *json)
{
	return field_text(json, "result");
}

/* Whether @json is the result of a job that failed by itself, or was not started. */
static inline bool record_is_mishap(const json_t *json)
{
	return json_is_true(json_object_get(json, "mishap"));
}

/* Fills @findings with the one finding about the end @json, which says what to do next. */
void end_diagnose(const json_t *json, struct findings *findings);

/* Prints the end @json, which has been read into @record. */
void end_print(const json_t *json, const struct record *record);

/* Prints the result @json. With @has_pool, the job may have run out of memory unseen. */
void result_print(const json_t *json, bool has_pool);
