/* SPDX-License-Identifier: MIT */
#include "shim/apptainer/instance.h"

#include <dirent.h>
#include <sys/utsname.h>

#include "core/os/file.h"
#include "core/site/site.h"
#include "core/util/units.h"
#include "shim/apptainer/command.h"

#define FILE_MAX (16 * GQ_MIB)
#define PID_FIELD "\"pid\":"

/* Returns the contents of @path for the caller to free, or NULL. */
static char *text_read(const char *path)
{
	struct gq_file file;

	return gq_file_read(path, FILE_MAX, &file, NULL) ? NULL : file.data;
}

/* Returns the program's record of the instance, for the caller to free; or NULL. */
static char *record_read(const char *name, bool is_apptainer)
{
	const char *config = gq_apptainer_getenv("_CONFIGDIR", is_apptainer);
	char folder[PATH_MAX], path[PATH_MAX], *record = NULL;
	struct utsname host = { 0 };
	const struct dirent *user;
	DIR *users;

	uname(&host);
	gq_format(path, sizeof(path), "%s/.%s", getenv("HOME") ?: "",
		  is_apptainer ? "apptainer" : "singularity");
	gq_format(folder, sizeof(folder), "%s/instances/%s/%s", config ?: path,
		  is_apptainer ? "app" : "sing", host.nodename);
	/* The next folder has the user's name, and the shim looks up no names. */
	users = opendir(folder);
	if (!users)
		return NULL;
	while (!record && (user = readdir(users))) {
		gq_format(path, sizeof(path), "%s/%s/%s/%s.json", folder, user->d_name, name, name);
		record = text_read(path);
	}
	closedir(users);
	return record;
}

bool gq_apptainer_instance_is_uncapped(const char *name, bool is_apptainer)
{
	AUTO_FREE char *record = record_read(name, is_apptainer), *mounts = NULL;
	const char *field = strstr(record ?: "", PID_FIELD);
	char path[48];

	if (!field)
		return false;
	gq_format(path, sizeof(path), "/proc/%lu/mountinfo",
		  strtoul(field + strlen(PID_FIELD), NULL, 10));
	mounts = text_read(path);
	return mounts && strstr(mounts, "/libcuda.so") &&
	       !strstr(mounts, " " GQ_CONTAINER_SHIM " ");
}
