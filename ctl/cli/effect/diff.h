/* SPDX-License-Identifier: MIT */
/* What an edit has changed in the policy: for each key, the old value and the new one. */
#pragma once

#include <jansson.h>

#include "core/policy/edit.h"
#include "core/policy/policy.h"

/*
 * Returns a list of {"section", "who", "key", "old", "new"}, in which null stands for a key that is
 * not set. @before is NULL if the policy was broken, and "old" is then "?".
 */
json_t *diff_make(const struct gq_edit *edit, const struct gq_policy *before,
		  const struct gq_policy *after);

/* Prints a line for each row of @diff. If it has none, says only whether a file has @changed. */
void diff_print(const json_t *diff, bool changed);
