/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/gpu_access.h"

#include "core/os/task.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/desktop.h"
#include "ctl/daemon/state/gpu_health.h"

struct gq_gpu_rules gpu_access_rules(const struct gpu *gpu)
{
	return gq_gpu_rules_of(gpu_is_instance(gpu) ? NULL : policy_current(), gpu->index,
			       &gpu->uuid);
}

struct gq_access gpu_access_of(const struct user *user, const struct gpu *gpu, gq_gpu_mask in_use)
{
	struct gq_subject subject = policy_subject(&user->identity);

	return gpu_access_for(gpu, &subject, &user->rights, in_use);
}

void gpu_access_print_owner(const struct gpu *gpu, struct gq_text *text)
{
	struct gq_gpu_rules rules = gpu_access_rules(gpu);

	gq_text_add(text, "GPU %d %s ", gpu->index, rules.lend ? "is lent by" : "belongs to");
	gq_setting_print(GQ_KEY_OWNER, rules.owner, text);
	gq_text_add(text, rules.lend ? " only to programs that name it" : ", and is not lent");
}

struct none_open gpu_access_none_open(const struct gq_identity *identity)
{
	struct gq_subject subject = policy_subject(identity);
	struct gq_text text = GQ_TEXT(2 * sizeof(struct none_open));
	struct gpu *gpus[GQ_GPUS_MAX];
	unsigned int count = gpus_list(gpus);
	struct none_open none = { "" };
	struct gq_rights rights;

	gq_rights_of(&subject, &rights);
	for (unsigned int i = 0; i < count; i++) {
		struct gq_access access = gpu_access_for(gpus[i], &subject, &rights, 0);
		enum gpu_health health = gpu_health_for(gpus[i], NULL);
		bool enforced = rights.mode == GQ_MODE_ENFORCE;

		if (enforced && access.rule == GQ_ACCESS_NOT_ALLOWED)
			continue;
		gq_text_add(&text, "%s", text.len ? "; " : "");
		if (gpu_health_is_out_of_service(health))
			gpu_health_print(gpus[i], health, &text);
		else if (enforced && access.guest)
			gpu_access_print_owner(gpus[i], &text);
		else
			return none;
	}
	if (!text.len && gpus_inventory()->count && rights.gpus.open) {
		gq_text_add(&text, "the last GPU is %u, and allowed_gpus is ",
			    gpus_inventory()->count - 1);
		gq_gpu_set_print(&rights.gpus, &text);
	}
	gq_text_shorten(none.str, text.buf, sizeof(none.str));
	return none;
}

static uint32_t barred_word(const struct process *process, unsigned int device)
{
	struct gq_access access =
		gpu_access_of(process->user, gpu_of(&process->ledger.usages[device]), 0);

	return process->ledger.usages[device].only_kept ? 0 : gpu_barred_word(&access);
}

bool gpu_access_works_on(const struct process *process, const struct gpu *gpu)
{
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (gpu_of(&process->ledger.usages[i]) == gpu)
			return !usage_is_desktop(process, i);
	return false;
}

/*
 * Whether @process or an ancestor works on @gpu already. A trainer would die if the workers that it
 * starts for each epoch were refused, and they keep the GPU busy no longer than it does itself.
 */
static bool is_running_work(const struct process *process, const struct gpu *gpu)
{
	pid_t pid = process->task.pid;
	struct gq_task stat;

	if (gpu_access_works_on(process, gpu))
		return true;
	for (int depth = 0; depth < GQ_ANCESTORS_MAX && !gq_task_stat(pid, &stat); depth++) {
		const struct process *ancestor = process_find(pid, stat.start);

		if (ancestor && ancestor->user == process->user &&
		    gpu_access_works_on(ancestor, gpu))
			return true;
		pid = stat.parent;
	}
	return false;
}

bool gpu_access_is_barred(const struct process *process, unsigned int device)
{
	return barred_word(process, device);
}

gq_gpu_mask gpu_access_in_use(const struct user *user, bool with_stock)
{
	const struct job *job;
	const struct gq_member *member;
	gq_gpu_mask mask = 0;

	list_for_each(member, &user->account.members, node) {
		const struct process *process = process_of_member(member);

		for (unsigned int i = 0; i < process->ledger.device_count; i++) {
			const struct gq_gpu_usage *usage = &process->ledger.usages[i];

			if ((with_stock && usage->issued) || !usage_is_desktop(process, i))
				mask |= gq_gpu_bit(gpu_of(usage)->index);
		}
	}
	list_for_each(job, &jobs, node)
		if (job_person(job) == user)
			mask |= job_gpus_occupied(job);
	return mask;
}

gq_gpu_mask gpu_access_in_use_for(const struct process *asker)
{
	struct user *user = asker->user;

	if (!asker->ledger.round || user->in_use_round != asker->ledger.round)
		user->in_use = gpu_access_in_use(user, false);
	user->in_use_round = asker->ledger.round;
	return user->in_use;
}

/*
 * Returns the GPUs that @user is on. If these and @more are too many, stock may be all that the
 * user has on some of them, so the stock is taken back first.
 */
static gq_gpu_mask in_use_after_drain(struct user *user, gq_gpu_mask more)
{
	gq_gpu_mask in_use = gpu_access_in_use(user, true);

	/* The user may be about to take another GPU, which the rest of the round must see. */
	user->in_use_round = 0;
	if (gq_gpu_mask_count(in_use | more) <= user->rights.gpu_count)
		return in_use;
	gq_account_drain(&user->account);
	return gpu_access_in_use(user, true);
}

enum gpu_access gpu_access_check(struct process *process, unsigned int device)
{
	const struct gq_gpu_usage *usage = &process->ledger.usages[device];
	const struct gpu *gpu = gpu_of(usage);
	uint32_t bar = barred_word(process, device);
	struct user *user = process->user;
	gq_gpu_mask in_use;

	if (gpu_closed_by(gpu) && !is_running_work(process, gpu))
		return GPU_ACCESS_CLOSED;
	if (bar)
		return bar & GQ_BARRED_BY_OWNER ? GPU_ACCESS_OWNED : GPU_ACCESS_BARRED;
	if (usage->claimed && !usage->ceiling)
		return GPU_ACCESS_CLAIMED;
	/* Finding the GPUs in use visits all of the user's processes, so we skip it if we can. */
	if (user->rights.gpu_count == GQ_UNLIMITED)
		return GPU_ACCESS_OPEN;
	/* What the round has found is enough, except to let the user onto one more GPU. */
	in_use = process->ledger.round ? gpu_access_in_use_for(process) : 0;
	if (!(in_use & gq_gpu_bit(gpu->index)) &&
	    gq_gpu_mask_count(in_use) < user->rights.gpu_count)
		in_use = in_use_after_drain(user, gq_gpu_bit(gpu->index));
	if (gpu_access_of(user, gpu, in_use).rule == GQ_ACCESS_TOO_MANY)
		return GPU_ACCESS_TOO_MANY;
	return GPU_ACCESS_OPEN;
}

void gpu_access_enforce(struct process *process)
{
	struct gq_process *ledger = &process->ledger;

	for (unsigned int i = 0; ledger->page && i < ledger->device_count; i++) {
		const struct gq_setting *closed = gpu_closed_by(gpu_of(&ledger->usages[i]));
		uint32_t bar = barred_word(process, i);

		if (bar)
			gq_process_drain(ledger, i);
		gq_page_barred_set(&ledger->page->devices[i], ledger->unenforced ? 0 : bar);
		gq_poke(ledger->page->devices[i].closed, closed ? closed->line : 0);
	}
	/* The count of GPUs concerns the whole user, so only their first process checks it. */
	if (process->user->rights.gpu_count != GQ_UNLIMITED &&
	    process_of_member(container_of(process->user->account.members.next, struct gq_member,
					   node)) == process)
		in_use_after_drain(process->user, 0);
}
