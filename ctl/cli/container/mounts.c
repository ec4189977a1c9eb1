/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/mounts.h"

#include <errno.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/os/program.h"
#include "core/os/task_origin.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/container/watcher.h"

#define SELINUX_ENFORCE "/sys/fs/selinux/enforce"
#define TOKEN_MOUNT_OPTION "--mount=type=tmpfs,target=" GQ_TOKEN_MOUNT "%s"

/* What a value may consist of to be spelt as a path. */
#define PLAIN "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-,"

/*
 * Adds a read-only mount. We avoid -v, because Docker then creates a folder, owned by root, in
 * place of a source that has gone.
 */
static int mount_add(struct argv *argv, const char *source, const char *target,
		     struct gq_error *error)
{
	if (strpbrk(source, ",\"\n"))
		return gq_fail(error, -EINVAL, "%s: cannot mount a path with a comma or a quote",
			       source);
	argv_add(argv, "--mount=type=bind,source=%s,target=%s,readonly", source, target);
	return 0;
}

/*
 * Mounts the daemon's socket and the system's policy. We mount their folders, because a new daemon
 * makes a new socket and an edit makes a new policy file.
 */
static int site_mounts_add(struct argv *argv, const struct gq_site *site, struct gq_error *error)
{
	const char *name = basename(site->socket);
	char folder[GQ_SOCKET_PATH_SIZE];
	int ret;

	gq_format(folder, sizeof(folder), "%.*s", (int)max_u64(name - site->socket - 1, 1),
		  site->socket);
	ret = mount_add(argv, folder, GQ_SYSTEM_RUN, error);
	if (!site->system)
		argv_add(argv, "--env=" GQ_ENV_SOCKET "=" GQ_SYSTEM_RUN "/%s", name);
	else if (!ret && !access(GQ_SYSTEM_POLICY_DIR, F_OK))
		ret = mount_add(argv, GQ_SYSTEM_POLICY_DIR, GQ_SYSTEM_POLICY_DIR, error);
	return ret;
}

void mounts_add_token(struct mounts *mounts)
{
	argv_add(mounts->argv, "--label=" WATCHER_LABEL "%s", mounts->token);
	argv_add(mounts->argv, TOKEN_MOUNT_OPTION, mounts->token);
}

/* The commands in /snap/bin are links to the program "snap". */
static bool engine_is_snap(const struct engine *engine)
{
	char path[PATH_MAX], target[PATH_MAX];

	return !gq_program_find(engine->argv[0], path) && realpath(path, target) &&
	       !strcmp(basename(target), "snap");
}

static bool selinux_enforces(void)
{
	struct gq_file state;
	bool enforces;

	if (gq_file_read(SELINUX_ENFORCE, 16, &state, NULL))
		return false;
	enforces = *state.data == '1';
	free(state.data);
	return enforces;
}

int mounts_add_shim(struct mounts *mounts, const struct engine *engine, const struct gq_site *site,
		    struct gq_error *error)
{
	char folder[PATH_MAX], *list = mounts->image.list;
	int ret = gq_sibling_find("/proc/self/exe", "container/ld.so.preload", list, error);

	if (ret)
		return ret;
	/* A snap has a /usr and a /tmp of its own, where the shim or a personal socket would be. */
	if (engine_is_snap(engine))
		return gq_fail(
			error, -ENOTSUP,
			"this %s is a snap, which cannot mount gpuquota's files; ask an admin to install it from a package instead, or give --no-shim for a job that is only measured",
			engine->argv[0]);
	gq_format(folder, sizeof(folder), "%.*s", (int)(basename(list) - list - 1), list);
	ret = image_examine(engine, mounts->token, &mounts->image, error);
	if (ret || !*list)
		return ret;
	mounts->has_shim = true;
	argv_add(mounts->argv, "--env=" GQ_ENV_TOKEN "=%s", mounts->token);
	/* SELinux lets no confined container connect to the socket of a service on the host. */
	if (!engine->sets_label && selinux_enforces()) {
		argv_add(mounts->argv, "--security-opt=label=disable");
		print_error(
			0,
			"SELinux does not confine this container, since it could not reach the daemon then; give %s '--security-opt label=disable' yourself to hide this note",
			engine->argv[0]);
	}
	if (mount_add(mounts->argv, folder, GQ_CONTAINER_SHIM, error) ||
	    mount_add(mounts->argv, list, GQ_PRELOAD_FILE, error))
		return -EINVAL;
	return site_mounts_add(mounts->argv, site, error);
}

void mounts_add_variable(struct mounts *mounts, const char *name, const char *value)
{
	/* The shim leaves a CUDA_VISIBLE_DEVICES alone, so only --env can replace the image's. */
	bool image_has_it = mounts->image.may_name_gpus && !strcmp(name, GQ_ENV_VISIBLE);
	char *path = strdupa(value);

	if (!mounts->has_shim || image_has_it || value[strspn(value, PLAIN)]) {
		argv_add(mounts->argv, "--env=%s=%s", name, value);
		return;
	}
	for (char *comma = path; (comma = strchr(comma, ','));)
		*comma = '/';
	argv_add(mounts->argv, TOKEN_MOUNT_OPTION "/%s%s%s", mounts->token, name, *path ? "/" : "",
		 path);
}
