/* SPDX-License-Identifier: MIT */
/* What an edit of a group does to a member who has a section of their own, or another group. */
#pragma once

#include "ctl/cli/effect/member.h"

/* Notes where another section wins over the edited group's, adds to it, or is undercut by it. */
void precedence_check(const struct member *member);
