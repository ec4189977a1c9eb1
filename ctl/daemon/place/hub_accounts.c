/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/hub_accounts.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "core/users/alias_patterns.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/user.h"

#define PASSWD "/etc/passwd"

/* The Littlest JupyterHub *cuts* a long name: it keeps its start, and adds a dash and a hash. */
#define KEPT_CHARACTERS 26
#define HASH_DIGITS 5

/* The file as it was when it was last read. */
static struct stat seen;

/* Returns whether the file could be read. Unlike getpwent(), this asks no directory. */
static bool accounts_look_up(void)
{
	FILE *file = fopen(PASSWD, "re");
	struct passwd entry, *found;
	char line[8192];

	if (!file)
		return false;
	while (!fgetpwent_r(file, &entry, line, sizeof(line), &found)) {
		const struct gq_principal account = { entry.pw_uid, entry.pw_name };

		if (gq_patterns_claim(policy_current(), &account))
			user_get(account.id);
	}
	fclose(file);
	return true;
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
	    stat(PASSWD, &now))
		return;
	if (now.st_ino == seen.st_ino && now.st_size == seen.st_size &&
	    !memcmp(&now.st_ctim, &seen.st_ctim, sizeof(now.st_ctim)))
		return;
	if (accounts_look_up())
		seen = now;
}

static bool name_is_cut(const char *name)
{
	const char *dash = strrchr(name, '-');
	size_t characters = 0;

	if (!dash || strlen(dash + 1) != HASH_DIGITS ||
	    strspn(dash + 1, "0123456789abcdef") != HASH_DIGITS)
		return false;
	for (; name < dash; name++)
		characters += (*name & 0xc0) != 0x80;
	return characters == KEPT_CHARACTERS;
}

/*
 * Several people's names can begin alike, and a large directory does not list them. A guess could
 * therefore charge the wrong person, so we leave these accounts to the admin.
 */
const char *hub_accounts_warning(void)
{
	static char buf[512];
	struct gq_text text = gq_text_on(buf, sizeof(buf));
	const struct user *user, *first = NULL;
	size_t count = 0;

	if (!policy_current() || !policy_current()->has_patterns)
		return NULL;
	list_for_each(user, &users, node) {
		const struct gq_principal *account = &user->identity.user;

		if (user->person || user->lookup.lacking || !account->name ||
		    !name_is_cut(account->name) || !gq_patterns_claim(policy_current(), account))
			continue;
		first = first ?: user;
		count++;
	}
	if (!first)
		return NULL;
	gq_text_add(&text,
		    "%s has a quota of its own, because the hub has cut its user's name short; "
		    "an admin can join the two with 'gpuquota set NAME aliases=%s'",
		    first->name, first->name);
	if (count > 1)
		gq_text_add(&text, " (and %zu more after that)", count - 1);
	return buf;
}
