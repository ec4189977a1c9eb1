/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/grant_end.h"

#include "core/policy/names.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/job_record.h"

/* Returns when @section runs out, or INT64_MAX if it is NULL or no grant. */
static int64_t end_of(const struct gq_section *section)
{
	const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);

	return until ? until->date->at : INT64_MAX;
}

static const struct gq_section *first_to_end(const struct gq_section *a, const struct gq_section *b)
{
	return end_of(b) < end_of(a) ? b : a;
}

/* Of the grants that decide a limit of @subject, returns the first to run out, or NULL. */
static const struct gq_section *next_grant(const struct gq_subject *subject)
{
	const struct gq_section *first = NULL;

	for (int key = 0; key < GQ_PERSONAL_KEYS; key++) {
		struct gq_sources sources = gq_sources_of(subject, key);

		for (size_t i = 0; i < sources.count; i++)
			first = first_to_end(first, sources.sections[i]);
	}
	for (size_t i = 0; i < subject->identity->group_count; i++)
		for (int key = GQ_KEY_GROUP_MEM; key <= GQ_KEY_GROUP_MEM_PER_GPU; key++)
			first = first_to_end(
				first,
				gq_source_of_group(subject, &subject->identity->groups[i], key));
	return first;
}

/*
 * Moves @past on to the last second of the next grant that has ended, and returns false if there is
 * none. A grant has no start, so the policy at that second gives the limits that the grant gave.
 */
static bool past_next(struct gq_subject *past)
{
	int64_t end;

	if (++past->now >= policy_last_grant_end())
		return false;
	end = end_of(next_grant(past));
	past->now = end - 1;
	return end <= policy_last_grant_end();
}

/* Returns the subject from which past_next() visits the grants that have ended after @since. */
static struct gq_subject past_begin(const struct user *user, int64_t since)
{
	return (struct gq_subject){ policy_current(), &user->identity, since - 1 };
}

struct grant_end_text grant_end_text(const struct user *user, int64_t since)
{
	struct grant_end_text text = { "" };

	for (struct gq_subject past = past_begin(user, since); past_next(&past);) {
		const struct gq_section *grant = next_grant(&past);

		if (grant)
			gq_format_clean(text.str, sizeof(text.str), "%s ran out at %s",
					gq_header_text(grant->kind, grant->name).str,
					gq_date_at(end_of(grant)).text);
	}
	return text;
}

/* Whether @rights, of another time or policy, spared @user all limits that are now enforced. */
static bool was_exempt(const struct user *user, const struct gq_rights *rights)
{
	return user->rights.mode == GQ_MODE_ENFORCE && rights->mode != GQ_MODE_ENFORCE;
}

/* Returns the limits of @scope for @subject. @group is used for GQ_SCOPE_GROUP. */
static struct gq_quota quota_of(const struct gq_subject *subject, const struct user *user,
				enum gq_scope scope, const struct gq_principal *group)
{
	struct gq_rights rights;

	gq_rights_of(subject, &rights);
	if (was_exempt(user, &rights))
		return gq_quota_unlimited(scope);
	if (scope == GQ_SCOPE_GROUP)
		return gq_quota_of_group(subject, group);
	return scope == GQ_SCOPE_USER ? rights.user : rights.process;
}

static struct gq_quota quota_granted(const struct user *user, int64_t since, enum gq_scope scope,
				     const struct gq_principal *group)
{
	struct gq_quota most = { 0 };

	for (struct gq_subject past = past_begin(user, since); past_next(&past);) {
		struct gq_quota quota = quota_of(&past, user, scope, group);

		most.total.max = max_u64(most.total.max, quota.total.max);
		most.per_gpu.max = max_u64(most.per_gpu.max, quota.per_gpu.max);
		most.share_ppm = max_u64(most.share_ppm, quota.share_ppm);
	}
	return most;
}

/* The policy sets no limit on the account of a job or of the machine, so these get zeros. */
static struct gq_quota account_granted(const struct user *user, int64_t since,
				       const struct gq_account *account)
{
	if (account == &user->account)
		return quota_granted(user, since, GQ_SCOPE_USER, NULL);
	if (account->quota.total.scope != GQ_SCOPE_GROUP)
		return (struct gq_quota){ 0 };
	for (size_t i = 0; i < user->identity.group_count; i++)
		if (user->identity.groups[i].id ==
		    container_of(account, struct group, account)->gid)
			return quota_granted(user, since, GQ_SCOPE_GROUP,
					     &user->identity.groups[i]);
	return (struct gq_quota){ 0 };
}

static bool gpu_is_open(const struct gq_subject *subject, const struct user *user,
			const struct gpu *gpu)
{
	struct gq_rights rights;
	struct gq_access access;

	gq_rights_of(subject, &rights);
	access = gpu_access_for(gpu, subject, &rights, 0);
	return was_exempt(user, &rights) || !gq_access_is_barred(&access);
}

static bool gpu_was_granted(const struct user *user, int64_t since, const struct gpu *gpu)
{
	for (struct gq_subject past = past_begin(user, since); past_next(&past);)
		if (gpu_is_open(&past, user, gpu))
			return true;
	return false;
}

/* Whether the latest edit has lowered a limit of @scope that an ended grant had raised. */
static bool quota_was_cut(const struct user *user, int64_t since, enum gq_scope scope,
			  const struct gq_principal *group)
{
	struct gq_subject subject = policy_subject(&user->identity);
	struct gq_subject earlier = { policy_previous(), subject.identity, subject.now };
	struct gq_quota now = quota_of(&subject, user, scope, group);
	struct gq_quota before = quota_of(&earlier, user, scope, group);
	struct gq_quota granted = quota_granted(user, since, scope, group);
	bool cut = now.total.max < min_u64(before.total.max, granted.total.max);
	struct gpu *gpus[GQ_GPUS_MAX];

	for (unsigned int i = gpus_list(gpus); i--;) {
		uint64_t capacity = gpus[i]->ledger.capacity;

		cut |= gq_quota_on_gpu(&now, capacity).max <
		       min_u64(gq_quota_on_gpu(&before, capacity).max,
			       gq_quota_on_gpu(&granted, capacity).max);
	}
	return cut;
}

/* Whether the latest edit has taken from @user anything that an ended grant would let them keep. */
static bool edit_binds(const struct user *user, int64_t since)
{
	struct gq_subject subject = policy_subject(&user->identity);
	struct gq_subject earlier = { policy_previous(), subject.identity, subject.now };
	struct gq_subject past = past_begin(user, since);
	struct gpu *gpus[GQ_GPUS_MAX];

	if (!earlier.policy || !past_next(&past))
		return false;
	for (unsigned int i = gpus_list(gpus); i--;)
		if (!gpu_is_open(&subject, user, gpus[i]) && gpu_is_open(&earlier, user, gpus[i]) &&
		    gpu_was_granted(user, since, gpus[i]))
			return true;
	/* A user can be in hundreds of groups, of which the policy names a few. */
	for (size_t i = 0; i < user->identity.group_count; i++)
		if (gq_spelling(subject.policy, true, &user->identity.groups[i], 0) &&
		    quota_was_cut(user, since, GQ_SCOPE_GROUP, &user->identity.groups[i]))
			return true;
	return quota_was_cut(user, since, GQ_SCOPE_USER, NULL) ||
	       quota_was_cut(user, since, GQ_SCOPE_PROCESS, NULL);
}

/*
 * Starts @term anew if the latest edit binds, and returns whether it did. An edit that brings a new
 * name is judged only when the directory has said whether that name concerns @user.
 */
static bool term_check(struct grant_term *term, const struct user *user)
{
	bool binds;

	if (term->edition == policy_edition() || doubt_waits(user))
		return false;
	binds = edit_binds(user, term->since);
	term->edition = policy_edition();
	if (binds)
		term->since = policy_time();
	return binds;
}

void grant_end_check_job(struct job *job)
{
	if (job->booking.bytes && user_is_identified(job_person(job)) &&
	    term_check(&job->grant_term, job_person(job)))
		job_record_write(job);
}

struct gq_quota grant_end_job_quota(const struct job *job, const struct gq_account *account)
{
	return account_granted(job_person(job), job->grant_term.since, account);
}

/* Notes the peak of @process if a grant has ended since the last call. */
static void peak_note(struct process *process, int64_t since)
{
	struct ended_grant *grant = &process->grant;
	int64_t ended = 0;

	for (struct gq_subject past = past_begin(process->user, since); past_next(&past);)
		ended = past.now + 1;
	if (ended == grant->ended)
		return;
	grant->ended = ended;
	grant->peak = 0;
	for (unsigned int i = 0; ended && i < process->ledger.device_count; i++)
		grant->peak += process_peak(process, i);
}

/* Writes to the ledger what @process keeps of the grants that have ended after @since. */
static void ledger_fill(struct process *process, const struct job *booked, int64_t since)
{
	struct gq_process *ledger = &process->ledger;
	const struct user *user = process->user;

	ledger->kept = booked ? GQ_UNLIMITED : process->grant.peak;
	ledger->members[0].granted = quota_granted(user, since, GQ_SCOPE_PROCESS, NULL);
	gq_limit_tighten(&ledger->members[0].granted.total,
			 (struct gq_limit){ .max = process->cap });
	for (size_t i = 1; i < ledger->member_count; i++)
		ledger->members[i].granted =
			account_granted(user, since, ledger->members[i].account);

	for (unsigned int i = 0; i < ledger->device_count; i++) {
		struct gq_gpu_usage *usage = &ledger->usages[i];
		const struct gpu *gpu = gpu_of(usage);

		usage->kept = booked && job_gpus(booked) & gq_gpu_bit(gpu->index) ?
				      gq_booking_bytes(&booked->booking, usage->gpu) :
				      process_peak(process, i);
		usage->only_kept = usage->kept && gpu_access_is_barred(process, i) &&
				   gpu_was_granted(user, since, gpu);
		if (usage->only_kept && ledger->page)
			gq_process_drain(ledger, i);
	}
	for (struct gq_subject past = past_begin(user, since); past_next(&past);) {
		struct gq_rights rights;

		gq_rights_of(&past, &rights);
		if (was_exempt(user, &rights))
			rights.unified = max_u64(rights.unified, GQ_UNIFIED_CHARGE);
		process->grant.unified = max_u64(process->grant.unified, rights.unified);
	}
}

void grant_end_apply(struct process *process)
{
	struct job *booked = job_with_booking(process->job);
	struct gq_process *ledger = &process->ledger;
	struct ended_grant *grant = &process->grant;
	int64_t since;

	if (grant->applied)
		return;
	grant->unified = GQ_UNIFIED_DENY;
	ledger->kept = 0;
	for (unsigned int i = 0; i < ledger->device_count; i++) {
		ledger->usages[i].kept = 0;
		ledger->usages[i].only_kept = false;
	}
	/* After a restart, we may still lack the user's grants, the page or the first sample. */
	if (!user_is_identified(process->user) ||
	    (process->tracked ? !ledger->page : !gq_process_current(ledger, GQ_ALL_GPUS)))
		return;

	grant->applied = true;
	term_check(&grant->term, process->user);
	since = booked ? booked->grant_term.since : grant->term.since;
	peak_note(process, since);
	process_record_grant(process);
	if (grant->ended && (booked || grant->peak))
		ledger_fill(process, booked, since);
}

void grant_end_preview(struct process *process)
{
	const struct job *booked = job_with_booking(process->job);

	if (!booked || !user_is_identified(process->user))
		return;
	peak_note(process, booked->grant_term.since);
	if (process->grant.ended)
		ledger_fill(process, booked, booked->grant_term.since);
}

bool grant_end_covers(const struct process *process, unsigned int device)
{
	const struct gq_process *ledger = &process->ledger;

	return ledger->usages[device].kept &&
	       gq_usage_current(ledger, device) <= ledger->usages[device].kept &&
	       gq_process_current(ledger, GQ_ALL_GPUS) <= ledger->kept;
}
