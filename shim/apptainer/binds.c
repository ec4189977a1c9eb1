/* SPDX-License-Identifier: MIT */
#include "shim/apptainer/binds.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "shim/link/which_daemon.h"
#include "shim/util/prefix.h"

#define SIF_MAGIC "SIF_MAGIC"
#define SIF_MAGIC_OFFSET 32

/* Makes @name in the folder @dir if it is missing, and opens it. A link is never followed. */
static int entry_open(int dir, const char *name, bool is_folder)
{
	int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

	if (!is_folder)
		return openat(dir, name, flags | O_CREAT, 0644);
	mkdirat(dir, name, 0755);
	return openat(dir, name, flags | O_DIRECTORY);
}

/* Makes the mount point @target in the folder image @image, with the folders above it. */
static int mount_point_make(const char *image, const char *target, struct gq_error *error)
{
	char *rest = strdupa(target + 1);
	int dir = open(image, O_PATH | O_CLOEXEC);
	mode_t mask = umask(022);

	while (dir >= 0 && rest) {
		const char *name = strsep(&rest, "/");
		AUTO_CLOSE int parent = dir;

		dir = entry_open(parent, name, rest || strcmp(target, GQ_PRELOAD_FILE) != 0);
	}
	umask(mask);
	if (dir < 0)
		return gq_fail_errno(error, "--writable needs %s in %s", target, image);
	close(dir);
	return 0;
}

static bool is_sif(const char *image)
{
	AUTO_CLOSE int fd = open(image, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char head[SIF_MAGIC_OFFSET + sizeof(SIF_MAGIC)];

	return fd >= 0 && read(fd, head, sizeof(head)) == sizeof(head) &&
	       !memcmp(head + SIF_MAGIC_OFFSET, SIF_MAGIC, sizeof(SIF_MAGIC));
}

/* Apptainer makes a mount point in the user's folder @etc if that is bound over /etc. */
static int etc_check(const char *etc, const char *name, struct gq_error *error)
{
	int len = (int)strcspn(etc, ":,");
	char path[PATH_MAX];

	gq_format(path, sizeof(path), "%.*s/%s", len, etc, name);
	if (!access(path, F_OK))
		return 0;
	gq_format(path, sizeof(path), "%.*s", len, etc);
	if (!access(path, W_OK))
		return 0;
	return gq_fail(
		error, -EACCES,
		"you bind %s over /etc, where /etc/%s cannot be added; bind only the files that you need",
		path, name);
}

/*
 * Apptainer makes missing mount points in a layer above the image, and under --writable there is no
 * such layer. A SIF file is the exception, since it is written to through an overlay of its own.
 */
static int mount_point_prepare(const struct gq_apptainer_command *command, const char *target,
			       struct gq_error *error)
{
	struct stat st;

	if (command->etc && gq_skip_prefix(target, "/etc/"))
		return etc_check(command->etc, basename(target), error);
	if (!command->writable || (is_sif(command->image) && !command->unsquash))
		return 0;
	if (stat(command->image, &st) || !S_ISDIR(st.st_mode))
		return gq_fail(error, -ENOTSUP, "with --writable, nothing can be mounted in %s",
			       command->image);
	return mount_point_make(command->image, target, error);
}

static int bind_add(struct gq_text *binds, const struct gq_apptainer_command *command,
		    const char *source, const char *target, struct gq_error *error)
{
	if (strpbrk(source, ",:\\\""))
		return gq_fail(error, -EINVAL,
			       "%s: cannot mount a path with a comma, colon, backslash or quote",
			       source);
	if (access(source, F_OK))
		return gq_fail_errno(error, "%s", source);
	gq_text_add(binds, "%s%s:%s:ro", binds->len ? "," : "", source, target);
	return mount_point_prepare(command, target, error);
}

/* Finds the preload list for containers, which lies in the folder of their shim. */
static int list_find(char list[PATH_MAX], struct gq_error *error)
{
	AUTO_FREE char *self = gq_shim_path();

	return gq_sibling_find(self ?: GQ_SHIM_NAME,
			       gq_in_container() ? "ld.so.preload" : "container/ld.so.preload",
			       list, error);
}

static void folder_of(const char *path, char folder[PATH_MAX])
{
	gq_format(folder, PATH_MAX, "%.*s", (int)max_u64(basename(path) - path - 1, 1), path);
}

/* We mount folders, because a new daemon makes a new socket and an edit makes a new policy file. */
int gq_apptainer_binds_add(struct gq_text *binds, const struct gq_apptainer_command *command,
			   struct gq_error *error)
{
	char list[PATH_MAX], folder[PATH_MAX];
	int ret = list_find(list, error);

	if (ret)
		return ret;
	folder_of(gq_site.socket, folder);
	ret = bind_add(binds, command, folder,
		       gq_site.system ? GQ_SYSTEM_RUN : GQ_APPTAINER_PERSONAL_RUN, error);
	if (!ret && gq_site.system && !access(GQ_SYSTEM_POLICY_DIR, F_OK))
		ret = bind_add(binds, command, GQ_SYSTEM_POLICY_DIR, GQ_SYSTEM_POLICY_DIR, error);
	folder_of(list, folder);
	if (!ret)
		ret = bind_add(binds, command, folder, GQ_CONTAINER_SHIM, error);
	if (!ret)
		ret = bind_add(binds, command, list, GQ_PRELOAD_FILE, error);
	return ret;
}
