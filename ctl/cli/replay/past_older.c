/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/past_older.h"

#include <stdlib.h>

#include "ctl/cli/common/json.h"

/* The times of rows in different tables can be this far apart for one moment. */
#define SLACK_MS 1000
#define SLACK "1000"

/* Two figures for the same memory can differ by this part, as when a context is measured. */
#define NOISE_PART 16

/* clang-format off */
#define OLDER_TABLE \
	"CREATE TEMP TABLE older (uid INTEGER, from_ms INTEGER, to_ms INTEGER, cut INTEGER," \
	" PRIMARY KEY (uid, from_ms)) WITHOUT ROWID"

/* Each user has an older time from the beginning, up to their cut or their first holding. */
#define FIRST_TIMES_SQL \
	"INSERT INTO older SELECT uid, 0, coalesce(cut_ms," \
	"  (SELECT min(first_ms) FROM holdings WHERE uid = c.uid), ?2 + " SLACK "), cut_ms NOT NULL" \
	" FROM (SELECT uid, " GQ_HOLDINGS_CUT("u.uid") " AS cut_ms" \
	"  FROM (SELECT uid FROM usage UNION SELECT uid FROM jobs) AS u LIMIT -1) AS c" \
	" WHERE uid NOT NULL"

/*
 * Later rows of usage that have no GPU were written while 0.1.0 was back. Those that follow the
 * same holding make one older time.
 */
#define LATER_TIMES_SQL \
	"INSERT OR IGNORE INTO older SELECT uid, min(first_ms), max(last_ms) + " SLACK ", 0 FROM" \
	" (SELECT uid, first_ms, last_ms, (SELECT last_ms FROM holdings WHERE uid = u.uid" \
	"   AND first_ms < u.last_ms ORDER BY first_ms DESC LIMIT 1) AS after_ms" \
	"  FROM usage AS u CROSS JOIN older USING (uid)" \
	"  WHERE last_ms > ?1 AND first_ms < ?2 AND first_ms >= to_ms AND peak > 0" \
	"  AND NOT EXISTS (SELECT 1 FROM gpu_usage WHERE span_ms = u.span_ms" \
	"   AND start_ms = u.start_ms AND uid = u.uid))" \
	" WHERE after_ms <= first_ms GROUP BY uid, after_ms"

#define JOBS_SQL \
	"SELECT uid, started_ms, time_ms, gpus, max(peak, booked), id LIKE 'slurm-%'" \
	" FROM older CROSS JOIN jobs USING (uid) WHERE to_ms > ?1 AND +time_ms > max(?1, from_ms)" \
	" AND +time_ms < to_ms AND started_ms > 0 AND started_ms < ?2 AND max(peak, booked) > 0"

#define CASES_SQL \
	"SELECT uid, record, to_ms FROM older CROSS JOIN cases USING (uid) WHERE to_ms > ?1" \
	" AND +time_ms >= from_ms AND +time_ms < to_ms AND job IS NULL AND severity <= 2"

/* A row that goes on past an upgrade is left out if the holdings of its time explain its peak. */
#define USAGE_SQL \
	"SELECT uid, first_ms, min(last_ms, to_ms), peak, 1000 * byte_seconds / peak" \
	" FROM usage CROSS JOIN older USING (uid) WHERE last_ms > ?1 AND first_ms < ?2" \
	" AND first_ms >= from_ms AND first_ms < to_ms - " SLACK " AND peak > 0" \
	" AND (last_ms <= to_ms OR cut OR peak > (SELECT total(h.peak) FROM holdings AS h" \
	"  WHERE h.uid = usage.uid AND h.first_ms <= usage.last_ms)) ORDER BY uid, first_ms"
/* clang-format on */

/* A job or a process whose peak is known. */
struct older_run {
	uint32_t login;
	int64_t number, first_ms, last_ms;
	uint64_t peak;
};

struct older {
	struct past *past;
	PAST_LIST(struct older_run) runs; /* by login and start, once usage is being read */
	uint32_t first_run;               /* no run before this can overlap a later row of usage */
	int64_t last_number;              /* they count down from 0, as the daemon's are above */
	struct older_run stretch;         /* the run for the usage that no known run explains */
	bool has_fallen;                  /* memory was given back within the last row of usage */
	int64_t last_run;                 /* that the last row of usage went to */
	bool lacks_cards;
};

int past_query(sqlite3 *db, const struct past *past, const char *sql,
	       void (*visit)(sqlite3_stmt *statement, void *arg), void *arg)
{
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);

	if (ret)
		return ret;
	sqlite3_bind_int64(statement, 1, past->since_ms);
	sqlite3_bind_int64(statement, 2, past->until_ms);
	while (!past->out_of_memory && sqlite3_step(statement) == SQLITE_ROW && visit)
		visit(statement, arg);
	return sqlite3_finalize(statement);
}

static struct older_run *run_add(struct older *older, sqlite3_stmt *statement, int64_t first_ms,
				 int64_t last_ms)
{
	struct older_run *run = past_append(older->past, older->runs);

	if (run)
		*run = (struct older_run){ .login = past_login(older->past,
							       sqlite3_column_int64(statement, 0)),
					   .number = --older->last_number,
					   .first_ms = first_ms,
					   .last_ms = (int64_t)max_u64(last_ms, first_ms + 1) };
	return run;
}

/* Adds that @run held @bytes on @gpu from start to end. */
static void run_add_gpu(struct older *older, struct older_run *run, int gpu, uint64_t bytes,
			unsigned int flags)
{
	past_add_holding(older->past,
			 &(struct past_holding){
				 .user = run->login,
				 .run_number = run->number,
				 .choices = flags & GQ_HOLDING_JOB ? GQ_HOLDING_ANY_GPU : 0,
				 .gpu = (int16_t)gpu,
				 .flags = flags | GQ_HOLDING_WORK | PAST_OLDER | PAST_APART });
	past_add_step(older->past, run->first_ms, run->last_ms, bytes);
	run->peak += bytes;
	older->past->older_ms = (int64_t)max_u64(older->past->older_ms, run->last_ms);
}

static void job_visit(sqlite3_stmt *statement, void *arg)
{
	const char *list = column_text(statement, 3);
	unsigned int flags = PAST_SUMMED | (sqlite3_column_int(statement, 5) ? 0 : GQ_HOLDING_JOB);
	uint64_t peak = sqlite3_column_int64(statement, 4);
	struct older_run *run =
		run_add(arg, statement, past_column_ms(statement, 1), past_column_ms(statement, 2));
	struct gq_gpu_set gpus;

	if (!run)
		return;
	if (gq_gpu_set_parse(list, &gpus, NULL) || !gpus.indices) {
		run_add_gpu(arg, run, PAST_NO_GPU, peak, PAST_SUMMED);
		return;
	}
	gq_for_each_gpu(gpu, gpus.indices)
		run_add_gpu(arg, run, gpu, peak / gq_gpu_mask_count(gpus.indices), flags);
}

/* A record does not say when its process began, but its trace of memory reaches back to that. */
static void case_visit(sqlite3_stmt *statement, void *arg)
{
	struct older *older = arg;
	json_auto_t *record = json_loads(column_text(statement, 1), 0, NULL);
	const json_t *trace = json_object_get(record, "trace");
	uint64_t last_ms =
		min_u64(field_number(record, "ended_ms") ?: field_number(record, "time_ms"),
			past_column_ms(statement, 2));
	uint64_t length_ms =
		mul_ceil(field_number(trace, "step_ms"),
			 sub_floor(json_array_size(json_object_get(trace, "peaks")), 1));
	int64_t first_ms = (int64_t)sub_floor(last_ms, max_u64(length_ms, 1));
	struct older_run *run = NULL;

	field_for_each(gpu, record, "gpus") {
		int index = (int)field_number(gpu, "index");

		if (older->lacks_cards)
			past_add_card(older->past, index, NULL, field_number(gpu, "capacity"),
				      true);
		if (field_number(gpu, "peak") <= 0 || !gq_gpu_bit(index) ||
		    (int64_t)last_ms <= older->past->since_ms || first_ms >= older->past->until_ms)
			continue;
		run = run ?: run_add(older, statement, first_ms, (int64_t)last_ms);
		if (run)
			run_add_gpu(older, run, index, field_number(gpu, "peak"),
				    field_text(record, "cause") ? GQ_HOLDING_REFUSED : 0);
	}
}

static int run_compare(const void *left, const void *right, void *logins)
{
	const struct older_run *a = left, *b = right;
	uint32_t a_uid = ((struct past_login *)logins)[a->login].uid;
	uint32_t b_uid = ((struct past_login *)logins)[b->login].uid;

	if (a_uid != b_uid)
		return a_uid > b_uid ? 1 : -1;
	return (a->first_ms > b->first_ms) - (a->first_ms < b->first_ms);
}

static bool is_clearly_below(uint64_t bytes, uint64_t other)
{
	return bytes < other - other / NOISE_PART;
}

/* Returns the number of the largest run in the time of @row, or 0 if all are too small for it. */
static int64_t usage_explain(struct older *older, const struct older_run *row)
{
	const struct past_login *logins = older->past->logins.at;
	const struct older_run *largest = NULL;
	uint64_t sum = 0;

	for (uint32_t i = older->first_run; i < older->runs.count; i++) {
		const struct older_run *run = &older->runs.at[i];

		if (logins[run->login].uid < logins[row->login].uid ||
		    (run->login == row->login && run->last_ms + SLACK_MS < row->first_ms)) {
			older->first_run += i == older->first_run;
			continue;
		}
		if (run->login != row->login || run->first_ms - SLACK_MS > row->last_ms)
			break;
		sum = add_ceil(sum, run->peak);
		if (!largest || run->peak >= largest->peak)
			largest = run;
	}
	return largest && !is_clearly_below(sum, row->peak) ? largest->number : 0;
}

/*
 * Adds @row, whose average is @mean, to the stretch or begins a new one with it. A pause or a fall
 * shows that a run has ended. Without the falls, a notebook would make a year's use one run.
 */
static void stretch_advance(struct older *older, const struct older_run *row, uint64_t mean)
{
	struct older_run *stretch = &older->stretch;
	bool follows = stretch->number && row->login == stretch->login &&
		       row->first_ms <= stretch->last_ms + SLACK_MS;

	if (!follows || older->has_fallen || is_clearly_below(row->peak, stretch->peak))
		stretch->number = --older->last_number;
	older->has_fallen = follows && is_clearly_below(mean, min_u64(row->peak, stretch->peak));
	stretch->login = row->login;
	stretch->last_ms = row->last_ms;
	stretch->peak = row->peak;
}

static void usage_visit(sqlite3_stmt *statement, void *arg)
{
	struct older *older = arg;
	struct older_run *stretch = &older->stretch;
	struct older_run row = { past_login(older->past, sqlite3_column_int64(statement, 0)), 0,
				 past_column_ms(statement, 1), past_column_ms(statement, 2),
				 sqlite3_column_int64(statement, 3) };
	uint64_t at_peak_ms = max_u64(past_column_ms(statement, 4), 1);

	if (older->past->out_of_memory)
		return;
	/* Rows that overlap by a millisecond must not be added up. */
	if (row.login == stretch->login && row.first_ms < stretch->last_ms)
		row.first_ms = stretch->last_ms;
	row.last_ms = (int64_t)max_u64(row.last_ms, row.first_ms + 1);
	at_peak_ms = min_u64(at_peak_ms, row.last_ms - row.first_ms);
	stretch_advance(older, &row,
			(uint64_t)((__int128)row.peak * at_peak_ms / (row.last_ms - row.first_ms)));

	row.number = usage_explain(older, &row) ?: stretch->number;
	if (row.number != older->last_run)
		past_add_holding(older->past,
				 &(struct past_holding){ .user = row.login,
							 .run_number = row.number,
							 .holder = 1,
							 .gpu = PAST_NO_GPU,
							 .flags = GQ_HOLDING_WORK | PAST_OLDER |
								  PAST_SUMMED });
	older->last_run = row.number;
	past_add_step(older->past, row.first_ms, row.first_ms + (int64_t)at_peak_ms, row.peak);
	older->past->older_ms = (int64_t)max_u64(older->past->older_ms, row.last_ms);
}

int past_older_find(sqlite3 *db, const struct past *past)
{
	int ret = history_table_assume(db, "gpu_usage", "span_ms, start_ms, uid");

	if (!ret)
		ret = past_query(db, past, OLDER_TABLE, NULL, NULL);
	if (!ret)
		ret = past_query(db, past, FIRST_TIMES_SQL, NULL, NULL);
	return ret ?: past_query(db, past, LATER_TIMES_SQL, NULL, NULL);
}

int past_older_read(sqlite3 *db, struct past *past)
{
	struct older older = { past, .lacks_cards = !past->present };
	int ret = past_query(db, past, JOBS_SQL, job_visit, &older);

	if (!ret)
		ret = past_query(db, past, CASES_SQL, case_visit, &older);
	if (older.runs.count && !past->out_of_memory)
		qsort_r(older.runs.at, older.runs.count, sizeof(*older.runs.at), run_compare,
			past->logins.at);
	if (!ret)
		ret = past_query(db, past, USAGE_SQL, usage_visit, &older);
	free(older.runs.at);
	return ret;
}
