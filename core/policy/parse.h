/* SPDX-License-Identifier: MIT */
/* Turning the text of a policy into a struct gq_policy, with the checks that span sections. */
#pragma once

#include "core/policy/policy.h"

/* The texts of a policy's files: first the main file, and then the fragments in order of name. */
struct gq_texts {
	size_t count;
	struct gq_named_text {
		char *name; /* within the folder; NULL for the main file */
		struct gq_file file;
	} list[GQ_POLICY_FILES_MAX];
};

/* Returns the length of all @texts together. */
size_t gq_texts_len(const struct gq_texts *texts);

/**
 * gq_policy_parse_all() - parse the policy that @texts make together
 * @name: what to call the main file in a message; with NULL, a message is the cause alone
 *
 * A key in a later file replaces the same key of the same section in an earlier one.
 *
 * One fault makes the whole policy invalid. Returns 0 and a policy to release with gq_policy_put(),
 * or -errno with the first fault in @error, as "NAME:LINE: cause".
 */
int gq_policy_parse_all(const char *name, const struct gq_texts *texts, struct gq_policy **policy,
			struct gq_error *error);

/* As gq_policy_parse_all(), for a policy that is only the @len bytes at @data. */
int gq_policy_parse(const char *name, const char *data, size_t len, struct gq_policy **policy,
		    struct gq_error *error);

/**
 * gq_section_clash() - find another [gpu] section that sets a key of @section for the same GPU
 * @inventory: tells which UUID has which index, as far as that is known
 *
 * Only sections of one file can clash. Returns 0, or -EEXIST and a message.
 */
int gq_section_clash(const struct gq_policy *policy, const struct gq_section *section,
		     const struct gq_inventory *inventory, struct gq_error *error);
