/* SPDX-License-Identifier: MIT */
#include "core/ledger/booking.h"

#include <errno.h>
#include <stdlib.h>

void gq_booking_add(struct gq_booking *booking, const struct gq_gpu *gpu, uint64_t bytes)
{
	booking->gpus[booking->gpu_count] = gpu;
	booking->bytes_on[booking->gpu_count++] = bytes;
	booking->bytes = max_u64(booking->bytes, bytes);
}

uint64_t gq_booking_bytes(const struct gq_booking *booking, const struct gq_gpu *gpu)
{
	uint64_t bytes = 0;

	for (unsigned int i = 0; i < booking->gpu_count; i++)
		if (!gpu || booking->gpus[i] == gpu)
			bytes = add_ceil(bytes, booking->bytes_on[i]);
	return bytes;
}

struct gq_limit gq_account_limit(const struct gq_account *account, const struct gq_process *process,
				 const struct gq_gpu *gpu)
{
	struct gq_limit limit = gq_quota_on(&account->quota, gpu);

	if (gpu && process->booking && process->booking->job == account)
		limit.max =
			min_u64(limit.max, gq_booking_bytes(process->booking, gpu) ?: limit.max);
	return limit;
}

void gq_booking_release(struct gq_booking *booking)
{
	for (size_t i = 0; i < booking->link_count; i++)
		list_del(&booking->links[i].node);
	free(booking->links);
	booking->links = NULL;
	booking->link_count = 0;
}

int gq_booking_set_accounts(struct gq_booking *booking, struct gq_account *const *accounts,
			    size_t count)
{
	struct gq_booking_link *links = calloc(count + 1, sizeof(*links));

	if (!links)
		return -ENOMEM;
	gq_booking_release(booking);
	for (size_t i = 0; i < count; i++) {
		links[i] = (struct gq_booking_link){ .booking = booking, .account = accounts[i] };
		list_add(&accounts[i]->booking_links, &links[i].node);
	}
	booking->links = links;
	booking->link_count = count;
	return 0;
}

uint64_t gq_booking_unused(const struct gq_booking *booking, const struct gq_gpu *gpu,
			   gq_measure_fn *measure)
{
	uint64_t booked = booking->given_back ? 0 : gq_booking_bytes(booking, gpu);

	return booked ? sub_floor(booked, measure(booking->job, gpu)) : 0;
}

uint64_t gq_account_unused(const struct gq_account *account, const struct gq_gpu *gpu,
			   gq_measure_fn *measure)
{
	const struct gq_booking_link *link;
	uint64_t sum = 0;

	list_for_each(link, &account->booking_links, node)
		sum += gq_booking_unused(link->booking, gpu, measure);
	return sum;
}

bool gq_account_is_booked(const struct gq_account *account, const struct gq_gpu *gpu,
			  const struct gq_booking *own)
{
	const struct gq_booking_link *link;

	list_for_each(link, &account->booking_links, node)
		for (unsigned int i = 0; link->booking != own && i < link->booking->gpu_count; i++)
			if (link->booking->gpus[i] == gpu)
				return true;
	return false;
}

bool gq_account_has_booking(const struct gq_account *account, const struct gq_booking *booking)
{
	for (size_t i = 0; booking && i < booking->link_count; i++)
		if (booking->links[i].account == account)
			return true;
	return false;
}
