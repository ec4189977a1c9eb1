/* SPDX-License-Identifier: MIT */
/* Recognising the ranks and workers that were started together; see struct gq_launch. */
#pragma once

#include "core/protocol/program.h"

/* Looks at the command line as the process starts, because workers overwrite it with a title. */
void gq_launch_note_arguments(int argc, char **argv);

/* Returns what the command line and the environment now say of the process's launch. */
struct gq_launch gq_launch_find(void);

/* Returns a number that all processes of one launch share, or 0. This serves only for advice. */
uint64_t gq_launch_number(void);

/* Returns the process's rank on this machine if it should say that @count GPUs are too few, or -1.
 */
long gq_launch_rank_beyond(unsigned int count);
