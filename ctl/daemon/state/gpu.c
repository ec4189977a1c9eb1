/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/gpu.h"

#include "core/policy/gpu_rules.h"
#include "core/types/jobid.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/numbers.h"
#include "ctl/daemon/state/user.h"

/* At most this much of what no process owns is taken to be the driver's own. */
#define RESERVED_MAX GQ_GIB

static struct gpu gpus[GQ_GPUS_MAX];
static unsigned int gpu_count;
static struct gq_inventory inventory;
static gq_gpu_mask lost_indices; /* at which NVML counts a lost GPU, even one never described */
static bool any_mig;             /* some GPU of the last sample is divided */

struct gpu *gpu_by_index(int index)
{
	for (unsigned int i = 0; i < gpu_count; i++)
		if (gpus[i].index == index)
			return &gpus[i];
	return NULL;
}

/* Gives @gpu the index @wanted if no other GPU has that, and otherwise the lowest free index. */
static void index_assign(struct gpu *gpu, int wanted)
{
	gpu->index = -1;
	for (int lowest = 0; wanted < 0 || gpu_by_index(wanted); lowest++)
		wanted = lowest;
	gpu->index = wanted;
}

static void gpu_describe(struct gpu *gpu, const struct gq_wire_device *device)
{
	gpu->ledger.capacity =
		min_u64(device->capacity, GQ_PROCESS_BYTES_MAX) ?: gpu->ledger.capacity;
	gq_text_copy(gpu->name, device->name, sizeof(gpu->name));
}

struct gpu *gpu_find(const struct gq_uuid *uuid)
{
	for (unsigned int i = 0; i < gpu_count; i++)
		if (gq_uuid_equal(&gpus[i].uuid, uuid))
			return &gpus[i];
	return NULL;
}

static struct gpu *gpu_find_or_add(const struct gq_wire_device *device)
{
	struct gpu *gpu = gpu_find(&device->uuid);

	if (gpu)
		return gpu;
	/* MIG instances come and go, so a full table reuses an entry that nobody refers to. */
	for (unsigned int i = 0; i < gpu_count; i++)
		if (!gpus[i].from_nvml && !gpus[i].refs)
			gpu = &gpus[i];
	if (gpu_count < GQ_GPUS_MAX)
		gpu = &gpus[gpu_count++];
	if (!gpu)
		return NULL;

	*gpu = (struct gpu){ .ledger.id = gpu - gpus, .uuid = device->uuid };
	gpu->used = gpu->last_used = gpu->utilization = SAMPLE_NO_FIGURE;
	index_assign(gpu, device->index);
	return gpu;
}

struct gpu *gpu_get(const struct gq_wire_device *device)
{
	struct gpu *gpu = gpu_find_or_add(device);

	if (!gpu)
		return NULL;
	/* NVML has no size for some integrated GPUs, and the roster has no names. */
	if (!gpu->ledger.capacity || (!gpu->from_nvml && !*gpu->name))
		gpu_describe(gpu, device);
	gpu->refs++;
	return gpu;
}

void gpu_put(struct gpu *gpu)
{
	gpu->refs--;
}

const struct gq_inventory *gpus_inventory(void)
{
	return &inventory;
}

bool gpu_is_instance(const struct gpu *gpu)
{
	return any_mig && !gpu->from_nvml && !gpu->lost;
}

/*
 * Where NVML does not give every card's size, the GPUs that programs have told us of count too.
 * Those are MIG instances if NVML hides the size of a divided card.
 */
void gpus_sum_memory(void)
{
	uint64_t by_nvml = 0, by_programs = 0;
	bool any_lost = false, instances_count = false;
	unsigned int sized = 0;

	for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
		any_lost |= gpu->lost;
		if (!gpu->from_nvml)
			continue;
		by_nvml += gpu->ledger.capacity;
		sized += gpu->ledger.capacity != 0;
		instances_count |= gpu->mig && !gpu->ledger.capacity;
	}
	if (sized && sized == inventory.count) {
		policy_see_memory(by_nvml, !any_lost);
		return;
	}
	for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
		if (!gpu->from_nvml && gpu->refs && (instances_count || !gpu_is_instance(gpu)))
			by_programs += gpu->ledger.capacity;
	/* Until more is known, the other cards are taken to be alike, as on most servers. */
	if (sized && !by_programs && !numbers_memory())
		by_nvml = by_nvml / sized * inventory.count;
	policy_see_memory(by_nvml + by_programs, false);
}

/* Nothing is ever put on a lost GPU, so its size only decides which jobs may wait for it. */
static struct gpu *stand_in_for(int index)
{
	static struct gpu stand_ins[GQ_GPUS_MAX];
	struct gpu *gpu = &stand_ins[index];

	*gpu = (struct gpu){ .ledger.id = GQ_GPUS_MAX - 1, .index = index, .lost = true };
	for (unsigned int i = 0; i < gpu_count; i++)
		if (gpus[i].ledger.capacity > gpu->ledger.capacity) {
			gpu->ledger.capacity = gpus[i].ledger.capacity;
			memcpy(gpu->name, gpus[i].name, sizeof(gpu->name));
		}
	return gpu;
}

struct gpu *gpu_for_queue(int index)
{
	struct gpu *gpu = gpu_by_index(index);

	if (gpu && (gpu_is_placeable(gpu) ||
		    (gpu->lost && !gpu->mig && gq_uuid_equal(&inventory.uuids[index], &gpu->uuid))))
		return gpu;
	return lost_indices & gq_gpu_bit(index) && !(gpu && gpu->mig) ? stand_in_for(index) : NULL;
}

const struct gq_setting *gpu_closed_by(const struct gpu *gpu)
{
	const struct gq_policy *policy = gpu_is_instance(gpu) ? NULL : policy_current();

	return gq_gpu_rules_of(policy, gpu->index, &gpu->uuid).closed;
}

bool gpus_are_missing_from_sample(void)
{
	for (unsigned int i = 0; i < gpu_count; i++)
		if (gpus[i].refs && !gpus[i].from_nvml && !any_mig)
			return true;
	return false;
}

struct gq_access gpu_access_for(const struct gpu *gpu, const struct gq_subject *subject,
				const struct gq_rights *rights, gq_gpu_mask in_use)
{
	return gq_access_of(&(struct gq_access_query){
		.policy = subject->policy,
		.identity = subject->identity,
		.rights = rights,
		.in_use = in_use,
		.index = gpu->index,
		.uuid = &gpu->uuid,
		.capacity = gpu->ledger.capacity,
		.unnumbered = gpu_is_instance(gpu),
	});
}

uint32_t gpu_barred_word(const struct gq_access *access)
{
	if (!gq_access_is_barred(access))
		return 0;
	return access->line | (access->rule == GQ_ACCESS_OWNED ? GQ_BARRED_BY_OWNER : 0);
}

void gpus_forget_sample(void)
{
	for (unsigned int i = 0; i < gpu_count; i++) {
		gpus[i].listed = gpus[i].computes = false;
		gpus[i].used = gpus[i].utilization = SAMPLE_NO_FIGURE;
	}
}

/* Takes over what NVML says of one GPU. Returns whether its size has changed. */
static bool gpu_update(const struct sample_gpu *seen)
{
	struct gpu *gpu = gpu_find_or_add(&seen->device);
	uint64_t old_capacity;

	if (!gpu)
		return false;
	old_capacity = gpu->ledger.capacity;
	gpu_describe(gpu, &seen->device);
	gpu->index = seen->device.index;
	gpu->from_nvml = true;
	gpu->lost = sample_gpu_is_lost(seen);
	gpu->computes = seen->computes;
	gpu->has_mps_server = false;
	gpu->compute_mode = seen->compute_mode;
	gpu->mig = seen->mig;
	gpu->listed = !seen->mig && !seen->fault;
	gpu->used = seen->used;
	gpu->driver_own = seen->driver_own;
	gpu->utilization = seen->utilization;
	return gpu->ledger.capacity != old_capacity;
}

bool gpus_update(const struct sample *sample)
{
	bool changed = inventory.count != sample->gpu_count, was_mig = any_mig;

	inventory.count = sample->gpu_count;
	any_mig = false;
	lost_indices = 0;
	gpus_forget_sample();
	for (unsigned int i = 0; i < gpu_count; i++) {
		gpus[i].lost |= gpus[i].from_nvml;
		gpus[i].from_nvml = false;
	}

	for (unsigned int i = 0; i < sample->gpu_count; i++) {
		const struct sample_gpu *seen = &sample->gpus[i];

		lost_indices |= sample_gpu_is_lost(seen) ? gq_gpu_bit((int)i) : 0;
		if (!seen->described) {
			struct gpu *known = gpu_find(&inventory.uuids[i]);

			if (known && !known->from_nvml)
				known->lost = sample_gpu_is_lost(seen);
			continue;
		}
		changed |=
			gpu_update(seen) || !gq_uuid_equal(&inventory.uuids[i], &seen->device.uuid);
		inventory.uuids[i] = seen->device.uuid;
		inventory.capacities[i] = min_u64(seen->device.capacity, GQ_PROCESS_BYTES_MAX);
		any_mig |= seen->mig;
	}

	/* NVML may have given away the index of a GPU that it does not know. */
	for (unsigned int i = 0; i < gpu_count; i++)
		if (!gpus[i].from_nvml)
			index_assign(&gpus[i], gpus[i].index);
	return changed || any_mig != was_mig;
}

/*
 * NVML reports the total and the per-process figures in separate calls. An allocation between the
 * two makes the difference too large, and we would then refuse requests that fit. So we accept a
 * new value only when two samples in a row agree. The first sample is accepted as it is, because
 * there is nothing to compare it with.
 */
void gpu_update_unowned(struct gpu *gpu, uint64_t charged)
{
	uint64_t unowned = sub_floor(gpu->used, charged);
	bool first = gpu->last_used == SAMPLE_NO_FIGURE;

	if (gpu->used == SAMPLE_NO_FIGURE)
		return;
	if (first || (gpu->used == gpu->last_used && unowned == gpu->last_unowned))
		gpu->ledger.unowned = unowned;
	gpu->ledger.unowned = min_u64(gpu->ledger.unowned, gpu->used);
	gpu->reserved = min_u64(gpu->ledger.unowned, first ? RESERVED_MAX : gpu->reserved);
	gpu->last_used = gpu->used;
	gpu->last_unowned = unowned;
}

unsigned int gpus_list(struct gpu *sorted[GQ_GPUS_MAX])
{
	for (unsigned int i = 0; i < gpu_count; i++) {
		unsigned int at = i;

		for (; at && sorted[at - 1]->index > gpus[i].index; at--)
			sorted[at] = sorted[at - 1];
		sorted[at] = &gpus[i];
	}
	return gpu_count;
}

struct gpu_claimant gpu_claimant(const struct gpu *gpu)
{
	struct gpu_claimant claimant = { "" };

	if (gpu->claim.job)
		gq_format(claimant.str, sizeof(claimant.str), "job %s of %s",
			  gq_job_name(gpu->claim.job).str, gpu->claim.user->name);
	return claimant;
}
