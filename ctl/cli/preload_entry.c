/* SPDX-License-Identifier: MIT */
/* An entry runs inside root's programs and everybody else's, so it must be safe and must load. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/cli/child.h"
#include "ctl/cli/preload.h"

#define LINKS_MAX 40
#define LOAD_PATIENCE_S 10
#define LOADER_32_BIT "/lib/ld-linux.so.2"

/* In a sticky folder nobody can replace what is root's, but anybody can add what is missing. */
static int part_vet(const char *path, bool may_be_sticky, struct stat *st, struct gq_error *error)
{
	mode_t needed;

	if (lstat(path, st))
		return gq_fail_errno(error, "%s", path);
	if (st->st_uid)
		return gq_fail(error, -EPERM, "%s belongs to uid %u, who could replace the library",
			       path, st->st_uid);
	if (S_ISLNK(st->st_mode))
		return 0;
	/* The group's bits also show what an access list gives away. */
	if (st->st_mode & (S_IWGRP | S_IWOTH) &&
	    !(may_be_sticky && S_ISDIR(st->st_mode) && st->st_mode & S_ISVTX))
		return gq_fail(error, -EPERM,
			       "others than root can write %s, and so replace the library", path);
	needed = S_ISDIR(st->st_mode) ? S_IXGRP | S_IXOTH : S_IRGRP | S_IROTH;
	if ((st->st_mode & needed) != needed)
		return gq_fail(error, -EACCES, "ordinary users cannot read %s", path);
	return 0;
}

/* Puts what the link at the first @len bytes of @path says in its place. */
static int link_follow(char path[PATH_MAX], const char *link, size_t len, struct gq_error *error)
{
	char target[PATH_MAX], whole[PATH_MAX];
	ssize_t size = readlink(link, target, sizeof(target) - 1);

	if (size < 0)
		return gq_fail_errno(error, "%s", link);
	target[size] = '\0';
	if (!gq_format(whole, sizeof(whole), "%.*s%s%s",
		       *target == '/' ? 0 : (int)(basename(link) - link), link, target, path + len))
		return gq_fail(error, -ENAMETOOLONG, "%.200s: the path is too long", link);
	memcpy(path, whole, sizeof(whole));
	return 0;
}

/* Every folder and link on the way, as the kernel meets them. */
static int path_vet(const char *start, struct gq_error *error)
{
	char path[PATH_MAX], part[PATH_MAX];
	unsigned int links = 0;
	struct stat st = { 0 };
	size_t len = 0;
	int ret = part_vet("/", true, &st, error);

	gq_format(path, sizeof(path), "%s", start);
	while (!ret && path[len]) {
		len += 1 + strcspn(path + len + 1, "/");
		gq_format(part, sizeof(part), "%.*s", (int)len, path);
		ret = part_vet(part, path[len], &st, error);
		if (ret || !S_ISLNK(st.st_mode))
			continue;
		ret = ++links > LINKS_MAX ? gq_fail(error, -ELOOP, "%s: too many links", start) :
					    link_follow(path, part, len, error);
		len = 0;
	}
	return ret;
}

/* Any program may be on any platform: a variable hides features of the processor. */
static int platforms_vet(const char *folder, const char *rest, struct gq_error *error)
{
	int ret = path_vet(folder, error);
	DIR *dir = ret ? NULL : opendir(folder);
	const struct dirent *platform;
	char path[PATH_MAX];

	if (!dir)
		return ret ?: gq_fail_errno(error, "%s", folder);
	while (!ret && (platform = readdir(dir))) {
		if (*platform->d_name == '.')
			continue;
		gq_format(path, sizeof(path), "%s/%s%s", folder, platform->d_name, rest);
		ret = path_vet(path, error);
	}
	closedir(dir);
	return ret;
}

int preload_entry_vet(const char *entry, struct gq_error *error)
{
	const char *token = strstr(entry, "/" PLATFORM "/");
	char folder[PATH_MAX];

	if (*entry != '/')
		return gq_fail(error, -EINVAL, "%s is not a full path", entry);
	if (!token)
		return path_vet(entry, error);
	gq_format(folder, sizeof(folder), "%.*s", (int)(token - entry), entry);
	return platforms_vet(folder, token + strlen("/" PLATFORM), error);
}

/* With no driver the shim hides its hooks from look-ups, so it is known by its own dlsym(). */
bool preload_entry_is_loaded(const char *entry)
{
	void *shim = dlopen(entry, RTLD_NOW | RTLD_NOLOAD), *ours, *owner;
	Dl_info info;

	return shim && !dlinfo(shim, RTLD_DI_LINKMAP, &ours) &&
	       dladdr1(dlsym(shim, "dlsym"), &info, &owner, RTLD_DL_LINKMAP) && owner == ours;
}

/* With none of our own variables, which other programs will not have either. */
int preload_entry_try(const char *entry, struct gq_error *error)
{
	char variable[PATH_MAX + sizeof("LD_PRELOAD=")];
	const char *const argv[] = { "gpuquota", "preload", "--is-loaded", entry, NULL };
	const char *const envp[] = { variable, "LD_BIND_NOW=1", NULL };
	struct gq_error cause;
	struct child child;
	char *rest = child.output, *line;

	gq_format(variable, sizeof(variable), "LD_PRELOAD=%s", entry);
	if (child_run(&child, argv, envp, LOAD_PATIENCE_S, &cause))
		return gq_fail(error, -ELIBBAD, "a test process with %s %s", entry, cause.text);
	line = child_next_line(&rest);
	if (line || child.status)
		return gq_fail(error, -ELIBBAD, "%s does not load cleanly: %s", entry,
			       line ?: "it is not gpuquota's shim");
	return 0;
}

bool preload_entry_bothers_32_bit(const char *entry)
{
	return !strstr(entry, PLATFORM) && !access(LOADER_32_BIT, F_OK);
}
