/* SPDX-License-Identifier: MIT */
/*
 * A look at /proc that fails reads as "no such process", "no job" or "no container". That is right
 * for a process that is gone or hidden, and wrong when it is we who lack descriptors or memory. So
 * such failures are remembered, for each thread, and whoever is about to draw a lasting conclusion
 * asks first. Not for the shim, which has no thread-local data.
 */
#pragma once

#include <stdbool.h>

void gq_shortage_forget(void);

/* Remembers @error, an -errno, if it is a shortage. Returns whether it is. */
bool gq_shortage_note(int error);

/* The latest since gq_shortage_forget(), as an -errno, or 0. */
int gq_shortage(void);
