/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/past_read.h"

#include <errno.h>
#include <stdlib.h>

#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/replay/past_older.h"

/* clang-format off */
/* A card that the history last saw a minute before the others has been taken out. */
#define CARDS_SQL \
	"SELECT number, uuid, capacity, last_ms > (SELECT max(last_ms) FROM gpus) - 60000" \
	" FROM gpus WHERE number IS NOT NULL ORDER BY last_ms"

/* The first holding can be written before the first row of usage. */
#define BEGINNING_SQL \
	"SELECT coalesce((SELECT min(first_ms) FROM usage), (SELECT min(first_ms) FROM holdings))"

#define HOLDING_COLUMNS \
	"uid, run, holder, choices, gpu, device, flags, first_ms, last_ms, steps, peak"
#define HOLDINGS_SQL \
	"SELECT " HOLDING_COLUMNS ", (SELECT to_ms FROM older WHERE uid = h.uid AND from_ms = 0" \
	" AND cut) FROM holdings AS h WHERE last_ms > ?1 AND first_ms < ?2"
/* clang-format on */

/* The steps before the user's cut are left out, because the rows of usage stand for that time. */
static void holding_visit(sqlite3_stmt *statement, void *arg)
{
	struct past *past = arg;
	int64_t first_ms = past_column_ms(statement, 7), last_ms = past_column_ms(statement, 8);
	const char *text = column_text(statement, 9);
	int gpu = sqlite3_column_int(statement, 4);
	int64_t cut_ms = past_column_ms(statement, 11);
	int64_t at_ms = (int64_t)max_u64(first_ms, cut_ms);
	uint64_t bytes = 0;
	char *end;

	past_add_holding(past, &(struct past_holding){
				       .user = past_login(past, sqlite3_column_int64(statement, 0)),
				       .run_number = sqlite3_column_int64(statement, 1),
				       .holder = sqlite3_column_int64(statement, 2),
				       .choices = sqlite3_column_int64(statement, 3),
				       .gpu = (int16_t)(gq_gpu_bit(gpu) ? gpu : PAST_NO_GPU),
				       .device = (uint8_t)sqlite3_column_int(statement, 5),
				       .flags = (uint16_t)sqlite3_column_int(statement, 6) });
	for (;; text = end) {
		uint64_t offset = strtoull(text, &end, 10);

		if (*end != ':' || offset > sub_floor(last_ms, first_ms))
			break;
		past_add_step(past, at_ms, first_ms + (int64_t)offset, bytes);
		at_ms = (int64_t)max_u64(first_ms + offset, cut_ms);
		bytes = strtoull(end + 1, &end, 10);
	}
	past_add_step(past, at_ms, last_ms, bytes);
}

static void card_visit(sqlite3_stmt *statement, void *arg)
{
	past_add_card(arg, sqlite3_column_int(statement, 0), column_text(statement, 1),
		      sqlite3_column_int64(statement, 2), sqlite3_column_int(statement, 3));
}

static void beginning_visit(sqlite3_stmt *statement, void *arg)
{
	((struct past *)arg)->begins_ms = past_column_ms(statement, 0);
}

static void name_visit(sqlite3_stmt *statement, void *arg)
{
	struct past *past = arg;

	for (uint32_t i = 0; i < past->logins.count; i++)
		if (past->logins.at[i].uid == sqlite3_column_int64(statement, 0))
			gq_text_copy(past->logins.at[i].name, column_text(statement, 1),
				     GQ_NAME_SIZE);
}

/* A daemon that is running knows the cards, if the history is too old to have them. */
static void cards_ask(struct past *past, const struct gq_site *site)
{
	json_auto_t *status =
		daemon_is_absent(site) ?
			NULL :
			daemon_ask(site, json_pack("{ss}", "verb", "status"), false, NULL);

	field_for_each(gpu, status, "gpus")
		past_add_card(past, (int)field_number(gpu, "index"), field_text(gpu, "uuid"),
			      field_number(gpu, "capacity"), true);
}

/* Makes @login a person of its own, or finds the person whose alias it is. Returns 0 or -errno. */
static int login_look_up(struct past *past, struct past_login *login,
			 const struct gq_policy *policy)
{
	struct gq_identity identity;
	struct past_user *user;
	int ret = gq_identity_lookup(policy, login->uid, &identity);

	if (ret)
		return ret;
	for (login->user = 0; login->user < past->users.count; login->user++)
		if (past->users.at[login->user].identity.user.id == identity.user.id)
			break;
	user = login->user == past->users.count ? past_append(past, past->users) : NULL;
	if (!user) {
		gq_identity_release(&identity);
		return 0;
	}
	user->identity = identity;
	gq_user_name(&identity.user, user->name, sizeof(user->name));
	if (!identity.user.name && *login->name)
		memcpy(user->name, login->name, sizeof(user->name));
	return 0;
}

struct reading {
	struct past *past;
	const struct past_request *request;
};

static int rows_read(sqlite3 *db, void *arg)
{
	const struct past_request *request = ((struct reading *)arg)->request;
	struct past *past = ((struct reading *)arg)->past;
	struct past empty = { .since_ms = past->since_ms, .until_ms = past->until_ms };
	int ret = history_table_assume(db, "gpus", "number, uuid, capacity, last_ms");

	past_release(past);
	*past = empty;
	if (!ret)
		ret = history_table_assume(db, "holdings", HOLDING_COLUMNS);
	if (!ret)
		ret = past_query(db, past, CARDS_SQL, card_visit, past);
	if (!ret && !past->present && !request->state_dir)
		cards_ask(past, request->site);
	if (!ret)
		ret = past_query(db, past, BEGINNING_SQL, beginning_visit, past);
	if (!ret)
		ret = past_older_find(db, past);
	if (!ret)
		ret = past_query(db, past, HOLDINGS_SQL, holding_visit, past);
	if (!ret)
		ret = past_older_read(db, past);
	return ret ?: past_query(db, past, "SELECT uid, name FROM users", name_visit, past);
}

int past_read(struct past *past, const struct past_request *request, struct gq_policy *policy,
	      struct gq_error *error)
{
	struct reading reading = { past, request };
	sqlite3 *db;
	int ret;

	*past = (struct past){ .since_ms = request->part.since_ms,
			       .until_ms = (int64_t)min_u64(history_part_end(&request->part),
							    INT64_MAX / 2) };
	ret = history_open(request->site, request->state_dir, rows_read, &reading, &db, error);
	sqlite3_close(db);
	if (ret)
		return ret;
	for (uint32_t i = 0; i < past->logins.count; i++) {
		ret = login_look_up(past, &past->logins.at[i], policy);
		if (ret)
			return gq_fail(error, ret, "cannot look up uid %u: %s",
				       past->logins.at[i].uid, strerror(-ret));
	}
	if (policy && !policy->memory)
		gq_for_each_gpu(gpu, past->present)
			policy->memory += past->cards[gpu].capacity;
	past_link(past);
	if (past->out_of_memory)
		return gq_fail(error, -ENOMEM, "out of memory; try a shorter period");
	return 0;
}

static void note_add(json_t *notes, const char *fmt, ...) PRINTF(2, 3);

static void note_add(json_t *notes, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	json_array_append_new(notes, json_vsprintf(fmt, args));
	va_end(args);
}

/* Adds a note that counts the runs with @flag, unless there are none. */
static void runs_note_add(const struct past *past, json_t *notes, unsigned int flag,
			  const char *what)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < past->runs.count; i++)
		count += past_run_counts(&past->runs.at[i]) && past->runs.at[i].flags & flag;
	if (count)
		note_add(notes, "%u run%s %s", count, count == 1 ? "" : "s", what);
}

void past_add_notes(const struct past *past, json_t *notes)
{
	if (past->older_ms)
		note_add(
			notes,
			"For some use up to %s, the history has only the peaks. Its runs and times "
			"are estimates, and only user_mem and group_mem are checked in full.",
			date_for_people(gq_date_utc(past->older_ms / 1000).text).text);
	runs_note_add(past, notes, GQ_HOLDING_REFUSED,
		      "ran into a limit, and so may have needed more memory than is shown.");
	runs_note_add(past, notes, GQ_HOLDING_UNTRACKED,
		      "lacked the preload. Such runs count here as if it had been on.");
}
