/* SPDX-License-Identifier: MIT */
/* Sizes that a user cannot reach, because a pool, another limit or a pin stops them first. */
#pragma once

#include "ctl/cli/effect/member.h"

/* Notes each such size that the edit gives @member, or that a pool in the edit cuts short. */
void sizes_check(const struct member *member);
