/* SPDX-License-Identifier: MIT */
/*
 * Memory over time, in a bounded number of steps. When there are too many, the two neighbours that
 * differ least become one, at the higher level. So the steps are never too low, their peak is
 * exact, and a large change keeps its exact time however much the level jitters around it.
 */
#pragma once

#include "core/util/text.h"

#define STEPS_MAX 24
#define STEPS_TEXT_SIZE (STEPS_MAX * 42)

struct steps {
	struct step {
		int64_t at_ms;
		uint64_t bytes;
	} list[STEPS_MAX + 1];
	unsigned int count;
	int64_t last_ms; /* when the last step ends */
	uint64_t peak;
	bool coarse; /* a merge has added as much as the peak for a minute */
};

/* Adds that @bytes were held from @steps->last_ms, which the caller sets at first, to @until_ms. */
void steps_add(struct steps *steps, uint64_t bytes, int64_t until_ms);

/* Prints the steps as core/site/holding_row.h describes them. */
void steps_print(const struct steps *steps, struct gq_text *text);
