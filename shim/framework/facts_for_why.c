/* SPDX-License-Identifier: MIT */
#include "shim/framework/facts_for_why.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/title.h"
#include "core/protocol/wire.h"
#include "core/site/site.h"
#include "core/util/units.h"
#include "shim/books/books.h"
#include "shim/framework/detect.h"
#include "shim/framework/launch.h"

/* Allocations that are further apart than this do not belong to one forward pass. */
#define PAUSE_MS 250

/* Growth by less than one of PyTorch's pages for large tensors is noise. */
#define FULLER_MIN (16 * GQ_MIB)

/* So many sizes of large allocations are remembered. */
#define SIZES 16

static_assert(GQ_TITLE_SIZE == GQ_PAGE_TITLE_SIZE, "the page holds a whole title");

/* The books' spin lock covers this. */
static struct {
	pthread_t thread;             /* the last thread whose name we read */
	bool thread_is_backward;      /* whether @thread runs backward passes */
	int64_t began_at, last_at;    /* the first and the last allocation since a pause */
	uint64_t held;                /* what the process held after its latest allocation */
	uint64_t most_after_emptying; /* the most that it held just after emptying its cache */
	uint64_t largest;             /* the size of its largest allocation */
	uint64_t sizes[SIZES];        /* a ring of the latest distinct sizes of large allocations */
	unsigned int size_count;
	uint64_t failing;                 /* a bit for each device that the page marks as failing */
	pthread_t failed[GQ_DEVICES_MAX]; /* the thread that last failed on each device */
} self;

atomic_bool gq_program_is_watched;

void gq_program_start(void)
{
	uint64_t launch = gq_launch_number();
	struct gq_title title = gq_title_of_self();
	struct gq_page *page;

	memset(&self, 0, sizeof(self));
	gq_program_is_watched = false;
	page = gq_books_lock();
	gq_poke(page->program.launch, launch);
	for (size_t i = 0; i < sizeof(title.str); i++)
		gq_poke(page->title[i], title.str[i]);
	gq_books_unlock();
}

/* exit() may come from a signal handler that interrupted the lock's owner, so we cannot wait. */
bool gq_program_note_exit(int status)
{
	struct gq_page *page = gq_books_in_use ? gq_books_try_lock() : NULL;

	if (!page)
		return false;
	gq_poke(page->program.exited, 1 + (status & 0xff));
	gq_books_unlock();
	return true;
}

void gq_program_set_framework(enum gq_framework framework, enum gq_allocator allocator)
{
	struct gq_program *program = &gq_books_lock()->program;

	gq_poke(program->framework, framework);
	gq_poke(program->allocator, allocator);
	gq_books_unlock();
	gq_program_is_watched = true;
}

/* PyTorch runs backward passes on threads of their own, which we recognise by their name. */
static bool is_in_backward(void)
{
	static const char prefix[] = "pt_autograd";
	char name[16] = "";

	if (!pthread_equal(self.thread, pthread_self())) {
		prctl(PR_GET_NAME, name);
		self.thread = pthread_self();
		self.thread_is_backward = !strncmp(name, prefix, sizeof(prefix) - 1);
	}
	return self.thread_is_backward;
}

/* Times the first forward pass: the run of allocations up to the first in a backward pass. */
static void forward_pass_measure(struct gq_program *program, bool backward)
{
	int64_t now = gq_now_ms();

	if (now - self.last_at > PAUSE_MS && !backward)
		self.began_at = now;
	self.last_at = now;
	if (backward)
		gq_poke(program->forward_ms, self.began_at ? now - self.began_at + 1 : 1);
}

/*
 * Returns whether @bytes is a large size that was not seen lately, and remembers it. If all batches
 * have one shape, a model's largest tensors come in very few sizes.
 */
static bool size_is_new(uint64_t bytes)
{
	if (bytes <= self.largest / 2)
		return false;
	for (size_t i = 0; i < SIZES; i++)
		if (self.sizes[i] == bytes)
			return false;
	self.sizes[self.size_count++ % SIZES] = bytes;
	return true;
}

/* Sets the page's enum gq_mark flags for an allocation of @bytes by PyTorch. */
static void training_note(struct gq_page *page, uint64_t bytes, bool emptied)
{
	uint64_t held = gq_peek(page->held);
	bool backward = is_in_backward();
	bool fuller = emptied && held >= self.most_after_emptying + FULLER_MIN;
	unsigned int marks = fuller ? GQ_MARK_FULLER : 0;

	if (!gq_peek(page->program.forward_ms))
		forward_pass_measure(&page->program, backward);
	if (backward && (fuller || held > self.held))
		marks |= GQ_MARK_BACKWARD;
	if (size_is_new(bytes))
		marks |= GQ_MARK_NEW_SIZE;
	if (marks)
		atomic_fetch_or(&page->program.marks, marks);
	self.held = held;
	self.most_after_emptying = fuller ? held : self.most_after_emptying;
	self.largest = max_u64(self.largest, bytes);
}

void gq_program_note_allocation(const struct gq_allocation *allocation, bool emptied)
{
	struct gq_page *page = gq_books_lock();

	if (pthread_equal(self.failed[allocation->device], pthread_self())) {
		gq_poke(page->devices[allocation->device].failing, false);
		self.failing &= ~(UINT64_C(1) << allocation->device);
		gq_program_is_watched = self.failing || gq_detected_framework;
	}
	if (gq_detected_pytorch)
		training_note(page, allocation->bytes, emptied);
	gq_books_unlock();
}

unsigned int gq_program_note_request(uint64_t bytes)
{
	struct gq_page *page = gq_books_lock();
	unsigned int flags = is_in_backward() ? GQ_IN_BACKWARD : 0;

	if (size_is_new(bytes))
		atomic_fetch_or(&page->program.marks, GQ_MARK_NEW_SIZE);
	gq_books_unlock();
	return flags;
}

void gq_program_note_failure(unsigned int device)
{
	gq_poke(gq_books_lock()->devices[device].failing, true);
	self.failing |= UINT64_C(1) << device;
	self.failed[device] = pthread_self();
	gq_books_unlock();
	gq_program_is_watched = true;
}
