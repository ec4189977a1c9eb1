/* SPDX-License-Identifier: MIT */
/* Looking at a running instance. Its mounts were made at its start, and cannot be added to. */
#pragma once

#include <stdbool.h>

/* Whether the caller's instance @name has NVIDIA's driver and no shim. False if it is not found. */
bool gq_apptainer_instance_is_uncapped(const char *name, bool is_apptainer);
