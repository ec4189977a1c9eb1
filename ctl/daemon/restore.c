/* SPDX-License-Identifier: MIT */
/* A restored process is charged its whole recorded grant, stock and overhead included, until it
 * rejoins. */
#include "ctl/daemon/restore.h"

#include "ctl/daemon/process.h"

static void process_restore(const struct roster_record *record)
{
	struct user *user = user_get(record->uid);
	struct process *process;

	if (user && !process_find(record->pid, record->start) &&
	    !process_add(record->pid, record->start, user, job_by_id(record->job), &process))
		process_track(process);
}

static void grant_restore(const struct roster_record *record)
{
	struct process *process = process_find(record->pid, record->start);
	struct gq_wire_device devices[GQ_DEVICES_MAX];
	unsigned int count;

	if (!process || process->client.device_count == GQ_DEVICES_MAX)
		return;
	for (count = 0; count < process->client.device_count; count++) {
		const struct gq_holding *holding = &process->client.holdings[count];

		devices[count] = (struct gq_wire_device){ .uuid = gpu_of(holding)->uuid,
							  .charged = holding->granted };
	}
	devices[count++] = (struct gq_wire_device){ .uuid = record->gpu_uuid,
						    .capacity = record->gpu_capacity,
						    .charged = record->bytes,
						    .index = record->gpu_index };
	process_set_holdings(process, devices, count, NULL);
}

void restore(const struct roster_record *records, size_t count)
{
	struct job *job, *next;

	for (size_t i = 0; i < count; i++) {
		if (records[i].type == ROSTER_JOB && records[i].job && !job_by_id(records[i].job))
			job_add(&records[i]);
		else if (records[i].type == ROSTER_PROCESS)
			process_restore(&records[i]);
		else if (records[i].type == ROSTER_GRANT)
			grant_restore(&records[i]);
	}

	/* Now only keepers and members hold jobs. Outer ones come first, so @next is never freed.
	 */
	list_for_each_safe(job, next, &jobs, node)
		job_put(job);
}
