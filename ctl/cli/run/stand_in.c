/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/stand_in.h"

#include <errno.h>
#include <unistd.h>

#include "ctl/cli/common/args.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/container/guard.h"
#include "ctl/cli/container/stand_in_path.h"
#include "ctl/cli/container/watcher.h"
#include "ctl/cli/detach/process.h"

bool stand_in_is_called(const char *program)
{
	return is_listed(basename(program), ENGINE_PROGRAMS);
}

static bool is_remote_address(const char *text)
{
	return text && (strstr(text, "ssh://") || strstr(text, "tcp://"));
}

/* Where NVIDIA's runtime is the default, -e NVIDIA_VISIBLE_DEVICES alone passes GPUs in. */
static bool asks_for_gpus(const struct engine *engine)
{
	return engine->has_gpus ||
	       (engine->gpus.count && !is_listed(engine->gpus.list[0], " none void "));
}

/* Whether @engine is asked for a container with GPUs of this machine, which is in no job yet. */
static bool needs_job(const struct engine *engine)
{
	bool is_remote = is_remote_address(getenv("DOCKER_HOST")) ||
			 is_remote_address(getenv("CONTAINER_HOST"));

	for (size_t i = 0; i < engine->server_options.count; i++)
		is_remote |= is_remote_address(engine->server_options.list[i]);
	/* "gpuquota docker run" finds the stand-in too, and has put its label first. */
	return asks_for_gpus(engine) && !is_remote &&
	       !text_after(engine->argv[engine->after_run], "--label=" WATCHER_LABEL);
}

static bool is_run_that_needs_job(char **argv)
{
	struct engine engine = { 0 };
	bool needs = engine_action_of(argv) == ENGINE_RUN && !engine_parse(&engine, argv, NULL) &&
		     needs_job(&engine);

	engine_free(&engine);
	return needs;
}

static int job_run(char **argv)
{
	struct argv line = { 0 };
	int status;

	argv_add(&line, "gpuquota");
	argv_add(&line, "--quiet");
	argv_add_all(&line, argv, SIZE_MAX);
	status = verb_docker.main((int)line.count, line.list);
	argv_free(&line);
	return status;
}

int stand_in_main(char **argv)
{
	struct gq_error error;

	argv[0] = basename(argv[0]);
	if (stand_in_path_remove(argv[0]))
		return print_error(EXIT_RUN_FAILED, "cannot set PATH: %s", strerror(errno));
	if (is_run_that_needs_job(argv))
		return job_run(argv);
	if (guard_check_containers(argv, &error))
		return print_error(EXIT_RUN_FAILED, "%s", error.text);
	execvp(argv[0], argv);
	return command_fail(argv[0], errno);
}
