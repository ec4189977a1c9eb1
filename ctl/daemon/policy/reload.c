/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/reload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/last_good.h"
#include "ctl/daemon/policy/numbers.h"
#include "ctl/daemon/policy/past.h"

/* The events after which the file is complete, or gone. */
#define SAVED (IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE)
#define REREAD_MS 1000
#define FOLLOW_MS 1000

/*
 * How long we wait for a writer to close the file. Some changes, such as truncate(2), are followed
 * by no close, and must not block reloads for good.
 */
#define WRITER_MS 10000

enum change {
	CHANGE_NONE,
	CHANGE_BEGUN,
	CHANGE_SAVED,
};

/* Where the policy's path leads. */
struct target {
	char path[PATH_MAX]; /* without links */
	dev_t device;
	ino_t inode; /* 0 if there is no such file */
};

/* A worker follows the path, because a dead NFS server on the way must not stop the loop. */
static struct {
	struct target found;
	unsigned int renewals; /* of the watch, when the run began */
} follow;

static struct {
	sd_event_source *source;
	struct folder {
		int wd;
		char name[NAME_MAX + 1];
	} folders[2];          /* of the path as given, and of a symlink's target */
	int64_t writing_until; /* until then, a change has begun and is not saved */
	int64_t reread_at;     /* when to read the file again if no event comes, or 0 */
	struct target target;  /* when the watch was last renewed */
	unsigned int renewals;
	struct gq_error warning;
} watch;

bool reload_sees_writer(void)
{
	return gq_now_ms() < watch.writing_until;
}

/* Plans another read, because the file may be empty or unreadable only for the moment. */
static void reload_soon(void)
{
	watch.reread_at = gq_now_ms() + REREAD_MS;
}

/* Applies @file, which is taken over. If reading it failed with @ret, keeps @error instead. */
static void file_apply(int ret, struct gq_file *file, bool confirmed, struct gq_error *error)
{
	if (!ret)
		ret = policy_apply(*file, confirmed, error);
	if (ret)
		policy_reject(ret, error);
	/* After a shortage the file may well be good, and nobody is going to save it again. */
	if (gq_is_shortage(ret))
		reload_soon();
}

static void watch_renew(void);

/* Returns what @event means for our file. It also notes a watched folder that has gone. */
static enum change change_of(const struct inotify_event *event)
{
	bool ours = false;
	char target;

	if (event->mask & IN_Q_OVERFLOW)
		return CHANGE_SAVED;
	for (struct folder *folder = watch.folders; folder < watch.folders + 2; folder++) {
		if (event->wd == folder->wd && event->mask & (IN_IGNORED | IN_MOVE_SELF)) {
			inotify_rm_watch(sd_event_source_get_io_fd(watch.source), folder->wd);
			folder->wd = -1;
		}
		ours |= event->wd == folder->wd && event->len && !strcmp(event->name, folder->name);
	}
	if (!ours)
		return CHANGE_NONE;

	/* A new symlink is complete as soon as it appears. A chmod can make the file readable. */
	if (event->mask & SAVED ||
	    (event->mask & IN_CREATE && readlink(settings.site.policy, &target, 1) > 0))
		return CHANGE_SAVED;
	if (event->mask & IN_ATTRIB)
		return policy_error() && !reload_sees_writer() ? CHANGE_SAVED : CHANGE_NONE;
	return CHANGE_BEGUN;
}

/* Reads all waiting events, and returns the last change that they make to our file. */
static enum change changes_read(int fd)
{
	_Alignas(struct inotify_event) char buf[4096];
	enum change last = CHANGE_NONE;
	ssize_t len;

	while ((len = read(fd, buf, sizeof(buf))) > 0) {
		const struct inotify_event *event;

		for (char *at = buf; at < buf + len; at += sizeof(*event) + event->len) {
			event = (struct inotify_event *)at;
			last = change_of(event) ?: last;
			if (last)
				watch.writing_until =
					last == CHANGE_BEGUN ? gq_now_ms() + WRITER_MS : 0;
		}
	}
	return last;
}

/* A truncation takes effect a while before the kernel tells us of it. */
static bool looks_truncated(const struct gq_file *file)
{
	struct stat st;

	return !file->len || stat(settings.site.policy, &st) || (size_t)st.st_size != file->len;
}

/*
 * Reads and applies the file that was just saved. The next save may begin while we read, and half a
 * policy or an empty one would lift limits. So we apply the text only if no change has come since.
 * Returns the change that has come, if any.
 */
static enum change saved_apply(int fd)
{
	struct gq_error error;
	struct gq_file file;
	enum change change;
	bool truncated;
	int ret;

	watch_renew();
	ret = gq_file_read(settings.site.policy, GQ_POLICY_SIZE_MAX, &file, &error);
	truncated = !ret && looks_truncated(&file);
	change = changes_read(fd);

	watch.reread_at = 0;
	if (truncated)
		reload_soon();
	if (change == CHANGE_NONE && !truncated)
		file_apply(ret, &file, false, &error);
	else if (!ret)
		free(file.data);
	return change;
}

static int watch_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	enum change change = changes_read(fd);

	while (change == CHANGE_SAVED)
		change = saved_apply(fd);
	return 0;
}

/* Watches the folder that holds @path. This overwrites the last slash in @path. */
static int folder_watch(struct folder *folder, char *path)
{
	char *slash = strrchr(path, '/');

	if (!slash)
		return -ENOENT;
	gq_format(folder->name, sizeof(folder->name), "%s", slash + 1);
	slash[slash == path] = '\0';
	folder->wd = inotify_add_watch(sd_event_source_get_io_fd(watch.source), path,
				       SAVED | IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF);
	return folder->wd < 0 ? -errno : 0;
}

static int watch_open(void)
{
	int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	int ret = fd < 0 ? -errno : loop_add_fd(&watch.source, fd, watch_readable, NULL);

	/* A job that starts after a save must meet the new limits. */
	if (!ret)
		sd_event_source_set_priority(watch.source, SD_EVENT_PRIORITY_IMPORTANT);
	return ret;
}

static void target_find(struct target *target)
{
	struct stat st;

	*target = (struct target){ 0 };
	if (gq_path_resolve(settings.site.policy, target->path, NULL) || stat(target->path, &st))
		return;
	target->device = st.st_dev;
	target->inode = st.st_ino;
}

/* Watches the folders where the file's path leads now. Call it before reading the file. */
static void watch_renew(void)
{
	int old[] = { watch.folders[0].wd, watch.folders[1].wd };
	int ret = watch.source ? 0 : watch_open();
	char path[PATH_MAX];

	watch.renewals++;
	target_find(&watch.target);
	watch.folders[0].wd = watch.folders[1].wd = -1;
	gq_format(path, sizeof(path), "%s", settings.site.policy);
	if (!ret)
		ret = folder_watch(&watch.folders[0], path);
	gq_format(path, sizeof(path), "%s", watch.target.path);
	if (!ret)
		folder_watch(&watch.folders[1], path);

	/* A folder that is watched already gets the same descriptor again, and must keep it. */
	for (size_t i = 0; i < ARRAY_SIZE(old); i++)
		if (old[i] > 0 && old[i] != watch.folders[0].wd && old[i] != watch.folders[1].wd)
			inotify_rm_watch(sd_event_source_get_io_fd(watch.source), old[i]);

	/* A missing folder is reported as a missing policy. */
	watch.warning.text[0] = '\0';
	if (ret && ret != -ENOENT)
		gq_error_set(&watch.warning,
			     "cannot watch the policy (%s); run 'gpuquota reload' after each edit",
			     strerror(-ret));
}

void reload_policy(bool confirmed)
{
	const char *path = settings.site.policy;
	struct gq_error error;
	struct gq_file file = { 0 };
	int ret;

	if (!*path)
		return;
	watch_renew();
	if (reload_sees_writer())
		ret = gq_fail(&error, -EBUSY, "%s is being written, and applies once it is closed",
			      path);
	else
		ret = gq_file_read(path, GQ_POLICY_SIZE_MAX, &file, &error);
	file_apply(ret, &file, confirmed, &error);
}

void reload_init(void)
{
	struct gq_policy *last_good = *settings.site.policy ? last_good_load() : NULL;

	numbers_load();
	if (last_good) {
		policy_install(last_good);
		past_load(last_good);
	}
	reload_policy(false);
	if (policy_error())
		log_line("%s", policy_error_consequence());
}

static bool follow_prepare(struct worker *worker)
{
	follow.renewals = watch.renewals;
	return true;
}

static void follow_run(struct worker *worker)
{
	target_find(&follow.found);
}

static void follow_done(struct worker *worker, bool ran)
{
	const struct target *found = &follow.found, *known = &watch.target;
	int fd = watch.source ? sd_event_source_get_io_fd(watch.source) : -1;

	if (!ran || follow.renewals != watch.renewals)
		return;
	/* A new file at the same place may have a writer, and then the close applies it. */
	if (!strcmp(found->path, known->path) &&
	    (watch.writing_until ||
	     (found->device == known->device && found->inode == known->inode)))
		return;
	watch.writing_until = 0;
	while (saved_apply(fd) == CHANGE_SAVED)
		continue;
}

static struct worker follow_worker = { .prepare = follow_prepare,
				       .run = follow_run,
				       .done = follow_done };

void reload_tick(void)
{
	if (watch.reread_at && gq_now_ms() >= watch.reread_at && !watch.writing_until) {
		watch.reread_at = 0;
		reload_policy(false);
	}
	if (*settings.site.policy && !follow_worker.running &&
	    gq_now_ms() - follow_worker.started_at >= FOLLOW_MS)
		worker_request(&follow_worker);
	if (!watch.source || watch.folders[0].wd >= 0)
		return;
	watch_renew();
	if (watch.folders[0].wd >= 0)
		reload_policy(false);
}

const char *reload_warning(void)
{
	return *watch.warning.text ? watch.warning.text : NULL;
}
