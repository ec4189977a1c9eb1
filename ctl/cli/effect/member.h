/* SPDX-License-Identifier: MIT */
/* One user whom an edit concerns, and the rules that are found to defeat the edit for them. */
#pragma once

#include "core/policy/access.h"
#include "ctl/cli/effect/defeat.h"

struct member {
	const struct defeat_query *query;
	const char *name; /* "alice", or a phrase such as "members of @phd" */
	struct gq_subject subject;
	struct gq_rights rights;
	json_t *found; /* an object: for each sentence, the names of those of whom it is true */
};

struct rule_text {
	char str[512];
};

/* Returns a setting as "user_mem = 8G". */
struct rule_text setting_text(const struct gq_section *section, enum gq_key key);

/* Returns a setting with its place, as "user_mem = 8G in [group phd] (policy.ini:7)". */
struct rule_text rule_text(const struct defeat_query *query, const struct gq_section *section,
			   enum gq_key key);

/* Notes a sentence about @member. It will be printed after "for NAME, ". */
__attribute__((format(printf, 2, 3))) void member_note(const struct member *member, const char *fmt,
						       ...);

/* Whether @section, which may be NULL, is the one that is edited, under any spelling. */
bool section_is_edited(const struct defeat_query *query, const struct gq_section *section);

/* Returns the edited section if the edit sets @key and decides it for @member, or else NULL. */
const struct gq_section *member_edited_source(const struct member *member, enum gq_key key);

/* Returns the rule that keeps @member off GPU @index, if any. */
enum gq_access_rule member_access(const struct member *member, int index);

/* Adds to @text the pins and owners that keep @member off some of the GPUs in @mask. */
void member_print_bars(const struct member *member, gq_gpu_mask mask, struct gq_text *text);

/* Returns the machine's GPUs that no pin and no owner keeps from @member. */
gq_gpu_mask member_gpus(const struct member *member);

/* Adds a rule to the list of causes in @text, unless it is there already. */
void cause_add(const struct member *member, const struct gq_section *section, enum gq_key key,
	       struct gq_text *text);
