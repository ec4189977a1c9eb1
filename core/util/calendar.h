/* SPDX-License-Identifier: MIT */
/*
 * Local days. A day need not have 24 hours, and need not begin at 00:00, since clocks change.
 * Times are milliseconds since 1970. Call tzset() first if the zone may have changed.
 */
#pragma once

#include <stdint.h>

#define GQ_HOUR_MS INT64_C(3600000)
#define GQ_DAY_MS (24 * GQ_HOUR_MS)

/* Returns the first moment of the local day in which @ms lies. */
int64_t gq_day_start(int64_t ms);

/* Returns the first moment of the next local day. */
int64_t gq_day_end(int64_t ms);

/* Returns the first moment of a local month. @month counts from 1, and 13 is the next January. */
int64_t gq_month_start(int year, int month);
