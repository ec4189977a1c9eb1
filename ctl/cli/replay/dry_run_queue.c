/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/dry_run_queue.h"

#include <time.h>

#include "core/policy/access.h"
#include "core/policy/gpu_rules.h"
#include "core/queue/plan.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

/*
 * The machine as the planner sees it for one user. No GPU has room, because whether a job can ever
 * fit does not depend on that.
 */
struct machine {
	struct gq_plan_input plan;
	struct gq_plan_user user;
	struct gq_share share;
	struct gq_plan_budget budget; /* the lowest limits of the user and of their groups */
	struct gq_plan_budget *budgets[1];
};

/* Adds the GPU of the daemon's @row, with what the policy allows the user there. */
static void gpu_add(struct machine *machine, const json_t *row, struct gq_access_query query)
{
	struct gq_uuid uuid = { 0 };
	struct gq_gpu_rules rules;
	struct gq_access access;

	gq_uuid_parse(field_text(row, "uuid") ?: "", &uuid);
	query.uuid = &uuid;
	query.index = (int)field_number(row, "index");
	if (!gq_gpu_bit(query.index))
		return;
	rules = gq_gpu_rules_of(query.policy, query.index, &uuid);
	access = gq_access_of(&query);

	machine->plan.gpu_count = query.index + 1;
	machine->plan.gpus[query.index] = (struct gq_plan_gpu){
		.usable = true,
		.owned = rules.owner,
		.lend = rules.lend,
		.card_size = field_number(row, "card_size"),
		.capacity = field_number(row, "capacity"),
		.desktop = field_number(row, "desktop"),
	};
	machine->budget.max_on[query.index] = GQ_UNLIMITED;
	if (access.owns)
		machine->user.owns |= gq_gpu_bit(query.index);
	if (access.rule != GQ_ACCESS_NOT_ALLOWED)
		machine->user.allowed |= gq_gpu_bit(query.index);
}

static void budget_lower(struct machine *machine, const struct gq_quota *quota)
{
	struct gq_plan_budget *budget = &machine->budget;

	budget->max = min_u64(budget->max, quota->total.max);
	for (unsigned int i = 0; i < machine->plan.gpu_count; i++)
		budget->max_on[i] =
			min_u64(budget->max_on[i],
				gq_quota_on_gpu(quota, machine->plan.gpus[i].card_size).max);
}

static void machine_fill(struct machine *machine, const json_t *queue,
			 const struct gq_subject *subject, const struct gq_rights *rights)
{
	const struct gq_identity *identity = subject->identity;

	*machine = (struct machine){
		.plan = { .users = &machine->user,
			  .shares = &machine->share,
			  .user_count = 1,
			  .now = 1 },
		.user = { .budgets = machine->budgets,
			  .budget_count = 1,
			  .gpu_count = rights->gpu_count,
			  .weight = rights->weight },
		.budget.max = GQ_UNLIMITED,
		.budgets = { &machine->budget },
	};
	field_for_each(row, queue, "gpus")
		gpu_add(machine, row,
			(struct gq_access_query){ .policy = subject->policy,
						  .identity = identity,
						  .rights = rights });
	budget_lower(machine, &rights->user);
	for (size_t i = 0; i < identity->group_count; i++) {
		struct gq_quota quota = gq_quota_of_group(subject, &identity->groups[i]);

		budget_lower(machine, &quota);
	}
}

static bool job_never_fits(struct machine *machine, const json_t *row)
{
	struct gq_plan_input plan = machine->plan;
	struct gq_plan_job job = {
		.user = &machine->user,
		.size = field_number(row, "size"),
		.ppm = field_number(row, "ppm"),
		.count = field_number(row, "count"),
		.candidates = field_mask(row, "candidates"),
		.borrow = json_is_true(json_object_get(row, "borrow")),
	};

	plan.jobs = &job;
	plan.job_count = 1;
	gq_plan(&plan);
	return gq_outcome_is_never(job.outcome);
}

/* Checks all jobs of the user whose job is @first. Returns an exit status. */
static int user_check(const json_t *queue, const json_t *first, const struct gq_policy *policy,
		      json_t *rows)
{
	json_int_t uid = field_number(first, "uid");
	struct gq_identity identity;
	struct gq_subject subject = { policy, &identity, time(NULL) };
	struct gq_rights rights;
	struct machine machine;
	int ret = gq_identity_lookup(policy, uid, &identity);

	if (ret)
		return print_error(EXIT_FAILURE, "cannot look up %s: %s",
				   field_text(first, "user") ?: "?", strerror(-ret));
	gq_rights_of(&subject, &rights);
	machine_fill(&machine, queue, &subject, &rights);
	field_for_each(row, queue, "jobs")
		if (rights.mode == GQ_MODE_ENFORCE && field_number(row, "uid") == uid &&
		    job_never_fits(&machine, row))
			json_array_append_new(rows, json_pack("{sO sO sO}", "job",
							      json_object_get(row, "job"), "name",
							      json_object_get(row, "name"), "user",
							      json_object_get(row, "user")));
	gq_identity_release(&identity);
	return 0;
}

int dry_run_queue(const struct gq_site *site, const struct gq_policy *policy, json_t *rows)
{
	struct gq_error error;
	json_auto_t *queue = daemon_ask_verb(site, "queue", &error);
	const json_t *jobs = json_object_get(queue, "jobs");

	if (!queue)
		return print_error(EXIT_FAILURE, "%s", error.text);
	/* While NVML lists no GPU, the daemon turns nobody away. */
	if (!json_array_size(json_object_get(queue, "gpus")))
		return 0;
	rows_for_each(row, jobs)
		if (rows_find(jobs, "uid", field_number(row, "uid")) == row &&
		    user_check(queue, row, policy, rows))
			return EXIT_FAILURE;
	return 0;
}
