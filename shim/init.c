/* SPDX-License-Identifier: MIT */
/*
 * Starting the shim, and starting again in a forked child. Apart from pin.c, the shim does nothing
 * until the program has initialised the driver.
 *
 * This file stands above all the folders, because it resets the state of each. Their calls to
 * gq_start(), through gq_active(), are the only calls in the shim that go upwards.
 */
#include "shim/charge/active.h"

#include "core/types/driver_code.h"
#include "shim/books/books.h"
#include "shim/charge/graph.h"
#include "shim/charge/pool.h"
#include "shim/driver/devices.h"
#include "shim/driver/driver.h"
#include "shim/framework/facts_for_why.h"
#include "shim/framework/retry.h"
#include "shim/hooks/context.h"
#include "shim/hooks/vmm.h"
#include "shim/link/link.h"
#include "shim/link/which_daemon.h"
#include "shim/place.h"
#include "shim/util/log.h"
#include "shim/util/thread.h"

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static bool set_up; /* whether this process has run set_up_all(); under start_lock */

/*
 * A forked child holds none of its parent's GPU memory, and sets everything up anew if it ever uses
 * the driver. So we need no lock across fork(), which therefore never waits for us or for the
 * daemon.
 */
static void forget_parent(void)
{
	atomic_store(&gq_books_in_use, false);
	pthread_mutex_init(&start_lock, NULL);
	set_up = false;
	gq_pools_reset();
	gq_graphs_reset();
	gq_link_forget();
	gq_log_reset();
	gq_place_reset();
}

/*
 * pthread_atfork() identifies its caller by this symbol. The compiler's start files would define
 * it, but the shim is linked without them.
 */
__attribute__((weak)) void *__dso_handle; /* NOLINT */

static void fork_handler_add(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}

static void watch_forks(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fork_handler_add);
}

static void set_up_all(int device_count, const struct gq_error *down_reason)
{
	gq_devices_read(device_count);
	gq_books_reset();
	gq_detect_reset();
	gq_program_start();
	gq_place_publish();
	gq_retry_reset();
	gq_contexts_reset();
	gq_vmm_reset();
	gq_link_start(down_reason);
}

static void start_governed(void)
{
	struct gq_error error;
	int count, ret;

	if (DRIVER(cuDeviceGetCount, &count) || count <= 0)
		return;
	watch_forks();
	/* If cuInit() was very slow, the daemon that autostart_early() started may have left. */
	ret = gq_site_autostart(&error);

	pthread_mutex_lock(&start_lock);
	if (!set_up)
		set_up_all(count, ret && ret != -ETIMEDOUT ? &error : NULL);
	set_up = true;
	pthread_mutex_unlock(&start_lock);

	gq_link_watch();
	gq_retry_find_frameworks();
	atomic_store(&gq_books_in_use, true);
}

/* Any hook may be the first caller, because the program can reach the real cuInit() without us. */
COLD bool gq_start(void)
{
	struct gq_thread_state saved = gq_thread_state_save();

	if (gq_site_is_governed())
		start_governed();
	gq_thread_state_restore(saved);
	return atomic_load(&gq_books_in_use);
}

/*
 * Does what must come before the driver's cuInit(), and returns whether the process is governed. A
 * personal daemon that starts now cannot inherit the descriptor of a GPU.
 */
static bool init_prepare(void)
{
	struct gq_thread_state saved = gq_thread_state_save();
	/* Looking cuInit() up loads the driver if the program has left that to its first call. */
	bool governed =
		gq_site_is_governed() && gq_driver_function(ENTRY_cuInit) && gq_driver_find();
	struct gq_error error;

	if (governed) {
		watch_forks();
		if (gq_site_autostart(&error))
			gq_log_debug("%s", error.text);
		gq_place_begin();
	}
	gq_thread_state_restore(saved);
	return governed;
}

CUresult cuInit(unsigned int flags)
{
	bool prepared = !atomic_load(&gq_books_in_use) && init_prepare();
	CUresult res = DRIVER(cuInit, flags);

	if (prepared)
		gq_place_end(res);
	gq_log_debug("cuInit returned %d", res);
	if (res != CUDA_SUCCESS)
		gq_log_debug("that means: %s", gq_cuda_code_text(res).str);
	if (res == CUDA_SUCCESS)
		gq_active();
	return res;
}
