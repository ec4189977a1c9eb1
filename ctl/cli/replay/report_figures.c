/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/report_figures.h"

#include <errno.h>
#include <stdlib.h>

#include "core/policy/names.h"
#include "core/site/policy_file.h"
#include "ctl/cli/common/history_query.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/replay/suggest.h"

/* A shell gives none of these a meaning in a word that begins with '@'. */
#define SHELL_PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@"

/* clang-format off */
/* The holdings of the runs that watching has spared. */
#define WAIVED " FROM holdings WHERE flags & ?4 AND last_ms > ?1 AND first_ms < ?2 AND ?3 IN (-1, uid)"

/* Both give a uid, a first and a last local day, and a number of runs. */
#define WAIVED_BY_USER_SQL "SELECT uid, '', '', count(DISTINCT run)" WAIVED " GROUP BY +uid"
#define WAIVED_BY_DAY_SQL \
	"SELECT -1, first, last, count(*) FROM" \
	" (SELECT date(min(first_ms) / 1000, 'unixepoch', 'localtime') AS first," \
	"  date(max(last_ms) / 1000, 'unixepoch', 'localtime') AS last" WAIVED " GROUP BY +uid, run)" \
	" GROUP BY first, last"
/* clang-format on */

static json_t *waived_row(sqlite3_stmt *statement)
{
	return json_pack("{sI ss ss sI}", "uid", sqlite3_column_int64(statement, 0), "first",
			 column_text(statement, 1), "last", column_text(statement, 2), "runs",
			 sqlite3_column_int64(statement, 3));
}

static bool list_has(const json_t *list, json_int_t number)
{
	rows_for_each(item, list)
		if (json_integer_value(item) == number)
			return true;
	return false;
}

/* Sets the figure in @row, which is about a user, a group, a day, or the whole report. */
static void waived_set(json_t *row, const json_t *sums)
{
	const json_t *uid = json_object_get(row, "uid"), *uids = json_object_get(row, "uids");
	const char *day = field_text(row, "day");
	json_int_t count = 0;

	if (!field_number(row, "would_refuse")) {
		json_object_set_new(row, "would_refuse_runs", json_integer(0));
		return;
	}
	rows_for_each(sum, sums)
		if ((!uid || json_integer_value(uid) == field_number(sum, "uid")) &&
		    (!uids || list_has(uids, field_number(sum, "uid"))) &&
		    (!day || (strcmp(field_text(sum, "first"), day) <= 0 &&
			      strcmp(field_text(sum, "last"), day) >= 0)))
			count += field_number(sum, "runs");
	/* Older rows have only the requests. */
	json_object_set_new(row, "would_refuse_runs", count ? json_integer(count) : json_null());
}

static json_t *waived_read(const char *sql, bool needed, const struct past_request *request,
			   struct gq_error *error)
{
	const struct history_part *part = &request->part;
	const struct query query = {
		sql,
		{ part->since_ms, history_part_end(part), part->uid, GQ_HOLDING_WAIVED },
		.row = waived_row,
		.optional = true,
	};

	return needed ? query_run(request->site, request->state_dir, &query, error) : json_array();
}

static int waived_add(json_t *report, const struct past_request *request, struct gq_error *error)
{
	json_t *totals = json_object_get(report, "totals");
	bool any = field_number(totals, "would_refuse");
	json_auto_t *by_user = waived_read(WAIVED_BY_USER_SQL, any, request, error);
	json_auto_t *by_day = waived_read(WAIVED_BY_DAY_SQL, any && json_object_get(report, "days"),
					  request, error);

	if (!by_user || !by_day)
		return -EIO;
	field_for_each(user, report, "users")
		waived_set(user, by_user);
	field_for_each(group, report, "groups")
		waived_set(group, by_user);
	field_for_each(day, report, "days")
		waived_set(day, by_day);
	waived_set(totals, by_user);
	return 0;
}

static json_t *percentile_json(uint64_t *values, size_t count, unsigned int percent)
{
	return count ? json_integer((json_int_t)percentile(values, count, percent)) : json_null();
}

/*
 * The use that a run stands for is all that its user held then, since that is what is limited. The
 * steps of several runs can add up to more than there ever was, which the group's peak tells.
 */
static int use_add(json_t *group, const struct past *past, const bool *members)
{
	uint64_t *uses = calloc(past->runs.count + 1, sizeof(*uses));
	uint64_t peak = field_number(group, "peak") ?: INT64_MAX;
	size_t count = 0;

	if (!uses)
		return -ENOMEM;
	for (uint32_t i = 0; i < past->runs.count; i++)
		if (members[past->runs.at[i].user] && past_run_counts(&past->runs.at[i]))
			uses[count++] = min_u64(past->runs.at[i].use, peak);
	json_object_set_new(group, "runs", json_integer((json_int_t)count));
	json_object_set_new(group, "typical", percentile_json(uses, count, 50));
	json_object_set_new(group, "p95", percentile_json(uses, count, 95));
	free(uses);
	return 0;
}

/* Puts in @name the name of @group if "gpuquota set" takes that for it, and otherwise its id. */
static void group_name_choose(const json_t *group, char name[GQ_NAME_SIZE])
{
	const char *text = field_text(group, "name") ?: "";
	struct gq_principal found = { GQ_NO_ID, NULL };

	if (gq_name_parse(text, true, NULL) && !gq_principal_lookup(text, true, &found) &&
	    found.id == field_number(group, "gid"))
		gq_format(name, GQ_NAME_SIZE, "%s", text);
	else
		gq_format(name, GQ_NAME_SIZE, "%" JSON_INTEGER_FORMAT, field_number(group, "gid"));
	free(found.name);
}

static json_t *command_json(const struct suggestion *suggestion)
{
	struct gq_text who = GQ_TEXT(4 * GQ_NAME_SIZE + 4);
	const char *name = suggestion->group.name;
	const char *quote = name[strspn(name, SHELL_PLAIN)] ? "'" : "";

	if (suggestion->group.id == GQ_NO_ID)
		return json_sprintf("gpuquota set default%s", suggestion->settings);
	for (; *name; name++)
		gq_text_add(&who, *name == '\'' ? "%c\\''" : "%c", *name);
	return json_sprintf("gpuquota set %s@%s%s%s", quote, who.buf, quote, suggestion->settings);
}

static int suggestion_add(json_t *group, struct past *past, struct gq_policy *policy,
			  const bool *members)
{
	char name[GQ_NAME_SIZE] = "";
	struct suggestion suggestion = { .group = { GQ_NO_ID, name }, .members = members };
	int ret;

	if (json_is_integer(json_object_get(group, "gid"))) {
		suggestion.group.id = field_number(group, "gid");
		group_name_choose(group, name);
	}
	ret = suggest(past, policy, &suggestion);
	if (!ret && *suggestion.settings)
		json_object_update_new(group, json_pack("{so sI ss?}", "suggestion",
							command_json(&suggestion), "fitted_runs",
							(json_int_t)suggestion.fitted_runs,
							"failed_by", suggestion.failed_by));
	return ret;
}

static int group_add(json_t *group, struct past *past, struct gq_policy *policy, bool suggests)
{
	bool *members = calloc(past->users.count + 1, sizeof(*members));
	int ret;

	if (!members)
		return -ENOMEM;
	for (uint32_t i = 0; i < past->logins.count; i++)
		if (list_has(json_object_get(group, "uids"), past->logins.at[i].uid))
			members[past->logins.at[i].user] = true;
	ret = use_add(group, past, members);
	json_object_update_new(group,
			       json_pack("{sn sn sn}", "suggestion", "fitted_runs", "failed_by"));
	if (!ret && suggests)
		ret = suggestion_add(group, past, policy, members);
	free(members);
	return ret;
}

/* Returns the policy that "gpuquota set" would edit, or the next best thing; or NULL. */
static struct gq_policy *policy_find(const struct gq_site *site)
{
	struct gq_policy *policy = NULL;

	if (!*site->policy || gq_policy_load(site->policy, &policy, NULL))
		policy = site_last_good(site) ?: gq_policy_new(0);
	gq_names_look_up(policy);
	return policy;
}

static int groups_add(json_t *report, const struct past_request *request, struct gq_error *error)
{
	struct gq_policy *policy = policy_find(request->site);
	struct past past;
	int ret;

	if (!policy)
		return gq_fail(error, -ENOMEM, "out of memory");
	ret = past_read(&past, request, policy, error);
	field_for_each(group, report, "groups")
		if (!ret && group_add(group, &past, policy, request->part.uid < 0))
			ret = gq_fail(error, -ENOMEM, "out of memory");
	if (!ret)
		past_add_notes(&past, json_object_get(report, "notes"));
	past_release(&past);
	gq_policy_put(policy);
	return ret;
}

int report_figures_add(json_t *report, const struct past_request *request, struct gq_error *error)
{
	int ret = waived_add(report, request, error);

	if (ret || !json_array_size(json_object_get(report, "groups")))
		return ret;
	return groups_add(report, request, error);
}
