/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/stand_in_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/path.h"
#include "core/os/program.h"
#include "ctl/cli/container/engine.h"

#define SELF "/proc/self/exe"

/* Each stand-in has a folder of its own, so that a script finds no engine that is not installed. */
#define STAND_IN_FOLDER "engines/%s"

int stand_in_path_add(struct gq_error *error)
{
	char names[] = ENGINE_PROGRAMS, *rest = names, *name;

	while (getenv("PATH") && (name = strtok_r(rest, " ", &rest))) {
		char found[PATH_MAX], relative[32];
		AUTO_FREE char *path = NULL;

		gq_format(relative, sizeof(relative), STAND_IN_FOLDER, name);
		if (gq_program_find(name, found) || gq_paths_agree(found, SELF) ||
		    gq_sibling_find(SELF, relative, found, NULL))
			continue;
		if (asprintf(&path, "%s:%s", found, getenv("PATH")) < 0 ||
		    setenv("PATH", path, true))
			return gq_fail_errno(error, "cannot set PATH");
	}
	return 0;
}

int stand_in_path_remove(const char *name)
{
	char *rest = strdupa(getenv("PATH") ?: ""), program[PATH_MAX];
	size_t size = strlen(rest) + 2;
	struct gq_text kept = gq_text_on(alloca(size), size);
	const char *folder;

	while ((folder = strsep(&rest, ":"))) {
		gq_format(program, sizeof(program), "%s/%s", *folder ? folder : ".", name);
		if (!gq_paths_agree(program, SELF))
			gq_text_add(&kept, ":%s", folder);
	}
	return kept.len > 1 ? setenv("PATH", kept.buf + 1, true) : unsetenv("PATH");
}
