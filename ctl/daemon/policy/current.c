/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/current.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/policy/cover.h"
#include "core/policy/parse.h"
#include "core/site/policy_file.h"
#include "core/users/unknown_names.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/last_good.h"
#include "ctl/daemon/policy/losses.h"
#include "ctl/daemon/policy/numbers.h"
#include "ctl/daemon/policy/past.h"
#include "ctl/daemon/policy/saved_names.h"

#define UNKNOWN_LISTED_MAX 20

/* The names in the policy that match no user, group or GPU. */
struct unknown_names {
	char listed[UNKNOWN_LISTED_MAX][512];
	size_t count;
};

static struct {
	struct gq_policy *policy, *previous;
	unsigned int edition;
	int64_t installed_at;
	int64_t edited_ms;          /* see policy_edited_ms() */
	uint64_t text_hash;         /* of the last text that was applied */
	int64_t now;                /* when grants were last applied, in seconds since 1970 */
	int64_t last_end, next_end; /* the nearest ends of grants before and after @now */
	struct gq_error error;
	struct gq_error ignored; /* says that the folder is another user's, or is "" */
	struct policy_lift lift;
} current = { .last_end = INT64_MIN, .next_end = INT64_MAX };

struct gq_policy *policy_current(void)
{
	return current.policy;
}

struct gq_place policy_place(uint32_t line)
{
	return gq_policy_place(current.policy, basename(settings.site.policy), line);
}

struct gq_subject policy_subject(const struct gq_identity *identity)
{
	return (struct gq_subject){ current.policy, identity, current.now };
}

const struct gq_policy *policy_previous(void)
{
	return current.previous;
}

unsigned int policy_edition(void)
{
	return current.edition;
}

int64_t policy_edited_ms(void)
{
	return current.edited_ms;
}

int64_t policy_time(void)
{
	int64_t now = time(NULL);

	return now < current.next_end ? now : current.next_end - 1;
}

int64_t policy_last_grant_end(void)
{
	return current.last_end;
}

const char *policy_error(void)
{
	return *current.error.text ? current.error.text : NULL;
}

bool policy_is_unusable(void)
{
	return *settings.site.policy && !current.policy;
}

static void unknown_add(void *arg, const char *text)
{
	struct unknown_names *unknown = arg;

	if (unknown->count < UNKNOWN_LISTED_MAX)
		gq_text_copy(unknown->listed[unknown->count], text, sizeof(unknown->listed[0]));
	unknown->count++;
}

bool policy_is_settling(int64_t timeout_ms)
{
	return (saved_names_are_pending() || last_good_is_pending() || numbers_are_pending()) &&
	       gq_now_ms() - current.installed_at < timeout_ms;
}

/* Applies the policy as of now. With @log_ends, it logs the grants that have ended meanwhile. */
static void grants_apply(bool log_ends)
{
	int64_t before = current.now;

	current.now = time(NULL);
	current.last_end = INT64_MIN;
	current.next_end = INT64_MAX;
	for (size_t i = 0; i < current.policy->count; i++) {
		const struct gq_section *section = current.policy->sections[i];
		const struct gq_setting *until = gq_section_setting(section, GQ_KEY_UNTIL);
		int64_t end = until ? until->date->at : INT64_MIN;

		if (end > current.now && end < current.next_end)
			current.next_end = end;
		if (end <= current.now && end > current.last_end)
			current.last_end = end;
		if (log_ends && end > before && end <= current.now)
			log_line("%s has run out",
				 gq_header_text(section->kind, section->name).str);
	}
	on_policy_applied();
}

/* The clock can be set back, and a grant that had ended then runs again. */
void policy_tick(void)
{
	int64_t now = time(NULL);

	if (current.policy && (now >= current.next_end || now < current.last_end))
		grants_apply(true);
	last_good_tick();
	saved_names_tick();
	numbers_tick();
}

void policy_install(struct gq_policy *policy)
{
	bool aliases = policy->has_aliases || (current.policy && current.policy->has_aliases);

	if (current.policy)
		gq_names_inherit(policy, current.policy);
	else
		saved_names_load(policy);
	losses_see_policy(current.policy, policy);
	gq_policy_put(current.previous);
	current.previous = current.policy;
	current.edition++;
	current.policy = policy;
	policy->memory = numbers_memory();
	current.installed_at = gq_now_ms();
	grants_apply(false);
	on_policy_installed(aliases);
	saved_names_put_policy(policy);
}

void policy_take_answers(struct gq_policy *copy)
{
	gq_policy_put(current.policy);
	current.policy = copy;
	copy->memory = numbers_memory();
	on_names_changed(copy->has_aliases);
	saved_names_put_policy(copy);
}

void policy_see_memory(uint64_t bytes, bool complete)
{
	if (!numbers_see_memory(bytes, complete) || !current.policy)
		return;
	current.policy->memory = numbers_memory();
	on_policy_applied();
}

void policy_reject(int ret, const struct gq_error *error)
{
	/* A shortage is met again at each retry, and is logged only once. */
	if (!gq_is_shortage(ret) || strcmp(error->text, current.error.text) != 0)
		log_line("%s", error->text);
	current.error = *error;
}

/* Keeps the text that the policy just installed has replaced, since there may be no other copy. */
static void lift_note(enum gq_loss loss, struct gq_cover left)
{
	const char *what = left.reach ? "every limit outside grants" : "every limit";
	char copy[PATH_MAX];
	bool kept = last_good_set_aside(copy);

	current.lift.edition = current.edition;
	gq_format_clean(current.lift.text, sizeof(current.lift.text),
			"%s is lifted, because %s has none left; %s%s",
			left.limits ? "every limit of one file" : what,
			gq_loss_place(loss, settings.site.policy).str,
			kept ? "the earlier text is kept in " :
			       "there is no copy of the earlier text",
			kept ? copy : "");
	log_line("%s", current.lift.text);
}

const struct policy_lift *policy_last_lift(void)
{
	return &current.lift;
}

/* Returns when the file or folder at @path last changed, counted from 1970; or 0. */
static int64_t file_changed_ms(const char *path)
{
	struct stat st;

	return stat(path, &st) ? 0 :
				 st.st_ctim.tv_sec * INT64_C(1000) + st.st_ctim.tv_nsec / 1000000;
}

/* Only the files know of an edit that was made while no daemon ran, and the folder of a removal. */
static int64_t texts_changed_ms(const char *path, const struct gq_texts *texts)
{
	int64_t latest = file_changed_ms(gq_policy_folder(path).str);

	for (size_t i = 0; i < texts->count; i++)
		latest = (int64_t)max_u64(
			latest, file_changed_ms(gq_fragment_path(path, texts->list[i].name).str));
	return latest ?: gq_wall_ms();
}

static uint64_t texts_hash(const struct gq_texts *texts)
{
	uint64_t hash = GQ_HASH_START;

	for (size_t i = 0; i < texts->count; i++)
		hash = gq_hash_add(gq_hash_add(hash, texts->list[i].name ?: ""),
				   texts->list[i].file.data);
	return hash;
}

int policy_apply(struct gq_texts *texts, bool confirmed, struct gq_error *error)
{
	const char *path = settings.site.policy;
	struct gq_policy *policy = NULL;
	int ret = gq_policy_parse_all(path, texts, &policy, error);
	int64_t now = time(NULL);
	struct gq_cover cover = gq_policy_cover(policy, now);
	enum gq_loss loss = gq_cover_loss(gq_policy_cover(current.policy, now), cover);
	uint64_t hash;

	if (!ret && loss && !confirmed)
		ret = losses_fail(loss, texts, error);
	if (ret) {
		gq_policy_put(policy);
		return ret;
	}
	current.error.text[0] = current.ignored.text[0] = '\0';
	gq_folder_is_foreign(path, &current.ignored);
	policy_install(policy);
	/* Neither the daemon's start nor a reload of the same text is a change. */
	hash = texts_hash(texts);
	if (hash != current.text_hash) {
		past_add(current.previous, gq_wall_ms());
		current.edited_ms =
			current.text_hash ? gq_wall_ms() : texts_changed_ms(path, texts);
	}
	if (current.text_hash && hash != current.text_hash)
		on_policy_text_changed();
	current.text_hash = hash;
	if (loss)
		lift_note(loss, cover);
	last_good_keep(texts);
	log_line("%s is in force", path);
	return 0;
}

const char *policy_error_consequence(void)
{
	return current.policy ? "the last good policy stays in force" :
				"with no policy in force, all GPU use is refused";
}

json_t *policy_error_with_consequence(void)
{
	return json_sprintf("%s; %s", current.error.text, policy_error_consequence());
}

void policy_warnings(json_t *list, const struct gq_inventory *inventory)
{
	struct unknown_names unknown = { .count = 0 };
	struct gq_check check = { current.policy, settings.site.policy, unknown_add, &unknown, 0 };

	if (current.policy) {
		gq_check_names(&check, NULL);
		gq_check_gpus(&check, NULL, inventory);
	}
	if (policy_error())
		json_array_append_new(list, policy_error_with_consequence());
	for (size_t i = 0; i < min_u64(unknown.count, UNKNOWN_LISTED_MAX); i++)
		json_array_append_new(list, json_string(unknown.listed[i]));
	if (unknown.count > UNKNOWN_LISTED_MAX)
		json_array_append_new(list, json_sprintf("and %zu more; see 'gpuquota check'",
							 unknown.count - UNKNOWN_LISTED_MAX));
	losses_warnings(list);
	if (*current.ignored.text)
		json_array_append_new(list, json_string(current.ignored.text));
	numbers_warnings(current.policy, list);
	if (last_good_error())
		json_array_append_new(list, json_sprintf("cannot keep a copy of the policy: %s",
							 last_good_error()));
	else if (saved_names_warning())
		json_array_append_new(list, json_string(saved_names_warning()));
}
