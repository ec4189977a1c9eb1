/* SPDX-License-Identifier: MIT */
#include "core/users/lookup.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/file.h"
#include "core/os/shortage.h"
#include "core/users/alias_patterns.h"
#include "core/users/subuid.h"

/* One line of the user or the group database. */
struct entry {
	struct gq_principal who;
	gid_t primary_group;
};

/* A question to the user database or the group database. */
struct query {
	bool group;
	const char *name; /* NULL to look up @id */
	uint32_t id;
	void (*visit_member)(void *arg, const char *name);
	void *arg;
};

/*
 * Asks NSS once, using @buf, into which @entry->who.name then points. Returns 0 or a positive
 * errno.
 */
static int entry_query(const struct query *query, char *buf, size_t size, struct entry *entry)
{
	struct passwd pw, *user = NULL;
	struct group gr, *group = NULL;
	int ret;

	if (query->group)
		ret = query->name ? getgrnam_r(query->name, &gr, buf, size, &group) :
				    getgrgid_r(query->id, &gr, buf, size, &group);
	else
		ret = query->name ? getpwnam_r(query->name, &pw, buf, size, &user) :
				    getpwuid_r(query->id, &pw, buf, size, &user);

	if (user)
		*entry = (struct entry){ { user->pw_uid, user->pw_name }, user->pw_gid };
	if (group)
		*entry = (struct entry){ { group->gr_gid, group->gr_name }, group->gr_gid };
	for (size_t i = 0; group && query->visit_member && group->gr_mem[i]; i++)
		query->visit_member(query->arg, group->gr_mem[i]);
	/* Some NSS modules say "no such entry" with an error. */
	return ret == ENOENT || ret == ESRCH ? 0 : ret;
}

/* Returns 0 or -errno. The caller frees @entry->who.name, which is NULL if there is no entry. */
static int entry_lookup(struct query query, struct entry *entry)
{
	int ret = ERANGE;

	for (size_t size = 4096; ret == ERANGE && size <= 64 * GQ_MIB; size *= 4) {
		char *buf = malloc(size);

		*entry = (struct entry){ .who.id = query.id };
		ret = buf ? entry_query(&query, buf, size, entry) : ENOMEM;
		if (entry->who.name) {
			entry->who.name = strdup(entry->who.name);
			ret = entry->who.name ? 0 : ENOMEM;
		}
		free(buf);
	}
	return -ret;
}

/*
 * Returns the user's @count gids for the caller to free, or NULL. When libc is short of memory or
 * descriptors, it returns only some of the groups and reports success, so we check errno too.
 */
static gid_t *gids_lookup(const struct entry *user, int *count)
{
	int capacity = 0;

	for (*count = 32; *count > capacity;) {
		gid_t *gids = calloc(capacity = *count, sizeof(*gids));

		if (!gids)
			break;
		errno = 0;
		if (getgrouplist(user->who.name, user->primary_group, gids, count) >= 0 &&
		    !gq_is_shortage(-errno))
			return gids;
		free(gids);
	}
	return NULL;
}

static int group_compare(const void *left, const void *right)
{
	const struct gq_principal *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

/* We ask for no group's name, because its entry comes with all its members, which takes seconds. */
static int groups_lookup(const struct entry *user, struct gq_identity *identity)
{
	int count;
	gid_t *gids = gids_lookup(user, &count);

	if (!gids)
		return -errno ?: -ENOMEM;
	identity->groups = calloc(count + 1, sizeof(*identity->groups));
	for (int i = 0; identity->groups && i < count; i++)
		identity->groups[identity->group_count++].id = gids[i];
	free(gids);
	if (!identity->groups)
		return -ENOMEM;
	qsort(identity->groups, count, sizeof(*identity->groups), group_compare);
	return 0;
}

static struct query query_of(const char *name, bool group)
{
	return (struct query){ group, name, .id = gq_name_as_id(name, group) };
}

/* Looks up the name in @query, and then its id, which needs no entry. Can return -ENOENT. */
static int entry_find(struct query query, struct entry *entry)
{
	int ret = entry_lookup(query, entry);

	if (entry->who.name)
		return 0;
	if (query.id == GQ_NO_ID)
		return ret ?: -ENOENT;
	query.name = NULL;
	return entry_lookup(query, entry);
}

/* Whether the id that @name had now belongs to another name. */
static bool id_is_reused(const struct gq_name *name)
{
	char canonical[sizeof(name->canonical)];
	struct entry entry;

	entry_lookup((struct query){ name->group, .id = name->id }, &entry);
	gq_text_copy(canonical, entry.who.name ?: name->canonical, sizeof(canonical));
	free(entry.who.name);
	return strcmp(canonical, name->canonical) != 0;
}

void gq_name_look_up(struct gq_name *name)
{
	struct query query = query_of(name->text, name->group);
	const uint32_t spelt_id = query.id;
	struct entry entry;
	int ret;

	/* A login of digits must not turn into a uid while the directory is down. */
	if (name->id != spelt_id)
		query.id = GQ_NO_ID;
	ret = entry_find(query, &entry);
	name->error = ret == -ENOENT ? 0 : ret;
	if (name->error)
		return;
	name->state = entry.who.name ? GQ_NAME_FOUND : GQ_NAME_MISSING;
	if (entry.who.name) {
		name->id = entry.who.id;
		gq_text_copy(name->canonical, entry.who.name, sizeof(name->canonical));
	} else if (name->id != spelt_id && id_is_reused(name)) {
		name->id = spelt_id;
		name->canonical[0] = '\0';
	}
	free(entry.who.name);
}

void gq_names_look_up(struct gq_policy *policy)
{
	gq_for_each_policy_name(name, policy)
		if (name->state == GQ_NAME_UNANSWERED)
			gq_name_look_up(name);
	if (policy)
		gq_names_index(policy);
}

int gq_principal_lookup(const char *name, bool group, struct gq_principal *who)
{
	struct entry entry;
	int ret = entry_find(query_of(name, group), &entry);

	*who = entry.who;
	return ret;
}

static int containers_lookup(struct gq_principal *who)
{
	*who = (struct gq_principal){ GQ_CONTAINERS_ID, strdup(GQ_CONTAINERS_NAME) };
	return who->name ? 0 : -ENOMEM;
}

int gq_user_lookup(const char *name, struct gq_principal *who)
{
	if (!strcmp(name, GQ_CONTAINERS_NAME) ||
	    (gq_name_is_id(name) && strtoull(name, NULL, 10) == GQ_CONTAINERS_ID))
		return containers_lookup(who);
	return gq_principal_lookup(name, false, who);
}

void gq_user_name(const struct gq_principal *who, char *name, size_t size)
{
	if (who->id == GQ_CONTAINERS_ID)
		gq_text_copy(name, GQ_CONTAINERS_NAME, size);
	else if (who->name && strcmp(who->name, GQ_CONTAINERS_NAME) != 0)
		gq_text_copy(name, who->name, size);
	else
		gq_format(name, size, "%u", who->id);
}

int gq_group_lookup(const char *group, uint32_t *gid, void (*visit)(void *arg, const char *name),
		    void *arg)
{
	struct query query = query_of(group, true);
	struct entry entry;
	int ret;

	query.visit_member = visit;
	query.arg = arg;
	ret = entry_find(query, &entry);
	*gid = entry.who.id;
	free(entry.who.name);
	return ret;
}

/*
 * Finds the user whose subordinate range contains @uid. If the ranges of two users overlap there,
 * one user could spend the other's quota, so this returns -ENOENT and neither is charged.
 */
static int range_owner_find(char *ranges, uint32_t uid, struct entry *owner)
{
	const char *name;
	bool found = false;
	int ret = 0;

	*owner = (struct entry){ 0 };
	while (!ret && (name = gq_subuid_next_owner(&ranges, uid))) {
		struct entry other;

		ret = entry_find(query_of(name, false), &other);
		if (!ret && !found) {
			found = true;
			*owner = other;
			continue;
		}
		free(other.who.name);
		if (ret == -ENOENT)
			ret = 0;
		else if (!ret && other.who.id != owner->who.id)
			ret = -ENOENT;
	}
	if (!ret)
		return found ? 0 : -ENOENT;
	free(owner->who.name);
	return ret;
}

/*
 * Replaces a nameless @user with the owner of its subordinate range, if there is one. An alias in
 * the policy takes precedence over /etc/subuid.
 */
static int subuid_follow(const struct gq_policy *policy, struct entry *user)
{
	struct gq_file file;
	struct entry owner;
	int ret;

	if (user->who.name || gq_alias_owner_of(policy, &user->who))
		return 0;
	ret = gq_file_read(GQ_SUBUID, 64 * GQ_MIB, &file, NULL);
	if (ret)
		return gq_is_shortage(ret) ? ret : 0;
	ret = range_owner_find(file.data, user->who.id, &owner);
	free(file.data);
	if (!ret)
		*user = owner;
	return ret == -ENOENT ? 0 : ret;
}

/* The search for the person of an account that fits a pattern. */
struct person_search {
	const struct gq_policy *policy;
	const char *login;
	struct entry person; /* its id is GQ_NO_ID until one is found */
	int ret;             /* of a look-up that has failed */
};

/* Tries the name @guess. If that has no entry just now, it stands for @id, if there is one. */
static void person_try(struct person_search *search, const char *guess, uint32_t id)
{
	struct entry entry;
	int ret;

	if (search->person.who.id != GQ_NO_ID ||
	    !gq_patterns_join(search->policy, search->login, guess))
		return;
	ret = entry_find((struct query){ .name = guess, .id = id }, &entry);
	if (!ret && gq_patterns_accept(search->policy, &entry.who)) {
		search->person = entry;
		return;
	}
	free(entry.who.name);
	if (ret && ret != -ENOENT)
		search->ret = ret;
}

static void person_try_name(void *search, const char *guess)
{
	person_try(search, guess, GQ_NO_ID);
}

/* Replaces @user with the person out of whose name a pattern has made theirs, if there is one. */
static int pattern_follow(const struct gq_policy *policy, struct entry *user)
{
	struct person_search search = { policy, user->who.name, { .who.id = GQ_NO_ID }, 0 };

	if (!gq_patterns_claim(policy, &user->who))
		return 0;
	gq_patterns_guess(policy, search.login, person_try_name, &search);
	/* The policy's users are known during an outage too, and may be spelt with capitals. */
	gq_for_each_policy_name(name, policy)
		if (!name->group && *name->canonical)
			person_try(&search, name->canonical, name->id);
	if (search.person.who.id == GQ_NO_ID)
		return search.ret;
	free(user->who.name);
	*user = search.person;
	return 0;
}

/*
 * Replaces @user with the user of whom the policy makes it an alias. If that user has never
 * existed, @user stays as it is.
 */
static int alias_follow(const struct gq_policy *policy, struct entry *user)
{
	const struct gq_section *owner = gq_alias_owner_of(policy, &user->who);
	struct entry target;
	struct query query;
	int ret;

	if (!owner)
		return 0;
	query = query_of(owner->name, false);
	query.id = gq_names_find(policy, false, owner->name)->id;
	ret = entry_find(query, &target);
	if (ret)
		return ret == -ENOENT ? 0 : ret;
	free(user->who.name);
	*user = target;
	return 0;
}

int gq_identity_lookup(const struct gq_policy *policy, uint32_t uid, struct gq_identity *identity)
{
	struct entry user;
	int ret;

	if (uid == GQ_CONTAINERS_ID) {
		*identity = (struct gq_identity){ 0 };
		return containers_lookup(&identity->user);
	}
	ret = entry_lookup((struct query){ .id = uid }, &user);
	if (!ret)
		ret = subuid_follow(policy, &user);
	if (!ret)
		ret = pattern_follow(policy, &user);
	if (!ret)
		ret = alias_follow(policy, &user);

	*identity = (struct gq_identity){ .user = user.who };
	if (!ret && user.who.name)
		ret = groups_lookup(&user, identity);
	if (ret)
		gq_identity_release(identity);
	return ret;
}

int gq_identity_copy(struct gq_identity *copy, const struct gq_identity *identity)
{
	const char *name = identity->user.name;

	*copy = (struct gq_identity){
		.user = { identity->user.id, name ? strdup(name) : NULL },
		.groups = calloc(identity->group_count + 1, sizeof(*copy->groups)),
	};
	if (!copy->groups || (name && !copy->user.name))
		return -ENOMEM;
	for (; copy->group_count < identity->group_count; copy->group_count++)
		copy->groups[copy->group_count].id = identity->groups[copy->group_count].id;
	return 0;
}

bool gq_identity_equal(const struct gq_identity *a, const struct gq_identity *b)
{
	bool equal = a->user.id == b->user.id && a->group_count == b->group_count &&
		     !strcmp(a->user.name ?: "", b->user.name ?: "");

	for (size_t i = 0; equal && i < a->group_count; i++)
		equal = a->groups[i].id == b->groups[i].id;
	return equal;
}

/* Clears the name that @arg points to, if it is @member. */
static void member_match(void *arg, const char *member)
{
	const char **name = arg;

	if (*name && !strcmp(*name, member))
		*name = NULL;
}

/* Whether the entry of the group @gid can be read, and does not list the user @name. */
static bool group_excludes(uint32_t gid, const char *name)
{
	struct query query = { true, .id = gid, .visit_member = member_match, .arg = &name };
	struct entry group;
	bool excludes = !entry_lookup(query, &group) && group.who.name && name;

	free(group.who.name);
	return excludes;
}

int gq_identity_add_group(struct gq_identity *identity, uint32_t gid)
{
	struct gq_principal *grown;

	grown = reallocarray(identity->groups, identity->group_count + 1, sizeof(*grown));
	if (!grown)
		return -ENOMEM;
	identity->groups = grown;
	grown[identity->group_count++] = (struct gq_principal){ .id = gid };
	qsort(grown, identity->group_count, sizeof(*grown), group_compare);
	return 0;
}

/* Puts the group @gid back into @identity, unless the user has really left it. */
static int group_keep(struct gq_identity *identity, uint32_t gid)
{
	if (gq_identity_has_group(identity, gid) || group_excludes(gid, identity->user.name))
		return 0;
	return gq_identity_add_group(identity, gid);
}

int gq_identity_keep_groups(struct gq_identity *identity, const struct gq_identity *old)
{
	int ret = 0;

	if (!identity->user.name || identity->user.id != old->user.id)
		return 0;
	for (size_t i = 0; i < old->group_count && !ret; i++)
		ret = group_keep(identity, old->groups[i].id);
	return ret;
}

void gq_identity_release(struct gq_identity *identity)
{
	free(identity->groups);
	free(identity->user.name);
	*identity = (struct gq_identity){ .user.id = identity->user.id };
}
