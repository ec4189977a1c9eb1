/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/schema.h"

#include <inttypes.h>
#include <string.h>

#include "core/site/site.h"
#include "core/types/jobid.h"
#include "core/util/calendar.h"
#include "ctl/daemon/history/event_rows.h"
#include "ctl/daemon/history/holding_rows.h"
#include "ctl/daemon/history/span_rows.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

#define JOB_COLUMNS                                                                            \
	"uid, time_ms, started_ms, id, name, program, mem_per_gpu, peak, refusals, slurm_job," \
	" gpus, booked"

#define TABLE "CREATE TABLE IF NOT EXISTS "
#define INDEX "CREATE INDEX IF NOT EXISTS "

/*
 * Release 0.1.0 has "users", "usage", "cases", "jobs" and "changes". The others do not upset it, so
 * the version is the same. More columns in "jobs" would, so those are in "results", under the same
 * uid, time and id.
 */
/* clang-format off */
static const char tables[] =
	TABLE "users (uid INTEGER PRIMARY KEY, name TEXT NOT NULL);"
	SPAN_TABLES(SPAN_TABLE)
	TABLE "cases (uid INTEGER, severity INTEGER, time_ms INTEGER, key TEXT UNIQUE,"
	" pid INTEGER, job TEXT, record TEXT, slurm_job INTEGER);"
	INDEX "cases_by_user ON cases (uid, severity);"
	INDEX "cases_by_time ON cases (time_ms);"
	TABLE "jobs (uid INTEGER, time_ms INTEGER, started_ms INTEGER, id TEXT, name TEXT,"
	" program TEXT, mem_per_gpu INTEGER, peak INTEGER, refusals INTEGER,"
	" slurm_job INTEGER, gpus TEXT, booked INTEGER);"
	INDEX "jobs_by_user ON jobs (uid);"
	INDEX "jobs_by_time ON jobs (time_ms);"
	TABLE "changes (uid INTEGER, time_ms INTEGER, name TEXT, change TEXT);"
	INDEX "changes_by_user ON changes (uid);"
	INDEX "changes_by_time ON changes (time_ms);"
	TABLE "running (key TEXT PRIMARY KEY, seen INTEGER, " JOB_COLUMNS ");"
	TABLE "results (key TEXT PRIMARY KEY, uid INTEGER, time_ms INTEGER, id TEXT,"
	" wait_ms INTEGER, result TEXT, exit_code INTEGER, signal INTEGER, ended_by TEXT);"
	INDEX "results_by_time ON results (time_ms);"
	"CREATE TRIGGER IF NOT EXISTS results_follow_jobs AFTER DELETE ON jobs BEGIN"
	" DELETE FROM results WHERE time_ms = old.time_ms AND uid = old.uid AND id = old.id; END;"
	TABLE "losses (time_ms INTEGER, last_ms INTEGER, message TEXT UNIQUE);"
	TABLE "progress (writes INTEGER, written_ms INTEGER, believed_ms INTEGER, read_ms INTEGER,"
	" since_ms INTEGER);"
	EVENT_TABLES
	GPUS_TABLE
	HOLDINGS_TABLE
	/* In a file of that release, the newest row is the best witness of the time. */
	"INSERT INTO progress SELECT 0, 0, at, at, at FROM (SELECT max(at) AS at FROM"
	" (SELECT max(last_ms) AS at FROM usage UNION SELECT max(time_ms) FROM jobs"
	"  UNION SELECT max(time_ms) FROM changes)) WHERE NOT EXISTS (SELECT 1 FROM progress)";
/* clang-format on */

/* Keeps the newest @rows rows that match @alike. Age goes by rowid, which no clock can upset. */
#define TRIM(table, alike, rows)                                                       \
	"DELETE FROM " table " WHERE " alike " AND rowid <= (SELECT rowid FROM " table \
	" WHERE " alike " ORDER BY rowid DESC LIMIT 1 OFFSET " #rows ")"

#define CASE_INSERT                                                                         \
	"INSERT OR REPLACE INTO cases VALUES (:uid, :severity, :time_ms, :key, :pid, :job," \
	" :record, nullif(:slurm_job, 0))"
#define CASE_TRIM TRIM("cases", "uid = ?1 AND severity = ?2", 200)

#define JOB_VALUES                                                                            \
	":uid, :time_ms, :started_ms, :id, :name, :program, nullif(:mem_per_gpu, -1), :peak," \
	" :refusals, nullif(:slurm_job, 0), :gpus, :booked"

#define RESULT_INSERT                                                                             \
	"INSERT OR REPLACE INTO results VALUES (:key, :uid, :time_ms, :id, nullif(:wait_ms, -1)," \
	" :result, nullif(:exit_code, -1), nullif(:signal, 0), :ended_by)"

/*
 * Each parameter of an insert is a member of struct row. A job without a size has GQ_UNLIMITED,
 * which reads as -1. In a trim, ?1 is the uid, ?2 the kind and ?3 the sort. @replaced deletes the
 * row's earlier form from another table, and has parameters like an insert, as has @second, a
 * further insert. A job that never started has a started_ms of 0.
 */
static const struct {
	const char *insert, *second, *trim, *replaced;
} statements[ROW_KINDS] = {
	[ROW_HEALTHY] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_FAILED] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_FATAL] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_ENDED] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_MISHAP] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_RESULT] = { .insert = CASE_INSERT, .trim = CASE_TRIM },
	[ROW_UNSTARTED] = { .insert = "INSERT INTO jobs VALUES (" JOB_VALUES ")",
			    .second = RESULT_INSERT,
			    .trim = TRIM("jobs", "uid = ?1 AND started_ms = 0", 2000) },
	[ROW_JOB] = { .insert = "INSERT INTO jobs VALUES (" JOB_VALUES ")",
		      .second = RESULT_INSERT,
		      .trim = TRIM("jobs", "uid = ?1 AND started_ms IS NOT 0", 5000),
		      .replaced = "DELETE FROM running WHERE key = :key" },
	[ROW_RUNNING] = { .insert =
				  "INSERT OR REPLACE INTO running VALUES (:key, 1, " JOB_VALUES ")",
			  .second = RESULT_INSERT },
	[ROW_LOSS] = { .insert =
			       "INSERT OR IGNORE INTO losses VALUES (:time_ms, :last_ms, :record)" },
	[ROW_CHANGE] = { .insert = "INSERT INTO changes VALUES (:uid, :time_ms, :name, :change)",
			 .trim = TRIM("changes", "uid = ?1", 2000) },
	[ROW_EVENT] = { .insert = EVENT_INSERT,
			.trim = TRIM("events", "uid = ?1 AND sort = ?3", 2000) },
	[ROW_USAGE] = { .insert = SPAN_INSERT("usage", USER, ":uid") },
	[ROW_BOOKED] = { .insert = SPAN_INSERT("booked", USER, ":uid") },
	[ROW_GPU_USAGE] = { .insert = SPAN_INSERT("gpu_usage", USER_GPU, ":uid, :gpu") },
	[ROW_GPU_LOAD] = { .insert = SPAN_INSERT("gpu_load", GPU, ":gpu") },
	[ROW_GPU] = { .insert = GPUS_INSERT },
	[ROW_HOLDING] = { .insert = HOLDINGS_INSERT },
	[ROW_NAME] = { .insert = "INSERT INTO users VALUES (:uid, :name) ON CONFLICT (uid)"
				 " DO UPDATE SET name = :name WHERE name != :name" },
};

/* A row of usage that spans @span_ms moves to the next tier after @kept_ms. */
static const struct tier {
	int64_t span_ms, kept_ms;
} tiers[] = {
	{ SECOND_MS, 5 * MINUTE_MS },
	{ MINUTE_MS, 6 * HOUR_MS },
	{ HOUR_MS, 14 * DAY_MS },
	{ DAY_MS, 0 },
};

#define SPAN_STATEMENTS(table, kind)                                       \
	{ table, SPAN_WIDEN(table, kind), "DELETE FROM " table SPAN_RANGE, \
	  "DELETE FROM " table SPAN_RANGE " AND last_ms < ?3", SPAN_MERGE(table, kind) },

static const struct span_table {
	const char *name, *widen, *drop, *expire, *merge;
} span_tables[] = { SPAN_TABLES(SPAN_STATEMENTS) };

/* Runs @sql with ?1, ?2 and ?3, of which it need not use all. */
static int run(sqlite3 *db, const char *sql, int64_t first, int64_t second, int64_t third)
{
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);

	if (ret)
		return ret;
	sqlite3_bind_int64(statement, 1, first);
	sqlite3_bind_int64(statement, 2, second);
	sqlite3_bind_int64(statement, 3, third);
	sqlite3_step(statement);
	return sqlite3_finalize(statement);
}

static int execute(sqlite3 *db, const char *sql)
{
	return sqlite3_exec(db, sql, NULL, NULL, NULL);
}

int schema_query(sqlite3 *db, const char *sql, int64_t *numbers, int count)
{
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
	bool found = !ret && sqlite3_step(statement) == SQLITE_ROW;

	for (int i = 0; i < count; i++)
		numbers[i] = found ? sqlite3_column_int64(statement, i) : 0;
	return ret ?: sqlite3_finalize(statement);
}

/* Copies the first value that @sql gives to @text, which is otherwise left empty. */
static int query_text(sqlite3 *db, const char *sql, struct gq_error *text)
{
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
	bool found = !ret && sqlite3_step(statement) == SQLITE_ROW;
	const char *value = found ? (const char *)sqlite3_column_text(statement, 0) : NULL;

	gq_text_copy(text->text, value ?: "", sizeof(text->text));
	return ret ?: sqlite3_finalize(statement);
}

/* The function pragma_quick_check(1) will not do: SQLite 3.46 takes the 1 for a table's name. */
int schema_check(sqlite3 *db, const char *name)
{
	struct gq_error verdict;
	char sql[64];
	int ret;

	gq_format(sql, sizeof(sql), "PRAGMA %s.quick_check(1)", name);
	ret = query_text(db, sql, &verdict);
	if (ret)
		return ret;
	if (!*verdict.text)
		return SQLITE_NOMEM;
	return strcmp(verdict.text, "ok") != 0 ? SQLITE_CORRUPT : SQLITE_OK;
}

/* The SQL function next_span(SPAN) gives the span of the tier after that one. */
static void next_span(sqlite3_context *context, int count, sqlite3_value **values)
{
	for (size_t i = 1; i < ARRAY_SIZE(tiers); i++)
		if (tiers[i - 1].span_ms == sqlite3_value_int64(values[0]))
			sqlite3_result_int64(context, tiers[i].span_ms);
}

/*
 * The SQL function span_start(SPAN, TIME) gives the start of the span in which TIME lies. Spans go
 * by UTC, but one in which a local day begins is cut in two there. So no row lies in two local days
 * or months, and a report need not guess how much of it belongs to which.
 */
static void span_start(sqlite3_context *context, int count, sqlite3_value **values)
{
	int64_t span = sqlite3_value_int64(values[0]), at = sqlite3_value_int64(values[1]);
	int64_t start = at - at % span, midnight = span > MINUTE_MS ? gq_day_start(at) : start;

	sqlite3_result_int64(context, midnight > start ? midnight : start);
}

static int functions_create(sqlite3 *db)
{
	int ret = sqlite3_create_function(db, "next_span", 1, SQLITE_UTF8, NULL, next_span, NULL,
					  NULL);

	if (ret)
		return ret;
	return sqlite3_create_function(db, "span_start", 2, SQLITE_UTF8, NULL, span_start, NULL,
				       NULL);
}

int schema_create(sqlite3 *db)
{
	int64_t version;
	char sql[32];
	int ret = schema_query(db, "PRAGMA user_version", &version, 1);

	gq_format(sql, sizeof(sql), "PRAGMA user_version = %d", GQ_HISTORY_VERSION);
	if (!ret && !version)
		ret = execute(db, sql);
	if (!ret)
		ret = functions_create(db);
	return ret ?: execute(db, tables);
}

int schema_read_progress(sqlite3 *db, struct gq_history_count *count, struct believed_time *time)
{
	static const char sql[] = "SELECT writes, written_ms, believed_ms, read_ms, since_ms FROM"
				  " progress";
	int64_t numbers[5];
	int ret = schema_query(db, sql, numbers, ARRAY_SIZE(numbers));

	/* This keeps sums from overflowing, whatever the file holds. */
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		numbers[i] = (int64_t)min_u64(numbers[i], INT64_MAX / 4);
	*count = (struct gq_history_count){ .writes = numbers[0], .written_ms = numbers[1] };
	*time = (struct believed_time){ numbers[2], numbers[3], numbers[4] };
	return ret;
}

int schema_write_progress(sqlite3 *db, const struct gq_history_count *count,
			  const struct believed_time *time)
{
	int ret = run(db, "UPDATE progress SET writes = max(writes, ?1), written_ms = ?2",
		      count->writes, count->written_ms, 0);

	return ret   ?:
		       run(db, "UPDATE progress SET believed_ms = ?1, read_ms = ?2, since_ms = ?3",
			   time->now_ms, time->read_ms, time->since_ms);
}

/* The id of a Slurm job starts with a letter, and so counts as 0. */
int64_t schema_last_job_id(sqlite3 *db)
{
	int64_t id;

	schema_query(db,
		     "SELECT max(id) FROM (SELECT max(CAST(id AS INTEGER)) AS id FROM jobs"
		     " UNION SELECT max(CAST(job AS INTEGER)) FROM cases)",
		     &id, 1);
	return (uint64_t)id < GQ_SLURM_JOB ? id : 0;
}

int schema_recent_loss(sqlite3 *db, int64_t now_ms, struct gq_error *message)
{
	char sql[160];

	gq_format(sql, sizeof(sql),
		  "SELECT message FROM losses WHERE time_ms BETWEEN %" PRId64 " AND %" PRId64
		  " ORDER BY time_ms DESC",
		  now_ms - DAY_MS, now_ms + DAY_MS);
	return query_text(db, sql, message);
}

/* Binds every column of @row. SQLite refuses those for which @insert has no parameter. */
static void row_bind(sqlite3_stmt *insert, const struct row *row)
{
#define PLACE(column) sqlite3_bind_parameter_index(insert, ":" #column)
#define BIND_INTEGER(column) sqlite3_bind_int64(insert, PLACE(column), row->column);
#define BIND_REAL(column) sqlite3_bind_double(insert, PLACE(column), row->column);
#define BIND_TEXT(column) sqlite3_bind_text(insert, PLACE(column), row->column, -1, SQLITE_STATIC);
	sqlite3_bind_int(insert, PLACE(severity), row->kind);
	ROW_INTEGERS(BIND_INTEGER)
	ROW_REALS(BIND_REAL)
	ROW_TEXTS(BIND_TEXT)
}

/* Runs @sql on @row. *@statement keeps the prepared form, and is NULL at first. */
static int row_run(sqlite3 *db, const char *sql, sqlite3_stmt **statement, const struct row *row)
{
	int ret = *statement ? SQLITE_OK : sqlite3_prepare_v2(db, sql, -1, statement, NULL);

	if (ret)
		return ret;
	row_bind(*statement, row);
	sqlite3_step(*statement);
	return sqlite3_reset(*statement);
}

static int row_run_once(sqlite3 *db, const char *sql, const struct row *row)
{
	sqlite3_stmt *statement = NULL;
	int ret = row_run(db, sql, &statement, row);

	sqlite3_finalize(statement);
	return ret;
}

int schema_insert_row(sqlite3 *db, const struct row *row)
{
	return row_run_once(db, statements[row->kind].insert, row);
}

int schema_insert(sqlite3 *db, const struct list *rows)
{
	sqlite3_stmt *inserts[ROW_KINDS] = { 0 }, *seconds[ROW_KINDS] = { 0 };
	const struct row *row;
	int ret = SQLITE_OK;

	list_for_each(row, rows, node) {
		ret = row_run(db, statements[row->kind].insert, &inserts[row->kind], row);
		if (!ret && statements[row->kind].second)
			ret = row_run(db, statements[row->kind].second, &seconds[row->kind], row);
		if (!ret && statements[row->kind].trim)
			ret = run(db, statements[row->kind].trim, row->uid, row->kind, row->sort);
		if (!ret && statements[row->kind].replaced)
			ret = row_run_once(db, statements[row->kind].replaced, row);
		if (ret)
			break;
	}
	for (size_t i = 0; i < ARRAY_SIZE(inserts); i++) {
		sqlite3_finalize(inserts[i]);
		sqlite3_finalize(seconds[i]);
	}
	return ret;
}

int schema_insert_all_running(sqlite3 *db, const struct list *rows)
{
	/* clang-format off */
	static const char end_lost[] =
		EVENTS_OF_LOST_JOBS
		CASES_OF_LOST_JOBS
		"INSERT INTO jobs SELECT " JOB_COLUMNS FROM_LOST_JOBS ";"
		"DELETE FROM running WHERE NOT seen";
	/* clang-format on */
	int ret = execute(db, "UPDATE running SET seen = 0");

	if (!ret)
		ret = schema_insert(db, rows);
	return ret ?: execute(db, end_lost);
}

/*
 * Copies the rows of @table that have no match by @same. They get rowids below all others, so that
 * a trim drops them first.
 */
#define MERGE(table, columns, same)                                                            \
	"INSERT INTO main." table " (rowid, " columns ") SELECT rowid - 1"                     \
	" - (SELECT max(rowid) FROM old." table ")"                                            \
	" + (SELECT coalesce(min(rowid), 1) FROM main." table "), " columns " FROM old." table \
	" AS o"                                                                                \
	" WHERE NOT EXISTS (SELECT 1 FROM main." table " WHERE " same ");"

/* Runs @sql if the file that is attached as "old" has @table, and otherwise @instead. */
static int merge_either(sqlite3 *db, const char *table, const char *sql, const char *instead)
{
	char query[96];
	int64_t found;
	int ret;

	gq_format(query, sizeof(query), "SELECT 1 FROM old.sqlite_master WHERE name = '%s'", table);
	ret = schema_query(db, query, &found, 1);
	return ret ?: execute(db, found ? sql : instead);
}

static int merge_if_there(sqlite3 *db, const char *table, const char *sql)
{
	return merge_either(db, table, sql, "");
}

/*
 * Rows that we have already are left out, because an admin may have copied the file back, or a
 * daemon may have died between merging the file and removing it. A row of usage may by now be part
 * of a longer span. The + makes SQLite search by time, which is far more selective than the uid.
 */
int schema_merge(sqlite3 *db, const struct row *loss)
{
	/* clang-format off */
	static const char merge[] =
		"INSERT OR IGNORE INTO main.users SELECT * FROM old.users;"
		MERGE("cases", "uid, severity, time_ms, key, pid, job, record, slurm_job",
		      "key = o.key")
		MERGE("jobs", JOB_COLUMNS, "time_ms = o.time_ms AND +uid = o.uid AND id IS o.id")
		MERGE("changes", "uid, time_ms, name, change",
		      "time_ms = o.time_ms AND +uid = o.uid AND change IS o.change");
	/* clang-format on */
	static const char merge_added[] =
		"INSERT OR IGNORE INTO main.running SELECT * FROM old.running;"
		"INSERT OR IGNORE INTO main.losses SELECT * FROM old.losses";
	int ret = execute(db, merge);

	if (!ret)
		ret = merge_if_there(db, "losses", merge_added);
	if (!ret)
		ret = merge_if_there(
			db, "results",
			"INSERT OR IGNORE INTO main.results SELECT * FROM old.results");
	for (size_t i = 0; !ret && i < ARRAY_SIZE(span_tables); i++)
		ret = merge_if_there(db, span_tables[i].name, span_tables[i].merge);
	if (!ret)
		ret = merge_if_there(db, "gpus", GPUS_MERGE);
	if (!ret)
		ret = merge_if_there(db, "holdings", HOLDINGS_MERGE);
	if (!ret)
		ret = merge_either(db, "events", EVENTS_MERGE, EVENTS_MERGE_NONE);
	return ret ?: row_run_once(db, "DELETE FROM main.losses WHERE message = :record", loss);
}

/* Merges the rows of @tier that start from @from_ms and before @to_ms into the next tier. */
static int tier_merge(sqlite3 *db, const struct span_table *table, const struct tier *tier,
		      int64_t from_ms, int64_t to_ms)
{
	int ret = run(db, table->widen, tier->span_ms, from_ms, to_ms);

	return ret ?: run(db, table->drop, tier->span_ms, from_ms, to_ms);
}

/*
 * Drops the rows of @tier that ended before @expiry, and merges old ones into the next tier. Rows
 * that are dated after the believed time grow old by the clock that dated them.
 */
static int tier_tidy(sqlite3 *db, const struct span_table *table, const struct tier *tier,
		     const struct believed_time *time, int64_t expiry)
{
	int ret = run(db, table->expire, tier->span_ms, INT64_MIN, expiry);

	if (ret || !tier->kept_ms)
		return ret;
	ret = tier_merge(db, table, tier, INT64_MIN, time->now_ms - tier->kept_ms);
	return ret ?: tier_merge(db, table, tier, time->now_ms + 1, time->read_ms - tier->kept_ms);
}

int schema_tidy(sqlite3 *db, const struct believed_time *time, int64_t keep_ms)
{
	static const char *const expiries[] = {
		"DELETE FROM cases WHERE time_ms < ?1",   "DELETE FROM jobs WHERE time_ms < ?1",
		"DELETE FROM changes WHERE time_ms < ?1", "DELETE FROM losses WHERE time_ms < ?1",
		"DELETE FROM events WHERE time_ms < ?1",  "DELETE FROM results WHERE time_ms < ?1",
		"DELETE FROM gpus WHERE last_ms < ?1",    "DELETE FROM holdings WHERE last_ms < ?1",
	};
	int64_t expiry = (int64_t)sub_floor(time->now_ms, keep_ms);
	int ret = SQLITE_OK;

	for (size_t i = 0; i < ARRAY_SIZE(span_tables); i++)
		for (size_t j = 0; !ret && j < ARRAY_SIZE(tiers); j++)
			ret = tier_tidy(db, &span_tables[i], &tiers[j], time, expiry);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(expiries); i++)
		ret = run(db, expiries[i], expiry, 0, 0);
	return ret ?: run(db, HOLDINGS_TRIM, time->now_ms - 2 * MINUTE_MS, 0, 0);
}
