/* SPDX-License-Identifier: MIT */
/* Checking the policy's notify program, for "set" and "check". */
#pragma once

#include "core/site/site.h"

/*
 * Asks the daemon of @site whether it could run @program. If it is down or will not say, this
 * checks what we can see ourselves. Returns 0, or -errno with a message.
 */
int notify_verify(const struct gq_site *site, const char *program, struct gq_error *error);
