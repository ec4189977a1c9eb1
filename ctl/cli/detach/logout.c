/* SPDX-License-Identifier: MIT */
#include "ctl/cli/detach/logout.h"

#include <poll.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-login.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/task_origin.h"
#include "core/protocol/messages.h"
#include "ctl/cli/common/verb.h"

#define LOGIND "org.freedesktop.login1"
#define LOGIND_PATH "/org/freedesktop/login1"
#define LOGIND_SELF LOGIND_PATH "/user/self"
#define SYSTEMD "org.freedesktop.systemd1"

#define MOVE_MS 10000
#define POLL_MS 5

#define AUTO_BUS __attribute__((cleanup(sd_bus_flush_close_unrefp)))

static bool logind_flag(sd_bus *bus, const char *path, const char *interface, const char *name)
{
	int value = false;

	sd_bus_get_property_trivial(bus, LOGIND, path, interface, name, NULL, 'b', &value);
	return value;
}

/* Returns the length of logind's list @name, and sets @has to whether @user is in it. */
static size_t logind_list(sd_bus *bus, const char *name, const char *user, bool *has)
{
	char **list = NULL;
	size_t count = 0;

	*has = false;
	sd_bus_get_property_strv(bus, LOGIND, LOGIND_PATH, LOGIND ".Manager", name, NULL, &list);
	for (; list && list[count]; count++) {
		*has = *has || !strcmp(list[count], user);
		free(list[count]);
	}
	free(list);
	return count;
}

/* Whether logind ends the processes of our user's sessions, by the rules of logind.conf(5). */
static bool sessions_are_killed(sd_bus *bus)
{
	size_t excluded_count, only_count;
	bool excluded, among_only;
	char *user = NULL;

	if (sd_bus_get_property_string(bus, LOGIND, LOGIND_SELF, LOGIND ".User", "Name", NULL,
				       &user) < 0)
		return false;
	excluded_count = logind_list(bus, "KillExcludeUsers", user, &excluded);
	only_count = logind_list(bus, "KillOnlyUsers", user, &among_only);
	free(user);
	if (excluded || (!excluded_count && !getuid()))
		return false;
	if (only_count)
		return among_only;
	return logind_flag(bus, LOGIND_PATH, LOGIND ".Manager", "KillUserProcesses");
}

/* Whether we are in the unit @name of a user's manager, or with NULL in any of its units. */
static bool is_in_user_unit(const char *name)
{
	char *unit = NULL;
	bool is_in = sd_pid_get_user_unit(0, &unit) >= 0 && (!name || !strcmp(unit, name));

	free(unit);
	return is_in;
}

static bool is_in_session(void)
{
	char *session = NULL;
	bool is_in = sd_pid_get_session(0, &session) >= 0;

	free(session);
	return is_in;
}

/*
 * The cgroup of a Slurm job or a container holds its limits. A process in one can be in a session
 * too, as after pam_slurm_adopt under cgroup v1.
 */
static bool is_confined(void)
{
	struct gq_origin origin;

	return gq_origin_read(getpid(), &origin) || gq_origin_in_slurm(&origin) ||
	       *origin.container;
}

/* A server often has no bus for each user, so we call the manager's socket, as systemctl does. */
static bool scope_enter(void)
{
	int64_t deadline = gq_now_ms() + MOVE_MS;
	AUTO_BUS sd_bus *bus = NULL;
	char address[64], name[64];

	gq_format(address, sizeof(address), "unix:path=/run/user/%u/systemd/private", getuid());
	gq_format(name, sizeof(name), "gpuquota-run-%d-%lld.scope", getpid(), (long long)deadline);
	if (sd_bus_new(&bus) < 0 || sd_bus_set_address(bus, address) < 0 || sd_bus_start(bus) < 0 ||
	    sd_bus_call_method(bus, SYSTEMD, "/org/freedesktop/systemd1", SYSTEMD ".Manager",
			       "StartTransientUnit", NULL, NULL, "ssa(sv)a(sa(sv))", name, "fail",
			       2, "PIDs", "au", 1, getpid(), "CollectMode", "s",
			       "inactive-or-failed", 0) < 0)
		return false;
	/* The manager replies before it moves us, and a child that we fork meanwhile would stay. */
	while (!is_in_user_unit(name) && gq_now_ms() < deadline)
		poll(NULL, 0, POLL_MS);
	return is_in_user_unit(name);
}

void logout_survive(void)
{
	bool in_unit = is_in_user_unit(NULL);
	AUTO_BUS sd_bus *bus = NULL;

	if ((!in_unit && !is_in_session()) || is_confined() || sd_bus_open_system(&bus) < 0)
		return;
	if (!in_unit && !sessions_are_killed(bus))
		return;
	if (!scope_enter() && !in_unit)
		print_error(
			0, GQ_MESSAGE_WARNING
			"logind will end the job with this login (KillUserProcesses), and your "
			"'systemd --user' does not take it over; stay logged in, or ask an admin");
	else if (!logind_flag(bus, LOGIND_SELF, LOGIND ".User", "Linger"))
		print_error(0, GQ_MESSAGE_WARNING
			    "systemd will end the job at your last logout, unless you first run "
			    "'loginctl enable-linger', or have an admin do that for you");
}
