/* SPDX-License-Identifier: MIT */
/*
 * The child process that asks NVML for us, because NVML's calls can hang for good. The child is
 * started on demand and then stays, since opening NVML can take seconds. While it lives, it holds
 * every GPU open. reader.c is the code that it runs.
 */
#pragma once

#include "ctl/daemon/state/sample.h"

/*
 * Has the child take one sample, which the loop later passes to @done. If the child dies, the
 * sample holds only an error. Returns 0, or -errno if @done will not be called. Ask for only one
 * sample at a time.
 */
int nvml_child_ask(void (*done)(const struct sample *sample));

/* Whether there is a child. If not, the next sample has to open NVML. */
bool nvml_child_is_running(void);

/* Tells the child to exit, if there is one. A sample that it still owes is dropped. */
void nvml_child_release(void);

/* Reaps the children that have exited, and kills those that were released and are slow to exit. */
void nvml_child_tick(void);
