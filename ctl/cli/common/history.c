/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/history.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/policy/policy.h"
#include "core/site/history_count.h"
#include "core/types/result.h"
#include "ctl/cli/common/history_query.h"
#include "ctl/cli/common/json.h"

/* A failed query is tried again, because the daemon may be creating or replacing the file. */
#define TRIES 10
#define RETRY_MS 50

/* An error beside SQLite's own, which are positive: a later gpuquota wrote the file. */
#define LATER_VERSION (-1)

/* The records of jobs whose result is no news; see ctl/daemon/history/row.h. */
#define SEVERITY_RESULT "5"

/*
 * Reads the link to the history that the daemon leaves beside its socket. Any socket but the
 * system's may be in a folder that others can write to, so there the link must be ours or root's.
 */
static bool link_follow(const struct gq_site *site, char path[PATH_MAX])
{
	char link[GQ_SOCKET_PATH_SIZE + sizeof(GQ_HISTORY_LINK) + 1];
	struct stat st;
	ssize_t len;

	gq_format(link, sizeof(link), "%s." GQ_HISTORY_LINK, site->socket);
	if (lstat(link, &st) ||
	    (st.st_uid && st.st_uid != geteuid() && strcmp(site->socket, GQ_SYSTEM_SOCKET) != 0))
		return false;
	len = readlink(link, path, PATH_MAX - 1);
	path[len > 0 ? len : 0] = '\0';
	return len > 0;
}

static bool path_find(const struct gq_site *site, const char *state_dir, char path[PATH_MAX])
{
	char dir[PATH_MAX];

	if (state_dir)
		return gq_history_path(site, state_dir, path);
	return link_follow(site, path) ||
	       (gq_site_state_dir(!strcmp(site->socket, GQ_SYSTEM_SOCKET), dir) &&
		gq_history_path(site, dir, path));
}

/*
 * A database without a write-ahead log is complete and has no writer. We open it as immutable,
 * because SQLite would otherwise have to create a log in order to read it.
 */
static int database_open(const char *path, sqlite3 **db)
{
	char buf[3 * PATH_MAX + 32];
	struct gq_text uri;
	bool has_log;

	gq_format(buf, sizeof(buf), "%s-wal", path);
	has_log = !access(buf, F_OK);
	uri = gq_text_on(buf, sizeof(buf));
	gq_text_add(&uri, "file:");
	for (const unsigned char *c = (const unsigned char *)path; *c; c++)
		gq_text_add(&uri, "%%%02x", *c);
	gq_text_add(&uri, "?%s=1", has_log ? "readonly_shm" : "immutable");
	return sqlite3_open_v2(buf, db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
}

/* Receives the one row of "PRAGMA user_version". */
static int version_keep(void *version, int count, char **values, char **names)
{
	*(long *)version = strtol(values[0], NULL, 10);
	return 0;
}

int64_t history_future_ms(void)
{
	return gq_wall_ms() + INT64_C(24) * 3600 * 1000;
}

static int rows_read(sqlite3 *db, const struct query *query, json_t *rows)
{
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, query->sql, -1, &statement, NULL), place = 1;

	if (ret == SQLITE_ERROR && query->old_sql)
		ret = sqlite3_prepare_v2(db, query->old_sql, -1, &statement, NULL);
	if (ret)
		return ret == SQLITE_ERROR && query->optional ? SQLITE_OK : ret;
	for (size_t i = 0; i < ARRAY_SIZE(query->numbers); i++)
		sqlite3_bind_int64(statement, place++, query->numbers[i]);
	sqlite3_bind_text(statement, place++, query->text, -1, SQLITE_STATIC);
	sqlite3_bind_int64(statement, place, history_future_ms());
	while (sqlite3_step(statement) == SQLITE_ROW)
		json_array_append_new(rows, query->row(statement));
	return sqlite3_finalize(statement);
}

static int query_once(const char *path, const struct query *query, json_t *rows)
{
	sqlite3 *db;
	int ret = database_open(path, &db);
	long version = 0;

	json_array_clear(rows);
	if (!ret)
		ret = sqlite3_exec(db, "PRAGMA temp_store = MEMORY; PRAGMA user_version",
				   version_keep, &version, NULL);
	/* Version 0 is a file in which the daemon has not yet made the tables. */
	if (!ret && version)
		ret = version > GQ_HISTORY_VERSION ? LATER_VERSION : rows_read(db, query, rows);
	sqlite3_close(db);
	return ret;
}

json_t *query_run(const struct gq_site *site, const char *state_dir, const struct query *query,
		  struct gq_error *error)
{
	json_t *rows = json_array();
	char path[PATH_MAX];
	int ret;

	if (!path_find(site, state_dir, path) ||
	    (access(path, F_OK) && (errno == ENOENT || errno == ENOTDIR)))
		return rows;
	for (int i = 1; (ret = query_once(path, query, rows)) > 0 && i < TRIES; i++)
		poll(NULL, 0, RETRY_MS);
	if (!ret)
		return rows;

	json_decref(rows);
	if (access(path, R_OK))
		gq_fail_errno(error, "cannot read the history: %s", path);
	else
		gq_error_set(error, "cannot read the history: %s: %s", path,
			     ret == LATER_VERSION ? "it is of a later gpuquota" :
						    sqlite3_errstr(ret));
	return NULL;
}

static const char *column_text(sqlite3_stmt *statement, int column)
{
	return (const char *)sqlite3_column_text(statement, column) ?: "";
}

static json_t *failure_row(sqlite3_stmt *statement)
{
	return json_loads(column_text(statement, 0), 0, NULL);
}

json_t *history_failures(const struct gq_site *site, const struct history_filter *filter,
			 struct gq_error *error)
{
	const struct query query = {
		"SELECT record FROM cases WHERE (?1 < 0 OR uid = ?1) AND (?2 < 0 OR pid = ?2)"
		" AND severity >= ?3 AND (?5 IS NULL AND severity != " SEVERITY_RESULT
		" OR job = ?5 OR 'slurm-' || slurm_job = ?5)"
		" ORDER BY time_ms > ?6, time_ms DESC, rowid DESC LIMIT ?4",
		{ filter->uid, filter->pid, filter->failed, (int64_t)filter->limit ?: -1 },
		filter->job,
		.row = failure_row,
	};

	return query_run(site, NULL, &query, error);
}

static json_t *usage_row(sqlite3_stmt *statement)
{
	double held = sqlite3_column_double(statement, 2);
	double idle = sqlite3_column_double(statement, 3);
	char name[GQ_NAME_SIZE];

	gq_text_copy(name, column_text(statement, 0), sizeof(name));
	return json_pack("{ss sI sf sI sf sI sI sf}", "name", name, "uid",
			 sqlite3_column_int64(statement, 1), "gib_hours", held / GQ_GIB / 3600,
			 "peak", sqlite3_column_int64(statement, 4), "idle_share",
			 held > 0 ? idle / held : 0.0, "refusals",
			 sqlite3_column_int64(statement, 5), "would_refuse",
			 sqlite3_column_int64(statement, 6), "booked_gib_hours",
			 sqlite3_column_double(statement, 7) / GQ_GIB / 3600);
}

/*
 * Sums @table by user. A row may have begun before the period. Its byte-seconds then count in
 * proportion, and its other figures count in full.
 */
#define USAGE_SUMS(table)                                                    \
	"(SELECT uid, total(byte_seconds * part) AS held,"                   \
	" total(idle_byte_seconds * part) AS idle, max(peak) AS peak,"       \
	" sum(refusals) AS refusals, sum(would_refuse) AS would_refuse FROM" \
	" (SELECT *, CASE WHEN first_ms >= ?1 THEN 1"                        \
	"  ELSE 1.0 * (last_ms - ?1) / (last_ms - first_ms) END AS part"     \
	"  FROM " table " WHERE last_ms > ?1 AND (?1 = 0 OR first_ms <= ?6)) GROUP BY uid)"

#define USAGE_QUERY(booked)                                                                    \
	"SELECT coalesce(name, uid), uid, u.held, u.idle, u.peak, u.refusals, u.would_refuse," \
	" coalesce(b.held, 0) AS unused FROM " USAGE_SUMS(                                     \
		"usage") " AS u"                                                               \
			 " LEFT JOIN " booked " AS b USING (uid) LEFT JOIN users USING (uid)"  \
			 " ORDER BY u.held + unused DESC, uid"

json_t *history_usage(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		      struct gq_error *error)
{
	const struct query query = {
		USAGE_QUERY(USAGE_SUMS("booked")),
		{ since_ms },
		.row = usage_row,
		.old_sql = USAGE_QUERY("(SELECT NULL AS uid, 0 AS held)"),
	};

	return query_run(site, state_dir, &query, error);
}

static json_t *column_number_or_null(sqlite3_stmt *statement, int column)
{
	if (sqlite3_column_type(statement, column) == SQLITE_NULL)
		return json_null();
	return json_integer(sqlite3_column_int64(statement, column));
}

static json_t *column_text_or_null(sqlite3_stmt *statement, int column)
{
	char text[GQ_NAME_SIZE];

	gq_text_copy(text, column_text(statement, column), sizeof(text));
	return *text ? json_string(text) : json_null();
}

static json_t *job_row(sqlite3_stmt *statement)
{
	json_int_t slurm_job = sqlite3_column_int64(statement, 1);
	int64_t start_ms = sqlite3_column_int64(statement, 5);
	json_t *row;
	char id[24], user[GQ_NAME_SIZE], name[GQ_NAME_SIZE], gpus[GQ_MASK_TEXT_SIZE + 2];

	gq_format(gpus, sizeof(gpus), "[%s]", column_text(statement, 7));
	gq_text_copy(id, column_text(statement, 0), sizeof(id));
	gq_text_copy(user, column_text(statement, 2), sizeof(user));
	gq_text_copy(name, column_text(statement, 4), sizeof(name));
	row = json_pack("{ss so? ss sI ss ss? ss so sI sI sI}", "id", id, "slurm_job",
			slurm_job ? json_integer(slurm_job) : NULL, "user", user, "uid",
			sqlite3_column_int64(statement, 3), "name", name, "start",
			start_ms ? gq_date_utc(start_ms / 1000).text : NULL, "end",
			gq_date_utc(sqlite3_column_int64(statement, 6) / 1000).text, "gpus",
			json_loads(gpus, 0, NULL) ?: json_array(), "booked",
			sqlite3_column_int64(statement, 8), "peak",
			sqlite3_column_int64(statement, 9), "refusals",
			sqlite3_column_int64(statement, 10));
	json_object_update_new(row, json_pack("{so so so so so}", "wait_seconds",
					      column_number_or_null(statement, 11), "result",
					      column_text_or_null(statement, 12), "exit_code",
					      column_number_or_null(statement, 13), "signal",
					      column_number_or_null(statement, 14), "by",
					      column_text_or_null(statement, 15)));
	return row;
}

/*
 * A Slurm job that had no processes for a while has a row for each stretch of use, and those rows
 * are merged. Release 0.1.0 used our own ids again, so two rows with such an id are two jobs.
 * Reading the table in its own order is far quicker than by the index of users.
 */
/* clang-format off */
#define JOBS_QUERY(results) \
	"SELECT id, slurm_job, coalesce(name, uid), uid, title, began, ended, gpus, booked," \
	" peak, refusals, wait_ms / 1000, result, exit_code, signal, ended_by FROM" \
	" (SELECT id, slurm_job, uid, coalesce(max(name), program) AS title," \
	"  min(started_ms) AS began, max(time_ms) AS ended, max(gpus) AS gpus," \
	"  max(booked) AS booked, max(peak) AS peak, sum(refusals) AS refusals, wait_ms," \
	"  coalesce(max(nullif(result, 'unknown')), max(result)) AS result, exit_code, signal," \
	"  max(ended_by) AS ended_by" \
	"  FROM jobs NOT INDEXED LEFT JOIN " results " USING (time_ms, uid, id)" \
	"  WHERE jobs.time_ms >= ?1 OR jobs.id LIKE 'slurm-%'" \
	"  GROUP BY uid, CASE WHEN id LIKE 'slurm-%' THEN id ELSE jobs.rowid END)" \
	" LEFT JOIN users USING (uid) WHERE ended >= ?1 AND (?1 = 0 OR ended <= ?6)" \
	" ORDER BY coalesce(nullif(began, 0), ended), length(id), id"

#define NO_RESULTS \
	"(SELECT NULL AS time_ms, NULL AS uid, NULL AS id, NULL AS wait_ms, NULL AS result," \
	" NULL AS exit_code, NULL AS signal, NULL AS ended_by)"
/* clang-format on */

json_t *history_jobs(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		     struct gq_error *error)
{
	const struct query query = {
		JOBS_QUERY("results"),
		{ since_ms },
		.row = job_row,
		.old_sql = JOBS_QUERY(NO_RESULTS),
	};

	return query_run(site, state_dir, &query, error);
}

void cell_result(struct gq_text *cell, const json_t *row, const char *key)
{
	const char *word = field_text(row, key) ?: "";
	enum gq_result result = gq_result_parse(word);

	/* Beside "running" and "waiting", these words would be read as the state of a living job.
	 */
	if (result == GQ_RESULT_IDLE || result == GQ_RESULT_UNTRACKED)
		gq_text_add(cell, "ended: ");
	if (result == GQ_RESULT_NOT_STARTED)
		word = "never started";
	for (; *word; word++)
		gq_text_add(cell, "%c", *word == '_' ? ' ' : *word);
	if (result == GQ_RESULT_FAILED)
		gq_text_add(cell, " (%d)", (int)field_number(row, "exit_code"));
	else if (result == GQ_RESULT_SIGNAL)
		gq_text_add(cell, " %d", (int)field_number(row, "signal"));
	else if (result == GQ_RESULT_KILLED && field_text(row, "by"))
		gq_text_add(cell, " by %s", field_text(row, "by"));
}

static json_t *loss_row(sqlite3_stmt *statement)
{
	struct gq_error message;

	gq_text_copy(message.text, column_text(statement, 0), sizeof(message.text));
	return json_string(message.text);
}

static json_t *progress_row(sqlite3_stmt *statement)
{
	return json_pack("[II]", sqlite3_column_int64(statement, 0),
			 sqlite3_column_int64(statement, 1));
}

/*
 * Adds a loss that no daemon has seen yet. The count is read before the database, because a daemon
 * writes them in the other order.
 */
static void unseen_loss_add(const struct gq_site *site, const char *state_dir, int64_t since_ms,
			    json_t *losses)
{
	const struct query query = { "SELECT writes, written_ms FROM progress", .row = progress_row,
				     .optional = true };
	struct gq_history_count count;
	json_auto_t *rows = NULL;
	struct gq_error message;
	char path[PATH_MAX];
	const json_t *found;

	if (!path_find(site, state_dir, path))
		return;
	count = gq_history_count_read(path);
	rows = query_run(site, state_dir, &query, &message);
	found = json_array_get(rows, 0);
	if (!rows || json_integer_value(json_array_get(found, 0)) >= count.writes ||
	    count.written_ms < since_ms)
		return;
	gq_history_loss_print(json_integer_value(json_array_get(found, 1)), count.written_ms,
			      &message);
	json_array_append_new(losses, json_string(message.text));
}

json_t *history_losses(const struct gq_site *site, const char *state_dir, int64_t since_ms,
		       struct gq_error *error)
{
	const struct query query = {
		"SELECT message FROM losses WHERE last_ms >= ?1 ORDER BY time_ms",
		{ since_ms },
		.row = loss_row,
		.optional = true,
	};
	json_t *losses = query_run(site, state_dir, &query, error);

	if (losses)
		unseen_loss_add(site, state_dir, since_ms, losses);
	return losses;
}
