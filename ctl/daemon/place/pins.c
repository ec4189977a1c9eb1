/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/pins.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/place/group_pins.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/people.h"

#define RETRY_MS 2000

/*
 * Provisional lists follow the load this often at most, and take no more than 2% of our time. They
 * can wait, since a program is given its GPUs anew when it starts CUDA.
 */
#define FOLLOW_MS 1000
#define FOLLOW_SHARE 50

static struct {
	int64_t flushed_at;
	int64_t rest_until;   /* pins_tick() does nothing before this */
	int64_t follow_at;    /* when to look next whether the load has changed */
	uint64_t fingerprint; /* of the load by which the files were written */
	bool outdated;
	bool provisional; /* some file has a provisional list */
	struct gq_error warning;
} pins;

/* Only the system daemon writes pins, and only once it has a policy. */
static bool pins_are_wanted(void)
{
	return settings.serves_all && !strcmp(settings.site.socket, GQ_SYSTEM_SOCKET) &&
	       policy_current();
}

void pins_outdate(void)
{
	pins.outdated = true;
}

/* The text of a pin file. */
struct pin {
	char text[GQ_VISIBLE_TEXT_SIZE];
};

static const struct pin unpinned = { "all\n" };

static struct pin pin_of(const struct gq_spread *load, const struct gq_identity *identity)
{
	struct shown shown = shown_to(load, identity, user_find(identity->user.id));
	struct gq_text text;
	struct pin pin;

	if (!shown.order.count)
		return unpinned;
	pins.provisional |= shown.spread;
	text = gq_text_on(pin.text, sizeof(pin.text));
	gq_visible_print(&shown.order, shown_counted(), shown.spread, &text);
	gq_text_add(&text, "\n");
	return pin;
}

static void pins_warn_errno(void)
{
	gq_fail_errno(&pins.warning, "pinned users' programs may not find their GPUs: " GQ_PINS);
}

static bool file_has(int dir, const char *name, const struct gq_file *file)
{
	AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	struct gq_file old = { 0 };
	bool same = fd >= 0 && !gq_file_read_fd(fd, name, file->len, &old, NULL) &&
		    !strcmp(old.data, file->data);

	free(old.data);
	return same;
}

/* Makes the file @name say @text, or removes it if it is not @needed. */
static void file_set(int dir, const char *name, const char *text, bool needed)
{
	struct gq_file file = { (char *)text, strlen(text), 0644 };

	if (!needed) {
		unlinkat(dir, name, 0);
	} else if (!file_has(dir, name, &file)) {
		errno = -gq_file_replace_at(dir, name, &file);
		if (errno)
			pins_warn_errno();
	}
}

/* What each user's file is written with. */
struct publication {
	int dir;
	struct gq_spread load;
	struct pin fallback, latest;
	struct pin_groups groups;
	bool by_groups; /* some groups have another pin than the fallback */
};

/*
 * A user who needs no pin must not be given their groups'. Their processes can still carry a group
 * that they have left, so while there are such pins, no user's file is removed.
 */
static void login_publish(void *arg, uint32_t uid, const struct gq_identity *identity)
{
	const struct publication *publication = arg;
	struct pin pin = pin_of(&publication->load, identity);
	bool needed = strcmp(pin.text, publication->fallback.text) != 0;
	char name[16];

	gq_format(name, sizeof(name), "%u", uid);
	if (!needed && publication->by_groups)
		needed = pin_groups_have(&publication->groups, identity) ||
			 !faccessat(publication->dir, name, F_OK, 0);
	file_set(publication->dir, name, pin.text, needed);
}

static const char *group_pin_of(void *arg, const struct gq_identity *identity)
{
	struct publication *publication = arg;

	publication->latest = pin_of(&publication->load, identity);
	publication->by_groups |= strcmp(publication->latest.text, publication->fallback.text) != 0;
	return publication->latest.text;
}

static void groups_publish(struct publication *publication)
{
	struct gq_file table = { 0 };
	int ret = pin_groups_list(&publication->groups);

	if (!ret)
		ret = pin_groups_print(&publication->groups, group_pin_of, publication, &table);
	if (!ret)
		file_set(publication->dir, GQ_GROUP_PINS, table.data, publication->by_groups);
	if (!ret && publication->by_groups)
		ret = pin_groups_close_gate(&publication->groups);
	free(table.data);
	if (!ret)
		return;
	publication->by_groups = false;
	errno = -ret;
	pins_warn_errno();
}

static void stale_files_remove(DIR *dir)
{
	const struct dirent *entry;

	while ((entry = readdir(dir)))
		if (gq_name_is_id(entry->d_name) && !people_have(strtoul(entry->d_name, NULL, 10)))
			unlinkat(dirfd(dir), entry->d_name, 0);
}

static void link_set(const char *target)
{
	unlink(GQ_PIN ".new");
	if (symlink(target, GQ_PIN ".new") || rename(GQ_PIN ".new", GQ_PIN))
		pins_warn_errno();
}

/*
 * Writes the pins of groups and users, and the file "default" for everybody else. While that is
 * created or removed, the link GQ_PIN leads to the folder, so that it never dangles.
 */
static void pins_publish(DIR *dir)
{
	const struct gq_identity anyone = { .user.id = GQ_NO_ID };
	struct publication publication = { .dir = dirfd(dir) };
	bool all_pinned;

	shown_load(&publication.load);
	pins.provisional = false;
	publication.fallback = pin_of(&publication.load, &anyone);
	all_pinned = strcmp(publication.fallback.text, unpinned.text) != 0;
	groups_publish(&publication);
	people_each(login_publish, &publication);
	free(publication.groups.list);
	if (people_are_known())
		stale_files_remove(dir);

	if (!all_pinned)
		link_set(publication.by_groups ? "pins/gate/.." : "pins");
	file_set(dirfd(dir), "default", publication.fallback.text, all_pinned);
	if (all_pinned)
		link_set(publication.by_groups ? "pins/gate/../default" : "pins/default");
}

void pins_flush(void)
{
	DIR *dir;

	if (!pins.outdated || !pins_are_wanted())
		return;
	pins.outdated = false;
	pins.flushed_at = gq_now_ms();
	pins.warning.text[0] = '\0';
	dir = dir_make(GQ_PINS, 0755, &pins.warning) ? NULL : opendir(GQ_PINS);
	if (!dir) {
		pins_warn_errno();
		return;
	}
	pins_publish(dir);
	closedir(dir);
	pins.fingerprint = pins.provisional ? shown_fingerprint() : 0;
	pins.rest_until = gq_now_ms() + FOLLOW_SHARE * (gq_now_ms() - pins.flushed_at);
}

const char *pins_warning(void)
{
	return *pins.warning.text ? pins.warning.text : NULL;
}

void pins_tick(void)
{
	if (pins.provisional && gq_now_ms() < pins.rest_until)
		return;
	if (pins.provisional && gq_now_ms() >= pins.follow_at) {
		pins.outdated |= shown_fingerprint() != pins.fingerprint;
		pins.follow_at = gq_now_ms() + FOLLOW_MS;
	}
	if (pins_warning() && gq_now_ms() - pins.flushed_at >= RETRY_MS)
		pins_outdate();
	pins_flush();
}
