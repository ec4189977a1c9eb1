/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/why/snapshot.h"

#include <string.h>

#include "core/os/clock.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/state/desktop.h"
#include "ctl/daemon/state/gpu_health.h"

static uint64_t gpu_max(const struct gpu *gpu)
{
	return sub_floor(gpu->ledger.capacity, gpu->reserved);
}

struct gq_room snapshot_gpu_room(const struct process *asker, const struct gpu *gpu)
{
	uint64_t max = gpu_max(gpu);
	uint64_t used = survey_of(asker, &machine, &gpu->ledger).current +
			sub_floor(gpu->ledger.unowned, gpu->reserved);

	return (struct gq_room){
		.account = &machine,
		.limit = { .max = max, .scope = GQ_SCOPE_GPU, .per_gpu = true },
		.used = used,
		.left = sub_floor(max, used),
	};
}

/* Whether the process @ledger is in @job. Jobs nest, so @job need not be its innermost job. */
static bool is_in_job(const struct gq_process *ledger, const struct job *job)
{
	for (size_t i = 0; job && i < ledger->member_count; i++)
		if (ledger->members[i].account == &job->account)
			return true;
	return false;
}

/* Whether the user of @process would still be on @gpu once the process and its job had left. */
static bool user_stays_on(const struct process *process, const struct gpu *gpu)
{
	struct largest_holders largest =
		survey_largest_holders(process, &process->user->account, &gpu->ledger);
	const struct job *job;

	for (size_t i = 0; i < largest.listed_count; i++) {
		const struct process *other = largest.listed[i].process;

		if (gpu_access_works_on(other, gpu) && !is_in_job(&process->ledger, other->job))
			return true;
	}
	list_for_each(job, &jobs, node)
		if (job_person(job) == process->user && !is_in_job(&process->ledger, job) &&
		    job_gpus_occupied(job) & gq_gpu_bit(gpu->index))
			return true;
	return false;
}

/*
 * Whether to advise @process to leave @from for @gpu. gq_access_of() says whether they may. We also
 * pass over a GPU that is claimed or only lent to them, because they would soon have to leave it.
 */
static bool is_worth_moving_to(const struct process *process, const struct gpu *gpu,
			       const struct gpu *from)
{
	const struct user *user = process->user;
	gq_gpu_mask in_use = 0;
	struct gq_access access;

	if (!gpu_is_placeable(gpu) || gpu->claim.job || gpu_health_for(gpu, user) != GPU_FINE)
		return false;
	/* Finding the GPUs in use visits all of the user's processes, so skip it if we can. */
	if (user->rights.gpu_count != GQ_UNLIMITED)
		in_use = gpu_access_in_use_for(process);
	access = gpu_access_of(user, gpu, in_use);
	if (access.rule == GQ_ACCESS_TOO_MANY && from && !user_stays_on(process, from))
		access = gpu_access_of(user, gpu, in_use & ~gq_gpu_bit(from->index));
	return access.rule == GQ_ACCESS_OPEN && !access.guest;
}

/* Returns what the limit @max of @account leaves on @gpu, once @freed bytes have been given up. */
static uint64_t account_room(const struct process *asker, const struct gq_account *account,
			     uint64_t max, const struct gq_gpu *gpu, uint64_t freed)
{
	const struct gq_booking *own = asker->ledger.booking;
	struct survey survey;

	if (max == GQ_UNLIMITED)
		return max;
	survey = survey_of(asker, account, gpu);
	if (gq_account_has_booking(account, own))
		freed += gq_booking_unused(own, gpu, gq_account_current);
	return sub_floor(add_ceil(max, freed), survey.current + survey.unused);
}

uint64_t snapshot_room_after_move(const struct process *process, const struct gpu *from,
				  const struct gpu *to)
{
	const struct gq_process *ledger = &process->ledger;
	uint64_t freed = from ? gq_process_current(ledger, &from->ledger) : 0, room;

	/* Slurm alone decides which GPUs a Slurm job gets. */
	if (job_slurm_id(process->job) || !is_worth_moving_to(process, to, from))
		return 0;
	room = sub_floor(snapshot_gpu_room(process, to).left,
			 survey_of(process, &machine, &to->ledger).unused);
	for (size_t i = 0; i < ledger->member_count && !ledger->unenforced; i++) {
		const struct gq_account *account = ledger->members[i].account;
		uint64_t there = gq_quota_on_gpu(&account->quota, to->ledger.capacity).max;

		room = min_u64(room, account_room(process, account, there, &to->ledger, 0));
		room = min_u64(room, account_room(process, account, account->quota.total.max,
						  GQ_ALL_GPUS, freed));
	}
	return room;
}

uint64_t snapshot_max_on(const struct gq_process *ledger, const struct gpu *gpu)
{
	uint64_t max = gpu_max(gpu);

	for (size_t i = 0; i < ledger->member_count && !ledger->unenforced; i++) {
		const struct gq_account *account = ledger->members[i].account;

		max = min_u64(max, account->quota.total.max);
		max = min_u64(max, gq_account_limit(account, ledger, &gpu->ledger).max);
	}
	return max;
}

/* Whether @a and @b could be ranks: they have the same parent, or one has started the other. */
static bool are_related(const struct process *a, const struct process *b)
{
	return a->activity.launcher == b->activity.launcher ||
	       a->activity.launcher == b->task.pid || b->activity.launcher == a->task.pid;
}

/*
 * Whether @other was started with @process, as one of its ranks or workers. Equal launch numbers
 * are not enough, because the number can come from MASTER_PORT, and many scripts always use one
 * port.
 */
static bool share_launch(const struct process *process, const struct process *other)
{
	return PROGRAM_FIELD(process, launch) &&
	       PROGRAM_FIELD(other, launch) == PROGRAM_FIELD(process, launch) &&
	       other->user == process->user && are_related(process, other);
}

/* Returns the ordinal by which @process knows @gpu, or -1. */
static int device_of(const struct process *process, const struct gq_gpu *gpu)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (process->ledger.usages[i].gpu == gpu)
			return (int)i;
	return -1;
}

static bool is_stray_on(const struct process *process, const struct gq_gpu *gpu)
{
	int device = device_of(process, gpu);

	return device >= 0 && activity_is_stray(process, device);
}

static struct snapshot_holder holder_of(struct process *process, const struct gq_gpu *gpu)
{
	const struct activity *activity = &process->activity;
	struct snapshot_holder holder = {
		.user = process->user,
		.bytes = gq_process_current(&process->ledger, gpu),
		.idle_ms = activity_idle_ms(process),
		.stopped_ms = activity->stopped_at ? gq_now_ms() - activity->stopped_at + 1 : 0,
		.pid = process->task.pid,
		.start = process->task.start,
		.framework = PROGRAM_FIELD(process, framework),
		.allocator = PROGRAM_FIELD(process, allocator),
		.stray = is_stray_on(process, gpu),
		.job = job_name(process->job),
	};

	holder.elsewhere = gq_process_current(&process->ledger, GQ_ALL_GPUS) > holder.bytes;
	holder.orphan = holder.idle_ms && activity->abandoned_at;
	holder.spared = holder.bytes && process_is_spared(process);
	holder.survivor_count = min_u64(process->leftover.survivor_count, SNAPSHOT_SURVIVORS);
	for (size_t i = 0; i < holder.survivor_count; i++)
		holder.survivors[i] = process->leftover.survivors[i];
	/* The last record of a process is made just before it counts as dead. */
	holder.dead = process->dead || holder.survivor_count;
	memcpy(holder.command, process->command, sizeof(holder.command));
	return holder;
}

static void holders_take(struct snapshot *snapshot, const struct process *process,
			 const struct gq_gpu *gpu, bool refresh)
{
	struct largest_holders largest =
		survey_largest_holders(process, snapshot->failure.room.account, gpu);

	snapshot->holder_count = largest.listed_count;
	snapshot->unlisted = largest.unlisted;
	for (size_t i = 0; i < snapshot->holder_count; i++) {
		struct snapshot_holder *holder = &snapshot->holders[i];
		struct process *other = largest.listed[i].process;

		if (refresh)
			survey_refresh(process, other);
		*holder = holder_of(other, gpu);
		/* The process may allocate meanwhile, so keep the figure that we sorted by. */
		holder->bytes = largest.listed[i].bytes;
		holder->same_job =
			is_in_job(&process->ledger, other->job) || share_launch(process, other);
		holder->other_container = other->user->identity.user.id == GQ_CONTAINERS_ID &&
					  strcmp(other->container, process->container) != 0;
	}
}

/*
 * Returns the sum of the peaks on @gpu of @process and the rest of its job or launch. Where the
 * rest would have to be sought among many processes, @process counts alone.
 */
static uint64_t launch_peak(const struct process *process, const struct gq_gpu *gpu)
{
	const struct gq_account *account = &process->ledger.self;
	const struct gq_member *member;
	uint64_t peak = 0;

	if (process->job)
		account = &process->job->account;
	else if (PROGRAM_FIELD(process, launch))
		account = &process->user->account;
	if (account->member_count > GQ_MANY_PROCESSES)
		account = &process->ledger.self;
	list_for_each(member, &account->members, node) {
		const struct process *other = process_of_member(member);
		int device = device_of(other, gpu);
		bool counts = process->job || other == process || share_launch(process, other);

		if (counts && device >= 0 && !activity_is_stray(other, device))
			peak += process_peak(other, device);
	}
	return peak;
}

static struct snapshot_gpu gpu_take(const struct process *process, const struct gpu *gpu,
				    const struct gpu *failed)
{
	/* Room matters only after a failure, and finding it visits every process. */
	bool skip_room = failed ? gpu == failed : processes_are_many();

	return (struct snapshot_gpu){
		.index = gpu->index,
		.capacity = gpu->ledger.capacity,
		.max = snapshot_max_on(&process->ledger, gpu),
		.room = skip_room ? 0 : snapshot_room_after_move(process, failed, gpu),
		.current = gq_process_current(&process->ledger, &gpu->ledger),
		.peak = launch_peak(process, &gpu->ledger),
		.stray = is_stray_on(process, &gpu->ledger),
	};
}

void snapshot_take(struct snapshot *snapshot, struct process *process,
		   const struct failure *failure, bool refresh)
{
	const struct gpu *failed =
		failure ? gpu_of(&process->ledger.usages[failure->device]) : NULL;
	const struct gq_gpu *scope =
		failure && failure->room.limit.per_gpu ? &failed->ledger : GQ_ALL_GPUS;
	uint64_t taken = failure ? failure->taken : 0;
	struct gpu *gpus[GQ_GPUS_MAX];

	snapshot->failure = failure ? *failure : (struct failure){ 0 };
	snapshot->overhead = failure ? process->ledger.usages[failure->device].overhead : 0;
	if (refresh)
		survey_refresh(process, process);
	snapshot->self = holder_of(process, scope);
	snapshot->holder_count = snapshot->unlisted = 0;
	if (snapshot->failure.room.account)
		holders_take(snapshot, process, scope, refresh);
	snapshot->gpu_count = gpus_list(gpus);
	for (size_t i = 0; i < snapshot->gpu_count; i++) {
		snapshot->gpus[i] = gpu_take(process, gpus[i], failed);
		if (gpus[i] == failed)
			snapshot->gpus[i].current = sub_floor(snapshot->gpus[i].current, taken);
	}
	snapshot->self.bytes = sub_floor(snapshot->self.bytes, taken);
	snapshot->failure.room.used = sub_floor(snapshot->failure.room.used, taken);
}

void snapshot_update_peaks(struct snapshot *snapshot, const struct process *process)
{
	struct gpu *gpus[GQ_GPUS_MAX];

	for (size_t i = min_u64(gpus_list(gpus), snapshot->gpu_count); i--;)
		if (snapshot->gpus[i].index == gpus[i]->index)
			snapshot->gpus[i].peak = max_u64(snapshot->gpus[i].peak,
							 launch_peak(process, &gpus[i]->ledger));
}

json_t *snapshot_survivors_json(const struct gq_task_id *survivors, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list,
				      json_pack("{si sI}", "pid", survivors[i].pid, "start_ticks",
						json_size(survivors[i].start)));
	return list;
}

static json_t *holder_json(const struct snapshot_holder *holder, const struct user *user)
{
	return json_pack(
		"{si ss ss sI sI sI sb sb sb sb ss? sI ss? ss? sb sb sb so}", "pid", holder->pid,
		"user", holder->user->name, "command", holder->command, "bytes",
		json_size(holder->bytes), "idle_ms", (json_int_t)holder->idle_ms, "stopped_ms",
		(json_int_t)holder->stopped_ms, "orphan", holder->orphan, "stray", holder->stray,
		"same_user", holder->user == user && !holder->other_container, "same_job",
		holder->same_job, "job", *holder->job.str ? holder->job.str : NULL, "start_ticks",
		json_size(holder->start), "framework", gq_framework_name(holder->framework),
		"allocator", gq_allocator_name(holder->allocator), "elsewhere", holder->elsewhere,
		"spared", holder->spared, "dead", holder->dead, "survivors",
		snapshot_survivors_json(holder->survivors, holder->survivor_count));
}

static json_t *gpu_json(const struct snapshot_gpu *gpu)
{
	return json_pack("{si sI sI sI sI sI sb}", "index", gpu->index, "capacity",
			 json_size(gpu->capacity), "max", json_size(gpu->max), "room",
			 json_size(gpu->room), "current", json_size(gpu->current), "peak",
			 json_size(gpu->peak), "stray", gpu->stray);
}

static json_t *booker_json(const struct snapshot *snapshot)
{
	const struct failure *failure = &snapshot->failure;

	if (!*failure->booker.job.str)
		return NULL;
	return json_pack("{ss ss sb si sI}", "job", failure->booker.job.str, "user",
			 failure->booker.user->name, "same_user",
			 failure->booker.user == snapshot->self.user, "pid",
			 failure->booker.keeper.pid, "start_ticks",
			 json_size(failure->booker.keeper.start));
}

static json_t *lowered_json(const struct lowered_limit *lowered)
{
	if (!lowered->from)
		return NULL;
	return json_pack("{so? ss sb sb}", "from",
			 lowered->from == GQ_UNLIMITED ? NULL :
							 json_integer(json_size(lowered->from)),
			 "time", gq_date_utc(lowered->at_ms / 1000).text, "by_grant",
			 lowered->by_grant, "fits", lowered->fits);
}

static json_t *limit_json(const struct snapshot *snapshot)
{
	const struct gq_room *room = &snapshot->failure.room;

	if (!room->account)
		return json_null();
	return json_pack("{sI sI sI sI sb sb sb sb so*}", "max", json_size(room->limit.max), "used",
			 json_size(room->used), "booked", json_size(room->booked), "unlisted",
			 json_size(snapshot->unlisted), "per_gpu", room->limit.per_gpu, "card",
			 room->limit.scope == GQ_SCOPE_GPU, "shards", snapshot->failure.shards,
			 "most", snapshot->failure.cap_is_most, "lowered",
			 lowered_json(&snapshot->failure.lowered));
}

json_t *snapshot_json(const struct snapshot *snapshot)
{
	const struct failure *failure = &snapshot->failure;
	json_t *holders = json_array(), *gpus = json_array();
	const struct user *user = snapshot->self.user;
	bool asked = failure->cause && !(failure->flags & GQ_NEVER_ASKED);

	for (size_t i = 0; i < snapshot->holder_count; i++)
		json_array_append_new(holders, holder_json(&snapshot->holders[i], user));
	for (size_t i = 0; i < snapshot->gpu_count; i++)
		json_array_append_new(gpus, gpu_json(&snapshot->gpus[i]));
	return json_pack("{ss? so? so? sI sb sb sb so so so so ss? sb so* ss*}", "cause",
			 failure->cause, "gpu",
			 failure->cause ? json_integer(failure->index) : NULL, "requested",
			 asked ? json_integer(json_size(failure->requested)) : NULL, "overhead",
			 json_size(snapshot->overhead), "for_context", failure->for_context,
			 "in_pieces", !!(failure->flags & GQ_IN_PIECES), "in_backward",
			 !!(failure->flags & GQ_IN_BACKWARD), "limit", limit_json(snapshot), "self",
			 holder_json(&snapshot->self, user), "holders", holders, "gpus", gpus,
			 "ended_grant", *failure->grant.str ? failure->grant.str : NULL,
			 "fits_grant", failure->fits_grant, "booker", booker_json(snapshot),
			 "none_open", *failure->none_open.str ? failure->none_open.str : NULL);
}
