/* SPDX-License-Identifier: MIT */
#include "core/identity.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

/* One line of the user or the group database. */
struct entry {
	struct gq_principal who;
	gid_t primary_group;
};

/* One try with one buffer. @entry->who.name points into @buf. Returns 0 or a positive errno. */
static int entry_query(enum gq_section_kind kind, const char *name, char *buf, size_t size,
		       struct entry *entry)
{
	struct passwd pw, *user = NULL;
	struct group gr, *group = NULL;
	int ret;

	if (kind == GQ_SECTION_USER)
		ret = name ? getpwnam_r(name, &pw, buf, size, &user) :
			     getpwuid_r(entry->who.id, &pw, buf, size, &user);
	else
		ret = name ? getgrnam_r(name, &gr, buf, size, &group) :
			     getgrgid_r(entry->who.id, &gr, buf, size, &group);

	if (user)
		*entry = (struct entry){ { user->pw_uid, user->pw_name }, user->pw_gid };
	if (group)
		*entry = (struct entry){ { group->gr_gid, group->gr_name }, group->gr_gid };
	/* Some NSS modules say "no such entry" with an error. */
	return ret == ENOENT || ret == ESRCH ? 0 : ret;
}

/* Looks up @name, or else @id. The caller frees @entry->who.name, which is NULL if none exists. */
static int entry_lookup(enum gq_section_kind kind, const char *name, uint32_t id,
			struct entry *entry)
{
	int ret = ERANGE;

	for (size_t size = 4096; ret == ERANGE && size <= 64 * GQ_MIB; size *= 4) {
		char *buf = malloc(size);

		*entry = (struct entry){ .who.id = id };
		ret = buf ? entry_query(kind, name, buf, size, entry) : ENOMEM;
		if (entry->who.name) {
			entry->who.name = strdup(entry->who.name);
			ret = entry->who.name ? 0 : ENOMEM;
		}
		free(buf);
	}
	return -ret;
}

/* Returns @count gids, which the caller frees, or NULL. */
static gid_t *gids_lookup(const struct entry *user, int *count)
{
	int room = 0;

	for (*count = 32; *count > room;) {
		gid_t *gids = calloc(room = *count, sizeof(*gids));

		if (!gids || getgrouplist(user->who.name, user->primary_group, gids, count) >= 0)
			return gids;
		free(gids);
	}
	return NULL;
}

static int groups_lookup(const struct entry *user, struct gq_identity *identity)
{
	int count, ret;
	gid_t *gids = gids_lookup(user, &count);

	if (!gids)
		return -ENOMEM;
	identity->groups = calloc(count + 1, sizeof(*identity->groups));
	ret = identity->groups ? 0 : -ENOMEM;

	for (int i = 0; i < count && !ret; i++) {
		struct entry group;

		ret = entry_lookup(GQ_SECTION_GROUP, NULL, gids[i], &group);
		identity->groups[identity->group_count++] = group.who;
	}
	free(gids);
	return ret;
}

int gq_identity_lookup(uint32_t uid, struct gq_identity *identity)
{
	struct entry user;
	int ret = entry_lookup(GQ_SECTION_USER, NULL, uid, &user);

	*identity = (struct gq_identity){ .user = user.who };
	if (!ret && user.who.name)
		ret = groups_lookup(&user, identity);
	if (ret)
		gq_identity_release(identity);
	return ret;
}

void gq_identity_release(struct gq_identity *identity)
{
	for (size_t i = 0; i < identity->group_count; i++)
		free(identity->groups[i].name);
	free(identity->groups);
	free(identity->user.name);
	*identity = (struct gq_identity){ .user.id = identity->user.id };
}

/* An id needs no entry: containers and directory outages both give uids without a name. */
static int section_audit(const struct gq_policy *policy, const struct gq_section *section,
			 struct gq_error *error)
{
	const char *word = gq_section_word(section->kind);
	const struct gq_section *twin;
	struct entry entry;
	char id[16];
	int ret;

	if (!*section->name || gq_section_is_numeric(section))
		return 0;
	ret = entry_lookup(section->kind, section->name, 0, &entry);
	if (ret)
		return gq_fail(error, ret, "cannot look up %s '%s': %s", word, section->name,
			       strerror(-ret));
	if (!entry.who.name)
		return gq_fail(error, -ENOENT, "unknown %s '%s'", word, section->name);
	free(entry.who.name);

	gq_format(id, sizeof(id), "%u", entry.who.id);
	twin = gq_policy_section(policy, section->kind, id);
	for (int key = 0; key < GQ_KEYS; key++)
		if (gq_section_setting(section, key) && gq_section_setting(twin, key))
			return gq_fail(
				error, -EEXIST,
				"'%s' is given twice for %s '%s': also as [%s %s] on line %u",
				gq_key_name(key), word, section->name, word, id,
				twin->settings[key].line);
	return 0;
}

size_t gq_policy_audit(const struct gq_policy *policy, const char *name,
		       void (*report)(void *arg, const char *text), void *arg)
{
	size_t count = 0;

	for (size_t i = 0; i < policy->count; i++) {
		struct gq_error cause, error;

		if (!section_audit(policy, policy->sections[i], &cause))
			continue;
		gq_fail(&error, 0, "%s:%u: %s", name, policy->sections[i]->line, cause.text);
		report(arg, error.text);
		count++;
	}
	return count;
}
