/* SPDX-License-Identifier: MIT */
#include "core/users/members.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>

#include "core/os/shortage.h"

struct member_search {
	struct gq_members *members;
	gid_t *gids; /* of the groups whose primary members are wanted too */
	size_t gid_count;
	size_t wanted; /* how many more members of the present group to look up */
	int ret;
};

static void uid_add(struct member_search *search, uint32_t uid)
{
	struct gq_members *members = search->members;

	if (members->count == members->capacity) {
		size_t capacity = members->capacity * 2 ?: 64;
		struct gq_login *grown = reallocarray(members->logins, capacity, sizeof(*grown));

		if (!grown) {
			search->ret = -ENOMEM;
			return;
		}
		members->logins = grown;
		members->capacity = capacity;
	}
	members->logins[members->count++] = (struct gq_login){ .uid = uid };
}

static void name_add(void *arg, const char *name)
{
	struct member_search *search = arg;
	struct gq_principal who;

	if (!search->wanted)
		return;
	search->wanted--;
	if (gq_principal_lookup(name, false, &who))
		search->members->partial = true;
	else
		uid_add(search, who.id);
	free(who.name);
}

/* Adds up to @max members of @group, and returns whether its gid is in the search's next place. */
static bool group_add(struct member_search *search, const char *group, size_t max)
{
	int ret;

	search->wanted = max;
	ret = gq_group_lookup(group, &search->gids[search->gid_count], name_add, search);
	search->members->partial |= ret != 0;
	return !ret;
}

static bool section_pins(const struct gq_section *section)
{
	return gq_section_setting(section, GQ_KEY_ALLOWED_GPUS) ||
	       gq_section_setting(section, GQ_KEY_USER_GPU_COUNT) ||
	       gq_section_setting(section, GQ_KEY_PLACEMENT) ||
	       gq_section_setting(section, GQ_KEY_OWNER);
}

bool gq_policy_has_pins(const struct gq_policy *policy)
{
	for (size_t i = 0; policy && i < policy->count; i++)
		if (section_pins(policy->sections[i]))
			return true;
	return false;
}

/* A mode can lift a pin. */
static bool section_affects_pins(const struct gq_section *section)
{
	return section_pins(section) || gq_section_setting(section, GQ_KEY_MODE);
}

bool gq_group_affects_pins(const struct gq_policy *policy, const char *group)
{
	const struct gq_section *section = gq_policy_section(policy, GQ_SECTION_GROUP_GRANT, group);

	for (; section; section = section->earlier)
		if (section_affects_pins(section))
			return true;
	for (section = policy->gpu_sections; section; section = section->next_gpu_section) {
		const struct gq_setting *owners = gq_section_setting(section, GQ_KEY_OWNER);

		gq_for_each_name(owner, owners ? owners->names : "")
			if (*owner == '@' && !strcmp(owner + 1, group))
				return true;
	}
	return section_affects_pins(gq_policy_section(policy, GQ_SECTION_GROUP, group));
}

/*
 * Adds up to @max users whose primary group is wanted, which the group's entry does not list.
 * getpwent() has one cursor for the whole process, but no other code of ours uses it.
 */
static void primary_members_add(struct member_search *search, size_t max)
{
	const size_t before = search->members->count;
	const struct passwd *user;

	errno = 0;
	setpwent();
	while (search->members->count - before < max && (user = getpwent()))
		for (size_t i = 0; i < search->gid_count; i++)
			if (search->gids[i] == user->pw_gid)
				uid_add(search, user->pw_uid);
	search->members->partial |= gq_is_shortage(-errno);
	endpwent();
}

static int login_compare(const void *left, const void *right)
{
	const struct gq_login *a = left, *b = right;

	return (a->uid > b->uid) - (a->uid < b->uid);
}

/* Sorts the logins, drops repeated uids, and looks up the identity of each. */
static void logins_identify(const struct gq_policy *policy, struct gq_members *members)
{
	size_t kept = 0;

	if (members->count)
		qsort(members->logins, members->count, sizeof(*members->logins), login_compare);
	for (size_t i = 0; i < members->count; i++) {
		struct gq_login login = members->logins[i];

		if (kept && members->logins[kept - 1].uid == login.uid)
			continue;
		if (gq_identity_lookup(policy, login.uid, &login.identity))
			members->partial = true;
		else
			members->logins[kept++] = login;
	}
	members->count = kept;
}

int gq_members_find(const struct gq_policy *policy, bool all, struct gq_members *members)
{
	struct member_search search = { members,
					.gids = calloc(policy->name_count + 1, sizeof(gid_t)) };
	const size_t max = all ? SIZE_MAX : GQ_MEMBERS_SAMPLE;
	const bool has_pins = gq_policy_has_pins(policy);

	*members = (struct gq_members){ 0 };
	if (!search.gids)
		return -ENOMEM;
	gq_for_each_policy_name(name, policy) {
		if (name->group && (all || (has_pins && gq_group_affects_pins(policy, name->text))))
			search.gid_count += group_add(&search, name->text, max);
		else if (name->group)
			group_add(&search, name->text, max);
		else if (name->id != GQ_NO_ID)
			uid_add(&search, name->id);
		else
			members->partial = true;
	}
	if (search.gid_count)
		primary_members_add(&search, max);
	free(search.gids);
	logins_identify(policy, members);
	return search.ret;
}

void gq_members_of_group(const struct gq_policy *policy, const char *group,
			 struct gq_members *members)
{
	gid_t gid;
	struct member_search search = { members, .gids = &gid };

	*members = (struct gq_members){ 0 };
	search.gid_count = group_add(&search, group, GQ_MEMBERS_SAMPLE);
	if (search.gid_count && search.wanted)
		primary_members_add(&search, search.wanted);
	logins_identify(policy, members);
}

static struct gq_login *login_find(struct gq_login *logins, size_t count, uint32_t uid)
{
	struct gq_login wanted = { .uid = uid };

	return count ? bsearch(&wanted, logins, count, sizeof(wanted), login_compare) : NULL;
}

bool gq_members_have(const struct gq_members *members, uint32_t uid)
{
	return login_find(members->logins, members->count, uid);
}

const struct gq_identity *gq_members_identity(const struct gq_members *members, uint32_t uid)
{
	const struct gq_login *login = login_find(members->logins, members->count, uid);

	return login ? &login->identity : NULL;
}

int gq_members_put(struct gq_members *members, uint32_t uid, const struct gq_identity *identity)
{
	struct gq_login *login = login_find(members->logins, members->count, uid);
	struct member_search search = { .members = members };
	struct gq_identity copy;

	search.ret = gq_identity_copy(&copy, identity);
	if (!search.ret && !login)
		uid_add(&search, uid);
	if (search.ret) {
		gq_identity_release(&copy);
		return search.ret;
	}
	if (login) {
		gq_identity_release(&login->identity);
	} else {
		login = &members->logins[members->count - 1];
		for (; login > members->logins && login[-1].uid > uid; login--)
			*login = login[-1];
	}
	*login = (struct gq_login){ uid, copy };
	return 0;
}

static bool is_named(const struct gq_policy *policy, const struct gq_identity *identity)
{
	return gq_names_canonical(policy, false, identity->user.id) ||
	       gq_names_have_group_of(policy, identity);
}

int gq_members_find_again(const struct gq_policy *policy, struct gq_members *members,
			  const struct gq_members *old)
{
	int ret = 0;

	for (size_t i = 0; i < old->count && !ret; i++) {
		const struct gq_login *login = &old->logins[i];
		struct gq_identity identity;

		if (gq_members_have(members, login->uid) || !is_named(policy, &login->identity))
			continue;
		/* After a failure the uid is bare, and gq_members_inherit() fills that gap. */
		gq_identity_lookup(policy, login->uid, &identity);
		ret = gq_members_put(members, login->uid, &identity);
		gq_identity_release(&identity);
	}
	return ret;
}

int gq_members_keep_groups(struct gq_members *members, const struct gq_members *old)
{
	int ret = 0;

	for (size_t i = 0; i < members->count && !ret; i++) {
		const struct gq_login *was =
			login_find(old->logins, old->count, members->logins[i].uid);

		if (was)
			ret = gq_identity_keep_groups(&members->logins[i].identity, &was->identity);
	}
	return ret;
}

static void login_inherit(struct gq_login *login, struct gq_login *old)
{
	struct gq_identity found = login->identity;

	if (found.user.name || !old->identity.user.name)
		return;
	login->identity = old->identity;
	old->identity = found;
}

void gq_members_inherit(struct gq_members *members, struct gq_members *old)
{
	const size_t found = members->count;
	struct member_search search = { .members = members };

	for (size_t i = 0; i < old->count; i++) {
		struct gq_login *login = &old->logins[i];
		struct gq_login *again = login_find(members->logins, found, login->uid);

		if (again)
			login_inherit(again, login);
		if (again || !members->partial)
			continue;
		uid_add(&search, login->uid);
		if (search.ret)
			break;
		members->logins[members->count - 1] = *login;
		login->identity = (struct gq_identity){ 0 };
	}
	if (members->count)
		qsort(members->logins, members->count, sizeof(*members->logins), login_compare);
}

void gq_members_release(struct gq_members *members)
{
	for (size_t i = 0; i < members->count; i++)
		gq_identity_release(&members->logins[i].identity);
	free(members->logins);
	*members = (struct gq_members){ 0 };
}
