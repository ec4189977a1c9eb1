/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/may_write.h"

#include <endian.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/site/policy_file.h"
#include "ctl/daemon/base/settings.h"

#define ACL_ENTRIES_MAX 1024

static bool is_in_group(int socket, const struct ucred *cred, gid_t gid)
{
	static gid_t groups[NGROUPS_MAX];
	socklen_t len = sizeof(groups);

	if (!getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &len))
		for (size_t i = 0; i < len / sizeof(*groups); i++)
			if (groups[i] == gid)
				return true;
	return cred->gid == gid;
}

static bool may_write(int socket, const struct ucred *cred, const char *path)
{
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
	} acl;
	bool in_a_group = false, group_may = false;
	struct stat st;
	ssize_t len;

	if (stat(path, &st))
		return false;
	/* The owner can always make the file writable. */
	if (cred->uid == st.st_uid)
		return true;
	len = getxattr(path, "system.posix_acl_access", &acl, sizeof(acl));
	if (len < (ssize_t)sizeof(acl.header))
		return st.st_mode & (is_in_group(socket, cred, st.st_gid) ? S_IWGRP : S_IWOTH);

	/* The users come before the groups, and the mode's bits for the group are the mask. */
	for (size_t i = 0; i < (len - sizeof(acl.header)) / sizeof(*acl.entries); i++) {
		unsigned int tag = le16toh(acl.entries[i].e_tag);
		uint32_t id = tag == ACL_GROUP_OBJ ? st.st_gid : le32toh(acl.entries[i].e_id);
		bool may = le16toh(acl.entries[i].e_perm) & ACL_WRITE && st.st_mode & S_IWGRP;

		if (tag == ACL_USER && id == cred->uid)
			return may;
		if ((tag == ACL_GROUP || tag == ACL_GROUP_OBJ) && is_in_group(socket, cred, id)) {
			in_a_group = true;
			group_may |= may;
		}
	}
	return in_a_group ? group_may : st.st_mode & S_IWOTH;
}

bool may_write_policy(int socket, const struct ucred *cred)
{
	const char *path = settings.site.policy;

	if (!cred->uid || !settings.serves_all || may_write(socket, cred, path))
		return true;
	/* The last dot makes the call fail for anything but a folder. */
	return may_write(socket, cred, gq_fragment_path(path, ".").str) &&
	       !gq_folder_is_foreign(path, NULL);
}
