/* SPDX-License-Identifier: MIT */
/*
 * Finding the accounts that fit the policy's patterns of aliases. A hub makes such an account just
 * before its first program starts, and its gids say nothing of its person. So we watch /etc/passwd,
 * and look each one up at once, which puts its pin on file.
 */
#pragma once

/* Looks at the accounts now, as after a change of the policy. */
void hub_accounts_find(void);

void hub_accounts_tick(void);

/* Returns the status's warning about accounts whose names do not spell their people, or NULL. */
const char *hub_accounts_warning(void);
