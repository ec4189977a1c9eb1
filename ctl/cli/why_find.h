/* SPDX-License-Identifier: MIT */
/* What the two halves of case_findings() share. */
#pragma once

#include "ctl/cli/why_case.h"

struct diagnosis {
	const struct why_case *why;
	json_t *findings;
	uint64_t need;    /* what the process held of the limit, and asked for */
	uint64_t lacking; /* by how much the request did not fit */
	bool crowded;     /* it would have fitted without the others */
};

/* A finding's words, as they are put together. */
struct finding {
	struct gq_text text, advice, command;
	char bufs[3][640];
};

void finding_init(struct finding *finding);

/* The advice ends with the command, so that it is whole without that field. Returns true. */
bool finding_add(struct diagnosis *d, const char *kind, struct finding *finding);

/* Who else held what the process lacked. */
void crowd_diagnose(struct diagnosis *d);

/* With no failure, the question is why the process itself still holds memory. */
void dormancy_diagnose(struct diagnosis *d);
void own_stray_find(struct diagnosis *d);
