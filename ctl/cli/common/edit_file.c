/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/edit_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/path.h"
#include "core/policy/policy.h"

#define LOCK_WAIT_MS 30000
#define LOCK_RETRY_MS 5
#define ACL "system.posix_acl_access"

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/*
 * Locks the open file. Returns 0, or -1 and sets errno.
 *
 * The file is open only for reading. Closing a file that is open for writing tells the daemon that
 * it has been saved, and another program may be halfway through writing it. NFS, however, locks
 * only files that are open for writing, so there we open it again.
 */
static int lock_take(struct edit_file *edit)
{
	if (faccessat(AT_FDCWD, edit->path, W_OK, AT_EACCESS))
		return -1;
	if (!flock(edit->fd, LOCK_EX | LOCK_NB))
		return 0;
	if (errno != EBADF)
		return -1;
	close(edit->fd);
	edit->fd = open(edit->path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	return edit->fd < 0 ? -1 : flock(edit->fd, LOCK_EX | LOCK_NB);
}

static int fail_to_lock(const struct edit_file *edit, struct gq_error *error)
{
	if (errno == EAGAIN)
		return gq_fail_errno(error, "cannot lock %s; see 'lslocks'", edit->path);
	if (errno == EACCES)
		return gq_fail(error, -EACCES, "cannot change %s: %s; use sudo", edit->path,
			       strerror(EACCES));
	return gq_fail_errno(error, "cannot change %s", edit->path);
}

/*
 * Whether another program has the file open for writing. The kernel refuses a read lease in that
 * case. Only the file's owner and root may ask for a lease, so for others the answer is false.
 */
static bool has_writer(int fd)
{
	if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return false;
	signal(SIGIO, SIG_IGN);
	if (fcntl(fd, F_SETLEASE, F_RDLCK))
		return errno == EAGAIN;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return false;
}

/*
 * Returns -EAGAIN if it is worth trying again. That includes the case in which the last holder of
 * the lock renamed a new file over the one that we opened.
 */
static int open_and_lock(struct edit_file *edit, bool write, struct gq_error *error)
{
	struct stat at_path;

	edit->fd = open(edit->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (edit->fd < 0)
		return errno == ENOENT ? 0 : gq_fail_errno(error, "cannot read %s", edit->path);
	if (write && lock_take(edit))
		return fail_to_lock(edit, error);
	if (fstat(edit->fd, &edit->st) || stat(edit->path, &at_path) ||
	    !is_same_file(&edit->st, &at_path))
		return gq_fail(error, -EAGAIN, "%s keeps changing", edit->path);
	if (!S_ISREG(at_path.st_mode))
		return gq_fail(error, -EINVAL, "%s: not a regular file", edit->path);
	if (write && has_writer(edit->fd))
		return gq_fail(error, -EAGAIN, "another program is writing %s", edit->path);
	return 0;
}

int edit_file_open(struct edit_file *edit, const char *path, bool write, struct gq_error *error)
{
	int64_t deadline = gq_now_ms() + LOCK_WAIT_MS;
	int ret;

	*edit = (struct edit_file){ .fd = -1 };
	ret = gq_path_resolve(path, edit->path, error);
	if (ret)
		return ret;
	while ((ret = open_and_lock(edit, write, error)) == -EAGAIN && gq_now_ms() < deadline) {
		close(edit->fd);
		poll(NULL, 0, LOCK_RETRY_MS);
	}
	if (!ret && edit->fd >= 0)
		ret = gq_file_read_fd(edit->fd, path, GQ_POLICY_SIZE_MAX, &edit->file, error);
	else if (!ret && !(edit->file.data = strdup("")))
		ret = gq_fail_errno(error, "%s", path);
	if (ret)
		edit_file_close(edit);
	return ret;
}

void edit_file_close(struct edit_file *edit)
{
	if (edit->fd >= 0)
		close(edit->fd);
	free(edit->file.data);
	edit->fd = -1;
	edit->file.data = NULL;
}

/* Whether the file differs from when we read it. That can happen, as an editor takes no lock. */
static bool has_changed(const struct edit_file *edit)
{
	struct stat now;

	if (stat(edit->path, &now))
		return edit->fd >= 0;
	return edit->fd < 0 || !is_same_file(&now, &edit->st) || now.st_size != edit->st.st_size ||
	       memcmp(&now.st_mtim, &edit->st.st_mtim, sizeof(now.st_mtim)) != 0;
}

/* Writes @data at the start of the file. Returns 0, or -1 and sets errno. */
static int text_write(int fd, const char *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t wrote = pwrite(fd, data + done, len - done, (off_t)done);

		if (wrote < 0)
			return -1;
		done += wrote;
	}
	return 0;
}

/*
 * Copies the access list and the security labels. Returns 0, or -1 and sets errno. Only losing the
 * access list is a failure, because the system labels new files itself.
 */
static int attributes_copy(int from, int to)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t len = flistxattr(from, names, sizeof(names));

	/* The new file may have inherited the folder's default access list. */
	fremovexattr(to, ACL);
	for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
		ssize_t size = fgetxattr(from, name, value, sizeof(value));

		if ((size < 0 || fsetxattr(to, name, value, size, 0)) && !strcmp(name, ACL))
			return -1;
	}
	return 0;
}

/*
 * Lets those use the new file @fd who can use @model, as far as we may give the file away. The
 * model's group must not pass its right to write to another group. Returns as fchmod() does.
 */
static int rights_imitate(const struct edit_file *model, int fd)
{
	mode_t mode = (model->st.st_mode & 0666) | S_IWUSR;

	(void)!fchown(fd, model->st.st_uid, -1);
	if (fchown(fd, -1, model->st.st_gid) || attributes_copy(model->fd, fd))
		mode &= ~S_IWGRP;
	return fchmod(fd, mode);
}

/* Gives the temporary file @fd the old file's attributes. Returns 0, or -1 and sets errno. */
static int rights_give(const struct edit_file *edit, int fd)
{
	if (edit->fd < 0 && edit->model && edit->model->fd >= 0)
		return rights_imitate(edit->model, fd);
	if (edit->fd < 0)
		return fchmod(fd, 0644);
	if (fchown(fd, edit->st.st_uid, edit->st.st_gid) || attributes_copy(edit->fd, fd))
		return -1;
	return fchmod(fd, edit->st.st_mode & 07777);
}

/* Gives the temporary file its rights and @text. Returns 0, or -1 and sets errno. */
static int temp_fill(const struct edit_file *edit, int fd, const struct gq_file *text)
{
	if (rights_give(edit, fd) || text_write(fd, text->data, text->len))
		return -1;
	return fsync(fd);
}

/* Renames @temp over the file, unless that has changed. Returns 0, or -1 and sets errno. */
static int temp_install(const struct edit_file *edit, const char *temp)
{
	if (edit->fd < 0 && !renameat2(AT_FDCWD, temp, AT_FDCWD, edit->path, RENAME_NOREPLACE))
		return 0;
	if (!has_changed(edit))
		return rename(temp, edit->path);
	errno = EAGAIN;
	return -1;
}

static void folder_sync(char *path)
{
	int fd = open(dirname(path), O_RDONLY | O_CLOEXEC);

	if (fd >= 0) {
		fsync(fd);
		close(fd);
	}
}

/*
 * The copy is made under the file's own name, in a temporary folder beside it. SELinux labels a new
 * file by its name, and confined programs may load /etc/ld.so.preload only with the right label.
 */
static int replace_by_rename(const struct edit_file *edit, const struct gq_file *text)
{
	const char *name = strrchr(edit->path, '/') + 1;
	char folder[PATH_MAX + 16], temp[PATH_MAX + NAME_MAX + 16];
	int fd, ret;

	gq_format(folder, sizeof(folder), "%.*s.%s.XXXXXX", (int)(name - edit->path), edit->path,
		  name);
	if (!mkdtemp(folder))
		return -errno;
	gq_format(temp, sizeof(temp), "%s/%s", folder, name);
	fd = open(temp, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	ret = fd < 0 || temp_fill(edit, fd, text) || temp_install(edit, temp) ? -errno : 0;
	if (fd >= 0)
		close(fd);
	unlink(temp);
	rmdir(folder);
	if (!ret)
		folder_sync(folder);
	return ret;
}

/*
 * Writes @text over the old text. Until the file is truncated, blank lines cover the rest of the
 * old text, so no reader sees pieces of both. On failure the old text is put back.
 */
static int overwrite(const struct edit_file *edit, int fd, const struct gq_file *text)
{
	size_t old = edit->file.len, len = max_u64(text->len, old);
	char *padded = malloc(len + 1);
	int ret;

	if (!padded)
		return -ENOMEM;
	memset(padded, '\n', len);
	memcpy(padded, edit->file.data, old);
	/* First append blank lines, so that a full disk is found before the text is touched. */
	ret = text_write(fd, padded, len) || fsync(fd) ? -errno : 0;
	if (!ret) {
		memset(padded, '\n', len);
		memcpy(padded, text->data, text->len);
		ret = text_write(fd, padded, len) ? -errno : 0;
	}
	if (ret)
		text_write(fd, edit->file.data, old);
	if (!ftruncate(fd, (off_t)(ret ? old : text->len)))
		fsync(fd);
	free(padded);
	return ret;
}

static int replace_in_place(const struct edit_file *edit, const struct gq_file *text)
{
	int fd, ret;

	if (has_changed(edit))
		return -EAGAIN;
	fd = open(edit->path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	ret = overwrite(edit, fd, text);
	close(fd);
	return ret;
}

int edit_file_replace(struct edit_file *edit, const struct gq_file *text, struct gq_error *error)
{
	sigset_t all, old;
	int ret;

	signal(SIGXFSZ, SIG_IGN);
	sigfillset(&all);
	sigdelset(&all, SIGXFSZ);
	sigprocmask(SIG_SETMASK, &all, &old);
	ret = replace_by_rename(edit, text);
	/* EBUSY and EROFS come from a file that is mounted by itself, as into a container. */
	if (edit->fd >= 0 && (ret == -EACCES || ret == -EPERM || ret == -EBUSY || ret == -EROFS))
		ret = replace_in_place(edit, text);
	sigprocmask(SIG_SETMASK, &old, NULL);

	if (ret)
		gq_fail(error, ret, "cannot write %s, which is unchanged: %s", edit->path,
			ret == -EAGAIN ? "something else keeps changing it" : strerror(-ret));
	return ret;
}
