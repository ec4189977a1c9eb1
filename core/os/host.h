/* SPDX-License-Identifier: MIT */
/* The name of this machine, as answers, events and reports give it. */
#pragma once

#include <limits.h>

struct gq_host_name {
	char str[HOST_NAME_MAX + 1];
};

/* Returns the kernel's name for this machine, as clean text. It asks no name server. */
struct gq_host_name gq_host_name(void);
