/* SPDX-License-Identifier: MIT */
/* Reading the "run" command line of Docker or podman, and calling the same engine ourselves. */
#pragma once

#include "core/util/text.h"
#include "ctl/cli/container/argv.h"

/* An engine is Docker or podman. This is what the user's command line asks of it. */
struct engine {
	char **argv;               /* the command line, from the engine's name on */
	int after_run;             /* the index in @argv of what follows "run" */
	bool podman;               /* otherwise it is Docker */
	const char *image;         /* with @rootfs, a folder */
	bool rootfs;               /* podman's --rootfs is given */
	bool detaches;             /* the engine's own --detach is given */
	bool interactive;          /* -i is given */
	bool tty;                  /* -t is given */
	bool restarts;             /* the container has a restart policy */
	bool has_gpus;             /* an option passes GPUs into the container */
	bool sets_visible_devices; /* an option gives CUDA_VISIBLE_DEVICES a value */
	bool privileged;           /* the container gets every device of the machine */
	bool sets_label;           /* an option chooses the container's SELinux label */
	bool blurs_numbers;     /* options leave open which GPUs CUDA counts, or in which order */
	const char *gpu_option; /* the kind of option that named GPUs last, or NULL */

	struct argv gpus;           /* the GPUs that options name: indices, UUIDs, "all"... */
	struct argv server_options; /* the options that choose the server and its storage */
	struct argv image_options;  /* the options that decide which image is meant */
};

/* The programs that start containers, each with a space on both sides. */
#define ENGINE_PROGRAMS " docker podman docker-compose podman-compose "

/* The ways in which a command line can set work going in a container. */
enum engine_action {
	ENGINE_NO_WORK, /* it does something else, or is not an engine's */
	ENGINE_RUN,
	ENGINE_START,
	ENGINE_EXEC,
	ENGINE_COMPOSE,
};

/* Whether @name is one of the words in @list, which has a space on both sides of each. */
bool is_listed(const char *name, const char *list);

enum engine_action engine_action_of(char **argv);

/*
 * Adds to @query the arguments with which the program of @argv describes the containers that @argv
 * would start or enter. For ENGINE_NO_WORK and ENGINE_RUN it adds none. Returns the action.
 */
enum engine_action engine_query_build(char **argv, struct argv *query);

/* Returns 0, or -EINVAL and what is wrong. The caller calls engine_free() in either case. */
int engine_parse(struct engine *engine, char **argv, struct gq_error *error);

/* Asks a "docker" whether it is really podman, and sets @engine->podman if so. */
void engine_identify(struct engine *engine);

void engine_free(struct engine *engine);

/**
 * engine_call() - run the engine with the user's server options, and with no input
 * @args: the arguments, ending in NULL
 * @output: on success gets the engine's stdout, for the caller to free; may be NULL
 * @show_stderr: let the user see the engine's stderr
 *
 * Returns whether the engine succeeded.
 */
bool engine_call(const struct engine *engine, const char *const *args, struct gq_file *output,
		 bool show_stderr);
