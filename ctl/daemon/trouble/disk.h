/* SPDX-License-Identifier: MIT */
/*
 * Whether a disk that the daemon writes to is full: that of the state folder, of the socket or of
 * the metrics_file. A thread looks, because such a disk may be on a server that does not answer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Has the disks looked at, unless a look has begun since @at. Returns whether that is to come. */
bool disk_trouble_look(int64_t at);
