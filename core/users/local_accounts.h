/* SPDX-License-Identifier: MIT */
/* The accounts in /etc/passwd. Unlike getpwent(), this asks no directory and shares no cursor. */
#pragma once

#include "core/policy/identity.h"

#define GQ_PASSWD "/etc/passwd"

/* Calls @visit for each account. Returns 0, or -errno without having visited any. */
int gq_local_accounts_each(void (*visit)(void *arg, const struct gq_principal *account), void *arg);
