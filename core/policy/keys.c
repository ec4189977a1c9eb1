/* SPDX-License-Identifier: MIT */
#include "core/policy/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/policy/ini.h"
#include "core/types/gpuset.h"

/* The sets of sections in which a key may stand. */
#define IN_GLOBAL (1 << GQ_SECTION_GLOBAL)
#define IN_GPU (1 << GQ_SECTION_GPU)
#define IN_USER (1 << GQ_SECTION_USER)
#define IN_USER_OR_DEFAULT (IN_USER | 1 << GQ_SECTION_DEFAULT)
#define IN_GROUP (1 << GQ_SECTION_GROUP | 1 << GQ_SECTION_GROUP_GRANT)
#define IN_GRANT (1 << GQ_SECTION_USER_GRANT | 1 << GQ_SECTION_GROUP_GRANT)
#define IN_PERSONAL                                                                               \
	(1 << GQ_SECTION_DEFAULT | 1 << GQ_SECTION_CONTAINERS | 1 << GQ_SECTION_GROUP | IN_USER | \
	 IN_GRANT)

/* A setting stores the index of its word, so each list is in the order of the key's enum. */
static const char *const down_words[] = { "local", "deny", "wait", NULL };
static const char *const unified_words[] = { "deny", "charge", "ignore", NULL };
static const char *const idle_when_words[] = { "always", "needed", NULL };
static const char *const mode_words[] = { "enforce", "watch", "off", NULL };
static const char *const placement_words[] = { "spread", "off", NULL };
static const char *const reclaim_words[] = { "wait", "terminate", NULL };
static const char *const untracked_words[] = { "count", "warn", "terminate", NULL };
static const char *const yes_no_words[] = { "no", "yes", NULL };

const struct gq_key_info gq_key_table[GQ_KEYS] = {
	/* clang-format off */
	[GQ_KEY_PROCESS_MEM] = { "process_mem", VALUE_SUM, IN_PERSONAL, NULL },
	[GQ_KEY_PROCESS_MEM_PER_GPU] =
		{ "process_mem_per_gpu", VALUE_PER_GPU, IN_PERSONAL, NULL },
	[GQ_KEY_USER_MEM] = { "user_mem", VALUE_SUM, IN_PERSONAL, NULL },
	[GQ_KEY_USER_MEM_PER_GPU] = { "user_mem_per_gpu", VALUE_PER_GPU, IN_PERSONAL, NULL },
	[GQ_KEY_ALLOWED_GPUS] = { "allowed_gpus", VALUE_GPUS, IN_PERSONAL, NULL },
	[GQ_KEY_USER_GPU_COUNT] = { "user_gpu_count", VALUE_COUNT, IN_PERSONAL, NULL },
	[GQ_KEY_PLACEMENT] = { "placement", VALUE_WORD, IN_PERSONAL, placement_words },
	[GQ_KEY_UNIFIED_MEMORY] = { "unified_memory", VALUE_WORD, IN_PERSONAL, unified_words },
	[GQ_KEY_WEIGHT] = { "weight", VALUE_WEIGHT, IN_PERSONAL, NULL },
	[GQ_KEY_MODE] = { "mode", VALUE_WORD, IN_PERSONAL, mode_words },
	[GQ_KEY_IDLE_AFTER] = { "idle_after", VALUE_INTERVAL, IN_PERSONAL | IN_GLOBAL, NULL },
	[GQ_KEY_IDLE_KILL] = { "idle_kill", VALUE_INTERVAL_OR_NEVER, IN_PERSONAL, NULL },
	[GQ_KEY_IDLE_KILL_WHEN] = { "idle_kill_when", VALUE_WORD, IN_PERSONAL, idle_when_words },
	[GQ_KEY_GROUP_MEM] = { "group_mem", VALUE_SUM, IN_GROUP, NULL },
	[GQ_KEY_GROUP_MEM_PER_GPU] = { "group_mem_per_gpu", VALUE_PER_GPU, IN_GROUP, NULL },
	[GQ_KEY_ALIASES] = { "aliases", VALUE_NAMES, IN_USER_OR_DEFAULT, NULL },
	[GQ_KEY_UNTIL] = { "until", VALUE_DATE, IN_GRANT, NULL },
	[GQ_KEY_REASON] = { "reason", VALUE_TEXT, IN_GRANT, NULL },
	[GQ_KEY_CONTACT] = { "contact", VALUE_TEXT, IN_GLOBAL, NULL },
	[GQ_KEY_ENFORCE] = { "enforce", VALUE_WORD, IN_GLOBAL, yes_no_words },
	[GQ_KEY_ON_DAEMON_DOWN] = { "on_daemon_down", VALUE_WORD, IN_GLOBAL, down_words },
	[GQ_KEY_POLL] = { "poll", VALUE_INTERVAL, IN_GLOBAL, NULL },
	[GQ_KEY_GRACE] = { "grace", VALUE_TIME, IN_GLOBAL, NULL },
	[GQ_KEY_UNTRACKED] = { "untracked", VALUE_WORD, IN_GLOBAL, untracked_words },
	[GQ_KEY_NOTIFY] = { "notify", VALUE_PATH, IN_GLOBAL, NULL },
	[GQ_KEY_METRICS_FILE] = { "metrics_file", VALUE_PATH, IN_GLOBAL, NULL },
	[GQ_KEY_HISTORY] = { "history", VALUE_TIME, IN_GLOBAL, NULL },
	[GQ_KEY_OWNER] = { "owner", VALUE_NAMES_OR_GROUPS, IN_GPU, NULL },
	[GQ_KEY_LEND] = { "lend", VALUE_WORD, IN_GPU, yes_no_words },
	[GQ_KEY_FAIR_SHARE] = { "fair_share", VALUE_WORD, IN_GPU, yes_no_words },
	[GQ_KEY_RECLAIM] = { "reclaim", VALUE_WORD, IN_GPU, reclaim_words },
	[GQ_KEY_CLOSED] = { "closed", VALUE_TEXT, IN_GPU, NULL },
	/* clang-format on */
};

static const char *const section_words[GQ_SECTION_KINDS] = {
	[GQ_SECTION_GLOBAL] = "global",     [GQ_SECTION_DEFAULT] = "default",
	[GQ_SECTION_GROUP] = "group",       [GQ_SECTION_USER] = "user",
	[GQ_SECTION_GROUP_GRANT] = "grant", [GQ_SECTION_USER_GRANT] = "grant",
	[GQ_SECTION_GPU] = "gpu",           [GQ_SECTION_CONTAINERS] = "containers",
};

const char *gq_key_name(enum gq_key key)
{
	return gq_key_table[key].name;
}

const char *gq_mode_name(enum gq_mode mode)
{
	return mode_words[mode];
}

bool gq_key_is_size(enum gq_key key)
{
	return gq_key_table[key].type <= VALUE_PER_GPU;
}

bool gq_key_is_sum(enum gq_key key)
{
	return gq_key_table[key].type == VALUE_SUM;
}

bool gq_key_is_text(enum gq_key key)
{
	return gq_key_table[key].type == VALUE_TEXT;
}

/*
 * Returns the index of @word among @count @names, or -EINVAL with a message. @what is "key" or
 * "section", and @advice is shown if no name is close to @word.
 */
static int word_find(const char *word, const char *const *names, int count, const char *what,
		     const char *advice, struct gq_error *error)
{
	unsigned int nearest = 1 + max_u64(2, strlen(word) / 3);
	const char *guess = NULL;

	for (int i = 0; i < count; i++)
		if (!strcasecmp(word, names[i]))
			return i;

	for (int i = 0; i < count; i++) {
		unsigned int distance = gq_text_distance(word, names[i]);

		if (distance < nearest) {
			nearest = distance;
			guess = names[i];
		}
	}
	if (guess)
		return gq_fail(error, -EINVAL, "unknown %s '%.64s' (did you mean '%s'?)", what,
			       word, guess);
	return gq_fail(error, -EINVAL, "unknown %s '%.64s' (%s)", what, word, advice);
}

const char *gq_name_parse(const char *name, bool group, struct gq_error *error)
{
	size_t len = strlen(name);
	char clean[GQ_NAME_SIZE];

	gq_text_copy(clean, name, sizeof(clean));
	if (!len || strcmp(clean, name) != 0 || strpbrk(name, "\":,]") || strchr("'@ ", *name) ||
	    name[len - 1] == ' ' || strstr(name, GQ_INI_NO_BREAK_SPACE)) {
		gq_fail(error, -EINVAL, "'%.64s' cannot be the name or id of one %s", name,
			group ? "group" : "user");
		return NULL;
	}
	return name;
}

/* Rewrites a list of GPUs in its normal form. That is never longer, so it fits in place. */
static int gpu_list_normalise(char *list, struct gq_error *error)
{
	struct gq_gpu_set set;
	struct gq_text text;

	if (strlen(list) >= GQ_HEADER_SIZE)
		return gq_fail(error, -EINVAL, "the list of GPUs is too long");
	if (gq_gpu_set_parse(list, &set, error))
		return -EINVAL;
	if (!set.all && !gq_gpu_set_names_any(&set))
		return gq_fail(error, -EINVAL, "[gpu] needs at least one GPU");
	text = gq_text_on(list, strlen(list) + 1);
	gq_gpu_set_print(&set, &text);
	return 0;
}

int gq_header_parse(char *text, struct gq_header *header, struct gq_error *error)
{
	char *name = text + strcspn(text, " \t");
	const char *word;
	int kind;

	if (*name)
		*name++ = '\0';
	kind = word_find(text, section_words, GQ_SECTION_KINDS, "section",
			 "write [user NAME], [group NAME], [grant NAME], [gpu LIST], [containers], "
			 "[default] or [global]",
			 error);
	if (kind < 0)
		return kind;
	word = section_words[kind];
	name = gq_ini_unquote(name);
	if (gq_kind_is_grant(kind) && *name != '@')
		kind = GQ_SECTION_USER_GRANT;
	if (gq_kind_is_group(kind) && *name == '@')
		name = gq_ini_unquote(name + 1);

	*header = (struct gq_header){ kind, name };
	if (kind == GQ_SECTION_GPU)
		return gpu_list_normalise(name, error);
	if (!gq_kind_is_named(kind) && *name)
		return gq_fail(error, -EINVAL, "[%s] takes no name, but has '%.64s'", word, name);
	if (!gq_kind_is_named(kind))
		return 0;
	if (!*name)
		return gq_fail(error, -EINVAL, "[%s] needs a name or an id: [%s NAME]", word, word);
	header->name = gq_name_parse(name, gq_kind_is_group(kind), error);
	return header->name ? 0 : -EINVAL;
}

struct gq_header_text gq_header_text(enum gq_section_kind kind, const char *name)
{
	struct gq_header_text text;

	gq_format(text.str, sizeof(text.str), "[%s%s%s%s]", section_words[kind], *name ? " " : "",
		  kind == GQ_SECTION_GROUP_GRANT ? "@" : "", name);
	return text;
}

static const char *sections_name(unsigned int sections)
{
	switch (sections) {
	case IN_GLOBAL:
		return "[global]";
	case IN_GPU:
		return "[gpu]";
	case IN_USER_OR_DEFAULT:
		return "[user] or [default]";
	case IN_GROUP:
		return "[group] or a group's [grant]";
	case IN_GRANT:
		return "[grant]";
	default:
		return "[default], [group], [user], [containers] or [grant]";
	}
}

int gq_key_parse(const char *word, enum gq_section_kind kind, struct gq_error *error)
{
	const char *names[GQ_KEYS];
	int key;

	for (key = 0; key < GQ_KEYS; key++)
		names[key] = gq_key_table[key].name;
	key = word_find(word, names, GQ_KEYS, "key", "see gpuquota.ini(5)", error);
	if (key < 0 || gq_key_table[key].sections & 1 << kind)
		return key;
	return gq_fail(error, -EINVAL, "'%s' cannot stand in %s[%s], only in %s",
		       gq_key_table[key].name, kind == GQ_SECTION_USER_GRANT ? "a user's " : "",
		       section_words[kind], sections_name(gq_key_table[key].sections));
}
