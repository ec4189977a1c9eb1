/* SPDX-License-Identifier: MIT */
#include "ctl/cli/setup/doctor_apptainer.h"

#include <errno.h>

#include "core/os/command.h"
#include "core/os/program.h"
#include "core/protocol/messages.h"
#include "core/site/site.h"

bool apptainer_find(const char *name, char path[PATH_MAX])
{
	char *rest = strdupa(getenv("PATH") ?: "");
	const char *folder;

	/* Debian has a game that is called singularity. */
	while ((folder = strsep(&rest, ":")))
		if (*folder == '/' && strcmp(basename(folder), "games") != 0 &&
		    gq_format(path, PATH_MAX, "%s/%s", folder, name) &&
		    !gq_program_check(path, NULL))
			return true;
	return false;
}

int apptainer_check_files(struct gq_error *error)
{
	char path[PATH_MAX];
	int ret = gq_sibling_find("/proc/self/exe", "container/ld.so.preload", path, error);

	return ret ?: gq_sibling_find("/proc/self/exe", "container/" GQ_SHIM_NAME, path, error);
}

int apptainer_try(const char *path, bool is_on, int64_t timeout_ms, struct gq_error *error)
{
	char shim[PATH_MAX] = "", variable[sizeof("LD_PRELOAD=") + PATH_MAX];
	const char *const argv[] = { "env", "GPUQUOTA_DEBUG=1", variable, path, "--version", NULL };
	const struct gq_command command = {
		.argv = argv,
		.path = "/usr/bin/env",
		.streams = { GQ_STREAM_NULL, GQ_STREAM_NULL, GQ_STREAM_CAPTURE },
		.detached = true,
		.timeout_ms = timeout_ms,
	};
	struct gq_file output;
	bool recognised;
	int ret = is_on ? 0 : gq_sibling_find("/proc/self/exe", GQ_SHIM_NAME, shim, error);

	if (ret)
		return ret;
	gq_format(variable, sizeof(variable), "LD_PRELOAD=%s", shim);
	ret = gq_command_run(&command, &output, error);
	if (ret < 0)
		return ret;
	recognised = strstr(output.data, GQ_MESSAGE_IN_APPTAINER);
	free(output.data);
	return recognised ? 0 : gq_fail(error, -ENOEXEC, "%s starts without the shim", path);
}
