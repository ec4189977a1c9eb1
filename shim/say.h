/* SPDX-License-Identifier: MIT */
/* All that the shim prints. It goes to descriptor 2, past stdio, each line with our name. */
#pragma once

#include "core/macro.h"

void gq_say(const char *lines);

/* Prints the first refusal in full, then at most one in 10 s, and the last at exit. */
void gq_say_refusal(const char *lines);

/* One line, if GPUQUOTA_DEBUG is set. */
void gq_debug(const char *fmt, ...) PRINTF(1, 2);

void gq_say_forget(void);
