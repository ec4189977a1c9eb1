/* SPDX-License-Identifier: MIT */
/*
 * The event loop. All of the daemon's state belongs to this one thread, so nothing has a lock.
 * Whatever can block runs beside the loop: name look-ups and writes in threads (worker.h), and NVML
 * in a child process (nvml/child.h). A request that needs their answer is parked.
 */
#pragma once

#include <systemd/sd-event.h>

/* Timeouts are checked this often, so each can be this late. */
#define TICK_MS 250

/*
 * The longest that a shim's request is parked. Even one tick late, the reply then comes within half
 * of the shim's timeout.
 */
#define PARK_MS (1000 - TICK_MS)

extern sd_event *loop;

/* Calls @handler when @fd is readable. Releasing *@source closes @fd, and so does a failure. */
int loop_add_fd(sd_event_source **source, int fd, sd_event_io_handler_t handler, void *arg);

/* Adds a timer, which is off until loop_set_timer_by() sets it. Returns 0 or -errno. */
int loop_add_timer(sd_event_source **timer, sd_event_time_handler_t handler);

/* Makes @timer go off once at @when_ms, unless it is set to go off sooner. */
void loop_set_timer_by(sd_event_source *timer, int64_t when_ms);

/* Calls @run in a new, detached thread. Returns 0 or -errno. */
int loop_start_thread(void *(*run)(void *arg), void *arg);
