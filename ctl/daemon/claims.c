/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/claims.h"

#include "ctl/daemon/access.h"
#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"

#include "ctl/daemon/notify.h"
#include "ctl/daemon/reclaim.h"

/* A claim that is back within this is the same one, and needs no new warning. */
#define LAPSE_MS 2000

bool claims_stand(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];

	for (unsigned int i = gpus_list(gpus); i--;)
		if (*gpus[i]->claimant)
			return true;
	return false;
}

void claims_enforce(struct process *process)
{
	struct gq_client *client = &process->client;
	const struct user *user = process->user;

	for (unsigned int i = 0; client->page && i < client->device_count; i++) {
		struct gq_holding *holding = &client->holdings[i];
		bool claimed = user->rights.mode != GQ_MODE_OFF &&
			       user->claimed & gq_gpu_bit(gpu_of(holding)->index);

		if (claimed && !holding->claimed) {
			gq_client_drain(client, i);
			holding->ceiling = process_peak(process, i);
		}
		holding->claimed = claimed;
	}
}

static bool is_heard(const struct job *job)
{
	while (job && !job->listener)
		job = job->parent;
	return job;
}

/* A job's "run" speaks for all of its processes. */
static void borrower_tell(struct user *user, const struct gpu *gpu, uint64_t borrowed)
{
	const struct gq_member *member;
	char news[GQ_NOTICE_SIZE];
	struct gq_text text = gq_text_on(news, sizeof(news));
	struct job *job;

	gq_text_add(&text, "GPU %d is claimed by %s, and you are borrowing %s of it\n", gpu->index,
		    gpu->claimant, gq_size_human(borrowed).str);
	log_line("%s claims GPU %d, of which %s borrows %s", gpu->claimant, gpu->index, user->name,
		 gq_size_human(borrowed).str);
	gq_text_add(&text,
		    "  until it has room, nothing of yours can start or grow past its peak there");
	if (access_rules(gpu).terminate)
		gq_text_add(&text, "\n  after %s, your newest work there may be ended; save it",
			    gq_time_exact(gq_policy_grace_ms(config_policy())).str);

	notify("claimed", user, NULL, gpu->index, news);
	list_for_each(member, &user->account.members, node) {
		struct process *process = process_of_member(member);

		if (gq_client_current(member->client, &gpu->books) && !is_heard(process->job))
			process_tell(process, news);
	}
	list_for_each(job, &jobs, node)
		if (job_person(job) == user && job->state == JOB_RUNNING &&
		    (job_gpus(job) & gq_gpu_bit(gpu->index) ||
		     gq_account_current(&job->account, &gpu->books)))
			job_tell(job, news, true);
}

/* The time of grace runs from the warning that names it, so a change of the rules starts it anew.
 */
static void tenant_act(const struct scene *scene, const struct gq_tenant *tenant, struct user *user)
{
	bool changed = user->claimed != tenant->claimed;

	user->claimed = tenant->claimed;
	for (int i = 0; i < (int)scene->plan.card_count; i++) {
		struct warning *warning = &user->warnings[i];
		int64_t grace_ms;

		if (!(tenant->claimed & gq_gpu_bit(i)) || tenant->exempt ||
		    !gq_tenant_borrowed(tenant, i))
			continue;
		grace_ms = access_rules(scene->gpus[i]).terminate ?
				   gq_policy_grace_ms(config_policy()) :
				   -1;
		if (!warning->at || warning->grace_ms != grace_ms ||
		    gq_now_ms() - warning->true_at > LAPSE_MS) {
			*warning = (struct warning){ .at = gq_now_ms(), .grace_ms = grace_ms };
			borrower_tell(user, scene->gpus[i], gq_tenant_borrowed(tenant, i));
		}
		warning->true_at = gq_now_ms();
	}
	if (changed)
		processes_enforce(user);
}

void claims_act(const struct scene *scene)
{
	struct gpu *gpus[GQ_GPUS_MAX];

	for (unsigned int i = gpus_list(gpus); i--;)
		gpus[i]->claimant[0] = '\0';
	for (unsigned int i = 0; i < scene->plan.card_count; i++) {
		const struct gq_ticket *ticket = scene->plan.cards[i].claimant;

		if (ticket)
			gq_format(scene->gpus[i]->claimant, sizeof(scene->gpus[i]->claimant),
				  "job %s of %s", scene_job(scene, ticket)->name,
				  job_person(scene_job(scene, ticket))->name);
	}
	for (size_t i = 0; i < scene->plan.tenant_count; i++)
		tenant_act(scene, &scene->plan.tenants[i], scene->users[i]);
	for (size_t i = 0; i < scene->plan.ticket_count; i++)
		if (scene->plan.tickets[i].claim)
			reclaim(scene, &scene->plan.tickets[i]);
}
