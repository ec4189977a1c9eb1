/* SPDX-License-Identifier: MIT */
#include "core/util/date.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define DIGITS "0123456789"
#define BLANKS " \t"
#define EXAMPLES "write 2027-01-15, '15 Jan 2027 18:00' or '2027-01-15 23:59 UTC-12'"

struct fields {
	struct tm tm;
	const char *order; /* the one of day_orders that matched */
	bool has_time, has_zone;
	int weekday; /* -1 if none was given */
	int offset;  /* in minutes east of UTC */
};

/*
 * The orders in which a day is written, as conversions of strptime(). Any punctuation may stand
 * between two fields, unless the order has a dash there.
 */
static const char *const day_orders[] = { "Ymd", "Ybd", "dbY", "bdY", "dmY",
					  "mdY", "db",  "bd",  "m-d" };

static const char *const clock_formats[] = { "%T", "%R", "%I:%M:%S %p", "%I:%M %p", "%I %p" };

/* Calls strptime() in the C locale, so that a policy means the same to every reader. */
static const char *scan(const char *str, const char *format, struct tm *tm)
{
	locale_t c = newlocale(LC_ALL_MASK, "C", NULL);
	const char *end = c ? strptime_l(str, format, tm, c) : NULL;

	if (c)
		freelocale(c);
	return end;
}

/* Returns what follows the first of the @words that @str starts with, or else @str. */
static const char *skip(const char *str, const char *const *words)
{
	for (; *words; words++)
		if (!strncasecmp(str, *words, strlen(*words)))
			return str + strlen(*words);
	return str;
}

#define SKIP(str, ...) skip(str, (const char *const[]){ __VA_ARGS__, NULL })

/* Reads a day in @order, whose year has @year_digits. Returns what follows it, or NULL. */
static const char *day_scan(const char *str, const char *order, size_t year_digits, struct tm *tm)
{
	if (!strcmp(order, "Ymd") && strspn(str, DIGITS) == strlen("20270115")) {
		const char *end = scan(str, "%Y%m%d", tm);

		return end == str + strlen("20270115") ? end : NULL;
	}
	for (; *order; order++) {
		size_t digits = strspn(str, DIGITS);
		const char *end = scan(str, (char[]){ '%', *order, 0 }, tm);

		/* strptime() stops in the middle of a number that is too large for its field. */
		if (!end || end < str + digits || (*order == 'Y' && digits != year_digits))
			return NULL;
		str = end;
		if (*order == 'd')
			str = SKIP(SKIP(str, "st", "nd", "rd", "th"), " of ");
		if (*order == 'b' && tm->tm_mon == 8)
			str = SKIP(str, "t");
		if (order[1] == '-' && *str++ != *++order)
			return NULL;
		if (order[1])
			str += strspn(str, BLANKS "-/.,");
	}
	return str;
}

/* Whether @str is a zone or is empty. Conferences give their deadlines "anywhere on Earth". */
static bool zone_scan(const char *str, struct fields *fields)
{
	struct tm zone = { 0 };
	char padded[32];

	str += strspn(str, BLANKS);
	fields->has_zone = *str;
	str = strcasecmp(str, "AoE") != 0 ? SKIP(str, "z", "utc", "gmt") : "-12";
	/* strptime() wants two digits for the hours. */
	if ((*str == '+' || *str == '-') && strspn(str + 1, DIGITS) == 1 &&
	    gq_format(padded, sizeof(padded), "%c0%s", *str, str + 1))
		str = padded;
	str = scan(str, "%z", &zone) ?: str;
	fields->offset = (int)(zone.tm_gmtoff / 60);
	return !str[strspn(str, BLANKS)] && abs(fields->offset) < 24 * 60;
}

/* Whether @str, which follows a day, is a time of day or is empty. */
static bool clock_scan(const char *str, struct fields *fields)
{
	fields->has_time = str[strspn(str, BLANKS)];
	str = SKIP(str + strspn(str, BLANKS ","), "t", "at");
	/* strptime() would take 18:5, which may be 18:05 or 18:50. */
	for (const char *colon = str; (colon = strchr(colon, ':')); colon++)
		if (strspn(colon + 1, DIGITS) != 2)
			return false;
	for (size_t i = 0; fields->has_time && i < ARRAY_SIZE(clock_formats); i++) {
		struct tm tm = fields->tm;
		const char *end = scan(str, clock_formats[i], &tm);

		/* Programs write fractions of a second after "%T". */
		if (end && !i && *end == '.')
			end += 1 + strspn(end + 1, DIGITS);
		if (end && zone_scan(end, fields)) {
			fields->tm = tm;
			return true;
		}
	}
	return !fields->has_time;
}

static bool fields_scan(const char *str, size_t year_digits, struct fields *fields)
{
	struct tm weekday = { .tm_wday = -1 };

	str += strspn(str, BLANKS);
	str = scan(str, "%a", &weekday) ?: str;
	str += strspn(str, BLANKS ",");
	for (size_t i = 0; i < ARRAY_SIZE(day_orders); i++) {
		const char *rest;

		*fields = (struct fields){ .order = day_orders[i], .weekday = weekday.tm_wday };
		rest = day_scan(str, fields->order, year_digits, &fields->tm);
		if (rest && clock_scan(rest, fields))
			return true;
	}
	return false;
}

/*
 * Says why fields_scan() has failed. A 1 is right in every place of every field, so a text that
 * can be read once all its digits are ones has a good form, and a number that is out of range.
 */
static int scan_fail(const char *str, struct gq_error *error)
{
	struct fields fields;
	char ones[64];

	gq_format(ones, sizeof(ones), "%s", str);
	for (char *digit = ones; (digit = strpbrk(digit, DIGITS)); digit++)
		*digit = '1';
	if (fields_scan(ones, 4, &fields))
		return gq_fail(error, -EINVAL, "'%.64s' is not in the calendar", str);
	if (fields_scan(ones, 2, &fields))
		return gq_fail(error, -EINVAL, "'%.64s' needs a year of four digits; " EXAMPLES,
			       str);
	return gq_fail(error, -ENOMSG, "'%.64s' is not a date; " EXAMPLES, str);
}

/*
 * Whether day and month could be the other way round, as in 03/02/2027. They cannot where the year
 * comes first, nor in the form that our own tables print, "03-02 08:10".
 */
static bool fields_are_ambiguous(const struct fields *fields)
{
	const char *order = fields->order;

	if (*order == 'Y' || strchr(order, 'b') || (strchr(order, '-') && fields->has_time))
		return false;
	return fields->tm.tm_mday <= 12 && fields->tm.tm_mday != fields->tm.tm_mon + 1;
}

static int ambiguous_fail(const char *str, const struct tm *tm, struct gq_error *error)
{
	struct tm swapped = { .tm_mday = tm->tm_mon + 1, .tm_mon = tm->tm_mday - 1 };
	char one[32], other[32];

	strftime(one, sizeof(one), "%-d %b", tm);
	strftime(other, sizeof(other), "%-d %b", &swapped);
	return gq_fail(
		error, -EINVAL,
		"'%.64s' is ambiguous, since it could be %s or %s; name the month, or put the year first",
		str, one, other);
}

/* Whether the date is in the calendar. timegm() carries a day or an hour too many into the next. */
static bool fields_exist(const struct tm *given)
{
	struct tm tm = *given;

	timegm(&tm);
	return tm.tm_mon == given->tm_mon && tm.tm_mday == given->tm_mday &&
	       tm.tm_hour == given->tm_hour && tm.tm_min == given->tm_min;
}

static void fields_print(const struct fields *fields, struct gq_date *date)
{
	struct gq_text text = gq_text_on(date->text, sizeof(date->text));
	const struct tm *tm = &fields->tm;

	gq_text_add(&text, "%04d-%02d-%02d", tm->tm_year + 1900, tm->tm_mon + 1, tm->tm_mday);
	if (fields->has_time)
		gq_text_add(&text, " %02d:%02d", tm->tm_hour, tm->tm_min);
	if (tm->tm_sec)
		gq_text_add(&text, ":%02d", tm->tm_sec);
	if (fields->has_zone)
		gq_text_add(&text, " %c%02d:%02d", fields->offset < 0 ? '-' : '+',
			    abs(fields->offset) / 60, abs(fields->offset) % 60);
}

/* Gives @tm the last year in which its day exists and has begun by @latest. */
static void year_choose(struct tm *tm, time_t latest)
{
	struct tm last;

	tzset();
	localtime_r(&latest, &last);
	tm->tm_year = last.tm_year;
	if (tm->tm_mon > last.tm_mon || (tm->tm_mon == last.tm_mon && tm->tm_mday > last.tm_mday))
		tm->tm_year--;
	/* Leap years are at most eight years apart. */
	for (int i = 0; i < 8 && !fields_exist(tm); i++)
		tm->tm_year--;
}

static bool weekday_is_right(const struct fields *fields)
{
	struct tm tm = fields->tm;

	timegm(&tm);
	return tm.tm_wday == fields->weekday;
}

int gq_date_parse_by(const char *str, int64_t latest, struct gq_date *date, struct gq_error *error)
{
	struct fields fields;

	if (!fields_scan(str, 4, &fields))
		return scan_fail(str, error);
	if (!strchr(fields.order, 'Y')) {
		if (!latest)
			return gq_fail(error, -EINVAL, "'%.64s' has no year; " EXAMPLES, str);
		year_choose(&fields.tm, latest);
	}
	if (fields_are_ambiguous(&fields))
		return ambiguous_fail(str, &fields.tm, error);
	if (!fields_exist(&fields.tm))
		return gq_fail(error, -EINVAL, "'%.64s' is not in the calendar", str);
	if (fields.weekday >= 0 && !weekday_is_right(&fields))
		return gq_fail(error, -EINVAL, "'%.64s' has the wrong day of the week", str);
	fields_print(&fields, date);

	fields.tm.tm_mday += !fields.has_time;
	fields.tm.tm_isdst = -1;
	date->at = fields.has_zone ? timegm(&fields.tm) - INT64_C(60) * fields.offset :
				     mktime(&fields.tm);
	return 0;
}

int gq_date_parse(const char *str, struct gq_date *date, struct gq_error *error)
{
	return gq_date_parse_by(str, 0, date, error) ? -EINVAL : 0;
}

struct gq_date gq_date_at(int64_t at)
{
	struct fields fields = { .has_time = true, .has_zone = true };
	struct gq_date date = { .at = at };
	time_t when = at;

	tzset();
	localtime_r(&when, &fields.tm);
	fields.offset = (int)(fields.tm.tm_gmtoff / 60);
	fields_print(&fields, &date);
	return date;
}

struct gq_date gq_date_utc(int64_t at)
{
	struct gq_date date = { .at = at };
	time_t when = at;
	struct tm parts;

	strftime(date.text, sizeof(date.text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&when, &parts));
	return date;
}
