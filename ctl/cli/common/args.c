/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/args.h"

#include <ctype.h>
#include <errno.h>

#include "core/os/clock.h"
#include "core/users/lookup.h"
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

/* Elsewhere a bare date means the end of its day, but "since Monday" includes Monday. */
static int date_parse(const char *text, bool start, int64_t *ms, struct gq_error *error)
{
	struct gq_date date;
	char midnight[64];
	int ret = gq_date_parse(text, &date, error);

	if (!ret && start && !strchr(date.text, ':')) {
		gq_format(midnight, sizeof(midnight), "%.10s 00:00%s", date.text, date.text + 10);
		/* A day on which the clocks skip midnight began 23 hours before its end. */
		if (gq_date_parse(midnight, &date, error))
			date.at -= INT64_C(23) * 3600;
	}
	*ms = ret ? 0 : date.at * 1000;
	/* Times are shown to the second, so a period includes the second at which it ends. */
	if (!ret && !start && strchr(date.text, ':'))
		*ms += 1000;
	return ret;
}

int args_parse_moment(const char *text, bool start, int64_t *ms, struct gq_error *error)
{
	int64_t ago;

	if (isdigit((unsigned char)*text) && strchr(text, '-'))
		return date_parse(text, start, ms, error);
	if (!isdigit((unsigned char)*text) && *text != '.')
		return gq_fail(error, -EINVAL,
			       "'%.64s' is no time or date; write one like 12h or 2027-01-15",
			       text);
	if (gq_time_parse(text, &ago, error))
		return -EINVAL;

	*ms = (int64_t)sub_floor(gq_wall_ms(), ago);
	return 0;
}
