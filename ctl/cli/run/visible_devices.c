/* SPDX-License-Identifier: MIT */
/*
 * In a Slurm job, Slurm sets the variable and we only narrow it. A cgroup may hide GPUs there, so
 * that CUDA's device 0 is the machine's GPU 1. In any job the numbers in the variable are therefore
 * read as CUDA's. Outside a job a person has typed them, who had nvidia-smi's numbers in mind.
 */
#include "ctl/cli/run/visible_devices.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "core/os/task_origin.h"
#include "core/policy/ini.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/device_files.h"
#include "ctl/cli/common/json.h"

/* The caller whom visible_set() writes for. It is global, as the environment is. */
static struct caller_gpus latest_caller;

/*
 * Returns the index of the GPU that an entry of the variable names, or -1. CUDA accepts any
 * beginning of a UUID that only one GPU has.
 */
static int entry_index(const char *entry, const struct caller_gpus *caller)
{
	const struct gq_inventory *inventory = &caller->inventory;
	char uuid[GQ_UUID_TEXT_SIZE];
	int found = -1;

	entry += *entry == '+';
	if (*entry >= '0' && *entry <= '9') {
		found = (int)min_u64(strtoul(entry, NULL, 10), GQ_GPUS_MAX);
		if (caller->in_slurm || caller->in_job)
			return gq_visible_index(caller->counted, found);
		return found < (int)(inventory->count ?: GQ_GPUS_MAX) ? found : -1;
	}
	for (unsigned int i = 0; strlen(entry) > 4 && i < inventory->count; i++) {
		if (strncasecmp(gq_uuid_format(&inventory->uuids[i], uuid), entry, strlen(entry)) !=
		    0)
			continue;
		if (found >= 0)
			return -1;
		found = (int)i;
	}
	return found;
}

/*
 * Returns the GPUs that @choice, a value of the variable, names. As in CUDA, the list ends at the
 * first entry that names no GPU. Unless @kept is NULL, it gets the chosen GPUs that
 * are in @among, in the user's order.
 */
static gq_gpu_mask choice_parse(const char *choice, const struct caller_gpus *caller,
				gq_gpu_mask among, struct gq_gpu_order *kept)
{
	char entries[GQ_SET_TEXT_SIZE], *rest = entries;
	gq_gpu_mask chosen = 0;
	int index;

	gq_format(entries, sizeof(entries), "%s", choice);
	while (rest && (index = entry_index(gq_ini_trim(strsep(&rest, ",")), caller)) >= 0) {
		if (kept)
			gq_gpu_order_add(kept, gq_gpu_bit(index) & among, GQ_GPUS_MAX);
		chosen |= gq_gpu_bit(index);
	}
	return chosen;
}

/*
 * Without NVML no GPU is known to be reachable. Then no number in the variable is understood, and
 * the variable is left as it is.
 */
static gq_gpu_mask reachable_find(const struct gq_inventory *inventory)
{
	gq_gpu_mask gpus = 0;
	struct device_files files;

	device_files_list(&files, NULL);
	for (const struct device_file *gpu = files.list; gpu < files.list + files.count; gpu++)
		for (unsigned int i = 0; !gpu->denied && i < inventory->count; i++)
			if (gq_uuid_equal(&gpu->uuid, &inventory->uuids[i]))
				gpus |= gq_gpu_bit((int)i);
	return gpus;
}

/*
 * The daemon knows no @assigned GPUs if the Prolog has failed. Then only the variable tells what
 * Slurm gave.
 */
static void slurm_gpus_find(struct caller_gpus *caller, gq_gpu_mask assigned)
{
	caller->counted &= reachable_find(&caller->inventory);
	caller->assigned = assigned ?: choice_parse(getenv(GQ_ENV_VISIBLE) ?: "", caller, 0, NULL);
	caller->assigned &= caller->counted;
	/* This variable comes from the login shell, and may equal Slurm's choice by chance. */
	unsetenv(GQ_ENV_PINNED);
}

/* A daemon of release 0.1.0 knows only the pin. */
static void shown_read(const json_t *reply, struct caller_gpus *caller)
{
	const json_t *shown = json_object_get(reply, "shown"), *index;
	size_t i;

	caller->shown = gq_gpu_order_of(shown ? 0 : caller->pin);
	json_array_foreach(shown, i, index)
		gq_gpu_order_add(&caller->shown, gq_gpu_bit((int)json_integer_value(index)),
				 GQ_GPUS_MAX);
	gq_text_copy(caller->none_open, field_text(reply, "none_open") ?: "",
		     sizeof(caller->none_open));
	caller->spread = json_is_true(json_object_get(reply, "spread"));
	caller->in_job = json_is_true(json_object_get(reply, "in_job"));
	caller->counted = field_mask(reply, "counted") ?: ~(gq_gpu_mask)0;
}

int visible_ask_daemon(const struct gq_site *site, struct caller_gpus *caller,
		       struct gq_error *error)
{
	json_auto_t *reply = NULL;
	json_t *request = json_pack("{sssb}", "verb", "gpus", "take", caller->takes_shown);
	int ret = daemon_try(site, request, true, &reply, error);
	struct gq_text list = gq_text_on(caller->pin_text, sizeof(caller->pin_text));

	if (ret)
		return ret;
	daemon_read_gpus(reply, &caller->inventory);
	caller->nvml_starts = field_is(reply, "nvml", "starting");
	caller->nvml_hangs = field_is(reply, "nvml", "hung") && !caller->inventory.count;
	caller->pinned = json_is_array(json_object_get(reply, "pin"));
	caller->pin = field_mask(reply, "pin");
	gq_gpu_mask_print(caller->pin, false, &list);
	shown_read(reply, caller);
	caller->in_slurm = gq_in_slurm();
	if (caller->in_slurm)
		slurm_gpus_find(caller, field_mask(reply, "slurm_gpus"));
	latest_caller = *caller;
	return 0;
}

bool visible_read(const struct caller_gpus *caller, gq_gpu_mask *gpus)
{
	const char *choice = gq_visible_is_pin() ? NULL : getenv(GQ_ENV_VISIBLE);

	*gpus = choice ? choice_parse(choice, caller, 0, NULL) : ~(gq_gpu_mask)0;
	if (caller->in_slurm)
		*gpus &= caller->assigned;
	return !choice || *gpus || (strncmp(choice, "MIG-", 4) != 0 && caller->inventory.count);
}

struct gq_gpu_order visible_order(const struct caller_gpus *caller, gq_gpu_mask gpus)
{
	struct gq_gpu_order order = { 0 };

	choice_parse(gq_visible_is_pin() ? "" : getenv(GQ_ENV_VISIBLE) ?: "", caller, gpus, &order);
	gq_gpu_order_add(&order, gpus, GQ_GPUS_MAX);
	return order;
}

/*
 * Sets the variable to @order. A GPU that CUDA does not count has no number, and any number that we
 * gave would be another GPU's. Returns 0, or -1 and errno.
 */
static int order_export(const struct gq_gpu_order *order, const struct caller_gpus *caller,
			bool provisional)
{
	struct gq_text list = GQ_TEXT(GQ_GPUS_MAX * GQ_UUID_TEXT_SIZE + 1);
	bool by_uuid = caller->inventory.count && gq_gpu_order_mask(order) & ~caller->counted;
	char uuid[GQ_UUID_TEXT_SIZE];

	for (unsigned int i = 0; by_uuid && i < order->count; i++)
		gq_text_add(&list, "%s%s", i ? "," : "",
			    gq_uuid_format(&caller->inventory.uuids[order->gpus[i]], uuid));
	if (!by_uuid)
		gq_visible_print(order, caller->counted ?: ~(gq_gpu_mask)0, provisional, &list);
	if (setenv(GQ_ENV_VISIBLE, list.buf, true) || setenv(GQ_ENV_ORDER, GQ_ORDER, true))
		return -1;
	return unsetenv(GQ_ENV_PINNED);
}

/* Sets the variable @name to the value of CUDA_VISIBLE_DEVICES. Returns 0, or -1 and errno. */
static int visible_copy_to(const char *name)
{
	return setenv(name, getenv(GQ_ENV_VISIBLE) ?: "", true);
}

int visible_set(const char *list)
{
	struct gq_gpu_order order = { 0 };
	char *end;

	for (const char *at = list; *at; at = end + (*end == ','))
		gq_gpu_order_add(&order, gq_gpu_bit((int)strtoul(at, &end, 10)), GQ_GPUS_MAX);
	if (order_export(&order, &latest_caller, false))
		return -1;
	return visible_copy_to(GQ_ENV_JOB_GPUS);
}

static int kept_export(const struct gq_gpu_order *kept, const struct caller_gpus *caller,
		       struct gq_error *error)
{
	return order_export(kept, caller, false) ?
		       gq_fail_errno(error, "cannot set the environment") :
		       0;
}

static int choice_narrow(const char *choice, const struct caller_gpus *caller,
			 struct gq_error *error)
{
	struct gq_gpu_order kept = { 0 };

	/* Leave alone a choice that hides all GPUs, or that names something we do not know. */
	if (!choice_parse(choice, caller, caller->pin, &kept))
		return 0;
	if (!kept.count)
		return gq_fail(error, -EPERM,
			       GQ_ENV_VISIBLE
			       "=%.128s has none of the GPUs that you may use (%s); unset it",
			       choice, *caller->pin_text ? caller->pin_text : "none");
	return kept_export(&kept, caller, error);
}

/* Narrows the variable to the GPUs that Slurm gave and the pin allows, unless it is within them. */
static int slurm_narrow(const struct caller_gpus *caller, struct gq_error *error)
{
	gq_gpu_mask allowed = caller->assigned & (caller->pinned ? caller->pin : caller->assigned);
	const char *choice = getenv(GQ_ENV_VISIBLE);
	struct gq_gpu_order kept = { 0 };
	gq_gpu_mask chosen =
		choice ? choice_parse(choice, caller, allowed, &kept) : caller->assigned;

	if (choice && !(chosen & ~allowed))
		return 0;
	if (!choice && !caller->counted)
		return 0;
	if (chosen && !(chosen & caller->assigned))
		return gq_fail(error, -EPERM,
			       GQ_ENV_VISIBLE
			       "=%.128s has none of the GPUs that Slurm gave this job",
			       choice);
	if (chosen && !(chosen & allowed))
		return gq_fail(error, -EPERM,
			       "Slurm gave this job none of the GPUs that you may use (%s)",
			       *caller->pin_text ? caller->pin_text : "none");
	if (!choice)
		kept = gq_gpu_order_of(allowed);
	return kept_export(&kept, caller, error);
}

int visible_apply_pin(const struct caller_gpus *caller, struct gq_error *error)
{
	if (caller->in_slurm)
		return slurm_narrow(caller, error);
	if (gq_visible_is_pin()) {
		unsetenv(GQ_ENV_VISIBLE);
		unsetenv(GQ_ENV_PINNED);
	}
	if (getenv(GQ_ENV_VISIBLE))
		return caller->pinned ? choice_narrow(getenv(GQ_ENV_VISIBLE), caller, error) : 0;
	if (caller->shown.count && (order_export(&caller->shown, caller, caller->spread) ||
				    visible_copy_to(GQ_ENV_PINNED)))
		return gq_fail_errno(error, "cannot set the environment");
	return 0;
}
