/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/idle/announce.h"

#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/idle/unit.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/publish/event.h"

static void process_announce(const struct process *process)
{
	event_record(&(struct event){ .kind = EVENT_IDLE,
				      .process = process,
				      .echo = idle_warning_of(process)->at },
		     "pid %d (%s%s) holds %s of GPU memory, and has done nothing for %s",
		     process->task.pid, process->command, process->dead ? ", dead" : "",
		     gq_size_human(gq_process_current(&process->ledger, GQ_ALL_GPUS)).str,
		     gq_age_human(activity_idle_ms(process)).str);
}

static void booking_announce(struct job *job)
{
	bool warned = job->termination.idle.at;
	char text[GQ_NOTICE_SIZE];

	gq_format(text, sizeof(text), "%s has booked %s of GPU memory, and has used none for %s",
		  terminate_name_of(job, NULL).str,
		  gq_size_human(gq_booking_bytes(&job->booking, GQ_ALL_GPUS)).str,
		  gq_age_human(booking_unused_ms(job)).str);
	event_record(&(struct event){ .kind = EVENT_IDLE, .job = job, .echo = warned }, "%s", text);
	if (!warned)
		job_tell(job, text, true);
}

void idle_announce_tick(void)
{
	struct process *process;
	struct job *job;

	list_for_each(process, &processes, node) {
		bool idle = activity_idle_ms(process) && process->activity.held;

		if (idle && !process->activity.idle_notified)
			process_announce(process);
		process->activity.idle_notified = idle;
	}
	list_for_each(job, &jobs, node) {
		bool idle = job->state == JOB_RUNNING && booking_is_idle(job);

		if (idle && !job->use.idle_notified)
			booking_announce(job);
		job->use.idle_notified = idle;
	}
}
