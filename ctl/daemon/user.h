/* SPDX-License-Identifier: MIT */
/* Users and pooled groups, with their accounts. Both stay for the daemon's life once seen. */
#pragma once

#include <sys/types.h>

#include "core/ledger.h"

struct user {
	struct list node;
	struct gq_account account;
	struct gq_quota process_quota;
	enum gq_unified unified;
	unsigned int unified_line;
	struct gq_identity identity; /* a bare uid until the first look-up ends */
	char name[64];               /* clean; the uid if there is none */
	bool known;                  /* a look-up has ended, well or not */
	bool looking, look_again;
	int64_t seen_at, fresh_until;
};

struct group {
	struct list node;
	struct gq_account account;
	gid_t gid;
	char name[64];
};

extern struct list users, groups;

/* Also starts a look-up if the identity is missing or old. NULL if memory is short. */
struct user *user_get(uid_t uid);

/* A daemon that serves one user only lists the others' processes. */
bool user_is_governed(const struct user *user);

/* Puts the accounts of @user's pooled groups, at most one for each group, in @pools. */
size_t user_pools(const struct user *user, struct gq_account **pools);

/* Gives every user, group and process the limits of the policy now in force. */
void users_apply_policy(void);

/* Asks again for everyone's name and groups. */
void users_look_up(void);
bool users_are_looking(void);

/* Whether somebody's first look-up is under way, and has not taken long yet. */
bool users_are_unnamed(void);
