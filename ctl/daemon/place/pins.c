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

static bool file_has(int dir, const char *name, const struct pin *pin)
{
	int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	struct pin old = { "" };
	bool same = fd >= 0 && read(fd, old.text, sizeof(old.text) - 1) > 0 &&
		    !strcmp(old.text, pin->text);

	if (fd >= 0)
		close(fd);
	return same;
}

/* Makes the file @name say @pin. If @pin is the same as @fallback, the file is removed instead. */
static void file_set(int dir, const char *name, const struct pin *pin, const struct pin *fallback)
{
	struct gq_file file = { (char *)pin->text, strlen(pin->text), 0644 };

	if (!strcmp(pin->text, fallback->text)) {
		unlinkat(dir, name, 0);
	} else if (!file_has(dir, name, pin)) {
		errno = -gq_file_replace_at(dir, name, &file);
		if (errno)
			pins_warn_errno();
	}
}

/* What each user's file is written with. */
struct publication {
	int dir;
	struct gq_spread load;
	struct pin fallback;
};

static void login_publish(void *arg, uint32_t uid, const struct gq_identity *identity)
{
	const struct publication *publication = arg;
	struct pin pin = pin_of(&publication->load, identity);
	char name[16];

	gq_format(name, sizeof(name), "%u", uid);
	file_set(publication->dir, name, &pin, &publication->fallback);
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
 * Writes the file of each user, and the file "default" for everybody else. While "default" is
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
	people_each(login_publish, &publication);
	if (people_are_known())
		stale_files_remove(dir);

	if (!all_pinned)
		link_set("pins");
	file_set(dirfd(dir), "default", &publication.fallback, &unpinned);
	if (all_pinned)
		link_set("pins/default");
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
