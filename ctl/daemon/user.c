/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/user.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/process.h"
#include "ctl/daemon/work.h"

#define FRESH_MS 60000
#define RETRY_MS 5000

struct list users = LIST_INIT(users), groups = LIST_INIT(groups);

struct lookup {
	struct work work;
	struct user *user; /* not for the thread */
	uid_t uid;
	struct gq_identity identity;
	int ret;
};

static void name_set(char name[64], const struct gq_principal *who)
{
	if (who->name)
		gq_text_copy(name, who->name, 64);
	else
		gq_format(name, 64, "%u", who->id);
}

static struct group *group_find(gid_t gid)
{
	struct group *group;

	list_for_each(group, &groups, node)
		if (group->gid == gid)
			break;
	return group;
}

/* Makes sure that @who has an account if the policy pools its members' memory. */
static void group_apply_policy(const struct gq_principal *who)
{
	struct gq_quota quota = gq_quota_of_group(config_policy(), who);
	struct group *group = group_find(who->id);

	if (!group && !gq_quota_is_unlimited(&quota)) {
		group = calloc(1, sizeof(*group));
		if (!group) {
			log_line("out of memory: group %u is not limited", who->id);
			return;
		}
		gq_account_init(&group->account, GQ_SCOPE_GROUP);
		group->gid = who->id;
		list_add(&groups, &group->node);
	}
	if (group) {
		group->account.quota = quota;
		name_set(group->name, who);
	}
}

bool user_is_governed(const struct user *user)
{
	return gpuquotad.serves_all || user->identity.user.id == geteuid();
}

static void user_apply_policy(struct user *user)
{
	const struct gq_policy *policy = user_is_governed(user) ? config_policy() : NULL;

	name_set(user->name, &user->identity.user);
	user->account.quota = gq_quota_of_user(policy, &user->identity, GQ_SCOPE_USER);
	user->process_quota = gq_quota_of_user(policy, &user->identity, GQ_SCOPE_PROCESS);
	user->unified = gq_unified_of_user(policy, &user->identity, &user->unified_line);
	for (size_t i = 0; policy && i < user->identity.group_count; i++)
		group_apply_policy(&user->identity.groups[i]);
}

void users_apply_policy(void)
{
	struct group *group;
	struct user *user;

	list_for_each(group, &groups, node)
		group->account.quota = gq_quota_unlimited(GQ_SCOPE_GROUP);
	list_for_each(user, &users, node)
		user_apply_policy(user);
	processes_apply_policy(NULL);
}

size_t user_pools(const struct user *user, struct gq_account **pools)
{
	struct group *group;
	size_t count = 0;

	/* This way round, a group that NSS lists twice is charged once. */
	list_for_each(group, &groups, node) {
		bool member = false;

		for (size_t i = 0; i < user->identity.group_count; i++)
			member |= user->identity.groups[i].id == group->gid;
		if (member && user_is_governed(user) &&
		    !gq_quota_is_unlimited(&group->account.quota))
			pools[count++] = &group->account;
	}
	return count;
}

static void user_look_up(struct user *user);

static void lookup_run(struct work *work)
{
	struct lookup *lookup = container_of(work, struct lookup, work);

	lookup->ret = gq_identity_lookup(lookup->uid, &lookup->identity);
}

/* After a failure the old identity stands, and a later process that joins brings another try. */
static void lookup_done(struct work *work)
{
	struct lookup *lookup = container_of(work, struct lookup, work);
	struct user *user = lookup->user;

	if (lookup->ret) {
		log_line("cannot look up uid %u: %s", lookup->uid, strerror(-lookup->ret));
	} else if (user->identity.user.name && !lookup->identity.user.name) {
		/* A directory that is down says this too, and [default] may be more generous. */
		log_line("uid %u has no entry any more, and stays %s", lookup->uid, user->name);
	} else {
		gq_identity_release(&user->identity);
		user->identity = lookup->identity;
		user->fresh_until = gq_now_ms() + FRESH_MS;
		user_apply_policy(user);
		processes_apply_policy(user);
	}
	free(lookup);

	user->known = true;
	user->looking = false;
	if (user->look_again)
		user_look_up(user);
}

static void user_look_up(struct user *user)
{
	struct lookup *lookup;

	/* The one under way may have read the database before the change that we are told of. */
	user->look_again = user->looking;
	if (user->looking)
		return;

	lookup = calloc(1, sizeof(*lookup));
	if (lookup) {
		lookup->work = (struct work){ lookup_run, lookup_done };
		lookup->user = user;
		lookup->uid = user->identity.user.id;
		user->looking = !work_start(&lookup->work);
	}
	if (!user->looking) {
		log_line("cannot look up uid %u: out of memory or threads", user->identity.user.id);
		user->known = true;
		free(lookup);
	}
}

void users_look_up(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		user_look_up(user);
}

bool users_are_looking(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (user->looking)
			return true;
	return false;
}

bool users_are_unnamed(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (!user->known && gq_now_ms() - user->seen_at < GQ_PATIENCE_MS)
			return true;
	return false;
}

struct user *user_get(uid_t uid)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (user->identity.user.id == uid)
			break;
	if (!user) {
		user = calloc(1, sizeof(*user));
		if (!user)
			return NULL;
		gq_account_init(&user->account, GQ_SCOPE_USER);
		user->identity.user.id = uid;
		user->seen_at = gq_now_ms();
		user_apply_policy(user);
		list_add(&users, &user->node);
	}
	/* A parked request comes back here, so a look-up that fails must not bring one at once. */
	if (!user->looking && gq_now_ms() >= user->fresh_until) {
		user->fresh_until = gq_now_ms() + RETRY_MS;
		user_look_up(user);
	}
	return user;
}
