/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/history.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/os/host.h"
#include "core/policy/policy.h"
#include "core/site/history_count.h"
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

/* Machines can share a name, and a cloned one its machine id too, but not the id of a boot. */
json_t *history_source(const struct gq_site *site, const char *state_dir)
{
	char path[PATH_MAX];
	struct gq_file boot;
	uint64_t hash;

	if (!path_find(site, state_dir, path) ||
	    gq_file_read("/proc/sys/kernel/random/boot_id", GQ_KIB, &boot, NULL))
		return json_null();
	hash = gq_hash_add(gq_hash_add(GQ_HASH_START, boot.data), gq_host_name().str);
	free(boot.data);
	return json_sprintf("%016" PRIx64, gq_hash_add(hash, path));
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
	return sqlite3_open_v2(buf, db,
			       SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);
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

static int open_once(const char *path, history_read_fn *read, void *arg, sqlite3 **db)
{
	int ret = database_open(path, db);
	long version = 0;

	if (!ret)
		ret = sqlite3_exec(*db, "PRAGMA temp_store = MEMORY; BEGIN; PRAGMA user_version",
				   version_keep, &version, NULL);
	/* Version 0 is a file in which the daemon has not yet made the tables. */
	if (!ret && version)
		ret = version > GQ_HISTORY_VERSION ? LATER_VERSION : read(*db, arg);
	if (!ret)
		ret = sqlite3_exec(*db, "COMMIT", NULL, NULL, NULL);
	if (ret || !version) {
		sqlite3_close_v2(*db);
		*db = NULL;
	}
	return ret;
}

int history_open(const struct gq_site *site, const char *state_dir, history_read_fn *read,
		 void *arg, sqlite3 **db, struct gq_error *error)
{
	char path[PATH_MAX];
	int ret;

	*db = NULL;
	if (!path_find(site, state_dir, path) ||
	    (access(path, F_OK) && (errno == ENOENT || errno == ENOTDIR)))
		return 0;
	for (int i = 1; (ret = open_once(path, read, arg, db)) > 0 && i < TRIES; i++)
		poll(NULL, 0, RETRY_MS);
	if (!ret)
		return 0;
	if (access(path, R_OK))
		return gq_fail_errno(error, "cannot read the history: %s", path);
	return gq_fail(error, -EIO, "cannot read the history: %s: %s", path,
		       ret == LATER_VERSION ? "it is of a later gpuquota" : sqlite3_errstr(ret));
}

int history_table_assume(sqlite3 *db, const char *table, const char *columns)
{
	int ret = sqlite3_table_column_metadata(db, "main", table, NULL, NULL, NULL, NULL, NULL,
						NULL);
	char sql[256];

	gq_format(sql, sizeof(sql), "CREATE TEMP TABLE %s (%s)", table, columns);
	return ret == SQLITE_ERROR ? sqlite3_exec(db, sql, NULL, NULL, NULL) : ret;
}

struct query_result {
	const struct query *query;
	json_t *rows;
};

static int rows_read(sqlite3 *db, void *arg)
{
	const struct query *query = ((struct query_result *)arg)->query;
	json_t *rows = ((struct query_result *)arg)->rows;
	sqlite3_stmt *statement;
	int ret = sqlite3_prepare_v2(db, query->sql, -1, &statement, NULL), place = 1;

	json_array_clear(rows);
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

json_t *query_run(const struct gq_site *site, const char *state_dir, const struct query *query,
		  struct gq_error *error)
{
	struct query_result result = { query, json_array() };
	sqlite3 *db;

	if (history_open(site, state_dir, rows_read, &result, &db, error)) {
		json_decref(result.rows);
		return NULL;
	}
	sqlite3_close(db);
	return result.rows;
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

static json_t *uid_row(sqlite3_stmt *statement)
{
	return json_integer(sqlite3_column_int64(statement, 0));
}

int64_t history_uid_of(const struct gq_site *site, const char *state_dir, const char *name)
{
	const struct query query = { "SELECT uid FROM users WHERE name = ?5", .text = name,
				     .row = uid_row };
	json_auto_t *rows = query_run(site, state_dir, &query, NULL);

	return json_array_size(rows) ? json_integer_value(json_array_get(rows, 0)) : -1;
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
