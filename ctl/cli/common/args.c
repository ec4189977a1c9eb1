/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/args.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/types/jobid.h"
#include "core/users/lookup.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/history.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

#define DATE_SIZE 64
#define HALF_YEAR_SECONDS (INT64_C(183) * 86400)

int args_lookup_fail(const char *name, bool group, int ret, struct gq_error *error)
{
	const char *word = group ? "group" : "user";
	struct gq_principal other;

	if (ret != -ENOENT)
		return gq_fail(error, ret, "cannot look up %s '%s': %s", word, name,
			       strerror(-ret));
	if (strchr(name, '*'))
		return gq_fail(error, ret,
			       "unknown %s '%s' (a * can stand only in the aliases of [default])",
			       word, name);
	/* That is how sudoers marks a group. */
	if (!group && *name == '%')
		return gq_fail(error, ret, "unknown user '%s' (did you mean '@%s'?)", name,
			       name + 1);
	if (gq_principal_lookup(name, !group, &other))
		return gq_fail(error, ret, "unknown %s '%s'", word, name);
	free(other.name);
	return gq_fail(error, ret, "unknown %s '%s' (did you mean '%s%s'?)", word, name,
		       group ? "" : "@", name);
}

int args_parse_user(const char *word, uint32_t *uid, char name[GQ_NAME_SIZE])
{
	struct gq_principal who;
	struct gq_error error;
	int ret = gq_user_lookup(word, &who);

	*uid = who.id;
	if (ret) {
		args_lookup_fail(word, false, ret, &error);
		return print_error(EXIT_FAILURE, "%s", error.text);
	}
	gq_user_name(&who, name, GQ_NAME_SIZE);
	free(who.name);
	return 0;
}

pid_t args_parse_pid(const char *word)
{
	unsigned long long pid = gq_name_is_id(word) ? strtoull(word, NULL, 10) : 0;

	return pid <= INT32_MAX ? (pid_t)pid : 0;
}

/* Returns noon on the last day of this month. */
static time_t month_end(void)
{
	time_t now = time(NULL);
	struct tm day;

	localtime_r(&now, &day);
	day.tm_mon++;
	day.tm_mday = 0;
	day.tm_hour = 12;
	return mktime(&day);
}

/* Elsewhere a bare date means the end of its day, but "since Monday" includes Monday. */
static int date_parse(const char *text, bool start, int64_t *ms, struct gq_error *error)
{
	struct gq_date date;
	char midnight[64];
	/* A day without a year is in the past, but a period may run to the end of this month. */
	int ret = gq_date_parse_by(text, start ? time(NULL) : month_end(), &date, error);

	if (!ret && start && !strchr(date.text, ':')) {
		gq_format(midnight, sizeof(midnight), "%s 00:00", date.text);
		ret = gq_date_parse(midnight, &date, error);
	}
	*ms = ret ? 0 : date.at * 1000;
	/* Times are shown to the second, so a period includes the second at which it ends. */
	if (!ret && !start && strchr(date.text, ':'))
		*ms += 1000;
	return ret;
}

/*
 * Rewrites @text, in which a day such as "today" or "Friday" may stand before a time of day, as a
 * date. A day of the week is the next one if @ahead, and otherwise the last; either may be today.
 * Without a day, it is the one that lies @days after today.
 */
static void day_expand(const char *text, bool ahead, int days, char date[DATE_SIZE])
{
	static const char *const words[] = { "yesterday", "today", "tomorrow" };
	time_t now = time(NULL);
	struct tm day, named = { 0 };
	const char *clock = strptime(text, "%a", &named);

	tzset();
	localtime_r(&now, &day);
	if (clock)
		days = ahead ? (named.tm_wday - day.tm_wday + 7) % 7 :
			       -((day.tm_wday - named.tm_wday + 7) % 7);
	for (int i = 0; i < (int)ARRAY_SIZE(words); i++) {
		if (!strncasecmp(text, words[i], strlen(words[i]))) {
			clock = text + strlen(words[i]);
			days = i - 1;
		}
	}
	/* At noon, a change of the clocks cannot move the day. */
	day.tm_mday += days;
	day.tm_hour = 12;
	if (!text[strspn(text, " \t")] ||
	    !gq_format(date, DATE_SIZE, "%.10s %s", gq_date_at(mktime(&day)).text, clock ?: text))
		*date = '\0';
}

static int day_parse(const char *text, int days, bool start, int64_t *ms)
{
	char date[DATE_SIZE];

	day_expand(text, false, days, date);
	return date_parse(date, start, ms, NULL);
}

/* Parses "now", or a time such as "2d" or "2 days ago". */
static int ago_parse(const char *text, int64_t *ms)
{
	const char *suffix = strcasestr(text, " ago");
	int len = (int)(suffix && !suffix[strlen(" ago")] ? (size_t)(suffix - text) : strlen(text));
	char time[64], minutes[64];
	int64_t ago = 0;

	/* Here nothing is lost if "30m" was meant as months, so it is taken for "30min". */
	if (!gq_format(time, sizeof(time), "%.*s", len, text) ||
	    !gq_format(minutes, sizeof(minutes), "%sin", time))
		return -EINVAL;
	if (strcasecmp(text, "now") != 0 && gq_time_parse(time, &ago, NULL) &&
	    gq_time_parse(minutes, &ago, NULL))
		return -EINVAL;
	*ms = (int64_t)sub_floor(gq_wall_ms(), ago);
	return 0;
}

int args_parse_moment(const char *text, bool start, int64_t *ms, struct gq_error *error)
{
	int ret = date_parse(text, start, ms, error);

	if (ret != -ENOMSG)
		return ret;
	if (!ago_parse(text, ms))
		return 0;
	ret = day_parse(text, 0, start, ms);
	/* In the morning, "since 22:00" means last night. */
	if (!ret && start && *ms > gq_wall_ms())
		ret = day_parse(text, -1, start, ms);
	if (ret)
		return gq_fail(
			error, -EINVAL,
			"'%.64s' is neither a time nor a date; write 30min, 8h, 2d, 1w, 08:10, "
			"today, yesterday, '15 Jan', 2027-01-15 or '2027-01-15 18:00'",
			text);
	return 0;
}

int args_parse_deadline(const char *text, struct gq_date *date, struct gq_error *error)
{
	/* A day that has only just passed is a slip, and does not mean the next year's. */
	int ret = gq_date_parse_by(text, time(NULL) + HALF_YEAR_SECONDS, date, error);
	char expanded[DATE_SIZE];

	if (ret != -ENOMSG)
		return ret;
	day_expand(text, true, 0, expanded);
	return gq_date_parse(expanded, date, NULL);
}

bool args_pid_is_own_job(const struct gq_site *site, pid_t pid)
{
	struct gq_job_name id = gq_job_name(pid);
	struct history_filter filter = {
		.uid = getuid() ?: INT64_C(-1), .pid = -1, .job = id.str, .limit = 1
	};
	json_auto_t *job = daemon_ask(site, json_pack("{ss ss}", "verb", "job_show", "id", id.str),
				      false, NULL);
	json_auto_t *records = NULL;
	struct gq_error error;

	if (field_text(job, "id"))
		return !getuid() || field_number(job, "uid") == getuid();
	daemon_sync_history(site);
	records = history_failures(site, &filter, &error);
	return json_array_size(records);
}
