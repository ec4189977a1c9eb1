/* SPDX-License-Identifier: MIT */
/*
 * A Slurm job that had no processes for a while has a row for each *stretch* of use, and those rows
 * are merged. Release 0.1.0 used our own ids again, so two rows with such an id are two jobs.
 *
 * We sort the rows' keys ourselves. SQLite takes far longer to sort whole rows, and needs either
 * much memory or a temporary file for it. The rows are then read a *window* at a time. Within a
 * window we fetch them in the order in which they lie in the file, so that no page is read twice.
 * The table "results" is read once, into a hash table, since a join would take half of all the
 * time.
 */
#include "ctl/cli/ended/read.h"

#include <errno.h>

#include "core/types/jobid.h"
#include "core/types/result.h"
#include "ctl/cli/common/history_query.h"
#include "ctl/cli/common/json.h"

/* One statement reads so many rows, since starting it costs more than a row does. */
#define BATCH_ROWS 256

/* So many rows take about 6 MiB. */
#define WINDOW_ROWS 50000
#define PREFETCH_ROWS 4

/* The rows of "jobs" or "results" that may belong to the period; see rows_query(). */
#define OF_PERIOD                                                                  \
	" NOT INDEXED WHERE (time_ms >= ?1 AND time_ms < ?2 OR id GLOB 'slurm-*')" \
	" AND (?3 < 0 OR uid = ?3)"

/* The columns that are fetched, in their order. */
#define NUMBER_COLUMNS "uid, slurm_job, started_ms, time_ms, booked, peak, refusals"
#define TEXT_COLUMNS "id, coalesce(name, program), gpus"

/* clang-format off */
enum { UID, SLURM_JOB, START, END, BOOKED, PEAK, REFUSALS, NUMBERS };
enum { ID, NAME, GPUS, TEXTS };
/* clang-format on */

/* How a job ended. Jobs share a few of these. A number that is not known is -1. */
struct outcome {
	int64_t exit_code, signal;
	char result[24], by[GQ_NAME_SIZE];
};

/* A row of "results". */
struct result {
	uint64_t hash; /* of its time, uid and id; 0 in a free slot */
	int32_t wait_seconds;
	uint32_t outcome;
};

struct key {
	int64_t began_ms; /* for a job that never started, its end */
	int64_t rowid : 56;
	bool slurm : 1, early : 1, late : 1; /* the last two: it ended before or after the period */
	uint32_t number, uid;
};

/* A row of the window. Its texts follow each other, and are not clean. */
struct stretch {
	const struct key *key;
	const char *texts; /* NULL if the row has gone from the file */
	int64_t numbers[NUMBERS];
	uint64_t hash; /* that of its result */
};

/* Where in the window a row of the file belongs. */
struct place {
	int64_t rowid;
	size_t index;
};

struct name {
	int64_t uid;
	char text[GQ_NAME_SIZE];
};

struct ended_jobs {
	struct history_part part;
	sqlite3 *db; /* NULL if there is no history */
	sqlite3_stmt *fetch;
	struct name *names; /* sorted by uid */
	size_t name_count;
	struct key *keys;
	size_t count, capacity;
	struct result *results;
	struct outcome *outcomes;
	size_t result_slots, outcome_count;

	/* These are for a visit. A further stretch may yet be added to @job, whose latest has
	 * @job_key. */
	struct ended_job job;
	const struct key *job_key;
	struct stretch window[WINDOW_ROWS];
	struct place places[WINDOW_ROWS];
	size_t texts_used;
	char texts[WINDOW_ROWS * TEXTS * GQ_NAME_SIZE]; /* only what is used takes memory */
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
static int names_read(sqlite3 *db, struct ended_jobs *jobs)
{
	static const char sql[] = "SELECT uid, name FROM users ORDER BY uid";
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);

	for (jobs->name_count = 0; !ret && sqlite3_step(statement) == SQLITE_ROW;) {
		struct name *name = reallocarray(jobs->names, jobs->name_count + 1, sizeof(*name));

		if (!name) {
			ret = SQLITE_NOMEM;
			break;
		}
		jobs->names = name;
		name += jobs->name_count++;
		name->uid = sqlite3_column_int64(statement, 0);
		gq_text_copy(name->text, column_text(statement, 1), sizeof(name->text));
	}
	return sqlite3_finalize(statement) ?: ret;
}

/* Prepares @sql, which ends in OF_PERIOD. */
static int rows_query(sqlite3 *db, const char *sql, const struct history_part *part,
		      sqlite3_stmt **statement)
{
	int ret = sqlite3_prepare_v2(db, sql, -1, statement, NULL);

	if (ret)
		return ret;
	sqlite3_bind_int64(*statement, 1, part->since_ms);
	sqlite3_bind_int64(*statement, 2, history_part_end(part));
	sqlite3_bind_int64(*statement, 3, part->uid);
	return SQLITE_OK;
}

static int keys_read(sqlite3 *db, struct ended_jobs *jobs)
{
	static const char sql[] = "SELECT rowid, started_ms, time_ms, id, uid FROM jobs" OF_PERIOD;
	int64_t until_ms = history_part_end(&jobs->part);
	bool room = true, any_slurm = false;
	sqlite3_stmt *statement;
	int ret = rows_query(db, sql, &jobs->part, &statement);

	if (ret)
		return ret;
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
	if (jobs->count)
		qsort(jobs->keys, jobs->count, sizeof(*jobs->keys), key_compare_by_start);
	return room ? ret : SQLITE_NOMEM;
}

static uint64_t job_hash(int64_t end_ms, int64_t uid, const char *id)
{
	uint64_t seed = (uint64_t)end_ms * UINT64_C(0x9e3779b97f4a7c15) + ((uint64_t)uid << 32);

	return gq_hash_add(seed, id) ?: 1;
}

/* Returns the slot that has @hash, or else the free one in which it belongs. */
static struct result *result_find(const struct ended_jobs *jobs, uint64_t hash)
{
	size_t at = hash % jobs->result_slots;

	while (jobs->results[at].hash && jobs->results[at].hash != hash)
		at = at + 1 < jobs->result_slots ? at + 1 : 0;
	return &jobs->results[at];
}

/* Sets *@index to the place of the outcome in @row, which is added if it is new. */
static bool outcome_get(struct ended_jobs *jobs, sqlite3_stmt *row, uint32_t *index)
{
	struct outcome outcome, *all = jobs->outcomes;

	outcome.exit_code = sqlite3_column_int64(row, 4);
	outcome.signal = sqlite3_column_int64(row, 5);
	gq_text_copy(outcome.result, column_text(row, 6), sizeof(outcome.result));
	gq_text_copy(outcome.by, column_text(row, 7), sizeof(outcome.by));
	for (*index = 0; *index < jobs->outcome_count; ++*index)
		if (all[*index].exit_code == outcome.exit_code &&
		    all[*index].signal == outcome.signal &&
		    !strcmp(all[*index].result, outcome.result) &&
		    !strcmp(all[*index].by, outcome.by))
			return true;
	all = reallocarray(all, jobs->outcome_count + 1, sizeof(*all));
	if (!all)
		return false;
	jobs->outcomes = all;
	all[jobs->outcome_count++] = outcome;
	return true;
}

/* Receives the number of results, and makes a table that always keeps some slots free. */
static int results_make_room(void *arg, int count, char **values, char **names)
{
	struct ended_jobs *jobs = arg;

	free(jobs->results);
	jobs->result_slots = strtoul(values[0], NULL, 10) / 4 * 5 + 7;
	jobs->results = calloc(jobs->result_slots, sizeof(*jobs->results));
	return !jobs->results;
}

static int results_read(sqlite3 *db, struct ended_jobs *jobs)
{
	static const char sql[] =
		"SELECT time_ms, uid, id, coalesce(min(wait_ms / 1000, 2147483647), -1),"
		" coalesce(exit_code, -1), coalesce(signal, -1), result, ended_by FROM results" OF_PERIOD;
	int ret = sqlite3_exec(db, "SELECT count(*) FROM results", results_make_room, jobs, NULL);
	sqlite3_stmt *row;
	bool room = true;

	if (!ret)
		ret = rows_query(db, sql, &jobs->part, &row);
	if (ret)
		return ret;
	while (room && sqlite3_step(row) == SQLITE_ROW) {
		struct result result = { job_hash(sqlite3_column_int64(row, 0),
						  sqlite3_column_int64(row, 1),
						  column_text(row, 2)),
					 .wait_seconds = sqlite3_column_int(row, 3) };
		struct result *slot = &jobs->results[result.hash % jobs->result_slots];

		__builtin_prefetch(slot);
		room = outcome_get(jobs, row, &result.outcome);
		slot = result_find(jobs, result.hash);
		/* A job has two results after a merge of two files, and we keep the first. */
		if (room && !slot->hash)
			*slot = result;
	}
	ret = sqlite3_finalize(row);
	return room ? ret : SQLITE_NOMEM;
}

static int tables_read(sqlite3 *db, void *jobs)
{
	int ret = history_table_assume(db, "results", RESULTS_COLUMNS);

	if (!ret)
		ret = names_read(db, jobs);
	if (!ret)
		ret = keys_read(db, jobs);
	return ret ?: results_read(db, jobs);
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
	if (history_open(site, state_dir, tables_read, jobs, &jobs->db, error)) {
		ended_jobs_close(jobs);
		return NULL;
	}
	if (!jobs->db)
		jobs->count = 0;
	return jobs;
}

void ended_jobs_close(struct ended_jobs *jobs)
{
	sqlite3_finalize(jobs->fetch);
	sqlite3_close(jobs->db);
	free(jobs->names);
	free(jobs->keys);
	free(jobs->results);
	free(jobs->outcomes);
	free(jobs);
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

static int name_compare(const void *uid, const void *name)
{
	return ORDER(*(const int64_t *)uid, ((const struct name *)name)->uid);
}

/* Sets what all stretches of a job share, and clears the rest. */
static void job_begin(struct ended_jobs *jobs, const int64_t *numbers, const char *const *texts)
{
	const struct name *name = NULL;
	struct ended_job *job = &jobs->job;

	if (jobs->names)
		name = bsearch(&numbers[UID], jobs->names, jobs->name_count, sizeof(*name),
			       name_compare);
	if (name)
		memcpy(job->user, name->text, strlen(name->text) + 1);
	else
		gq_format(job->user, sizeof(job->user), "%lld", (long long)numbers[UID]);
	gq_text_copy(job->id, texts[ID], sizeof(job->id));
	gq_text_copy(job->name, texts[NAME], sizeof(job->name));
	job->uid = numbers[UID];
	job->slurm_job = numbers[SLURM_JOB] ?: -1;
	job->start_ms = numbers[START];
	job->end_ms = job->booked = job->peak = job->refusals = 0;
	job->gpus = 0;
}

/* A job has the wait of its first stretch, and the last result that says something. */
static void result_add(struct ended_jobs *jobs, const struct result *result, bool first)
{
	static const struct outcome none = { .exit_code = -1, .signal = -1 };
	const struct outcome *outcome = result->hash ? &jobs->outcomes[result->outcome] : &none;
	struct ended_job *job = &jobs->job;

	if (first)
		job->wait_seconds = result->hash ? result->wait_seconds : -1;
	else if (!*outcome->result ||
		 (*job->result && gq_result_parse(outcome->result) == GQ_RESULT_UNKNOWN))
		return;
	memcpy(job->result, outcome->result, strlen(outcome->result) + 1);
	memcpy(job->by, outcome->by, strlen(outcome->by) + 1);
	job->exit_code = outcome->exit_code;
	job->signal = outcome->signal;
}

/* Adds @row to jobs->job, or begins that anew if the row is the @first of its job. */
static void stretch_add(struct ended_jobs *jobs, const struct stretch *row, bool first)
{
	const char *texts[TEXTS] = { row->texts };
	const int64_t *numbers = row->numbers;
	struct ended_job *job = &jobs->job;

	for (int i = 1; i < TEXTS; i++)
		texts[i] = texts[i - 1] + strlen(texts[i - 1]) + 1;
	if (first)
		job_begin(jobs, numbers, texts);
	if (numbers[START] < job->start_ms)
		job->start_ms = numbers[START];
	job->end_ms = (int64_t)max_u64(job->end_ms, numbers[END]);
	job->gpus |= gpus_parse(texts[GPUS]);
	job->booked = (int64_t)max_u64(job->booked, numbers[BOOKED]);
	job->peak = (int64_t)max_u64(job->peak, numbers[PEAK]);
	job->refusals = (int64_t)add_ceil(job->refusals, numbers[REFUSALS]);
	result_add(jobs, result_find(jobs, row->hash), first);
}

/* Fills @row from the one that is being fetched. */
static void stretch_read(struct ended_jobs *jobs, struct stretch *row)
{
	char *at = jobs->texts + jobs->texts_used;

	row->texts = at;
	for (int i = 0; i < NUMBERS; i++)
		row->numbers[i] = sqlite3_column_int64(jobs->fetch, i);
	for (int i = 0; i < TEXTS; i++) {
		const char *text = column_text(jobs->fetch, NUMBERS + i);

		at = mempcpy(at, text, strnlen(text, GQ_NAME_SIZE - 1));
		*at++ = '\0';
	}
	jobs->texts_used = at - jobs->texts;
	row->hash = job_hash(row->numbers[END], row->numbers[UID], row->texts);
}

/* The statement takes a batch of rowids, and gives each row with its number in the batch. */
static int fetch_prepare(struct ended_jobs *jobs)
{
	struct gq_text sql = GQ_TEXT(512 + 16 * BATCH_ROWS);

	gq_text_add(&sql, "SELECT " NUMBER_COLUMNS ", " TEXT_COLUMNS ", column1 FROM (VALUES");
	for (int i = 0; i < BATCH_ROWS; i++)
		gq_text_add(&sql, "%s(%d, ?)", i ? "," : "", i);
	gq_text_add(&sql, ") CROSS JOIN jobs ON jobs.rowid = column2");
	return sqlite3_prepare_v2(jobs->db, sql.buf, -1, &jobs->fetch, NULL);
}

static int batch_fetch(struct ended_jobs *jobs, const struct place *places, size_t count)
{
	int ret = jobs->fetch ? sqlite3_clear_bindings(jobs->fetch) : fetch_prepare(jobs);

	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++)
		sqlite3_bind_int64(jobs->fetch, (int)i + 1, places[i].rowid);
	while (sqlite3_step(jobs->fetch) == SQLITE_ROW) {
		size_t index = places[sqlite3_column_int(jobs->fetch, NUMBERS + TEXTS)].index;

		stretch_read(jobs, &jobs->window[index]);
	}
	return sqlite3_reset(jobs->fetch);
}

static int place_compare(const void *a, const void *b)
{
	return ORDER(((const struct place *)a)->rowid, ((const struct place *)b)->rowid);
}

/* Reads the first @count rows of the window, whose keys are set. */
static int window_fetch(struct ended_jobs *jobs, size_t count)
{
	int ret = SQLITE_OK;

	for (size_t i = 0; i < count; i++) {
		jobs->window[i].texts = NULL;
		jobs->places[i] = (struct place){ jobs->window[i].key->rowid, i };
	}
	jobs->texts_used = 0;
	qsort(jobs->places, count, sizeof(*jobs->places), place_compare);
	for (size_t i = 0; !ret && i < count; i += BATCH_ROWS)
		ret = batch_fetch(jobs, &jobs->places[i], min_u64(count - i, BATCH_ROWS));
	return ret;
}

static void window_visit(struct ended_jobs *jobs, size_t count, ended_job_fn *visit, void *arg)
{
	for (const struct stretch *row = jobs->window; row < jobs->window + count; row++) {
		bool first =
			!jobs->job_key || !row->key->slurm || id_compare(row->key, jobs->job_key);

		/* The processor cannot foresee where a row's texts and its result lie. */
		if (row + PREFETCH_ROWS < jobs->window + count) {
			__builtin_prefetch(row[PREFETCH_ROWS].texts);
			__builtin_prefetch(
				&jobs->results[row[PREFETCH_ROWS].hash % jobs->result_slots]);
		}
		if (!row->texts)
			continue;
		if (first && jobs->job_key)
			visit(&jobs->job, arg);
		stretch_add(jobs, row, first);
		jobs->job_key = row->key;
	}
}

int ended_jobs_visit(struct ended_jobs *jobs, size_t most, ended_job_fn *visit, void *arg,
		     struct gq_error *error)
{
	size_t step = sub_floor(jobs->count, 1) / most + 1, end = 0, count = 0;
	bool chosen = false;
	int ret;

	jobs->job_key = NULL;
	for (size_t at = 0; at < jobs->count; at++) {
		if (at == end) {
			end = job_end(jobs, at);
			chosen = end == jobs->count || at / step != end / step;
		}
		if (chosen)
			jobs->window[count++].key = &jobs->keys[at];
		if (count < WINDOW_ROWS && at + 1 < jobs->count)
			continue;
		ret = window_fetch(jobs, count);
		if (ret)
			return gq_fail(error, -EIO, "cannot read the history: %s: %s",
				       sqlite3_db_filename(jobs->db, NULL), sqlite3_errstr(ret));
		window_visit(jobs, count, visit, arg);
		count = 0;
	}
	if (jobs->job_key)
		visit(&jobs->job, arg);
	return 0;
}
