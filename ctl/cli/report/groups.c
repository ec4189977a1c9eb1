/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/groups.h"

#include <errno.h>

#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"

/* Distributions give the groups of people ids from here on, but for "users". */
#define GID_MIN 1000
#define USERS_GROUP "users"

/* Returns the row of the group @gid, or of no group for GQ_NO_ID, and adds it if it is new. */
static json_t *group_get(json_t *by_gid, uint32_t gid)
{
	struct gq_principal group = { gid, NULL };
	char key[16];
	json_t *row;

	gq_format(key, sizeof(key), "%u", gid);
	row = json_object_get(by_gid, key);
	if (row)
		return row;
	if (gid != GQ_NO_ID && gq_principal_lookup(key, true, &group))
		group = (struct gq_principal){ gid, NULL };
	row = json_pack("{so? so? s[] s[]}", "name",
			gid == GQ_NO_ID ? NULL : principal_json(&group), "gid",
			gid == GQ_NO_ID ? NULL : json_integer(gid), "members", "uids");
	free(group.name);
	json_object_set_new(by_gid, key, row);
	return row;
}

static void member_add(json_t *group, const json_t *user)
{
	json_array_append(json_object_get(group, "members"), json_object_get(user, "name"));
	json_array_append(json_object_get(group, "uids"), json_object_get(user, "uid"));
}

static bool is_named(const struct gq_policy *policy, uint32_t gid)
{
	gq_for_each_policy_name(name, policy)
		if (name->group && name->id == gid)
			return true;
	return false;
}

static bool group_is_shown(const struct gq_policy *policy, const json_t *group, const char *user)
{
	uint32_t gid = (uint32_t)field_number(group, "gid");

	if (is_named(policy, gid))
		return true;
	return !field_is(group, "name", user) &&
	       (gid >= GID_MIN || field_is(group, "name", USERS_GROUP));
}

/* Adds @user to the groups that are shown, and returns how many those are, or -errno. */
static int user_place(json_t *by_gid, const struct gq_policy *policy, const json_t *user)
{
	struct gq_identity identity;
	int ret = gq_identity_lookup(NULL, (uint32_t)field_number(user, "uid"), &identity);

	if (ret)
		return ret;
	for (size_t i = 0; i < identity.group_count; i++) {
		json_t *group = group_get(by_gid, identity.groups[i].id);
		const json_t *uids = json_object_get(group, "uids");

		/* A directory may list a group twice. */
		if (!group_is_shown(policy, group, identity.user.name ?: "") ||
		    json_equal(json_array_get(uids, json_array_size(uids) - 1),
			       json_object_get(user, "uid")))
			continue;
		member_add(group, user);
		ret++;
	}
	gq_identity_release(&identity);
	return ret;
}

json_t *groups_of_users(const struct gq_site *site, const json_t *users, json_t *warnings)
{
	struct gq_policy *policy = site_last_good(site);
	json_auto_t *by_gid = json_object();
	json_t *rows = json_array(), *group;
	const char *key;

	gq_names_look_up(policy);
	rows_for_each(user, users) {
		int ret = user_place(by_gid, policy, user);

		if (ret < 0)
			json_array_append_new(
				warnings, json_sprintf("cannot look up the groups of %s: %s",
						       field_text(user, "name"), strerror(-ret)));
		if (ret <= 0)
			member_add(group_get(by_gid, GQ_NO_ID), user);
	}
	gq_policy_put(policy);
	json_object_foreach(by_gid, key, group)
		if (json_array_size(json_object_get(group, "uids")))
			json_array_append(rows, group);
	return rows;
}
