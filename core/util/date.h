/* SPDX-License-Identifier: MIT */
/*
 * Dates as people write them, wherever that can mean only one day: "2027-01-15", "2027/1/15",
 * "15 Jan 2027", "January 15, 2027" or "15.01.2027". A time such as "18:00", "18:00:30" or "6pm"
 * may follow, and after that a zone, such as "Z", "+01:00", "UTC-5" or "AoE". Names are English
 * in every locale.
 */
#pragma once

#include "core/util/text.h"

struct gq_date {
	int64_t at;    /* in seconds since 1970; for a bare date, the end of that day */
	char text[32]; /* the normal form, which has a zone only if one was given */
};

/* Without a zone, the date is in local time. Returns 0, or -EINVAL and a message. */
int gq_date_parse(const char *str, struct gq_date *date, struct gq_error *error);

/*
 * As gq_date_parse(), but the year may be left out, as in "15 Jan" or "01-15 08:10". The day is
 * then the last one of that name that has begun by @latest. Returns 0, -EINVAL for a date that
 * has a fault, or -ENOMSG if @str does not look like a date; both come with a message.
 */
int gq_date_parse_by(const char *str, int64_t latest, struct gq_date *date, struct gq_error *error);

/*
 * Returns @at in local time. The text has the zone, since one hour of each year is ambiguous
 * without it.
 */
struct gq_date gq_date_at(int64_t at);

/* Returns @at in the form of RFC 3339, for JSON. */
struct gq_date gq_date_utc(int64_t at);
