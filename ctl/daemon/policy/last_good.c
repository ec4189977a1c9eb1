/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/last_good.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include "core/os/clock.h"
#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"

#define RETRY_MS 1000

/* We write one copy at a time, so that an older text cannot replace a newer one. */
static struct {
	struct gq_texts texts; /* those that are being written */
	struct gq_error error; /* why that write failed; the thread sets this */
	int ret;               /* the result of that write; the thread sets this */
	struct gq_texts next;  /* the texts that wait for that write, or for @retry_at */
	int64_t retry_at;
	struct gq_error last_error;
} saver;

struct gq_policy *last_good_load(void)
{
	struct gq_policy *policy;
	char path[PATH_MAX];

	return state_file_find(GQ_STATE_POLICY, path) && !gq_policy_load(path, &policy, NULL) ?
		       policy :
		       NULL;
}

/* A rename needs no room, and a full disk is a likely cause of an emptied policy. */
bool last_good_set_aside(char out[PATH_MAX])
{
	char path[PATH_MAX];

	if (!state_file_find(GQ_STATE_POLICY, path) ||
	    !gq_format(out, PATH_MAX, "%s.until-%" PRId64, path, gq_wall_ms() / 1000) ||
	    rename(path, out))
		return false;
	return !rename(gq_policy_folder(path).str, gq_policy_folder(out).str) || errno == ENOENT;
}

static bool saver_prepare(struct worker *worker)
{
	if (!saver.next.count || gq_now_ms() < saver.retry_at)
		return false;
	saver.texts = saver.next;
	saver.next.count = 0;
	return true;
}

/* Whether @a and @b have the same files with the same bytes and, if @modes is set, modes. */
static bool texts_agree(const struct gq_texts *a, const struct gq_texts *b, bool modes)
{
	for (size_t i = 0; i < a->count && a->count == b->count; i++)
		if (!gq_texts_have(b, &a->list[i]) ||
		    (modes && (a->list[i].file.mode ^ b->list[i].file.mode) & 0644))
			return false;
	return a->count == b->count;
}

static int stale_remove(void *texts, const char *fragment)
{
	if (!gq_texts_find(texts, strrchr(fragment, '/') + 1))
		unlink(fragment);
	return 0;
}

/*
 * Makes the copy at @path equal to @texts. The main file is written last, and also if only a
 * fragment has changed, since its time is that of the whole copy. Each file gets the mode of its
 * original, because "gpuquota show" reads it for any user.
 */
static int copy_write(const char *path, struct gq_texts *texts, struct gq_error *error)
{
	struct gq_path folder = gq_policy_folder(path);
	struct gq_texts old;
	bool same = !gq_texts_read(path, &old, NULL) && texts_agree(&old, texts, true);
	int ret;

	gq_texts_release(&old);
	if (same)
		return 0;
	ret = dir_make(texts->count > 1 ? folder.str : settings.state_dir, settings_dir_mode(),
		       error);
	for (size_t i = 1; !ret && i < texts->count; i++)
		ret = gq_file_replace(gq_fragment_path(path, texts->list[i].name).str,
				      &texts->list[i].file, error);
	if (ret)
		return ret;
	gq_fragments_visit(path, stale_remove, texts, NULL);
	if (texts->count == 1)
		rmdir(folder.str);
	return gq_file_replace(path, &texts->list[0].file, error);
}

static int copies_write(enum gq_state_file which, struct gq_texts *texts, struct gq_error *error)
{
	char path[PATH_MAX];
	int ret = 0;

	if (!*settings.state_dir)
		return gq_fail(error, -ENOENT, "there is no state folder, since HOME is not set");
	for (int hash = 0; !ret && hash < GQ_SITE_HASHES; hash++) {
		if (!gq_state_file_path(&settings.site, settings.state_dir, which, hash, path))
			return gq_fail(error, -ENAMETOOLONG, "the state folder's path is too long");
		ret = copy_write(path, texts, error);
	}
	return ret;
}

/* Copies the texts that @texts are about to replace. That serves only messages, so it may fail. */
static void earlier_save(const struct gq_texts *texts)
{
	char path[PATH_MAX];
	struct gq_texts old;

	if (!state_file_find(GQ_STATE_POLICY, path))
		return;
	if (!gq_texts_read(path, &old, NULL) && !texts_agree(&old, texts, false))
		copies_write(GQ_STATE_EARLIER, &old, NULL);
	gq_texts_release(&old);
}

static void saver_run(struct worker *worker)
{
	earlier_save(&saver.texts);
	saver.error.text[0] = '\0';
	saver.ret = copies_write(GQ_STATE_POLICY, &saver.texts, &saver.error);
}

/* After a failure, such as a full disk, the texts are tried again unless there are newer ones. */
static void saver_done(struct worker *worker, bool ran)
{
	if (!ran)
		saver.ret = gq_fail(&saver.error, -ENOMEM, "out of memory or threads");
	saver.last_error = saver.error;
	if (!saver.next.count && saver.ret) {
		saver.next = saver.texts;
		saver.retry_at = gq_now_ms() + RETRY_MS;
	} else {
		gq_texts_release(&saver.texts);
	}
}

static struct worker saver_worker = { .prepare = saver_prepare,
				      .run = saver_run,
				      .done = saver_done };

void last_good_tick(void)
{
	worker_request(&saver_worker);
}

void last_good_keep(struct gq_texts *texts)
{
	gq_texts_release(&saver.next);
	saver.next = *texts;
	texts->count = 0;
	saver.retry_at = 0;
	worker_request(&saver_worker);
}

int64_t last_good_time(void)
{
	char path[PATH_MAX];
	struct stat st;

	return state_file_find(GQ_STATE_POLICY, path) && !stat(path, &st) ? st.st_mtime : 0;
}

/* The time is given, because a file server may have another. */
static void toucher_run(struct worker *worker)
{
	time_t now = gq_wall_ms() / 1000;
	char path[PATH_MAX];

	if (state_file_find(GQ_STATE_POLICY, path))
		utime(path, &(struct utimbuf){ now, now });
}

static void toucher_done(struct worker *worker, bool ran)
{
}

void last_good_touch(void)
{
	static struct worker toucher = { .run = toucher_run, .done = toucher_done };

	worker_request(&toucher);
}

bool last_good_is_pending(void)
{
	return saver_worker.running;
}

const char *last_good_error(void)
{
	return *saver.last_error.text ? saver.last_error.text : NULL;
}
