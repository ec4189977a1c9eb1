/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/status.h"

#include "ctl/daemon/api/status_view.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/history/last_hour.h"
#include "ctl/daemon/idle/unit.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/leftover.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/measure/untracked.h"
#include "ctl/daemon/nvml/warnings.h"
#include "ctl/daemon/owner/slurm.h"
#include "ctl/daemon/owner/titles.h"
#include "ctl/daemon/place/hub_accounts.h"
#include "ctl/daemon/place/pins.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/policy/reload.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/publish/metrics_file.h"
#include "ctl/daemon/publish/notify.h"
#include "ctl/daemon/state/desktop.h"
#include "ctl/daemon/state/gpu_health.h"
#include "ctl/daemon/trouble/disk.h"
#include "ctl/daemon/trouble/gpus.h"
#include "ctl/daemon/trouble/trouble.h"
#include "ctl/daemon/trouble/watch.h"
#include "ctl/daemon/why/failures.h"

#define STATUS_VERSION 1
#define GRAPH_COLUMNS_MAX 512

static void put(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

static void put_count(json_t *object, const char *key, uint64_t count)
{
	put(object, key, json_integer((json_int_t)min_u64(count, INT64_MAX)));
}

/* Puts null for UINT64_MAX, which is both GQ_UNLIMITED and SAMPLE_NO_FIGURE. */
static void put_or_null(json_t *object, const char *key, uint64_t count)
{
	if (count == UINT64_MAX)
		put(object, key, json_null());
	else
		put_count(object, key, count);
}

json_t *status_text(const char *text)
{
	return text && *text ? json_string(text) : json_null();
}

static void put_text(json_t *object, const char *key, const char *text)
{
	put(object, key, status_text(text));
}

/* Appends an empty object to @list, and returns it. */
static json_t *row_add(json_t *list)
{
	json_t *row = json_object();

	return json_array_append_new(list, row) ? NULL : row;
}

/* Puts an empty array at @key, and returns it. */
static json_t *list_put(json_t *object, const char *key)
{
	put(object, key, json_array());
	return json_object_get(object, key);
}

/* Adds one limit: a percentage if @ppm is not 0, and otherwise a size. */
static void limit_add(json_t *list, const struct gq_limit *limit, uint32_t ppm, uint32_t line)
{
	json_t *row = row_add(list);

	put(row, "key", json_string(gq_limit_name(limit)));
	put_or_null(row, "max", ppm ? GQ_UNLIMITED : limit->max);
	put(row, "percent", ppm ? json_real(ppm / 1e4) : json_null());
	put_count(row, "line", gq_line_number(line));
	put_text(row, "file",
		 line ? gq_policy_file(policy_current(), settings.site.policy, line).str : NULL);
}

static void quota_add(json_t *list, const struct gq_quota *quota)
{
	if (quota->total.max != GQ_UNLIMITED)
		limit_add(list, &quota->total, 0, quota->total.line);
	if (quota->per_gpu.max == GQ_UNLIMITED)
		return;
	if (quota->per_gpu.max || !quota->share_ppm)
		limit_add(list, &quota->per_gpu, 0, quota->per_gpu.line);
	if (quota->share_ppm)
		limit_add(list, &quota->per_gpu, quota->share_ppm, quota->share_line);
}

static void account_put(json_t *row, const struct gq_account *account)
{
	uint64_t current = gq_account_current(account, GQ_ALL_GPUS);

	put_count(row, "current", current);
	put_count(row, "peak", max_u64(account->peak, current));
	put_count(row, "booked", gq_account_unused(account, GQ_ALL_GPUS, gq_account_current));
	put_or_null(row, "max", account->quota.total.max);
	put_count(row, "refusals", account->refusals);
	put_count(row, "retries", account->retries);
	put_count(row, "would_refuse", account->would_refuse);
}

/* On each GPU that has an owner or fair_share, lists the users who hold memory or wait for some. */
static void shares_add(json_t *list, const struct plan_input *input)
{
	for (int gpu = 0; gpu < (int)input->plan.gpu_count; gpu++) {
		for (size_t i = 0; i < input->plan.user_count; i++) {
			const struct gq_plan_user *plan_user = &input->plan.users[i];
			bool waits = plan_user->head && plan_user->head->gpus & gq_gpu_bit(gpu) &&
				     plan_user->entitlement[gpu];
			json_t *row;

			if (plan_user->entitlement[gpu] == GQ_UNLIMITED ||
			    (!plan_user->held[gpu] && !waits))
				continue;
			row = row_add(list);
			put_count(row, "gpu", gpu);
			put(row, "user", json_string(input->users[i]->name));
			put_count(row, "uid", input->users[i]->identity.user.id);
			put_count(row, "held", plan_user->held[gpu]);
			put_count(row, "entitlement", plan_user->entitlement[gpu]);
			put_count(row, "borrowed", gq_plan_user_borrowed(plan_user, gpu));
		}
	}
}

/* Returns the list of GPUs in the header of the section that has @closed, or NULL. */
static const char *closed_list(const struct gq_setting *closed)
{
	for (const struct gq_section *section = closed ? policy_current()->gpu_sections : NULL;
	     section; section = section->next_gpu_section)
		if (gq_section_setting(section, GQ_KEY_CLOSED) == closed)
			return section->name;
	return NULL;
}

static void gpu_add(json_t *list, const struct view *view, const struct gpu *gpu)
{
	uint64_t current = gq_account_current(&machine, &gpu->ledger);
	struct gq_gpu_rules rules = gpu_access_rules(gpu);
	char uuid[GQ_UUID_TEXT_SIZE];
	json_t *row = row_add(list), *owners;

	put_count(row, "index", gpu->index);
	put(row, "uuid", json_string(gq_uuid_format(&gpu->uuid, uuid)));
	put(row, "name", json_string(gpu->name));
	put_count(row, "capacity", gpu->ledger.capacity);
	put_count(row, "current", current);
	put_count(row, "taken", max_u64(current, gpu_shown_used(gpu)));
	put_count(row, "booked", gq_account_unused(&machine, &gpu->ledger, gq_account_current));
	put_count(row, "free", view_gpu_free(gpu));
	put_count(row, "free_for_you", view_gpu_free_for_caller(view, gpu));
	put_or_null(row, "used", gpu->used);
	put_or_null(row, "utilization", gpu->utilization);
	owners = list_put(row, "owners");
	gq_for_each_name(name, rules.owner ? rules.owner->names : "")
		json_array_append_new(owners, json_string(name));
	put(row, "lend", json_boolean(rules.lend));
	put(row, "fair_share", json_boolean(rules.fair_share));
	put_text(row, "claimed_by", gpu_claimant(gpu).str);
	put(row, "health", json_string(gpu_health_name(gpu_health_for(gpu, view->caller))));
	put_text(row, "closed", rules.closed ? rules.closed->text : NULL);
	put_text(row, "closed_list", closed_list(rules.closed));
	put(row, "exclusive", json_boolean(gpu_is_exclusive(gpu)));
}

static json_t *time_json(int64_t when)
{
	return json_string(gq_date_utc(when).text);
}

/*
 * Puts how long something has done nothing, which is @ms, or negative if it cannot be idle; and
 * when it is to be ended by its @warning.
 */
static void idle_put(json_t *row, int64_t ms, const struct idle_warning *warning)
{
	int64_t ends_at = (gq_wall_ms() + warning->ends_at - gq_now_ms()) / 1000;

	put(row, "idle_ends", warning->at ? time_json(ends_at) : json_null());
	put(row, "idle_ms", ms < 0 ? json_null() : json_integer(ms));
	put(row, "idle_since", ms < 0 ? json_null() : time_json((gq_wall_ms() - ms) / 1000));
}

json_t *status_mask(gq_gpu_mask mask)
{
	json_t *list = json_array();

	for (int i = 0; i < GQ_GPUS_MAX; i++)
		if (mask & gq_gpu_bit(i))
			json_array_append_new(list, json_integer(i));
	return list;
}

json_t *status_allowed_gpus(const struct gq_rights *rights)
{
	return rights->gpus.all ? json_null() :
				  status_mask(gq_gpu_set_resolve(&rights->gpus, gpus_inventory()));
}

static size_t user_waiting_jobs(const struct user *user)
{
	const struct job *job;
	size_t count = 0;

	list_for_each(job, &jobs, node)
		count += job_is_pending(job) && job_person(job) == user;
	return count;
}

static void user_add(json_t *list, const struct view *view, const struct user *user)
{
	const struct gq_rights *rights = &user->rights;
	json_t *row = row_add(list), *limits;

	put(row, "name", json_string(user->name));
	put_count(row, "uid", user->identity.user.id);
	put(row, "mode", json_string(gq_mode_name(rights->mode)));
	account_put(row, &user->account);
	put_or_null(row, "max", view_user_max(user));
	put_text(row, "would_refuse_last", user->would_refuse);
	put(row, "gpus", status_mask(gpu_access_in_use(user, false)));
	put_count(row, "waiting", user_waiting_jobs(user));
	put(row, "flags", json_pack(view_user_is_over(view, user) ? "[s]" : "[]", "over"));
	put(row, "governed", json_boolean(user_is_governed(user)));
	put(row, "allowed_gpus", status_allowed_gpus(rights));
	put_or_null(row, "gpu_count", rights->gpu_count);
	put(row, "grant_until", rights->grant_until ? time_json(rights->grant_until) : json_null());
	limits = list_put(row, "limits");
	quota_add(limits, &rights->user);
	quota_add(limits, &rights->process);
}

static void groups_add(json_t *list)
{
	const struct group *group;

	list_for_each(group, &groups, node) {
		json_t *row;

		if (gq_quota_is_unlimited(&group->account.quota))
			continue;
		row = row_add(list);
		put(row, "name", json_string(group->name));
		put_count(row, "gid", group->gid);
		account_put(row, &group->account);
		/* Peaks are observed one user at a time, so a sum over several users has none. */
		json_object_del(row, "peak");
		quota_add(list_put(row, "limits"), &group->account.quota);
	}
}

static uint64_t ms_between(int64_t from, int64_t to)
{
	return to > from ? to - from : 0;
}

/* A job has waited since its keeper began. A Slurm job has no keeper, and waits elsewhere. */
static void job_times_put(json_t *row, const struct job *job)
{
	bool started = job_has_started(job);
	uint64_t run_ms = started ? ms_between(job->started_at, gq_now_ms()) : UINT64_MAX;

	put(row, "started",
	    started ? time_json((gq_wall_ms() - (int64_t)run_ms) / 1000) : json_null());
	put_or_null(row, "run_ms", run_ms);
	put_or_null(row, "wait_ms",
		    job->keeper.pid ? ms_between(gq_task_start_ms(job->keeper.start),
						 started ? job->started_at : gq_now_ms()) :
				      UINT64_MAX);
}

static const char *job_reason(const struct job *job, const struct user *caller)
{
	if (caller != job_person(job) && *job->message.for_others)
		return job->message.for_others;
	return *job->message.text ? job->message.text : "its turn";
}

/* Returns what @job has booked on each of its GPUs, by rising index, or null if it books nothing.
 */
static json_t *job_shares(const struct job *job)
{
	json_t *shares;

	if (!job->booking.bytes)
		return json_null();
	shares = json_array();
	gq_for_each_gpu(index, job_gpus(job))
		json_array_append_new(shares, json_integer((json_int_t)job_booked_on(job, index)));
	return shares;
}

json_t *status_job(const struct job *job, const struct user *caller)
{
	const char *state = job_has_started(job) ? "running" : "refused";
	bool is_open = titles_are_open(caller, job_person(job));
	json_t *row = json_object(), *flags;

	put(row, "id", json_string(job_name(job).str));
	put_text(row, "name", job->label);
	put(row, "user", json_string(job_person(job)->name));
	put_count(row, "uid", job_person(job)->identity.user.id);
	put_or_null(row, "pid", (uint64_t)job->runner ?: UINT64_MAX);
	put_or_null(row, "keeper", (uint64_t)job->keeper.pid ?: UINT64_MAX);
	put_count(row, "keeper_start_ticks", job->keeper.start);
	put(row, "command", json_string(is_open ? job->command : job_program(job).str));
	put_text(row, "title", is_open ? gq_title_of_line(job->command).str : NULL);
	put(row, "login", json_string(job->user->name));
	job_times_put(row, job);
	put_text(row, "container", job->container.id);
	put_or_null(row, "slurm_job", job_slurm_id(job) ?: UINT64_MAX);
	put(row, "state", json_string(job_is_pending(job) ? "waiting" : state));
	put(row, "gpus", status_mask(job_gpus(job)));
	put(row, "candidates",
	    job->state == JOB_WAITING && ~job->request.candidates ?
		    status_mask(job->request.candidates) :
		    json_null());
	put_count(row, "gpu_count", job->request.count);
	put_or_null(row, "mem_per_gpu", job->request.size);
	put(row, "mem_on_gpus", job_shares(job));
	put(row, "mem_percent", job->request.ppm ? json_real(job->request.ppm / 1e4) : json_null());
	put_text(row, "waiting_for", job_is_pending(job) ? job_reason(job, caller) : NULL);
	account_put(row, &job->account);
	put_count(row, "booked", gq_booking_unused(&job->booking, GQ_ALL_GPUS, gq_account_current));

	flags = list_put(row, "flags");
	if (job->booking.given_back)
		json_array_append_new(flags, json_string("given_back"));
	if (booking_is_idle(job))
		json_array_append_new(flags, json_string("idle"));
	put(row, "works",
	    booking_is_idle(job) ? json_boolean(booking_idle_job_works(job)) : json_null());
	idle_put(row, booking_quiet_ms(job), &job->termination.idle);
	return row;
}

/* Whether @process has ever wanted or had anything on @device. */
static bool usage_is_shown(const struct process *process, unsigned int device)
{
	const struct overhead_gpu *on_gpu = &process->overhead.on[device];

	if (process->dead)
		return gq_usage_current(&process->ledger, device);
	return process->asked >> device & 1 || process_peak(process, device) || on_gpu->contexts ||
	       on_gpu->lists;
}

static void usage_add(json_t *list, const struct view *view, const struct process *process,
		      unsigned int device)
{
	const struct gq_plan_user *plan_user = plan_input_user(&view->input, process->user);
	const struct gq_process *ledger = &process->ledger;
	const struct gpu *gpu = gpu_of(&ledger->usages[device]);
	uint64_t current = gq_usage_current(ledger, device);
	json_t *row = row_add(list), *flags;

	put_count(row, "pid", process->task.pid);
	put(row, "user", json_string(process->user->name));
	put_count(row, "uid", process->user->identity.user.id);
	put_count(row, "gpu", gpu->index);
	put(row, "command", json_string(process->command));
	put_text(row, "title", title_for(view->caller, process));
	put(row, "login", json_string(process->login->name));
	put(row, "started", time_json(gq_task_start_time(process->task.start)));
	put_count(row, "start_ticks", process->task.start);
	put_or_null(row, "run_ms",
		    process->task.start && !process->dead ?
			    ms_between(gq_task_start_ms(process->task.start), gq_now_ms()) :
			    UINT64_MAX);
	put_text(row, "job", job_name(process->job).str);
	put_text(row, "container", process->container);
	put_or_null(row, "slurm_job", job_slurm_id(process->job) ?: UINT64_MAX);
	put_count(row, "current", current);
	put_count(row, "peak", process_peak(process, device));
	put_or_null(row, "overhead",
		    process->tracked ? ledger->usages[device].overhead : UINT64_MAX);
	put(row, "tracked", json_boolean(process->tracked));
	put(row, "desktop", json_boolean(current && usage_is_desktop(process, device)));
	put(row, "survivors",
	    snapshot_survivors_json(process->leftover.survivors, process->leftover.survivor_count));

	flags = list_put(row, "flags");
	if (view_usage_is_over(view, process, device))
		json_array_append_new(flags, json_string("over"));
	if (view_usage_is_over(view, process, device) && grant_end_covers(process, device))
		json_array_append_new(flags, json_string("grant_ended"));
	if (current && plan_user && gpu_is_placeable(gpu) &&
	    gq_plan_user_borrowed(plan_user, gpu->index))
		json_array_append_new(flags, json_string("borrowed"));
	activity_flags_add(flags, process, device);
	idle_put(row, activity_quiet_ms(process), idle_warning_of(process));
}

json_t *status_policy(void)
{
	char policy[PATH_MAX];

	gq_text_copy(policy, settings.site.policy, sizeof(policy));
	return *policy ? json_string(policy) : json_null();
}

static void health_warnings(json_t *warnings)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	unsigned int count = gpus_list(gpus);

	for (unsigned int i = 0; i < count; i++) {
		struct gq_text text = GQ_TEXT(GPU_WARNING_SIZE);

		if (gpu_health_warning(gpus[i], &text))
			json_array_append_new(warnings, json_string(text.buf));
	}
}

json_t *status_warnings(void)
{
	const char *others[] = { reload_warning(),       roster_warning(),      sampler_warning(),
				 pins_warning(),         limits_file_warning(), history_warning(),
				 metrics_file_warning(), notify_warning(),      slurm_warning(),
				 doubt_warning(),        hub_accounts_warning() };
	json_t *warnings = json_array();

	policy_warnings(warnings, gpus_inventory());
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i])
			json_array_append_new(warnings, json_string(others[i]));
	for (size_t i = 0; nvml_warnings_at(i); i++)
		json_array_append_new(warnings, json_string(nvml_warnings_at(i)));
	health_warnings(warnings);
	troubles_review();
	troubles_warnings(warnings);
	untracked_warnings(warnings);
	leftovers_warnings(warnings);
	return warnings;
}

json_t *status_header(void)
{
	return json_pack("{si so so}", "version", STATUS_VERSION, "policy", status_policy(),
			 "warnings", status_warnings());
}

static json_t *status_json(const struct view *view)
{
	json_t *status = status_header(), *list;
	const struct process *process;
	const struct user *user;
	const struct job *job;
	size_t waiting = 0;

	put(status, "troubles", troubles_json());
	put_count(status, "caller", view->caller->identity.user.id);
	list = list_put(status, "gpus");
	for (unsigned int i = 0; i < view->gpu_count; i++)
		gpu_add(list, view, view->gpus[i]);

	list = list_put(status, "users");
	list_for_each(user, &users, node)
		if (view_lists_user(view, user))
			user_add(list, view, user);
	groups_add(list_put(status, "groups"));
	shares_add(list_put(status, "shares"), &view->input);

	list = list_put(status, "jobs");
	list_for_each(job, &jobs, node) {
		if (job_has_started(job))
			json_array_append_new(list, status_job(job, view->caller));
		waiting += job_is_pending(job);
	}
	put_count(status, "waiting", waiting);
	put(status, "failures", failures_recent());

	list = list_put(status, "processes");
	list_for_each(process, &processes, node)
		for (unsigned int i = 0; i < process->ledger.device_count; i++)
			if (usage_is_shown(process, i))
				usage_add(list, view, process, i);
	return status;
}

/* Returns NULL if memory is short. */
static json_t *status_build(struct user *caller)
{
	struct view view;
	json_t *status = view_take(&view, caller) ? NULL : status_json(&view);

	view_release(&view);
	return status;
}

bool status_warnings_are_stale(const struct call *call)
{
	int64_t asked_at = call_began_at(call);
	bool disk = disk_trouble_look(asked_at), notify = notify_look(asked_at);

	if (gpu_troubles_are_present() && peer_awaits_sample(call->peer, 0, CALL_WAIT_MS))
		return true;
	return (disk || notify) && peer_waited_ms(call->peer) < CALL_BRIEF_WAIT_MS;
}

json_t *verb_status(struct call *call)
{
	bool stale = peer_awaits_sample(call->peer, sampler_period_ms() / 10, CALL_WAIT_MS);

	stale |= status_warnings_are_stale(call);
	if (call_waits_for(call, stale || !call->user->lookup.ended ||
					 user_lookups_are_running(true, CALL_BRIEF_WAIT_MS) ||
					 names_are_pending(CALL_BRIEF_WAIT_MS) ||
					 titles_are_pending(CALL_BRIEF_WAIT_MS) ||
					 policy_is_settling(CALL_BRIEF_WAIT_MS)))
		return NULL;
	return status_build(user_person(call->user));
}

/* Returns the number at @key in the request, brought into the range from 1 to @most. */
static int64_t request_count(const struct call *call, const char *key, uint64_t most)
{
	return (int64_t)min_u64(json_integer_value(json_object_get(call->request, key)), most) ?: 1;
}

json_t *verb_top(struct call *call)
{
	int64_t columns = request_count(call, "columns", GRAPH_COLUMNS_MAX);
	int64_t step = request_count(call, "step", LAST_HOUR_SECONDS);
	struct gpu *gpus[GQ_GPUS_MAX];
	const struct job *job;
	json_t *status;

	if (call_waits_for(call, !call->user->lookup.ended || sampler_is_coming(SAMPLE_FIRST)))
		return NULL;
	last_hour_update();
	status = status_build(user_person(call->user));
	for (unsigned int i = gpus_list(gpus); i--;)
		put(json_array_get(json_object_get(status, "gpus"), i), "graph",
		    last_hour_json(gpus[i], columns, step));
	list_for_each(job, &jobs, node)
		if (job_is_pending(job))
			json_array_append_new(json_object_get(status, "jobs"),
					      status_job(job, user_person(call->user)));
	return status;
}
