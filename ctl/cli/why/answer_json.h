/* SPDX-License-Identifier: MIT */
/* The answer of "why" for scripts. */
#pragma once

#include "ctl/cli/why/choose.h"

#define WHY_VERSION 1

/*
 * Returns what --json prints for @chosen. What its records lack is null or empty. The notes are
 * about @latest, unless that is NULL.
 */
json_t *answer_json(struct answer chosen, const struct record *latest);
