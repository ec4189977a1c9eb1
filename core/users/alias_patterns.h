/* SPDX-License-Identifier: MIT */
/*
 * The aliases in [default], which are *patterns*: with "jupyter-*", the account jupyter-alice is an
 * alias of alice. Nothing here asks the directory.
 *
 * The Littlest JupyterHub *cuts* a name of 26 characters or more: it keeps 26, and adds a dash and
 * the first five hex digits of the whole name's SHA-256. Such a name no longer spells its person,
 * but it tells whether a guess is right.
 */
#pragma once

#include "core/policy/names.h"

/* A person's uid is at least this. Anybody may sign up at a hub as "root" or "ollama". */
#define GQ_PERSON_UID_MIN 1000

/* Whether @login fits a pattern. An account that @policy names itself never does. */
bool gq_patterns_claim(const struct gq_policy *policy, const struct gq_principal *login);

/* Whether a pattern makes the name @login out of the name @person. */
bool gq_patterns_join(const struct gq_policy *policy, const char *login, const char *person);

/* Whether the account @who can be the person of an account that fits a pattern. */
bool gq_patterns_accept(const struct gq_policy *policy, const struct gq_principal *who);

/* Whether @login looks as if it had been cut. */
bool gq_name_is_cut(const char *login);

/*
 * Calls @visit for the names that @login may have been made of, as far as it shows them by itself.
 * The caller checks each with gq_patterns_join().
 */
void gq_patterns_guess(const struct gq_policy *policy, const char *login,
		       void (*visit)(void *arg, const char *person), void *arg);
