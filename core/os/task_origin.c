/* SPDX-License-Identifier: MIT */
#include "core/os/task_origin.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/os/shortage.h"
#include "core/os/task.h"
#include "core/util/text.h"

#define HEX "0123456789abcdef"
#define ID_DIGITS (GQ_CONTAINER_SIZE - 1)
#define LXC "/lxc.payload."
#define SLURM_SCOPE "slurmstepd.scope/"
#define SLUID_DIGITS "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

uint64_t gq_token_parse(const char *text)
{
	return strspn(text, HEX) == 16 && !text[16] ? strtoull(text, NULL, 16) : 0;
}

/*
 * Copies the first container id in @path that follows one of @prefixes, unless @id is set already.
 * Of nested containers, the outermost comes first in a path.
 */
static void id_find(const char *path, const char *const *prefixes, char id[GQ_CONTAINER_SIZE])
{
	for (const char *at = path; *at && !*id; at++) {
		for (const char *const *prefix = prefixes; *prefix; prefix++) {
			size_t len = strlen(*prefix);

			if (!strncmp(at, *prefix, len) && strspn(at + len, HEX) == ID_DIGITS)
				gq_text_copy(id, at + len, GQ_CONTAINER_SIZE);
		}
	}
}

bool gq_begins_with_sluid(const char *text)
{
	size_t len = *text == 's' ? 1 + strspn(text + 1, SLUID_DIGITS) : 0;

	return len == GQ_SLUID_SIZE - 1 && (!text[len] || text[len] == '/');
}

/* Returns the id in the name of a cgroup such as "job_7", or 0. */
static uint32_t slurm_id_parse(const char *name)
{
	unsigned long long id;
	char *end;

	if (strncmp(name, "job_", strlen("job_")) != 0)
		return 0;
	name += strlen("job_");
	id = strtoull(name, &end, 10);
	return *name > '0' && (!*end || *end == '/') && id <= UINT32_MAX ? (uint32_t)id : 0;
}

/*
 * Returns the name of the outermost Slurm job in the cgroup @path, or NULL. Under cgroup v1 the
 * path is /slurm[_NODE]/uid_U/job_J/step_S. Under v2 it is
 * .../[NODE_]slurmstepd.scope/job_J/step_S, or has a SLUID in place of job_J.
 */
static char *slurm_find(char *path)
{
	char *job = strstr(path, "/job_"), *slurm = strstr(path, "slurm");
	char *scope = strstr(path, SLURM_SCOPE);

	if (scope && (!job || job > scope) && gq_begins_with_sluid(scope + strlen(SLURM_SCOPE)))
		return scope + strlen(SLURM_SCOPE);
	return job && slurm && slurm < job && slurm_id_parse(job + 1) ? job + 1 : NULL;
}

static void cgroups_parse(char *text, struct gq_origin *origin)
{
	static const char *const prefixes[] = {
		"/docker-", "/libpod-", "/cri-containerd-", "/crio-", "/nerdctl-", "/", NULL,
	};
	char *line;

	while ((line = strsep(&text, "\n"))) {
		char *lxc, *job, *manager = strstr(line, "/user@");

		/* Below their own service manager, users name cgroups as they like. */
		if (manager)
			*manager = '\0';
		job = slurm_find(line);
		if (job && !gq_origin_in_slurm(origin)) {
			origin->slurm = slurm_id_parse(job);
			if (!origin->slurm)
				gq_text_copy(origin->sluid, job, GQ_SLUID_SIZE);
		}
		/* Users can do that below a Slurm job too, since v1 gives them its steps. */
		if (job)
			*job = '\0';
		lxc = strstr(line, LXC);
		if (lxc && !*origin->container)
			gq_text_copy(origin->container, lxc + strlen(LXC),
				     min_u64(strcspn(lxc + 1, "/") + 2 - strlen(LXC),
					     GQ_CONTAINER_SIZE));
		id_find(line, prefixes, origin->container);
	}
}

/*
 * Finds the job's token, and the container's id. An engine mounts files from a folder that is named
 * after the container. We prefer podman's .containerenv, because /etc/hostname may come from
 * another container whose network this one shares.
 */
static void mounts_parse(char *text, struct gq_origin *origin)
{
	static const char *const prefixes[] = { "containers/", NULL };
	char own[GQ_CONTAINER_SIZE] = "", *line;

	while ((line = strsep(&text, "\n"))) {
		const char *root = NULL, *point;

		for (int field = 1; field <= 4; field++)
			root = strsep(&line, " ");
		point = strsep(&line, " ");
		if (!point)
			continue;
		if (!strncmp(point, GQ_TOKEN_MOUNT, strlen(GQ_TOKEN_MOUNT)))
			origin->token =
				origin->token ?: gq_token_parse(point + strlen(GQ_TOKEN_MOUNT));
		else if (!strcmp(point, "/run/.containerenv"))
			id_find(root, prefixes, own);
		else if (!strcmp(point, "/etc/hostname"))
			id_find(root, prefixes, origin->container);
	}
	if (*own)
		memcpy(origin->container, own, sizeof(own));
}

void gq_origin_parse(char *cgroups, char *mounts, struct gq_origin *origin)
{
	*origin = (struct gq_origin){ 0 };
	cgroups_parse(cgroups, origin);
	mounts_parse(mounts, origin);
}

/* As gq_task_read(), but a process that is gone or hidden is no error. */
static int read_if_there(pid_t pid, const char *name, char **text)
{
	int ret = gq_task_read(pid, name, text);

	return ret == -ESRCH ? 0 : ret;
}

int gq_origin_read(pid_t pid, struct gq_origin *origin)
{
	AUTO_FREE char *cgroups = NULL, *mounts = NULL;
	int cgroups_ret = read_if_there(pid, "cgroup", &cgroups);
	int mounts_ret = read_if_there(pid, "mountinfo", &mounts);
	int ret;

	gq_origin_parse(cgroups, mounts, origin);
	ret = gq_origin_creator(pid, &origin->creator);
	if (ret)
		return ret;
	return mounts_ret ?: cgroups_ret;
}

int gq_origin_read_cgroups(pid_t pid, struct gq_origin *origin)
{
	AUTO_FREE char *cgroups = NULL;
	int ret = read_if_there(pid, "cgroup", &cgroups);

	gq_origin_parse(cgroups, NULL, origin);
	return ret;
}

bool gq_in_slurm(void)
{
	struct gq_origin origin;

	gq_origin_read_cgroups(getpid(), &origin);
	return gq_origin_in_slurm(&origin);
}

/* Returns 1 if @pid maps uids differently from us, 0 if not or if /proc hides it, or a shortage. */
static int uid_map_differs(pid_t pid)
{
	AUTO_FREE char *theirs = NULL, *ours = NULL;
	int ret = read_if_there(pid, "uid_map", &theirs);

	if (!ret)
		ret = read_if_there(getpid(), "uid_map", &ours);
	return theirs && ours ? strcmp(theirs, ours) != 0 : ret;
}

int gq_origin_creator(pid_t pid, uid_t *creator)
{
	int ret = uid_map_differs(pid), ns, parent;
	char path[64];

	*creator = 0;
	if (ret <= 0)
		return ret;
	/* If we may not open the namespace, the real uid keeps it from passing for root's. */
	ret = gq_task_real_uid(pid, creator);
	if (gq_is_shortage(ret))
		return ret;
	gq_format(path, sizeof(path), "/proc/%d/ns/user", pid);
	/* Our own namespace shows no parent, so the last owner read is of the one just below it. */
	for (ns = open(path, O_RDONLY | O_CLOEXEC); ns >= 0; ns = parent) {
		parent = ioctl(ns, NS_GET_PARENT);
		if (parent >= 0)
			ioctl(ns, NS_GET_OWNER_UID, creator);
		close(ns);
	}
	return gq_is_shortage(-errno) ? -errno : 0;
}
