/* SPDX-License-Identifier: MIT */
#include "ctl/cli/ended/row.h"

#include "core/types/result.h"
#include "core/util/date.h"
#include "ctl/cli/common/json.h"

static json_t *known_number(int64_t number)
{
	return number < 0 ? json_null() : json_integer(number);
}

static void job_append(const struct ended_job *job, void *rows)
{
	json_t *gpus = json_array();

	gq_for_each_gpu(gpu, job->gpus)
		json_array_append_new(gpus, json_integer(gpu));
	json_array_append_new(
		rows, json_pack("{ss so ss sI ss ss? ss so sI sI sI so ss? so so ss?}", "id",
				job->id, "slurm_job", known_number(job->slurm_job), "user",
				job->user, "uid", (json_int_t)job->uid, "name", job->name, "start",
				job->start_ms ? gq_date_utc(job->start_ms / 1000).text : NULL,
				"end", gq_date_utc(job->end_ms / 1000).text, "gpus", gpus, "booked",
				(json_int_t)job->booked, "peak", (json_int_t)job->peak, "refusals",
				(json_int_t)job->refusals, "wait_seconds",
				known_number(job->wait_seconds), "result",
				*job->result ? job->result : NULL, "exit_code",
				known_number(job->exit_code), "signal", known_number(job->signal),
				"by", *job->by ? job->by : NULL));
}

json_t *history_jobs(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		     struct gq_error *error)
{
	const struct history_part part = { since_ms, INT64_MAX, -1 };
	struct ended_jobs *jobs = ended_jobs_open(site, state_dir, &part, error);
	json_auto_t *rows = json_array();
	int ret;

	if (!jobs)
		return NULL;
	ret = ended_jobs_visit(jobs, SIZE_MAX, job_append, rows, error);
	ended_jobs_close(jobs);
	return ret ? NULL : json_incref(rows);
}

static int64_t field_or_unknown(const json_t *row, const char *key)
{
	return json_is_integer(json_object_get(row, key)) ? field_number(row, key) : -1;
}

static int64_t field_ms(const json_t *row, const char *key)
{
	struct gq_date date;

	return gq_date_parse(field_text(row, key) ?: "", &date, NULL) ? 0 : date.at * 1000;
}

void ended_job_from_row(struct ended_job *job, const json_t *row)
{
	*job = (struct ended_job){ .uid = field_number(row, "uid"),
				   .slurm_job = field_or_unknown(row, "slurm_job"),
				   .start_ms = field_ms(row, "start"),
				   .end_ms = field_ms(row, "end"),
				   .booked = field_number(row, "booked"),
				   .peak = field_number(row, "peak"),
				   .refusals = field_number(row, "refusals"),
				   .wait_seconds = field_or_unknown(row, "wait_seconds"),
				   .exit_code = field_or_unknown(row, "exit_code"),
				   .signal = field_or_unknown(row, "signal"),
				   .gpus = field_mask(row, "gpus") };
	gq_text_copy(job->id, field_text(row, "id") ?: "", sizeof(job->id));
	gq_text_copy(job->result, field_text(row, "result") ?: "", sizeof(job->result));
	gq_text_copy(job->user, field_text(row, "user") ?: "", sizeof(job->user));
	gq_text_copy(job->name, field_text(row, "name") ?: "", sizeof(job->name));
	gq_text_copy(job->by, field_text(row, "by") ?: "", sizeof(job->by));
}

void ended_job_result_add(struct gq_text *cell, const struct ended_job *job)
{
	enum gq_result result = gq_result_parse(job->result);
	size_t start = cell->len;

	/* Beside "running" and "waiting", a bare "idle" would read as the state of a living job. */
	if (result == GQ_RESULT_IDLE || result == GQ_RESULT_UNTRACKED)
		gq_text_add(cell, "ended: %s", job->result);
	else if (result == GQ_RESULT_NOT_STARTED)
		gq_text_add(cell, "never started");
	else if (result == GQ_RESULT_FAILED)
		gq_text_add(cell, "%s (%d)", job->result,
			    job->exit_code < 0 ? 0 : (int)job->exit_code);
	else if (result == GQ_RESULT_SIGNAL)
		gq_text_add(cell, "%s %d", job->result, job->signal < 0 ? 0 : (int)job->signal);
	else
		gq_text_add(cell, "%s", job->result);
	for (char *at = cell->buf + start; (at = strchr(at, '_'));)
		*at = ' ';
	if (result == GQ_RESULT_KILLED && *job->by)
		gq_text_add(cell, " by %s", job->by);
}

void cell_result(struct gq_text *cell, const json_t *row, const char *key)
{
	struct ended_job job;

	ended_job_from_row(&job, row);
	gq_text_copy(job.result, field_text(row, key) ?: "", sizeof(job.result));
	ended_job_result_add(cell, &job);
}
