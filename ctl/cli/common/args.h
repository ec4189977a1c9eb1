/* SPDX-License-Identifier: MIT */
/* Parsing the arguments that several verbs take: users, pids and moments. */
#pragma once

#include <string.h>
#include <sys/types.h>

#include "core/policy/keys.h"
#include "core/site/site.h"
#include "core/util/date.h"

/*
 * Looks up the argument of --user, and puts in @name what the daemon calls that user. Returns an
 * exit status, and prints the error if there is one.
 */
int args_parse_user(const char *word, uint32_t *uid, char name[GQ_NAME_SIZE]);

/* Returns the pid that @word spells, or 0 if it is not a positive number that a pid can be. */
pid_t args_parse_pid(const char *word);

/*
 * Parses the @start or the end of a period: a date, a day such as "yesterday" or "Monday", a time
 * of day, or how long ago it was. Sets *@ms, which counts from 1970. Returns 0, or -EINVAL with a
 * message.
 */
int args_parse_moment(const char *text, bool start, int64_t *ms, struct gq_error *error);

/* As gq_date_parse(), but "Friday" and "15 Jan" will do too, and mean the next such day. */
int args_parse_deadline(const char *text, struct gq_date *date, struct gq_error *error);

/* Whether the caller has or had a job whose id is @pid. For root, anybody's job will do. */
bool args_pid_is_own_job(const struct gq_site *site, pid_t pid);

/*
 * Puts in @error why gq_principal_lookup() returned @ret for @name, and returns @ret. If a user was
 * taken for a group or the reverse, the message suggests the other spelling.
 */
int args_lookup_fail(const char *name, bool group, int ret, struct gq_error *error);

/* Returns what follows @prefix in @text, or NULL if @text does not start with @prefix. */
static inline const char *text_after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) != 0 ? NULL : text + strlen(prefix);
}
