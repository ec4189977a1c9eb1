/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/trouble/trouble.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/host.h"
#include "core/util/units.h"
#include "ctl/daemon/publish/event.h"

/* A change is told once it has lasted this long, since an editor can hide the policy briefly. */
#define SETTLE_MS 1000

/*
 * A trouble that has begun more often than this is *flapping*. Its end is told only after a quiet
 * time, which doubles with each episode. A return within that time belongs to the same episode.
 */
#define PROMPT_EPISODES 3
#define QUIET_MIN_MS INT64_C(300000)
#define QUIET_DOUBLINGS_MAX 6

/* The episodes are forgotten when the trouble has stayed away for this long. */
#define FORGET_MS INT64_C(86400000)

struct list troubles = LIST_INIT(troubles);

const char *trouble_cause_name(enum trouble_cause cause)
{
	static const char *const names[TROUBLE_CAUSES] = {
		[TROUBLE_POLICY] = "policy", [TROUBLE_GPU] = "gpu",   [TROUBLE_PRELOAD] = "preload",
		[TROUBLE_DISK] = "disk",     [TROUBLE_NVML] = "nvml",
	};

	return names[cause];
}

struct trouble *trouble_add(enum trouble_cause cause)
{
	struct trouble *trouble = malloc(sizeof(*trouble));

	if (!trouble)
		return NULL;
	*trouble = (struct trouble){ .cause = cause, .gpu = -1 };
	list_add(&troubles, &trouble->node);
	return trouble;
}

struct trouble *trouble_get(enum trouble_cause cause)
{
	struct trouble *trouble;

	list_for_each(trouble, &troubles, node)
		if (trouble->cause == cause)
			return trouble;
	return trouble_add(cause);
}

static void PRINTF(3, 0)
	state_set(struct trouble *trouble, enum trouble_state state, const char *fmt, va_list args)
{
	struct gq_text text = gq_text_on(trouble->text, sizeof(trouble->text));

	if (trouble->state != state)
		trouble->changed_at = gq_now_ms();
	trouble->state = state;
	gq_text_vadd(&text, fmt, args);
	gq_text_clean(trouble->text);
}

void trouble_raise(struct trouble *trouble, const char *fix, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	state_set(trouble, TROUBLE_PRESENT, fmt, args);
	va_end(args);
	trouble->fix = fix;
}

void trouble_clear(struct trouble *trouble, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	state_set(trouble, TROUBLE_ABSENT, fmt, args);
	va_end(args);
	trouble->fix = NULL;
}

/* Returns how long @trouble must stay away before its end is told. */
static int64_t quiet_ms(const struct trouble *trouble)
{
	if (trouble->episodes <= PROMPT_EPISODES)
		return SETTLE_MS;
	return QUIET_MIN_MS << min_u64(trouble->episodes - PROMPT_EPISODES - 1,
				       QUIET_DOUBLINGS_MAX);
}

/*
 * A warning joins its clauses with semicolons, which is hard to read in a chat or a mail. This
 * makes a sentence of each clause of @text. A first word that is a key or a path keeps its case.
 */
static void clauses_split(char *text)
{
	for (char *end = text; (end = strstr(end, "; ")); end++) {
		char *word = end + 2;

		if (word[strspn(word, "abcdefghijklmnopqrstuvwxyz")] == ' ')
			*word = (char)toupper((unsigned char)*word);
		if (end > text && end[-1] == '?')
			memmove(end, end + 1, strlen(end));
		else
			*end = '.';
	}
}

static void change_tell(struct trouble *trouble)
{
	static const struct event_audience everybody;
	struct gq_text text = GQ_TEXT(sizeof(trouble->text) + 512);

	trouble->told = trouble->state == TROUBLE_PRESENT;
	trouble->episodes += trouble->told;
	gq_text_add(&text, "on %s, %s", gq_host_name().str, trouble->text);
	if (trouble->fix)
		gq_text_add(&text, "; %s", trouble->fix);
	if (trouble->told && trouble->episodes > PROMPT_EPISODES)
		gq_text_add(&text,
			    "; this keeps coming back, so its end is told only after %s without it",
			    gq_age_human(quiet_ms(trouble)).str);
	clauses_split(text.buf);
	event_record(&(struct event){ .kind = trouble->told ? EVENT_TROUBLE : EVENT_TROUBLE_ENDED,
				      .audience = &everybody,
				      .gpus = gq_gpu_bit(trouble->gpu),
				      .cause = trouble_cause_name(trouble->cause) },
		     "%s", text.buf);
}

static bool change_has_lasted(const struct trouble *trouble, int64_t lasted_ms)
{
	if (trouble->told)
		return trouble->state == TROUBLE_ABSENT && lasted_ms >= quiet_ms(trouble);
	return trouble->state == TROUBLE_PRESENT && lasted_ms >= SETTLE_MS;
}

void troubles_tell(void)
{
	struct trouble *trouble;

	list_for_each(trouble, &troubles, node) {
		int64_t lasted_ms = gq_now_ms() - trouble->changed_at;

		if (change_has_lasted(trouble, lasted_ms))
			change_tell(trouble);
		else if (trouble->state == TROUBLE_ABSENT && lasted_ms >= FORGET_MS)
			trouble->episodes = 0;
	}
}

json_t *troubles_json(void)
{
	const struct trouble *trouble;
	json_t *list = json_array();

	list_for_each(trouble, &troubles, node)
		if (trouble->state == TROUBLE_PRESENT)
			json_array_append_new(list,
					      json_pack("{ss ss ss?}", "cause",
							trouble_cause_name(trouble->cause), "text",
							trouble->text, "fix", trouble->fix));
	return list;
}

static bool list_has_text(const json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!strcmp(json_string_value(json_array_get(list, i)) ?: "", text))
			return true;
	return false;
}

void troubles_warnings(json_t *list)
{
	const struct trouble *trouble;

	list_for_each(trouble, &troubles, node)
		if (trouble->state == TROUBLE_PRESENT && !list_has_text(list, trouble->text))
			json_array_append_new(list, json_string(trouble->text));
}
