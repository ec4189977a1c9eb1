/* SPDX-License-Identifier: MIT */
/* The event that a grant will soon end. */
#pragma once

/* Records one event for each grant that has come near its end. */
void grant_reminder_tick(void);
