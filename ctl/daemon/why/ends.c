/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/why/ends.h"

#include <signal.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/task.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/state/job_end.h"
#include "ctl/daemon/why/failures.h"

static json_t *task_json(const struct pidwatch *task)
{
	return json_pack("{si sI}", "pid", task->pid, "start_ticks", json_size(task->start));
}

/* Starts a record about @process, or if that is NULL, about @job. @kind begins its key. */
static json_t *record_start(const char *kind, const struct job *job, const struct process *process,
			    int64_t time_ms)
{
	const struct pidwatch *task = process ? &process->task : &job->keeper;
	const struct user *user = process ? process->user : job_person(job);
	const struct gq_account *account = process ? &process->ledger.self : &job->account;
	uint32_t slurm_job = job_slurm_id(job);
	json_t *record, *self;

	self = json_pack("{ss ss sI}", "user", user->name, "command",
			 process ? process->command : job_public_name(job).str, "bytes",
			 json_size(gq_account_current(account, GQ_ALL_GPUS)));
	record = json_pack("{so sI ss ss? ss? so? ss sI ss? sI so}", "key",
			   json_sprintf("%s-%s-%d-%llu", kind, job_name(job).str, task->pid,
					(unsigned long long)task->start),
			   "uid", (json_int_t)user->identity.user.id, "user", user->name, "job",
			   job ? job_name(job).str : NULL, "job_name",
			   job ? job_public_name(job).str : NULL, "slurm_job",
			   slurm_job ? json_integer(slurm_job) : NULL, "time",
			   gq_date_utc(time_ms / 1000).text, "time_ms", (json_int_t)time_ms,
			   "contact", gq_policy_contact(policy_current()), "peak",
			   json_size(account->peak), "self", self);
	if (!record)
		return NULL;
	if (!process) {
		json_object_set_new(record, "keeper", task_json(task));
		return record;
	}
	json_object_update_new(record, task_json(task));
	json_object_update_new(self, task_json(task));
	if (*process->container)
		json_object_set_new(record, "container", json_string(process->container));
	return record;
}

static void order_record(const struct job *job, const struct process *process, bool whole_job,
			 const struct end_order *order)
{
	json_auto_t *record = record_start("end", job, process, gq_wall_ms());
	gq_gpu_mask gpus = process ? terminate_gpus_of(process) : job->placement.gpus;
	struct end_text rule = end_order_rule(order);

	if (json_object_update_new(
		    record,
		    json_pack("{ss ss ss? ss? ss? ss? so? sb sb}", "cause",
			      gq_result_word(order->cause), "outcome", "running", "message",
			      order->reason, "by", order->by, "sudo_user", order->sudo_user, "rule",
			      *rule.str ? rule.str : NULL, "gpu",
			      gpus ? json_integer(gq_gpu_mask_first(gpus)) : NULL, "whole_job",
			      whole_job, "waiting", job && job_is_pending(job))))
		return;
	failures_keep(record, ROW_ENDED);
}

void ends_note_order(const struct job *job, const struct process *process,
		     const struct end_order *order)
{
	const struct gq_member *member;

	if (process) {
		order_record(process->job, process, false, order);
		return;
	}
	/* It is no bad news that users have taken their own jobs from the queue. */
	if (job_is_pending(job) && order->by && !strcmp(order->by, job_person(job)->name))
		return;
	if (list_empty(&job->account.members))
		order_record(job, NULL, true, order);
	list_for_each(member, &job->account.members, node)
		order_record(process_of_member(member)->job, process_of_member(member), true,
			     order);
}

/*
 * Whether @end is bad news that no other record tells. Ctrl-C and a closed pipe are the user's own
 * doing. A result is unknown if something has killed the whole job with its keeper.
 */
static bool is_mishap(const struct gq_job_end *end)
{
	return end->result == GQ_RESULT_FAILED || end->result == GQ_RESULT_NOT_STARTED ||
	       end->result == GQ_RESULT_UNKNOWN ||
	       (end->result == GQ_RESULT_SIGNAL && end->signal != SIGINT && end->signal != SIGPIPE);
}

void ends_note_exit(const struct job *job)
{
	struct gq_job_end end = job_end_of(job);
	int64_t ago = job->end.exited_at ? gq_now_ms() - job->end.exited_at : 0;
	struct gq_text message = GQ_TEXT(GQ_NOTICE_SIZE);
	json_auto_t *record = NULL;

	if (job->request.trial)
		return;
	if (end.result == GQ_RESULT_NOT_STARTED)
		gq_text_add(&message, "%.*s", (int)strcspn(job->message.text, "\n"),
			    job->message.text);
	record = record_start("result", job, NULL, gq_wall_ms() - ago);
	if (json_object_update_new(record,
				   json_pack("{ss ss so? so? ss? ss? sb}", "outcome", "exited",
					     "result", gq_result_word(end.result), "exit_code",
					     end.exit_code < 0 ? NULL : json_integer(end.exit_code),
					     "signal", end.signal ? json_integer(end.signal) : NULL,
					     "by", end.by, "message",
					     message.len ? gq_text_clean(message.buf) : NULL,
					     "mishap", is_mishap(&end))))
		return;
	failures_keep(record, is_mishap(&end) ? ROW_MISHAP : ROW_RESULT);
}

void ends_close_job(const struct job *job)
{
	struct gq_job_end end = job_end_of(job);
	struct gq_text result = GQ_TEXT(160);

	/* Only Slurm knows how its job has ended, or whether it is merely between two steps. */
	if (gq_job_slurm(job->id) && end.result == GQ_RESULT_UNKNOWN)
		return;
	ends_note_exit(job);
	if (!job_has_started(job))
		return;
	gq_job_end_print(&end, &result);
	event_record(&(struct event){ .kind = EVENT_JOB_ENDED,
				      .job = job,
				      .cause = gq_result_word(end.result),
				      .by = end.by,
				      .at_ms = gq_wall_ms() - job_end_ago_ms(job),
				      .echo = job->end.whole && gq_result_is_cause(end.result) },
		     "%s %s", terminate_name_of(job, NULL).str, result.buf);
}
