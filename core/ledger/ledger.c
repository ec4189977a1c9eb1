/* SPDX-License-Identifier: MIT */
#include "core/ledger/ledger.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/ledger/booking.h"

/*
 * A batch is the stock that comes with a request. It is a quarter of what the process has, within
 * these bounds, so the number of requests grows only with the logarithm of the memory.
 */
#define BATCH_MIN (64 * GQ_MIB)
#define BATCH_MAX GQ_GIB

/* @delta may be negative. No sum can underflow, because it only loses what a usage added to it. */
static void accounts_add(struct gq_process *process, const struct gq_gpu *gpu, int64_t delta)
{
	for (size_t i = 0; i < process->member_count; i++) {
		process->members[i].account->issued += delta;
		process->members[i].account->returned += delta < 0 ? -delta : 0;
		process->members[i].account->issued_on[gpu->id] += delta;
	}
}

static void accounts_clear_drained(struct gq_process *process)
{
	for (size_t i = 0; i < process->member_count; i++)
		process->members[i].account->drained = false;
}

/* Adds all usages of @process to its accounts if @sign is 1, and subtracts them if it is -1. */
static void accounts_add_usages(struct gq_process *process, int sign)
{
	for (unsigned int i = 0; i < process->device_count; i++)
		accounts_add(
			process, process->usages[i].gpu,
			sign * (int64_t)(process->usages[i].issued + process->usages[i].overhead));
	if (sign > 0)
		accounts_clear_drained(process);
	process->most_issued = max_u64(process->most_issued, process->self.issued);
}

/* Adds @delta to @part, which points to the usage's issued bytes or to its overhead. */
static void usage_change(struct gq_process *process, unsigned int device, uint64_t *part,
			 int64_t delta)
{
	if (!delta)
		return;
	*part += delta;
	accounts_add(process, process->usages[device].gpu, delta);
	process->most_issued = max_u64(process->most_issued, process->self.issued);
	if (process->changed)
		process->changed(process, device);
}

static void usage_add(struct gq_process *process, unsigned int device, int64_t delta)
{
	usage_change(process, device, &process->usages[device].issued, delta);
}

/* Returns how far @process is from GQ_PROCESS_BYTES_MAX. */
static uint64_t process_headroom(const struct gq_process *process)
{
	return GQ_PROCESS_BYTES_MAX - process->self.issued;
}

/* The process can write any value to its word, so we take back no more than was issued. */
void gq_process_drain(struct gq_process *process, unsigned int device)
{
	uint64_t stock = gq_stock_empty(&process->page->devices[device]);

	usage_add(process, device, -(int64_t)min_u64(stock, process->usages[device].issued));
}

static void usage_close(struct gq_process *process, unsigned int device)
{
	gq_stock_close(&process->page->devices[device]);
}

static void account_each_word(struct gq_account *account,
			      void (*visit)(struct gq_process *process, unsigned int device))
{
	struct gq_member *member;

	list_for_each(member, &account->members, node) {
		struct gq_process *process = member->process;

		for (unsigned int i = 0; process->page && i < process->device_count; i++)
			visit(process, i);
	}
}

/*
 * All words are closed before any is emptied. In a single pass, a member that we had visited could
 * free memory, and one that we had not visited could then allocate. We would count both, although
 * they never held memory at the same time. Once all words are closed, use can only fall, so what
 * remains was really in use at that instant.
 */
void gq_account_drain(struct gq_account *account)
{
	account_each_word(account, usage_close);
	account_each_word(account, gq_process_drain);
	account->drained = true;
}

/*
 * Drains @account for a request of @process. An earlier drain in the same round has found all that
 * was freed before the request was made, so it will do unless stock has been issued since.
 */
static void account_drain_for(struct gq_account *account, const struct gq_process *process)
{
	if (!process->round || account->drain_round != process->round || !account->drained)
		gq_account_drain(account);
	account->drain_round = process->round;
}

/*
 * Checks whether @bytes more would fit, after taking back all stock that is in the way. It returns
 * what gq_process_charge() does, but issues nothing.
 */
static int process_admit(struct gq_process *process, unsigned int device, uint64_t bytes,
			 struct gq_room *room)
{
	struct gq_room_query query = { process, device, gq_account_issued, false };
	struct gq_room binding;

	/*
	 * Issued bytes only fall during this loop, so any account that still lacks room afterwards
	 * has been drained.
	 */
	for (size_t i = 0; i < process->member_count; i++)
		if (gq_room_of(query, i, 1).left < bytes)
			account_drain_for(process->members[i].account, process);
	*room = gq_room_of(query, 0, process->member_count);
	if (room->left < bytes) {
		query.unenforced = process->unenforced;
		binding = gq_room_of(query, 0, process->member_count);
		if (binding.left < bytes) {
			*room = binding;
			return -EDQUOT;
		}
	}
	if (process_headroom(process) < bytes)
		return -EOVERFLOW;
	return room->left < bytes ? GQ_WAIVED : 0;
}

int gq_process_force(struct gq_process *process, unsigned int device, uint64_t bytes)
{
	if (process_headroom(process) < bytes)
		return -EOVERFLOW;
	usage_add(process, device, (int64_t)bytes);
	return 0;
}

void gq_process_set_overhead(struct gq_process *process, unsigned int device, uint64_t bytes)
{
	uint64_t *overhead = &process->usages[device].overhead;

	bytes = min_u64(bytes, *overhead + process_headroom(process));
	usage_change(process, device, overhead, (int64_t)(bytes - *overhead));
	if (process->page)
		gq_poke(process->page->devices[device].overhead, bytes);
}

int gq_process_charge_overhead(struct gq_process *process, unsigned int device, uint64_t bytes,
			       struct gq_room *room)
{
	int ret = process_admit(process, device, bytes, room);

	if (ret >= 0)
		gq_process_set_overhead(process, device, process->usages[device].overhead + bytes);
	return ret;
}

int gq_process_charge(struct gq_process *process, unsigned int device, uint64_t bytes,
		      struct gq_room *room)
{
	uint64_t batch;
	int ret;

	/* The word was closed or held too little. Take back what it has, to count as room. */
	gq_process_drain(process, device);
	ret = process_admit(process, device, bytes, room);
	/* Issue no stock, so that we see and count every request that would have been refused. */
	if (ret == GQ_WAIVED)
		usage_add(process, device, (int64_t)bytes);
	if (ret)
		return ret;

	/*
	 * The batch is at most half of the room that remains. Otherwise two processes near a shared
	 * limit would keep draining each other.
	 */
	batch = (process->usages[device].issued + bytes) / 4;
	batch = min_u64(max_u64(batch, BATCH_MIN), BATCH_MAX);
	batch = min_u64(batch, (min_u64(room->left, process_headroom(process)) - bytes) / 2);

	/*
	 * Only the batch goes into the word. If @bytes went there too, the next drain could take
	 * them before the process does.
	 */
	usage_add(process, device, (int64_t)(bytes + batch));
	accounts_clear_drained(process);
	gq_stock_open(&process->page->devices[device], batch);
	return 0;
}

/* Returns the lowest limit that binds @process on @gpu, where it keeps @kept of an ended grant. */
static struct gq_limit limit_lowest(const struct gq_process *process, const struct gq_gpu *gpu,
				    uint64_t kept)
{
	struct gq_limit lowest = { .max = GQ_UNLIMITED };

	for (size_t i = 0; i < process->member_count; i++) {
		const struct gq_member *member = &process->members[i];
		struct gq_limit limit = gq_account_limit(member->account, process, gpu);

		if (kept)
			limit.max = max_u64(limit.max,
					    min_u64(gq_quota_on(&member->granted, gpu).max, kept));
		gq_limit_tighten(&lowest, gq_limit_binding(limit, process->unenforced));
	}
	return lowest;
}

/* Returns the lowest limit that binds @process on @device alone. */
static struct gq_limit limit_lowest_on(const struct gq_process *process, unsigned int device)
{
	const struct gq_gpu_usage *usage = &process->usages[device];
	struct gq_limit limit = limit_lowest(process, usage->gpu, usage->kept);

	gq_limit_tighten(&limit, gq_limit_binding(gq_usage_kept_limit(usage), process->unenforced));
	return limit;
}

uint64_t gq_process_max(const struct gq_process *process, unsigned int device)
{
	return min_u64(limit_lowest(process, GQ_ALL_GPUS, process->kept).max,
		       limit_lowest_on(process, device).max);
}

/* Writes to the page the lowest limits that bind @process, in total and on each device. */
static void limits_publish(struct gq_process *process)
{
	gq_page_limit_set(&process->page->limit, &process->page->limit_file,
			  limit_lowest(process, GQ_ALL_GPUS, process->kept));

	for (unsigned int device = 0; device < process->device_count; device++) {
		gq_page_limit_set(&process->page->devices[device].limit,
				  &process->page->device_limit_files[device],
				  limit_lowest_on(process, device));
		gq_poke(process->page->devices[device].overhead, process->usages[device].overhead);
		gq_poke(process->page->devices[device].contested,
			gq_process_is_contested(process, device));
	}
}

void gq_process_enforce(struct gq_process *process)
{
	for (size_t i = 0; i < process->member_count; i++) {
		struct gq_account *account = process->members[i].account;

		/*
		 * A drain visits every member, and after a reload we are called once for each
		 * member. In a large account that would take quadratic time, so skip one that is
		 * already drained.
		 */
		if (account->drained && account->member_count > GQ_MANY_PROCESSES)
			continue;
		if (gq_account_is_over(account, process))
			gq_account_drain(account);
	}
	if (process->page)
		limits_publish(process);
}

void gq_process_init(struct gq_process *process)
{
	*process = (struct gq_process){ 0 };
	gq_account_init(&process->self, GQ_SCOPE_PROCESS);
}

void gq_process_release(struct gq_process *process)
{
	accounts_add_usages(process, -1);
	for (size_t i = 0; i < process->member_count; i++) {
		list_del(&process->members[i].node);
		process->members[i].account->member_count--;
	}
	free(process->members);
	process->members = NULL;
	process->member_count = 0;
}

int gq_process_set_accounts(struct gq_process *process, struct gq_account *const *accounts,
			    size_t count)
{
	struct gq_member *members = calloc(count + 1, sizeof(*members));

	if (!members)
		return -ENOMEM;
	gq_process_release(process);

	for (size_t i = 0; i <= count; i++) {
		members[i].account = i ? accounts[i - 1] : &process->self;
		members[i].process = process;
		list_add(&members[i].account->members, &members[i].node);
		members[i].account->member_count++;
	}
	process->members = members;
	process->member_count = count + 1;
	accounts_add_usages(process, 1);
	return 0;
}

void gq_process_set_usages(struct gq_process *process, const struct gq_gpu_usage *usages,
			   unsigned int count, struct gq_page *page)
{
	uint64_t before = process->self.issued;

	accounts_add_usages(process, -1);
	memmove(process->usages, usages, count * sizeof(*usages));
	process->device_count = count;
	process->page = page;
	process->held = 0;
	accounts_add_usages(process, 1);
	/* What it still has was not returned, or each join to a full account would visit it all. */
	for (size_t i = 0; i < process->member_count; i++)
		process->members[i].account->returned -= min_u64(before, process->self.issued);
}

void gq_process_add_usage(struct gq_process *process, const struct gq_gpu *gpu)
{
	process->usages[process->device_count++] = (struct gq_gpu_usage){ .gpu = gpu };
	accounts_clear_drained(process);
}
