/* SPDX-License-Identifier: MIT */
/*
 * Users, and the groups whose members share a limit, with their accounts. Once seen, a user or a
 * group stays for the daemon's life.
 *
 * There is a struct user for each uid. If the uid is an *alias*, such as a second login or a
 * subordinate uid, its struct only points to that of its *person*, who has the rights and the
 * account. Any other user is their own person.
 */
#pragma once

#include <sys/types.h>

#include "core/ledger/ledger.h"
#include "core/policy/rights.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/state/parts.h"

/* The search for a uid's name and groups, which asks NSS. */
struct user_lookup {
	struct worker worker;
	bool ended;            /* a look-up has ended, even if it failed */
	bool succeeded;        /* a look-up has succeeded */
	bool lacking;          /* the latest one failed or found no name, as in an outage */
	bool subordinate;      /* the uid is an alias by /etc/subuid, and not by the policy */
	bool has_login_groups; /* see user_take_groups() */
	int64_t pause_ms;      /* between two look-ups; it grows while the answer stays the same */
	int64_t fresh_until;   /* until then, no new look-up starts by itself */

	/* These belong to the thread while it runs. */
	struct gq_policy *policy;
	uid_t uid;
	struct gq_identity old, identity; /* the one in force, and the result */
	char alias_name[64];              /* the uid's own name if it may be an alias, or "" */
	int ret;
};

/* Whether a user's rights await an answer from the directory; see enforce/doubt.h. */
struct user_doubt {
	enum {
		DOUBT_NONE,
		DOUBT_WAITING,
		DOUBT_OVERDUE,
	} state;
	int64_t since;
};

struct user {
	struct list node;
	struct gq_rights rights;
	struct user *person;         /* NULL unless this is an alias */
	struct gq_identity identity; /* the last answer, even an earlier daemon's; or a bare uid */
	char name[64];               /* clean text; the uid if there is no name */
	struct user_lookup lookup;
	struct user_doubt doubt;
	struct gq_account account;
	char *would_refuse;      /* the latest refusal that was waived, or NULL */
	int64_t observed_at;     /* when why/failures.c last updated the account's peaks */
	uint64_t observed_round; /* the round of the request for which it did so */
	int64_t first_work_at;   /* when a process of theirs first joined this daemon, or 0 */
	struct totals totals;
	struct ended_titles *ended_titles; /* or NULL; see owner/titles.c */

	/* See gpu_access_in_use_for(). */
	gq_gpu_mask in_use;
	uint64_t in_use_round;

	struct list placed; /* of the user's struct placed; see place/launch.h */

	/* What the queue keeps from one pass to the next; see struct gq_plan_user. */
	uint64_t turn;
	gq_gpu_mask claimed;
};

struct group {
	struct list node;
	struct gq_account account;
	gid_t gid;
	char name[64];
};

extern struct list users, groups;
extern struct gq_account machine; /* the account that every process is in */

/*
 * Finds or adds the user of @uid, and starts a look-up if their identity is missing or old. Returns
 * NULL if memory is short.
 */
struct user *user_get(uid_t uid);

/*
 * As long as the directory has not named @uid, gives that user the groups of their process @pid.
 * Those are what the directory said at their login. Returns 0, or -errno in a shortage.
 */
int user_take_groups(uid_t uid, pid_t pid);

/* Returns the user of @uid, or NULL if that uid has not been seen. */
struct user *user_find(uid_t uid);

/* Returns the user whose account and rights serve for @user. */
static inline struct user *user_person(struct user *user)
{
	return user->person ?: user;
}

/* Whether the directory has ever said who @user is, if only that the uid has no name. */
static inline bool user_is_identified(const struct user *user)
{
	return user->lookup.succeeded || user->identity.user.name;
}

/* Whether we are sure enough of the limits of @user to end a process by them. */
static inline bool user_is_certain(const struct user *user)
{
	return user->lookup.succeeded && (user->person ?: user)->doubt.state == DOUBT_NONE;
}

/* Whether a look-up is running that a new program or job of @user should briefly wait for. */
static inline bool user_awaits_name(const struct user *user)
{
	return !user->lookup.ended || (user->lookup.worker.running && !user->identity.user.name);
}

/* Whether the policy applies to @user. A daemon for one user only lists the others' processes. */
bool user_is_governed(const struct user *user);

/* Whether the policy exempts the person @user, as it may a service that waits for requests. */
static inline bool user_is_exempt(const struct user *user)
{
	return user->rights.mode == GQ_MODE_OFF && user_is_governed(user);
}

/*
 * Returns an array for the caller to free, or NULL, and sets @count to its length. It has @spare
 * empty places, and then the accounts of @user, of their limited groups and of the machine.
 */
struct gq_account **user_accounts(struct user *user, size_t spare, size_t *count);

/* Gives every user, group and process the limits of the policy now in force. */
void users_apply_policy(void);

/* Brings the peaks of all users up to date. */
void users_observe(void);

/* Asks again about the users who have processes, or about whom nothing is known. */
void users_tick(void);

/* Asks again for everyone's name and groups. */
void users_look_up(void);

/*
 * Whether a look-up is running that began less than @timeout_ms ago. With @first, only the first
 * look-up of each user counts.
 */
bool user_lookups_are_running(bool first, int64_t timeout_ms);
