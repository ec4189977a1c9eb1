/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/last_hour.h"

#include <string.h>

#include "core/os/clock.h"
#include "ctl/daemon/history/gpu_totals.h"

/* This is indexed by a GPU's id in the ledger. An entry that is never touched costs no memory. */
static struct hour {
	struct gq_uuid uuid;
	int64_t newest;                    /* the second of the last update */
	uint64_t peaks[LAST_HOUR_SECONDS]; /* a ring, by second */
} hours[GQ_GPUS_MAX];

/* The sum of the recent peaks that have been taken for the next update, by the GPU's id. */
static uint64_t pending[GQ_GPUS_MAX];

/*
 * Adds the recent peaks of one process to @pending and to the history's totals, and clears them in
 * its page. What the process still holds afterwards is not lost, because the next call counts the
 * current bytes too.
 */
static void recent_peaks_take(struct process *process)
{
	const struct gq_process *ledger = &process->ledger;

	for (unsigned int i = 0; i < ledger->device_count; i++) {
		const struct gq_gpu_usage *usage = &ledger->usages[i];
		uint64_t peak = process_take_recent_peak(process, i, PEAK_FOR_LAST_HOUR);

		peak = min_u64(peak, usage->gpu->capacity) + usage->overhead;
		peak = max_u64(peak, gq_usage_current(ledger, i));
		pending[usage->gpu->id] += peak;
		gpu_totals_note_peak(process, i, peak);
	}
}

static void hour_add(const struct gpu *gpu, uint64_t peak)
{
	struct hour *hour = &hours[gpu->ledger.id];
	int64_t now = gq_now_ms() / 1000;

	if (memcmp(&hour->uuid, &gpu->uuid, sizeof(gpu->uuid)) != 0 ||
	    now - hour->newest > LAST_HOUR_SECONDS) {
		memset(hour, 0, sizeof(*hour));
		hour->uuid = gpu->uuid;
		hour->newest = now;
	}
	/* If the daemon was held up, the peak covers all the seconds since the last update. */
	peak = min_u64(peak, gpu->ledger.capacity);
	while (hour->newest < now)
		hour->peaks[++hour->newest % LAST_HOUR_SECONDS] = peak;
	hour->peaks[now % LAST_HOUR_SECONDS] = max_u64(hour->peaks[now % LAST_HOUR_SECONDS], peak);
}

void last_hour_update(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	struct process *process;

	list_for_each(process, &processes, node)
		recent_peaks_take(process);
	gpu_totals_add_peaks();
	for (unsigned int i = gpus_list(gpus); i--;)
		hour_add(gpus[i], pending[gpus[i]->ledger.id] +
					  sub_floor(gpus[i]->ledger.unowned, gpus[i]->driver_own));
	memset(pending, 0, sizeof(pending));
}

void last_hour_take_peaks(struct process *process)
{
	/* An update visits every process, which is too slow to do for each of many that end. */
	if (processes_are_many())
		recent_peaks_take(process);
	else
		last_hour_update();
}

/* Columns begin at multiples of @step, so that the picture moves and does not flicker. */
json_t *last_hour_json(const struct gpu *gpu, int64_t columns, int64_t step)
{
	const struct hour *hour = &hours[gpu->ledger.id];
	int64_t oldest = (int64_t)sub_floor(hour->newest, LAST_HOUR_SECONDS - 1);
	json_t *list = json_array();

	while (columns--) {
		int64_t first = (hour->newest / step - columns) * step;
		uint64_t peak = 0;

		for (int64_t at = first < oldest ? oldest : first;
		     at < first + step && at <= hour->newest; at++)
			peak = max_u64(peak, hour->peaks[at % LAST_HOUR_SECONDS]);
		json_array_append_new(list, json_integer((json_int_t)peak));
	}
	return list;
}
