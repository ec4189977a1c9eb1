/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/metrics_file.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"

/* A new text is built once in so many of the policy's poll periods. */
#define POLLS 5

/* The same text is written again this often, so that an old file means a dead daemon. */
#define REFRESH_MS 60000

#define STUCK_MS 10000

static struct {
	int64_t built_at;
	struct gq_error warning;

	/* These belong to the thread while it runs. */
	char path[PATH_MAX];
	char *text;
	struct gq_error error;
} file;

/* The collector reads only *.prom, so it never sees the temporary file. */
static void file_write(struct worker *worker)
{
	struct gq_file content = { file.text, strlen(file.text), 0644 };
	struct stat st;
	sigset_t all;

	/* With SIGXFSZ blocked, a limit on the size of files acts like a full disk. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	file.error.text[0] = '\0';
	/* Without this check, "metrics_file = /dev/null" would have root replace that device. */
	if (!lstat(file.path, &st) && !S_ISREG(st.st_mode))
		gq_error_set(&file.error, "%s is not a regular file", file.path);
	else if (gq_file_replace(file.path, &content, &file.error) == -EROFS)
		gq_error_set(&file.error,
			     "%s is read-only for the daemon; choose a folder in /var/lib, or see "
			     "ReadWritePaths in gpuquotad(8)",
			     file.path);
}

static void file_done(struct worker *worker, bool ran)
{
	bool warned = *file.warning.text;

	file.warning.text[0] = '\0';
	if (!ran || *file.error.text)
		gq_error_set(&file.warning, "cannot write metrics_file: %s",
			     ran ? file.error.text : "out of memory or threads");
	if (ran && *file.error.text && !warned)
		log_line("%s", file.warning.text);
}

static struct worker writer = { .run = file_write, .done = file_done };

static const char *path_wanted(void)
{
	return gq_policy_path(policy_current(), GQ_KEY_METRICS_FILE);
}

static bool path_has_changed(void)
{
	return strncmp(path_wanted(), file.path, sizeof(file.path) - 1) != 0;
}

bool metrics_file_is_due(void)
{
	uint64_t period = POLLS * gq_policy_poll_ms(policy_current());

	if (!path_wanted() || writer.running)
		return false;
	return path_has_changed() ||
	       gq_now_ms() - file.built_at >= (int64_t)min_u64(period, REFRESH_MS);
}

/* Whether the file already has @text, and is too young to need a refresh. */
static bool file_is_current(const char *text)
{
	return !path_has_changed() && !*file.warning.text &&
	       gq_now_ms() - writer.started_at < REFRESH_MS && !strcmp(text, file.text);
}

void metrics_file_write(char *text)
{
	file.built_at = gq_now_ms();
	if (!text || file_is_current(text)) {
		free(text);
		return;
	}
	free(file.text);
	file.text = text;
	gq_format(file.path, sizeof(file.path), "%s", path_wanted());
	worker_request(&writer);
}

const char *metrics_file_warning(void)
{
	if (!path_wanted())
		return NULL;
	if (writer.running && gq_now_ms() - writer.started_at > STUCK_MS)
		return "cannot write metrics_file: its disk does not answer";
	return *file.warning.text ? file.warning.text : NULL;
}
