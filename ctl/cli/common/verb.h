/* SPDX-License-Identifier: MIT */
/*
 * The list of the tool's verbs, and what they share: parsing options and printing errors. Data goes
 * to stdout, and errors and warnings go to stderr.
 */
#pragma once

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/util/text.h"

#define EXIT_USAGE 2
/* A verb that runs a command exits with this when gpuquota has failed, and not the command. */
#define EXIT_RUN_FAILED 125

struct verb {
	const char *name;
	const char *summary;                /* its line in "gpuquota --help" */
	const char *help;                   /* printed by "gpuquota VERB --help" */
	int (*main)(int argc, char **argv); /* returns the exit status */
};

/*
 * All verbs, in the order of "gpuquota --help". To add one, define "const struct verb verb_NAME" in
 * the folder of its subject, and put NAME here.
 */
/* clang-format off */
#define VERBS(X) \
	X(status) X(run) X(docker) X(podman) X(jobs) X(why) X(log) X(top) X(kill) X(report) \
	X(metrics) X(show) X(env) X(set) X(unset) X(grant) X(revoke) X(pin) X(unpin) X(check) \
	X(reload) X(preload) X(doctor) X(slurm)
/* clang-format on */

#define VERB_DECLARE(name) extern const struct verb verb_##name;
VERBS(VERB_DECLARE)

/* Prints "gpuquota: " and the message, without control characters. Returns @status. */
int print_error(int status, const char *fmt, ...) PRINTF(2, 3);

/* Prints an error and points to the help of @verb, or the tool's if NULL. Returns EXIT_USAGE. */
int print_usage_error(const struct verb *verb, const char *fmt, ...) PRINTF(2, 3);

/* Flushes stdout and returns @status, or EXIT_FAILURE if the output could not be written. */
int output_finish(int status);

/*
 * Returns the next option, as getopt_long() does. After -h or --help it prints the help of @verb
 * and exits, and it also exits on wrong usage. @letters must start with ":h".
 */
int option_next(const struct verb *verb, int argc, char **argv, const char *letters,
		const struct option *options);

/* Ends the list of long options that is passed to option_next(). */
/* clang-format off */
#define OPTIONS_END { "help", no_argument, NULL, 'h' }, { 0 }
/* clang-format on */
