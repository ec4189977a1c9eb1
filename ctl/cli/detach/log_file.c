/* SPDX-License-Identifier: MIT */
#include "ctl/cli/detach/log_file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "core/types/jobid.h"

/* O_EXCL also refuses a symbolic link, wherever that leads. */
#define CREATE_FLAGS (O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC)
#define STEM_SIZE 64

#define COMMAND_SUFFIX ".command"
#define LINK_KEPT_S (90 * 24 * 3600)
#define PRUNE_EVERY 32   /* jobs, on average */
#define CLOCK_SKEW_S 600 /* between this machine and the server of the user's home */

static bool is_null_device(const char *path)
{
	struct stat file, null;

	return !stat(path, &file) && !stat("/dev/null", &null) && S_ISCHR(file.st_mode) &&
	       file.st_rdev == null.st_rdev;
}

static int creation_fail(const char *path, struct gq_error *error)
{
	if (errno == EEXIST)
		return gq_fail(error, -EEXIST,
			       "the log %s exists already; remove it, or give --log another name",
			       path);
	return gq_fail_errno(error, "cannot make the log %s", path);
}

int log_file_check(const struct log_request *request, struct gq_error *error)
{
	char folder[PATH_MAX];
	struct stat info;

	if (!request->path && access(".", W_OK | X_OK))
		return gq_fail(
			error, -errno,
			"cannot make a log in the current folder: %s; name a file with --log",
			strerror(errno));
	if (!request->path || is_null_device(request->path))
		return 0;
	if (!lstat(request->path, &info))
		errno = S_ISDIR(info.st_mode) ? EISDIR : EEXIST;
	gq_format(folder, sizeof(folder), "%s", request->path);
	if (errno != ENOENT || access(dirname(folder), W_OK | X_OK))
		return creation_fail(request->path, error);
	return 0;
}

/*
 * Makes the start of a file's name from the job's name, or else from its program's. The result
 * needs no quotes in a shell, and is neither hidden nor taken for an option.
 */
static void stem_make(const struct log_request *request, char stem[STEM_SIZE])
{
	const char *slash = strrchr(request->program, '/');
	const char *program = slash ? slash + 1 : request->program;

	gq_text_copy(stem, request->name && *request->name ? request->name : program, STEM_SIZE);
	for (unsigned char *c = (unsigned char *)stem; *c; c++)
		if (*c < 0x80 && !isalnum(*c) &&
		    (c == (unsigned char *)stem || !strchr(".-+=,", *c)))
			*c = '_';
}

/* Machines that share a home have the same ids, so the first choice of a name may be taken. */
static int default_create(const struct log_request *request, const char *id, char name[NAME_MAX])
{
	char stem[STEM_SIZE];
	int fd;

	stem_make(request, stem);
	gq_format(name, NAME_MAX, "%s-%s.log", stem, id);
	for (int copy = 2; (fd = open(name, CREATE_FLAGS, 0666)) < 0 && errno == EEXIST; copy++)
		gq_format(name, NAME_MAX, "%s-%s.%d.log", stem, id, copy);
	return fd;
}

static bool link_path(const struct gq_site *site, const char *id, const char *suffix,
		      char path[PATH_MAX])
{
	struct utsname host = { 0 };
	char state[PATH_MAX];

	uname(&host);
	return gq_site_state_dir(false, state) &&
	       gq_format(path, PATH_MAX, "%s/logs-%016" PRIx64 "/%s%s", state,
			 gq_hash_add(gq_hash_add(GQ_HASH_START, host.nodename), site->socket), id,
			 suffix);
}

static void old_links_remove(const char *folder)
{
	DIR *dir = opendir(folder);
	struct dirent *entry;
	struct stat info;

	while (dir && (entry = readdir(dir)))
		if (!fstatat(dirfd(dir), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) &&
		    S_ISLNK(info.st_mode) && info.st_mtime < time(NULL) - LINK_KEPT_S)
			unlinkat(dirfd(dir), entry->d_name, 0);
	if (dir)
		closedir(dir);
}

/* "sudo -E" keeps HOME. A ~/.local that root had made there would be closed to its user. */
static bool is_root_in_a_users_home(void)
{
	struct stat home;

	return !geteuid() && !stat(gq_getenv("HOME") ?: "/", &home) && home.st_uid;
}

/* A failure costs only a detail in "gpuquota jobs", so the job goes on without the links. */
static void links_make(const struct gq_site *site, const char *id, const char *log,
		       const char *command)
{
	char path[PATH_MAX], target[PATH_MAX];

	if (is_root_in_a_users_home() || !link_path(site, id, "", path) || !realpath(log, target))
		return;
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	unlink(path);
	if (symlink(target, path) || !link_path(site, id, COMMAND_SUFFIX, path))
		return;
	unlink(path);
	if ((!command || !symlink(command, path)) && gq_job_id_parse(id) % PRUNE_EVERY == 0)
		old_links_remove(dirname(path));
}

int log_file_create(const struct log_request *request, const struct gq_site *site, const char *id,
		    const char *command, struct gq_error *error)
{
	char name[NAME_MAX];
	const char *path = request->path ?: name;
	int fd;

	if (!request->path)
		fd = default_create(request, id, name);
	else
		fd = open(path, is_null_device(path) ? O_WRONLY | O_CLOEXEC : CREATE_FLAGS, 0666);
	if (fd < 0)
		return creation_fail(path, error);
	links_make(site, id, path, request->name && *request->name ? NULL : command);
	return fd;
}

static bool link_read(const struct gq_site *site, const char *id, const char *suffix, time_t queued,
		      char target[PATH_MAX])
{
	char link[PATH_MAX];
	struct stat info;
	ssize_t len;

	/* Ids start again when the history is deleted, so an older link is another job's. */
	if (!link_path(site, id, suffix, link) || lstat(link, &info) ||
	    info.st_mtime < queued - CLOCK_SKEW_S)
		return false;
	len = readlink(link, target, PATH_MAX - 1);
	target[len > 0 ? len : 0] = '\0';
	return len > 0;
}

bool log_file_find(const struct gq_site *site, const char *id, time_t queued, struct job_log *log)
{
	if (!link_read(site, id, "", queued, log->path))
		return false;
	if (!link_read(site, id, COMMAND_SUFFIX, queued, log->command))
		log->command[0] = '\0';
	return true;
}
