/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/owner/owner.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "core/os/shortage.h"
#include "ctl/daemon/owner/slurm.h"
#include "ctl/daemon/state/job_record.h"
#include "ctl/daemon/state/process.h"

#define WALK_TRIES 4

int owner_read_origin(pid_t pid, struct gq_origin *origin)
{
	static struct gq_origin own;
	static bool known;
	int own_ret = known ? 0 : gq_origin_read(getpid(), &own);
	int ret = gq_origin_read(pid, origin);

	known = !own_ret;
	if (!strcmp(origin->container, own.container))
		origin->container[0] = '\0';
	if (origin->slurm == own.slurm)
		origin->slurm = 0;
	if (!strcmp(origin->sluid, own.sluid))
		origin->sluid[0] = '\0';
	if (!ret)
		ret = slurm_find_id(origin);
	return ret ?: own_ret;
}

/* Returns the job whose token @origin shows, if the token counts there; see owner.h. */
static struct job *job_of_token(const struct gq_origin *origin)
{
	struct job *job = job_by_token(origin->token);

	/* We compare only as much as the job has, since the roster cuts the id short. */
	if (!job || !job_has_started(job) ||
	    (origin->creator && origin->creator != job->user->identity.user.id) ||
	    strncmp(job->container.id, origin->container, strlen(job->container.id)) != 0)
		return NULL;
	return job;
}

int owner_find_user(pid_t pid, uid_t uid, const struct gq_origin *origin, struct user **user)
{
	const struct job *job = job_of_token(origin);
	int ret = 0;

	if (job)
		uid = job->user->identity.user.id;
	else if (origin->creator)
		uid = origin->creator;
	else if (*origin->container)
		uid = GQ_CONTAINERS_ID;
	else
		ret = gq_task_real_uid(pid, &uid);
	if (gq_is_shortage(ret))
		return ret;
	/* The gids in a container are anybody's choice. */
	ret = job || origin->creator || *origin->container ? 0 : user_take_groups(uid, pid);
	if (ret)
		return ret;
	*user = user_get(uid);
	return *user ? 0 : -ENOMEM;
}

/* Returns the job that this process is the keeper or a member of, or NULL. */
static struct job *job_of_keeper_or_member(pid_t pid, uint64_t start)
{
	struct process *member = process_find(pid, start);
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job->keeper_alive && job->keeper.pid == pid && job->keeper.start == start)
			return job;
	return member ? member->job : NULL;
}

static int ancestry_walk(pid_t pid, struct job **job)
{
	for (int depth = 0; !*job && pid > 0 && depth < GQ_ANCESTORS_MAX; depth++) {
		struct gq_task stat;
		int ret = gq_task_stat(pid, &stat);

		if (ret)
			return ret;
		*job = job_of_keeper_or_member(pid, stat.start);
		pid = stat.parent;
	}
	return 0;
}

int owner_job_by_ancestry(pid_t pid, struct job **job)
{
	int ret = -ESRCH;

	*job = NULL;
	/* An ancestor can die during the walk. Its child then has a new parent, so we try again. */
	for (int i = 0; ret == -ESRCH && i < WALK_TRIES && !list_empty(&jobs); i++)
		ret = ancestry_walk(pid, job);
	return ret == -ESRCH ? 0 : ret;
}

int owner_find_job(pid_t pid, const struct gq_origin *origin, struct job **job)
{
	struct job *outer = job_of_token(origin);
	int ret = owner_job_by_ancestry(pid, job);

	if (outer && strcmp(outer->container.id, origin->container) != 0) {
		/* From now on, the token counts in this container alone. */
		gq_format(outer->container.id, GQ_CONTAINER_SIZE, "%s", origin->container);
		job_record_write_token(outer);
	}
	if (*origin->sluid && !origin->slurm)
		slurm_note_unnumbered();
	if (!ret && !outer && origin->slurm)
		ret = slurm_job(origin->slurm, pid, &outer);

	/* The job of its ancestors counts only if that job is inside the container's or Slurm's. */
	for (const struct job *at = *job; at; at = at->parent)
		if (at == outer)
			return ret;
	if (outer)
		*job = outer;
	return ret;
}

int owner_job_of_pid(pid_t pid, struct job **job)
{
	struct gq_origin origin;
	int ret = owner_read_origin(pid, &origin);

	*job = NULL;
	if (ret)
		return ret;
	return owner_find_job(pid, &origin, job);
}
