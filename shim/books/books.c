/* SPDX-License-Identifier: MIT */
#include "shim/books/books.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "shim/driver/devices.h"
#include "shim/util/spinlock.h"

struct device_books {
	struct gq_page_device *shared; /* the device's part of the page */
	uint64_t held;                 /* allocated, and not yet known to be freed */
	uint64_t charged;              /* @held, plus the charges of calls that are under way */
	uint64_t low, high, unsized;   /* see struct gq_page_device */
};

static struct {
	struct gq_spinlock lock;
	struct gq_table tables[2]; /* by device pointer, and by handle */
	struct gq_page *page;      /* the daemon's, or @private_page */
	uint64_t serial;
	uint64_t held_total;
	struct device_books devices[GQ_DEVICES_MAX];
	struct gq_page private_page;
} books;

atomic_bool gq_books_in_use;

/*
 * Calls @step with @kind as its first argument, and passes a constant for the two commonest kinds.
 * So each step is written once, and the compiler makes copies of it that test no flags.
 */
#define BY_KIND(kind, usual, pooled, step, ...)                  \
	(likely((kind) == (usual)) ? step(usual, __VA_ARGS__) :  \
	 (kind) == (pooled)        ? step(pooled, __VA_ARGS__) : \
				     step(kind, __VA_ARGS__))

/* A pooled allocation is GQ_UNSIZED until the driver's call has returned. */
#define BEFORE_CALL(step, charge, ...) \
	BY_KIND((charge)->kind, GQ_PLAIN, GQ_POOLED | GQ_UNSIZED, step, charge, ##__VA_ARGS__)
#define AFTER_CALL(step, charge, ...) \
	BY_KIND((charge)->kind, GQ_PLAIN, GQ_POOLED, step, charge, ##__VA_ARGS__)

static ALWAYS_INLINE struct gq_table *table_of(unsigned int kind)
{
	return &books.tables[!!(kind & GQ_BY_HANDLE)];
}

static ALWAYS_INLINE struct device_books *device_of(const struct gq_allocation *charge)
{
	return &books.devices[charge->device];
}

/* In all the *_add() functions, @delta may be a negative number that was cast to unsigned. */
static ALWAYS_INLINE void charged_add(unsigned int kind, struct device_books *dev, uint64_t delta)
{
	uint64_t high = dev->high;

	if (kind & GQ_CHARGED)
		dev->charged += delta;
	if (kind & GQ_IN_HIGH) {
		dev->high = high + delta;
		gq_high_set(dev->shared, high, high + delta);
	}
}

static ALWAYS_INLINE bool charge_add_stock(unsigned int kind, struct gq_allocation *charge,
					   uint64_t bytes)
{
	struct device_books *dev = device_of(charge);

	if (kind & GQ_CHARGED && !gq_stock_take(dev->shared, bytes))
		return false;
	charge->bytes += bytes;
	charged_add(kind, dev, bytes);
	return true;
}

static ALWAYS_INLINE void charge_return(unsigned int kind, struct gq_allocation *charge,
					uint64_t bytes)
{
	struct device_books *dev = device_of(charge);

	charge->bytes -= bytes;
	charged_add(kind, dev, -bytes);
	if (kind & GQ_CHARGED)
		gq_stock_add(dev->shared, bytes);
}

static ALWAYS_INLINE void unsized_add(struct device_books *dev, uint64_t delta, bool unseen_growth)
{
	if (unseen_growth)
		gq_poke(dev->shared->high_mark, UINT64_MAX);
	dev->unsized += delta;
	atomic_store_explicit(&dev->shared->unsized, dev->unsized, memory_order_release);
}

static ALWAYS_INLINE void unsized_end(unsigned int kind, struct gq_allocation *charge,
				      bool unseen_growth)
{
	if (!(kind & GQ_UNSIZED))
		return;
	charge->kind = kind & ~GQ_UNSIZED;
	unsized_add(device_of(charge), -1, unseen_growth);
}

static ALWAYS_INLINE void held_add(unsigned int kind, struct device_books *dev, uint64_t delta)
{
	if (kind & GQ_CHARGED) {
		dev->held += delta;
		books.held_total += delta;
		gq_poke(books.page->held, books.held_total);
	}
}

static ALWAYS_INLINE void low_add(unsigned int kind, const struct gq_allocation *charge,
				  uint64_t delta)
{
	struct device_books *dev = device_of(charge);
	uint64_t low = dev->low;

	if (kind & GQ_IN_LOW) {
		dev->low = low + delta;
		gq_low_set(dev->shared, low, low + delta);
	}
}

static ALWAYS_INLINE void peaks_update(const struct device_books *dev)
{
	struct gq_page_device *shared = dev->shared;
	uint64_t held = dev->held, level = held + gq_peek(shared->overhead);

	if (level > gq_peek(shared->peak))
		gq_poke(shared->peak, level);
	if (held > gq_peek(shared->recent_peak))
		gq_poke(shared->recent_peak, held);
	/* If the daemon clears this peak just now, it reads @held afterwards and loses nothing. */
	if (books.held_total > gq_peek(books.page->recent_peak))
		gq_poke(books.page->recent_peak, books.held_total);
}

static ALWAYS_INLINE void charge_cancel(unsigned int kind, struct gq_allocation *charge)
{
	unsized_end(kind, charge, true);
	charge_return(kind, charge, charge->bytes);
	gq_table_unreserve(table_of(kind));
}

static ALWAYS_INLINE void charge_release(unsigned int kind, struct gq_allocation *charge)
{
	held_add(kind, device_of(charge), -charge->bytes);
	charge_cancel(kind, charge);
}

/* Takes an allocation off the books that has ended without a call to free it. */
static COLD void entry_write_off(struct gq_allocation *entry)
{
	low_add(entry->kind, entry, -entry->bytes);
	charge_release(entry->kind, entry);
}

static ALWAYS_INLINE void entry_put(unsigned int kind, const struct gq_allocation *charge)
{
	struct gq_allocation *slot = gq_table_slot(table_of(kind), charge->address);

	/* If the driver hands an address out again, the old allocation there has ended. */
	if (unlikely(slot->address))
		entry_write_off(slot);
	*slot = *charge;
	low_add(kind, charge, charge->bytes);
}

/* Drops the lock while it allocates and frees, because malloc() can block. */
static COLD int table_make_room(struct gq_table *table)
{
	while (gq_table_is_full(table)) {
		size_t size = gq_table_next_size(table);
		struct gq_allocation *slots;

		gq_spin_unlock(&books.lock);
		slots = calloc(size, sizeof(*slots));
		gq_spin_lock(&books.lock);
		if (!slots)
			return -ENOMEM;
		/* Another thread may have grown the table meanwhile. */
		if (size > table->size)
			slots = gq_table_grow(table, slots);
		gq_spin_unlock(&books.lock);
		free(slots);
		gq_spin_lock(&books.lock);
	}
	return 0;
}

static ALWAYS_INLINE int charge_begin(unsigned int kind, struct gq_allocation *charge,
				      uint64_t bytes)
{
	struct gq_table *table = table_of(kind);

	if (unlikely(gq_table_is_full(table)) && table_make_room(table))
		return -ENOMEM;
	gq_table_reserve(table);
	if (kind & GQ_UNSIZED)
		unsized_add(device_of(charge), 1, false);
	return likely(charge_add_stock(kind, charge, bytes)) ? 0 : -EAGAIN;
}

static ALWAYS_INLINE void charge_commit(unsigned int kind, struct gq_allocation *charge)
{
	struct device_books *dev = device_of(charge);

	charge->serial = books.serial++;
	unsized_end(kind, charge, false);
	entry_put(kind, charge);
	held_add(kind, dev, charge->bytes);
	gq_poke(dev->shared->allocations, gq_peek(dev->shared->allocations) + 1);
	if (kind & GQ_CHARGED)
		peaks_update(dev);
}

int gq_books_begin(struct gq_allocation *charge, uint64_t bytes)
{
	int ret;

	gq_spin_lock(&books.lock);
	ret = BEFORE_CALL(charge_begin, charge, bytes);
	gq_spin_unlock(&books.lock);
	return ret;
}

bool gq_books_extend(struct gq_allocation *charge, uint64_t bytes)
{
	bool taken;

	gq_spin_lock(&books.lock);
	taken = charge_add_stock(charge->kind, charge, bytes);
	gq_spin_unlock(&books.lock);
	return taken;
}

void gq_books_issue(struct gq_allocation *charge, uint64_t bytes)
{
	gq_spin_lock(&books.lock);
	charge->bytes += bytes;
	charged_add(charge->kind, device_of(charge), bytes);
	/* Nobody drains the private page, so the bytes that are freed into it would pile up. */
	if (books.page == &books.private_page)
		gq_stock_empty(&books.page->devices[charge->device]);
	gq_spin_unlock(&books.lock);
}

void gq_books_shrink(struct gq_allocation *charge, uint64_t bytes)
{
	gq_spin_lock(&books.lock);
	charge_return(charge->kind, charge, charge->bytes - bytes);
	gq_spin_unlock(&books.lock);
}

void gq_books_commit(struct gq_allocation *charge, uint64_t address)
{
	charge->address = address;
	gq_spin_lock(&books.lock);
	BEFORE_CALL(charge_commit, charge);
	gq_spin_unlock(&books.lock);
}

COLD void gq_books_cancel(struct gq_allocation *charge)
{
	gq_spin_lock(&books.lock);
	charge_cancel(charge->kind, charge);
	gq_spin_unlock(&books.lock);
}

void gq_books_hold(const struct gq_allocation *charge, int64_t delta)
{
	gq_spin_lock(&books.lock);
	held_add(charge->kind, device_of(charge), delta);
	low_add(charge->kind, charge, delta);
	peaks_update(device_of(charge));
	gq_spin_unlock(&books.lock);
}

void gq_books_unsized_begin(uint64_t devices)
{
	gq_spin_lock(&books.lock);
	for_each_device(device, devices)
		unsized_add(&books.devices[device], 1, false);
	gq_spin_unlock(&books.lock);
}

void gq_books_unsized_end(uint64_t devices, bool unseen_growth)
{
	gq_spin_lock(&books.lock);
	for_each_device(device, devices)
		unsized_add(&books.devices[device], -1, unseen_growth);
	gq_spin_unlock(&books.lock);
}

bool gq_books_detach(unsigned int kind, uint64_t address, struct gq_allocation *charge)
{
	struct gq_table *table = table_of(kind);
	struct gq_allocation *slot;
	bool known;

	gq_spin_lock(&books.lock);
	slot = table->size ? gq_table_slot(table, address) : NULL;
	known = slot && slot->address;
	if (likely(known)) {
		*charge = *slot;
		gq_table_remove(table, slot);
		AFTER_CALL(low_add, charge, -charge->bytes);
	}
	gq_spin_unlock(&books.lock);
	return known;
}

void gq_books_release(struct gq_allocation *charge)
{
	gq_spin_lock(&books.lock);
	AFTER_CALL(charge_release, charge);
	gq_spin_unlock(&books.lock);
}

COLD void gq_books_reattach(const struct gq_allocation *charge)
{
	gq_spin_lock(&books.lock);
	entry_put(charge->kind, charge);
	gq_spin_unlock(&books.lock);
}

uint64_t gq_books_serial(void)
{
	uint64_t serial;

	gq_spin_lock(&books.lock);
	serial = books.serial;
	gq_spin_unlock(&books.lock);
	return serial;
}

uint64_t gq_books_sweep(unsigned int kind,
			bool (*ended)(const struct gq_allocation *allocation, const void *arg),
			const void *arg)
{
	uint64_t bytes = 0;

	gq_spin_lock(&books.lock);
	for (struct gq_table *table = books.tables; table < books.tables + 2; table++) {
		for (size_t i = 0; i < table->size; i++) {
			struct gq_allocation *slot = &table->slots[i];

			while (slot->address && slot->kind & kind && ended(slot, arg)) {
				bytes += slot->bytes;
				entry_write_off(slot);
				gq_table_remove(table, slot);
			}
		}
	}
	gq_spin_unlock(&books.lock);
	return bytes;
}

static void charged_read(uint64_t charged[GQ_DEVICES_MAX])
{
	for (int i = 0; i < GQ_DEVICES_MAX; i++)
		charged[i] = books.devices[i].charged;
}

void gq_books_read(uint64_t charged[GQ_DEVICES_MAX])
{
	gq_spin_lock(&books.lock);
	charged_read(charged);
	gq_spin_unlock(&books.lock);
}

uint64_t gq_books_held(unsigned int device)
{
	uint64_t held;

	gq_spin_lock(&books.lock);
	held = add_ceil(books.devices[device].charged,
			gq_peek(books.page->devices[device].overhead));
	gq_spin_unlock(&books.lock);
	return held;
}

struct gq_page *gq_books_lock(void)
{
	gq_spin_lock(&books.lock);
	return books.page;
}

struct gq_page *gq_books_try_lock(void)
{
	return gq_spin_trylock(&books.lock) ? books.page : NULL;
}

void gq_books_unlock(void)
{
	gq_spin_unlock(&books.lock);
}

static void page_adopt(struct gq_page *page)
{
	books.page = page;
	for (int i = 0; i < GQ_DEVICES_MAX; i++)
		books.devices[i].shared = &page->devices[i];
}

/* Returns the word with which a device starts on a new page. @old is its part of the old page. */
static uint64_t stock_carry(struct gq_page_device *old, enum gq_stock_use use)
{
	uint64_t word;

	if (use == GQ_STOCK_NONE || use == GQ_STOCK_REUSE)
		return use == GQ_STOCK_NONE ? GQ_STOCK_CLOSED : 0;
	/* A daemon that was only stalled finds the old word empty, and counts the bytes as used. */
	word = atomic_exchange(&old->stock, GQ_STOCK_CLOSED);
	return use == GQ_STOCK_KEEP ? word & ~GQ_STOCK_CLOSED : word;
}

/* Copies our figures to @page, and unmaps the old page. */
static void page_switch(struct gq_page *page, enum gq_stock_use use,
			uint64_t charged[GQ_DEVICES_MAX])
{
	struct gq_page *old = gq_books_lock();

	for (unsigned int i = 0; i < gq_devices.count; i++) {
		gq_poke(page->devices[i].stock, stock_carry(&old->devices[i], use));
		gq_poke(page->devices[i].low, books.devices[i].low);
		gq_poke(page->devices[i].high, books.devices[i].high);
		gq_poke(page->devices[i].unsized, books.devices[i].unsized);
		gq_poke(page->devices[i].peak, gq_peek(old->devices[i].peak));
		gq_poke(page->devices[i].allocations, gq_peek(old->devices[i].allocations));
		gq_poke(page->devices[i].failing, gq_peek(old->devices[i].failing));
	}
	gq_poke(page->program.framework, gq_peek(old->program.framework));
	gq_poke(page->program.allocator, gq_peek(old->program.allocator));
	gq_poke(page->program.launch, gq_peek(old->program.launch));
	gq_poke(page->program.forward_ms, gq_peek(old->program.forward_ms));
	gq_page_launch_set(page, gq_page_launch_get(old));
	for (size_t i = 0; i < GQ_PAGE_TITLE_SIZE; i++)
		gq_poke(page->title[i], gq_peek(old->title[i]));
	gq_poke(page->held, books.held_total);
	gq_poke(page->recent_peak, books.held_total);

	page_adopt(page);
	if (charged)
		charged_read(charged);
	gq_books_unlock();

	if (old != &books.private_page)
		munmap(old, GQ_PAGE_SIZE);
}

void gq_books_share(struct gq_page *page, uint64_t charged[GQ_DEVICES_MAX])
{
	page_switch(page, GQ_STOCK_NONE, charged);
}

void gq_books_unshare(enum gq_stock_use use)
{
	if (books.page != &books.private_page)
		page_switch(&books.private_page, use, NULL);
}

void gq_books_reset(void)
{
	/* A parent's table is not freed, because one of its threads may have been resizing it. */
	memset(&books, 0, sizeof(books));
	page_adopt(&books.private_page);
}
