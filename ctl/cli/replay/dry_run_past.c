/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/dry_run_past.h"

#include "core/os/clock.h"
#include "core/policy/names.h"
#include "core/protocol/messages.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/replay/past_read.h"
#include "ctl/cli/replay/replay.h"

/* Whom some gauges are on. */
struct holder {
	const char *user, *group; /* one of them is NULL */
	enum gq_mode mode;
};

/* A row has the fields of the plain --dry-run, in which "current" is the most that was held. */
static void over_add(json_t *rows, struct holder holder, const struct gauge *gauges, size_t count)
{
	for (const struct gauge *gauge = gauges; gauge < gauges + count; gauge++) {
		if (gauge->peak <= gauge->max && !gauge->failed_runs)
			continue;
		json_array_append_new(
			rows, json_pack("{ss so? sI si sI ss? ss? sn ss sf sI}", "key",
					gq_key_name(gauge->key), "gpu",
					gauge->gpu < 0 ? NULL : json_integer(gauge->gpu), "current",
					(json_int_t)gauge->peak, "booked", 0, "max",
					(json_int_t)gauge->max, "user", holder.user, "group",
					holder.group, "pid", "mode", gq_mode_name(holder.mode),
					"seconds", (double)gauge->over_ms / 1000, "failed_runs",
					(json_int_t)gauge->failed_runs));
	}
}

static int over_compare(const void *left, const void *right, void *arg)
{
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
	json_int_t more = field_number(b, "failed_runs") - field_number(a, "failed_runs");
	double longer = json_real_value(json_object_get(b, "seconds")) -
			json_real_value(json_object_get(a, "seconds"));

	return more ? (more > 0) - (more < 0) : (longer > 0) - (longer < 0);
}

static json_t *over_json(const struct rules *rules, const struct gq_policy *policy)
{
	enum gq_mode pool_mode = gq_policy_enforces(policy) ? GQ_MODE_ENFORCE : GQ_MODE_WATCH;
	json_t *rows = json_array();

	for (uint32_t i = 0; i < rules->past->users.count; i++)
		over_add(rows,
			 (struct holder){ rules->past->users.at[i].name, NULL,
					  rules->users[i].mode },
			 rules->users[i].gauges, rules->users[i].gauge_count);
	for (size_t i = 0; i < rules->pool_count; i++) {
		const struct pool *pool = rules->pools[i];
		json_auto_t *name = principal_json(&(struct gq_principal){
			pool->gid, (char *)gq_names_canonical(policy, true, pool->gid) });

		over_add(rows, (struct holder){ NULL, json_string_value(name), pool_mode },
			 pool->gauges, GAUGE_ON(rules->past->gpu_count));
	}
	rows_sort(rows, over_compare, NULL);
	return rows;
}

static json_t *users_json(const struct rules *rules)
{
	json_t *rows = json_array();

	for (uint32_t i = 0; i < rules->past->users.count; i++) {
		const struct past_user *who = &rules->past->users.at[i];
		const struct user_rules *user = &rules->users[i];

		if (!user->runs)
			continue;
		json_array_append_new(
			rows, json_pack("{ss sI ss sI sI sI sI sI}", "user", who->name, "uid",
					(json_int_t)who->identity.user.id, "mode",
					gq_mode_name(user->mode), "runs", (json_int_t)user->runs,
					"failed_runs", (json_int_t)user->failed_runs,
					"waiting_runs", (json_int_t)user->waiting_runs,
					"unshown_runs", (json_int_t)user->unshown_runs,
					"crowded_runs", (json_int_t)user->crowded_runs));
	}
	return rows;
}

static json_int_t rows_sum(const json_t *rows, const char *key)
{
	json_int_t sum = 0;

	rows_for_each(row, rows)
		sum += field_number(row, key);
	return sum;
}

static void note_add_if(json_t *notes, bool applies, const char *sentence)
{
	if (applies)
		json_array_append_new(notes, json_string(sentence));
}

static json_t *answer_json(const struct rules *rules, const struct gq_policy *policy,
			   json_t *losses)
{
	const struct past *past = rules->past;
	json_t *users = users_json(rules), *notes = json_array();

	past_add_notes(past, notes);
	note_add_if(notes, rules->has_grants,
		    "Grants count as if they had run for the whole period.");
	note_add_if(notes, rules->ends_idle, "What idle_kill would have ended is not replayed.");
	note_add_if(notes, rules->share_unknown,
		    "The size of a GPU is not known, so percentages are not checked on it.");
	return json_pack("{si ss ss ss sb sI sI sI so so sO so}", "version", 1, "since",
			 gq_date_utc(past->since_ms / 1000).text, "from",
			 gq_date_utc((int64_t)max_u64(past->since_ms, past->begins_ms) / 1000).text,
			 "until", gq_date_utc(gq_wall_ms() / 1000).text, "estimated",
			 past->older_ms != 0, "runs", rows_sum(users, "runs"), "failed_runs",
			 rows_sum(users, "failed_runs"), "waiting_runs",
			 rows_sum(users, "waiting_runs"), "over", over_json(rules, policy), "users",
			 users, "warnings", losses, "notes", notes);
}

static json_t *past_replay(const struct past *past, const struct gq_policy *policy, json_t *losses)
{
	json_t *answer = NULL;
	struct rules rules;

	if (!rules_init(&rules, past, policy, gq_wall_ms() / 1000) && !replay_measure(&rules) &&
	    !replay_enforce(&rules))
		answer = answer_json(&rules, policy, losses);
	rules_release(&rules);
	return answer;
}

static json_t *history_replay(const struct gq_site *site, struct gq_policy *policy,
			      int64_t since_ms, struct gq_error *error)
{
	struct past_request request = { site, NULL, { since_ms, INT64_MAX, -1 } };
	json_auto_t *losses = NULL;
	json_t *answer = NULL;
	struct past past;

	daemon_sync_history(site);
	losses = history_losses(site, NULL, since_ms, error);
	if (!losses)
		return NULL;
	if (!past_read(&past, &request, policy, error)) {
		answer = past_replay(&past, policy, losses);
		gq_error_set(answer ? NULL : error, "out of memory");
	}
	past_release(&past);
	return answer;
}

static void cell_who(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%s%s", field_text(row, key) ? "" : "@",
		    field_text(row, key)             ?:
			    field_text(row, "group") ?:
						       "?");
}

static void cell_gpu(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		cell_number(cell, row, key);
}

/* Shows the peak or the limit, so that the two read differently. */
static void cell_amount(struct gq_text *cell, const json_t *row, const char *key)
{
	json_int_t amount = field_number(row, key);
	json_int_t other = field_number(row, strcmp(key, "max") ? "max" : "current");

	if (field_is(row, "key", gq_key_name(GQ_KEY_USER_GPU_COUNT)))
		gq_text_add(cell, "%d GPU%s", (int)amount, amount == 1 ? "" : "s");
	else
		gq_text_add(cell, "%s", amount ? gq_size_beside(amount, other).str : "none");
}

static void cell_time_over(struct gq_text *cell, const json_t *row, const char *key)
{
	int64_t ms = (int64_t)(json_real_value(json_object_get(row, key)) * 1000);

	gq_text_add(cell, "%s", gq_age_human(ms).str);
}

static const struct column over_columns[] = {
	{ "WHO", "user", cell_who, SHRINK },
	{ "OVER", "key", cell_text, 0 },
	{ "GPU", "gpu", cell_gpu, RIGHT },
	{ "LIMIT", "max", cell_amount, RIGHT },
	{ "PEAK", "current", cell_amount, RIGHT },
	{ "FOR", "seconds", cell_time_over, RIGHT },
	{ "FAILED RUNS", "failed_runs", cell_number, RIGHT },
	{ 0 },
};

/* Prints a line for each user some of whose runs would have had the fate @key. */
static void fates_print(const json_t *answer, const char *key, const char *fate)
{
	field_for_each(user, answer, "users")
		if (field_number(user, key))
			printf("%u run%s of %s would have %s\n",
			       (unsigned int)field_number(user, key),
			       field_number(user, key) == 1 ? "" : "s", field_text(user, "user"),
			       fate);
}

static bool watched_user_has_failed(const json_t *answer)
{
	field_for_each(user, answer, "users")
		if (field_number(user, "failed_runs") &&
		    field_is(user, "mode", gq_mode_name(GQ_MODE_WATCH)))
			return true;
	return false;
}

static void summary_print(const json_t *answer)
{
	unsigned int runs = field_number(answer, "runs"),
		     failed = field_number(answer, "failed_runs");
	const char *from = field_text(answer, "from");
	bool watched = watched_user_has_failed(answer);

	printf("%u of %u run%s since %s%s would have failed%s\n", failed, runs,
	       runs == 1 ? "" : "s", field_is(answer, "since", from) ? "" : "the history began on ",
	       date_for_people(from).text, watched ? ", had the limits been enforced" : "");
}

static int answer_print(const json_t *answer)
{
	const json_t *over = json_object_get(answer, "over");

	field_for_each(loss, answer, "warnings")
		print_error(0, GQ_MESSAGE_WARNING "%s", json_string_value(loss));
	if (!field_number(answer, "runs") && !json_array_size(over)) {
		printf("no run is recorded since %s, so there is nothing to replay\n",
		       date_for_people(field_text(answer, "since")).text);
		return EXIT_SUCCESS;
	}
	if (!json_array_size(over))
		printf("nobody %s have been over a limit\n",
		       json_is_true(json_object_get(answer, "estimated")) ? "is known to" :
									    "would");
	else if (table_print(over_columns, over))
		return print_error(EXIT_FAILURE, "cannot print the table");
	fates_print(answer, "unshown_runs", "failed, by asking for a cuda:N that is not shown");
	fates_print(answer, "crowded_runs", "failed, by being put on a card that other runs fill");
	fates_print(answer, "waiting_runs", "waited in the queue");
	summary_print(answer);
	fflush(stdout);
	field_for_each(note, answer, "notes")
		print_error(0, "note: %s", json_string_value(note));
	return EXIT_SUCCESS;
}

int dry_run_past(const struct gq_site *site, struct gq_policy *policy, int64_t since_ms,
		 json_t **answer)
{
	struct gq_error error;
	json_auto_t *found = history_replay(site, policy, since_ms, &error);

	if (!found)
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (!answer)
		return answer_print(found);
	*answer = json_incref(found);
	return EXIT_SUCCESS;
}
