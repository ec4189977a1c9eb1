/* SPDX-License-Identifier: MIT */
/*
 * Events come from several *sources*, each of which is one SELECT that an index can answer. Only
 * numbers are put into the text of a query.
 */
#include "ctl/cli/status/log_read.h"

#include <inttypes.h>

#include "core/os/host.h"
#include "ctl/cli/common/history_query.h"
#include "ctl/cli/common/json.h"

#define SQL_SIZE 8192

struct source {
	const char *select; /* ends in a condition */
	const char *own;    /* a further condition for one user, whose uid is ?1 */
	bool old;           /* it is for the time before the file had events */
};

#define EVENT_COLUMNS "time_ms, id, event, user, pid, job, gpu, text, cause, author, count, echo"
#define NAME_OF(uid) "coalesce((SELECT name FROM users WHERE users.uid = " uid "), " uid ")"
#define OF_CASE(path) "json_extract(record, '$." path "')"

/* clang-format off */
static const struct source sources[] = {
	{ "SELECT " EVENT_COLUMNS " FROM events WHERE +uid >= 0", "uid = ?1", false },

	/* These are for a group or for everybody. ?5 says who the user is: " u1000 g100 = alice ". */
	{ "SELECT " EVENT_COLUMNS " FROM events WHERE uid = -1",
	  "(gid IS NULL OR instr(?5, ' g' || gid || ' ')) AND NOT EXISTS"
	  " (SELECT 1 FROM json_each(left_out) WHERE instr(?5, ' ' || value || ' '))", false },

	/* Release 0.1.0 kept the last failure of each process, the jobs, and the admins' commands. */
	{ "SELECT time_ms, 0 AS id,"
	  " CASE " OF_CASE("cause") " WHEN 'gpu_full' THEN 'gpu_full' ELSE 'refused' END,"
	  " coalesce(" OF_CASE("user") ", uid), pid, job, " OF_CASE("gpu") ","
	  " 'pid ' || pid || coalesce(' (' || " OF_CASE("self.command") " || ')', '') ||"
	  " coalesce(' of job ' || job, '') || ': ' || coalesce(" OF_CASE("message") ", 'refused'),"
	  " " OF_CASE("cause") ", NULL, coalesce(" OF_CASE("failures") ", 1), 0 FROM cases"
	  " WHERE +severity > 0 AND CASE WHEN json_valid(record)"
	  " THEN " OF_CASE("cause") " NOT IN ('no_context', 'framework') END",
	  "uid = ?1", true },
	{ "SELECT time_ms, 0 AS id, 'job_ended', " NAME_OF("jobs.uid") ", NULL, jobs.id, NULL,"
	  " 'job ' || jobs.id || coalesce(' (' || coalesce(name, program) || ')', '') ||"
	  " ' has ended; its result was not recorded', NULL, NULL, 1, 0 FROM jobs WHERE 1",
	  "uid = ?1", true },
	{ "SELECT time_ms, 0 AS id, 'limit_changed', NULL, NULL, NULL, NULL,"
	  " name || ' changed the policy: ' || change, NULL, name, 1, 0 FROM changes"
	  " WHERE +uid >= 0",
	  "(instr(change || ' ', ' default ') OR instr(change || ' ', "
	  " substr(?5, instr(?5, '=') + 1)))", true },
};
/* clang-format on */

/* The state of the table "events". Without that table, @began_ms is INT64_MAX. */
struct events {
	int64_t last_id, began_ms;
};

static json_t *numbers_row(sqlite3_stmt *statement)
{
	return json_pack("[II]", sqlite3_column_int64(statement, 0),
			 sqlite3_column_int64(statement, 1));
}

static json_t *text_json(sqlite3_stmt *statement, int column)
{
	const char *text = (const char *)sqlite3_column_text(statement, column);
	char clean[1024];

	if (!text)
		return json_null();
	gq_text_copy(clean, text, sizeof(clean));
	return json_string_nocheck(clean);
}

static json_t *number_json(sqlite3_stmt *statement, int column)
{
	if (sqlite3_column_type(statement, column) == SQLITE_NULL)
		return json_null();
	return json_integer(sqlite3_column_int64(statement, column));
}

static json_t *event_row(sqlite3_stmt *statement)
{
	int64_t at = sqlite3_column_int64(statement, 0) / 1000;

	/* clang-format off */
	return json_pack("{ss ss so so so so so so so so so sb}", "host", gq_host_name().str,
		"time", gq_date_utc(at).text, "event", text_json(statement, 2),
		"user", text_json(statement, 3), "pid", number_json(statement, 4),
		"job", text_json(statement, 5), "gpu", number_json(statement, 6),
		"text", text_json(statement, 7), "cause", text_json(statement, 8),
		"by", text_json(statement, 9), "count", number_json(statement, 10),
		"echo", sqlite3_column_int(statement, 11));
	/* clang-format on */
}

static int events_find(const struct log_filter *filter, struct events *events,
		       struct gq_error *error)
{
	const struct query query = {
		"SELECT (SELECT max(id) FROM events), (SELECT time_ms FROM events_began)",
		.row = numbers_row,
		.optional = true,
	};
	json_auto_t *rows = query_run(filter->site, filter->state_dir, &query, error);
	const json_t *row = json_array_get(rows, 0);

	events->last_id = json_integer_value(json_array_get(row, 0));
	events->began_ms = row ? json_integer_value(json_array_get(row, 1)) : INT64_MAX;
	return rows ? 0 : -1;
}

/* Adds the SELECT of @source, with the conditions of @filter. ?2 and ?3 are its period. */
static void source_add(struct gq_text *sql, const struct source *source,
		       const struct log_filter *filter, const char *time)
{
	gq_text_add(sql, "%sSELECT * FROM (%s AND %s >= ?2 AND %s < ?3",
		    sql->len ? " UNION ALL " : "", source->select, time, time);
	if (filter->who)
		gq_text_add(sql, " AND %s", source->own);
	if (!source->old && !filter->echoes)
		gq_text_add(sql, " AND NOT echo");
}

/* Runs @sql. An event for a group or for everybody becomes the event of the user who is asked for.
 */
static json_t *events_query(const struct log_filter *filter, const char *sql, int64_t limit,
			    struct gq_error *error)
{
	const struct gq_identity *who = filter->who;
	size_t size = GQ_NAME_SIZE + 16 * (2 + (who ? who->group_count : 0));
	char *buf = malloc(size);
	int64_t last_ms = filter->since_ms ? history_future_ms() : INT64_MAX;
	char name[GQ_NAME_SIZE] = "";
	struct query query = {
		sql,
		{ who ? who->user.id : 0, filter->since_ms,
		  filter->until_ms < last_ms ? filter->until_ms : last_ms, limit },
		buf,
		.row = event_row,
	};
	json_t *rows;

	if (buf && who) {
		struct gq_text ids = gq_text_on(buf, size);

		gq_text_add(&ids, " u%u ", who->user.id);
		for (size_t i = 0; i < who->group_count; i++)
			gq_text_add(&ids, "g%u ", who->groups[i].id);
		gq_user_name(&who->user, name, sizeof(name));
		gq_text_add(&ids, "= %s ", name);
	} else {
		query.text = NULL;
	}
	rows = query_run(filter->site, filter->state_dir, &query, error);
	free(buf);
	rows_for_each(row, rows)
		if (who && !field_text(row, "user"))
			json_object_set_new(row, "user", json_string(name));
	return rows;
}

json_t *log_read(struct log_filter *filter, int64_t limit, bool *more, struct gq_error *error)
{
	struct gq_text all = GQ_TEXT(SQL_SIZE), sql = GQ_TEXT(SQL_SIZE + 256);
	struct events events;
	json_t *rows;

	if (events_find(filter, &events, error))
		return NULL;
	filter->last_id = events.last_id;
	for (const struct source *source = sources; source < sources + ARRAY_SIZE(sources);
	     source++) {
		/* The + keeps SQLite from going through all users' rows in the order of time. */
		const char *time = source->old && filter->who ? "+time_ms" : "time_ms";

		if (source->old ? !events.began_ms : events.began_ms == INT64_MAX)
			continue;
		source_add(&all, source, filter, time);
		gq_text_add(&all, " AND %s <= %" PRId64 " ORDER BY %s DESC, %srowid DESC LIMIT ?4)",
			    source->old ? time : "+id",
			    source->old ? events.began_ms : events.last_id, time,
			    *time == '+' ? "+" : "");
	}
	gq_text_add(&sql, "SELECT * FROM (%s ORDER BY 1 DESC, 2 DESC LIMIT ?4) ORDER BY 1, 2",
		    all.buf);
	rows = events_query(filter, sql.buf, limit + 1, error);
	*more = (int64_t)json_array_size(rows) > limit;
	if (*more)
		json_array_remove(rows, 0);
	return rows;
}

json_t *log_read_new(struct log_filter *filter, struct gq_error *error)
{
	struct gq_text sql = GQ_TEXT(SQL_SIZE);
	struct events events;
	json_t *rows;

	if (events_find(filter, &events, error))
		return NULL;
	if (events.last_id <= filter->last_id)
		return json_array();
	for (const struct source *source = sources; !source->old; source++) {
		source_add(&sql, source, filter, "+time_ms");
		gq_text_add(&sql, " AND id > %" PRId64 " AND id <= %" PRId64 ")", filter->last_id,
			    events.last_id);
	}
	gq_text_add(&sql, " ORDER BY 2");
	rows = events_query(filter, sql.buf, 0, error);
	if (rows)
		filter->last_id = events.last_id;
	return rows;
}

uint32_t log_former_uid(const struct log_filter *filter, const char *name)
{
	const struct query query = { "SELECT uid, 0 FROM users WHERE name = ?5", .text = name,
				     .row = numbers_row };
	json_auto_t *rows = query_run(filter->site, filter->state_dir, &query, NULL);
	const json_t *uid = json_array_get(json_array_get(rows, 0), 0);

	return uid ? (uint32_t)json_integer_value(uid) : GQ_NO_ID;
}
