/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/totals.h"

#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/history/gpu_totals.h"
#include "ctl/daemon/measure/activity.h"

static int64_t advanced_at;

/* Notes and returns what the jobs of @user have booked and do not use, but for the doctor's trial.
 */
static uint64_t bookings_note(const struct user *user)
{
	const struct gq_booking_link *link;
	uint64_t sum = 0;

	list_for_each(link, &user->account.booking_links, node) {
		uint64_t unused = gq_booking_unused(link->booking, GQ_ALL_GPUS, gq_account_current);

		if (!unused || container_of(link->booking, struct job, booking)->request.trial)
			continue;
		gpu_totals_note_booking(user, link->booking, unused);
		sum += unused;
	}
	return sum;
}

/* Each figure is read once, so that the user's totals are exactly the sums of those on the GPUs. */
static void totals_add_process(struct totals *totals, const struct process *process, int64_t ms)
{
	bool idle = activity_idle_ms(process);

	for (unsigned int i = 0; i < process->ledger.device_count; i++) {
		uint64_t bytes = gq_usage_current(&process->ledger, i);

		gpu_totals_note_use(process, i, bytes, idle);
		totals->byte_ms += (double)bytes * (double)ms;
		totals->idle_byte_ms += idle ? (double)bytes * (double)ms : 0;
	}
}

static void totals_advance_user(struct user *user, int64_t from, int64_t to)
{
	struct gq_account *account = &user->account;
	struct totals *totals = &user->totals;
	uint64_t booked = bookings_note(user);
	const struct gq_member *member;

	gq_account_observe(account);
	if (!booked && !account->history_peak && account->refusals == totals->refusals_seen &&
	    account->would_refuse == totals->would_refuse_seen)
		return;

	list_for_each(member, &account->members, node)
		if (!member->process->unrecorded)
			totals_add_process(totals, process_of_member(member), to - from);
	totals->booked_byte_ms += (double)booked * (double)(to - from);
	totals->since = totals->since ?: from;
	totals->until = to;
	totals->peak = max_u64(totals->peak, account->history_peak);
	totals->refusals += account->refusals - totals->refusals_seen;
	totals->would_refuse += account->would_refuse - totals->would_refuse_seen;
	totals->refusals_seen = account->refusals;
	totals->would_refuse_seen = account->would_refuse;
	account->history_peak = 0;
}

void totals_advance(void)
{
	int64_t from = advanced_at ?: settings.started_at, now = gq_now_ms();
	struct user *user;

	list_for_each(user, &users, node)
		if (user_is_governed(user))
			totals_advance_user(user, from, now);
	gpu_totals_advance(from, now);
	advanced_at = now;
}

void totals_add_name(struct list *rows, const struct user *user)
{
	struct row row = {
		.kind = ROW_NAME, .uid = user->identity.user.id, .key = "name", .name = user->name
	};

	/*
	 * A uid that stands in for a name while the directory is down must not replace that
	 * name.
	 */
	if (user->identity.user.name)
		rows_add(rows, &row);
}

void totals_take(struct list *rows, int64_t wall_ms)
{
	int64_t to_wall = wall_ms - gq_now_ms();
	struct user *user;

	list_for_each(user, &users, node) {
		struct totals *totals = &user->totals;
		struct row row = {
			.kind = ROW_USAGE,
			.uid = user->identity.user.id,
			.first_ms = totals->since + to_wall,
			.last_ms = totals->until + to_wall,
			.byte_seconds = totals->byte_ms / 1000,
			.idle_byte_seconds = totals->idle_byte_ms / 1000,
			.peak = (int64_t)totals->peak,
			.refusals = (int64_t)totals->refusals,
			.would_refuse = (int64_t)totals->would_refuse,
		};

		if (!totals->since)
			continue;
		rows_add(rows, &row);
		if (totals->booked_byte_ms > 0)
			rows_add(rows,
				 &(struct row){ .kind = ROW_BOOKED,
						.uid = row.uid,
						.first_ms = row.first_ms,
						.last_ms = row.last_ms,
						.byte_seconds = totals->booked_byte_ms / 1000 });
		gpu_totals_take_user(rows, &row);
		totals_add_name(rows, user);
		*totals = (struct totals){ .refusals_seen = totals->refusals_seen,
					   .would_refuse_seen = totals->would_refuse_seen };
	}
	gpu_totals_take(rows, to_wall);
}
