/* SPDX-License-Identifier: MIT */
/*
 * The aliases in [default], which are *patterns*: with "jupyter-*", the account jupyter-alice is an
 * alias of alice. Nothing here asks the directory.
 */
#pragma once

#include "core/policy/names.h"

/* A person's uid is at least this. Anybody may sign up at a hub as "root" or "ollama". */
#define GQ_PERSON_UID_MIN 1000

/* Whether @login fits a pattern. An account that @policy names itself never does. */
bool gq_patterns_claim(const struct gq_policy *policy, const struct gq_principal *login);

/* Whether a pattern makes the name @login out of the name @person, or out of its lower case. */
bool gq_patterns_join(const struct gq_policy *policy, const char *login, const char *person);

/* Whether the account @who can be the person of an account that fits a pattern. */
bool gq_patterns_accept(const struct gq_policy *policy, const struct gq_principal *who);

/* Calls @visit with what the star stands for in @login, for each pattern that @login fits. */
void gq_patterns_guess(const struct gq_policy *policy, const char *login,
		       void (*visit)(void *arg, const char *person), void *arg);
