/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/file.h"
#include "core/site/site.h"
#include "ctl/cli/common/verb.h"

#define FILE_MAX (32 << 20)

/*
 * The oldest glibc that shim/portable is built for. CUDA's only images with an older one are those
 * of CentOS 6, so we look only at the place where CentOS keeps its libc.
 */
#define OLDEST_GLIBC "2.17"
#define LIBC_PATH "/lib64/libc.so.6"

/* A probe is a container that is created only to copy files out of it, and is never started. */
struct probe {
	const struct engine *engine;
	char name[64];
	char temp_path[GQ_SOCKET_PATH_SIZE]; /* where a copy lands, in the user's private folder */
	struct gq_file preload, libc;        /* their data is NULL if the image lacks them */
};

/*
 * Reads the image's file @path. A symbolic link from the image must never be followed on the host,
 * so the engine has to follow it: podman does that by itself, and Docker does with -L.
 */
static void file_copy(const struct probe *probe, const char *path, struct gq_file *file)
{
	char source[128];
	const char *plain[] = { "cp", source, probe->temp_path, NULL };
	const char *following[] = { "cp", "-L", source, probe->temp_path, NULL };
	struct stat st;

	gq_format(source, sizeof(source), "%s:%s", probe->name, path);
	engine_call(probe->engine, plain, NULL, false);
	if (!lstat(probe->temp_path, &st) && S_ISLNK(st.st_mode) && !unlink(probe->temp_path))
		engine_call(probe->engine, following, NULL, false);
	if (!lstat(probe->temp_path, &st) && S_ISREG(st.st_mode))
		gq_file_read(probe->temp_path, FILE_MAX, file, NULL);
	remove(probe->temp_path);
}

/*
 * Creating the container pulls a missing image. The user sees the engine's progress, and the job
 * holds no GPU yet.
 */
static bool probe_create(const struct probe *probe)
{
	const struct engine *engine = probe->engine;
	struct argv args = { 0 };
	bool created;

	argv_add(&args, "create");
	argv_add(&args, "--name=%s", probe->name);
	argv_add(&args, "--entrypoint=/none");
	argv_add_all(&args, engine->image_options.list, engine->image_options.count);
	argv_add(&args, "--");
	argv_add(&args, "%s", engine->image);
	created = engine_call(engine, (const char *const *)args.list, NULL, true);
	argv_free(&args);
	return created;
}

static bool probe_may_name_gpus(const struct probe *probe)
{
	const char *args[] = { "container", "inspect", "--format={{json .Config.Env}}", probe->name,
			       NULL };
	struct gq_file output;
	bool names;

	if (!engine_call(probe->engine, args, &output, false))
		return true;
	names = strstr(output.data, "\"" GQ_ENV_VISIBLE "=");
	free(output.data);
	return names;
}

static bool image_read(struct probe *probe, struct image *image)
{
	const char *removal[] = { "rm", "--volumes", probe->name, NULL };
	sigset_t all, old;

	if (!probe_create(probe))
		return false;
	/* A signal must not end us before the container is removed. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &old);
	file_copy(probe, GQ_PRELOAD_FILE, &probe->preload);
	file_copy(probe, LIBC_PATH, &probe->libc);
	image->may_name_gpus = probe_may_name_gpus(probe);
	engine_call(probe->engine, removal, NULL, false);
	sigprocmask(SIG_SETMASK, &old, NULL);
	return true;
}

/*
 * Reads the file @path under the folder of --rootfs, which may have options after a colon. A file
 * that a symbolic link places outside the folder is not the image's, and is left unread.
 */
static void rootfs_read(const char *argument, const char *path, struct gq_file *file)
{
	char given[PATH_MAX], root[PATH_MAX], found[PATH_MAX];

	gq_format(given, sizeof(given), "%.*s", (int)strcspn(argument, ":"), argument);
	if (!realpath(given, root) || !gq_format(given, sizeof(given), "%s%s", root, path) ||
	    !realpath(given, found))
		return;
	/* The slash tells /image/etc from /image-old/etc. Only "/" ends in one already. */
	if (!strncmp(found, root, strlen(root)) && (!root[1] || found[strlen(root)] == '/'))
		gq_file_read(found, FILE_MAX, file, NULL);
}

static bool libc_is_too_old(const struct gq_file *libc)
{
	static const char is_glibc[] = "GLIBC_PRIVATE", needed[] = "GLIBC_" OLDEST_GLIBC;

	return libc->data && memmem(libc->data, libc->len, is_glibc, sizeof(is_glibc)) &&
	       !memmem(libc->data, libc->len, needed, sizeof(needed));
}

/*
 * Writes a list with our entry and the image's, and puts its path in @list. The file is named after
 * its content and is never removed, because the engine mounts it again at each restart.
 */
static int list_merge(const struct probe *probe, char list[PATH_MAX], struct gq_error *error)
{
	struct gq_file ours, merged = { .mode = 0644 };
	int ret = gq_file_read(list, PATH_MAX, &ours, error);

	if (ret)
		return ret;
	gq_format(list, PATH_MAX, "%.*spreload-%016" PRIx64,
		  (int)(basename(probe->temp_path) - probe->temp_path), probe->temp_path,
		  gq_hash_add(gq_hash_add(GQ_HASH_START, ours.data), probe->preload.data));
	if (asprintf(&merged.data, "%s%s", ours.data, probe->preload.data) < 0) {
		ret = -ENOMEM;
	} else {
		merged.len = strlen(merged.data);
		ret = gq_file_replace_at(AT_FDCWD, list, &merged);
		free(merged.data);
	}
	free(ours.data);
	return ret ? gq_fail(error, ret, "cannot write %s: %s", list, strerror(-ret)) : 0;
}

int image_examine(const struct engine *engine, const char *token, struct image *image,
		  struct gq_error *error)
{
	struct probe probe = { .engine = engine };
	struct gq_site site;
	int ret = gq_site_init(&site, NULL, NULL, error);

	/* The folder of the user's default socket is private, so it can hold our files. */
	if (!ret)
		ret = gq_site_prepare(&site, error);
	if (ret)
		return ret;
	gq_format(probe.name, sizeof(probe.name), "gpuquota-probe-%s", token);
	gq_format(probe.temp_path, sizeof(probe.temp_path), "%.*s%s",
		  (int)(basename(site.socket) - site.socket), site.socket, probe.name);
	image->may_name_gpus = !engine->rootfs;
	if (engine->rootfs) {
		rootfs_read(engine->image, GQ_PRELOAD_FILE, &probe.preload);
		rootfs_read(engine->image, LIBC_PATH, &probe.libc);
	} else if (!image_read(&probe, image)) {
		print_error(0,
			    "warning: cannot look into %s; if it has an " GQ_PRELOAD_FILE
			    ", that is hidden",
			    engine->image);
	}

	if (libc_is_too_old(&probe.libc)) {
		print_error(
			0,
			"warning: the glibc of %s is older than " OLDEST_GLIBC
			" and cannot load the shim; its GPU memory is measured, and not refused",
			engine->image);
		*image->list = '\0';
	} else if (probe.preload.len) {
		ret = list_merge(&probe, image->list, error);
	}
	free(probe.preload.data);
	free(probe.libc.data);
	return ret;
}
