/* SPDX-License-Identifier: MIT */
/* Hooks that show the quota as the size of the GPU. */
#pragma once

#include "shim/link/offline.h"

/* Returns the caps that cuMemGetInfo() puts on @dev. Only with @with_avail is the room asked for.
 */
struct gq_caps gq_device_caps(CUdevice dev, bool with_avail);
