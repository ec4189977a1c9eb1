/* SPDX-License-Identifier: MIT */
/*
 * The ledger: how much GPU memory each process has, and whether it may have more.
 *
 * Each process is charged to a list of *accounts*: its own, its jobs', its user's, those of the
 * user's groups that have a limit, and the machine's. A request must fit all of them, or it changes
 * none.
 *
 * Accounts count *issued* bytes, which the daemon has given out. These include *stock*: bytes that
 * a process has not allocated yet, and may allocate without asking. The stock on each device is
 * kept in one *word* of the process's shared page, from which the process can take only while the
 * word is open. To *drain* an account is to close the words of all its members and take their stock
 * back. account.h defines the structs, and core/protocol/page.h the words.
 *
 * Two things are always true:
 *
 * - The figures of an account are the sums of its members' figures.
 * - A word is open only while all accounts of its process are within their limits, or what it
 *   has been issued is within what it keeps of a grant; see struct gq_member.
 *
 * One thread owns the ledger. Only the pages can change while that thread works.
 */
#pragma once

#include "core/ledger/room.h"

/* A result of gq_process_charge(): the request broke a limit, but the process is unenforced. */
#define GQ_WAIVED 1

/* A new process has no devices and no accounts. */
void gq_process_init(struct gq_process *process);

/**
 * gq_process_set_accounts() - charge @process to itself and to @accounts, in place of the old ones
 *
 * The memory of the process moves to the new accounts, and no limit is checked. Returns 0, or
 * -ENOMEM with nothing changed.
 */
int gq_process_set_accounts(struct gq_process *process, struct gq_account *const *accounts,
			    size_t count);

/**
 * gq_process_set_usages() - replace the devices, figures and page of @process
 * @usages: their sum must be at most GQ_PROCESS_BYTES_MAX
 *
 * No limit is checked.
 */
void gq_process_set_usages(struct gq_process *process, const struct gq_gpu_usage *usages,
			   unsigned int count, struct gq_page *page);

/* Adds a device on which @process has nothing yet. It must have fewer than GQ_DEVICES_MAX. */
void gq_process_add_usage(struct gq_process *process, const struct gq_gpu *gpu);

/* Takes @process out of all accounts. */
void gq_process_release(struct gq_process *process);

/*
 * Drains each account of @process that is over a limit, and writes the limits to the page. Call
 * this after any change that was made without checking the limits.
 */
void gq_process_enforce(struct gq_process *process);

/* Returns the most that the limits let @process hold on @device, if it holds nothing elsewhere. */
uint64_t gq_process_max(const struct gq_process *process, unsigned int device);

/* Takes back the stock of all members of @account, and leaves their words closed. */
void gq_account_drain(struct gq_account *account);

/* Takes back the stock of @process on @device, and leaves that word closed. */
void gq_process_drain(struct gq_process *process, unsigned int device);

/**
 * gq_process_charge() - issue @bytes on @device, and put a batch of stock in the word
 *
 * Stock that is in the way is drained first, so it never causes a refusal. Returns one of:
 *
 * - 0, if the bytes were issued;
 * - GQ_WAIVED, if they were issued although the limit in @room would refuse an enforced process;
 * - -EDQUOT, with the limit that refused in @room;
 * - -EOVERFLOW, if no limit refuses but the process would exceed GQ_PROCESS_BYTES_MAX.
 */
int gq_process_charge(struct gq_process *process, unsigned int device, uint64_t bytes,
		      struct gq_room *room);

/*
 * Charges @bytes of overhead in advance, as for a context that is about to be created. It returns
 * what gq_process_charge() does, but issues no stock.
 */
int gq_process_charge_overhead(struct gq_process *process, unsigned int device, uint64_t bytes,
			       struct gq_room *room);

/*
 * Charges @bytes that the process holds already. No limit is checked, so call gq_process_enforce()
 * afterwards. Returns 0 or -EOVERFLOW.
 */
int gq_process_force(struct gq_process *process, unsigned int device, uint64_t bytes);

/*
 * Sets the overhead on @device to a measured value, which is cut to fit GQ_PROCESS_BYTES_MAX. No
 * limit is checked, so call gq_process_enforce() afterwards.
 */
void gq_process_set_overhead(struct gq_process *process, unsigned int device, uint64_t bytes);
