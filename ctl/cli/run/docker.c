/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/docker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/site/site.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/container/gpu_options.h"
#include "ctl/cli/container/guard.h"
#include "ctl/cli/container/sudo.h"
#include "ctl/cli/container/watcher.h"
#include "ctl/cli/detach/detach.h"
#include "ctl/cli/run/run.h"

struct container {
	struct keeper_container for_keeper;
	struct run_options options;
	struct engine engine;
	struct mounts mounts;
	struct caller_gpus caller;
	struct container_gpus gpus;
	struct argv argv; /* the engine's command line; it is completed once the job is placed */
	char token[17];
};

/*
 * Sets @gpus to those that the engine's options name, or to ALL_GPUS if they name none. Returns
 * -ENOTSUP, with no message, for what has no index, such as a MIG instance.
 */
static int engine_gpus_resolve(const struct container *container, gq_gpu_mask *gpus,
			       struct gq_error *error)
{
	const struct gq_inventory *inventory = &container->caller.inventory;
	const struct argv *names = &container->engine.gpus;
	struct gq_gpu_set set;
	struct gq_error cause;

	*gpus = names->count ? 0 : ALL_GPUS;
	for (size_t i = 0; i < names->count; i++) {
		if (gq_gpu_set_parse(names->list[i], &set, NULL) || set.open)
			return -ENOTSUP;
		if (gq_gpu_set_check(&set, inventory, &cause))
			return gq_fail(error, -ENODEV, "the GPUs given to %s: %s",
				       container->engine.argv[0], cause.text);
		*gpus |= set.all ? ALL_GPUS : gq_gpu_set_resolve(&set, inventory);
	}
	return 0;
}

/* Whether the user has left it to us which GPUs the container sees. */
static bool chooses_no_gpus(const struct engine *engine)
{
	for (size_t i = 0; i < engine->gpus.count; i++)
		if (strcmp(engine->gpus.list[i], "all") != 0)
			return false;
	return !engine->sets_visible_devices && (!getenv(GQ_ENV_VISIBLE) || gq_visible_is_pin());
}

/* Returns the GPUs of the caller's pin, less the lost ones. Without either, returns ALL_GPUS. */
static gq_gpu_mask spare_gpus(const struct caller_gpus *caller)
{
	gq_gpu_mask gpus = (caller->pin ?: ALL_GPUS) & caller->counted;

	return gq_gpu_mask_count(gpus) < caller->inventory.count ? gpus : ALL_GPUS;
}

/*
 * Decides what the container is shown unless its job is placed. @chosen are the GPUs that the
 * user's own choice and the pin leave.
 */
static void shown_choose(struct container *container, gq_gpu_mask chosen)
{
	const struct caller_gpus *caller = &container->caller;
	const char *choice = getenv(GQ_ENV_VISIBLE) ?: "";
	struct container_gpus *gpus = &container->gpus;

	if (chooses_no_gpus(&container->engine) && !caller->in_slurm && !caller->in_job) {
		gpus->shown = caller->shown;
		gpus->spare = spare_gpus(caller);
	} else if (!chosen) {
		gpus->other = text_after(choice, "MIG-") ? choice : "";
	} else if (chosen != ALL_GPUS) {
		gpus->shown = visible_order(caller, chosen);
	}
}

/* Narrows the candidates of @job, which are the caller's choice, to what the engine passes in. */
static int gpus_narrow(struct container *container, struct job *job, struct gq_error *error)
{
	const struct run_options *options = job->options;
	const struct caller_gpus *caller = &container->caller;
	/* A pin to no GPU hides none, so that the user is told why they get no context. */
	gq_gpu_mask given, own = options->candidates & (caller->pin ?: ALL_GPUS);
	int ret = engine_gpus_resolve(container, &given, error);

	/* The engine may be outside the cgroup with which Slurm hides GPUs from us. */
	container->gpus =
		(struct container_gpus){ .inventory = &caller->inventory,
					 .counted = caller->in_slurm ? 0 : caller->counted,
					 .given = ret ? 0 : given };
	if (ret == -ENOTSUP && options->count <= 1 && !options->has_on) {
		/* The daemon cannot place the job there, so it gets a cap and no booking. */
		job->gpu_count = 0;
		return 0;
	}
	if (ret == -ENOTSUP)
		return gq_fail(error, ret, "cannot choose among GPUs that NVML does not list");
	if (ret)
		return ret;
	if (given && own && (!(given & own) || (options->has_on && (own & ~given))))
		return gq_fail(error, -EPERM,
			       "the GPUs given to %s are not those that your pin, " GQ_ENV_VISIBLE
			       " or --on leave you; give it 'all' instead, and gpuquota chooses",
			       container->engine.argv[0]);
	if (options->count && container->engine.sets_visible_devices)
		return gq_fail(
			error, -EINVAL,
			"-e " GQ_ENV_VISIBLE
			" would override the GPUs that the job is given; name them with --on");

	shown_choose(container, given & own);
	job->candidates &= given;
	return 0;
}

/* Starts the engine's command line with all that is known before the job is placed. */
static int command_begin(struct container *container, const struct gq_site *site,
			 struct gq_error *error)
{
	struct mounts *mounts = &container->mounts;

	*mounts = (struct mounts){ .argv = &container->argv, .token = container->token };
	argv_add_all(mounts->argv, container->engine.argv, container->engine.after_run);
	mounts_add_token(mounts);
	/* The value is that of our environment, where a detached "run" sets it. */
	if (container->options.detach)
		argv_add(mounts->argv, "--env=" ENV_UNBUFFERED);
	if (container->options.no_shim)
		return 0;
	return mounts_add_shim(mounts, &container->engine, site, error);
}

static char **container_build_command(struct keeper_container *for_keeper, const char *placed,
				      const struct caller_gpus *now)
{
	struct container *container = container_of(for_keeper, struct container, for_keeper);
	struct container_gpus *gpus = &container->gpus;
	struct gq_gpu_set set;

	if (now && now->inventory.count) {
		gpus->inventory = &now->inventory;
		gpus->counted = now->in_slurm ? 0 : now->counted;
	}
	gpus->is_placed = *placed && !gq_gpu_set_parse(placed, &set, NULL);
	if (gpus->is_placed) {
		gpus->shown = gq_gpu_order_of(set.indices);
		gpus->other = NULL;
		gpus->spare = 0;
	}
	/* The engine can hand our environment on, in which the numbers are the host's. */
	if (gq_visible_is_pin())
		unsetenv(GQ_ENV_VISIBLE);
	unsetenv(GQ_ENV_PINNED);
	unsetenv(GQ_ENV_JOB_GPUS);
	gpu_options_add(&container->mounts, &container->engine, gpus);
	/* By now the keeper has put the cap of a percentage in our environment, where this finds
	 * it. */
	if (container->mounts.has_shim)
		mounts_add_variable(&container->mounts, GQ_ENV_JOB_MEM,
				    gq_size_exact(run_options_cap(&container->options)).str);
	argv_add_all(&container->argv, container->engine.argv + container->engine.after_run,
		     SIZE_MAX);
	return container->argv.list;
}

static int token_make(struct container *container, struct gq_error *error)
{
	uint64_t token = 0;

	while (!token)
		if (getrandom(&token, sizeof(token), 0) < 0)
			return gq_fail_errno(error, "cannot make the job's token");
	gq_format(container->token, sizeof(container->token), "%016" PRIx64, token);
	return 0;
}

static int container_run(struct container *container)
{
	struct run_options *options = &container->options;
	struct gq_error error;
	struct job job;
	int ret;

	engine_identify(&container->engine);
	if (sudo_adopt_user(&error))
		return print_error(EXIT_RUN_FAILED, "%s", error.text);
	/* The container's programs do not ask for a place, so we do, for all of them. */
	container->caller.takes_shown = chooses_no_gpus(&container->engine) && !options->count &&
					!options->has_on && !run_options_book(options);
	ret = run_prepare(&job, options, &container->caller, &error);
	if (ret)
		return run_print_failure(options, ret, &error);
	if (gpus_narrow(container, &job, &error) || token_make(container, &error) ||
	    command_begin(container, &job.site, &error))
		return print_error(EXIT_RUN_FAILED, "%s", error.text);
	job.container_token = container->token;
	return run_job(&job, &container->for_keeper, EXIT_RUN_FAILED);
}

static bool needs_terminal(const struct engine *engine)
{
	return engine->interactive && engine->tty && !engine->detaches;
}

static int container_main(int argc, char **argv)
{
	struct container container = {
		.for_keeper.watcher = { .engine = &container.engine, .token = container.token },
		.for_keeper.build_command = container_build_command,
	};
	const struct verb *verb = docker_verb_find(argc, argv);
	struct run_options *options = &container.options;
	struct gq_error error;
	int status;

	if (run_options_parse(options, verb, true, argc, argv))
		return EXIT_USAGE;
	if (engine_action_of(options->argv) != ENGINE_RUN &&
	    guard_check_command(options->argv, true, &error))
		return print_usage_error(verb, "%s", error.text);
	if (strcmp(options->argv[0], verb->name) != 0)
		return print_usage_error(verb, "unexpected argument '%s'", options->argv[0]);
	if (options->argv[1] &&
	    (!strcmp(options->argv[1], "--help") || !strcmp(options->argv[1], "-h")))
		return fputs(verb->help, stdout) < 0;
	if (engine_parse(&container.engine, options->argv, &error))
		status = print_usage_error(verb, "%s", error.text);
	else if (options->detach && needs_terminal(&container.engine))
		status = print_usage_error(verb, "a detached job has no terminal; leave out -it");
	else
		status = container_run(&container);
	engine_free(&container.engine);
	argv_free(&container.argv);
	return status;
}

/*
 * Whether @argument is -u, --user, --name, --log or --hosts, whose value may be "docker" too:
 * "gpuquota --user docker" shows the status of a user with that name.
 */
static bool takes_a_name(const char *argument)
{
	size_t len = strlen(argument);

	if (argument[0] == '-' && argument[1] != '-')
		return argument[len - 1] == 'u';
	return len > 2 && (!strncmp(argument, "--user", len) || !strncmp(argument, "--name", len) ||
			   !strncmp(argument, "--log", len) || !strncmp(argument, "--hosts", len));
}

const struct verb *docker_verb_find(int argc, char **argv)
{
	for (int i = 1; i < argc && (i == 1 || *argv[1] == '-'); i++) {
		if (takes_a_name(argv[i]))
			i++;
		else if (!strcmp(argv[i], verb_docker.name))
			return &verb_docker;
		else if (!strcmp(argv[i], verb_podman.name))
			return &verb_podman;
	}
	return NULL;
}

#define ENGINE_VERB(engine)                                                                               \
	{                                                                                                 \
		.name = (engine),                                                                         \
		.summary = "run a container as one job: gpuquota [OPTION...] " engine " run ...",         \
		.help = "Usage: gpuquota [OPTION...] " engine                                             \
			" run [ARGUMENT...] IMAGE [COMMAND...]\n"                                         \
			"\n"                                                                              \
			"Runs the container under the shim, as a job of yours that lasts as long as it\n" \
			"does. Your limits, pin and booking hold, whoever its processes run as.\n"        \
			"OPTION is any of those of 'gpuquota run', or:\n"                                 \
			"\n"                                                                              \
			"  --no-shim   for an image that cannot load it; the job is only measured\n"      \
			"\n"                                                                              \
			"Exit status: as for 'gpuquota run'.\n"                                           \
			"\n"                                                                              \
			"Example:\n"                                                                      \
			"  gpuquota --mem 8G --wait " engine " run --rm IMAGE python train.py\n",         \
		.main = container_main,                                                                   \
	}

const struct verb verb_docker = ENGINE_VERB("docker");
const struct verb verb_podman = ENGINE_VERB("podman");
