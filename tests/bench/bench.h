/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdlib.h>
#include <time.h>

#define BENCH_RUNS 11

static inline double bench_now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static inline int bench_compare(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static inline double bench_median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), bench_compare);
	return values[count / 2];
}

static inline double bench_median_ms(void (*run)(void *arg), void *arg)
{
	double times[BENCH_RUNS];

	for (int i = 0; i < BENCH_RUNS; i++) {
		times[i] = -bench_now_ms();
		run(arg);
		times[i] += bench_now_ms();
	}
	return bench_median(times, BENCH_RUNS);
}
