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

int args_lookup_fail(const char *name, bool group, int ret, struct gq_error *error)
{
	const char *word = group ? "group" : "user";
	struct gq_principal other;

	if (ret != -ENOENT)
		return gq_fail(error, ret, "cannot look up %s '%s': %s", word, name,
			       strerror(-ret));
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

/* Parses the time of day @clock, which may be "", on the day @days_ago. */
static int day_parse(int days_ago, const char *clock, bool start, int64_t *ms)
{
	time_t now = time(NULL);
	char text[64];
	struct tm day;

	/* At noon, a change of the clocks cannot move the day. */
	localtime_r(&now, &day);
	day.tm_mday -= days_ago;
	day.tm_hour = 12;
	gq_format(text, sizeof(text), "%.10s %s", gq_date_at(mktime(&day)).text, clock);
	return date_parse(text, start, ms, NULL);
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
	if (!strncasecmp(text, "today", strlen("today"))) {
		ret = day_parse(0, text + strlen("today"), start, ms);
	} else if (!strncasecmp(text, "yesterday", strlen("yesterday"))) {
		ret = day_parse(1, text + strlen("yesterday"), start, ms);
	} else if (text[strspn(text, " \t")]) {
		ret = day_parse(0, text, start, ms);
		/* In the morning, "since 22:00" means last night. */
		if (!ret && start && *ms > gq_wall_ms())
			ret = day_parse(1, text, start, ms);
	}
	if (ret)
		return gq_fail(
			error, -EINVAL,
			"'%.64s' is neither a time nor a date; write 30min, 8h, 2d, 1w, 08:10, "
			"today, yesterday, '15 Jan', 2027-01-15 or '2027-01-15 18:00'",
			text);
	return 0;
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
