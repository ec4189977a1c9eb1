/* SPDX-License-Identifier: MIT */
/* Looking for troubles of every cause, and for the end of each. */
#pragma once

/* Brings the troubles up to date, as far as that takes no waiting. */
void troubles_review(void);

/* Looks for troubles, tells what has changed, and saves that. */
void troubles_tick(void);
