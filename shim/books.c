/* SPDX-License-Identifier: MIT */
#include "shim/books.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

static struct {
	pthread_mutex_t lock;
	struct gq_table table;
	struct gq_page *page; /* the daemon's, or @private_page */
	uint64_t serial;
	uint64_t held_total;
	uint64_t held[GQ_DEVICES_MAX];    /* in the table */
	uint64_t charged[GQ_DEVICES_MAX]; /* in the table or in a charge */
	struct gq_page private_page;
} books;

static void charge_add(struct gq_allocation *charge, uint64_t bytes)
{
	books.charged[charge->device] += bytes;
	charge->bytes += bytes;
}

static bool charge_add_stock(struct gq_allocation *charge, uint64_t bytes)
{
	if (!gq_stock_take(&books.page->devices[charge->device], bytes))
		return false;
	charge_add(charge, bytes);
	return true;
}

static void uncharge(unsigned int device, uint64_t bytes)
{
	books.charged[device] -= bytes;
	gq_stock_add(&books.page->devices[device], bytes);
}

static void charge_end(const struct gq_allocation *charge)
{
	uncharge(charge->device, charge->bytes);
	gq_table_unreserve(&books.table);
}

/* @delta may be negative. */
static void held_add(unsigned int device, uint64_t delta)
{
	books.held[device] += delta;
	books.held_total += delta;
	gq_poke(books.page->held, books.held_total);
}

static void entry_put(const struct gq_allocation *charge)
{
	struct gq_allocation *place = gq_table_place(&books.table, charge->address);

	/* The driver has handed the address out again, so what was there has ended. */
	if (unlikely(place->address)) {
		held_add(place->device, -place->bytes);
		charge_end(place);
	}
	*place = *charge;
	held_add(charge->device, charge->bytes);
}

static void entry_take(struct gq_allocation *place, struct gq_allocation *charge)
{
	*charge = *place;
	gq_table_remove(&books.table, place);
	held_add(charge->device, -charge->bytes);
}

int gq_books_begin(struct gq_allocation *charge, uint64_t bytes)
{
	int ret;

	pthread_mutex_lock(&books.lock);
	ret = gq_table_reserve(&books.table);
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
	uncharge(charge->device, charge->bytes - bytes);
	charge->bytes = bytes;
	pthread_mutex_unlock(&books.lock);
}

void gq_books_commit(struct gq_allocation *charge, uint64_t address)
{
	struct gq_page_device *device;

	pthread_mutex_lock(&books.lock);
	charge->address = address;
	charge->serial = books.serial++;
	entry_put(charge);

	device = &books.page->devices[charge->device];
	gq_poke(device->allocations, gq_peek(device->allocations) + 1);
	if (books.held[charge->device] > gq_peek(device->peak))
		gq_poke(device->peak, books.held[charge->device]);
	/* If the daemon clears the crest just now, it reads @held afterwards and loses nothing. */
	if (books.held_total > gq_peek(books.page->crest))
		gq_poke(books.page->crest, books.held_total);
	pthread_mutex_unlock(&books.lock);
}

void gq_books_cancel(const struct gq_allocation *charge)
{
	pthread_mutex_lock(&books.lock);
	charge_end(charge);
	pthread_mutex_unlock(&books.lock);
}

bool gq_books_detach(uint64_t address, struct gq_allocation *charge)
{
	struct gq_allocation *place;
	bool known;

	pthread_mutex_lock(&books.lock);
	place = books.table.size ? gq_table_place(&books.table, address) : NULL;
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

void gq_books_sweep(bool (*ended)(const struct gq_allocation *allocation, const void *arg),
		    const void *arg)
{
	pthread_mutex_lock(&books.lock);
	for (size_t i = 0; i < books.table.size; i++) {
		struct gq_allocation *place = &books.table.places[i], charge;

		while (place->address && ended(place, arg)) {
			entry_take(place, &charge);
			charge_end(&charge);
		}
	}
	pthread_mutex_unlock(&books.lock);
}

void gq_books_read(uint64_t charged[GQ_DEVICES_MAX])
{
	pthread_mutex_lock(&books.lock);
	memcpy(charged, books.charged, sizeof(books.charged));
	pthread_mutex_unlock(&books.lock);
}

static void page_switch(struct gq_page *page, uint64_t word)
{
	struct gq_page *old = books.page;

	for (int i = 0; i < GQ_DEVICES_MAX; i++) {
		gq_poke(page->devices[i].stock, word);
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
	memcpy(charged, books.charged, sizeof(books.charged));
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
