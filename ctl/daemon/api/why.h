/* SPDX-License-Identifier: MIT */
/* The requests behind "gpuquota why". */
#pragma once

#include "ctl/daemon/api/call.h"

/*
 * Answers with the records that match the request, whose keys are those of struct failures_query.
 */
json_t *verb_why(struct call *call);

/*
 * Answers with the "titles" of the request's "tasks", each of which is a pid and a start. A title
 * is null if it is forgotten, or is not for the caller. Records have none, because they are stored.
 */
json_t *verb_titles(struct call *call);
