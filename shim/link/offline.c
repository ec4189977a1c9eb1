/* SPDX-License-Identifier: MIT */
#include "shim/link/offline.h"

#include <errno.h>
#include <string.h>

#include "core/ledger/ledger.h"
#include "core/protocol/refusal.h"
#include "core/types/driver_code.h"
#include "shim/books/books.h"
#include "shim/link/which_daemon.h"

void gq_offline_init(struct gq_offline_limits *limits, const struct gq_devices *devices,
		     uint64_t flags)
{
	*limits = (struct gq_offline_limits){ .flags = flags, .total.max = GQ_UNLIMITED };
	for (unsigned int i = 0; i < devices->count; i++) {
		limits->per_gpu[i] = limits->total;
		limits->index[i] = devices->list[i].index;
	}
}

void gq_offline_read_page(struct gq_offline_limits *limits, struct gq_page *page)
{
	limits->flags = gq_peek(page->flags) | gq_peek(page->wait_flags);
	limits->known = true;
	limits->unsure = false;
	limits->total = gq_page_limit_get(&page->limit, &page->limit_file);
	for (unsigned int i = 0; i < gq_devices.count; i++) {
		limits->per_gpu[i] =
			gq_page_limit_get(&page->devices[i].limit, &page->device_limit_files[i]);
		limits->barred[i] = gq_page_barred_get(&page->devices[i]);
		limits->closed[i] = gq_peek(page->devices[i].closed);
		limits->contested[i] = gq_peek(page->devices[i].contested);
		limits->overhead[i] = gq_peek(page->devices[i].overhead);
	}
}

/*
 * Whether the limits are a guess that nothing may be refused on, because the daemon will be
 * back.
 */
static bool is_unsure(const struct gq_offline_limits *limits)
{
	return limits->unsure && !limits->for_good;
}

/* Whether there is a policy of which we know nothing, so that any growth could break it. */
static bool is_blind(const struct gq_offline_limits *limits)
{
	return limits->flags & GQ_PAGE_NO_POLICY || (!limits->known && limits->unsure);
}

uint64_t gq_offline_max(const struct gq_offline_limits *limits, unsigned int device)
{
	if (is_unsure(limits))
		return GQ_UNLIMITED;
	return min_u64(limits->total.max, limits->per_gpu[device].max);
}

/* Puts the limit that leaves the least room, and its use, in @refusal. Returns that room. */
static uint64_t tightest_limit(const struct gq_offline_limits *limits, struct gq_refusal *refusal)
{
	const struct gq_limit *here = &limits->per_gpu[refusal->ordinal];
	uint64_t charged[GQ_DEVICES_MAX], total = 0;

	gq_books_read(charged);
	for (unsigned int i = 0; i < gq_devices.count; i++) {
		charged[i] += limits->overhead[i];
		total += charged[i];
	}

	refusal->limit = limits->total;
	refusal->used = total;
	if (sub_floor(here->max, charged[refusal->ordinal]) < sub_floor(limits->total.max, total)) {
		refusal->limit = *here;
		refusal->used = charged[refusal->ordinal];
	}
	return min_u64(sub_floor(refusal->limit.max, refusal->used),
		       sub_floor(GQ_PROCESS_BYTES_MAX, total));
}

/* Whether the process can have no more on @device, whatever its limits leave. */
static bool is_shut_out(const struct gq_offline_limits *limits, unsigned int device)
{
	return !is_unsure(limits) && (is_blind(limits) || limits->barred[device]);
}

struct gq_caps gq_offline_caps_when_empty(const struct gq_offline_limits *limits,
					  unsigned int device)
{
	uint64_t max = gq_offline_max(limits, device);
	bool none = is_shut_out(limits, device) || gq_offline_shows_closed(limits, device);

	return (struct gq_caps){ .avail = none ? 0 : max, .total = max };
}

uint64_t gq_offline_room(const struct gq_offline_limits *limits, unsigned int device)
{
	struct gq_refusal refusal = { .ordinal = device };

	if (is_unsure(limits))
		return GQ_UNLIMITED;
	return is_shut_out(limits, device) ? 0 : tightest_limit(limits, &refusal);
}

static struct gq_refusal refusal_of(const struct gq_offline_limits *limits, unsigned int device,
				    uint64_t bytes)
{
	return (struct gq_refusal){
		.requested = bytes,
		.index = limits->index[device],
		.ordinal = device,
		.policy = gq_site.policy,
		.fragments = limits->fragments,
		.daemon_down = true,
	};
}

void gq_offline_explain_managed(const struct gq_offline_limits *limits, unsigned int device,
				uint64_t bytes, struct gq_text *text)
{
	struct gq_refusal refusal = refusal_of(limits, device, bytes);

	gq_refusal_print_managed(&refusal, text);
}

void gq_offline_explain_driver(const struct gq_offline_limits *limits, unsigned int device,
			       uint64_t bytes, int code, struct gq_text *text)
{
	struct gq_refusal refusal = refusal_of(limits, device, bytes);

	if (limits->flags & GQ_PAGE_UNENFORCED || gq_cuda_code_blames_program(code))
		return;
	/* For a context, only the daemon can tell a full GPU from one that does not work. */
	if (bytes)
		gq_refusal_print_full(&refusal, -1, 0, text);
	else
		gq_refusal_print_no_context(&refusal, gq_cuda_code_text(code).str, text);
}

/* Returns whether allowed_gpus or an owner keeps the user off the GPU, and if so says that. */
static bool refuse_if_barred(const struct gq_offline_limits *limits, struct gq_refusal refusal,
			     struct gq_text *text)
{
	uint32_t bar = limits->barred[refusal.ordinal];

	refusal.limit.line = bar & ~GQ_BARRED_BY_OWNER;
	if (bar & GQ_BARRED_BY_OWNER)
		gq_refusal_print_owned(&refusal, NULL, text);
	else if (bar)
		gq_refusal_print_not_allowed(&refusal, NULL, text);
	return bar;
}

/* Returns whether the process may not grow at all during the outage, and if so says why. */
static bool refuse_if_frozen(const struct gq_offline_limits *limits,
			     const struct gq_refusal *refusal, struct gq_text *text)
{
	if (limits->flags & GQ_PAGE_NO_POLICY) {
		gq_refusal_print_no_policy(refusal, "the daemon had none when it went down", text);
	} else if (is_blind(limits)) {
		gq_refusal_print_start(refusal, text);
		gq_text_add(text,
			    "the limits are not known, because no daemon has left them here\n"
			    "  a smaller batch will not help; gpuquotad has to run once for %s\n",
			    gq_site.policy);
	} else if (limits->flags & GQ_PAGE_DENY) {
		gq_refusal_print_start(refusal, text);
		gq_text_add(text, "the daemon is down (on_daemon_down = deny)\n");
	}
	return is_blind(limits) || limits->flags & GQ_PAGE_DENY;
}

/* Whether the script of a job has chosen GPUs itself. Only the daemon knows if they are the job's.
 */
static bool job_may_stray(void)
{
	const char *job = gq_getenv(GQ_ENV_JOB_GPUS);

	return job && strcmp(job, gq_getenv(GQ_ENV_VISIBLE) ?: job) != 0;
}

/*
 * Whether growth on @device waits, because what other processes hold or have booked may forbid
 * it.
 */
static bool must_wait(const struct gq_offline_limits *limits, unsigned int device)
{
	uint64_t charged[GQ_DEVICES_MAX];

	if (!(limits->flags & GQ_PAGE_WAIT) || limits->for_good)
		return false;
	if (limits->flags & GQ_PAGE_SHARED || limits->contested[device])
		return true;
	/* A GPU that the process is on already is among the user's, and the job's. */
	gq_books_read(charged);
	return (limits->flags & GQ_PAGE_GPU_COUNT || job_may_stray()) && !charged[device] &&
	       !limits->overhead[device];
}

static int put_off(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_refusal_print_start(refusal, text);
	gq_text_add(text, "a signal came while this program was waiting for the daemon\n");
	return -EAGAIN;
}

int gq_offline_charge(const struct gq_offline_limits *limits, struct gq_allocation *charge,
		      uint64_t bytes, struct gq_text *text)
{
	struct gq_refusal refusal = refusal_of(limits, charge->device, bytes);

	if (is_unsure(limits))
		return put_off(&refusal, text);
	if (refuse_if_barred(limits, refusal, text) || refuse_if_frozen(limits, &refusal, text))
		return -EDQUOT;
	if (bytes > tightest_limit(limits, &refusal)) {
		refusal.cap_is_slurms = gq_job_cap() == GQ_UNLIMITED && gq_getenv(GQ_ENV_SLURM_JOB);
		if (refusal.limit.max != GQ_UNLIMITED)
			gq_refusal_print(&refusal, text);
		return -EDQUOT;
	}
	if (must_wait(limits, charge->device))
		return put_off(&refusal, text);
	gq_books_issue(charge, bytes);
	return 0;
}

int gq_offline_admit_context(const struct gq_offline_limits *limits, unsigned int device,
			     bool has_context, struct gq_text *text)
{
	struct gq_refusal refusal = refusal_of(limits, device, 0);
	bool costs = false;

	/* A GPU is closed to everybody, so it does not matter if we are unsure who we are. */
	if (limits->closed[device] && !has_context) {
		refusal.limit.line = limits->closed[device];
		refusal.in_slurm = gq_getenv(GQ_ENV_SLURM_JOB);
		refusal.in_placed_job = gq_getenv(GQ_ENV_JOB_GPUS);
		gq_refusal_print_closed(&refusal, NULL, text);
		return -EDQUOT;
	}
	if (!is_unsure(limits) && refuse_if_barred(limits, refusal, text))
		return -EDQUOT;
	refusal.for_context = true;
	if (is_unsure(limits) || must_wait(limits, device))
		return put_off(&refusal, text);
	/* A context passes until contexts are known to cost something. */
	for (unsigned int i = 0; i < gq_devices.count; i++)
		costs |= limits->overhead[i];
	return costs && refuse_if_frozen(limits, &refusal, text) ? -EDQUOT : 0;
}

const char *gq_offline_describe(const struct gq_offline_limits *limits)
{
	bool limited = *gq_site.policy;

	if (is_unsure(limits) || limits->flags & GQ_PAGE_UNENFORCED)
		return NULL;
	if (is_blind(limits) || limits->flags & GQ_PAGE_DENY)
		return "this process cannot grow";
	if (limits->flags & GQ_PAGE_WAIT && !limits->for_good)
		return NULL;
	for (unsigned int i = 0; i < gq_devices.count; i++)
		limited |= gq_offline_max(limits, i) != GQ_UNLIMITED;
	return limited ? "this process is held to its limits by itself, and shared limits can be "
			 "passed (as with on_daemon_down = local)" :
			 "no limit is known, and none is enforced";
}
