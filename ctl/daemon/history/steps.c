/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/steps.h"

#include <inttypes.h>
#include <string.h>

#define COARSE_MS 60000

/* Returns the bytes times milliseconds that merging the step @i with the next one would add. */
static double merge_error(const struct steps *steps, unsigned int i)
{
	const struct step *step = &steps->list[i], *next = step + 1;

	if (step->bytes < next->bytes)
		return (double)(next->bytes - step->bytes) * (double)(next->at_ms - step->at_ms);
	return (double)(step->bytes - next->bytes) * (double)(next[1].at_ms - next->at_ms);
}

/* The last step is left alone, because it is short only for now. */
static void steps_merge(struct steps *steps)
{
	unsigned int best = 0;
	struct step *step;

	for (unsigned int i = 1; i + 2 < steps->count; i++)
		if (merge_error(steps, i) < merge_error(steps, best))
			best = i;
	steps->coarse |= merge_error(steps, best) > (double)steps->peak * COARSE_MS;
	step = &steps->list[best];
	step->bytes = max_u64(step->bytes, step[1].bytes);
	steps->count--;
	memmove(step + 1, step + 2, (steps->count - best - 1) * sizeof(*step));
}

void steps_add(struct steps *steps, uint64_t bytes, int64_t until_ms)
{
	if (!steps->count || steps->list[steps->count - 1].bytes != bytes)
		steps->list[steps->count++] = (struct step){ steps->last_ms, bytes };
	steps->last_ms = until_ms;
	steps->peak = max_u64(steps->peak, bytes);
	if (steps->count > STEPS_MAX)
		steps_merge(steps);
}

void steps_print(const struct steps *steps, struct gq_text *text)
{
	for (unsigned int i = 0; i < steps->count; i++)
		gq_text_add(text, "%s%" PRId64 ":%" PRIu64, i ? " " : "",
			    steps->list[i].at_ms - steps->list[0].at_ms, steps->list[i].bytes);
}
