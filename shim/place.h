/* SPDX-License-Identifier: MIT */
/*
 * The last word on which GPUs a program sees, just before the driver reads CUDA_VISIBLE_DEVICES.
 *
 * The daemon names the GPUs by UUID, and the driver gets these UUIDs, so no change of numbers can
 * lead it to another GPU. They are in the variable only while cuInit() runs. Afterwards it has
 * numbers again, since that is what programs and their children can parse.
 */
#pragma once

#include <stdbool.h>

/* Call this before the driver's cuInit(). Threads that race all wait for the one answer. */
void gq_place_begin(void);

/* Call this with the @code of the driver's cuInit(). After an error, the next try is placed anew.
 */
void gq_place_end(int code);

/* Writes the process's launch to its page, for a daemon that does not know it. Needs the books. */
void gq_place_publish(void);

/* Forgets a lock that another thread held, in a forked child. */
void gq_place_reset(void);

/* Returns what dlsym() hands out for the NVML function @name, or NULL. It is not exported. */
void *gq_place_nvml_hook(const char *name);
