/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why/choose.h"

#include "core/types/result.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/why/end.h"

/*
 * A failure that ended a process is preferred to a newer one from which a process recovered, unless
 * it is this much older.
 */
#define FATAL_LEAD_MS (INT64_C(24) * 3600 * 1000)

/*
 * Whether to explain the record @json in place of the newer @best. A failure goes before none, a
 * fatal failure before one that the process survived, and with no failure the larger process wins.
 */
static bool is_better(const json_t *json, const json_t *best)
{
	struct record record, other;

	if (!field_text(json, "cause") != !field_text(best, "cause"))
		return field_text(json, "cause");
	if (field_text(json, "cause"))
		return field_is(best, "outcome", "recovered") &&
		       !field_is(json, "outcome", "recovered") &&
		       (uint64_t)field_number(best, "time_ms") - field_number(json, "time_ms") <
			       FATAL_LEAD_MS;
	if (field_number(json, "pid") == field_number(best, "pid"))
		return false;
	record_read(&record, json);
	record_read(&other, best);
	return record.peak > other.peak;
}

/* Chooses among the records that are not results. Nothing older than an end is preferred. */
static const json_t *record_choose(const json_t *records, const struct history_filter *filter)
{
	const json_t *best = NULL, *json;
	size_t i;

	json_array_foreach(records, i, json) {
		if (record_is_result(json))
			continue;
		best = best ?: json;
		/* A pid means the latest process that had it. */
		if (filter->pid > 0 &&
		    field_number(json, "start_ticks") != field_number(best, "start_ticks"))
			continue;
		if (record_is_end(json))
			return field_text(best, "cause") ? best : json;
		if (is_better(json, best))
			best = json;
	}
	return best;
}

const json_t *result_find(const json_t *records, const char *id)
{
	rows_for_each(json, records)
		if (id && record_is_result(json) && field_is(json, "job", id))
			return json;
	return NULL;
}

/* Returns the record of the largest process among @records that has had no failure, or NULL. */
static const json_t *largest_find(const json_t *records)
{
	const json_t *best = NULL;

	rows_for_each(json, records)
		if (!record_is_result(json) && !field_text(json, "cause") &&
		    (!best || is_better(json, best)))
			best = json;
	return best;
}

bool is_fatal(const json_t *json)
{
	return field_text(json, "cause") && !field_is(json, "outcome", "recovered");
}

static bool is_own_kill(const json_t *json)
{
	return field_is(json, "cause", gq_result_word(GQ_RESULT_KILLED)) &&
	       field_is(json, "by", field_text(json, "user") ?: "");
}

/* Returns what went wrong last in the day before @latest, or NULL. */
static const json_t *trouble_before(const json_t *records, const json_t *latest)
{
	rows_for_each(json, records)
		if (json != latest && record_time(json) <= record_time(latest) &&
		    record_time(latest) - record_time(json) < FATAL_LEAD_MS && !is_own_kill(json) &&
		    (is_fatal(json) || record_is_mishap(json)))
			return json;
	return NULL;
}

struct answer answer_choose(const struct gq_site *site, const json_t *records,
			    const struct history_filter *filter, json_t **of_job)
{
	struct history_filter job_filter = { .uid = -1, .pid = -1, .limit = RECORDS_MAX };
	const json_t *newest = json_array_get(records, 0), *chosen = record_choose(records, filter);
	bool by_job = record_is_result(newest) && (record_is_mishap(newest) || !chosen);
	struct answer answer = { .main = chosen };
	int64_t charged_uid;

	job_filter.job = field_text(by_job ? newest : chosen, "job");
	if (job_filter.job)
		*of_job = records_gather(site, job_filter, &charged_uid);
	answer.result = by_job ? newest : result_find(*of_job, job_filter.job);
	if (!by_job) {
		/* Users often kill what is left of work that has failed. */
		answer.earlier = is_own_kill(chosen) ? trouble_before(records, chosen) : NULL;
		return answer;
	}
	answer.main = record_choose(*of_job, &job_filter);
	if (is_fatal(answer.main))
		return answer;
	answer.main = largest_find(*of_job);
	answer.earlier = trouble_before(records, newest);
	return answer;
}
