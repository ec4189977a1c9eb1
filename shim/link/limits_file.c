/* SPDX-License-Identifier: MIT */
#include "shim/link/limits_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/os/task.h"
#include "core/protocol/limits_file.h"
#include "core/site/state_file.h"
#include "core/types/gpuset.h"
#include "shim/link/which_daemon.h"
#include "shim/util/ids.h"

/* Returns the contents of @path for the caller to free, or NULL unless it is a whole file. */
static struct gq_limits_head *file_load(const char *path)
{
	struct gq_limits_head *head;
	struct gq_file file;

	if (gq_file_read(path, GQ_LIMITS_SIZE_MAX, &file, NULL))
		return NULL;
	head = (struct gq_limits_head *)file.data;
	if (file.len >= sizeof(*head) &&
	    !memcmp(head->magic, GQ_LIMITS_MAGIC, sizeof(head->magic)) &&
	    head->gpu_count <= GQ_GPUS_MAX && head->record_count > GQ_LIMITS_CONTAINERS &&
	    file.len == gq_limits_offset(head->gpu_count, head->record_count))
		return head;
	free(head);
	return NULL;
}

static struct gq_limits_head *file_find(void)
{
	/* The paths are not on the stack, because the program's threads may have small ones. */
	char *path = calloc(2, PATH_MAX), *dir;
	struct gq_limits_head *head = NULL;

	if (!path)
		return NULL;
	dir = path + PATH_MAX;
	gq_format(path, PATH_MAX, "%s." GQ_LIMITS_SUFFIX, gq_site.socket);
	if (!gq_site_check(NULL))
		head = file_load(path);
	if (!head && gq_site_state_dir(gq_site.system, dir) &&
	    gq_state_file_find(&gq_site, dir, GQ_STATE_LIMITS, path))
		head = file_load(path);
	free(path);
	return head;
}

/* Returns the place of @device in the file's list of GPUs, or -1. */
static int gpu_find(const struct gq_limits_head *head, const struct gq_wire_device *device)
{
	for (uint32_t i = 0; i < head->gpu_count; i++)
		if (gq_uuid_equal(&gq_limits_gpus(head)[i].uuid, &device->uuid))
			return (int)i;
	return -1;
}

/* Lowers @limits to those of @record. They stay unenforced only if @record is. */
static void record_apply(struct gq_offline_limits *limits, const struct gq_devices *devices,
			 const struct gq_limits_head *head, const struct gq_limits_record *record)
{
	uint64_t unenforced = limits->flags & record->flags & GQ_PAGE_UNENFORCED;

	limits->flags = ((limits->flags | record->flags) & ~GQ_PAGE_UNENFORCED) | unenforced;
	gq_limit_tighten(&limits->total, record->total);
	for (unsigned int i = 0; i < devices->count; i++) {
		int at = gpu_find(head, &devices->list[i]);
		struct gq_limit *limit = &limits->per_gpu[i];

		if (at < 0) {
			gq_limit_tighten(limit, record->other_size);
			gq_limit_tighten(limit, gq_quota_on_gpu(&record->other_share,
								devices->list[i].capacity));
			limits->contested[i] |= record->other_may_be_barred;
			continue;
		}
		gq_limit_tighten(limit, gq_limits_on_gpus(record)[at].limit);
		limits->barred[i] = limits->barred[i] ?: gq_limits_on_gpus(record)[at].barred;
		limits->contested[i] |= gq_limits_gpus(head)[at].booked;
		limits->closed[i] = gq_limits_on_gpus(record)[at].closed;
		limits->index[i] = gq_limits_gpus(head)[at].index;
	}
}

/* Applies the record of @kind for @id, and returns whether there is one. */
static bool id_apply(struct gq_offline_limits *limits, const struct gq_devices *devices,
		     const struct gq_limits_head *head, enum gq_limits_kind kind, uint32_t id)
{
	for (uint32_t i = 0; i < head->record_count; i++) {
		const struct gq_limits_record *record = gq_limits_record(head, i);

		if (record->kind == kind && record->id == id) {
			record_apply(limits, devices, head, record);
			return true;
		}
	}
	return false;
}

/* Applies the records of the uid and the gids in @ids. Returns false if several groups have one. */
static bool ids_apply(struct gq_offline_limits *limits, const struct gq_devices *devices,
		      const struct gq_limits_head *head, const char *ids)
{
	int groups = 0;
	char *end;

	if (id_apply(limits, devices, head, GQ_LIMITS_USER, strtoul(ids, &end, 10)))
		return true;
	while (*end == ',')
		groups += id_apply(limits, devices, head, GQ_LIMITS_GROUP,
				   strtoul(end + 1, &end, 10));
	if (!groups)
		record_apply(limits, devices, head, gq_limits_record(head, GQ_LIMITS_DEFAULT));
	return groups <= 1;
}

/* Applies the records of our user. Returns false if the daemon might decide otherwise. */
static bool user_apply(struct gq_offline_limits *limits, const struct gq_devices *devices,
		       const struct gq_limits_head *head)
{
	uint64_t ours = gq_user_namespace();
	bool same_ids = !ours || !head->user_namespace || ours == head->user_namespace;
	bool in_container = gq_in_container();
	AUTO_FREE char *own = gq_ids_text();
	const char *ids = in_container ? gq_getenv(GQ_ENV_IDS) : own;

	if (ids)
		return ids_apply(limits, devices, head, ids) && same_ids && !in_container;
	record_apply(limits, devices, head, gq_limits_record(head, GQ_LIMITS_CONTAINERS));
	return false;
}

/* Returns whether the policy says to wait, and somebody has a rule that is worth waiting for. */
static bool anybody_would_wait(const struct gq_devices *devices, const struct gq_limits_head *head)
{
	struct gq_offline_limits strictest;
	bool limited = false;

	gq_offline_init(&strictest, devices, GQ_PAGE_UNENFORCED);
	for (uint32_t i = 0; i < head->record_count; i++)
		record_apply(&strictest, devices, head, gq_limits_record(head, i));
	for (unsigned int i = 0; i < devices->count; i++)
		limited |= strictest.barred[i] || strictest.contested[i] ||
			   gq_offline_max(&strictest, i) != GQ_UNLIMITED;
	return strictest.flags & GQ_PAGE_WAIT && (limited || strictest.flags & GQ_PAGE_GPU_COUNT);
}

/*
 * Whether Slurm may have started us, and tells the daemon what its jobs may hold. A container may
 * not have been given Slurm's variables.
 */
static bool slurm_may_limit(void)
{
	char path[GQ_SOCKET_PATH_SIZE + sizeof(GQ_SLURM_ASSIGNMENTS) + 1];

	gq_format(path, sizeof(path), "%s." GQ_SLURM_ASSIGNMENTS, gq_site.socket);
	return (gq_getenv(GQ_ENV_SLURM_JOB) || gq_in_container()) && !access(path, F_OK);
}

void gq_limits_file_read(struct gq_offline_limits *limits, const struct gq_devices *devices)
{
	AUTO_FREE struct gq_limits_head *head = file_find();
	uint64_t cap = gq_job_cap();

	if (!limits->known) {
		gq_offline_init(limits, devices, head ? GQ_PAGE_UNENFORCED : 0);
		limits->known = head;
		if (head && !user_apply(limits, devices, head))
			limits->unsure = anybody_would_wait(devices, head);
		/* No daemon has ever served this policy, so one must start before we know more. */
		if (!head && *gq_site.policy) {
			limits->flags = gq_site.system ? 0 : GQ_PAGE_PERSONAL;
			limits->unsure = true;
		}
		gq_limit_tighten(&limits->total, (struct gq_limit){ cap, 0, GQ_SCOPE_JOB, false });
		if (cap != GQ_UNLIMITED || slurm_may_limit())
			limits->flags |= GQ_PAGE_SHARED;
	}
	if (!head)
		return;
	gq_format(limits->contact, sizeof(limits->contact), "%.*s", (int)sizeof(head->contact),
		  head->contact);
	gq_format(limits->fragments, sizeof(limits->fragments), "%.*s",
		  (int)sizeof(head->fragments), head->fragments);
}
