/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/names.h"

#include <stdlib.h>

#include "core/types/gpu_numbers.h"
#include "core/users/saved_answers.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"

static bool needs_memory(const struct gq_policy *policy)
{
	for (size_t i = 0; i < policy->count; i++)
		for (int key = 0; key < GQ_KEYS; key++)
			if (gq_key_is_sum(key) && policy->sections[i]->settings[key].size.ppm)
				return true;
	return false;
}

static uint64_t memory_recall(const struct gq_site *site)
{
	json_auto_t *reply = daemon_is_absent(site) ? NULL : daemon_ask_verb(site, "gpus", NULL);
	struct gq_gpu_numbers numbers;
	char path[PATH_MAX];
	struct gq_file file;

	if (reply)
		return field_number(reply, "memory");
	if (!site_state_file(site, GQ_STATE_NUMBERS, path) ||
	    gq_file_read(path, GQ_NUMBERS_TEXT_SIZE, &file, NULL))
		return 0;
	gq_numbers_parse(file.data, &numbers);
	free(file.data);
	return numbers.memory;
}

void policy_names_recall(const struct gq_site *site, struct gq_policy *policy)
{
	char path[PATH_MAX];

	if (!policy->memory && needs_memory(policy))
		policy->memory = memory_recall(site);
	if (policy->name_count && site_state_file(site, GQ_STATE_NAMES, path) &&
	    !daemon_is_absent(site))
		gq_saved_answers_load(path, policy, NULL);
}

void policy_names_resolve(const struct gq_site *site, struct gq_policy *policy)
{
	if (!policy)
		return;
	policy_names_recall(site, policy);
	gq_names_look_up(policy);
}
