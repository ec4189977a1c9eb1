/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/server/refuse_memory.h"

#include <stdlib.h>
#include <string.h>

#include "core/protocol/refusal.h"
#include "core/types/driver_code.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/idle/need.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/titles.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/context_cost.h"
#include "ctl/daemon/state/gpu_health.h"
#include "ctl/daemon/why/failures.h"

/* A context may cost more than we know, so only this much more proves that a GPU is not full. */
#define ROOM_TO_SPARE GQ_GIB

/* Returns @gpu if the limit in @room is for one GPU, and otherwise GQ_ALL_GPUS. */
static const struct gq_gpu *room_gpu(const struct gq_room *room, const struct gq_gpu *gpu)
{
	return room->limit.per_gpu ? gpu : GQ_ALL_GPUS;
}

/* Whether @bytes would fit in @room if @part of what is used were freed. */
static bool would_fit_without(const struct gq_room *room, uint64_t bytes, uint64_t part)
{
	return part && bytes <= sub_floor(room->limit.max + part, room->used);
}

bool refuse_awaits_new_sample(struct peer *peer)
{
	return sampler_age_ms() >= sampler_period_ms() / 4 &&
	       peer_awaits_sample(peer, 0, SAMPLE_WAIT_MS);
}

bool refuse_must_wait(struct peer *peer, unsigned int device, uint64_t bytes,
		      const struct gq_room *room)
{
	const struct gq_gpu *gpu = room_gpu(room, peer->process->ledger.usages[device].gpu);
	struct survey survey = survey_of(peer->process, room->account, gpu);

	/* An unconfirmed process is dying or is about to rejoin, and we soon know which. */
	if (would_fit_without(room, bytes, survey.unconfirmed) && peer_waited_ms(peer) < PARK_MS)
		return true;
	/* Only a new sample shows whether some overhead has been freed. */
	return would_fit_without(room, bytes, survey.overhead) && refuse_awaits_new_sample(peer);
}

bool refuse_full_must_wait(struct peer *peer, const struct gq_request *request)
{
	const struct gpu *gpu = gpu_of(&peer->process->ledger.usages[request->device]);

	return (request->bytes ?: context_cost_of(gpu).bytes) <=
		       snapshot_gpu_room(peer->process, gpu).left &&
	       refuse_awaits_new_sample(peer);
}

/* Returns the other job with the largest unused booking in @room, or NULL. */
static const struct job *largest_booker(const struct process *process, unsigned int device,
					const struct gq_room *room)
{
	const struct gq_gpu *gpu = room_gpu(room, process->ledger.usages[device].gpu);
	const struct job *job, *largest = NULL;
	uint64_t most = 0;

	if (!room->booked)
		return NULL;
	list_for_each(job, &jobs, node) {
		uint64_t unused = gq_booking_unused(&job->booking, gpu, gq_account_current);

		if (unused > most && &job->booking != process->ledger.booking &&
		    gq_account_has_booking(room->account, &job->booking)) {
			most = unused;
			largest = job;
		}
	}
	return largest;
}

/* Whether the job whose cap is @room could not have been given a larger one on @device. */
static bool cap_is_most(const struct process *process, unsigned int device,
			const struct gq_room *room)
{
	const struct gq_process *ledger = &process->ledger;
	const struct gq_gpu *gpu = room_gpu(room, ledger->usages[device].gpu);
	bool one_gpu =
		gq_gpu_mask_count(job_gpus(container_of(room->account, struct job, account))) == 1;

	for (size_t i = 0; i < ledger->member_count && !ledger->unenforced; i++) {
		const struct gq_quota *quota = &ledger->members[i].account->quota;
		struct gq_limit limit = quota->total;

		if (gpu != GQ_ALL_GPUS || one_gpu)
			gq_limit_tighten(&limit, gq_quota_on(quota, ledger->usages[device].gpu));
		if (limit.line && limit.max <= room->limit.max)
			return true;
	}
	return false;
}

/*
 * Returns the name of whoever has the limit in @room, or NULL if the limit is the process's own.
 * The result may point into @buffer.
 */
static const char *limit_owner(const struct process *process, unsigned int device,
			       const struct gq_room *room, struct gpu_claimant *buffer)
{
	if (room->limit.scope == GQ_SCOPE_CLAIM) {
		*buffer = gpu_claimant(gpu_of(&process->ledger.usages[device]));
		return buffer->str;
	}
	if (room->account == &process->ledger.self)
		return NULL;
	switch (room->limit.scope) {
	case GQ_SCOPE_JOB:
		gq_format(buffer->str, sizeof(buffer->str), "%s",
			  job_name(container_of(room->account, struct job, account)).str);
		return buffer->str;
	case GQ_SCOPE_USER:
		return container_of(room->account, struct user, account)->name;
	case GQ_SCOPE_GROUP:
		return container_of(room->account, struct group, account)->name;
	default:
		return NULL;
	}
}

/* Adds the limit in @room to @refusal, and who holds the memory under that limit. */
static void refusal_explain(struct gq_refusal *refusal, const struct process *process,
			    const struct gq_room *room)
{
	const struct gq_gpu *gpu = room_gpu(room, process->ledger.usages[refusal->ordinal].gpu);
	struct largest_holders largest = survey_largest_holders(process, room->account, gpu);

	refusal->limit = room->limit;
	refusal->used = sub_floor(room->used, refusal->taken);
	refusal->booked = room->booked;
	refusal->own = sub_floor(gq_process_current(&process->ledger, gpu), refusal->taken);
	refusal->overhead = gq_process_overhead(&process->ledger, gpu);
	/* The message names its first holders, and those may have ended during the round. */
	refusal->holder_count =
		largest.listed_count < GQ_REFUSAL_HOLDERS ? largest.listed_count : largest.count;

	for (size_t i = 0; i < min_u64(largest.listed_count, GQ_REFUSAL_HOLDERS); i++) {
		struct process *other = largest.listed[i].process;
		struct gq_holder *holder = &refusal->holders[i];

		survey_refresh(process, other);
		holder->pid = other->task.pid;
		holder->bytes = largest.listed[i].bytes;
		holder->user = other->user == process->user ? NULL : other->user->name;
		memcpy(holder->command, other->command, sizeof(holder->command));
		gq_format(holder->title, sizeof(holder->title), "%s",
			  gq_title_brief(title_for(process->user, other) ?: "").str);
		holder->idle_ms = activity_idle_ms(other);
		holder->stopped = other->activity.stopped_at;
		holder->dead = other->dead;
	}
}

/* Returns the facts that the messages of all rules need. */
static struct gq_refusal refusal_of(const struct process *process, const struct gq_request *request)
{
	const struct gq_ask *ask = ask_of(request);
	uint64_t taken = min_u64(ask->taken, gq_usage_current(&process->ledger, request->device));

	return (struct gq_refusal){
		.requested = add_ceil(request->bytes, taken),
		.taken = taken,
		.flags = ask->flags,
		.for_context = request->type == GQ_REQUEST_CONTEXT_BEGIN,
		.index = gpu_of(&process->ledger.usages[request->device])->index,
		.ordinal = request->device,
		.containers = process->user->identity.user.id == GQ_CONTAINERS_ID,
		.in_slurm = job_slurm_id(process->job),
		.policy = settings.site.policy,
		.fragments = policy_current() ? policy_current()->fragments : NULL,
		.contact = gq_policy_contact(policy_current()),
	};
}

/* Fills @failure from @refusal. Returns the failure's empty message, for the caller to print. */
static struct gq_text failure_init(struct failure *failure, const struct gq_refusal *refusal,
				   const char *cause)
{
	*failure = (struct failure){
		.cause = cause,
		.device = refusal->ordinal,
		.index = refusal->index,
		.requested = refusal->requested,
		.taken = refusal->taken,
		.flags = refusal->flags,
		.for_context = refusal->for_context,
		.shards = gq_refusal_slurm_job(refusal),
	};
	return gq_text_on(failure->text, sizeof(failure->text));
}

/*
 * Prepares to print @refusal once more, for its own user, into @text. Returns false if it names no
 * other process, and so would read the same.
 */
static bool titles_begin(struct gq_refusal *refusal, struct failure *failure, struct gq_text *text)
{
	refusal->with_titles = true;
	*text = gq_text_on(failure->text_with_titles, sizeof(failure->text_with_titles));
	return refusal->holder_count;
}

/* Adds to a refusal by @room that an ended grant has let @process go beyond that limit so far. */
static void ended_grant_explain(const struct process *process, const struct gq_room *room,
				struct gq_text *text)
{
	const struct gq_process *ledger = &process->ledger;

	if (ledger->kept && !ledger->booking && room->limit.line &&
	    max_u64(ledger->kept, room->used) > room->limit.max)
		gq_text_add(
			text,
			"  a grant ran out at %s; this process may go on only up to its peak of %s\n",
			gq_date_at(process->grant.ended).text, gq_size_human(ledger->kept).str);
}

/* Notes for "why" whether an ended grant had raised the limit in @room, which @bytes do not fit. */
static void ended_grant_note(const struct process *process, const struct gq_room *room,
			     uint64_t bytes, struct failure *failure)
{
	const struct gq_process *ledger = &process->ledger;
	const struct gq_gpu *gpu =
		room->limit.per_gpu ? ledger->usages[failure->device].gpu : GQ_ALL_GPUS;

	for (size_t i = 0; ledger->kept && room->limit.line && i < ledger->member_count; i++) {
		uint64_t granted = gq_quota_on(&ledger->members[i].granted, gpu).max;

		if (ledger->members[i].account != room->account || granted <= room->limit.max)
			continue;
		failure->grant = grant_end_text(process->user, process->grant.ended - 1);
		failure->fits_grant = add_ceil(room->used, bytes) <= granted;
	}
}

/* Notes whether the limit in @room, which @bytes do not fit, has lately been higher. */
static void lowered_limit_note(const struct process *process, const struct gq_room *room,
			       uint64_t bytes, struct failure *failure)
{
	const struct gq_identity *identity = &process->user->identity;
	const struct job *job = process->job;
	uint64_t start = job && job->keeper.pid ? job->keeper.start : process->task.start;
	struct limit_query query = {
		.subject = policy_subject(identity),
		.limit = room->limit,
		.capacity = process->ledger.usages[failure->device].gpu->capacity,
		.wanted = add_ceil(room->used, bytes),
		.began_ms = gq_wall_ms() - (gq_now_ms() - gq_task_start_ms(start)),
		.first_work_ms = gq_wall_ms() - (gq_now_ms() - process->user->first_work_at),
	};

	for (size_t i = 0; room->limit.scope == GQ_SCOPE_GROUP && i < identity->group_count; i++)
		if (identity->groups[i].id ==
		    container_of(room->account, struct group, account)->gid)
			query.group = &identity->groups[i];
	/* While a user is in doubt, their limits are not those that the policy gives. */
	if (!room->limit.line || process->user->doubt.state != DOUBT_NONE ||
	    (room->limit.scope == GQ_SCOPE_GROUP && !query.group))
		return;
	failure->lowered = past_lowered_limit(&query);
}

static void lowered_limit_explain(const struct lowered_limit *lowered, const struct gq_room *room,
				  struct gq_text *text)
{
	if (lowered->from)
		gq_text_add(text, "  this limit was lowered from %s to %s at %s%s\n",
			    lowered->from == GQ_UNLIMITED ?
				    "unlimited" :
				    gq_size_beside(lowered->from, room->limit.max).str,
			    gq_size_beside(room->limit.max, lowered->from).str,
			    gq_date_at(lowered->at_ms / 1000).text,
			    lowered->by_grant ? ", when a grant ran out" : "");
}

/* Says so if idle work is about to be ended for @failure, or its user would not try again. */
static void room_coming_explain(const struct process *process, struct failure *failure)
{
	char *const texts[] = { failure->text, failure->text_with_titles };

	if (!failure->room.account ||
	    !idle_need_will_be_met(process, failure->device,
				   sub_floor(failure->requested, failure->taken)))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(texts) && *texts[i]; i++) {
		struct gq_text text = { texts[i], sizeof(failure->text), strlen(texts[i]) };

		gq_text_add(&text,
			    "  idle work is being ended to make room; try again in ten seconds\n");
	}
}

void refuse_by_limit(struct process *process, const struct gq_request *request, uint64_t bytes,
		     const struct gq_room *room, struct failure *failure)
{
	struct gq_refusal refusal = refusal_of(process, request);
	const struct job *booker = largest_booker(process, request->device, room);
	bool by_job = room->limit.scope == GQ_SCOPE_JOB && room->account != &process->ledger.self;
	struct gpu_claimant name, booker_name;
	struct gq_text text;

	/* This is gq_usage_kept_limit(), which stands in for the rule that forbids the GPU. */
	if (process->ledger.usages[request->device].only_kept &&
	    room->limit.scope == GQ_SCOPE_PROCESS && !room->limit.line) {
		const struct gpu *gpu = gpu_of(&process->ledger.usages[request->device]);
		bool owned = gpu_access_of(process->user, gpu, 0).rule == GQ_ACCESS_OWNED;

		refuse_by_access(process, request, owned ? GPU_ACCESS_OWNED : GPU_ACCESS_BARRED,
				 failure);
		failure->grant = grant_end_text(process->user, process->grant.ended - 1);
		failure->fits_grant = true;
		return;
	}
	refusal.name = limit_owner(process, request->device, room, &name);
	refusal.requested = add_ceil(bytes, refusal.taken);
	refusal_explain(&refusal, process, room);
	text = failure_init(failure, &refusal, gq_limit_name(&room->limit));
	if (booker) {
		gq_format(booker_name.str, sizeof(booker_name.str), "job %s of %s",
			  job_name(booker).str, job_person(booker)->name);
		refusal.booker = booker_name.str;
		failure->booker.job = job_name(booker);
		failure->booker.user = job_person(booker);
		failure->booker.keeper =
			(struct gq_task_id){ booker->keeper.pid, booker->keeper.start };
	}
	if (by_job) {
		refusal.in_whole_job =
			container_of(room->account, struct job, account)->request.ppm ==
			GQ_WHOLE_PPM;
		failure->cap_is_most =
			refusal.in_whole_job || cap_is_most(process, request->device, room);
	}
	lowered_limit_note(process, room, bytes, failure);
	gq_refusal_print(&refusal, &text);
	lowered_limit_explain(&failure->lowered, room, &text);
	ended_grant_explain(process, room, &text);
	if (titles_begin(&refusal, failure, &text)) {
		gq_refusal_print(&refusal, &text);
		lowered_limit_explain(&failure->lowered, room, &text);
		ended_grant_explain(process, room, &text);
	}
	ended_grant_note(process, room, bytes, failure);
	if (room->limit.scope != GQ_SCOPE_CLAIM)
		failure->room = *room;
	room_coming_explain(process, failure);
}

void refuse_by_access(struct process *process, const struct gq_request *request,
		      enum gpu_access access, struct failure *failure)
{
	static const char *const causes[] = {
		[GPU_ACCESS_CLOSED] = "closed",
		[GPU_ACCESS_BARRED] = "allowed_gpus",
		[GPU_ACCESS_OWNED] = "owner",
		[GPU_ACCESS_CLAIMED] = "claimed",
		[GPU_ACCESS_TOO_MANY] = "user_gpu_count",
	};
	struct gq_refusal refusal = refusal_of(process, request);
	struct gq_text text = failure_init(failure, &refusal, causes[access]);
	const struct gpu *gpu = gpu_of(&process->ledger.usages[request->device]);
	const struct gq_rights *rights = &process->user->rights;
	struct gpu_claimant claimant = gpu_claimant(gpu);

	refusal.name = access == GPU_ACCESS_CLAIMED ? claimant.str : process->user->name;
	/* Slurm may have GPUs on other nodes. */
	if (access <= GPU_ACCESS_OWNED && !refusal.in_slurm)
		failure->none_open = gpu_access_none_open(&process->user->identity);
	refusal.none_open = *failure->none_open.str ? failure->none_open.str : NULL;
	if (access == GPU_ACCESS_CLOSED) {
		refusal.limit.line = gpu_closed_by(gpu)->line;
		refusal.in_placed_job = shown_job(process->job);
		gq_refusal_print_closed(&refusal, gpu_closed_by(gpu)->text, &text);
	} else if (access == GPU_ACCESS_BARRED) {
		refusal.limit.line = rights->gpus_line;
		gq_refusal_print_not_allowed(&refusal, &rights->gpus, &text);
	} else if (access == GPU_ACCESS_OWNED) {
		const struct gq_setting *setting = gpu_access_rules(gpu).owner;
		struct gq_text owners_text = GQ_TEXT(128);

		gq_setting_print(GQ_KEY_OWNER, setting, &owners_text);
		refusal.limit.line = setting->line;
		gq_refusal_print_owned(&refusal, owners_text.buf, &text);
	} else if (access == GPU_ACCESS_CLAIMED) {
		refusal.limit.scope = GQ_SCOPE_CLAIM;
		gq_refusal_print(&refusal, &text);
	} else {
		refusal.limit.max = rights->gpu_count;
		refusal.limit.line = rights->gpu_count_line;
		gq_refusal_print_gpu_count(&refusal, gpu_access_in_use_for(process), &text);
	}
}

void refuse_by_job(struct process *process, const struct gq_request *request,
		   struct failure *failure)
{
	struct gq_refusal refusal = refusal_of(process, request);
	struct gq_text text = failure_init(failure, &refusal, "job_gpus");
	gq_gpu_mask gpus = job_gpus(shown_job(process->job));
	struct gq_gpu_order order = gq_gpu_order_of(gpus);

	gq_text_add(&text, "GPU %d is not one of this job's GPUs (", refusal.index);
	gq_gpu_mask_print(gpus, false, &text);
	gq_text_add(&text,
		    "); a smaller batch will not help\n  leave " GQ_ENV_VISIBLE " as it was");
	/* We do not know which GPUs CUDA counts inside a container or a Slurm job. */
	if (!*process->container && !job_slurm_id(process->job)) {
		gq_text_add(&text, ", or choose among ");
		gq_visible_print(&order, shown_counted(), false, &text);
	}
	gq_text_add(&text, "; unchanged, they are cuda:0 to cuda:%u\n", order.count - 1);
}

void refuse_by_no_policy(struct process *process, const struct gq_request *request,
			 struct failure *failure)
{
	struct gq_refusal refusal = refusal_of(process, request);
	struct gq_text text = failure_init(failure, &refusal, "no_policy");

	gq_refusal_print_no_policy(&refusal, policy_error(), &text);
}

void refuse_by_unified(struct process *process, const struct gq_request *request,
		       struct failure *failure)
{
	struct gq_refusal refusal = refusal_of(process, request);
	struct gq_text text = failure_init(failure, &refusal, "unified_memory");

	refusal.name = process->user->name;
	refusal.limit.line = process->user->rights.unified_line;
	gq_refusal_print_managed(&refusal, &text);
}

/*
 * Returns the index of the other GPU with most room, and that room in @room. Returns -1 if no GPU
 * has room for @bytes and for all that @process has on @full.
 */
static int roomiest_other(const struct process *process, const struct gpu *full, uint64_t bytes,
			  uint64_t *room)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	int index = -1;

	*room = add_ceil(gq_process_current(&process->ledger, &full->ledger), max_u64(bytes, 1));
	for (unsigned int i = gpus_list(gpus); i--;) {
		uint64_t there =
			gpus[i] == full ? 0 : snapshot_room_after_move(process, full, gpus[i]);

		if (there >= *room) {
			*room = there;
			index = gpus[i]->index;
		}
	}
	return index;
}

void refuse_by_full_gpu(struct process *process, const struct gq_request *request,
			struct failure *failure)
{
	const struct gpu *gpu = gpu_of(&process->ledger.usages[request->device]);
	struct gq_refusal refusal = refusal_of(process, request);
	struct gq_text text;
	uint64_t room;
	int other;

	/* The shim reports a context that the driver refused as a request for 0 bytes. */
	refusal.for_context |= !request->bytes;
	if (refusal.for_context)
		refusal.requested = context_cost_of(gpu).bytes;
	text = failure_init(failure, &refusal, CAUSE_FULL);
	failure->room = snapshot_gpu_room(process, gpu);
	refusal_explain(&refusal, process, &failure->room);
	other = roomiest_other(process, gpu, refusal.requested - refusal.taken, &room);
	gq_refusal_print_full(&refusal, other, room, &text);
	if (titles_begin(&refusal, failure, &text))
		gq_refusal_print_full(&refusal, other, room, &text);
	room_coming_explain(process, failure);
}

/* Returns what is free on @gpu, by the ledger or by NVML, whichever is less. */
static uint64_t gpu_free(const struct process *asker, const struct gpu *gpu)
{
	uint64_t used = gpu->used == SAMPLE_NO_FIGURE ? 0 : gpu->used;

	return min_u64(snapshot_gpu_room(asker, gpu).left, sub_floor(gpu->ledger.capacity, used));
}

/* Prints why the driver has made no context, if the GPU need not be failing. Returns whether so. */
static bool known_cause_print(const struct gpu *gpu, unsigned int flags, int code,
			      struct gq_text *text)
{
	bool unavailable = code == GQ_CUDA_DEVICE_UNAVAILABLE || code == GQ_CUDA_INVALID_DEVICE;

	if (gpu->lost)
		gq_text_add(text, "it is lost; use another GPU, and tell the admin");
	else if (gpu->compute_mode == SAMPLE_PROHIBITED)
		gq_text_add(text, "its compute mode is Prohibited; use another GPU");
	else if (gpu_is_exclusive(gpu) && unavailable)
		gq_text_add(text, "it admits one process at a time (exclusive mode), and is taken; "
				  "'gpuquota run --gpus 1 --wait' waits for a free GPU");
	else if (flags & GQ_ADDRESSES_LIMITED && code == GQ_CUDA_OUT_OF_MEMORY)
		gq_text_add(text,
			    "it has room, but the program's address space is limited, and CUDA "
			    "needs a vast one; lift 'ulimit -v' (RLIMIT_AS)");
	else if (!gpu->listed && code == GQ_CUDA_OUT_OF_MEMORY)
		gq_text_add(text, "without NVML it is not known whether unseen programs have "
				  "filled it or it is faulty; see nvidia-smi");
	return text->len;
}

bool refuse_by_driver(struct process *process, const struct gq_request *request, int code,
		      struct failure *failure)
{
	struct gpu *gpu = gpu_of(&process->ledger.usages[request->device]);
	struct gq_refusal refusal = refusal_of(process, request);
	uint64_t cost = context_cost_of(gpu).bytes, room = gpu_free(process, gpu);
	struct gq_text cause = GQ_TEXT(400), text;

	if (gq_cuda_code_blames_program(code) ||
	    (code == GQ_CUDA_OUT_OF_MEMORY && room <= (cost ?: ROOM_TO_SPARE)))
		return false;
	if (!known_cause_print(gpu, refusal.flags, code, &cause)) {
		if (code == GQ_CUDA_OUT_OF_MEMORY)
			gq_text_add(&cause, "%s is free, but ", gq_size_human(room).str);
		gq_text_add(&cause, "%s", gq_cuda_code_text(code).str);
		if (code != GQ_CUDA_OUT_OF_MEMORY || room >= cost + ROOM_TO_SPARE)
			gpu_health_context_failed(gpu, process, code);
	}
	refusal.for_context = true;
	refusal.requested = cost;
	text = failure_init(failure, &refusal, CAUSE_NO_CONTEXT);
	gq_refusal_print_no_context(&refusal, cause.buf, &text);
	return true;
}

/* Nothing has happened to the user, so this is no event, and only the admin's log has it. */
static void waiver_log(const struct process *process, const struct failure *failure)
{
	struct log_number uid = log_number(process->login->identity.user.id),
			  pid = log_number(process->task.pid), gpu = log_number(failure->index),
			  bytes = log_number(failure->requested);
	struct gq_job_name job = job_name(process->job);
	struct log_fields fields = {
		.event = "would_refuse",
		.user = process->user->name,
		.uid = uid.str,
		.pid = pid.str,
		.job = process->job ? job.str : NULL,
		.gpu = failure->index < 0 ? NULL : gpu.str,
		.bytes = bytes.str,
		.cause = failure->cause,
	};

	log_event(&fields, "pid %s of %s is only watched, or else: %.*s", pid.str,
		  process->user->name, (int)strcspn(failure->text, "\n"), failure->text);
}

/* Announces the failure that is pending on @device. If it is a refusal, counts it too. */
static void failure_publish(struct process *process, unsigned int device)
{
	const struct failure *failure = failures_confirm(process, device);
	struct gq_process *ledger = &process->ledger;

	if (failure && failure->room.account)
		idle_need_note_memory(process, device,
				      sub_floor(failure->requested, failure->taken));
	if (!failure || !failure_is_refusal(failure))
		return;
	for (size_t i = 0; i < ledger->member_count; i++)
		ledger->members[i].account->refusals++;
}

void refuse_note(struct process *process, const struct failure *failure)
{
	if (process->ledger.unrecorded)
		return;
	failures_note(process, failure);
	if (!(failure->flags & GQ_WILL_RETRY)) {
		failure_publish(process, failure->device);
		return;
	}
	for (size_t i = 0; i < process->ledger.member_count; i++)
		process->ledger.members[i].account->retries++;
}

void refuse_confirm(struct process *process, const struct gq_request *request,
		    struct failure *failure)
{
	if (ask_of(request)->flags & GQ_NEVER_ASKED) {
		const struct gpu *gpu = gpu_of(&process->ledger.usages[request->device]);
		struct gq_refusal refusal = refusal_of(process, request);
		struct gq_text text = failure_init(failure, &refusal, CAUSE_FRAMEWORK);

		refusal.limit.max = snapshot_max_on(&process->ledger, gpu);
		gq_refusal_print_unasked(&refusal, &text);
		failures_note(process, failure);
	}
	failure_publish(process, request->device);
}

void refuse_waive(struct process *process, const struct failure *failure)
{
	struct gq_process *ledger = &process->ledger;

	if (ledger->unrecorded)
		return;
	free(process->user->would_refuse);
	process->user->would_refuse = strndup(failure->text, strcspn(failure->text, "\n"));
	if (!ledger->self.would_refuse)
		waiver_log(process, failure);
	for (size_t i = 0; i < ledger->member_count; i++)
		ledger->members[i].account->would_refuse++;
	failures_waive(process, failure);
}
