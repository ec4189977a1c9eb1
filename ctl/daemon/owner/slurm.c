/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/owner/slurm.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/os/shortage.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/state/process.h"

#define ASSIGNMENT_SIZE_MAX (64 * GQ_KIB)
#define CHECK_MS 1000
#define EMPTY_MS 5000         /* a job is given up when its cgroup has been empty for this long */
#define UNNUMBERED_MS 3600000 /* how often we look whether that warning is still true */
#define UNNUMBERED                                                                          \
	"a Slurm job gets no cap, because 'gpuquota slurm prolog' has not run for it with " \
	"SLURM_JOB_SLUID; check Prolog= in slurm.conf, and 'journalctl -t gpuquota'"

/*
 * The result of a search through the cgroups of all processes. That takes seconds on a busy
 * machine, so a worker does it, and this belongs to the worker's thread while it runs.
 */
static struct {
	struct found_process {
		uint32_t slurm_id;
		pid_t pid;
	} * found;
	size_t count;
	bool failed; /* some process may have been missed */
} search;

static bool resize_needed; /* some job is stale, or waits for the size of a GPU */
static bool unnumbered;
static int64_t unnumbered_at; /* when a process was last seen in such a cgroup */

/* Whether nobody but root or the daemon's user can have made the file. */
static bool is_trusted(const struct stat *st)
{
	return !st->st_uid || st->st_uid == geteuid();
}

int slurm_find_id(struct gq_origin *origin)
{
	char path[sizeof(struct socket_file_path) + GQ_SLUID_SIZE], target[16] = "";
	struct stat st;
	uint64_t id;

	if (!*origin->sluid)
		return 0;
	gq_format(path, sizeof(path), "%s/%s", socket_file_path(GQ_SLURM_ASSIGNMENTS).str,
		  origin->sluid);
	if (lstat(path, &st) || readlink(path, target, sizeof(target) - 1) < 0)
		return gq_is_shortage(-errno) ? -errno : 0;
	id = gq_job_id_parse(target);
	if (is_trusted(&st) && id <= UINT32_MAX)
		origin->slurm = (uint32_t)id;
	return 0;
}

/* Reads the Slurm job of @pid into @origin. Returns 0, or -errno in a shortage. */
static int origin_read(pid_t pid, struct gq_origin *origin)
{
	int ret = gq_origin_read_cgroups(pid, origin);

	return ret ?: slurm_find_id(origin);
}

const char *slurm_warning(void)
{
	return unnumbered ? UNNUMBERED : NULL;
}

void slurm_note_unnumbered(void)
{
	/* No Prolog speaks to a user's own daemon. */
	if (settings.personal)
		return;
	if (!unnumbered)
		log_line(UNNUMBERED);
	unnumbered = true;
	unnumbered_at = gq_now_ms();
}

/* Ends the warning if no such process is left. The next job renews it unless that is mended. */
static void unnumbered_review(void)
{
	const struct process *process;
	struct gq_origin origin;

	if (!unnumbered || gq_now_ms() - unnumbered_at < UNNUMBERED_MS)
		return;
	list_for_each(process, &processes, node)
		if (!origin_read(process->task.pid, &origin) && *origin.sluid && !origin.slurm)
			break;
	unnumbered = process;
	unnumbered_at = gq_now_ms();
}

/*
 * Sets @assignment to the Prolog's file for the job @id, or to NULL if there is none. A file that
 * others could have written counts as none. Returns 0, or -errno in a shortage.
 */
static int assignment_read(uint32_t id, json_t **assignment)
{
	char path[sizeof(struct socket_file_path) + 16];
	struct gq_file file = { 0 };
	struct stat st;
	int fd, ret = -EPERM;

	*assignment = NULL;
	gq_format(path, sizeof(path), "%s/%u", socket_file_path(GQ_SLURM_ASSIGNMENTS).str, id);
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	if (fd < 0)
		return gq_is_shortage(-errno) ? -errno : 0;
	if (!fstat(fd, &st) && is_trusted(&st))
		ret = gq_file_read_fd(fd, path, ASSIGNMENT_SIZE_MAX, &file, NULL);
	if (!ret)
		*assignment = json_loadb(file.data, file.len, 0, NULL);
	free(file.data);
	close(fd);
	if (gq_is_shortage(ret))
		return ret;
	if (json_is_integer(json_object_get(*assignment, "uid")))
		return 0;
	log_line("%s is not a grant of the Prolog's, so the job has no cap", path);
	json_decref(*assignment);
	*assignment = NULL;
	return 0;
}

/* Returns the bytes that @job gets on @gpu, or 0 if it has no shards there or we cannot tell. */
static uint64_t share_of(struct job *job, const json_t *gpu_entry, const struct gpu *gpu)
{
	json_int_t shards = json_integer_value(json_object_get(gpu_entry, "shards")),
		   of = json_integer_value(json_object_get(gpu_entry, "of"));

	if (shards <= 0 || of < shards)
		return 0;
	if (!gpu || !gpu->ledger.capacity) {
		job->slurm.stale = resize_needed = true;
		return 0;
	}
	return max_u64((uint64_t)((unsigned __int128)gpu->ledger.capacity * shards / of), 1);
}

/* Books and starts @job anew. @assignment may be NULL, which gives no GPUs and no cap. */
static void assignment_apply(struct job *job, const json_t *assignment)
{
	struct gq_wire_device devices[GQ_DEVICES_MAX];
	uint64_t shares[GQ_DEVICES_MAX];
	const json_t *gpu_entry;
	unsigned int count = 0;
	bool capped = false;
	size_t i;

	json_array_foreach(json_object_get(assignment, "gpus"), i, gpu_entry) {
		struct gq_wire_device *device = &devices[count];
		const struct gpu *gpu;

		if (count == GQ_DEVICES_MAX)
			break;
		*device = (struct gq_wire_device){ .index = -1 };
		if (gq_uuid_parse(json_string_value(json_object_get(gpu_entry, "uuid")) ?: "",
				  &device->uuid))
			continue;
		gpu = gpu_find(&device->uuid);
		shares[count] = share_of(job, gpu_entry, gpu);
		if (!gpu)
			continue;
		device->capacity = gpu->ledger.capacity;
		capped |= shares[count++] > 0;
	}
	gq_text_copy(job->label, json_string_value(json_object_get(assignment, "name")) ?: "",
		     sizeof(job->label));
	job_release_booking(job);
	/* Slurm can give an id to another user while the last job of that id is still here. */
	if (assignment)
		job->user = user_get(json_integer_value(json_object_get(assignment, "uid"))) ?:
				    job->user;
	/* A GPU with no shards beside one with shards is all the job's. */
	for (i = 0; i < count; i++)
		job_place(job, &devices[i], capped ? shares[i] ?: devices[i].capacity : 0);
	job->request =
		(struct job_request){ .size = job->booking.bytes ?: GQ_UNLIMITED, .count = count };
	job_start(job);

	/* This links the booking, and takes back the stock that others hold in its room. */
	limits_apply_policy(NULL);
}

/* Keeps @job alive until slurm_release(), as a keeper would. */
static void slurm_hold(struct job *job)
{
	if (!job->slurm.active)
		job_get(job);
	job->slurm.active = true;
	job->slurm.seen_at = gq_now_ms();
}

void slurm_restore(struct job *job)
{
	slurm_hold(job);
	job->slurm.stale = resize_needed = true;
}

/*
 * Ends @job's booking. The processes that are left of the job keep a cap. Without a booking that is
 * one size for all GPUs, so it is the smallest of the shares.
 */
static void booking_end(struct job *job)
{
	struct gq_limit *cap = &job->account.quota.per_gpu;

	for (unsigned int i = 0; i < job->booking.gpu_count; i++)
		cap->max = min_u64(cap->max, job->booking.bytes_on[i] ?: cap->max);
	job_release_booking(job);
	limits_apply_policy(job_person(job));
}

static void slurm_release(struct job *job)
{
	if (!job->slurm.active)
		return;
	job->slurm.active = false;
	booking_end(job);
	job_put(job);
}

/* Finds or adds the job @id. Without an @assignment, a new job is that of @uid and has no cap. */
static struct job *slurm_begin(uint32_t id, const json_t *assignment, uid_t uid)
{
	struct job *job = job_get(job_by_id(GQ_SLURM_JOB | id));

	if (assignment)
		uid = json_integer_value(json_object_get(assignment, "uid"));
	if (!job)
		job = job_add(GQ_SLURM_JOB | id, uid, NULL, 0, 0);
	if (!job)
		return NULL;
	slurm_hold(job);
	if (assignment || !job_has_started(job))
		assignment_apply(job, assignment);
	job_put(job);
	return job;
}

int slurm_job(uint32_t id, pid_t pid, struct job **found)
{
	struct job *job = job_by_id(GQ_SLURM_JOB | id);

	unnumbered = false;
	if (!job || !job->slurm.active || !job_has_started(job)) {
		uid_t uid = 0;
		json_auto_t *assignment = NULL;
		int ret = gq_task_real_uid(pid, &uid);

		if (!gq_is_shortage(ret))
			ret = assignment_read(id, &assignment);
		if (ret)
			return ret;
		job = slurm_begin(id, assignment, uid);
	}
	if (!job)
		return -ENOMEM;
	if (!job->slurm.member_pid)
		job->slurm.member_pid = pid;
	*found = job;
	return 0;
}

void slurm_resize(void)
{
	struct job *job;

	if (!resize_needed)
		return;
	resize_needed = false;
	list_for_each(job, &jobs, node) {
		bool reread = job->slurm.active &&
			      (job->slurm.stale || job->request.size == GQ_UNLIMITED);
		json_auto_t *assignment = NULL;

		if (reread && assignment_read(gq_job_slurm(job->id), &assignment)) {
			resize_needed = true;
			continue;
		}
		job->slurm.stale = false;
		if (assignment)
			assignment_apply(job, assignment);
		else if (reread && job->booking.bytes)
			booking_end(job); /* Its Epilog has run meanwhile. */
	}
}

int slurm_sync(uint32_t id, struct job **job)
{
	struct job *ended = job_by_id(GQ_SLURM_JOB | id);
	json_auto_t *assignment = NULL;
	int ret = assignment_read(id, &assignment);

	*job = NULL;
	if (ret)
		return ret;
	if (assignment) {
		*job = slurm_begin(id, assignment, 0);
		return *job ? 0 : -ENOMEM;
	}
	if (ended)
		slurm_release(ended);
	return 0;
}

static void search_visit(void *arg, pid_t pid)
{
	struct found_process *grown;
	struct gq_origin origin;

	if (origin_read(pid, &origin))
		search.failed = true;
	if (!origin.slurm)
		return;
	grown = reallocarray(search.found, search.count + 1, sizeof(*grown));
	if (!grown) {
		search.failed = true;
		return;
	}
	search.found = grown;
	search.found[search.count++] = (struct found_process){ origin.slurm, pid };
}

static void search_run(struct worker *worker)
{
	search = (typeof(search)){ 0 };
	if (gq_task_each(search_visit, NULL))
		search.failed = true;
}

static void search_done(struct worker *worker, bool ran)
{
	struct job *job, *next;

	if (!ran)
		return;
	for (size_t i = 0; i < search.count; i++) {
		job = job_by_id(GQ_SLURM_JOB | search.found[i].slurm_id);
		if (job && !job->slurm.member_pid)
			job->slurm.member_pid = search.found[i].pid;
	}
	free(search.found);

	/* A Slurm job is inside no other job, so its end never frees @next. */
	list_for_each_safe(job, next, &jobs, node) {
		if (job->slurm.member_pid)
			job->slurm.seen_at = gq_now_ms();
		else if (!search.failed && worker->started_at - job->slurm.seen_at >= EMPTY_MS)
			slurm_release(job);
	}
}

/* We watch one process of each job, and search all processes only when that one has gone. */
void slurm_tick(void)
{
	static struct worker worker = { .run = search_run, .done = search_done };
	static int64_t checked_at;
	bool wanted = false;
	struct job *job;

	if (gq_now_ms() - checked_at < CHECK_MS)
		return;
	checked_at = gq_now_ms();
	unnumbered_review();
	list_for_each(job, &jobs, node) {
		struct gq_origin origin;

		if (job->slurm.member_pid && !origin_read(job->slurm.member_pid, &origin) &&
		    origin.slurm == gq_job_slurm(job->id))
			job->slurm.seen_at = checked_at;
		else
			job->slurm.member_pid = 0;
		wanted |= job->slurm.active && !job->slurm.member_pid;
	}
	if (wanted && !worker.running)
		worker_request(&worker);
}
