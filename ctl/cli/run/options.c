/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/options.h"

#include <errno.h>
#include <stdlib.h>

#include "core/policy/keys.h"
#include "core/protocol/page.h"
#include "ctl/cli/detach/process.h"

/* The current time can be added to this without overflow. */
#define WAIT_FOREVER_MS (INT64_MAX / 2)

static int size_parse(struct run_options *options, const char *value, bool one_gpu)
{
	const char *option = one_gpu ? "--mem" : "--mem-per-gpu";
	struct gq_error error;
	struct gq_size size;

	if (run_options_book(options) && options->one_gpu != one_gpu)
		return print_usage_error(options->verb, "give --mem or --mem-per-gpu, not both");
	if (gq_size_parse(value, &size, &error))
		return print_usage_error(options->verb, "%s: %s", option, error.text);
	if (strchr(value, '%') && !size.ppm)
		return print_usage_error(options->verb, "%s: a percentage must be above 0", option);
	options->size = size.ppm ? GQ_UNLIMITED : size.bytes;
	options->ppm = size.ppm;
	options->has_mem = true;
	options->one_gpu = one_gpu && size.bytes != GQ_UNLIMITED;
	return 0;
}

static int count_parse(struct run_options *options, const char *value)
{
	options->count = gq_name_is_id(value) && strlen(value) < 4 ? strtoul(value, NULL, 10) : 0;
	if (!options->count || options->count > GQ_DEVICES_MAX)
		return print_usage_error(options->verb,
					 "--gpus takes how many, from 1 to %d; --on names them",
					 GQ_DEVICES_MAX);
	return 0;
}

static int option_apply(struct run_options *options, int option, const char *value)
{
	struct gq_error error;

	switch (option) {
	case 'm':
	case 'M':
		return size_parse(options, value, option == 'm');
	case 'g':
		return count_parse(options, value);
	case 'G':
		return print_usage_error(
			options->verb,
			"there is no --gpu here; --on names GPUs, and --gpus says how many");
	case 'o':
		options->has_on = true;
		if (gq_gpu_set_parse(value, &options->on, &error))
			return print_usage_error(options->verb, "--on: %s", error.text);
		return 0;
	case 'w':
		options->has_wait = true;
		options->wait_ms = WAIT_FOREVER_MS;
		if (value && gq_time_parse(value, &options->wait_ms, &error))
			return print_usage_error(options->verb, "--wait: %s", error.text);
		return 0;
	case 'S':
		options->no_shim = true;
		if (!options->for_container)
			return print_usage_error(options->verb, "--no-shim is for containers");
		return 0;
	case 'n':
		options->name = value;
		return 0;
	case 'l':
		options->log = value;
		if (!*value || !strcmp(value, "-"))
			return print_usage_error(options->verb, "--log needs the name of a file");
		return 0;
	default:
		options->detach |= option == 'd';
		options->borrow |= option == 'b';
		options->quiet |= option == 'q';
		return 0;
	}
}

/* "--wait 10min" would wait without end, and then run a command called "10min". */
static int loose_time_check(const struct verb *verb, const char *word)
{
	int digits = (int)strspn(word, "0123456789");
	int64_t ms;

	if (!gq_time_parse(word, &ms, NULL))
		return print_usage_error(verb, "write --wait=%s, with an equals sign", word);
	if (digits && (!word[digits] || !strcmp(word + digits, "m")))
		return print_usage_error(
			verb, "write a time as in --wait=%.*smin, with an equals sign and a unit",
			digits, word);
	return 0;
}

int run_options_parse(struct run_options *options, const struct verb *verb, bool for_container,
		      int argc, char **argv)
{
	static const struct option known[] = {
		{ "mem", required_argument, NULL, 'm' },
		{ "mem-per-gpu", required_argument, NULL, 'M' },
		{ "gpus", required_argument, NULL, 'g' },
		/* It names a GPU in other verbs, and getopt would take it for short of --gpus. */
		{ "gpu", optional_argument, NULL, 'G' },
		{ "on", required_argument, NULL, 'o' },
		{ "wait", optional_argument, NULL, 'w' },
		{ "borrow", no_argument, NULL, 'b' },
		{ "no-shim", no_argument, NULL, 'S' },
		{ "name", required_argument, NULL, 'n' },
		{ "detach", no_argument, NULL, 'd' },
		{ "log", required_argument, NULL, 'l' },
		{ "quiet", no_argument, NULL, 'q' },
		OPTIONS_END,
	};
	unsigned int named = 0;
	int option;

	*options = (struct run_options){ verb, for_container, .size = GQ_UNLIMITED, .wait_ms = -1 };
	while ((option = option_next(verb, argc, argv, "+:hqm:", known)) > 0)
		if (option_apply(options, option, optarg))
			return EXIT_USAGE;
	options->argv = argv + optind;
	if (optind == argc)
		return print_usage_error(verb, "run needs a command");
	if (!strcmp(argv[optind - 1], "--wait") && loose_time_check(verb, argv[optind]))
		return EXIT_USAGE;
	/* As with "all", an open range leaves the choice of one GPU to us. */
	if (!options->on.open)
		named = gq_gpu_mask_count(options->on.indices) + options->on.uuid_count;
	if (options->one_gpu && (options->count ?: named) > 1)
		return print_usage_error(verb,
					 "--mem is for one GPU; for several, give --mem-per-gpu");
	if (options->has_on && !options->on.all && !gq_gpu_set_names_any(&options->on))
		return print_usage_error(verb, "--on needs at least one GPU");
	if (options->log && !options->detach)
		return print_usage_error(
			verb,
			"--log needs --detach; without that, write '>FILE 2>&1' after the command");
	if (options->detach && is_main_process_of_unit())
		return print_usage_error(
			verb,
			"systemd would end the job when run returns; in a unit, write --wait in place of --detach");
	if (options->detach && !options->has_wait)
		options->wait_ms = WAIT_FOREVER_MS;
	/* A job without a size always finds room, so to wait can only mean to wait for whole GPUs.
	 */
	if (options->wait_ms >= 0 && !run_options_book(options) &&
	    (options->count || options->has_on || options->has_mem))
		options->ppm = GQ_WHOLE_PPM;
	return 0;
}

/* Narrows the candidates to the GPUs of --on. Naming a GPU that is not visible is an error. */
static int on_option_apply(struct run_options *options, const struct caller_gpus *caller,
			   struct gq_error *error)
{
	gq_gpu_mask named = gq_gpu_set_resolve(&options->on, &caller->inventory);
	gq_gpu_mask visible = options->candidates;
	struct gq_error cause;

	if (gq_gpu_set_check(&options->on, &caller->inventory, &cause))
		return gq_fail(error, -ENODEV, "--on: %s", cause.text);
	if (options->on.all || options->on.open)
		named &= visible & (caller->pinned ? caller->pin : named);
	if (caller->in_slurm && (named & ~caller->assigned))
		return gq_fail(error, -EPERM, "Slurm did not give this job the machine's GPU %d",
			       gq_gpu_mask_first(named & ~caller->assigned));
	if (named & ~visible)
		return gq_fail(error, -EPERM,
			       "GPU %d is not in " GQ_ENV_VISIBLE "=%.64s, which run only narrows",
			       gq_gpu_mask_first(named & ~visible), getenv(GQ_ENV_VISIBLE));
	if (!named)
		return gq_fail(error, -ENODEV, "--on: no such GPU is known");
	options->candidates = named;
	if (!options->count)
		options->count = options->one_gpu ? 1 : gq_gpu_mask_count(named);
	return 0;
}

int run_options_resolve(struct run_options *options, const struct caller_gpus *caller,
			struct gq_error *error)
{
	bool known = visible_read(caller, &options->candidates);
	int ret = options->has_on ? on_option_apply(options, caller, error) : 0;

	if (ret)
		return ret;
	/* On an unknown GPU, such as a MIG instance, the job has a cap and no booking. */
	if (!known)
		return 0;
	if (!options->count && run_options_book(options))
		options->count = 1;
	if (options->count && !options->has_on && !caller->in_slurm && !caller->in_job &&
	    gq_gpu_mask_count(options->candidates) < caller->inventory.count)
		gq_format(options->narrowed_by, sizeof(options->narrowed_by),
			  "; only " GQ_ENV_VISIBLE
			  "=%.64s is in question, so unset that to choose among all GPUs",
			  getenv(GQ_ENV_VISIBLE) ?: "");
	if (caller->in_slurm && options->count > gq_gpu_mask_count(caller->assigned))
		return gq_fail(error, -ENODEV, "that takes %u GPU%s, and Slurm gave this job %u",
			       options->count, options->count > 1 ? "s" : "",
			       gq_gpu_mask_count(caller->assigned));
	return 0;
}

struct gq_size run_options_cap(const struct run_options *options)
{
	uint64_t total = mul_ceil(options->size, options->count ?: 1);

	return (struct gq_size){ .bytes = min_u64(total > INT64_MAX ? GQ_UNLIMITED : total,
						  gq_job_cap()) };
}
