/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <stdlib.h>

#include "core/util/date.h"
#include "tests/unit/unit.h"

#define NOW 1800000000 /* 2027-01-15 08:00 UTC */
#define ZONE "CET-1CEST,M3.5.0,M10.5.0/3"

struct pair {
	const char *text, *result;
};

static void test_dates_are_the_servers_unless_they_have_a_zone(void **state)
{
	static const struct {
		const char *text;
		int64_t after; /* seconds after NOW */
	} cases[] = {
		{ "2027-01-15 09:00", 0 },      { "2027-1-15T9:00:30", 30 },
		{ "2027-01-15", 15 * 3600 },    { "2027-01-15  08:00 UTC", 0 },
		{ "2027-01-15 02:30-0530", 0 }, { "2027-07-15 10:00", 181 * 86400 },
		{ "15 Jan 2027 9am", 0 },       { "Jan 15, 2027", 15 * 3600 },
	};
	struct gq_date date;

	setenv("TZ", ZONE, true);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(gq_date_parse(cases[i].text, &date, NULL), 0);
		assert_int_equal(date.at - NOW, cases[i].after);
	}
	/* Every half hour of a year, the one that comes twice included. */
	for (int64_t at = NOW; at < NOW + 366 * 86400; at += 1801) {
		assert_int_equal(gq_date_parse(gq_date_at(at).text, &date, NULL), 0);
		assert_int_equal(date.at, at);
	}
}

static void test_each_way_to_write_a_date_gives_the_normal_form(void **state)
{
	static const struct pair cases[] = {
		{ "2027/01/15", "2027-01-15" },
		{ "2027.01.15", "2027-01-15" },
		{ "2027-1-5", "2027-01-05" },
		{ "20270105", "2027-01-05" },
		{ "2027-Jan-05", "2027-01-05" },
		{ "15 Jan 2027", "2027-01-15" },
		{ "15-JAN-2027", "2027-01-15" },
		{ " 15  january 2027 ", "2027-01-15" },
		{ "15. Sept. 2027", "2027-09-15" },
		{ "Jan 15, 2027", "2027-01-15" },
		{ "January 2nd 2027", "2027-01-02" },
		{ "15.01.2027", "2027-01-15" },
		{ "1/15/2027", "2027-01-15" },
		{ "03/03/2027", "2027-03-03" },
		{ "29 Feb 2028", "2028-02-29" },
		{ "15 Jan 2027 8:05", "2027-01-15 08:05" },
		{ "Jan 15, 2027, 6:30 PM", "2027-01-15 18:30" },
		{ "Jan 15 2027 at 12am", "2027-01-15 00:00" },
		{ "1/15/2027 12:00:30 pm", "2027-01-15 12:00:30" },
		{ "2027-01-15t18:00:30.250z", "2027-01-15 18:00:30 +00:00" },
		{ "Fri, 15 Jan 2027 18:00:00 GMT", "2027-01-15 18:00 +00:00" },
		{ "2027-01-15 18:00 -03", "2027-01-15 18:00 -03:00" },
		{ "15th of Jan 2027 23:59 AoE", "2027-01-15 23:59 -12:00" },
		{ "2027-01-15 23:59 UTC-12", "2027-01-15 23:59 -12:00" },
		{ "2027-01-15 6pm GMT+1", "2027-01-15 18:00 +01:00" },
		{ "2027-01-15 6pm UTC+5:30", "2027-01-15 18:00 +05:30" },
	};
	struct gq_date date, again;
	struct gq_error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (gq_date_parse(cases[i].text, &date, &error))
			fail_msg("%s", error.text);
		assert_string_equal(date.text, cases[i].result);
		assert_int_equal(gq_date_parse(date.text, &again, NULL), 0);
		assert_int_equal(again.at, date.at);
	}
}

static void test_a_bad_date_is_refused_with_its_cause(void **state)
{
	static const struct pair cases[] = {
		{ "01/02/2027", "is ambiguous, since it could be 1 Feb or 2 Jan" },
		{ "12.11.2027 18:00", "could be 12 Nov or 11 Dec" },
		{ "27-01-15", "needs a year of four digits" },
		{ "15 Jan 27", "needs a year of four digits" },
		{ "1/15/27 18:00", "needs a year of four digits" },
		{ "15 Jan", "has no year" },
		{ "15 Jan 18:00", "has no year" },
		{ "12-31 08:10", "has no year" },
		{ "2027-02-29", "is not in the calendar" },
		{ "31 Apr 2027", "is not in the calendar" },
		{ "2027-13-01", "is not in the calendar" },
		{ "2027-01-45", "is not in the calendar" },
		{ "2027-01-00", "is not in the calendar" },
		{ "20270145", "is not in the calendar" },
		{ "13/13/2027", "is not in the calendar" },
		{ "2027-01-15 24:00", "is not in the calendar" },
		{ "2027-01-15 18:00:60", "is not in the calendar" },
		{ "2027-01-15 18:00+25", "is not in the calendar" },
		{ "Mon 15 Jan 2027", "has the wrong day of the week" },
		{ "", "is not a date" },
		{ "Jan 2027", "is not a date" },
		{ "2027-01", "is not a date" },
		{ "15 Jan 20277", "is not a date" },
		{ "2027-01-1518:00", "is not a date" },
		{ "2027-01-15T", "is not a date" },
		{ "2027-01-15 18", "is not a date" },
		{ "2027-01-15 18:5", "is not a date" },
		{ "2027-01-15 18:00 EST", "is not a date" },
	};
	struct gq_error error;
	struct gq_date date;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		strcpy(error.text, "accepted");
		if (gq_date_parse(cases[i].text, &date, &error) != -EINVAL ||
		    !strstr(error.text, cases[i].result))
			fail_msg("%s: %s", cases[i].text, error.text);
	}
}

static void test_a_day_without_a_year_is_the_last_one_of_its_name(void **state)
{
	static const struct pair cases[] = {
		{ "12-31 08:10", "2026-12-31 08:10" },
		{ "01-02 08:10", "2027-01-02 08:10" },
		{ "12-31", "2026-12-31" },
		{ "15 Jan 23:00", "2027-01-15 23:00" },
		{ "Jan 16", "2026-01-16" },
		{ "29 Feb", "2024-02-29" },
	};
	struct gq_date date;

	setenv("TZ", ZONE, true);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(gq_date_parse_by(cases[i].text, NOW, &date, NULL), 0);
		assert_string_equal(date.text, cases[i].result);
	}
	assert_int_equal(gq_date_parse_by("01-02", NOW, &date, NULL), -EINVAL);
	assert_int_equal(gq_date_parse_by("30 Feb", NOW, &date, NULL), -EINVAL);
	assert_int_equal(gq_date_parse_by("8.30", NOW, &date, NULL), -ENOMSG);
}

UNIT_MAIN(cmocka_unit_test(test_dates_are_the_servers_unless_they_have_a_zone),
	  cmocka_unit_test(test_each_way_to_write_a_date_gives_the_normal_form),
	  cmocka_unit_test(test_a_bad_date_is_refused_with_its_cause),
	  cmocka_unit_test(test_a_day_without_a_year_is_the_last_one_of_its_name))
