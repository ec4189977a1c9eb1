/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/guard.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/task_origin.h"
#include "core/site/preload_list.h"
#include "core/site/site.h"
#include "ctl/cli/common/args.h"

#define RIGHT_WAY "'%sgpuquota [OPTION...] %s run ...'"

/* Programs that run a command as another user, and without LD_PRELOAD. */
#define SUDO_NAMES " doas pkexec run0 sudo "

/* Programs that run the command which follows their own arguments. */
#define WRAPPER_NAMES                                                                         \
	SUDO_NAMES "chrt env flock ionice nice nohup numactl prlimit runuser setpriv setsid " \
		   "stdbuf systemd-run taskset time timeout unbuffer "

/* What shows a request for GPUs, in the JSON of "inspect" or the YAML of Compose's "config". */
static const char *const gpu_signs[] = {
	"nvidia.com/gpu", "/dev/nvidia",    "\"gpu\"", "\"--gpus",
	"- gpu\n",        "driver: nvidia", " gpus:",  "runtime: nvidia",
};

/* @argv[@at] is the engine, and what comes before it are wrappers. */
static int refusal(char **argv, int at, enum engine_action action, struct gq_error *error)
{
	const char *name = text_after(basename(argv[at]), "podman") ? "podman" : "docker";
	struct gq_text before = GQ_TEXT(128);

	/* Without sudo, the user would get another engine, or none. */
	if (!getuid() && gq_getenv("SUDO_UID") && !is_listed(basename(argv[0]), SUDO_NAMES))
		gq_text_add(&before, "sudo ");
	for (int i = 0; i < at; i++)
		gq_text_add(&before, "%s ", argv[i]);
	if (action == ENGINE_RUN)
		return gq_fail(
			error, -EINVAL,
			"that would limit only the client, and not the container; write " RIGHT_WAY
			" instead",
			before.buf, name);
	if (action == ENGINE_COMPOSE)
		return gq_fail(
			error, -EINVAL,
			"Compose's containers would not be held to the job's memory; start the one that needs a GPU with " RIGHT_WAY
			", or see \"Compose\" in the manual's containers.md",
			before.buf, name);
	return gq_fail(
		error, -EINVAL,
		"a container that exists already cannot be held to a new job's memory; make one with " RIGHT_WAY
		", and a plain '%s %s' then keeps to its limit",
		before.buf, name, name, action == ENGINE_EXEC ? "exec" : "start");
}

static bool shim_is_in_every_program(void)
{
	char entry[PATH_MAX];

	return gq_system_is_installed() && !gq_preload_list_read(entry, NULL) && *entry;
}

int guard_check_command(char **argv, bool books, struct gq_error *error)
{
	bool is_wrapped = books && is_listed(basename(argv[0]), WRAPPER_NAMES);
	const char *sudo = NULL;

	for (int at = 0; argv[at] && (!at || is_wrapped); at++) {
		enum engine_action action = engine_action_of(argv + at);
		const char *name = basename(argv[at]);

		if (action == ENGINE_RUN || (action && books))
			return refusal(argv, at, action, error);
		if (!strcmp(name, "gpuquota"))
			return 0;
		if (is_wrapped && is_listed(name, SUDO_NAMES))
			sudo = name;
	}
	if (sudo && !shim_is_in_every_program())
		return gq_fail(
			error, -EINVAL,
			"%s would start the program without the shim, and so with no cap; write '%s gpuquota run [OPTION...] COMMAND' instead",
			sudo, sudo);
	return 0;
}

static bool shows_uncapped_gpus(const char *description)
{
	/* Where NVIDIA's runtime is the default, every container has it, and most have no GPU. */
	bool has_gpus = strstr(description, "\"Runtime\": \"nvidia") &&
			strstr(description, "\"NVIDIA_VISIBLE_DEVICES=");

	for (size_t i = 0; i < ARRAY_SIZE(gpu_signs); i++)
		has_gpus |= strstr(description, gpu_signs[i]) != NULL;
	return has_gpus && !strstr(description, GQ_TOKEN_MOUNT);
}

int guard_check_containers(char **argv, struct gq_error *error)
{
	struct argv query = { 0 };
	enum engine_action action = engine_query_build(argv, &query);
	struct gq_file output;
	int ret = 0;

	if (query.count && engine_call(&(struct engine){ .argv = argv },
				       (const char *const *)query.list, &output, false)) {
		if (shows_uncapped_gpus(output.data))
			ret = refusal(argv, 0, action, error);
		free(output.data);
	}
	argv_free(&query);
	return ret;
}
