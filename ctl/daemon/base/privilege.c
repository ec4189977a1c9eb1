/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/base/privilege.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"

#define SYSTEM_USER "gpuquota"
#define CAP_BIT(cap) (UINT64_C(1) << (cap))

static bool was_root; /* we started as root, and are now SYSTEM_USER */

static uint64_t caps_held(cap_flag_t set)
{
	cap_t caps = cap_get_proc();
	uint64_t held = caps ? 0 : UINT64_MAX;
	cap_flag_value_t value;

	for (cap_value_t cap = 0; caps && cap < 64; cap++)
		if (!cap_get_flag(caps, cap, set, &value) && value == CAP_SET)
			held |= CAP_BIT(cap);
	cap_free(caps);
	return held;
}

/*
 * Sets our capabilities, and reads them back to be sure. The inheritable set becomes empty, which
 * clears the ambient set too.
 */
static int caps_set(uint64_t permitted, uint64_t effective)
{
	cap_t caps = cap_init();
	int ret = caps ? 0 : -ENOMEM;

	for (cap_value_t cap = 0; caps && cap < 64; cap++) {
		if (permitted & CAP_BIT(cap))
			cap_set_flag(caps, CAP_PERMITTED, 1, &cap, CAP_SET);
		if (effective & CAP_BIT(cap))
			cap_set_flag(caps, CAP_EFFECTIVE, 1, &cap, CAP_SET);
	}
	if (!ret && cap_set_proc(caps))
		ret = -errno;
	cap_free(caps);
	if (!ret && (caps_held(CAP_PERMITTED) != permitted ||
		     caps_held(CAP_EFFECTIVE) != effective || caps_held(CAP_INHERITABLE)))
		ret = -EPERM;
	return ret;
}

/* Whether we are denied access to @path, or to the nearest folder above it that exists. */
static bool is_closed(const char *path, int mode)
{
	char part[PATH_MAX], *at = part;

	gq_format(part, sizeof(part), "%s", path);
	while (*at == '/' && faccessat(AT_FDCWD, at, mode, AT_EACCESS)) {
		if (errno != ENOENT)
			return errno == EACCES;
		at = dirname(at);
	}
	return false;
}

static bool policy_is_closed(void)
{
	struct gq_texts texts;
	int ret = gq_texts_read(settings.site.policy, &texts, NULL);

	gq_texts_release(&texts);
	return ret == -EACCES || is_closed(settings.site.policy, R_OK);
}

/* Whether root started us, and some file of ours is out of reach without CAP_DAC_OVERRIDE. */
static bool needs_closed_files(void)
{
	char self[PATH_MAX] = "";

	if (was_root)
		return policy_is_closed();
	if (geteuid())
		return false;
	return (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 && is_closed(self, R_OK)) ||
	       policy_is_closed() || is_closed(dirname(strdupa(settings.site.socket)), W_OK) ||
	       is_closed(settings.state_dir, W_OK);
}

/* Logs whether we hold @cap, which is needed for @purpose. Returns its bit if we do. */
static uint64_t cap_need(cap_value_t cap, uint64_t held, const char *purpose)
{
	char *name = cap_to_name(cap);

	log_line(held & CAP_BIT(cap) ? "keeping %s, to %s" : "lacking %s, cannot %s", name ?: "?",
		 purpose);
	cap_free(name);
	return held & CAP_BIT(cap);
}

/*
 * Gives the folder @path and its entries to @user. A folder that anybody but root can write to
 * could hold anything, so we leave such a folder alone.
 */
static void folder_chown(const char *path, const struct passwd *user)
{
	const struct dirent *entry;
	struct stat st;
	DIR *dir;

	if (lstat(path, &st) || st.st_uid || st.st_mode & (S_IWGRP | S_IWOTH) ||
	    !(dir = opendir(path)))
		return;
	while ((entry = readdir(dir)))
		if (*entry->d_name != '.' && fchownat(dirfd(dir), entry->d_name, user->pw_uid,
						      user->pw_gid, AT_SYMLINK_NOFOLLOW))
			log_line("%s/%s: %s", path, entry->d_name, strerror(errno));
	if (fchown(dirfd(dir), user->pw_uid, user->pw_gid))
		log_line("%s: %s", path, strerror(errno));
	closedir(dir);
}

/*
 * Whether we can become @user: a container may lack the capabilities, and a user namespace may lack
 * the ids. On success we have joined the user's groups.
 */
static bool can_become(const struct passwd *user)
{
	return caps_held(CAP_EFFECTIVE) & CAP_BIT(CAP_CHOWN) && !seteuid(user->pw_uid) &&
	       !seteuid(0) && !initgroups(SYSTEM_USER, user->pw_gid);
}

/*
 * Changes from root to SYSTEM_USER, as systemd's User= would. The daemon's files then have the same
 * owner however the daemon was started.
 */
static int become_system_user(struct gq_error *error)
{
	static const char *const folders[] = { GQ_SYSTEM_RUN, GQ_SYSTEM_STATE };
	const struct passwd *user;
	struct stat st;

	if (geteuid() || !settings.serves_all ||
	    strcmp(settings.site.socket, GQ_SYSTEM_SOCKET) != 0 ||
	    strcmp(settings.state_dir, GQ_SYSTEM_STATE) != 0 || !(user = getpwnam(SYSTEM_USER)))
		return 0;
	if (!can_become(user)) {
		log_line("cannot become the user " SYSTEM_USER ", and stays root");
		return 0;
	}
	/* The inner folder goes first, because the outer folder's new owner could replace it. */
	if (!stat(GQ_SYSTEM_RUN, &st) && !st.st_uid)
		folder_chown(GQ_PINS, user);
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		dir_make(folders[i], 0755, error);
		folder_chown(folders[i], user);
	}
	if (setgid(user->pw_gid) || cap_setuid(user->pw_uid) || geteuid() != user->pw_uid)
		return gq_fail_errno(error, "cannot become the user " SYSTEM_USER);
	was_root = true;
	return 0;
}

int privilege_drop(struct gq_error *error)
{
	uint64_t held = caps_held(CAP_PERMITTED), kept = 0;
	int ret = become_system_user(error);

	if (ret)
		return ret;
	/* We test what we can reach with no capability in effect. */
	ret = held ? caps_set(held, 0) : 0;
	if (settings.serves_all)
		kept |= cap_need(CAP_KILL, held,
				 "end other users' processes where the policy says so");
	/* Without it, /proc does not show us the image of a process that has more capabilities. */
	if (settings.serves_all || held & CAP_BIT(CAP_SYS_PTRACE))
		kept |= cap_need(
			CAP_SYS_PTRACE, held,
			"see other users' processes under hidepid, or who keeps a dead one's memory");
	/* This happens under sudo from a private home folder, and never to an installed daemon. */
	if (needs_closed_files())
		kept |= cap_need(CAP_DAC_OVERRIDE, held, "reach files in another user's folder");
	/* An ordinary user gets no no_new_privs: a notify program, like sendmail, may be setgid. */
	if (!held && geteuid())
		return 0;

	if (!ret)
		ret = caps_set(held, held & CAP_BIT(CAP_SETPCAP));
	/* Without CAP_SETPCAP we cannot narrow the bounding set, and rely on no_new_privs. */
	for (cap_value_t cap = 0; cap < 64; cap++)
		if (!(kept & CAP_BIT(cap)))
			cap_drop_bound(cap);
	if (!ret && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		ret = -errno;
	if (!ret)
		ret = caps_set(kept, kept);
	return ret ? gq_fail(error, ret, "cannot drop its privileges: %s", strerror(-ret)) : 0;
}

/* Under no_new_privs, not even an exec() by root brings back a capability that was dropped. */
int privilege_shed(bool keep_file_access)
{
	uint64_t held = caps_held(CAP_PERMITTED);
	uint64_t kept = keep_file_access ? held & CAP_BIT(CAP_DAC_OVERRIDE) : 0;

	return held ? caps_set(kept, kept) : 0;
}
