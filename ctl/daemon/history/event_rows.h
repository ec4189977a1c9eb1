/* SPDX-License-Identifier: MIT */
/* The SQL of the history's table "events" and of lost jobs. schema.c runs it with the rest. */
#pragma once

/*
 * An event's id rises even when the file is begun anew, because it is at least the time in
 * microseconds. So a reader can go on from an id, and a merge can tell an event that it has.
 */
#define EVENT_NEXT_ID                                         \
	"max(coalesce((SELECT max(id) FROM events), 0) + 1, " \
	"CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) * 1000)"

/* clang-format off */
#define EVENT_TABLES \
	"CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, uid INTEGER, time_ms INTEGER," \
	" event TEXT, user TEXT, pid INTEGER, job TEXT, gpu INTEGER, text TEXT, cause TEXT," \
	" author TEXT, count INTEGER, echo INTEGER, sort INTEGER, gid INTEGER, left_out TEXT);" \
	"CREATE INDEX IF NOT EXISTS events_by_sort ON events (uid, sort);" \
	"CREATE INDEX IF NOT EXISTS events_by_user ON events (uid, time_ms);" \
	"CREATE INDEX IF NOT EXISTS events_by_time ON events (time_ms);" \
	"CREATE TABLE IF NOT EXISTS events_began (time_ms INTEGER);" \
	"INSERT INTO events_began SELECT " EVENTS_BEGIN("main") \
	" WHERE NOT EXISTS (SELECT 1 FROM events_began);"

/*
 * The time of the last row from before the file had events, or 0. Up to there, "gpuquota log" makes
 * its events from the other tables.
 */
#define EVENTS_BEGIN(file) \
	"(SELECT min(coalesce(max(at), 0), strftime('%s', 'now') * 1000 + 999) FROM" \
	" (SELECT max(time_ms) AS at FROM " file ".cases" \
	"  UNION SELECT max(time_ms) FROM " file ".jobs" \
	"  UNION SELECT max(time_ms) FROM " file ".changes))"

#define EVENT_INSERT \
	"INSERT INTO events VALUES (" EVENT_NEXT_ID ", :uid, :time_ms, :event, :name," \
	" nullif(:pid, 0), :job, nullif(:gpu, -1), :record, :cause, :author, :count, :echo, :sort," \
	" nullif(:gid, -1), :left_out)"

/*
 * A job is *lost* if it is still in "running" and a new daemon has not found it. It has its row in
 * "jobs" already if it ended under release 0.1.0, which leaves "running" alone.
 */
#define FROM_LOST_JOBS \
	" FROM running AS r WHERE NOT seen" \
	" AND NOT EXISTS (SELECT 1 FROM jobs WHERE uid = r.uid AND id = r.id" \
	"  AND started_ms BETWEEN r.started_ms - 1000 AND r.started_ms + 1000)"
#define LOST_USER "coalesce((SELECT name FROM users WHERE uid = r.uid), '' || uid)"
#define LOST_NAME "coalesce(name, program, '')"
#define LOST_TEXT \
	"'was last seen at this time; it ended with the machine, or while the daemon was down'"

/* These records are like those of why/ends.c. Their severity is ROW_MISHAP. */
#define CASES_OF_LOST_JOBS \
	"INSERT OR IGNORE INTO cases SELECT uid, 4, time_ms, 'lost-' || key, 0, id," \
	" json_object('key', 'lost-' || key, 'uid', uid, 'user', " LOST_USER ", 'job', id," \
	"  'job_name', " LOST_NAME ", 'time_ms', time_ms," \
	"  'time', strftime('%Y-%m-%dT%H:%M:%SZ', time_ms / 1000, 'unixepoch'), 'peak', peak," \
	"  'self', json_object('user', " LOST_USER ", 'command', " LOST_NAME ")," \
	"  'outcome', 'exited', 'result', 'unknown', 'message', 'it ' || " LOST_TEXT "," \
	"  'mishap', json('true')), NULL" FROM_LOST_JOBS " AND slurm_job IS NULL AND NOT EXISTS" \
	" (SELECT 1 FROM cases WHERE uid = r.uid AND severity >= 4 AND job = r.id);"

#define EVENTS_OF_LOST_JOBS \
	"INSERT INTO events (id, uid, time_ms, event, user, job, text, cause, count, echo, sort)" \
	" SELECT " EVENT_NEXT_ID " + r.rowid, uid, time_ms, 'job_ended', " LOST_USER ", r.id," \
	" 'job ' || r.id || ' (' || " LOST_NAME " || ') ' || " LOST_TEXT ", 'unknown', 1, 0, 0" \
	FROM_LOST_JOBS ";"

#define EVENTS_MERGE \
	"INSERT OR IGNORE INTO main.events SELECT * FROM old.events;" \
	"UPDATE main.events_began SET time_ms = max(time_ms," \
	" coalesce((SELECT time_ms FROM old.events_began), 0))"

#define EVENTS_MERGE_NONE \
	"UPDATE main.events_began SET time_ms = max(time_ms, " EVENTS_BEGIN("old") ")"
/* clang-format on */
