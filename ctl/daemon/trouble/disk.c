/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/trouble/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/util/units.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/last_good.h"
#include "ctl/daemon/trouble/trouble.h"

/* A disk with less room is full. Some file systems refuse writes before they are down to zero. */
#define ROOM_MIN (64 * GQ_KIB)

enum place {
	PLACE_STATE,
	PLACE_SOCKET,
	PLACE_METRICS,
	PLACES
};

static const char *const consequences[PLACES] = {
	[PLACE_STATE] = "the history cannot be kept",
	[PLACE_SOCKET] = "a restart of the daemon may lose jobs and limits",
	[PLACE_METRICS] = "metrics_file cannot be written",
};

/* This belongs to the thread while that runs. */
static struct {
	char folders[PLACES][PATH_MAX]; /* "" where there is none */
	bool try_writing;               /* to the state folder */
	enum place full;                /* the first place that is full, or PLACES */
} look;

static int64_t looked_at; /* when the last look began that has ended */

/* A folder that is missing may be so for lack of room, so the nearest one above it counts. */
static bool lacks_room(const char *folder)
{
	char *path = strdupa(folder);
	struct statvfs disk;

	while (statvfs(path, &disk)) {
		if (errno != ENOENT || strlen(path) <= 1)
			return false;
		path = dirname(path);
	}
	/* A file system gives 0 for a total that it does not keep. */
	return (disk.f_blocks && (uint64_t)disk.f_bavail * disk.f_frsize < ROOM_MIN) ||
	       (disk.f_files && !disk.f_favail);
}

/* A quota, or a limit on the size of files, does not show in statvfs(). */
static bool refuses_writes(const char *folder)
{
	char path[PATH_MAX + 16];
	int fd, cause;

	gq_format(path, sizeof(path), "%s/.room-XXXXXX", folder);
	fd = mkostemp(path, O_CLOEXEC);
	cause = errno;
	if (fd >= 0) {
		unlink(path);
		cause = posix_fallocate(fd, 0, ROOM_MIN);
		close(fd);
	}
	return cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
}

static void folder_set(enum place place, const char *file)
{
	gq_format(look.folders[place], PATH_MAX, "%s", file ? dirname(strdupa(file)) : "");
}

static bool look_prepare(struct worker *worker)
{
	const struct trouble *trouble = trouble_get(TROUBLE_DISK);

	gq_format(look.folders[PLACE_STATE], PATH_MAX, "%s", settings.state_dir);
	folder_set(PLACE_SOCKET, settings.site.socket);
	folder_set(PLACE_METRICS, gq_policy_path(policy_current(), GQ_KEY_METRICS_FILE));
	look.try_writing = history_warning() || last_good_error() ||
			   (trouble && (trouble->told || trouble->state == TROUBLE_PRESENT));
	return true;
}

static void look_run(struct worker *worker)
{
	for (look.full = 0; look.full < PLACES; look.full++) {
		const char *folder = look.folders[look.full];

		if (*folder && (lacks_room(folder) || (look.full == PLACE_STATE &&
						       look.try_writing && refuses_writes(folder))))
			return;
	}
}

static void look_done(struct worker *worker, bool ran)
{
	struct trouble *trouble = ran ? trouble_get(TROUBLE_DISK) : NULL;

	looked_at = worker->started_at;
	if (trouble && look.full < PLACES)
		trouble_raise(trouble, "make room there ('df' and 'df -i' show what is left)",
			      "the disk that holds %s is full, so %s", look.folders[look.full],
			      consequences[look.full]);
	else if (trouble)
		trouble_clear(trouble, "the disk that was full has room again");
}

bool disk_trouble_look(int64_t at)
{
	static struct worker looker = { .prepare = look_prepare,
					.run = look_run,
					.done = look_done };

	if (looker.started_at < at)
		worker_request(&looker);
	return looked_at < at;
}
