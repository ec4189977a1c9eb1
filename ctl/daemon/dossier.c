/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/dossier.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/trace.h"
#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"

/* Under a flood of failures: how often /proc is read, and how often history is written. */
#define LOOK_MS 100
#define NEWS_MS (1000 - TICK_MS)

/* A program that works on for so long has coped, even if it needs no more from the driver. */
#define SURVIVAL_MS 60000

struct incident {
	struct snapshot snapshot;
	struct gq_trace trace; /* up to the failure */
	uint64_t allocations, count;
	int64_t at, looked_at, told_at; /* by gq_now_ms() */
	int64_t wall_ms;
	bool recovered, untold;
	char message[320];
};

struct dossier {
	int64_t opened_ms; /* since 1970 */
	struct gq_trace trace;
	struct incident *incident; /* or NULL */
};

static struct dossier *dossier_of(struct process *process)
{
	if (!process->dossier) {
		process->dossier = calloc(1, sizeof(*process->dossier));
		if (process->dossier)
			process->dossier->opened_ms = gq_wall_ms();
	}
	return process->dossier;
}

static uint64_t allocations_of(const struct gq_client *client)
{
	uint64_t count = 0;

	for (unsigned int i = 0; client->page && i < client->device_count; i++)
		count += gq_peek(client->page->devices[i].allocations);
	return count;
}

void dossier_observe(struct process *process)
{
	struct dossier *dossier = dossier_of(process);
	struct gq_client *client = &process->client;
	struct incident *incident = dossier ? dossier->incident : NULL;

	if (!dossier)
		return;
	/*
	 * The page leaves out a request that the driver has yet to answer, and may refuse. Until a
	 * tracked process has rejoined there is only the roster's figure, which includes its stock.
	 */
	if (client->page)
		gq_trace_add(&dossier->trace, gq_now_ms(), client->held, client->crest);
	else if (!process->tracked)
		gq_trace_add(&dossier->trace, gq_now_ms(), gq_client_current(client, GQ_ALL_GPUS),
			     client->crest);
	client->crest = 0;

	if (!incident || incident->recovered)
		return;
	incident->recovered = allocations_of(client) > incident->allocations ||
			      (process->conduct.working &&
			       process->conduct.active_at - incident->at > SURVIVAL_MS &&
			       dossier->trace.level >= incident->trace.level);
	incident->untold |= incident->recovered;
}

void dossier_fail(struct process *process, const struct failure *failure, const char *text)
{
	struct dossier *dossier = dossier_of(process);
	struct incident *incident;
	int64_t now = gq_now_ms();
	bool look;

	if (dossier && !dossier->incident)
		dossier->incident = calloc(1, sizeof(*incident));
	incident = dossier ? dossier->incident : NULL;
	if (!incident)
		return;
	look = !incident->count++ || now - incident->looked_at >= LOOK_MS;
	if (look)
		incident->looked_at = now;

	snapshot_take(&incident->snapshot, process, failure, look);
	incident->trace = dossier->trace;
	incident->allocations = allocations_of(&process->client);
	incident->at = now;
	incident->wall_ms = gq_wall_ms();
	incident->recovered = false;
	incident->untold = true;
	gq_text_copy(incident->message, text,
		     min_u64(strcspn(text, "\n") + 1, sizeof(incident->message)));
}

bool dossier_has_failure(const struct process *process)
{
	return process->dossier && process->dossier->incident;
}

bool dossier_take_news(struct process *process)
{
	struct incident *incident = process->dossier ? process->dossier->incident : NULL;

	if (!incident || !incident->untold ||
	    (incident->told_at && gq_now_ms() - incident->told_at < NEWS_MS))
		return false;
	incident->untold = false;
	incident->told_at = gq_now_ms();
	return true;
}

static json_t *trace_json(const struct gq_trace *trace)
{
	json_t *lows = json_array(), *peaks = json_array();

	for (size_t i = 0; i < trace->count; i++) {
		json_array_append_new(lows, json_integer(json_size(trace->slots[i].low)));
		json_array_append_new(peaks, json_integer(json_size(trace->slots[i].peak)));
	}
	return json_pack("{sI sI so so}", "step_ms", (json_int_t)trace->step_ms, "level",
			 json_size(trace->level), "lows", lows, "peaks", peaks);
}

/*
 * A daemon that restarts knows nothing of earlier failures, and must not write over them. So the
 * key tells apart the dossiers of one process.
 */
static json_t *identity_json(const struct process *process)
{
	const struct life *life = &process->life;
	uint32_t slurm_job = job_slurm_id(process->job);

	return json_pack("{so sI ss si sI ss? so? ss?}", "key",
			 json_sprintf("%d-%llu-%lld", life->pid, (unsigned long long)life->start,
				      (long long)process->dossier->opened_ms),
			 "uid", (json_int_t)process->user->identity.user.id, "user",
			 process->user->name, "pid", life->pid, "start_ticks",
			 json_size(life->start), "job", process->job ? process->job->name : NULL,
			 "slurm_job", slurm_job ? json_integer(slurm_job) : NULL, "container",
			 *process->container ? process->container : NULL);
}

static json_t *story_json(const struct process *process, bool ended)
{
	const struct incident *incident = process->dossier->incident;
	const struct gq_trace *trace = incident ? &incident->trace : &process->dossier->trace;
	int64_t now = gq_wall_ms(), at = incident ? incident->wall_ms : now;
	const char *fate = ended ? "exited" : "running";

	return json_pack("{ss sI so? ss sI ss? ss? so}", "time", gq_date_utc(at / 1000).text,
			 "time_ms", (json_int_t)at, "ended_ms", ended ? json_integer(now) : NULL,
			 "outcome", incident && incident->recovered ? "recovered" : fate,
			 "failures", json_size(incident ? incident->count : 0), "message",
			 incident ? incident->message : NULL, "contact",
			 gq_policy_contact(config_policy()), "trace", trace_json(trace));
}

json_t *dossier_record(struct process *process, bool ended)
{
	struct snapshot now;
	json_t *record;

	if (!dossier_of(process))
		return NULL;
	if (dossier_has_failure(process)) {
		record = snapshot_json(&process->dossier->incident->snapshot);
	} else {
		snapshot_take(&now, process, NULL, !ended);
		record = snapshot_json(&now);
	}
	if (!json_object_update_new(record, identity_json(process)) &&
	    !json_object_update_new(record, story_json(process, ended)))
		return record;
	json_decref(record);
	return NULL;
}

void dossier_free(struct process *process)
{
	if (process->dossier)
		free(process->dossier->incident);
	free(process->dossier);
	process->dossier = NULL;
}
