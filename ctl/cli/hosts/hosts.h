/* SPDX-License-Identifier: MIT */
/*
 * The option --hosts, with which a verb asks other machines in place of this one. Each is asked for
 * the verb's --json through ssh, and the verb draws its usual tables from all their *answers*.
 */
#pragma once

#include <jansson.h>

#include "ctl/cli/common/verb.h"
#include "ctl/cli/hosts/ssh.h"

#define HOSTS_COMMAND_SIZE 4096

/* These are above all letters, so that they differ from a verb's own options. */
enum {
	OPTION_HOSTS = 256,
	OPTION_TIMEOUT
};

/* The entries for a verb's list of long options. */
/* clang-format off */
#define HOSTS_OPTIONS \
	{ "hosts", required_argument, NULL, OPTION_HOSTS }, \
	{ "timeout", required_argument, NULL, OPTION_TIMEOUT }
/* clang-format on */

/* What the command line has asked for. It starts zeroed, and has no hosts without --hosts. */
struct hosts {
	const char *names[SSH_CALLS_MAX];
	size_t count;
	int64_t timeout_ms; /* 0 if it was not given */
};

/* What a verb asks of the hosts, and how it shows their answers. */
struct hosts_question {
	const struct verb *verb;
	char options[HOSTS_COMMAND_SIZE]; /* see hosts_pass() */
	const char *list;                 /* the key of a list that every answer has */
	json_t *fields;   /* these replace the same fields of every answer; may be NULL */
	bool json;        /* print the answers as JSON, and do not call @print */
	bool is_long;     /* the hosts read their whole history, so they get more time and room */
	bool with_errors; /* @print also gets {"host", "error"} for a host without an answer */
	/*
	 * Prints the list of @answers, which is not empty, and returns an exit status. The "host"
	 * of each is the name that the user gave. answer.h says what else they can hold.
	 */
	int (*print)(json_t *answers, const void *arg);
	const void *arg;
};

/*
 * Takes @option, which option_next() has just returned, if it is one of HOSTS_OPTIONS. Like
 * option_next(), it exits on wrong usage.
 */
void hosts_option(struct hosts *hosts, const struct verb *verb, int option);

/* Whether --hosts was given. It exits if --timeout was given alone. */
bool hosts_are_wanted(const struct hosts *hosts, const struct verb *verb);

/*
 * Passes "@option=@value" on to the hosts, or nothing if @value is NULL. It exits if @value cannot
 * be passed.
 */
void hosts_pass(struct hosts_question *question, const char *option, const char *value);

/* Passes @option, which takes no value, on to the hosts if it is @set. */
void hosts_pass_flag(struct hosts_question *question, const char *option, bool set);

/* Asks, prints the answers and then a line for each host that failed, and returns the status. */
int hosts_ask(const struct hosts *hosts, const struct hosts_question *question);

/*
 * Returns a new list with the rows of the list @key of all @answers. Each row gets the "host" of
 * its answer. This machine's own answer has none yet, so that its tables have no HOST column.
 */
json_t *hosts_rows(const json_t *answers, const char *key);
