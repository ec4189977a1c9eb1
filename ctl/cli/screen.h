/* SPDX-License-Identifier: MIT */
/* The status for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds fields of its own to the rows. Unless @whole, a long list of processes is cut short. */
int screen_print(json_t *status, bool whole);
