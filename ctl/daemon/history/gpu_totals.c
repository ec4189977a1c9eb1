/* SPDX-License-Identifier: MIT */
/*
 * Peaks that are noted together may have come at different moments of a tick. So none is allowed to
 * be higher than the users' own peaks on all GPUs together, which the ledger keeps more finely.
 */
#include "ctl/daemon/history/gpu_totals.h"

#include <stdlib.h>

#include "ctl/daemon/state/desktop.h"

#define LIST_STAMP_MS 60000

/* What one user has on one GPU. It is freed once it has been taken and nothing more has come. */
struct share {
	struct share *next;
	int64_t uid;
	uint64_t peaks_sum; /* of the user's processes, since gpu_totals_add_peaks() */

	/* These wait for gpu_totals_advance(), as the user's own peak does. */
	struct noted {
		uint64_t peak, bytes, idle_bytes;
		uint64_t work, idle_work; /* the same without desktops */
		double booked;
	} noted;

	struct sums {
		bool any;
		uint64_t peak;
		double byte_ms, idle_byte_ms, booked_byte_ms, gpu_ms, idle_gpu_ms;
	} sums;
};

/* What all users have had on one GPU, or on all GPUs together. */
struct load {
	int64_t since, until; /* by gq_now_ms(); 0 while nothing has been counted */
	double ms;            /* for how long somebody held memory */
	double measured_ms;   /* the part of that for which NVML gave the utilization */
	double busy_ms;
	uint64_t noted_peak, peak;
	uint64_t users_peak; /* the sum of the peaks in the users' rows */
};

/* This is indexed by a GPU's id in the ledger. */
static struct card {
	struct share *shares;
	struct load load;
	int64_t seen_at; /* when we first knew of the GPU, or 0 */
} cards[GQ_GPUS_MAX];

static struct load all_cards;
static uint64_t largest_user_peak;

/* Returns the link to the share of @uid, or the end of the list if there is none. */
static struct share **share_find(struct card *card, int64_t uid)
{
	struct share **link = &card->shares;

	while (*link && (*link)->uid != uid)
		link = &(*link)->next;
	return link;
}

/* If memory is short, this returns NULL, and a report says that the GPU of that use is unknown. */
static struct share *share_get(const struct user *user, const struct gq_gpu *gpu)
{
	struct share **share = share_find(&cards[gpu->id], user->identity.user.id);

	if (!*share && (*share = calloc(1, sizeof(**share))))
		(*share)->uid = user->identity.user.id;
	return *share;
}

static struct share *share_of(const struct process *process, unsigned int device)
{
	if (!process->user || process->ledger.unrecorded || !user_is_governed(process->user))
		return NULL;
	return share_get(process->user, process->ledger.usages[device].gpu);
}

void gpu_totals_note_peak(const struct process *process, unsigned int device, uint64_t bytes)
{
	struct share *share = bytes ? share_of(process, device) : NULL;

	if (share)
		share->peaks_sum += bytes;
}

void gpu_totals_add_peaks(void)
{
	uint64_t on_all = 0;

	for (struct card *card = cards; card < cards + GQ_GPUS_MAX; card++) {
		uint64_t on_card = 0;

		if (!card->shares)
			continue;
		for (struct share *share = card->shares; share; share = share->next) {
			on_card += share->peaks_sum;
			share->noted.peak = max_u64(share->noted.peak, share->peaks_sum);
			share->peaks_sum = 0;
		}
		card->load.noted_peak = max_u64(card->load.noted_peak, on_card);
		on_all += on_card;
	}
	all_cards.noted_peak = max_u64(all_cards.noted_peak, on_all);
}

void gpu_totals_note_use(const struct process *process, unsigned int device, uint64_t bytes,
			 bool idle)
{
	struct share *share = bytes ? share_of(process, device) : NULL;

	if (!share)
		return;
	share->noted.bytes += bytes;
	share->noted.idle_bytes += idle ? bytes : 0;
	if (usage_is_desktop(process, device))
		return;
	share->noted.work += bytes;
	share->noted.idle_work += idle ? bytes : 0;
}

/* What a job holds on a GPU that it did not book also uses up its booking, so we scale to fit. */
void gpu_totals_note_booking(const struct user *user, const struct gq_booking *booking,
			     uint64_t bytes)
{
	uint64_t unused[GQ_DEVICES_MAX], sum = 0;

	for (unsigned int i = 0; i < booking->gpu_count; i++) {
		unused[i] = gq_booking_unused(booking, booking->gpus[i], gq_account_current);
		sum += unused[i];
	}
	for (unsigned int i = 0; i < booking->gpu_count; i++) {
		struct share *share = unused[i] ? share_get(user, booking->gpus[i]) : NULL;

		if (share)
			share->noted.booked += (double)bytes * (double)unused[i] / (double)sum;
	}
}

/* @held is what is in use now. It is 0 if there was only a booking or a brief peak. */
static void load_advance(struct load *load, int64_t from, int64_t to, uint64_t held,
			 uint64_t utilization)
{
	double ms = held ? (double)(to - from) : 0;

	load->since = load->since ?: from;
	load->until = to;
	load->ms += ms;
	load->peak = max_u64(load->peak, max_u64(load->noted_peak, held));
	load->noted_peak = 0;
	if (utilization == SAMPLE_NO_FIGURE)
		return;
	load->measured_ms += ms;
	load->busy_ms += ms * (double)min_u64(utilization, 100) / 100;
}

/* Adds what has been noted, and returns whether there was anything. All users have @work. */
static bool share_advance(struct share *share, double ms, uint64_t work)
{
	const struct noted noted = share->noted;
	struct sums *sums = &share->sums;

	if (!noted.peak && !noted.bytes && noted.booked <= 0)
		return false;
	sums->any = true;
	sums->peak = max_u64(sums->peak, max_u64(noted.peak, noted.bytes));
	sums->byte_ms += ms * (double)noted.bytes;
	sums->idle_byte_ms += ms * (double)noted.idle_bytes;
	sums->booked_byte_ms += ms * noted.booked;
	sums->gpu_ms += ms * (double)noted.work / (double)(work ?: 1);
	sums->idle_gpu_ms += ms * (double)noted.idle_work / (double)(work ?: 1);
	share->noted = (struct noted){ 0 };
	return true;
}

/* Advances the shares of @card, and sets *@held. Returns whether anything had been noted. */
static bool shares_advance(struct card *card, double ms, uint64_t *held)
{
	struct share **link = &card->shares, *share;
	uint64_t work = 0;
	bool any = false;

	*held = 0;
	for (share = card->shares; share; share = share->next) {
		work += share->noted.work;
		*held += share->noted.bytes;
	}
	while ((share = *link)) {
		any |= share_advance(share, ms, work);
		if (share->sums.any) {
			link = &share->next;
		} else {
			*link = share->next;
			free(share);
		}
	}
	return any;
}

void gpu_totals_advance(int64_t from, int64_t to)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	uint64_t held, held_on_all = 0;
	bool any = false;

	gpu_totals_add_peaks();
	for (unsigned int i = gpus_list(gpus); i--;) {
		struct card *card = &cards[gpus[i]->ledger.id];

		card->seen_at = card->seen_at ?: from;
		if (!shares_advance(card, (double)(to - from), &held))
			continue;
		card->load.noted_peak = min_u64(card->load.noted_peak, gpus[i]->ledger.capacity);
		load_advance(&card->load, from, to, held, gpus[i]->utilization);
		held_on_all += held;
		any = true;
	}
	if (any)
		load_advance(&all_cards, from, to, held_on_all, SAMPLE_NO_FIGURE);
}

/* Returns the number that stands for @gpu in the history, which is positive. */
static int64_t gpu_key(const struct gpu *gpu)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	return (int64_t)(gq_hash_add(GQ_HASH_START, gq_uuid_format(&gpu->uuid, uuid)) >> 1) ?: 1;
}

void gpu_totals_take_user(struct list *rows, const struct row *usage)
{
	struct gpu *gpus[GQ_GPUS_MAX];

	for (unsigned int i = gpus_list(gpus); i--;) {
		struct card *card = &cards[gpus[i]->ledger.id];
		struct share *share = *share_find(card, usage->uid);
		struct sums *sums = share ? &share->sums : NULL;
		uint64_t peak;

		if (!sums || !sums->any)
			continue;
		peak = min_u64(sums->peak, usage->peak);
		card->load.users_peak += peak;
		rows_append(rows, &(struct row){ .kind = ROW_GPU_USAGE,
						 .uid = usage->uid,
						 .gpu = gpu_key(gpus[i]),
						 .first_ms = usage->first_ms,
						 .last_ms = usage->last_ms,
						 .byte_seconds = sums->byte_ms / 1000,
						 .idle_byte_seconds = sums->idle_byte_ms / 1000,
						 .booked_byte_seconds = sums->booked_byte_ms / 1000,
						 .gpu_seconds = sums->gpu_ms / 1000,
						 .idle_gpu_seconds = sums->idle_gpu_ms / 1000,
						 .peak = (int64_t)peak });
		*sums = (struct sums){ 0 };
	}
	all_cards.users_peak += usage->peak;
	largest_user_peak = max_u64(largest_user_peak, usage->peak);
}

static void load_take(struct list *rows, struct load *load, int64_t key, int64_t to_wall)
{
	if (!load->since)
		return;
	rows_append(rows, &(struct row){ .kind = ROW_GPU_LOAD,
					 .uid = ROW_NOBODY,
					 .gpu = key,
					 .first_ms = load->since + to_wall,
					 .last_ms = load->until + to_wall,
					 .seconds = load->ms / 1000,
					 .measured_seconds = load->measured_ms / 1000,
					 .busy_seconds = load->busy_ms / 1000,
					 .peak = (int64_t)min_u64(load->peak, load->users_peak) });
	*load = (struct load){ .noted_peak = load->noted_peak };
}

static void gpu_row_add(struct list *rows, const struct gpu *gpu, int64_t first_ms, int64_t last_ms)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	rows_append(rows, &(struct row){ .kind = ROW_GPU,
					 .uid = ROW_NOBODY,
					 .gpu = gpu_key(gpu),
					 .id = gq_uuid_format(&gpu->uuid, uuid),
					 .number = gpu_is_instance(gpu) ? -1 : gpu->index,
					 .name = gpu->name,
					 .capacity = (int64_t)gpu->ledger.capacity,
					 .first_ms = first_ms,
					 .last_ms = last_ms });
}

static bool gpu_is_listed(const struct gpu *gpu)
{
	const struct card *card = &cards[gpu->ledger.id];

	return card->seen_at && (card->load.since || (gpu->from_nvml && !gpu->lost));
}

/*
 * The list goes into every batch, in case the file is new. Its time changes only with its GPUs and
 * once a minute, because SQLite does not write a row that stays the same.
 */
static void gpu_rows_add(struct list *rows, struct gpu *const *gpus, unsigned int count,
			 int64_t to_wall)
{
	static int64_t last_keys, stamp_ms;
	int64_t keys = 0, now_ms = all_cards.until + to_wall;

	for (unsigned int i = 0; i < count; i++)
		keys ^= gpu_is_listed(gpus[i]) ? gpu_key(gpus[i]) : 0;
	if (keys != last_keys || llabs(now_ms - stamp_ms) >= LIST_STAMP_MS)
		stamp_ms = now_ms;
	last_keys = keys;
	for (unsigned int i = 0; i < count; i++)
		if (gpu_is_listed(gpus[i]))
			gpu_row_add(rows, gpus[i], cards[gpus[i]->ledger.id].seen_at + to_wall,
				    stamp_ms);
}

void gpu_totals_take(struct list *rows, int64_t to_wall)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	unsigned int count;

	/* A daemon with no use to record leaves the disk alone. */
	if (!all_cards.since)
		return;
	count = gpus_list(gpus);
	gpu_rows_add(rows, gpus, count, to_wall);
	for (unsigned int i = 0; i < count; i++)
		load_take(rows, &cards[gpus[i]->ledger.id].load, gpu_key(gpus[i]), to_wall);
	all_cards.peak = max_u64(all_cards.peak, largest_user_peak);
	largest_user_peak = 0;
	load_take(rows, &all_cards, 0, to_wall);
}
