/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/notify_check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/program.h"
#include "ctl/daemon/base/privilege.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"

/* @running belongs to the thread while that runs. @other is of a program that is not in force. */
static struct notify_check running, in_force, other;

/* Fails unless only root and our own user can change @path. */
static int owner_check(const char *path, struct notify_check *check)
{
	struct stat st;
	mode_t unsafe_bits = S_IWOTH | (settings.serves_all ? S_IWGRP : 0);

	if (stat(path, &st))
		return gq_fail_errno(&check->fault, "%s", path);
	/* In a sticky folder such as /tmp, others cannot replace our files. */
	if (S_ISDIR(st.st_mode) && st.st_mode & S_ISVTX)
		unsafe_bits = 0;
	if ((st.st_uid && st.st_uid != geteuid()) || st.st_mode & unsafe_bits)
		return gq_fail(&check->fault, -EPERM,
			       "%s is not run, since others can change %s; see chown and chmod",
			       check->program, path);
	return 0;
}

/* The unit hides the home folders, and has a /tmp of its own. */
static bool may_be_hidden(const char *program)
{
	static const char *const folders[] = { "/home/", "/root/", "/run/user/", "/tmp/",
					       "/var/tmp/" };

	for (size_t i = 0; settings_are_the_systems() && i < ARRAY_SIZE(folders); i++)
		if (!strncmp(program, folders[i], strlen(folders[i])))
			return true;
	return false;
}

/*
 * The program will run as the daemon's user, so no other user may be able to change it. A daemon
 * that serves everybody also checks the folders above it.
 */
void notify_check_run(struct notify_check *check)
{
	char part[PATH_MAX];
	struct stat st = { 0 };
	int ret = privilege_shed(false);

	check->fault.text[0] = '\0';
	check->version = gq_hash_add(GQ_HASH_START, check->program);
	if (!ret && (!realpath(check->program, check->path) || stat(check->path, &st)))
		ret = -errno;
	if (ret) {
		gq_error_set(
			&check->fault, "%s: %s%s", check->program, strerror(-ret),
			may_be_hidden(check->program) ?
				"; the service sees neither /tmp nor home folders, so put it in /usr/local" :
				"");
		return;
	}
	check->version += st.st_ino + st.st_ctim.tv_sec * UINT64_C(1000000000) + st.st_ctim.tv_nsec;
	gq_format(part, sizeof(part), "%s", check->path);
	do {
		ret = owner_check(part, check);
		*strrchr(part, '/') = '\0';
	} while (!ret && *part && settings.serves_all);
	if (!ret)
		gq_program_check(check->program, &check->fault);
}

static bool is_in_force(const char *program)
{
	return !strcmp(program, gq_policy_path(policy_current(), GQ_KEY_NOTIFY) ?: "");
}

static void checker_run(struct worker *worker)
{
	notify_check_run(&running);
}

static void checker_done(struct worker *worker, bool ran)
{
	running.at = worker->started_at;
	if (ran)
		*(is_in_force(running.program) ? &in_force : &other) = running;
}

const struct notify_check *notify_check_get(const char *program, int64_t at)
{
	static struct worker checker = { .run = checker_run, .done = checker_done };
	const struct notify_check *last = is_in_force(program) ? &in_force : &other;

	if (last->at >= at && !strcmp(last->program, program))
		return last;
	if (!checker.running) {
		gq_format(running.program, sizeof(running.program), "%s", program);
		worker_request(&checker);
	}
	return NULL;
}

const struct notify_check *notify_check_in_force(void)
{
	return *in_force.program && is_in_force(in_force.program) ? &in_force : NULL;
}
