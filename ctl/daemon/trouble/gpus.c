/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/trouble/gpus.h"

#include "core/os/nvml_api.h"
#include "core/policy/gpu_rules.h"
#include "core/protocol/messages.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/nvml/warnings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/gpu.h"
#include "ctl/daemon/trouble/trouble.h"

/*
 * An idle machine is sampled once in so many of the policy's poll periods: while a trouble is
 * there, and otherwise if a notify program would hear of one. NVML is closed in between.
 */
#define POLLS_IN_TROUBLE 10
#define POLLS_IDLE 30

#define FIX_LOST "when the GPU is back, run 'gpuquota reload'"
#define FIX_NVML "if nvidia-smi works, let the daemon's user load NVML and open /dev/nvidia*"
#define FIX_CARD "to go on without that card, run 'gpuquota set gpu:NUMBER closed=REASON'"

/* The last sample that succeeded, without its processes. */
static struct {
	bool taken;
	unsigned int count;
	struct sample_gpu gpus[GQ_GPUS_MAX];
	struct trouble *troubles[GQ_GPUS_MAX]; /* of the GPU at each index, or NULL */
} last;

static bool is_nameless(const struct gq_uuid *uuid)
{
	return gq_uuid_equal(uuid, &(struct gq_uuid){ 0 });
}

/* Returns the index at which the last sample has the GPU of @trouble, or -1. */
static int index_of(const struct trouble *trouble)
{
	for (unsigned int i = 0; i < last.count; i++)
		if (last.troubles[i] == trouble)
			return (int)i;
	return -1;
}

static struct trouble *find_by_uuid(const struct gq_uuid *uuid)
{
	struct trouble *trouble;

	list_for_each(trouble, &troubles, node)
		if (trouble->cause == TROUBLE_GPU && gq_uuid_equal(&trouble->uuid, uuid))
			break;
	return trouble;
}

/*
 * Finds the trouble of the GPU at @index, for which no trouble has NVML's UUID. NVML may not give
 * the UUID of a lost GPU. Such a GPU is the one that last had its index, here or before a restart.
 */
static struct trouble *find_or_add(int index)
{
	const struct gq_uuid *earlier = &gpus_inventory()->uuids[index];
	bool described = last.gpus[index].described;
	struct trouble *trouble = described || is_nameless(earlier) ? NULL : find_by_uuid(earlier);

	if (trouble && index_of(trouble) < 0)
		return trouble;
	list_for_each(trouble, &troubles, node)
		if (trouble->cause == TROUBLE_GPU && trouble->gpu == index &&
		    index_of(trouble) < 0 && (!described || is_nameless(&trouble->uuid)))
			return trouble;
	return trouble_add(TROUBLE_GPU);
}

void gpu_troubles_take_sample(const struct sample *sample)
{
	last.taken = true;
	last.count = sample->gpu_count;
	for (unsigned int i = 0; i < last.count; i++) {
		const struct sample_gpu *gpu = &sample->gpus[i];

		last.gpus[i] = *gpu;
		last.troubles[i] = gpu->described ? find_by_uuid(&gpu->device.uuid) : NULL;
	}
	for (int i = 0; i < (int)last.count; i++) {
		const struct sample_gpu *gpu = &last.gpus[i];
		struct trouble *trouble = last.troubles[i] ?: find_or_add(i);

		last.troubles[i] = trouble;
		if (!trouble)
			continue;
		trouble->gpu = i;
		if (gpu->described)
			trouble->uuid = gpu->device.uuid;
		/* A user's daemon may be shown other GPUs at each start, as inside Slurm's jobs. */
		trouble->expected = settings_are_the_systems();
	}
}

static bool is_closed(const struct trouble *trouble)
{
	return gq_gpu_rules_of(policy_current(), trouble->gpu, &trouble->uuid).closed;
}

static void missing_review(struct trouble *trouble)
{
	char uuid[GQ_UUID_TEXT_SIZE], name[GQ_UUID_TEXT_SIZE + 32];
	bool seen = gpu_find(&trouble->uuid);

	if (!seen && !trouble->expected && trouble->state == TROUBLE_ABSENT)
		return;
	if (is_nameless(&trouble->uuid))
		gq_format(name, sizeof(name), "the card that was GPU %d", trouble->gpu);
	else
		gq_format(name, sizeof(name), "%s", gq_uuid_format(&trouble->uuid, uuid));
	trouble_raise(trouble, FIX_LOST,
		      "NVML no longer lists %s" GQ_MESSAGE_LOST
		      "see 'sudo dmesg | grep NVRM', or if it was taken out on purpose, %s"
		      "run 'gpuquota reload'%s",
		      name, seen ? "restart gpuquotad and " : "",
		      settings.serves_all ? " as root" : "");
}

static void gpu_review(struct trouble *trouble)
{
	int index = index_of(trouble);
	const struct sample_gpu *gpu = index < 0 ? NULL : &last.gpus[index];

	if (gpu && !sample_gpu_is_lost(gpu))
		trouble_clear(trouble, "GPU %d is back", index);
	else if (is_closed(trouble))
		trouble_clear(trouble, "GPU %d is still lost, but has been closed", trouble->gpu);
	else if (gpu)
		trouble_raise(trouble, FIX_LOST, "%s", nvml_fault_text(gpu, index).text);
	else
		missing_review(trouble);
}

/* What a GPU cannot tell, or what a user may not ask of it, is no failure and will not change. */
static bool gpu_fails_nvml(unsigned int index)
{
	const struct sample_gpu *gpu = &last.gpus[index];

	return gpu->fault > 0 && !sample_gpu_is_lost(gpu) &&
	       gpu->fault != NVML_ERROR_NOT_SUPPORTED &&
	       (gpu->fault != NVML_ERROR_NO_PERMISSION || settings_are_the_systems()) &&
	       !(last.troubles[index] && is_closed(last.troubles[index]));
}

static void nvml_review(struct trouble *trouble)
{
	bool some_fault = false;

	if (sampler_failure()) {
		trouble_raise(trouble, FIX_NVML, "%s", sampler_failure());
		return;
	}
	for (unsigned int i = 0; i < last.count; i++) {
		some_fault |=
			last.gpus[i].fault > 0 && last.gpus[i].fault != NVML_ERROR_NOT_SUPPORTED;
		if (!gpu_fails_nvml(i))
			continue;
		trouble_raise(trouble, FIX_CARD, "%s", nvml_fault_text(&last.gpus[i], (int)i).text);
		return;
	}
	trouble_clear(trouble,
		      some_fault ? "NVML works for the GPUs that take work" : "NVML works again");
}

void gpu_troubles_review(void)
{
	struct trouble *trouble =
		sampler_failure() || last.taken ? trouble_get(TROUBLE_NVML) : NULL;

	if (trouble)
		nvml_review(trouble);
	list_for_each(trouble, &troubles, node)
		if (trouble->cause == TROUBLE_GPU && last.taken)
			gpu_review(trouble);
}

bool gpu_troubles_are_present(void)
{
	const struct trouble *trouble;

	list_for_each(trouble, &troubles, node)
		if ((trouble->cause == TROUBLE_GPU || trouble->cause == TROUBLE_NVML) &&
		    trouble->state == TROUBLE_PRESENT)
			return true;
	return false;
}

void gpu_troubles_tick(void)
{
	int64_t polls = gq_policy_path(policy_current(), GQ_KEY_NOTIFY) ? POLLS_IDLE : 0;

	if (gpu_troubles_are_present())
		polls = POLLS_IN_TROUBLE;
	if (polls && sampler_age_ms() / polls >= sampler_period_ms() && sampler_is_resting())
		sampler_request(0);
}

void gpu_troubles_confirm(void)
{
	struct trouble *trouble;

	list_for_each(trouble, &troubles, node) {
		if (trouble->cause != TROUBLE_GPU || !last.taken || index_of(trouble) >= 0 ||
		    gpu_find(&trouble->uuid))
			continue;
		trouble->expected = false;
		trouble_clear(
			trouble,
			"the card that was GPU %d is still missing, and a reload has confirmed that",
			trouble->gpu);
	}
}
