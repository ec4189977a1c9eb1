/* SPDX-License-Identifier: MIT */
/* Who reacts to what, and in which order. base/events.h says what each event means. */
#include "ctl/daemon/base/events.h"

#include "ctl/daemon/api/dispatch.h"
#include "ctl/daemon/api/jobs.h"
#include "ctl/daemon/api/metrics.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/history/holdings.h"
#include "ctl/daemon/history/last_hour.h"
#include "ctl/daemon/history/totals.h"
#include "ctl/daemon/idle/announce.h"
#include "ctl/daemon/idle/clock.h"
#include "ctl/daemon/idle/end.h"
#include "ctl/daemon/idle/need.h"
#include "ctl/daemon/loop/pidwatch.h"
#include "ctl/daemon/loop/throttle.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/gpu_work.h"
#include "ctl/daemon/measure/leftover.h"
#include "ctl/daemon/measure/overhead.h"
#include "ctl/daemon/measure/reconcile.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/measure/untracked.h"
#include "ctl/daemon/owner/slurm.h"
#include "ctl/daemon/owner/titles.h"
#include "ctl/daemon/place/hub_accounts.h"
#include "ctl/daemon/place/launch.h"
#include "ctl/daemon/place/pins.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/policy/numbers.h"
#include "ctl/daemon/policy/reload.h"
#include "ctl/daemon/publish/event_flood.h"
#include "ctl/daemon/publish/grant_reminder.h"
#include "ctl/daemon/publish/limit_events.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/publish/notify.h"
#include "ctl/daemon/publish/people.h"
#include "ctl/daemon/queue/not_started.h"
#include "ctl/daemon/queue/queue.h"
#include "ctl/daemon/server/listener.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/server/shim_requests.h"
#include "ctl/daemon/state/gpu_health.h"
#include "ctl/daemon/trouble/gpus.h"
#include "ctl/daemon/trouble/watch.h"
#include "ctl/daemon/why/ends.h"
#include "ctl/daemon/why/failures.h"

#define MANY_PROCESSES_TICKS 4

/* These steps visit every process, so with many processes most of them run less often. */
static void processes_tick(void)
{
	static unsigned int ticks;

	if (activity_tick()) {
		idle_end_tick();
		idle_announce_tick();
		idle_clocks_save();
	}
	if (processes_are_many() && ++ticks % MANY_PROCESSES_TICKS)
		return;
	last_hour_update();
	holdings_look();
	failures_tick();
	totals_advance();
	untracked_tick();
	titles_read();
}

void on_tick(void)
{
	policy_tick();
	names_tick();
	users_tick();
	doubt_tick();
	pidwatch_tick();
	reconcile_tick();
	leftovers_tick();
	jobs_tick();
	slurm_tick();
	processes_tick();
	terminate_tick();
	grant_reminder_tick();
	limit_events_tick();
	flood_tick();
	history_tick();
	metrics_tick();
	notify_tick();
	sampler_tick();
	gpu_health_update();
	reload_tick();
	troubles_tick();
	roster_mend(list_empty(&processes) && list_empty(&jobs));
	people_tick();
	hub_accounts_tick();
	launch_tidy();
	pins_tick();
	limits_tick();
	if (!sampler_is_starting())
		limits_file_allow();
	limits_file_flush();
	listener_tick();
	throttle_tick();
	peers_wake();
}

void on_policy_applied(void)
{
	users_apply_policy();
	gpu_health_update();
}

void on_names_changed(bool aliases)
{
	users_apply_policy();
	/* A group's pin needs only its gid, and must not wait for the search of its members. */
	pins_flush();
	if (aliases)
		users_look_up();
	people_look_up();
}

void on_policy_installed(bool aliases)
{
	names_look_up();
	limit_events_see_policy();
	if (aliases)
		users_look_up();
	hub_accounts_find();
	people_look_up();
}

void on_policy_text_changed(void)
{
	history_policy_changed(NULL, "a new text is in force");
}

void on_user_added(struct user *user)
{
	doubt_apply(user);
	activity_apply_policy();
	pins_outdate();
}

void on_people_found(void)
{
	pins_outdate();
	pins_flush();
	limits_file_outdate();
	limits_file_flush();
}

void on_rights_changed(struct user *user)
{
	doubt_apply(user);
	limits_apply_policy(user);
	activity_apply_policy();
	pins_outdate();
	limits_file_outdate();
}

void on_sample_begin(void)
{
	reconcile_begin();
}

void on_sample(const struct sample *sample)
{
	/* A GPU's size or index has changed, so a percentage or an index means something else. */
	if (gpus_update(sample)) {
		limits_apply_policy(NULL);
		pins_outdate();
		limits_file_outdate();
		slurm_resize();
	}
	gpus_sum_memory();
	numbers_see(policy_current(), gpus_inventory());
	gpu_troubles_take_sample(sample);
	limits_file_allow();
	reconcile_end(sample);
	gpu_work_take_sample(sample);
	titles_read();
	gpu_health_update();
	idle_end_due();
}

void on_gpu_health_changed(void)
{
	pins_outdate();
	queue_wake();
}

void on_process_added(struct process *process)
{
	activity_update(process);
}

void on_process_died(struct process *process)
{
	leftover_begin(process);
	terminate_survivors(process);
}

void on_process_ending(struct process *process)
{
	if (process->peer)
		peer_close(process->peer);
	launch_leave(process);
	flood_end(process->task.pid);
	idle_clock_drop_process(process);
	title_remember(process);
	if (process->user)
		failures_close(process);
	if (process->ledger.page)
		last_hour_take_peaks(process);
	holdings_end_process(process);
	overhead_reset(process, NULL, 0);
}

void on_job_message(struct job *job)
{
	jobs_answer_listener(job);
}

void on_end_ordered(const struct job *job, const struct process *process,
		    const struct end_order *order)
{
	ends_note_order(job, process, order);
}

void on_job_ending(struct job *job)
{
	ends_close_job(job);
	if (job->state == JOB_REFUSED)
		idle_need_note_job(job);
	idle_clock_drop_job(job);
	not_started_job(job);
	holdings_end_job(job);
	history_job_ended(job);
	if (job_gpus(job))
		limits_outdate();
	if (job->message.listener)
		peer_close(job->message.listener);
}

void on_event(const struct event_entry *entry)
{
	event_log(entry);
	notify_event(entry);
	history_add_event(entry);
}

void on_room_changed(void)
{
	queue_wake();
}

void on_figures_changed(void)
{
	peers_wake();
}

int on_packet(struct peer *peer, const union packet *packet, size_t len)
{
	if (!peer->throttle)
		return peer_reject(peer, "this user has too many connections to it");
	if (packet->json[0] != '{')
		return shim_requests_handle(peer, packet, len);
	if (len == sizeof(*packet))
		return peer_reject(peer, "the request is too large");
	if (throttle_has_too_much_unread(peer->throttle))
		return peer_reject(peer, "this user leaves too many of its replies unread");
	return dispatch_request(peer, packet->json, len);
}
