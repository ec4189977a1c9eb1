/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/last_good.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utime.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/loop/worker.h"

#define RETRY_MS 1000

/* We write one copy at a time, so that an older text cannot replace a newer one. */
static struct {
	struct gq_file file;   /* the text that is being written */
	struct gq_error error; /* why that write failed; the thread sets this */
	int ret;               /* the result of that write; the thread sets this */
	struct gq_file next;   /* the text that waits for that write, or for @retry_at */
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

	return state_file_find(GQ_STATE_POLICY, path) &&
	       gq_format(out, PATH_MAX, "%s.until-%" PRId64, path, gq_wall_ms() / 1000) &&
	       !rename(path, out);
}

static bool saver_prepare(struct worker *worker)
{
	if (!saver.next.data || gq_now_ms() < saver.retry_at)
		return false;
	saver.file = saver.next;
	saver.next.data = NULL;
	return true;
}

/* Copies the text that @file is about to replace. That serves only messages, so it may fail. */
static void earlier_save(const struct gq_file *file)
{
	char path[PATH_MAX];
	struct gq_file old;

	if (!state_file_find(GQ_STATE_POLICY, path) ||
	    gq_file_read(path, GQ_POLICY_SIZE_MAX, &old, NULL))
		return;
	if (old.len != file->len || memcmp(old.data, file->data, old.len) != 0)
		state_file_save(GQ_STATE_EARLIER, &old, NULL);
	free(old.data);
}

/* The copy gets the original's mode, because "gpuquota show" reads it for any user. */
static void saver_run(struct worker *worker)
{
	earlier_save(&saver.file);
	saver.error.text[0] = '\0';
	saver.ret = state_file_save(GQ_STATE_POLICY, &saver.file, &saver.error);
}

/* After a shortage, such as a full disk, the text is tried again unless there is a newer text. */
static void saver_done(struct worker *worker, bool ran)
{
	if (!ran)
		saver.ret = gq_fail(&saver.error, -ENOMEM, "out of memory or threads");
	saver.last_error = saver.error;
	if (!saver.next.data && gq_is_shortage(saver.ret)) {
		saver.next = saver.file;
		saver.retry_at = gq_now_ms() + RETRY_MS;
	} else {
		free(saver.file.data);
	}
}

static struct worker saver_worker = { .prepare = saver_prepare,
				      .run = saver_run,
				      .done = saver_done };

void last_good_tick(void)
{
	worker_request(&saver_worker);
}

void last_good_keep(struct gq_file file)
{
	free(saver.next.data);
	saver.next = file;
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
