/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/people.h"

#include <unistd.h>

#include "core/os/clock.h"
#include "core/users/members.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/saved_names.h"
#include "ctl/daemon/state/user.h"

/* The directory is asked again this often, for users and memberships that come with no reload. */
#define REFRESH_MS 300000
#define RETRY_MS 2000

/* The input and result of a search. They belong to its thread while that runs. */
static struct {
	struct gq_policy *policy;
	struct gq_members found;
	int ret;
} search;

static struct {
	bool search_failed;
	struct gq_members found; /* by the last good search */
	bool complete;           /* a search has succeeded */
} people;

/* A daemon for one user needs no search, and only looks that user up. */
static bool search_is_wanted(void)
{
	return settings.serves_all && policy_current();
}

static bool search_prepare(struct worker *worker)
{
	if (!search_is_wanted())
		return false;
	if (!people.complete)
		saved_names_copy_logins(&people.found);
	search.policy = gq_policy_get(policy_current());
	search.found = (struct gq_members){ 0 };
	search.ret = 0;
	people.search_failed = false;
	return true;
}

static void search_run(struct worker *worker)
{
	search.ret = gq_members_find(search.policy, false, &search.found);
	/* The thread may read people.found, because only search_done() changes that. */
	if (!search.ret)
		search.ret = gq_members_find_again(search.policy, &search.found, &people.found);
	if (!search.ret)
		search.ret = gq_members_keep_groups(&search.found, &people.found);
}

static void search_done(struct worker *worker, bool ran)
{
	gq_policy_put(search.policy);
	people.search_failed = !ran || search.ret;
	if (!ran)
		return;
	if (search.ret) {
		/* The directory may be down, so the old answers stand. */
		gq_members_release(&search.found);
	} else {
		gq_members_inherit(&search.found, &people.found);
		gq_members_release(&people.found);
		people.found = search.found;
		people.complete = true;
	}
	on_people_found();
}

static struct worker searcher = { .prepare = search_prepare,
				  .run = search_run,
				  .done = search_done };

void people_look_up(void)
{
	if (!settings.serves_all)
		user_get(geteuid());
	worker_request(&searcher);
}

bool people_are_pending(int64_t timeout_ms)
{
	return searcher.running && gq_now_ms() - searcher.started_at < timeout_ms;
}

/* Whether the daemon has an answer of its own about @user. That wins over the search's. */
static bool is_looked_up(const struct user *user)
{
	return user && user->lookup.ended && (user->person ?: user)->doubt.state == DOUBT_NONE;
}

bool people_are_known(void)
{
	if (!settings.serves_all)
		return is_looked_up(user_find(geteuid()));
	return people.complete || !policy_current();
}

void people_each(void (*visit)(void *arg, uint32_t uid, const struct gq_identity *identity),
		 void *arg)
{
	struct user *user;

	for (size_t i = 0; i < people.found.count; i++)
		if (!is_looked_up(user_find(people.found.logins[i].uid)))
			visit(arg, people.found.logins[i].uid, &people.found.logins[i].identity);
	list_for_each(user, &users, node)
		if (is_looked_up(user) && user->identity.user.id != GQ_CONTAINERS_ID)
			visit(arg, user->identity.user.id, &user_person(user)->identity);
}

bool people_have(uint32_t uid)
{
	return is_looked_up(user_find(uid)) || gq_members_have(&people.found, uid);
}

const struct gq_identity *people_identity(uint32_t uid)
{
	return gq_members_identity(&people.found, uid);
}

void people_tick(void)
{
	int64_t age = gq_now_ms() - searcher.started_at;

	if (!searcher.running && age >= REFRESH_MS && search_is_wanted()) {
		users_look_up();
		people_look_up();
	} else if (people.search_failed && age >= RETRY_MS) {
		people_look_up();
	}
}
