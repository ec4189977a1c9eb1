/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/user.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/os/task.h"
#include "core/users/lookup.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/saved_names.h"

/* The time between two look-ups of one user: at first, at most, and at most without an answer. */
#define PAUSE_MIN_MS 1000
#define PAUSE_MAX_MS 60000
#define PAUSE_LACKING_MS 5000

struct list users = LIST_INIT(users), groups = LIST_INIT(groups);
struct gq_account machine;

/* Gives the group @who its limits. It gets an account when the policy first limits it. */
static void group_apply_policy(const struct gq_principal *who)
{
	struct gq_subject subject = policy_subject(NULL);
	struct gq_quota quota = gq_quota_of_group(&subject, who);
	const char *name = gq_names_canonical(subject.policy, true, who->id);
	struct group *group;

	list_for_each(group, &groups, node)
		if (group->gid == who->id)
			break;
	if (!group) {
		if (gq_quota_is_unlimited(&quota))
			return;
		group = calloc(1, sizeof(*group));
		if (!group) {
			log_line("out of memory: group %u is not limited", who->id);
			return;
		}
		gq_account_init(&group->account, GQ_SCOPE_GROUP);
		group->gid = who->id;
		list_add(&groups, &group->node);
	}
	group->account.quota = quota;
	if (name)
		gq_text_copy(group->name, name, sizeof(group->name));
	else
		gq_format(group->name, sizeof(group->name), "%u", who->id);
}

bool user_is_governed(const struct user *user)
{
	struct user *self = settings.serves_all ? NULL : user_find(geteuid());

	return settings.serves_all || (self && (user == self || user == self->person));
}

static void user_apply_policy(struct user *user)
{
	struct gq_subject subject = policy_subject(&user->identity);

	if (!user_is_governed(user))
		subject.policy = NULL;
	if (!user->person)
		gq_user_name(&user->identity.user, user->name, sizeof(user->name));
	gq_rights_of(&subject, &user->rights);
	if (!user_is_governed(user)) {
		user->rights.mode = GQ_MODE_OFF;
		user->rights.idle.after_ms = gq_policy_idle_ms(policy_current());
	}
	user->account.quota = user->rights.user;
	for (size_t i = 0; subject.policy && i < user->identity.group_count; i++)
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
	on_rights_changed(NULL);
}

struct gq_account **user_accounts(struct user *user, size_t spare, size_t *count)
{
	struct gq_account **accounts =
		calloc(spare + 2 + user->identity.group_count, sizeof(void *));
	struct group *group;

	if (!accounts)
		return NULL;
	*count = spare;
	accounts[(*count)++] = &user->account;
	/* We loop over our own groups, so one that NSS lists twice is charged once. */
	list_for_each(group, &groups, node)
		if (gq_identity_has_group(&user->identity, group->gid) && user_is_governed(user) &&
		    !gq_quota_is_unlimited(&group->account.quota))
			accounts[(*count)++] = &group->account;
	accounts[(*count)++] = &machine;
	return accounts;
}

static void lookup_give_up(struct user *user)
{
	log_line("cannot look up uid %u: out of memory or threads", user->identity.user.id);
	user->lookup.ended = user->lookup.lacking = true;
	user->lookup.fresh_until = gq_now_ms() + PAUSE_LACKING_MS;
}

static bool lookup_prepare(struct worker *worker)
{
	struct user *user = container_of(worker, struct user, lookup.worker);
	struct user_lookup *lookup = &user->lookup;

	lookup->old = lookup->identity = (struct gq_identity){ 0 };
	if (gq_identity_copy(&lookup->old, &user_person(user)->identity)) {
		gq_identity_release(&lookup->old);
		lookup_give_up(user);
		return false;
	}
	lookup->uid = user->identity.user.id;
	lookup->alias_name[0] = '\0';
	lookup->policy = gq_policy_get(policy_current());
	return true;
}

static void lookup_done(struct worker *worker, bool ran);

/* The identity of an alias is its person's, but tables also show as whom a process runs. */
static void alias_name_look_up(struct user_lookup *lookup)
{
	struct gq_principal login;
	char uid[16];

	gq_format(uid, sizeof(uid), "%u", lookup->uid);
	if (gq_principal_lookup(uid, false, &login))
		return;
	if (login.name && login.id == lookup->uid)
		gq_user_name(&login, lookup->alias_name, sizeof(lookup->alias_name));
	free(login.name);
}

static void lookup_run(struct worker *worker)
{
	struct user_lookup *lookup = container_of(worker, struct user_lookup, worker);

	lookup->ret = gq_identity_lookup(lookup->policy, lookup->uid, &lookup->identity);
	if (!lookup->ret)
		lookup->ret = gq_identity_keep_groups(&lookup->identity, &lookup->old);
	if (lookup->ret || lookup->identity.user.id != lookup->uid)
		alias_name_look_up(lookup);
}

struct user *user_find(uid_t uid)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (user->identity.user.id == uid)
			break;
	return user;
}

/* Finds or adds the user of @uid. A new user starts with what an earlier daemon knew of them. */
static struct user *user_find_or_add(uid_t uid)
{
	const struct gq_identity *saved = saved_names_login(uid);
	struct user *user = user_find(uid);

	if (user || !(user = calloc(1, sizeof(*user))))
		return user;
	gq_account_init(&user->account, GQ_SCOPE_USER);
	list_init(&user->placed);
	if (saved && saved->user.id == uid && gq_identity_copy(&user->identity, saved))
		gq_identity_release(&user->identity);
	user->identity.user.id = uid;
	user->lookup.worker = (struct worker){ .prepare = lookup_prepare,
					       .run = lookup_run,
					       .done = lookup_done };
	list_add(&users, &user->node);
	user_apply_policy(user);
	on_user_added(user);
	return user;
}

/*
 * Takes the result of the look-up of @user, which is the person's identity if @user is an alias.
 * A person without an entry keeps their name and groups: a directory that is down says that they
 * have no entry, and [default] may be more generous than their own limits. Returns whether it was
 * news.
 */
static bool user_identify(struct user *user, bool subordinate)
{
	struct gq_identity *identity = &user->lookup.identity;
	struct user *person = user_find_or_add(identity->user.id);
	bool news;

	if (!person)
		return false;
	news = user_person(user) != person || !user_is_identified(user) ||
	       (identity->user.name && !gq_identity_equal(identity, &person->identity));
	user->person = person == user ? NULL : person;
	user->lookup.subordinate = subordinate;
	if (identity->user.name || !person->identity.user.name)
		person->lookup.ended = person->lookup.succeeded = user->lookup.succeeded = true;
	if (identity->user.name) {
		gq_identity_release(&person->identity);
		person->identity = *identity;
		*identity = (struct gq_identity){ 0 };
	}
	if (person->identity.user.id != GQ_CONTAINERS_ID)
		saved_names_put_login(person->identity.user.id, &person->identity);
	/* An alias that the policy lists is known from the policy's names. */
	if (user->person && !gq_alias_owner_of(user->lookup.policy, &user->identity.user))
		saved_names_put_login(user->identity.user.id, &person->identity);
	if (!news)
		return false;
	if (user->person)
		user->doubt.state = DOUBT_NONE;
	user_apply_policy(person);
	on_rights_changed(person);
	return true;
}

/*
 * If the uid fits a pattern and the directory has no person for it, takes the one whom we know,
 * because the directory may be down.
 */
static void lookup_recall_person(struct user_lookup *lookup)
{
	const struct gq_principal login = { lookup->uid, lookup->ret ? lookup->alias_name :
								       lookup->identity.user.name };
	const struct gq_identity *person;

	if (!lookup->ret && lookup->identity.user.id != lookup->uid)
		return;
	person = saved_names_person(lookup->policy, &login);
	if (!person)
		return;
	if (!lookup->ret)
		gq_user_name(&login, lookup->alias_name, sizeof(lookup->alias_name));
	gq_identity_release(&lookup->identity);
	lookup->ret = gq_identity_copy(&lookup->identity, person);
}

/*
 * Takes the uid for one without an entry, if the directory is down and a process has shown the
 * groups of a login. SSSD's module gives an error while SSSD is stopped, and nobody need wait for
 * that to end. Or it finds nothing, and the uid may then look like a local user's subordinate uid.
 */
static void lookup_settle_for_groups(struct user *user)
{
	struct user_lookup *lookup = &user->lookup;

	if (*lookup->alias_name || user->person || user->identity.user.name ||
	    gq_alias_owner_of(lookup->policy, &user->identity.user))
		return;
	if (lookup->ret ? gq_is_shortage(lookup->ret) || !lookup->has_login_groups :
			  lookup->identity.user.id == lookup->uid ||
				  !gq_names_have_group_of(lookup->policy, &user->identity))
		return;
	gq_identity_release(&lookup->identity);
	lookup->identity.user.id = lookup->uid;
	lookup->ret = 0;
}

/*
 * Judges a look-up that has run, and returns whether it brought news. While the directory is down,
 * a user's uid can look like a subordinate uid of somebody else, and a subordinate uid loses its
 * owner. We believe neither.
 */
static bool lookup_judge(struct user *user)
{
	struct user_lookup *lookup = &user->lookup;
	bool is_alias = lookup->identity.user.id != lookup->uid, logged = lookup->lacking;
	bool subordinate = is_alias && !*lookup->alias_name &&
			   !gq_alias_owner_of(lookup->policy, &user->identity.user);
	bool mistaken = subordinate ?
				user->identity.user.name != NULL :
				lookup->subordinate && !is_alias && !lookup->identity.user.name;
	bool news;

	lookup->lacking = lookup->ret || mistaken || !lookup->identity.user.name;
	news = !lookup->ret && !mistaken && user_identify(user, subordinate);
	if (lookup->ret && !logged)
		log_line("cannot look up uid %u: %s", lookup->uid, strerror(-lookup->ret));
	else if (lookup->lacking && !logged && user_person(user)->identity.user.name)
		log_line("uid %u has no entry any more, and stays %s", lookup->uid,
			 user_person(user)->name);
	return news;
}

/* A new answer is soon checked again, because a short outage leaves out groups with no error. */
static void lookup_done(struct worker *worker, bool ran)
{
	struct user *user = container_of(worker, struct user, lookup.worker);
	struct user_lookup *lookup = &user->lookup;

	if (ran) {
		lookup_recall_person(lookup);
		lookup_settle_for_groups(user);
	} else {
		lookup_give_up(user);
	}
	if (ran && lookup_judge(user))
		lookup->pause_ms = 0;
	if (user->person && *lookup->alias_name)
		gq_text_copy(user->name, lookup->alias_name, sizeof(user->name));
	lookup->pause_ms = (int64_t)min_u64(2 * lookup->pause_ms ?: PAUSE_MIN_MS,
					    lookup->lacking ? PAUSE_LACKING_MS : PAUSE_MAX_MS);
	lookup->fresh_until = gq_now_ms() + lookup->pause_ms;
	gq_identity_release(&lookup->identity);
	gq_identity_release(&lookup->old);
	gq_policy_put(lookup->policy);
	lookup->ended = true;
}

static void user_refresh(struct user *user)
{
	if (!user->lookup.worker.running && gq_now_ms() >= user->lookup.fresh_until)
		worker_request(&user->lookup.worker);
}

void users_tick(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (!user_is_identified(user) || !list_empty(&user_person(user)->account.members))
			user_refresh(user);
}

void users_observe(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		gq_account_observe(&user->account);
}

void users_look_up(void)
{
	struct user *user;

	list_for_each(user, &users, node)
		worker_request(&user->lookup.worker);
}

bool user_lookups_are_running(bool first, int64_t timeout_ms)
{
	struct user *user;

	list_for_each(user, &users, node)
		if (user->lookup.worker.running && !(first && user->lookup.ended) &&
		    gq_now_ms() - user->lookup.worker.started_at < timeout_ms)
			break;
	return user;
}

/* Returns the uid of the person to whom the saved answers give @login, or GQ_NO_ID. */
static uint32_t saved_person_of(const struct user *login, bool *subordinate)
{
	const struct gq_section *owner = gq_alias_owner_of(policy_current(), &login->identity.user);
	const struct gq_identity *saved =
		saved_names_login(owner ? gq_names_find(policy_current(), false, owner->name)->id :
					  login->identity.user.id);

	*subordinate = !owner;
	return saved && saved->user.id != login->identity.user.id ? saved->user.id : GQ_NO_ID;
}

struct user *user_get(uid_t uid)
{
	struct user *user = user_find_or_add(uid);
	bool subordinate = false;
	uint32_t person;

	if (!user)
		return NULL;
	person =
		user->lookup.ended || user->person ? GQ_NO_ID : saved_person_of(user, &subordinate);
	if (person != GQ_NO_ID && (user->person = user_find_or_add(person))) {
		user->lookup.subordinate = subordinate;
		user->doubt.state = DOUBT_NONE;
	}
	user_refresh(user);
	return user;
}

int user_take_groups(uid_t uid, pid_t pid)
{
	struct user *user = user_find_or_add(uid);
	AUTO_FREE gid_t *gids = NULL;
	size_t count, known;
	int ret;

	if (!user)
		return -ENOMEM;
	if (user->person || user->identity.user.name)
		return 0;
	known = user->identity.group_count;
	ret = gq_task_groups(pid, &gids, &count);
	/* A login puts at least the primary group among the others. */
	user->lookup.has_login_groups |= count > 1;
	for (size_t i = 0; i < count && !ret; i++)
		if (!gq_identity_has_group(&user->identity, gids[i]))
			ret = gq_identity_add_group(&user->identity, gids[i]);
	if (user->identity.group_count > known) {
		user_apply_policy(user);
		on_rights_changed(user);
	}
	return gq_is_shortage(ret) ? ret : 0;
}
