/* SPDX-License-Identifier: MIT */
/*
 * The *offline limits* are what this process knows of its limits without asking the daemon. They
 * come from its page or, if no daemon has ever answered, from the limits file. While the daemon is
 * down the process enforces them by itself, and counts only its own memory against them. Where
 * that is not enough, on_daemon_down decides.
 */
#pragma once

#include "core/protocol/limits_file.h"
#include "core/util/text.h"
#include "shim/books/table.h"
#include "shim/driver/devices.h"

/* The most that a program is told of a GPU's free and total memory. */
struct gq_caps {
	uint64_t avail;
	uint64_t total;
};

#define GQ_UNCAPPED ((struct gq_caps){ GQ_UNLIMITED, GQ_UNLIMITED })

struct gq_offline_limits {
	uint64_t flags; /* of enum gq_page_flags */
	bool known;     /* they have been read from a page or from the limits file */
	bool unsure;    /* they are a guess, and the daemon must be waited for */
	bool for_good;  /* the daemon is not expected back, so nothing waits for it */
	struct gq_limit total;
	struct gq_limit per_gpu[GQ_DEVICES_MAX];
	int index[GQ_DEVICES_MAX];         /* nvidia-smi's, for messages; -1 if it is not known */
	uint32_t barred[GQ_DEVICES_MAX];   /* see struct gq_page_device */
	uint32_t closed[GQ_DEVICES_MAX];   /* see struct gq_page_device */
	bool contested[GQ_DEVICES_MAX];    /* see struct gq_page_device */
	uint64_t overhead[GQ_DEVICES_MAX]; /* as last measured */
	char contact[256];                 /* whom to ask for help, or "" */
	char fragments[GQ_LIMITS_FRAGMENTS_SIZE]; /* the names of the policy's, for messages */
};

/* Sets @limits to @flags and no limit on any of @devices. */
void gq_offline_init(struct gq_offline_limits *limits, const struct gq_devices *devices,
		     uint64_t flags);

/* Copies the limits that the daemon has published in @page. */
void gq_offline_read_page(struct gq_offline_limits *limits, struct gq_page *page);

/* Returns the lowest limit on @device. */
uint64_t gq_offline_max(const struct gq_offline_limits *limits, unsigned int device);

/* Returns how much more the process may take on @device. */
uint64_t gq_offline_room(const struct gq_offline_limits *limits, unsigned int device);

/*
 * Whether a process with no context on @device is told that nothing is free there. A closed GPU is
 * the emptiest, and would attract every program that looks for one.
 */
static inline bool gq_offline_shows_closed(const struct gq_offline_limits *limits,
					   unsigned int device)
{
	return limits->closed[device] && !(limits->flags & GQ_PAGE_UNENFORCED);
}

/* Returns the limit and the room on @device of a process that holds nothing. */
struct gq_caps gq_offline_caps_when_empty(const struct gq_offline_limits *limits,
					  unsigned int device);

/*
 * Adds @bytes to @charge and returns 0, or returns -EDQUOT and says why in @text. If only the
 * daemon can decide, this returns -EAGAIN, and @text is the refusal for when the wait is
 * interrupted.
 */
int gq_offline_charge(const struct gq_offline_limits *limits, struct gq_allocation *charge,
		      uint64_t bytes, struct gq_text *text);

/*
 * Returns 0 if the process may create a context on @device, and otherwise what gq_offline_charge()
 * would. The context is not charged, because only the daemon can measure it. With
 * @has_context, the process has one there already.
 */
int gq_offline_admit_context(const struct gq_offline_limits *limits, unsigned int device,
			     bool has_context, struct gq_text *text);

/* Says in @text that managed memory is not allowed. */
void gq_offline_explain_managed(const struct gq_offline_limits *limits, unsigned int device,
				uint64_t bytes, struct gq_text *text);

/*
 * Says in @text that the driver has refused @bytes, or a context if @bytes is 0, with its error
 * @code. It says nothing to a user whose limits are not enforced.
 */
void gq_offline_explain_driver(const struct gq_offline_limits *limits, unsigned int device,
			       uint64_t bytes, int code, struct gq_text *text);

/*
 * Returns what a process that goes on without the daemon can expect, as the end of a sentence; or
 * NULL if the outage makes no difference to it.
 */
const char *gq_offline_describe(const struct gq_offline_limits *limits);
