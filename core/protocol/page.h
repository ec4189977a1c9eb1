/* SPDX-License-Identifier: MIT */
/*
 * The *page* is memory that one process shares with the daemon. Its layout is part of the wire
 * format, so a field never moves.
 *
 * The page lets most allocations succeed without a system call. The daemon *issues* bytes to a
 * process ahead of need, and those that the process has not allocated are its *stock*. The stock on
 * each device is kept in one atomic *word*, together with a bit that says whether the word is
 * *open* or *closed*.
 *
 * - To allocate, the process takes bytes from an open word. If the word is closed or holds too few,
 *   the process asks the daemon.
 * - To free, the process adds bytes to the word, whether that is open or closed.
 * - To take stock back, the daemon closes and empties the word, which is called a *drain*. That
 *   needs no help from the process. The daemon opens the word when it next issues stock.
 *
 * The other fields are figures that one side reports to the other, and their comments say which
 * side writes them. The process can write anything here, so the daemon clamps all that it reads,
 * and never reads back what it has written.
 *
 * The shim of version 0.1.0 prints a limit's @line and the low half of @barred as line numbers. So
 * the number of the line's file is kept apart from those; see core/types/line.h.
 */
#pragma once

#include <assert.h>
#include <stdatomic.h>

#include "core/protocol/program.h"
#include "core/types/limit.h"
#include "core/types/line.h"

#define GQ_PAGE_SIZE 8192
#define GQ_DEVICES_MAX 56 /* eight GPUs of seven MIG instances */
#define GQ_NOTICE_SIZE 384
#define GQ_PAGE_TITLE_SIZE 160
#define GQ_STOCK_CLOSED (UINT64_C(1) << 63)

/* This bit is set in a device's @barred if the line sets owner, and clear for allowed_gpus. */
#define GQ_BARRED_BY_OWNER (UINT32_C(1) << 31)

/*
 * A struct gq_limit in the page. While it changes, a reader can see the size of one limit with the
 * line of the next, which does no harm.
 */
struct gq_page_limit {
	_Atomic uint64_t max;
	_Atomic uint32_t line;
	_Atomic uint16_t scope;
	_Atomic uint16_t per_gpu;
};

struct gq_page_device {
	_Atomic uint64_t stock;       /* both: the word */
	_Atomic uint64_t peak;        /* shim: the most that the process has held here at once */
	_Atomic uint64_t allocations; /* shim: how many allocations it has made here */
	struct gq_page_limit limit;   /* daemon: the lowest per-GPU limit on the process */
	_Atomic uint64_t overhead;    /* daemon: what is charged here beyond the allocations */

	/*
	 * The shim keeps two bounds on how much of NVML's figure the allocations explain; see
	 * core/ledger/overhead.h. Each mark is the most extreme earlier value of its bound since
	 * the daemon reset the mark.
	 */
	_Atomic uint64_t low, low_mark;
	_Atomic uint64_t high, high_mark;
	_Atomic uint64_t unsized; /* shim: calls under way that may take more than @high says */

	_Atomic uint64_t barred;      /* daemon: the line that keeps the user off the GPU, or 0 */
	_Atomic uint64_t contested;   /* daemon: bookings or a claim also limit the room here */
	_Atomic uint64_t recent_peak; /* shim: the most held here since the daemon cleared this */
	_Atomic uint64_t failing;     /* shim: a thread failed here, and has not allocated since */
	_Atomic uint64_t closed;      /* daemon: the line that denies a first context here, or 0 */
};

enum gq_page_flags {
	GQ_PAGE_DENY = 1 << 0,      /* on_daemon_down = deny */
	GQ_PAGE_NO_POLICY = 1 << 1, /* the policy is invalid, and no earlier one was valid */
	GQ_PAGE_UNIFIED_IGNORE = 1 << 2,
	GQ_PAGE_UNIFIED_DENY = 1 << 3,
	GQ_PAGE_UNENFORCED = 1 << 4, /* the user's mode is not enforce */
	GQ_PAGE_IN_DOUBT = 1 << 5,   /* the limits are final only once a ROOM request is answered */

	/* The rest say whether growth waits during an outage, and are in the word @wait_flags. */
	GQ_PAGE_WAIT = 1 << 8,       /* on_daemon_down = wait */
	GQ_PAGE_SHARED = 1 << 9,     /* a limit also counts the memory of other processes */
	GQ_PAGE_GPU_COUNT = 1 << 10, /* user_gpu_count is set */
	GQ_PAGE_PERSONAL = 1 << 11,  /* the daemon serves one user, who can start it again */
	GQ_PAGE_OVER = 1 << 12,      /* the process held more than a changed rule allows */
};

struct gq_page {
	_Atomic uint64_t held;        /* shim: completed allocations on all devices */
	_Atomic uint64_t recent_peak; /* shim: the highest @held since the daemon cleared this */
	struct gq_page_limit limit;   /* daemon: the lowest limit on the total over all GPUs */
	_Atomic uint64_t flags;       /* daemon: of enum gq_page_flags */

	/* The daemon posts notices here; see notice.h. The count is odd while it is writing. */
	_Atomic uint64_t notice_count;
	_Atomic char notice[GQ_NOTICE_SIZE];
	struct gq_program program;   /* shim */
	_Atomic uint64_t wait_flags; /* daemon: of enum gq_page_flags */
	_Atomic uint64_t launch_keys[GQ_LAUNCH_KEYS], launch_flags; /* shim: a struct gq_launch */
	_Atomic char title[GQ_PAGE_TITLE_SIZE];                     /* shim: see core/os/title.h */
	_Atomic uint64_t notice_printed; /* shim: the @notice_count of the last that it printed */
	_Atomic uint8_t limit_file;      /* daemon: the file of the line of @limit */
	_Atomic uint8_t device_limit_files[GQ_DEVICES_MAX]; /* daemon: the same for each device */
	uint64_t reserved[36];
	struct gq_page_device devices[GQ_DEVICES_MAX]; /* by CUDA ordinal */
};

static_assert(sizeof(struct gq_page) == GQ_PAGE_SIZE, "the page is wire format");
static_assert(offsetof(struct gq_page, devices) == 1024, "the page is wire format");

/* A relaxed load and store, for figures on whose order no other access depends. */
#define gq_peek(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define gq_poke(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

/* Takes @bytes from the word. Returns false, and takes nothing, if it is closed or has too few. */
static inline bool gq_stock_take(struct gq_page_device *device, uint64_t bytes)
{
	uint64_t word = gq_peek(device->stock);

	do {
		if (word & GQ_STOCK_CLOSED || word < bytes)
			return false;
	} while (!atomic_compare_exchange_weak(&device->stock, &word, word - bytes));
	return true;
}

static inline void gq_stock_add(struct gq_page_device *device, uint64_t bytes)
{
	atomic_fetch_add(&device->stock, bytes);
}

static inline uint64_t gq_stock_read(struct gq_page_device *device)
{
	return atomic_load(&device->stock) & ~GQ_STOCK_CLOSED;
}

static inline void gq_stock_close(struct gq_page_device *device)
{
	atomic_fetch_or(&device->stock, GQ_STOCK_CLOSED);
}

/* Closes and empties the word, and returns what was in it. */
static inline uint64_t gq_stock_empty(struct gq_page_device *device)
{
	return atomic_exchange(&device->stock, GQ_STOCK_CLOSED) & ~GQ_STOCK_CLOSED;
}

/*
 * Adds @batch to the word and opens it. This takes two steps and no compare-and-swap loop, so that
 * a process that keeps changing the word cannot hold the daemon up.
 */
static inline void gq_stock_open(struct gq_page_device *device, uint64_t batch)
{
	gq_stock_add(device, batch);
	atomic_fetch_and(&device->stock, ~GQ_STOCK_CLOSED);
}

/*
 * Moves the low bound from @old to @low. The shim saves the old value in the mark before it writes
 * the bound, and the daemon reads the bound before the mark. So the daemon misses no value, and
 * neither side needs a locked instruction.
 */
static inline void gq_low_set(struct gq_page_device *device, uint64_t old, uint64_t low)
{
	if (old < gq_peek(device->low_mark))
		gq_poke(device->low_mark, old);
	atomic_store_explicit(&device->low, low, memory_order_release);
}

/* Moves the high bound from @old to @high, in the same order as gq_low_set(). */
static inline void gq_high_set(struct gq_page_device *device, uint64_t old, uint64_t high)
{
	/*
	 * During a call of unknown size, we learn of bytes after the driver has taken them. They
	 * may have been there together with others that have been freed since, so no upper bound is
	 * known.
	 */
	if (high > old && unlikely(gq_peek(device->unsized)))
		gq_poke(device->high_mark, UINT64_MAX);
	else if (old > gq_peek(device->high_mark))
		gq_poke(device->high_mark, old);
	atomic_store_explicit(&device->high, high, memory_order_release);
}

static inline void gq_page_flags_set(struct gq_page *page, uint64_t flags)
{
	gq_poke(page->flags, flags & (GQ_PAGE_WAIT - 1));
	gq_poke(page->wait_flags, flags & ~(uint64_t)(GQ_PAGE_WAIT - 1));
}

static inline void gq_page_launch_set(struct gq_page *page, struct gq_launch launch)
{
	for (int i = 0; i < GQ_LAUNCH_KEYS; i++)
		gq_poke(page->launch_keys[i], launch.keys[i]);
	gq_poke(page->launch_flags, launch.flags);
}

static inline struct gq_launch gq_page_launch_get(struct gq_page *page)
{
	struct gq_launch launch = { .flags = gq_peek(page->launch_flags) };

	for (int i = 0; i < GQ_LAUNCH_KEYS; i++)
		launch.keys[i] = gq_peek(page->launch_keys[i]);
	return launch;
}

static inline void gq_page_limit_set(struct gq_page_limit *shared, _Atomic uint8_t *file,
				     struct gq_limit limit)
{
	gq_poke(shared->max, limit.max);
	gq_poke(shared->line, gq_line_number(limit.line));
	gq_poke(shared->scope, limit.scope);
	gq_poke(shared->per_gpu, limit.per_gpu);
	gq_poke(*file, gq_line_file(limit.line));
}

static inline struct gq_limit gq_page_limit_get(struct gq_page_limit *shared, _Atomic uint8_t *file)
{
	return (struct gq_limit){ gq_peek(shared->max),
				  gq_line_make(gq_peek(*file), gq_peek(shared->line)),
				  gq_peek(shared->scope), gq_peek(shared->per_gpu) };
}

/* Sets the word to @bar, which is 0 or a line, perhaps with GQ_BARRED_BY_OWNER. */
static inline void gq_page_barred_set(struct gq_page_device *device, uint32_t bar)
{
	uint64_t file = gq_line_file(bar & ~GQ_BARRED_BY_OWNER);

	gq_poke(device->barred, file << 32 | (bar & GQ_BARRED_BY_OWNER) | gq_line_number(bar));
}

static inline uint32_t gq_page_barred_get(struct gq_page_device *device)
{
	uint64_t word = gq_peek(device->barred);

	return gq_line_make(word >> 32, (uint32_t)word);
}
