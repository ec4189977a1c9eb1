/* SPDX-License-Identifier: MIT */
/* The policy in force. A broken file never replaces a good policy. */
#pragma once

#include <jansson.h>

#include "core/os/file.h"
#include "core/policy/parse.h"
#include "core/policy/rights.h"

/* Puts @policy in force, and takes over the caller's reference to it. */
void policy_install(struct gq_policy *policy);

/* Takes over @copy, which is the policy in force with newer answers about its names. */
void policy_take_answers(struct gq_policy *copy);

/* Applies the policy anew if the GPUs' memory has changed; see numbers_see_memory(). */
void policy_see_memory(uint64_t bytes, bool complete);

/*
 * Parses @texts, puts them in force and leaves them empty. A policy that has lost all limits counts
 * as broken, unless somebody who may write it has @confirmed that. Returns 0 or -errno.
 */
int policy_apply(struct gq_texts *texts, bool confirmed, struct gq_error *error);

/* The latest time that a text without limits was confirmed. */
struct policy_lift {
	unsigned int edition; /* of that text; see policy_edition() */
	char text[1024];      /* says so, and where the earlier text is; or "" */
};

const struct policy_lift *policy_last_lift(void);

/* Logs and keeps the reason why the file could not be read or applied. */
void policy_reject(int ret, const struct gq_error *error);

/* Returns the policy in force, or NULL if there is none. */
struct gq_policy *policy_current(void);

/* Returns "policy.ini:7" or "policy.d/lab.ini:7", for a @line of the policy in force. */
struct gq_place policy_place(uint32_t line);

/*
 * Pairs @identity with the policy in force. The subject's time is when grants were last applied, so
 * that all parts of the daemon agree on which grants are running.
 */
struct gq_subject policy_subject(const struct gq_identity *identity);

/* Returns the policy that the one in force has replaced, or NULL. */
const struct gq_policy *policy_previous(void);

/* Returns a number that rises with each policy that is put in force. It is 0 before the first. */
unsigned int policy_edition(void);

/* Returns when the text in force was saved, in milliseconds since 1970. */
int64_t policy_edited_ms(void);

/* Returns the time in seconds since 1970, but before the end of any grant that is still applied. */
int64_t policy_time(void);

/* Returns when a grant last ran out, or INT64_MIN. */
int64_t policy_last_grant_end(void);

/* Ends the grants that have run out. */
void policy_tick(void);

/* Returns why the file, as last read, is not in force; or NULL. */
const char *policy_error(void);

/* Returns a phrase that says what applies while the file is not in force. */
const char *policy_error_consequence(void);

/* Returns policy_error() and policy_error_consequence() as one string, for a reply. */
json_t *policy_error_with_consequence(void);

/* Whether a policy is named but none is in force. All GPU use is then refused. */
bool policy_is_unusable(void);

/*
 * Whether the policy's last good copy, the answers about its names or its numbers are being
 * written. This is false once the policy has been in force for @timeout_ms.
 */
bool policy_is_settling(int64_t timeout_ms);

/* Appends the status's warnings about the policy to @list. */
void policy_warnings(json_t *list, const struct gq_inventory *inventory);
