/* SPDX-License-Identifier: MIT */
/* For report --hosts: putting the reports of several hosts together as one document. */
#pragma once

#include <jansson.h>

/*
 * Returns a new document with the rows of all @reports, each with its "host". @lists has the keys
 * of the lists to take, and ends in NULL. "totals" is a list here, of each host's and then of their
 * sum. The document lacks a period.
 */
json_t *reports_merge(const json_t *reports, const char *const *lists);
