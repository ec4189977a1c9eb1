/* SPDX-License-Identifier: MIT */
#include "core/util/calendar.h"

#include <time.h>

/* No day is as long as this, and no two days together are as short. */
#define DAY_AND_A_HALF_MS (36 * GQ_HOUR_MS)

static int day_of_year(time_t at)
{
	struct tm parts = { 0 };

	localtime_r(&at, &parts);
	return parts.tm_yday;
}

/* We search, because mktime() may answer anything for a midnight that is skipped or repeated. */
int64_t gq_day_start(int64_t ms)
{
	time_t inside = ms / 1000 - (ms % 1000 < 0), before = inside - DAY_AND_A_HALF_MS / 1000;
	int day = day_of_year(inside);

	while (inside - before > 1) {
		time_t middle = before + (inside - before) / 2;

		if (day_of_year(middle) == day)
			inside = middle;
		else
			before = middle;
	}
	return (int64_t)inside * 1000;
}

int64_t gq_day_end(int64_t ms)
{
	return gq_day_start(gq_day_start(ms) + DAY_AND_A_HALF_MS);
}

int64_t gq_month_start(int year, int month)
{
	struct tm noon = { .tm_year = year - 1900,
			   .tm_mon = month - 1,
			   .tm_mday = 1,
			   .tm_hour = 12,
			   .tm_isdst = -1 };

	return gq_day_start((int64_t)mktime(&noon) * 1000);
}
