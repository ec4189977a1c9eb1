/* SPDX-License-Identifier: MIT */
/*
 * We read only files that the kernel serves without taking the process's memory lock. A hung driver
 * holds that lock, and a read of "cmdline" or "environ" would then hang too. The one exception is
 * gq_task_lacks_driver().
 */
#include "core/os/task.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/os/shortage.h"
#include "core/os/syscall.h"
#include "core/util/units.h"

/* These are among the kernel's flags of a task. */
#define PF_FORKNOEXEC 0x40
#define PF_RANDOMIZE 0x400000

#define IDLE_CPU_PERCENT 2
#define IDLE_TURNS_PER_S 30

int gq_task_read(pid_t pid, const char *name, char **text)
{
	struct gq_file file;
	char path[64];
	int ret;

	gq_format(path, sizeof(path), "/proc/%d/%s", pid, name);
	ret = gq_file_read(path, GQ_MIB, &file, NULL);
	*text = ret ? NULL : file.data;
	return !ret || gq_is_shortage(ret) ? ret : -ESRCH;
}

/* Returns the number in @field, counted from 1 as in proc(5). @state points to the third field. */
static uint64_t stat_field(const char *state, int field)
{
	for (int i = 3; state && i < field; i++)
		state = strchr(state + 1, ' ');
	return state ? strtoull(state, NULL, 10) : 0;
}

static int stat_parse(char *text, struct gq_task *stat)
{
	/* The command is in parentheses, and can itself hold any character. */
	char *open = strchr(text, '('), *close = open ? strrchr(open, ')') : NULL;
	const char *state;

	if (!close || strlen(close) <= 2)
		return -ESRCH;
	state = close + 2;
	*close = '\0';
	gq_text_copy(stat->command, open + 1, sizeof(stat->command));
	stat->state = *state;
	stat->parent = (pid_t)stat_field(state, 4);
	stat->session = (pid_t)stat_field(state, 6);
	stat->cpu = stat_field(state, 14) + stat_field(state, 15);
	stat->reaped_cpu = stat_field(state, 16) + stat_field(state, 17);
	stat->start = stat_field(state, 22);
	stat->forked = stat_field(state, 9) & PF_FORKNOEXEC;
	stat->randomized = stat_field(state, 9) & PF_RANDOMIZE;
	stat->image = stat_field(state, 28);
	if (stat->image)
		stat->image ^= stat_field(state, 26) << 20;
	if (stat->image && !stat->randomized)
		stat->image ^= stat_field(state, 5) << 40;
	stat->ignores_sighup = stat_field(state, 33) >> (SIGHUP - 1) & 1;
	/* A zombie with threads is only a main thread that has left before the others. */
	if (stat->state == 'Z' && stat_field(state, 20) > 1)
		stat->state = 'S';
	return 0;
}

int gq_task_stat(pid_t pid, struct gq_task *stat)
{
	AUTO_FREE char *text = NULL;
	int ret = gq_task_read(pid, "stat", &text);

	*stat = (struct gq_task){ .command = "?" };
	return ret ?: stat_parse(text, stat);
}

struct gq_thread_use gq_task_main_thread(pid_t pid)
{
	AUTO_FREE char *text = NULL;

	if (gq_task_read(pid, "schedstat", &text) || !strrchr(text, ' '))
		return (struct gq_thread_use){ 0 };
	return (struct gq_thread_use){ (uint32_t)(strtoull(text, NULL, 10) / 1000),
				       (uint32_t)strtoull(strrchr(text, ' '), NULL, 10) };
}

bool gq_task_turns_are_work(uint32_t turns, int64_t ms)
{
	return turns > IDLE_TURNS_PER_S * max_u64(ms, 1000) / 1000;
}

/* Every client maps a /dev/nvidia* or a library of the driver. A dying process maps nothing. */
bool gq_task_lacks_driver(pid_t pid)
{
	AUTO_FREE char *maps = NULL;

	return !gq_task_read(pid, "maps", &maps) && *maps && !strstr(maps, "nvidia") &&
	       !strstr(maps, "libcuda");
}

uint64_t gq_user_namespace(void)
{
	struct stat st;

	return stat("/proc/self/ns/user", &st) ? 0 : st.st_ino;
}

bool gq_task_is_stopped(const struct gq_task *stat)
{
	return stat->state == 'T' || stat->state == 't';
}

bool gq_task_is_detached(pid_t pid, const struct gq_task *stat)
{
	return stat->ignores_sighup || stat->session == pid;
}

bool gq_task_cpu_is_work(uint64_t ticks, int64_t ms)
{
	return ticks > max_u64(ms * sysconf(_SC_CLK_TCK) * IDLE_CPU_PERCENT / 100000, 1);
}

time_t gq_task_start_time(uint64_t start)
{
	struct timespec now, uptime;
	int64_t booted_ms;

	clock_gettime(CLOCK_REALTIME, &now);
	clock_gettime(CLOCK_BOOTTIME, &uptime);
	booted_ms = (now.tv_sec - uptime.tv_sec) * 1000 + (now.tv_nsec - uptime.tv_nsec) / 1000000;
	/* A damaged roster can give any start, and none lies in the future. */
	start = min_u64(start, gq_task_start_now());
	return (booted_ms + (int64_t)start * 1000 / sysconf(_SC_CLK_TCK)) / 1000;
}

uint64_t gq_task_start_now(void)
{
	struct timespec uptime;

	clock_gettime(CLOCK_BOOTTIME, &uptime);
	return (uptime.tv_sec * 1000 + uptime.tv_nsec / 1000000) * sysconf(_SC_CLK_TCK) / 1000;
}

int gq_task_real_uid(pid_t pid, uid_t *uid)
{
	AUTO_FREE char *text = NULL;
	int ret = gq_task_read(pid, "status", &text);
	const char *line;

	if (ret)
		return ret;
	line = strstr(text, "\nUid:");
	if (!line)
		return -ESRCH;
	*uid = strtoul(line + strlen("\nUid:"), NULL, 10);
	return 0;
}

int gq_task_groups(pid_t pid, gid_t **gids, size_t *count)
{
	AUTO_FREE char *text = NULL;
	int ret = gq_task_read(pid, "status", &text);
	char *real = ret ? NULL : strstr(text, "\nGid:");
	char *others = real ? strstr(real, "\nGroups:") : NULL;

	*gids = NULL;
	*count = 0;
	if (!others)
		return ret ?: -ESRCH;
	others += strlen("\nGroups:");
	*gids = calloc(strcspn(others, "\n") / 2 + 2, sizeof(**gids));
	if (!*gids)
		return -ENOMEM;
	(*gids)[(*count)++] = strtoul(real + strlen("\nGid:"), NULL, 10);
	for (others += strspn(others, " \t"); *others >= '0' && *others <= '9';
	     others += strspn(others, " \t"))
		(*gids)[(*count)++] = strtoul(others, &others, 10);
	return 0;
}

int64_t gq_task_start_ms(uint64_t start)
{
	return gq_now_ms() -
	       (int64_t)sub_floor(gq_task_start_now(), start) * 1000 / sysconf(_SC_CLK_TCK);
}

/*
 * The pidfd is opened before the start is checked, so it is known to be of the right process.
 * Before Linux 5.3 there is no pidfd, and the pid could be reused between the check and the signal.
 */
int gq_task_signal(pid_t pid, uint64_t start, int sig)
{
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	struct gq_task stat;
	int ret;

	if (pidfd < 0 && errno != ENOSYS)
		return -errno;
	ret = gq_task_stat(pid, &stat);
	if (ret || stat.start != start)
		return ret ?: -ESRCH;
	if (pidfd < 0 ? kill(pid, sig) : syscall(SYS_pidfd_send_signal, pidfd, sig, NULL, 0))
		return -errno;
	return 0;
}

int gq_task_each(void (*visit)(void *arg, pid_t pid), void *arg)
{
	DIR *proc = opendir("/proc");
	const struct dirent *entry;

	if (!proc)
		return -errno;
	while ((entry = readdir(proc))) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			visit(arg, pid);
	}
	closedir(proc);
	return 0;
}

struct search {
	int (*check)(void *arg, pid_t pid, const struct gq_task *stat);
	void *arg;
	struct gq_task_id *found;
	size_t count;
	int error; /* a shortage, which may have hidden some */
};

static void search_consider(void *arg, pid_t pid)
{
	struct search *search = arg;
	struct gq_task_id *grown;
	struct gq_task stat;
	int ret = gq_task_stat(pid, &stat);

	if (!ret)
		ret = search->check(search->arg, pid, &stat);
	if (gq_is_shortage(ret))
		search->error = ret;
	if (ret)
		return;
	grown = reallocarray(search->found, search->count + 1, sizeof(*grown));
	if (!grown) {
		search->error = -ENOMEM;
		return;
	}
	search->found = grown;
	search->found[search->count++] = (struct gq_task_id){ pid, stat.start };
}

ssize_t gq_task_find(int (*check)(void *arg, pid_t pid, const struct gq_task *stat), void *arg,
		     struct gq_task_id **found)
{
	struct search search = { .check = check, .arg = arg };
	int ret = gq_task_each(search_consider, &search);

	ret = ret ?: search.error;
	if (ret < 0) {
		free(search.found);
		return ret;
	}
	*found = search.found;
	return (ssize_t)search.count;
}

/* Returns 0 if the process of @stat descends from @ancestor, -ESRCH if not, or a shortage. */
static int ancestry_check(struct gq_task_id ancestor, struct gq_task stat)
{
	/* No process is older than its parent, which ends most walks at once. */
	for (int depth = 0;
	     depth < GQ_ANCESTORS_MAX && stat.start >= ancestor.start && stat.parent > 0; depth++) {
		int ret;

		if (stat.parent == ancestor.pid)
			return 0;
		ret = gq_task_stat(stat.parent, &stat);
		if (ret)
			return ret;
	}
	return -ESRCH;
}

static int descendant_check(void *ancestor, pid_t pid, const struct gq_task *stat)
{
	return stat->state == 'Z' ? -ESRCH : ancestry_check(*(struct gq_task_id *)ancestor, *stat);
}

/* We find all before we visit any, because a visit may kill a process and reparent its children. */
int gq_task_each_descendant(pid_t ancestor, void (*visit)(void *arg, pid_t pid, uint64_t start),
			    void *arg)
{
	struct gq_task stat;
	int ret = gq_task_stat(ancestor, &stat);
	struct gq_task_id *found = NULL;
	ssize_t count;

	if (ret)
		return ret;
	count = gq_task_find(descendant_check, &(struct gq_task_id){ ancestor, stat.start },
			     &found);
	for (ssize_t i = 0; i < count; i++)
		visit(arg, found[i].pid, found[i].start);
	free(found);
	return count < 0 ? (int)count : 0;
}

bool gq_is_mps_server(const char *command)
{
	return !strncmp(command, "nvidia-cuda-mps", strlen("nvidia-cuda-mps"));
}

bool gq_is_display_server(const char *command)
{
	static const char names[][16] = {
		"X",         "Xorg", "Xorg.bin",    "Xwayland", "Xvnc",
		"Xtigervnc", "Xvfb", "gnome-shell", "mutter",   "kwin_wayland",
		"kwin_x11",  "sway", "weston",      "Hyprland",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(command, names[i]))
			return true;
	return false;
}
