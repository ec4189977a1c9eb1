/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/doubt.h"

#include "core/os/clock.h"
#include "core/users/members.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/policy/current.h"

/* A doubt that is shorter than this is only the usual time of a look-up. */
#define WARN_AFTER_MS 1000

static void strictest_rights(const struct user *user, bool overdue, const struct gpu *gpu,
			     struct gq_rights *rights)
{
	struct gq_subject subject = policy_subject(&user->identity);
	struct gq_doubt doubt = { user_is_identified(user), overdue,
				  gpu && gpu->ledger.capacity ? gpu->ledger.capacity : GQ_GIB };

	gq_rights_strictest(&subject, &doubt, rights);
}

/* A user who is not enforced under any answer has nothing to wait for. */
static bool is_in_doubt(const struct user *user)
{
	struct gq_subject subject = policy_subject(&user->identity);
	struct gq_rights rights;

	if (user->person || !user_is_governed(user) ||
	    !gq_rights_are_in_doubt(&subject, user_is_identified(user)))
		return false;
	strictest_rights(user, false, NULL, &rights);
	return rights.mode == GQ_MODE_ENFORCE;
}

static void doubt_update(struct user *user)
{
	if (!is_in_doubt(user)) {
		user->doubt.state = DOUBT_NONE;
	} else if (user->doubt.state == DOUBT_NONE) {
		user->doubt.state = DOUBT_WAITING;
		user->doubt.since = gq_now_ms();
		gq_account_drain(&user->account);
	} else if (user->doubt.state == DOUBT_OVERDUE) {
		strictest_rights(user, true, gpu_by_index(0), &user->rights);
		user->account.quota = user->rights.user;
	}
}

void doubt_apply(struct user *user)
{
	if (user) {
		doubt_update(user);
		return;
	}
	list_for_each(user, &users, node)
		doubt_update(user);
}

static bool quota_allows(const struct gq_quota *quota, const struct gq_account *account,
			 const struct gq_gpu *gpu, uint64_t bytes)
{
	return add_ceil(gq_account_current(account, GQ_ALL_GPUS), bytes) <= quota->total.max &&
	       add_ceil(gq_account_current(account, gpu), bytes) <=
		       gq_quota_on_gpu(quota, gpu->capacity).max;
}

bool doubt_holds_growth(struct process *process, unsigned int device, uint64_t bytes)
{
	const struct gpu *gpu = gpu_of(&process->ledger.usages[device]);
	const struct user *user = process->user;
	struct gq_subject subject = policy_subject(&user->identity);
	struct gq_rights rights;
	struct gq_access access;

	if (!doubt_waits(user))
		return false;
	strictest_rights(user, false, gpu, &rights);
	access = gpu_access_for(gpu, &subject, &rights, gpu_access_in_use(user, true));
	return (access.rule != GQ_ACCESS_OPEN && access.rule != GQ_ACCESS_CLOSED) ||
	       !quota_allows(&rights.user, &user->account, &gpu->ledger, bytes) ||
	       !quota_allows(&rights.process, &process->ledger.self, &gpu->ledger, bytes);
}

bool doubt_holds_placement(const struct user *user)
{
	struct gq_subject subject = policy_subject(&user->identity);
	const bool identified = user_is_identified(user);

	if (!doubt_waits(user) || !gq_policy_has_pins(subject.policy))
		return false;
	gq_for_each_policy_name(name, subject.policy)
		if (gq_name_is_in_doubt(&subject, identified, name) &&
		    (!name->group || gq_group_affects_pins(subject.policy, name->text)))
			return true;
	return !identified && subject.policy->has_patterns;
}

const char *doubt_warning(void)
{
	static char text[256];
	const struct user *user, *first = NULL;
	size_t count = 0;

	list_for_each(user, &users, node) {
		if (user->doubt.state == DOUBT_NONE ||
		    gq_now_ms() - user->doubt.since < WARN_AFTER_MS)
			continue;
		first = first ?: user;
		count++;
	}
	if (!first)
		return NULL;
	gq_format(text, sizeof(text),
		  "the user directory (such as LDAP) has not said which groups %s%s is in; %s",
		  first->name, count > 1 ? ", among others," : "",
		  doubt_waits(first) ? "large allocations wait for it" :
				       "until it does, the strictest group's limits apply");
	return text;
}

void doubt_tick(void)
{
	struct user *user;

	list_for_each(user, &users, node) {
		if (!doubt_waits(user) || gq_now_ms() - user->doubt.since < GQ_DOUBT_MS)
			continue;
		user->doubt.state = DOUBT_OVERDUE;
		log_line(
			"the user directory does not answer, so %s has the strictest group's limits",
			user->name);
		on_rights_changed(user);
	}
}
