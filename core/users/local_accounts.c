/* SPDX-License-Identifier: MIT */
#include "core/users/local_accounts.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>

int gq_local_accounts_each(void (*visit)(void *arg, const struct gq_principal *account), void *arg)
{
	FILE *file = fopen(GQ_PASSWD, "re");
	struct passwd entry, *found;
	char line[8192];

	if (!file)
		return -errno;
	while (!fgetpwent_r(file, &entry, line, sizeof(line), &found))
		visit(arg, &(struct gq_principal){ entry.pw_uid, entry.pw_name });
	fclose(file);
	return 0;
}
