/* SPDX-License-Identifier: MIT */
#include "shim/books.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "shim/devices.h"

static struct {
	pthread_mutex_t lock;
	struct gq_table tables[2]; /* by device pointer, and by handle */
	struct gq_page *page;      /* the daemon's, or @private_page */
	uint64_t serial;
	uint64_t held_total;
	struct figures {
		uint64_t held;               /* charged, and known to be allocated */
		uint64_t charged;            /* that, and what is on its way in or out */
		uint64_t low, high, unsized; /* as in the page */
	} on[GQ_DEVICES_MAX];
	struct gq_page private_page;
} books;

static struct gq_table *table_of(unsigned int kind)
{
	return &books.tables[!!(kind & GQ_BY_HANDLE)];
}

/* Here and below, @delta may be negative. */
static void charge_add(struct gq_allocation *charge, uint64_t delta)
{
	struct figures *on = &books.on[charge->device];

	charge->bytes += delta;
	if (charge->kind & GQ_CHARGED)
		on->charged += delta;
	if (charge->kind & GQ_IN_HIGH) {
		gq_high_set(&books.page->devices[charge->device], on->high, on->high + delta);
		on->high += delta;
	}
}

static bool charge_add_stock(struct gq_allocation *charge, uint64_t bytes)
{
	if (charge->kind & GQ_CHARGED &&
	    !gq_stock_take(&books.page->devices[charge->device], bytes))
		return false;
	charge_add(charge, bytes);
	return true;
}

static void charge_return(struct gq_allocation *charge, uint64_t bytes)
{
	charge_add(charge, -bytes);
	if (charge->kind & GQ_CHARGED)
		gq_stock_add(&books.page->devices[charge->device], bytes);
}

static void charge_end(struct gq_allocation *charge)
{
	charge_return(charge, charge->bytes);
	gq_table_unreserve(table_of(charge->kind));
}

static void unsized_add(unsigned int device, uint64_t delta, bool unseen_growth)
{
	struct gq_page_device *shared = &books.page->devices[device];

	if (unseen_growth)
		gq_poke(shared->high_mark, UINT64_MAX);
	books.on[device].unsized += delta;
	atomic_store_explicit(&shared->unsized, books.on[device].unsized, memory_order_release);
}

static void unsized_end(struct gq_allocation *charge, bool unseen_growth)
{
	if (likely(!(charge->kind & GQ_UNSIZED)))
		return;
	charge->kind &= ~GQ_UNSIZED;
	unsized_add(charge->device, -1, unseen_growth);
}

static void held_add(const struct gq_allocation *charge, uint64_t delta)
{
	struct figures *on = &books.on[charge->device];

	if (charge->kind & GQ_IN_LOW) {
		gq_low_set(&books.page->devices[charge->device], on->low, on->low + delta);
		on->low += delta;
	}
	if (charge->kind & GQ_CHARGED) {
		on->held += delta;
		books.held_total += delta;
		gq_poke(books.page->held, books.held_total);
	}
}

static void peaks_update(unsigned int device)
{
	struct gq_page_device *shared = &books.page->devices[device];
	uint64_t level = books.on[device].held + gq_peek(shared->overhead);

	if (level > gq_peek(shared->peak))
		gq_poke(shared->peak, level);
	if (books.on[device].held > gq_peek(shared->summit))
		gq_poke(shared->summit, books.on[device].held);
	/* If the daemon clears the crest just now, it reads @held afterwards and loses nothing. */
	if (books.held_total > gq_peek(books.page->crest))
		gq_poke(books.page->crest, books.held_total);
}

static void entry_put(const struct gq_allocation *charge)
{
	struct gq_allocation *place = gq_table_place(table_of(charge->kind), charge->address);

	/* The driver has handed the address out again, so what was there has ended. */
	if (unlikely(place->address)) {
		held_add(place, -place->bytes);
		charge_end(place);
	}
	*place = *charge;
	held_add(charge, charge->bytes);
}

static void entry_take(struct gq_allocation *place, struct gq_allocation *charge)
{
	*charge = *place;
	gq_table_remove(table_of(charge->kind), place);
	held_add(charge, -charge->bytes);
}

int gq_books_begin(struct gq_allocation *charge, uint64_t bytes)
{
	int ret;

	pthread_mutex_lock(&books.lock);
	ret = gq_table_reserve(table_of(charge->kind));
	if (!ret && charge->kind & GQ_UNSIZED)
		unsized_add(charge->device, 1, false);
	if (!ret && !charge_add_stock(charge, bytes))
		ret = -EAGAIN;
	pthread_mutex_unlock(&books.lock);
	return ret;
}

bool gq_books_extend(struct gq_allocation *charge, uint64_t bytes)
{
	bool taken;

	pthread_mutex_lock(&books.lock);
	taken = charge_add_stock(charge, bytes);
	pthread_mutex_unlock(&books.lock);
	return taken;
}

void gq_books_grant(struct gq_allocation *charge, uint64_t bytes)
{
	pthread_mutex_lock(&books.lock);
	charge_add(charge, bytes);
	/* Nobody drains the private page, and what is freed into it would pile up for ever. */
	if (books.page == &books.private_page)
		gq_stock_empty(&books.page->devices[charge->device]);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_shrink(struct gq_allocation *charge, uint64_t bytes)
{
	pthread_mutex_lock(&books.lock);
	charge_return(charge, charge->bytes - bytes);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_commit(struct gq_allocation *charge, uint64_t address)
{
	struct gq_page_device *shared;

	pthread_mutex_lock(&books.lock);
	charge->address = address;
	charge->serial = books.serial++;
	unsized_end(charge, false);
	entry_put(charge);

	shared = &books.page->devices[charge->device];
	gq_poke(shared->allocations, gq_peek(shared->allocations) + 1);
	peaks_update(charge->device);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_cancel(struct gq_allocation *charge)
{
	pthread_mutex_lock(&books.lock);
	unsized_end(charge, true);
	charge_end(charge);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_hold(const struct gq_allocation *charge, int64_t delta)
{
	pthread_mutex_lock(&books.lock);
	held_add(charge, delta);
	peaks_update(charge->device);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_unsized_begin(unsigned int device)
{
	pthread_mutex_lock(&books.lock);
	unsized_add(device, 1, false);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_unsized_end(unsigned int device, bool unseen_growth)
{
	pthread_mutex_lock(&books.lock);
	unsized_add(device, -1, unseen_growth);
	pthread_mutex_unlock(&books.lock);
}

bool gq_books_detach(unsigned int kind, uint64_t address, struct gq_allocation *charge)
{
	struct gq_table *table = table_of(kind);
	struct gq_allocation *place;
	bool known;

	pthread_mutex_lock(&books.lock);
	place = table->size ? gq_table_place(table, address) : NULL;
	known = place && place->address;
	if (known)
		entry_take(place, charge);
	pthread_mutex_unlock(&books.lock);
	return known;
}

void gq_books_reattach(const struct gq_allocation *charge)
{
	pthread_mutex_lock(&books.lock);
	entry_put(charge);
	pthread_mutex_unlock(&books.lock);
}

uint64_t gq_books_serial(void)
{
	uint64_t serial;

	pthread_mutex_lock(&books.lock);
	serial = books.serial;
	pthread_mutex_unlock(&books.lock);
	return serial;
}

uint64_t gq_books_sweep(unsigned int kind,
			bool (*ended)(const struct gq_allocation *allocation, const void *arg),
			const void *arg)
{
	uint64_t bytes = 0;

	pthread_mutex_lock(&books.lock);
	for (struct gq_table *table = books.tables; table < books.tables + 2; table++) {
		for (size_t i = 0; i < table->size; i++) {
			struct gq_allocation *place = &table->places[i], charge;

			while (place->address && place->kind & kind && ended(place, arg)) {
				entry_take(place, &charge);
				bytes += charge.bytes;
				charge_end(&charge);
			}
		}
	}
	pthread_mutex_unlock(&books.lock);
	return bytes;
}

static void charged_copy(uint64_t charged[GQ_DEVICES_MAX])
{
	for (int i = 0; i < GQ_DEVICES_MAX; i++)
		charged[i] = books.on[i].charged;
}

void gq_books_read(uint64_t charged[GQ_DEVICES_MAX])
{
	pthread_mutex_lock(&books.lock);
	charged_copy(charged);
	pthread_mutex_unlock(&books.lock);
}

static void page_switch(struct gq_page *page, uint64_t word)
{
	struct gq_page *old = books.page;

	for (unsigned int i = 0; i < gq_devices.count; i++) {
		gq_poke(page->devices[i].stock, word);
		gq_poke(page->devices[i].low, books.on[i].low);
		gq_poke(page->devices[i].high, books.on[i].high);
		gq_poke(page->devices[i].unsized, books.on[i].unsized);
		gq_poke(page->devices[i].peak, gq_peek(old->devices[i].peak));
		gq_poke(page->devices[i].allocations, gq_peek(old->devices[i].allocations));
	}
	gq_poke(page->held, books.held_total);
	gq_poke(page->crest, books.held_total);

	books.page = page;
	if (old != &books.private_page)
		munmap(old, GQ_PAGE_SIZE);
}

void gq_books_share(struct gq_page *page, uint64_t charged[GQ_DEVICES_MAX])
{
	pthread_mutex_lock(&books.lock);
	page_switch(page, GQ_STOCK_CLOSED);
	charged_copy(charged);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_unshare(bool reuse)
{
	pthread_mutex_lock(&books.lock);
	page_switch(&books.private_page, reuse ? 0 : GQ_STOCK_CLOSED);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_reset(void)
{
	/* A parent's table is left where it is: one of its threads may have been resizing it. */
	memset(&books, 0, sizeof(books));
	pthread_mutex_init(&books.lock, NULL);
	books.page = &books.private_page;
}
