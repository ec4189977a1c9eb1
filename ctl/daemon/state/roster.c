/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/os/shortage.h"
#include "core/types/jobid.h"
#include "core/util/units.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/log.h"

#define MAGIC "gqroster"
#define VERSION 1
#define CELL_SIZE sizeof(union roster_record)
#define CELLS_MAX (UINT32_C(1) << 22)
#define NOT_KEPT "limits can be passed for a moment if the daemon restarts"

/* The loss of an old roster is past mending, so its warning stays for a while, to be seen. */
#define LOSS_SHOWN_MS 3600000

struct header {
	char magic[8];
	uint32_t version;
	uint32_t used; /* the file has at least this many records; release 0.1.0 wrote 0 */
	uint64_t last_job_id;
	char boot_id[40];
};

/* The layout is a stored format. */
#define AT(field, offset) (offsetof(union roster_record, field) == (offset))
static_assert(CELL_SIZE == 64 && sizeof(struct header) == 64 && AT(job_id, 24), "cell");
static_assert(AT(job.uid, 16) && AT(job.id, 24) && AT(job.refusals, 56), "job");
static_assert(AT(process.uid, 16) && AT(process.job_id, 24), "process");
static_assert(AT(program.image, 16) && AT(program.command, 40), "program");
static_assert(AT(issued.job_id, 24) && AT(issued.gpu_capacity, 56), "issued");
static_assert(AT(booking.started_at, 8) && AT(booking.job_id, 24), "booking");
static_assert(AT(label.started_at, 8), "label");
static_assert(AT(label.piece, 20) && AT(label.job_id, 24) && AT(label.text, 40), "label");
static_assert(AT(context.no_job, 24) && AT(context.gpu_uuid, 40), "context");
static_assert(AT(idle.no_job, 24) && AT(relative.no_job, 24) && AT(warning.no_job, 24), "idle");
static_assert(AT(end.job_id, 24) && AT(end.by, 32), "end");
static_assert(AT(token.job_id, 24) && AT(token.container, 40), "token");

static struct {
	int fd;
	union roster_record *cells; /* NULL if there is no file */
	bool published;             /* the file has its final name */
	uint32_t count;
	uint32_t used;
	uint32_t first_free; /* no cell below this one is free */
	uint64_t last_job_id;
	struct header header;
	struct gq_error warning;
	int64_t warning_until; /* for the loss of an old roster, or 0 */
} roster = { .first_free = 1 };

static void roster_warn(const char *consequence, const struct gq_error *cause, int64_t shown_ms)
{
	if (*roster.warning.text)
		return;
	roster.warning_until = shown_ms ? gq_now_ms() + shown_ms : 0;
	gq_error_set(&roster.warning, "%s; %s", cause->text, consequence);
	log_line("%s", roster.warning.text);
}

const char *roster_warning(void)
{
	return *roster.warning.text ? roster.warning.text : NULL;
}

/* Returns 0, or -errno in a shortage. Where the boot's id is hidden, all boots count as one. */
static int header_make(struct header *header, struct gq_error *error)
{
	struct gq_file file;
	int ret = gq_file_read("/proc/sys/kernel/random/boot_id", GQ_KIB, &file, error);

	*header = (struct header){ .version = VERSION };
	memcpy(header->magic, MAGIC, sizeof(header->magic));
	if (ret)
		return gq_is_shortage(ret) ? ret : 0;
	memcpy(header->boot_id, file.data, min_u64(file.len, 36));
	free(file.data);
	return 0;
}

/*
 * Doubles the file. Its blocks are allocated first, because a store into a hole on a full disk
 * would raise SIGBUS.
 */
static int roster_grow(struct gq_error *error)
{
	uint32_t count = roster.count * 2 ?: 64;
	void *cells = MAP_FAILED;

	errno = count > CELLS_MAX ? EFBIG :
				    posix_fallocate(roster.fd, 0, (off_t)(count * CELL_SIZE));
	if (!errno)
		cells = mmap(NULL, count * CELL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, roster.fd,
			     0);
	if (cells == MAP_FAILED)
		return gq_fail_errno(error, "%s", socket_file_path("roster").str);

	if (roster.cells)
		munmap(roster.cells, roster.count * CELL_SIZE);
	roster.cells = cells;
	roster.count = count;
	return 0;
}

/* The count rises after a record is stored and falls before one is freed, so it is never high. */
static void used_set(uint32_t used)
{
	atomic_signal_fence(memory_order_seq_cst);
	((struct header *)roster.cells)->used = roster.used = used;
	atomic_signal_fence(memory_order_seq_cst);
}

uint32_t roster_add(const union roster_record *record)
{
	union roster_record untyped = *record;
	uint32_t cell = roster.first_free;
	struct gq_error error;

	if (!roster.cells)
		return 0;
	while (cell < roster.count && roster.cells[cell].type != ROSTER_FREE)
		cell++;
	if (cell == roster.count && roster_grow(&error)) {
		roster_warn(NOT_KEPT, &error, 0);
		return 0;
	}

	untyped.type = ROSTER_FREE;
	roster.cells[cell] = untyped;
	atomic_signal_fence(memory_order_release);
	roster.cells[cell].type = record->type;
	roster.first_free = cell + 1;
	used_set(roster.used + 1);
	return cell;
}

void roster_remove(uint32_t *cell)
{
	if (!*cell)
		return;
	used_set(roster.used - 1);
	roster.cells[*cell].type = ROSTER_FREE;
	roster.first_free = min_u64(roster.first_free, *cell);
	*cell = 0;
}

union roster_record *roster_at(uint32_t cell)
{
	static union roster_record nowhere;

	return cell ? &roster.cells[cell] : &nowhere;
}

uint64_t roster_next_job_id(void)
{
	roster.last_job_id = roster.last_job_id % (GQ_SLURM_JOB - 1) + 1;
	if (roster.cells)
		((struct header *)roster.cells)->last_job_id = roster.last_job_id;
	return roster.last_job_id;
}

uint64_t roster_last_job_id(void)
{
	return roster.last_job_id;
}

void roster_skip_job_ids(uint64_t id)
{
	roster.last_job_id = max_u64(roster.last_job_id, id);
}

/* Records are restored by rising rank, so that each finds the job or process that it refers to. */
static int record_rank(const union roster_record *record)
{
	if (record->type == ROSTER_JOB || record->type == ROSTER_WAITING)
		return 0;
	if (record->type == ROSTER_PROCESS)
		return 2;
	return record->type == ROSTER_ISSUED || record->type == ROSTER_PROGRAM ? 3 : 1;
}

static int record_compare(const void *left, const void *right)
{
	const union roster_record *a = left, *b = right;
	/* Outer jobs go first: Slurm's, and then ours by age. */
	uint64_t first = a->job_id ^ GQ_SLURM_JOB, second = b->job_id ^ GQ_SLURM_JOB;

	return record_rank(a) - record_rank(b) ?: (first > second) - (first < second);
}

/* Warns if the old roster @file has been cut short or overwritten. What is left of it is used. */
static void old_file_check(const struct gq_file *file, const char *path)
{
	const union roster_record *cells = (union roster_record *)file->data;
	bool damaged = file->len % CELL_SIZE;
	struct gq_error error;
	size_t used = 0;

	for (size_t i = 1; i < file->len / CELL_SIZE; i++) {
		used += cells[i].type != ROSTER_FREE;
		damaged |= cells[i].type >= ROSTER_TYPES;
	}
	if (!damaged && used >= ((struct header *)cells)->used)
		return;
	gq_error_set(&error, "%s was cut short or damaged", path);
	roster_warn(
		"jobs from before the restart may have lost their bookings; see 'gpuquota jobs'",
		&error, LOSS_SHOWN_MS);
}

/*
 * Reads the old roster into @file. Returns the number of cells after its header, 0 if there is no
 * roster of this boot, or -errno.
 */
static ssize_t old_file_read(const struct header *ours, struct gq_file *file,
			     struct gq_error *error)
{
	struct socket_file_path path = socket_file_path("roster");
	int fd = socket_file_open("roster", O_RDONLY, error), ret;
	const struct header *old;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	ret = gq_file_read_fd(fd, path.str, CELLS_MAX * CELL_SIZE, file, error);
	close(fd);
	if (ret)
		return ret;

	old = (struct header *)file->data;
	if (file->len < CELL_SIZE || memcmp(old, ours, offsetof(struct header, used)) != 0)
		return gq_fail(error, -EBADMSG, "%s was damaged or of a later version", path.str);
	roster_skip_job_ids(old->last_job_id);
	if (memcmp(old->boot_id, ours->boot_id, sizeof(old->boot_id)) != 0)
		return 0;
	old_file_check(file, path.str);
	return (ssize_t)(file->len / CELL_SIZE - 1);
}

static int new_file_create(struct gq_error *error)
{
	int ret;

	unlink(socket_file_path("roster.new").str);
	roster.fd = socket_file_open("roster.new", O_RDWR | O_CREAT | O_EXCL, error);
	ret = roster.fd < 0 ? roster.fd : roster_grow(error);
	if (ret) {
		if (roster.fd >= 0)
			close(roster.fd);
		return ret;
	}
	roster.header.last_job_id = roster.last_job_id;
	memcpy(roster.cells, &roster.header, sizeof(roster.header));
	return 0;
}

static int new_file_publish(struct gq_error *error)
{
	if (rename(socket_file_path("roster.new").str, socket_file_path("roster").str))
		return gq_fail_errno(error, "%s", socket_file_path("roster").str);
	roster.published = true;
	return 0;
}

int roster_open(void (*restore)(const union roster_record *records, size_t count),
		struct gq_error *failure)
{
	struct gq_file old = { 0 };
	struct gq_error error;
	int ret = header_make(&roster.header, &error);
	ssize_t count = ret ? ret : old_file_read(&roster.header, &old, &error);

	if (gq_is_shortage((int)count))
		return gq_fail(failure, (int)count, "cannot read the roster: %s", error.text);
	if (count < 0)
		roster_warn("running processes count again as they rejoin", &error, LOSS_SHOWN_MS);

	ret = new_file_create(&error);
	if (count > 0) {
		qsort(old.data + CELL_SIZE, count, CELL_SIZE, record_compare);
		restore((union roster_record *)old.data + 1, count);
	}
	free(old.data);

	/* Until here, a daemon that dies leaves the old file for the next daemon. */
	if (ret || new_file_publish(&error))
		roster_warn(NOT_KEPT, &error, 0);
	return 0;
}

void roster_mend(bool idle)
{
	if (!*roster.warning.text || gq_now_ms() < roster.warning_until ||
	    (!idle && !(roster.warning_until && roster.published)))
		return;
	if ((roster.cells || !new_file_create(NULL)) &&
	    (roster.published || !new_file_publish(NULL)))
		roster.warning.text[0] = '\0';
}

void roster_discard(void)
{
	if (!roster.used)
		unlink(socket_file_path("roster").str);
}

void roster_close(void)
{
	if (roster.cells) {
		munmap(roster.cells, roster.count * CELL_SIZE);
		close(roster.fd);
	}
	roster = (typeof(roster)){ .first_free = 1 };
}
