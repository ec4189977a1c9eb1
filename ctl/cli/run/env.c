/* SPDX-License-Identifier: MIT */
/* gpuquota env: print the shell's commands that set CUDA_VISIBLE_DEVICES for the caller. */
#include <stdlib.h>
#include <unistd.h>

#include "core/os/task_origin.h"
#include "core/protocol/messages.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/run/visible_devices.h"

/*
 * Prints the variable only if we have narrowed it. Otherwise its value is the user's own text,
 * which their shell must not evaluate.
 */
static int slurm_print(const struct caller_gpus *caller)
{
	const char *before = getenv(GQ_ENV_VISIBLE), *after;
	struct gq_error error;

	if (visible_apply_pin(caller, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	after = getenv(GQ_ENV_VISIBLE);
	if (after && after != before)
		printf("export " GQ_ENV_ORDER "=" GQ_ORDER "\nexport " GQ_ENV_VISIBLE "=%s\n",
		       after);
	return EXIT_SUCCESS;
}

static void none_open_warn(const struct caller_gpus *caller)
{
	struct gq_text text = GQ_TEXT(512);

	if (caller->pinned)
		gq_text_add(&text, " (allowed_gpus = %s)",
			    *caller->pin_text ? caller->pin_text : "none");
	if (*caller->none_open)
		gq_text_add(&text, ": %s", caller->none_open);
	print_error(0, GQ_MESSAGE_WARNING "no GPU is open to you now%s; see 'gpuquota status'",
		    text.buf);
}

static int env_main(int argc, char **argv)
{
	static const struct option options[] = { OPTIONS_END };
	struct caller_gpus caller = { .in_slurm = gq_in_slurm() };
	struct gq_text list = GQ_TEXT(GQ_VISIBLE_TEXT_SIZE);
	struct gq_error error;
	struct gq_site site;

	option_next(&verb_env, argc, argv, ":h", options);
	if (optind < argc)
		return print_usage_error(&verb_env, "unexpected argument '%s'", argv[optind]);
	if (site_find(&site, &error) ||
	    ((site.system || site.named) && visible_ask_daemon(&site, &caller, &error)))
		return print_error(EXIT_FAILURE, "%s", error.text);

	if (caller.in_slurm)
		return slurm_print(&caller);
	gq_visible_print(&caller.shown, caller.counted, caller.spread, &list);
	if (*caller.none_open || (caller.pinned && !list.len))
		none_open_warn(&caller);
	if (list.len)
		printf("export " GQ_ENV_ORDER "=" GQ_ORDER "\nexport " GQ_ENV_VISIBLE
		       "=%s\nexport " GQ_ENV_PINNED "=%s\n",
		       list.buf, list.buf);
	else if (gq_visible_is_pin())
		puts("unset " GQ_ENV_VISIBLE " " GQ_ENV_PINNED);
	return EXIT_SUCCESS;
}

const struct verb verb_env = {
	.name = "env",
	.summary = "print the shell's lines that choose your GPUs",
	.help = "Usage: gpuquota env\n"
		"\n"
		"Prints the export lines that show CUDA only the GPUs that you can use, and\n"
		"nothing if that is all of them. With the system daemon and its preload, every\n"
		"program gets them anyway, unless CUDA_VISIBLE_DEVICES is set already.\n"
		"In a Slurm job, it only narrows what Slurm gave.\n"
		"\n"
		"Example:\n"
		"  eval \"$(gpuquota env)\"\n",
	.main = env_main,
};
