/* SPDX-License-Identifier: MIT */
/*
 * A *booking* reserves memory for one job: some bytes on each of some GPUs. They are also the
 * job's limit on that GPU.
 *
 * A booking is linked to the accounts that must leave room for it: the user's, those of the user's
 * groups, and the machine's. In these accounts, the part that the job has not used yet counts as
 * used, for every process except the job's own.
 *
 * No sums of bookings are stored. When the job allocates, bytes move from "unused" to "issued". The
 * limits of other processes see only the total of the two, which stays the same.
 */
#pragma once

#include "core/ledger/account.h"

/* A link ties one booking to one account, as a member ties a process to it. */
struct gq_booking_link {
	struct list node;
	const struct gq_booking *booking;
	const struct gq_account *account;
};

struct gq_booking {
	const struct gq_account *job;
	uint64_t bytes; /* the largest of @bytes_on */
	uint64_t bytes_on[GQ_DEVICES_MAX];
	const struct gq_gpu *gpus[GQ_DEVICES_MAX];
	unsigned int gpu_count;
	bool given_back; /* it has no links and reserves nothing for now, but still limits its job
			  */
	struct gq_booking_link *links;
	size_t link_count;
};

/* Adds @bytes on @gpu to @booking, which has fewer than GQ_DEVICES_MAX GPUs and no links. */
void gq_booking_add(struct gq_booking *booking, const struct gq_gpu *gpu, uint64_t bytes);

/* Returns the size of @booking on @gpu, or on GQ_ALL_GPUS, even if it has been given back. */
uint64_t gq_booking_bytes(const struct gq_booking *booking, const struct gq_gpu *gpu);

/* Returns the limit of @account on @gpu, or on GQ_ALL_GPUS, as it applies to @process. */
struct gq_limit gq_account_limit(const struct gq_account *account, const struct gq_process *process,
				 const struct gq_gpu *gpu);

/**
 * gq_booking_set_accounts() - link @booking to @accounts, in place of its old accounts
 *
 * No limit is checked, so the caller must then call gq_process_enforce() on the members of
 * @accounts. Returns 0, or -ENOMEM with nothing changed.
 */
int gq_booking_set_accounts(struct gq_booking *booking, struct gq_account *const *accounts,
			    size_t count);

/* Unlinks @booking from all accounts. */
void gq_booking_release(struct gq_booking *booking);

/*
 * Returns how much of @booking on @gpu the job has not used, as counted by @measure. With
 * GQ_ALL_GPUS, memory that the job has on GPUs that it did not book also counts as used.
 */
uint64_t gq_booking_unused(const struct gq_booking *booking, const struct gq_gpu *gpu,
			   gq_measure_fn *measure);

/* Returns the sum of gq_booking_unused() over the bookings that are linked to @account. */
uint64_t gq_account_unused(const struct gq_account *account, const struct gq_gpu *gpu,
			   gq_measure_fn *measure);

/* Whether @account has a booking on @gpu, used or not, other than @own. @own may be NULL. */
bool gq_account_is_booked(const struct gq_account *account, const struct gq_gpu *gpu,
			  const struct gq_booking *own);

/* Whether @booking, which may be NULL, is linked to @account. */
bool gq_account_has_booking(const struct gq_account *account, const struct gq_booking *booking);
