/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/suggest.h"

#include <errno.h>
#include <stdlib.h>

#include "ctl/cli/replay/replay.h"

/* A limit is a round figure: a multiple of FINE_STEP up to FINE_MAX, and whole GiB above. */
#define FINE_STEP (128 * GQ_MIB)
#define FINE_MAX (4 * GQ_GIB)
#define FINE_STEPS (FINE_MAX / FINE_STEP)

/* A limit must suit the group when its grants are over. */
#define AFTER_ALL_GRANTS INT64_MAX

static const enum gq_key keys[] = {
	GQ_KEY_USER_MEM,  GQ_KEY_USER_MEM_PER_GPU,  GQ_KEY_PROCESS_MEM, GQ_KEY_PROCESS_MEM_PER_GPU,
	GQ_KEY_GROUP_MEM, GQ_KEY_GROUP_MEM_PER_GPU,
};

struct search {
	const struct past *past;
	const struct gq_policy *policy;
	struct suggestion *suggestion;

	struct gq_section *section, original;
	uint64_t steps[GQ_KEYS];  /* the value that is being tried, or 0 if the key is left alone */
	uint64_t lowest, highest; /* steps for user_mem */
	uint64_t ample;           /* a step that all members together have never reached */
	uint32_t wanted_runs;

	uint32_t failed_by[GQ_KEYS]; /* in the last replay */
	int error;
};

static int value_compare(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static size_t percent_of(size_t count, unsigned int percent)
{
	return (count * percent + 99) / 100;
}

uint64_t percentile(uint64_t *values, size_t count, unsigned int percent)
{
	if (!count)
		return 0;
	qsort(values, count, sizeof(*values), value_compare);
	return values[percent_of(count, percent) - 1];
}

/* Returns the number of the first round figure that is not below @bytes, which is at least 1. */
static uint64_t step_of(uint64_t bytes)
{
	if (bytes <= FINE_MAX)
		return max_u64((bytes + FINE_STEP - 1) / FINE_STEP, 1);
	return FINE_STEPS + (bytes - FINE_MAX + GQ_GIB - 1) / GQ_GIB;
}

static struct gq_size size_of(uint64_t step)
{
	return (struct gq_size){ .bytes = step <= FINE_STEPS ?
						  step * FINE_STEP :
						  FINE_MAX + (step - FINE_STEPS) * GQ_GIB };
}

static void key_set(struct search *search, enum gq_key key, uint64_t step)
{
	search->steps[key] = step;
	search->section->settings[key] =
		step ? (struct gq_setting){ .line = 1, .size = size_of(step) } :
		       search->original.settings[key];
}

static void failures_count(struct search *search, const struct gauge *gauges, size_t count)
{
	for (size_t i = 0; i < count; i++)
		search->failed_by[gauges[i].key] += gauges[i].failed_runs;
}

/* Replays the policy as it is now, and returns whether enough runs fit. */
static bool search_try(struct search *search)
{
	struct suggestion *suggestion = search->suggestion;
	struct rules rules;

	suggestion->fitted_runs = 0;
	memset(search->failed_by, 0, sizeof(search->failed_by));
	if (rules_init(&rules, search->past, search->policy, AFTER_ALL_GRANTS) ||
	    replay_enforce(&rules))
		search->error = -ENOMEM;
	for (uint32_t i = 0; !search->error && i < search->past->users.count; i++) {
		if (!suggestion->members[i])
			continue;
		suggestion->fitted_runs += rules.users[i].runs - rules.users[i].failed_runs;
		failures_count(search, rules.users[i].gauges, rules.users[i].gauge_count);
	}
	for (size_t i = 0; i < rules.pool_count; i++)
		if (rules.pools[i]->gid == suggestion->group.id)
			failures_count(search, rules.pools[i]->gauges,
				       GAUGE_ON(search->past->gpu_count));
	rules_release(&rules);
	return suggestion->fitted_runs >= search->wanted_runs;
}

/* Lifts the limit that fails most runs, of those not yet @tried. Returns false if there is none. */
static bool worst_limit_lift(struct search *search, bool *tried)
{
	enum gq_key worst = GQ_KEY_USER_MEM;
	uint32_t failed = 0;

	for (size_t i = 1; i < ARRAY_SIZE(keys); i++) {
		if (tried[keys[i]] || search->failed_by[keys[i]] <= failed)
			continue;
		worst = keys[i];
		failed = search->failed_by[worst];
	}
	if (!failed)
		return false;
	tried[worst] = true;
	key_set(search, worst, search->ample);
	search_try(search);
	/* The members' own sections may decide the key. */
	if (search->failed_by[worst] >= failed)
		key_set(search, worst, 0);
	return true;
}

/* Lowers @key, with which enough runs fit, as far as it can go and not below the step @low. */
static void key_lower(struct search *search, enum gq_key key, uint64_t low)
{
	uint64_t high = search->steps[key];

	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		key_set(search, key, middle);
		if (search_try(search))
			high = middle;
		else
			low = middle + 1;
	}
	key_set(search, key, high);
}

static void search_run(struct search *search)
{
	bool tried[GQ_KEYS] = { 0 };

	search->wanted_runs = percent_of(search->suggestion->runs, SUGGESTED_PERCENT);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		key_set(search, keys[i], 0);
	key_set(search, GQ_KEY_USER_MEM, search->highest);
	while (!search_try(search) && worst_limit_lift(search, tried))
		continue;
	search->wanted_runs = min_u64(search->wanted_runs, search->suggestion->fitted_runs);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (search->steps[keys[i]])
			key_lower(search, keys[i], i ? 1 : search->lowest);
}

/* Other users matter only where they share a pool or take room, so we first do without them. */
static void search_run_on_members(struct search *search)
{
	const struct past *whole = search->past;
	struct past part = *whole;

	part.changes = (typeof(part.changes)){ 0 };
	for (uint32_t i = 0; i < whole->changes.count && !search->error; i++) {
		struct past_change *copy;

		if (!search->suggestion
			     ->members[whole->holdings.at[whole->changes.at[i].holding].user])
			continue;
		copy = past_append(&part, part.changes);
		if (copy)
			*copy = whole->changes.at[i];
		else
			search->error = -ENOMEM;
	}
	search->past = &part;
	search_run(search);
	search->past = whole;
	free(part.changes.at);
}

/*
 * Puts in @peaks those of the members' runs that can be limited, and returns their number. Members
 * who have a user_mem of their own are left out, unless @all is set.
 */
static size_t peaks_gather(const struct search *search, const struct rules *rules, bool all,
			   uint64_t *peaks)
{
	const struct past *past = search->past;
	size_t count = 0;

	for (uint32_t i = 0; i < past->runs.count; i++) {
		const struct past_run *run = &past->runs.at[i];
		const struct user_rules *user = &rules->users[run->user];

		if (search->suggestion->members[run->user] && past_run_counts(run) &&
		    user->mode != GQ_MODE_OFF && (all || !user->has_own_limit))
			peaks[count++] = run->peak;
	}
	return count;
}

/* Returns the step under which enough of those runs fit by themselves, or 0 for no runs. */
static uint64_t lowest_find(struct search *search)
{
	uint64_t *peaks = calloc(search->past->runs.count + 1, sizeof(*peaks)), step = 0;
	size_t count = 0;
	struct rules rules;

	if (rules_init(&rules, search->past, search->policy, AFTER_ALL_GRANTS) || !peaks)
		search->error = -ENOMEM;
	else
		count = peaks_gather(search, &rules, false, peaks) ?:
				peaks_gather(search, &rules, true, peaks);
	if (count)
		step = step_of(percentile(peaks, count, SUGGESTED_PERCENT));
	rules_release(&rules);
	free(peaks);
	return step;
}

/* Counts the members' runs, and finds the range for user_mem. Returns false if there is none. */
static bool search_bound(struct search *search)
{
	const struct past *past = search->past;
	uint64_t most = 0;

	for (uint32_t i = 0; i < past->runs.count; i++) {
		const struct past_run *run = &past->runs.at[i];

		if (!search->suggestion->members[run->user] || !past_run_counts(run))
			continue;
		search->suggestion->runs++;
		most = max_u64(most, run->user_peak);
	}
	search->lowest = lowest_find(search);
	search->highest = step_of(most);
	search->ample = step_of(min_u64(mul_ceil(most, past->users.count), INT64_MAX / 2));
	return search->lowest;
}

/* Makes @name the first spelling of the group @gid, so that a new section applies to it. */
static void group_name_set(struct past *past, uint32_t gid, char *name)
{
	for (uint32_t i = 0; i < past->users.count; i++) {
		struct gq_identity *identity = &past->users.at[i].identity;

		for (size_t j = 0; j < identity->group_count; j++)
			if (identity->groups[j].id == gid)
				identity->groups[j].name = name;
	}
}

static const char *worst_key_name(const struct search *search)
{
	const char *worst = NULL;
	uint32_t most = 0;

	for (enum gq_key key = 0; key < GQ_KEYS; key++) {
		if (key == GQ_KEY_USER_MEM || search->failed_by[key] <= most)
			continue;
		most = search->failed_by[key];
		worst = gq_key_name(key);
	}
	/* A tie goes to the other key, since user_mem is meant to fail a few. */
	return search->failed_by[GQ_KEY_USER_MEM] > most ? gq_key_name(GQ_KEY_USER_MEM) : worst;
}

int suggest(struct past *past, struct gq_policy *policy, struct suggestion *suggestion)
{
	struct gq_text text = gq_text_on(suggestion->settings, sizeof(suggestion->settings));
	struct search search = { .past = past, .policy = policy, .suggestion = suggestion };
	bool is_default = suggestion->group.id == GQ_NO_ID;

	search.section =
		gq_policy_add_section(policy, is_default ? GQ_SECTION_DEFAULT : GQ_SECTION_GROUP,
				      is_default ? "" : suggestion->group.name, 1);
	if (!search.section)
		return -ENOMEM;
	if (!search_bound(&search))
		return search.error;
	search.original = *search.section;
	group_name_set(past, suggestion->group.id, suggestion->group.name);

	search_run_on_members(&search);
	if (!search_try(&search)) {
		search_run(&search);
		search_try(&search);
	}
	suggestion->failed_by = worst_key_name(&search);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (search.steps[keys[i]])
			gq_text_add(&text, " %s=%s", gq_key_name(keys[i]),
				    gq_size_exact(size_of(search.steps[keys[i]])).str);

	group_name_set(past, suggestion->group.id, NULL);
	*search.section = search.original;
	return search.error;
}
