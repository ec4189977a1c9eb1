/* SPDX-License-Identifier: MIT */
/*
 * Turning a command line into a *change*: an edit of one section of the policy, with the options
 * that set, unset, pin, unpin, grant and revoke share. save.h carries a change out. Unless noted,
 * each function returns an exit status, and prints the error if there is one.
 */
#pragma once

#include "core/policy/edit.h"
#include "core/policy/policy.h"
#include "ctl/cli/common/verb.h"

struct change {
	const struct verb *verb;
	bool grant; /* edit WHO's grant, and not their ordinary section */
	bool dry_run, json;
	const char *since; /* from when --dry-run replays the history, or NULL if it does not */
	int64_t since_ms;  /* the same, counted from 1970; or 0 */
	struct gq_edit edit;
	char description[2048]; /* for the log: "set alice user_mem=8G" */

	/* If this is set, it is called with the saved policy, and returns the exit status. */
	int (*done)(const struct change *change, const struct gq_policy *policy, const char *path);
};

/* clang-format off */
#define CHANGE_OPTIONS \
	{ "dry-run", no_argument, NULL, 'n' }, { "since", required_argument, NULL, 's' }, \
	{ "json", no_argument, NULL, 'J' }, OPTIONS_END
/* clang-format on */
#define CHANGE_HELP                                                                       \
	"  -n, --dry-run  change nothing, and list who would be over a limit\n"           \
	"  --since TIME   with --dry-run: replay the history, as from 7d ago or a date\n" \
	"  -J, --json     the answer for scripts\n"

/*
 * Returns the next option that is not one of CHANGE_OPTIONS, or -1 at the end. @options is NULL for
 * a verb that has no others.
 */
int change_option_next(struct change *change, int argc, char **argv, const struct option *options);

/* Takes WHO from the command line, and checks that @least to @most arguments follow. */
int change_begin(struct change *change, int argc, char **argv, int least, int most);

/* Adds to the change that @key is set to @value. */
int change_set(struct change *change, enum gq_key key, const char *value);

/* Adds to the change that the key named @word is removed. */
int change_remove(struct change *change, const char *word);

/* Calls change_set() for each KEY=VALUE in @words, which ends with NULL. */
int change_set_all(struct change *change, char **words);
