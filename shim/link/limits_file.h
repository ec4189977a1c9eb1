/* SPDX-License-Identifier: MIT */
/* Reading the limits that the daemon has left; core/protocol/limits_file.h has the format. */
#pragma once

#include "shim/link/offline.h"

/*
 * Takes the contact from the file and, unless they are known already, this process's limits on
 * @devices. If there is no file, @limits stay unknown and are set to what is safe.
 */
void gq_limits_file_read(struct gq_offline_limits *limits, const struct gq_devices *devices);
