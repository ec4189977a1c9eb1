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
#include "core/site/policy_file.h"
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

#define WRITERS_MAX 32

/* Stands for the name of a file in a change that is not about any one file. */
#define NO_FILE "/"

/* The main file and the folder take two watches each, and each fragment that is a link takes one.
 */
#define WATCHES_MAX (GQ_POLICY_FILES_MAX + 3)

enum change {
	CHANGE_NONE,
	CHANGE_BEGUN,
	CHANGE_SAVED,
};

/* Where the policy's paths lead, as two hashes. */
struct target {
	uint64_t paths; /* of the main file and the folder, without links */
	uint64_t files; /* of the devices and inodes of the folder and of all files */
};

/* One name that is watched in some folder. */
struct watched {
	int wd;
	enum {
		WATCH_FILE,      /* a file of the policy, or the target of one that is a link */
		WATCH_FOLDER,    /* the policy's folder, as an entry of its parent */
		WATCH_FRAGMENTS, /* all fragments in the policy's folder */
	} kind;
	char name[NAME_MAX + 1];
	char fragment[NAME_MAX + 1]; /* which file a WATCH_FILE is for; "" for the main file */
};

/* A file whose change has begun, and is not saved. */
struct writer {
	char name[NAME_MAX + 1]; /* of the fragment; "" for the main file */
	int64_t until;           /* when we stop waiting for it */
};

/* A worker follows the path, because a dead NFS server on the way must not stop the loop. */
static struct {
	struct target found;
	unsigned int renewals; /* of the watch, when the run began */
} follow;

static struct {
	sd_event_source *source;
	struct watched list[WATCHES_MAX]; /* the first is for the main file's path as given */
	size_t count;
	struct writer writers[WRITERS_MAX];
	size_t writer_count;
	bool unread;              /* a file has been saved since we last read */
	char saved[NAME_MAX + 1]; /* the name of the last such file, as in struct writer */
	int64_t reread_at;        /* when to read the files again if no event comes, or 0 */
	struct target target;     /* when the watch was last renewed */
	unsigned int renewals;
	struct gq_error warning;
} watch;

/* Returns a writer for which we still wait, or NULL. */
static const struct writer *writer_find(void)
{
	for (size_t i = 0; i < watch.writer_count; i++)
		if (gq_now_ms() < watch.writers[i].until)
			return &watch.writers[i];
	return NULL;
}

bool reload_sees_writer(void)
{
	return writer_find();
}

/* Notes a @change of the fragment @name, which is "" for the main file. */
static void change_note(enum change change, const char *name)
{
	size_t at = 0;

	while (at < watch.writer_count && strcmp(watch.writers[at].name, name) != 0)
		at++;
	if (change == CHANGE_SAVED) {
		if (at < watch.writer_count)
			watch.writers[at] = watch.writers[--watch.writer_count];
		watch.unread = true;
		gq_format(watch.saved, sizeof(watch.saved), "%s", name);
		return;
	}
	at = min_u64(at, WRITERS_MAX - 1);
	watch.writer_count = max_u64(watch.writer_count, at + 1);
	watch.writers[at].until = gq_now_ms() + WRITER_MS;
	gq_format(watch.writers[at].name, sizeof(watch.writers[at].name), "%s", name);
	/* The text that was saved is gone, so it must not be read when this writer's time is up. */
	watch.unread &= strcmp(watch.saved, name) != 0;
}

/* For when events were lost, or were about files that are no longer the policy's. */
static void everything_note_saved(void)
{
	watch.writer_count = 0;
	change_note(CHANGE_SAVED, NO_FILE);
}

/* Plans another read, because a file may be empty, missing or unreadable only for the moment. */
static void reload_soon(void)
{
	watch.reread_at = gq_now_ms() + REREAD_MS;
}

/* Applies and releases @texts. If reading them failed with @ret, keeps @error instead. */
static void texts_apply(int ret, struct gq_texts *texts, bool confirmed, struct gq_error *error)
{
	if (!ret)
		ret = policy_apply(texts, confirmed, error);
	gq_texts_release(texts);
	if (ret)
		policy_reject(ret, error);
	/* After a shortage the files may well be good, and nobody is going to save them again. */
	if (gq_is_shortage(ret))
		reload_soon();
}

static void watch_renew(void);

/* Whether the new file at @path is complete as soon as it appears, as any kind of link is. */
static bool needs_no_writer(const char *path)
{
	struct stat st;

	return !lstat(path, &st) && (!S_ISREG(st.st_mode) || st.st_nlink > 1);
}

/* Returns what an event with @mask means for @fragment, which is "" for the main file. */
static enum change change_of(uint32_t mask, const char *fragment)
{
	struct gq_path path = gq_fragment_path(settings.site.policy, *fragment ? fragment : NULL);

	if (mask & SAVED || (mask & IN_CREATE && needs_no_writer(path.str)))
		return CHANGE_SAVED;
	/* A chmod can make the file readable. */
	if (mask & IN_ATTRIB)
		return policy_error() && !reload_sees_writer() ? CHANGE_SAVED : CHANGE_NONE;
	return CHANGE_BEGUN;
}

/* Notes what @event means for @watched, and returns whether it is a change of the policy. */
static bool watched_see(struct watched *watched, const struct inotify_event *event)
{
	bool any = watched->kind == WATCH_FRAGMENTS;
	const char *fragment = any ? event->name : watched->fragment;
	enum change change;

	if (event->mask & (IN_IGNORED | IN_MOVE_SELF)) {
		inotify_rm_watch(sd_event_source_get_io_fd(watch.source), watched->wd);
		watched->wd = -1;
	}
	if (!event->len ||
	    !(any ? gq_is_fragment_name(event->name) : !strcmp(event->name, watched->name)))
		return false;
	change = watched->kind == WATCH_FOLDER ? CHANGE_SAVED : change_of(event->mask, fragment);
	if (change)
		change_note(change, fragment);
	return change;
}

static bool event_see(const struct inotify_event *event)
{
	bool changed = false;

	if (event->mask & IN_Q_OVERFLOW) {
		everything_note_saved();
		return true;
	}
	for (size_t i = 0; i < watch.count; i++)
		if (event->wd == watch.list[i].wd)
			changed |= watched_see(&watch.list[i], event);
	return changed;
}

/* Reads all waiting events, and returns whether any of them changes the policy. */
static bool changes_read(int fd)
{
	_Alignas(struct inotify_event) char buf[4096];
	bool changed = false;
	ssize_t len;

	while ((len = read(fd, buf, sizeof(buf))) > 0) {
		const struct inotify_event *event;

		for (char *at = buf; at < buf + len; at += sizeof(*event) + event->len) {
			event = (struct inotify_event *)at;
			changed |= event_see(event);
		}
	}
	return changed;
}

/*
 * A truncation takes effect a while before the kernel tells us of it. A fragment that has long been
 * empty is no reason to hold up each change of the others.
 */
static bool looks_truncated(const struct gq_named_text *text)
{
	struct stat st;

	if (stat(gq_fragment_path(settings.site.policy, text->name).str, &st) ||
	    (size_t)st.st_size != text->file.len)
		return true;
	return !st.st_size && (!text->name || gq_wall_ms() / 1000 - st.st_ctime <= 1);
}

/*
 * Whether @texts may be a state that is about to pass. Some editors move a file away before they
 * write it anew, and a folder is swapped in two steps. Neither may end a grant for that moment.
 */
static bool may_be_in_passing(const struct gq_texts *texts)
{
	const char *name = policy_current() ? policy_current()->fragments : "";
	char fragment[NAME_MAX + 1];

	for (size_t i = 0; i < texts->count; i++)
		if (looks_truncated(&texts->list[i]))
			return true;
	for (const char *end; (end = strchr(name, '/')); name = end + 1) {
		gq_format(fragment, sizeof(fragment), "%.*s", (int)(end - name), name);
		if (!gq_texts_find(texts, fragment))
			return true;
	}
	return false;
}

/*
 * Reads and applies the files after a save. The next save may begin while we read, and half a
 * policy or an empty one would lift limits. So we apply the texts only if no change has come since.
 */
static void saved_apply(int fd)
{
	struct gq_error error;
	struct gq_texts texts;
	bool passing;
	int ret;

	watch.unread = false;
	watch.writer_count = 0;
	watch_renew();
	ret = gq_texts_read(settings.site.policy, &texts, &error);
	passing = !ret && may_be_in_passing(&texts);

	watch.reread_at = 0;
	if (passing)
		reload_soon();
	if (changes_read(fd) || passing)
		gq_texts_release(&texts);
	else
		texts_apply(ret, &texts, false, &error);
}

/* The save of one file waits while another is half written. */
static void unread_apply(void)
{
	while (watch.unread && !reload_sees_writer())
		saved_apply(watch.source ? sd_event_source_get_io_fd(watch.source) : -1);
}

static int watch_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	/* A new folder must be watched at once, even if its files cannot be read yet. */
	if (changes_read(fd) && watch.unread && reload_sees_writer())
		watch_renew();
	unread_apply();
	return 0;
}

/* Watches @folder for what @watched describes. Returns 0 or -errno. */
static int watch_add(const char *folder, struct watched watched)
{
	if (watch.count == WATCHES_MAX)
		return -ENOSPC;
	watched.wd = inotify_add_watch(sd_event_source_get_io_fd(watch.source), folder,
				       SAVED | IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF |
					       IN_ONLYDIR);
	watch.list[watch.count++] = watched;
	return watched.wd < 0 ? -errno : 0;
}

/* Watches the folder that holds @path, for the last name in @path. */
static int entry_watch(const char *path, int kind, const char *fragment)
{
	const char *slash = strrchr(path, '/');
	struct watched watched = { .kind = kind };
	char folder[PATH_MAX];

	if (!slash)
		return -ENOENT;
	gq_format(watched.name, sizeof(watched.name), "%s", slash + 1);
	gq_format(watched.fragment, sizeof(watched.fragment), "%s", fragment);
	gq_format(folder, sizeof(folder), "%.*s", (int)max_u64(slash - path, 1), path);
	return watch_add(folder, watched);
}

/* If @path is a link, watches its target as @fragment, which is "" for the main file. */
static void target_watch(const char *path, const char *fragment)
{
	char target[PATH_MAX];

	if (readlink(path, target, 1) > 0 && realpath(path, target))
		entry_watch(target, WATCH_FILE, fragment);
}

static int fragment_watch(void *arg, const char *path)
{
	target_watch(path, strrchr(path, '/') + 1);
	return 0;
}

/* Returns 0, or -errno if the main file or a folder that exists cannot be watched. */
static int watches_add(void)
{
	const char *path = settings.site.policy;
	struct gq_path folder = gq_policy_folder(path);
	int ret = entry_watch(path, WATCH_FILE, "");

	if (ret)
		return ret;
	target_watch(path, "");
	entry_watch(folder.str, WATCH_FOLDER, NO_FILE);
	if (gq_folder_is_foreign(path, NULL))
		return 0;
	ret = watch_add(folder.str, (struct watched){ .kind = WATCH_FRAGMENTS });
	gq_fragments_visit(path, fragment_watch, NULL, NULL);
	/* A folder that we may not read is reported as a broken policy. */
	return ret == -ENOTDIR || ret == -EACCES ? 0 : ret;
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

static int target_add_file(void *arg, const char *path)
{
	struct target *target = arg;
	char inode[48] = "";
	struct stat st;

	if (!stat(path, &st))
		gq_format(inode, sizeof(inode), "%ju:%ju/", (uintmax_t)st.st_dev,
			  (uintmax_t)st.st_ino);
	target->files = gq_hash_add(target->files, inode);
	return 0;
}

static void target_add_path(struct target *target, const char *path)
{
	char resolved[PATH_MAX];

	if (!gq_path_resolve(path, resolved, NULL))
		target->paths = gq_hash_add(target->paths, resolved);
	target_add_file(target, path);
}

static void target_find(struct target *target)
{
	*target = (struct target){ GQ_HASH_START, GQ_HASH_START };
	target_add_path(target, settings.site.policy);
	target_add_path(target, gq_policy_folder(settings.site.policy).str);
	gq_fragments_visit(settings.site.policy, target_add_file, target, NULL);
}

static bool is_watched(int wd)
{
	for (size_t i = 0; i < watch.count; i++)
		if (watch.list[i].wd == wd)
			return true;
	return false;
}

/* Watches the folders where the policy's paths lead now. */
static void watches_replace(void)
{
	size_t old_count = watch.count;
	int ret = watch.source ? 0 : watch_open();
	int old[WATCHES_MAX];

	for (size_t i = 0; i < old_count; i++)
		old[i] = watch.list[i].wd;
	watch.count = 0;
	if (!ret)
		ret = watches_add();

	/* A folder that is watched already gets the same descriptor again, and must keep it. */
	for (size_t i = 0; i < old_count; i++)
		if (old[i] > 0 && !is_watched(old[i]))
			inotify_rm_watch(sd_event_source_get_io_fd(watch.source), old[i]);

	/* A missing folder is reported as a missing policy. */
	watch.warning.text[0] = '\0';
	if (ret && ret != -ENOENT)
		gq_error_set(&watch.warning,
			     "cannot watch the policy (%s); run 'gpuquota reload' after each edit",
			     strerror(-ret));
}

/* Notes where the policy's paths lead now, and watches there. Call it before reading the files. */
static void watch_renew(void)
{
	watch.renewals++;
	target_find(&watch.target);
	watches_replace();
}

static bool watch_is_whole(void)
{
	return watch.count && watch.list[0].wd >= 0 && !reload_warning();
}

void reload_policy(bool confirmed)
{
	const struct writer *writer = writer_find();
	const char *path = settings.site.policy;
	struct gq_error error;
	struct gq_texts texts = { 0 };
	int ret;

	if (!*path)
		return;
	watch_renew();
	if (writer)
		ret = gq_fail(&error, -EBUSY, "%s is being written, and applies once it is closed",
			      gq_fragment_path(path, *writer->name ? writer->name : NULL).str);
	else
		ret = gq_texts_read(path, &texts, &error);
	texts_apply(ret, &texts, confirmed, &error);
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

	if (!ran || follow.renewals != watch.renewals)
		return;
	/* A new file at the same place may have a writer, and then the close applies it. */
	if (found->paths == known->paths && (watch.writer_count || found->files == known->files))
		return;
	everything_note_saved();
	unread_apply();
}

static struct worker follow_worker = { .prepare = follow_prepare,
				       .run = follow_run,
				       .done = follow_done };

void reload_tick(void)
{
	unread_apply();
	if (watch.reread_at && gq_now_ms() >= watch.reread_at && !watch.writer_count) {
		watch.reread_at = 0;
		reload_policy(false);
	}
	if (*settings.site.policy && !follow_worker.running &&
	    gq_now_ms() - follow_worker.started_at >= FOLLOW_MS)
		worker_request(&follow_worker);
	if (!*settings.site.policy || watch_is_whole())
		return;
	watches_replace();
	if (watch_is_whole())
		reload_policy(false);
}

const char *reload_warning(void)
{
	return *watch.warning.text ? watch.warning.text : NULL;
}
