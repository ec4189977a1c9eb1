/* SPDX-License-Identifier: MIT */
/* gpuquota set and unset edit keys of the policy. pin and unpin do the same for allowed_gpus. */
#include "core/policy/ini.h"
#include "ctl/cli/policy/change.h"
#include "ctl/cli/policy/save.h"

#define WHO_HELP "WHO is a user, a @group, default (every user), containers, gpu:LIST or global.\n"

static int set_main(int argc, char **argv)
{
	struct change change = { .verb = &verb_set };
	int status;

	change_option_next(&change, argc, argv, NULL);
	status = change_begin(&change, argc, argv, 1, argc);
	if (!status)
		status = change_set_all(&change, argv + optind);
	return save_change(&change, status);
}

const struct verb verb_set = {
	.name = "set",
	.summary = "set limits for a user, a group or everyone",
	.help = "Usage: gpuquota set WHO KEY=VALUE...\n"
		"\n"
		"Edits the policy, prints what has changed, and returns once that holds for\n"
		"running jobs. It warns of any rule that defeats the change. A job above a\n"
		"lowered limit keeps what it has, fails when it needs more, and is named. So is\n"
		"a waiting job that no longer fits, which is turned away after 30 s.\n" WHO_HELP
		"\n"
		"  user_mem, process_mem, group_mem  12G, 25% of all GPUs together, or max\n"
		"  the same with _per_gpu            a size, or 50% of each GPU\n"
		"  user_gpu_count                    how many GPUs at once\n"
		"  placement                         spread (most room first), or off\n"
		"  allowed_gpus                      2,3 or 1-7 or 2-, UUIDs, all or none\n"
		"  mode                              enforce, watch or off\n"
		"  idle_after                        when work counts as idle, such as 30min\n"
		"  idle_kill                         when idle work is ended: 12h, or never\n"
		"  idle_kill_when                    always, or needed (when memory is short)\n"
		"  owner, lend, fair_share, reclaim  for gpu:LIST\n"
		"  closed                            for gpu:LIST: why it takes no new work\n"
		"gpuquota.ini(5) has all keys.\n"
		"\n" CHANGE_HELP "\n"
		"Examples:\n"
		"  gpuquota set default user_mem_per_gpu=50% user_gpu_count=2\n"
		"  gpuquota set @phd user_mem=24G --dry-run\n",
	.main = set_main,
};

static int unset_main(int argc, char **argv)
{
	struct change change = { .verb = &verb_unset };
	int status;

	change_option_next(&change, argc, argv, NULL);
	status = change_begin(&change, argc, argv, 0, argc);
	change.edit.clear = optind == argc;
	while (!status && optind < argc)
		status = change_remove(&change, argv[optind++]);
	return save_change(&change, status);
}

const struct verb verb_unset = {
	.name = "unset",
	.summary = "remove keys or a section from the policy",
	.help = "Usage: gpuquota unset WHO [KEY...]\n"
		"\n"
		"Removes the keys, or with none the whole section. What a group or [default]\n"
		"says then applies; to lift a limit, set it to max instead.\n" WHO_HELP
		"\n" CHANGE_HELP "\n"
		"Example:\n"
		"  gpuquota unset alice user_mem\n",
	.main = unset_main,
};

static int pin_main(int argc, char **argv)
{
	struct change change = { .verb = &verb_pin };
	struct gq_text text = GQ_TEXT(GQ_INI_LINE_MAX + 2);
	int status;

	change_option_next(&change, argc, argv, NULL);
	status = change_begin(&change, argc, argv, 1, argc);
	/* The shell splits a list such as "2, 3" into words, so we join them again. */
	while (optind < argc)
		gq_text_add(&text, "%s%s", text.len ? " " : "", argv[optind++]);
	if (!status)
		status = change_set(&change, GQ_KEY_ALLOWED_GPUS, text.buf);
	return save_change(&change, status);
}

const struct verb verb_pin = {
	.name = "pin",
	.summary = "keep a user or a group to some GPUs",
	.help = "Usage: gpuquota pin WHO LIST\n"
		"\n"
		"Sets allowed_gpus. Programs that start from now on see only those GPUs; running\n"
		"ones keep what they have elsewhere, and get no more there.\n"
		"WHO is a user, a @group, containers or default. LIST has nvidia-smi's indices,\n"
		"ranges or UUIDs, or is all or none. A range such as 2- runs to the last GPU.\n"
		"\n" CHANGE_HELP "\n"
		"Example:\n"
		"  gpuquota pin alice 2,3\n",
	.main = pin_main,
};

static int unpin_main(int argc, char **argv)
{
	struct change change = { .verb = &verb_unpin };
	int status;

	change_option_next(&change, argc, argv, NULL);
	status = change_begin(&change, argc, argv, 0, 0);
	if (!status)
		status = change_remove(&change, gq_key_name(GQ_KEY_ALLOWED_GPUS));
	return save_change(&change, status);
}

const struct verb verb_unpin = {
	.name = "unpin",
	.summary = "take a pin away",
	.help = "Usage: gpuquota unpin WHO\n"
		"\n"
		"Removes allowed_gpus from WHO's section. A pin on their group or on default\n"
		"then applies; 'gpuquota pin WHO all' overrides that.\n"
		"\n" CHANGE_HELP "\n"
		"Example:\n"
		"  gpuquota unpin alice\n",
	.main = unpin_main,
};
