/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

#include "tests/sim/api.h"

/* A command answers with one line on stdout. */
struct command {
	const char *name;
	void (*run)(char **args);
};

/* Those of actor_stress.c, up to one with no name. */
extern const struct command stress_commands[];

uint64_t number(const char *word);
