/* SPDX-License-Identifier: MIT */
#include "core/ledger/room.h"

#include "core/ledger/booking.h"

static bool is_machine(const struct gq_account *account)
{
	return account->quota.total.scope == GQ_SCOPE_GPU;
}

/*
 * Returns the limit of @account on @gpu, as it applies to @process.
 *
 * The machine's account normally has no limit, because the driver refuses when a GPU is full. But
 * where another job has a booking, the GPU's capacity is a limit, even while that booking is fully
 * used. Otherwise we could issue more than the GPU has. When the driver failed that allocation, the
 * bytes would become stock, with which @process could take the booked memory as soon as the job
 * frees it.
 */
static struct gq_limit limit_on(const struct gq_account *account, const struct gq_process *process,
				const struct gq_gpu *gpu)
{
	struct gq_limit limit = gq_account_limit(account, process, gpu);

	if (is_machine(account) && gq_account_is_booked(account, gpu, process->booking))
		limit.max = sub_floor(gpu->capacity, gpu->unowned);
	return limit;
}

/* Returns the limit that a claim puts on @usage. */
static struct gq_limit ceiling_of(const struct gq_gpu_usage *usage)
{
	return (struct gq_limit){ usage->claimed ? usage->ceiling : GQ_UNLIMITED, 0, GQ_SCOPE_CLAIM,
				  true };
}

/* Returns how much more the process may take of what it keeps of an ended grant. */
static uint64_t kept_left(const struct gq_room_query *query)
{
	const struct gq_process *process = query->process;
	const struct gq_gpu_usage *usage = &process->usages[query->device];

	return min_u64(sub_floor(usage->kept, query->measure(&process->self, usage->gpu)),
		       sub_floor(process->kept, query->measure(&process->self, GQ_ALL_GPUS)));
}

/*
 * Replaces *@room if @limit, which belongs to @account, leaves less. @granted is what an ended
 * grant had in its place, or 0.
 */
static void room_consider(struct gq_room *room, const struct gq_room_query *query,
			  struct gq_account *account, struct gq_limit limit, uint64_t granted)
{
	const struct gq_process *process = query->process;
	const struct gq_gpu *here = process->usages[query->device].gpu;
	const struct gq_gpu *gpu = limit.per_gpu ? here : GQ_ALL_GPUS;
	uint64_t own = 0, booked, used, left;

	if (gq_limit_binding(limit, query->unenforced).max == GQ_UNLIMITED)
		return;
	if (gq_account_has_booking(account, process->booking))
		own = gq_booking_unused(process->booking, gpu, query->measure);
	/* The job may allocate between the two readings, so @own can exceed the sum. */
	booked = sub_floor(gq_account_unused(account, gpu, query->measure), own);
	used = query->measure(account, gpu) + booked;
	left = sub_floor(limit.max, used);
	if (granted > limit.max)
		left = max_u64(left, min_u64(sub_floor(granted, used), kept_left(query)));

	/*
	 * Untracked memory can make the GPU too small for all its bookings. A job may then still
	 * ask for what it has booked, and the driver decides.
	 */
	if (is_machine(account))
		left = max_u64(left, own);
	if (left < room->left)
		*room = (struct gq_room){ account, limit, used, booked, left };
}

struct gq_room gq_room_of(struct gq_room_query query, size_t first, size_t count)
{
	struct gq_room room = { .limit.max = GQ_UNLIMITED, .left = GQ_UNLIMITED };
	const struct gq_process *process = query.process;
	const struct gq_gpu_usage *usage = &process->usages[query.device];

	for (size_t i = first; i < first + count; i++) {
		struct gq_account *account = process->members[i].account;
		const struct gq_quota *granted = &process->members[i].granted;

		room_consider(&room, &query, account, account->quota.total, granted->total.max);
		room_consider(&room, &query, account, limit_on(account, process, usage->gpu),
			      usage->kept ? gq_quota_on(granted, usage->gpu).max : 0);
		if (account != &process->self)
			continue;
		room_consider(&room, &query, account, ceiling_of(usage), 0);
		if (usage->only_kept)
			room_consider(&room, &query, account, gq_usage_kept_limit(usage), 0);
	}
	return room;
}

static bool limit_is_exceeded(const struct gq_account *account, const struct gq_gpu *gpu,
			      uint64_t max)
{
	return max != GQ_UNLIMITED &&
	       gq_account_issued(account, gpu) +
			       gq_account_unused(account, gpu, gq_account_issued) >
		       max;
}

/* The issued bytes include the stock, but are a stored sum, and settle most cases at no cost. */
bool gq_account_exceeds(const struct gq_account *account, const struct gq_gpu *gpu, uint64_t max)
{
	return limit_is_exceeded(account, gpu, max) &&
	       gq_account_current(account, gpu) +
			       gq_account_unused(account, gpu, gq_account_current) >
		       max;
}

bool gq_account_is_over(const struct gq_account *account, const struct gq_process *process)
{
	for (unsigned int i = 0; i < process->device_count; i++) {
		const struct gq_gpu *gpu = process->usages[i].gpu;

		if (limit_is_exceeded(account, gpu, limit_on(account, process, gpu).max))
			return true;
	}
	return limit_is_exceeded(account, GQ_ALL_GPUS, account->quota.total.max);
}

bool gq_process_is_contested(const struct gq_process *process, unsigned int device)
{
	const struct gq_gpu_usage *usage = &process->usages[device];
	bool contested = usage->claimed;

	for (size_t i = 0; i < process->member_count; i++)
		contested |= is_machine(process->members[i].account) &&
			     gq_account_is_booked(process->members[i].account, usage->gpu,
						  process->booking);
	return contested && !process->unenforced;
}

uint64_t gq_process_room_without_drain(const struct gq_process *process, unsigned int device)
{
	struct gq_room_query query = { process, device, gq_account_issued, false };

	return gq_room_of(query, 0, process->member_count).left;
}

struct gq_room gq_process_room(const struct gq_process *process, unsigned int device)
{
	struct gq_room_query query = { process, device, gq_account_current, process->unenforced };

	return gq_room_of(query, 0, process->member_count);
}
