/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/trouble/saved.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/host.h"
#include "core/types/gpuset.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/publish/notify_program.h"
#include "ctl/daemon/trouble/trouble.h"

#define SUFFIX "troubles"
#define FILE_SIZE 32768
#define UNSENT_MAX 16
#define RETRY_MS 1000
#define COPY_WAIT_MS 2000 /* of a daemon that is to stop */
#define SAVED_VERSION 1
#define DOCUMENT "{si so so}"
#define ROW "{ss si ss sb sb}"

static struct {
	json_t *document; /* what the files should hold */
	bool file_stale;  /* SOCKET.troubles does not hold that yet */
	bool copy_stale;  /* nor does the state folder */
	int64_t retry_at;
} saved;

/* This belongs to the thread while that runs. */
static struct {
	char path[PATH_MAX]; /* or "" if there is no state folder */
	struct gq_file file;
	int ret;
} copy;

static json_t *rows_make(void)
{
	const struct trouble *trouble;
	char uuid[GQ_UUID_TEXT_SIZE];
	json_t *rows = json_array();

	list_for_each(trouble, &troubles, node) {
		if (!trouble->told && !trouble->expected)
			continue;
		if (json_array_append_new(
			    rows,
			    json_pack(ROW, "cause", trouble_cause_name(trouble->cause), "gpu",
				      trouble->gpu, "uuid", gq_uuid_format(&trouble->uuid, uuid),
				      "expected", trouble->expected, "told", trouble->told))) {
			json_decref(rows);
			return NULL;
		}
	}
	return rows;
}

/* Returns NULL if memory is short. */
static json_t *document_make(void)
{
	return json_pack(DOCUMENT, "version", SAVED_VERSION, "troubles", rows_make(), "unsent",
			 notify_program_unsent(UNSENT_MAX));
}

static void row_restore(json_t *row)
{
	enum trouble_cause cause = 0;
	struct trouble *trouble;
	int gpu, expected, told;
	const char *name, *uuid;

	if (json_unpack(row, ROW, "cause", &name, "gpu", &gpu, "uuid", &uuid, "expected", &expected,
			"told", &told))
		return;
	while (cause < TROUBLE_CAUSES && strcmp(name, trouble_cause_name(cause)) != 0)
		cause++;
	if (cause == TROUBLE_CAUSES || (cause == TROUBLE_GPU) != !!gq_gpu_bit(gpu))
		return;
	trouble = cause == TROUBLE_GPU ? trouble_add(cause) : trouble_get(cause);
	if (!trouble)
		return;
	gq_uuid_parse(uuid, &trouble->uuid);
	trouble->gpu = gpu;
	trouble->expected = expected;
	trouble->told = told;
}

/* Returns whether the file at @path is whole, and of our version. */
static bool file_load(const char *path)
{
	json_auto_t *document = NULL;
	struct gq_file file;
	json_t *rows, *unsent;
	int version;

	if (gq_file_read(path, FILE_SIZE, &file, NULL))
		return false;
	document = json_loadb(file.data, file.len, 0, NULL);
	free(file.data);
	if (json_unpack(document, DOCUMENT, "version", &version, "troubles", &rows, "unsent",
			&unsent) ||
	    version != SAVED_VERSION)
		return false;
	for (size_t i = 0; i < json_array_size(rows); i++)
		row_restore(json_array_get(rows, i));
	for (size_t i = 0; i < json_array_size(unsent); i++)
		if (json_is_string(json_array_get(unsent, i)))
			notify_program_queue(NOTIFY_PERSISTENT, -1,
					     strdup(json_string_value(json_array_get(unsent, i))));
	return true;
}

static bool file_write(void)
{
	AUTO_FREE char *text = json_dumps(saved.document, JSON_COMPACT);
	AUTO_CLOSE int fd = socket_file_open(SUFFIX, O_WRONLY | O_CREAT, NULL);
	char padded[FILE_SIZE + 1];

	return text && fd >= 0 &&
	       gq_format(padded, sizeof(padded), "%-*s\n", FILE_SIZE - 1, text) &&
	       pwrite(fd, padded, FILE_SIZE, 0) == FILE_SIZE;
}

static bool copier_prepare(struct worker *worker)
{
	char *text = json_dumps(saved.document, JSON_COMPACT);

	copy.file = (struct gq_file){ text, text ? strlen(text) : 0, 0644 };
	saved.copy_stale = !text;
	return text;
}

static void copier_run(struct worker *worker)
{
	copy.ret = dir_make(settings.state_dir, settings_dir_mode(), NULL);
	if (!copy.ret)
		copy.ret = gq_file_replace(copy.path, &copy.file, NULL);
}

static void copier_done(struct worker *worker, bool ran)
{
	saved.copy_stale |= !ran || copy.ret;
	free(copy.file.data);
}

static struct worker copier = { .prepare = copier_prepare, .run = copier_run, .done = copier_done };

/* One home folder can be that of many machines, and of several daemons on each. */
static void copy_name(void)
{
	uint64_t hash = gq_hash_add(GQ_HASH_START, settings.site.socket);

	if (!settings_are_the_systems())
		hash = gq_hash_add(hash, gq_host_name().str);
	if (!*settings.state_dir ||
	    !gq_format(copy.path, PATH_MAX, "%s/" SUFFIX "-%016" PRIx64, settings.state_dir, hash))
		copy.path[0] = '\0';
}

void saved_troubles_load(void)
{
	AUTO_CLOSE int ours = socket_file_open(SUFFIX, O_RDONLY, NULL);

	copy_name();
	if (ours < 0 || !file_load(socket_file_path(SUFFIX).str))
		file_load(copy.path);
	saved.document = document_make();
	/* The last daemon may have found no room for its copy. */
	saved.copy_stale = json_array_size(json_object_get(saved.document, "troubles")) ||
			   !access(copy.path, F_OK);
	/* The file takes its room while there is some, but a personal daemon may never need it. */
	saved.file_stale = !settings.personal && !file_write();
}

void saved_troubles_update(void)
{
	json_auto_t *document = document_make();

	if (document && !json_equal(document, saved.document)) {
		json_decref(saved.document);
		saved.document = json_incref(document);
		saved.file_stale = saved.copy_stale = true;
	} else if (gq_now_ms() < saved.retry_at) {
		return;
	}
	saved.retry_at = gq_now_ms() + RETRY_MS;
	if (saved.file_stale)
		saved.file_stale = !file_write();
	if (saved.copy_stale && *copy.path)
		worker_request(&copier);
}

bool saved_troubles_are_pending(void)
{
	saved_troubles_update();
	return notify_program_is_sending() ||
	       (copier.running && gq_now_ms() - copier.started_at < COPY_WAIT_MS);
}
