/* SPDX-License-Identifier: MIT */
/* The policy's vocabulary: its section words and keys, and how each value is read and printed. */
#pragma once

#include "core/policy.h"

/* Each returns what @word names, or -EINVAL and a message that offers the nearest match. */
int gq_section_kind_parse(const char *word, struct gq_error *error);
int gq_key_parse(const char *word, enum gq_section_kind kind, struct gq_error *error);

/* @value is as it stands in the file, and is used up. Leaves @setting->line to the caller. */
int gq_setting_parse(enum gq_key key, char *value, struct gq_setting *setting,
		     struct gq_error *error);
void gq_setting_print(enum gq_key key, const struct gq_setting *setting, FILE *out);
void gq_setting_release(enum gq_key key, struct gq_setting *setting);
