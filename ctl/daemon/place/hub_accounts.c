/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/hub_accounts.h"

#include <string.h>
#include <sys/stat.h>

#include "core/users/alias_patterns.h"
#include "core/users/local_accounts.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/user.h"

/* The file as it was when it was last read. */
static struct stat seen;

static void account_visit(void *arg, const struct gq_principal *account)
{
	if (gq_patterns_claim(policy_current(), account))
		user_get(account->id);
}

void hub_accounts_find(void)
{
	seen.st_ino = 0;
	hub_accounts_tick();
}

void hub_accounts_tick(void)
{
	struct stat now;

	if (!settings.serves_all || !policy_current() || !policy_current()->has_patterns ||
	    stat(GQ_PASSWD, &now))
		return;
	if (now.st_ino == seen.st_ino && now.st_size == seen.st_size &&
	    !memcmp(&now.st_ctim, &seen.st_ctim, sizeof(now.st_ctim)))
		return;
	if (!gq_local_accounts_each(account_visit, NULL))
		seen = now;
}
