/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/access.h"

bool access_is_barred(const struct process *process, unsigned int device)
{
	const struct gpu *gpu = gpu_of(&process->client.holdings[device]);

	return !gpu_is_instance(gpu) &&
	       !gq_gpu_set_has(&process->user->rights.gpus, gpu->index, &gpu->uuid);
}

gq_gpu_mask access_in_use(const struct user *user)
{
	const struct gq_member *member;
	gq_gpu_mask mask = 0;

	list_for_each(member, &user->account.members, node) {
		const struct process *process = process_of_member(member);

		for (unsigned int i = 0; i < process->client.device_count; i++) {
			const struct gq_holding *holding = &process->client.holdings[i];
			const struct gauge *gauge = &process->meter.on[i];

			if (holding->granted || holding->overhead || gauge->contexts ||
			    gauge->creating)
				mask |= gq_gpu_bit(gpu_of(holding)->index);
		}
	}
	return mask;
}

/* Whether @user would be within their count with @more too. It drains if that might help. */
static bool count_allows(struct user *user, gq_gpu_mask more)
{
	if (user->rights.gpu_count == GQ_UNLIMITED ||
	    gq_gpu_mask_count(access_in_use(user) | more) <= user->rights.gpu_count)
		return true;
	gq_account_drain(&user->account);
	return gq_gpu_mask_count(access_in_use(user) | more) <= user->rights.gpu_count;
}

enum access access_check(struct process *process, unsigned int device)
{
	gq_gpu_mask bit = gq_gpu_bit(gpu_of(&process->client.holdings[device])->index);

	if (access_is_barred(process, device))
		return ACCESS_BARRED;
	/* Who is on too many already, as after a change, may go on where they are. */
	if (count_allows(process->user, bit) || access_in_use(process->user) & bit)
		return ACCESS_OPEN;
	return ACCESS_TOO_MANY;
}

void access_enforce(struct process *process)
{
	struct gq_client *client = &process->client;

	for (unsigned int i = 0; client->page && i < client->device_count; i++) {
		bool barred = access_is_barred(process, i);

		if (barred)
			gq_client_drain(client, i);
		gq_poke(client->page->devices[i].barred,
			barred && !client->lenient ? process->user->rights.gpus_line : 0);
	}
	/* Once for each user. */
	if (process_of_member(container_of(process->user->account.members.next, struct gq_member,
					   node)) == process)
		count_allows(process->user, 0);
}
