/* SPDX-License-Identifier: MIT */
/* Findings about who held the memory, and whether they were using it. */
#include "ctl/cli/whyfind.h"

#define NAMED_MAX 3

static bool is_orphan(const struct case_holder *holder)
{
	return holder->orphan;
}

static bool is_stopped(const struct case_holder *holder)
{
	return holder->stopped_ms && !holder->orphan;
}

static bool is_idle(const struct case_holder *holder)
{
	return holder->idle_ms && !holder->stopped_ms && !holder->orphan;
}

static bool is_stray(const struct case_holder *holder)
{
	return holder->stray;
}

static bool is_own(const struct case_holder *holder)
{
	return holder->same_user && !holder->idle_ms && !holder->stopped_ms && !holder->stray;
}

static bool is_neighbour(const struct case_holder *holder)
{
	return !holder->same_user;
}

/* Holders of one sort. Their names follow the text, and the kill command follows the advice. */
static const struct sort {
	const char *kind;
	bool (*has)(const struct case_holder *holder);
	const char *text, *advice;
} sorts[] = {
	{ "stopped", is_stopped, "A stopped process, as after Ctrl-Z, keeps its memory",
	  "Resume it with fg, or end it" },
	{ "orphan", is_orphan,
	  "An idle process whose launcher is dead, likely left by an interrupted run, keeps its memory",
	  "End it" },
	{ "idle", is_idle, "An idle process, such as an open notebook, keeps its memory",
	  "If you no longer need what it holds, end it" },
	{ "stray_context", is_stray, "Memory here is held by what works on another GPU", NULL },
	{ "own_processes", is_own, "Your other processes were in the way",
	  "Wait for them, or end what you no longer need" },
	{ "neighbour", is_neighbour, "Other people's use was in the way", NULL },
};

static const char stray_advice[] =
	"Call torch.cuda.set_device() before any other use of CUDA, and pass map_location to torch.load().";

static void holder_name(const struct case_holder *holder, struct gq_text *text)
{
	gq_text_add(text, "pid %d (%s", holder->pid, holder->command);
	if (!holder->same_user)
		gq_text_add(text, ", %s", holder->user);
	if (holder->stopped_ms)
		gq_text_add(text, ", stopped for %s", AGE(holder->stopped_ms));
	else if (holder->idle_ms)
		gq_text_add(text, ", idle for %s", AGE(holder->idle_ms));
	gq_text_add(text, ") held %s", SIZE(holder->bytes));
}

/* Returns what they hold together. Ranks of the same job are no candidates for a kill. */
static uint64_t holders_name(const struct case_holder *holders, size_t count,
			     const struct sort *sort, struct words *words)
{
	uint64_t bytes = 0, rest = 0;
	size_t named = 0;

	for (const struct case_holder *holder = holders; holder < holders + count; holder++) {
		if (!sort->has(holder))
			continue;
		bytes += holder->bytes;
		if (sort->advice && holder->same_user && !holder->same_job)
			gq_text_add(&words->command, "%s %d",
				    words->command.len ? "" : "gpuquota kill", holder->pid);
		if (named++ >= NAMED_MAX) {
			rest += holder->bytes;
			continue;
		}
		gq_text_add(&words->text, named > 1 ? "; " : ": ");
		holder_name(holder, &words->text);
	}
	if (rest)
		gq_text_add(&words->text, "; %zu more held %s", named - NAMED_MAX, SIZE(rest));
	return bytes;
}

/* What is in the way and has no pid. */
static uint64_t nameless_name(const struct why_case *why, bool first, struct gq_text *text)
{
	const struct {
		uint64_t bytes;
		const char *who;
	} parts[] = {
		{ why->card ? why->booked : 0, "other jobs had booked" },
		{ why->unseen, "programs that gpuquota cannot see held" },
	};
	uint64_t bytes = 0;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (parts[i].bytes)
			gq_text_add(text, "%s %s %s", first && !bytes ? ":" : ";", parts[i].who,
				    SIZE(parts[i].bytes));
		bytes += parts[i].bytes;
	}
	return bytes;
}

static void sort_advise(const struct why_case *why, const struct sort *sort, struct words *words)
{
	if (words->command.len) {
		gq_text_add(&words->advice, "%s", sort->advice);
	} else if (sort->has == is_stray) {
		gq_text_add(&words->advice, "%s", stray_advice);
	} else if (sort->has == is_own) {
		gq_text_add(
			&words->advice,
			"They belong to this same job: use fewer workers, or give each a GPU of its own.");
	} else {
		gq_text_add(
			&words->advice,
			"Ask the owner, or queue for room with 'gpuquota run --mem SIZE --wait'.");
		if (why->contact)
			gq_text_add(&words->advice, " For help: %s", why->contact);
	}
}

static void holders_find(struct diagnosis *d, const struct sort *sort)
{
	const struct why_case *why = d->why;
	uint64_t others = sub_floor(why->used, why->self.bytes), bytes;
	struct words words;

	words_init(&words);
	gq_text_add(&words.text, "%s", sort->text);
	bytes = holders_name(why->holders, why->holder_count, sort, &words);
	if (sort->has == is_neighbour)
		bytes += nameless_name(why, !bytes, &words.text);

	/* They must matter: a desktop's few MiB are not why a job that fills the card has failed.
	 */
	if (!bytes || (bytes < d->lacking && bytes < others / 4) ||
	    (bytes < why->max / 20 && (sort->has == is_neighbour || sort->has == is_own)))
		return;
	gq_text_add(&words.text, ".");
	sort_advise(why, sort, &words);
	finding_add(d, sort->kind, &words);
}

static void dormant_find(struct diagnosis *d, const struct sort *sort)
{
	struct words words;

	words_init(&words);
	gq_text_add(&words.text, "%s", sort->text);
	if (!holders_name(&d->why->self, 1, sort, &words))
		return;
	gq_text_add(&words.text, ".");
	sort_advise(d->why, sort, &words);
	finding_add(d, sort->kind, &words);
}

void crowd_diagnose(struct diagnosis *d)
{
	for (size_t i = 0; i < ARRAY_SIZE(sorts); i++)
		holders_find(d, &sorts[i]);
}

void dormancy_diagnose(struct diagnosis *d)
{
	for (size_t i = 0; i < ARRAY_SIZE(sorts); i++)
		if (sorts[i].advice && sorts[i].has != is_own)
			dormant_find(d, &sorts[i]);
}

void own_stray_find(struct diagnosis *d)
{
	const struct why_case *why = d->why;
	struct words words;

	words_init(&words);
	for (const struct case_gpu *gpu = why->gpus; gpu < why->gpus + why->gpu_count; gpu++)
		if (gpu->stray)
			gq_text_add(
				&words.text, "%s GPU %d (%s)",
				words.text.len ?
					"," :
					"It works on another GPU, and keeps a context that it likely does not need on",
				gpu->index, SIZE(gpu->current));
	if (!words.text.len)
		return;
	gq_text_add(&words.text, ".");
	gq_text_add(&words.advice, "%s", stray_advice);
	finding_add(d, "stray_context", &words);
}
