/* SPDX-License-Identifier: MIT */
/*
 * A Slurm job that had no processes for a while has a row for each *stretch* of use, and those rows
 * are merged. Release 0.1.0 used our own ids again, so two rows with such an id are two jobs.
 *
 * We sort the rows' keys ourselves. SQLite takes far longer to sort whole rows, and needs either
 * much memory or a temporary file for it.
 */
#include "ctl/cli/common/history_jobs.h"

#include <errno.h>

#include "core/types/jobid.h"
#include "core/types/result.h"
#include "core/util/date.h"
#include "ctl/cli/common/history_query.h"
#include "ctl/cli/common/json.h"

/* One statement reads so many rows, since starting it costs more than a row does. */
#define BATCH_ROWS 256

struct key {
	int64_t began_ms; /* for a job that never started, its end */
	int64_t rowid : 56;
	bool slurm : 1, early : 1, late : 1; /* the last two: it ended before or after the period */
	uint32_t number, uid;
};

struct ended_jobs {
	struct history_part part;
	sqlite3 *db; /* NULL if there is no history */
	sqlite3_stmt *fetch;
	json_t *names; /* an object with the clean name of each uid */
	struct key *keys;
	size_t count, capacity;

	/* These are for a visit. The last job of a batch waits for the next, which may add to it.
	 */
	const struct key *wanted[BATCH_ROWS], *last_read;
	struct ended_job batch[BATCH_ROWS + 1];
	size_t batch_count;
};

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int id_compare(const struct key *a, const struct key *b)
{
	if (a->slurm != b->slurm)
		return ORDER(a->slurm, b->slurm);
	return ORDER(a->number, b->number) ?: ORDER(a->uid, b->uid);
}

static int key_compare_by_id(const void *first, const void *second)
{
	const struct key *a = first, *b = second;

	return id_compare(a, b) ?: ORDER(a->began_ms, b->began_ms);
}

static int key_compare_by_start(const void *first, const void *second)
{
	const struct key *a = first, *b = second;

	if (a->began_ms != b->began_ms)
		return ORDER(a->began_ms, b->began_ms);
	return id_compare(a, b) ?: ORDER(a->rowid, b->rowid);
}

/* Returns the index after the last stretch of the job whose first stretch is at @first. */
static size_t job_end(const struct ended_jobs *jobs, size_t first)
{
	size_t end = first + 1;

	while (jobs->keys[first].slurm && end < jobs->count &&
	       !id_compare(&jobs->keys[first], &jobs->keys[end]))
		end++;
	return end;
}

/* Gives all stretches of a job its first start, and drops the jobs that ended at another time. */
static void stretches_unite(struct ended_jobs *jobs)
{
	size_t kept = 0;

	qsort(jobs->keys, jobs->count, sizeof(*jobs->keys), key_compare_by_id);
	for (size_t first = 0, end; first < jobs->count; first = end) {
		int64_t began_ms = jobs->keys[first].began_ms;
		bool early = true, late = false;

		end = job_end(jobs, first);
		for (size_t i = first; i < end; i++) {
			early &= jobs->keys[i].early;
			late |= jobs->keys[i].late;
		}
		for (size_t i = first; !early && !late && i < end; i++) {
			jobs->keys[kept] = jobs->keys[i];
			jobs->keys[kept++].began_ms = began_ms;
		}
	}
	jobs->count = kept;
}

static bool key_add(struct ended_jobs *jobs, const struct key *key)
{
	if (jobs->count == jobs->capacity) {
		size_t capacity = 2 * jobs->capacity + 1024;
		struct key *keys = reallocarray(jobs->keys, capacity, sizeof(*keys));

		if (!keys)
			return false;
		jobs->keys = keys;
		jobs->capacity = capacity;
	}
	jobs->keys[jobs->count++] = *key;
	return true;
}

/* A join with "users" would take a tenth of all the time. */
static int names_read(sqlite3 *db, json_t *names)
{
	sqlite3_stmt *statement;
	char name[GQ_NAME_SIZE];
	int ret = sqlite3_prepare_v2(db, "SELECT uid, name FROM users", -1, &statement, NULL);

	if (ret)
		return ret;
	while (sqlite3_step(statement) == SQLITE_ROW) {
		gq_text_copy(name, column_text(statement, 1), sizeof(name));
		json_object_set_new(names, column_text(statement, 0), json_string(name));
	}
	return sqlite3_finalize(statement);
}

static int keys_read(sqlite3 *db, void *arg)
{
	static const char sql[] =
		"SELECT rowid, started_ms, time_ms, id, uid FROM jobs NOT INDEXED"
		" WHERE (time_ms >= ?1 AND time_ms < ?2 OR id GLOB 'slurm-*') AND (?3 < 0 OR uid = ?3)";
	struct ended_jobs *jobs = arg;
	int64_t until_ms = history_part_end(&jobs->part);
	bool room = true, any_slurm = false;
	sqlite3_stmt *statement;
	int ret = history_table_assume(db, "results", RESULTS_COLUMNS);

	if (!ret)
		ret = names_read(db, jobs->names);
	if (!ret)
		ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
	if (ret)
		return ret;
	sqlite3_bind_int64(statement, 1, jobs->part.since_ms);
	sqlite3_bind_int64(statement, 2, until_ms);
	sqlite3_bind_int64(statement, 3, jobs->part.uid);
	for (jobs->count = 0; room && sqlite3_step(statement) == SQLITE_ROW;) {
		int64_t end_ms = sqlite3_column_int64(statement, 2);
		uint64_t id = gq_job_id_parse(column_text(statement, 3));
		struct key key = { .began_ms = sqlite3_column_int64(statement, 1) ?: end_ms,
				   .rowid = sqlite3_column_int64(statement, 0),
				   .slurm = gq_job_slurm(id),
				   .early = end_ms < jobs->part.since_ms,
				   .late = end_ms >= until_ms,
				   .number = (uint32_t)id,
				   .uid = (uint32_t)sqlite3_column_int64(statement, 4) };

		any_slurm |= key.slurm;
		room = key_add(jobs, &key);
	}
	ret = sqlite3_finalize(statement);
	if (any_slurm)
		stretches_unite(jobs);
	return room ? ret : SQLITE_NOMEM;
}

struct ended_jobs *ended_jobs_open(const struct gq_site *site, const char *state_dir,
				   const struct history_part *part, struct gq_error *error)
{
	struct ended_jobs *jobs = calloc(1, sizeof(*jobs));

	if (!jobs) {
		gq_error_set(error, "out of memory");
		return NULL;
	}
	jobs->part = *part;
	jobs->names = json_object();
	if (history_open(site, state_dir, keys_read, jobs, &jobs->db, error)) {
		ended_jobs_close(jobs);
		return NULL;
	}
	if (!jobs->db)
		jobs->count = 0;
	if (jobs->count)
		qsort(jobs->keys, jobs->count, sizeof(*jobs->keys), key_compare_by_start);
	return jobs;
}

void ended_jobs_close(struct ended_jobs *jobs)
{
	sqlite3_finalize(jobs->fetch);
	sqlite3_close(jobs->db);
	json_decref(jobs->names);
	free(jobs->keys);
	free(jobs);
}

static int64_t column_or_unknown(sqlite3_stmt *statement, int column)
{
	if (sqlite3_column_type(statement, column) == SQLITE_NULL)
		return -1;
	return sqlite3_column_int64(statement, column);
}

/* Reads a list such as "0,2". */
static gq_gpu_mask gpus_parse(const char *text)
{
	gq_gpu_mask mask = 0;

	for (char *end; *text; text = end + !!*end) {
		unsigned long index = strtoul(text, &end, 10);

		if (end != text && index < GQ_GPUS_MAX)
			mask |= gq_gpu_bit((int)index);
	}
	return mask;
}

/* Sets what all stretches of a job share, from the row that is being fetched, and clears the rest.
 */
static void job_begin(struct ended_job *job, const struct ended_jobs *jobs)
{
	const char *name = field_text(jobs->names, column_text(jobs->fetch, 2));

	*job = (struct ended_job){ 0 };
	gq_text_copy(job->id, column_text(jobs->fetch, 0), sizeof(job->id));
	job->slurm_job = sqlite3_column_int64(jobs->fetch, 1) ?: -1;
	job->uid = sqlite3_column_int64(jobs->fetch, 2);
	if (name)
		memcpy(job->user, name, strlen(name) + 1);
	else
		gq_text_copy(job->user, column_text(jobs->fetch, 2), sizeof(job->user));
	gq_text_copy(job->name, column_text(jobs->fetch, 3), sizeof(job->name));
	job->wait_seconds = column_or_unknown(jobs->fetch, 10);
}

/* Adds the row that @statement is at to @job. */
static void stretch_add(struct ended_job *job, sqlite3_stmt *statement, bool first)
{
	const char *result = column_text(statement, 11), *by = column_text(statement, 14);
	int64_t start_ms = sqlite3_column_int64(statement, 4);

	if (first || start_ms < job->start_ms)
		job->start_ms = start_ms;
	job->end_ms = (int64_t)max_u64(job->end_ms, sqlite3_column_int64(statement, 5));
	job->gpus |= gpus_parse(column_text(statement, 6));
	job->booked = (int64_t)max_u64(job->booked, sqlite3_column_int64(statement, 7));
	job->peak = (int64_t)max_u64(job->peak, sqlite3_column_int64(statement, 8));
	job->refusals = (int64_t)add_ceil(job->refusals, sqlite3_column_int64(statement, 9));
	if (!first && (!*result || (*job->result && gq_result_parse(result) == GQ_RESULT_UNKNOWN)))
		return;
	gq_text_copy(job->result, result, sizeof(job->result));
	gq_text_copy(job->by, by, sizeof(job->by));
	job->exit_code = column_or_unknown(statement, 12);
	job->signal = column_or_unknown(statement, 13);
}

/* The statement takes a rowid for each place in jobs->wanted, and gives that place back. */
static int fetch_prepare(struct ended_jobs *jobs)
{
	struct gq_text sql = GQ_TEXT(512 + 16 * BATCH_ROWS);

	gq_text_add(&sql,
		    "SELECT id, slurm_job, uid, coalesce(name, program),"
		    " started_ms, time_ms, gpus, booked, peak, refusals, wait_ms / 1000, result,"
		    " exit_code, signal, ended_by, column1 FROM (VALUES");
	for (int i = 0; i < BATCH_ROWS; i++)
		gq_text_add(&sql, "%s(%d, ?)", i ? "," : "", i);
	gq_text_add(&sql, ") CROSS JOIN jobs ON jobs.rowid = column2"
			  " LEFT JOIN results USING (time_ms, uid, id)");
	return sqlite3_prepare_v2(jobs->db, sql.buf, -1, &jobs->fetch, NULL);
}

/* Reads the rows of the first @count wanted keys into the batch. */
static int batch_fetch(struct ended_jobs *jobs, int count)
{
	int ret = jobs->fetch ? sqlite3_clear_bindings(jobs->fetch) : fetch_prepare(jobs);

	if (ret)
		return ret;
	for (int i = 0; i < count; i++)
		sqlite3_bind_int64(jobs->fetch, i + 1, jobs->wanted[i]->rowid);
	while (sqlite3_step(jobs->fetch) == SQLITE_ROW) {
		const struct key *key = jobs->wanted[sqlite3_column_int(jobs->fetch, 15)];
		bool first = !jobs->last_read || !key->slurm || id_compare(key, jobs->last_read);

		/* A row comes twice if it has two results, as after a merge of two files. */
		if (key == jobs->last_read)
			continue;
		if (first)
			job_begin(&jobs->batch[jobs->batch_count++], jobs);
		stretch_add(&jobs->batch[jobs->batch_count - 1], jobs->fetch, first);
		jobs->last_read = key;
	}
	return sqlite3_reset(jobs->fetch);
}

/* Visits the jobs of the batch, but for the last one unless @all have been read. */
static void batch_visit(struct ended_jobs *jobs, bool all, ended_job_fn *visit, void *arg)
{
	size_t count = sub_floor(jobs->batch_count, !all);

	for (size_t i = 0; i < count; i++)
		visit(&jobs->batch[i], arg);
	jobs->batch_count -= count;
	if (count && jobs->batch_count)
		jobs->batch[0] = jobs->batch[count];
}

int ended_jobs_visit(struct ended_jobs *jobs, size_t most, ended_job_fn *visit, void *arg,
		     struct gq_error *error)
{
	size_t step = sub_floor(jobs->count, 1) / most + 1, end = 0;
	bool chosen = false;
	int count = 0, ret;

	jobs->last_read = NULL;
	jobs->batch_count = 0;
	for (size_t at = 0; at < jobs->count; at++) {
		bool all = at + 1 == jobs->count;

		if (at == end) {
			end = job_end(jobs, at);
			chosen = end == jobs->count || at / step != end / step;
		}
		if (chosen)
			jobs->wanted[count++] = &jobs->keys[at];
		if (count < BATCH_ROWS && !all)
			continue;
		ret = batch_fetch(jobs, count);
		if (ret)
			return gq_fail(error, -EIO, "cannot read the history: %s: %s",
				       sqlite3_db_filename(jobs->db, NULL), sqlite3_errstr(ret));
		batch_visit(jobs, all, visit, arg);
		count = 0;
	}
	return 0;
}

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
