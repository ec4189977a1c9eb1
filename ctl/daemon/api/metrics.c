/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/metrics.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ctl/daemon/api/status.h"
#include "ctl/daemon/api/status_view.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/publish/metrics_file.h"

enum subject_kind {
	MACHINE,
	GPU,
	USER,
	GROUP,
	JOB
};

/* clang-format off */
enum figure {
	WARNINGS, RUNNING, WAITING,                                  /* of the machine */
	CAPACITY, USED, BUSY,                                        /* of a GPU; BUSY in percent */
	CURRENT, PEAK, MAX, BOOKED, REFUSALS, RETRIES, WOULD_REFUSE, /* of an account */
	IDLE, UNTRACKED, OVER,                                       /* of a user */
	FIGURE_COUNT
};
/* clang-format on */

/* A *subject* is one thing that metrics are about, such as one user. */
struct subject {
	enum subject_kind kind;
	char labels[192];               /* with their braces, or "" */
	uint64_t figures[FIGURE_COUNT]; /* UINT64_MAX, as for no limit, gives no line */
};

/* A metric has a line for each subject of its kind. A name that ends in _total is a counter's. */
static const struct metric {
	const char *name;
	enum subject_kind kind;
	enum figure figure;
	const char *help;
} metrics[] = {
	{ "warnings", MACHINE, WARNINGS, "Warnings that gpuquota status shows." },
	{ "jobs_running", MACHINE, RUNNING, "Jobs that run." },
	{ "jobs_waiting", MACHINE, WAITING, "Jobs in the queue." },
	{ "gpu_capacity_bytes", GPU, CAPACITY, "Memory of the GPU." },
	{ "gpu_current_bytes", GPU, CURRENT, "Memory charged to users." },
	{ "gpu_used_bytes", GPU, USED, "Memory in use according to NVML." },
	{ "gpu_booked_bytes", GPU, BOOKED, "Memory booked and not yet used." },
	{ "gpu_utilization_ratio", GPU, BUSY, "Share of the time in which a kernel ran." },
	{ "user_current_bytes", USER, CURRENT, "Memory that the user holds." },
	{ "user_peak_bytes", USER, PEAK, "The most held since the daemon started." },
	{ "user_max_bytes", USER, MAX, "The limit user_mem, if there is one." },
	{ "user_booked_bytes", USER, BOOKED, "Memory booked and not yet used." },
	{ "user_idle_bytes", USER, IDLE, "Memory held by idle processes." },
	{ "user_untracked_bytes", USER, UNTRACKED, "Memory held without the shim." },
	{ "user_over", USER, OVER, "1 if the user is above a limit." },
	{ "user_refusals_total", USER, REFUSALS, "Requests that were refused." },
	{ "user_retries_total", USER, RETRIES, "Requests that a framework could try again." },
	{ "user_would_refuse_total", USER, WOULD_REFUSE, "Requests let through by watch." },
	{ "group_current_bytes", GROUP, CURRENT, "Memory that the pooled group holds." },
	{ "group_max_bytes", GROUP, MAX, "The limit group_mem, if there is one." },
	{ "group_refusals_total", GROUP, REFUSALS, "Requests of members that were refused." },
	{ "job_current_bytes", JOB, CURRENT, "Memory that the Slurm job holds here." },
	{ "job_peak_bytes", JOB, PEAK, "The most that it has held here." },
	{ "job_max_bytes", JOB, MAX, "What its shards here are worth, if it has any." },
	{ "job_refusals_total", JOB, REFUSALS, "Its requests that were refused." },
};

struct label {
	char str[2 * sizeof(((struct user *)0)->name)];
};

/* Names are clean, so they have no line break to escape. */
static struct label label_escape(const char *name)
{
	struct label label = { "" };

	for (char *to = label.str; *name; *to++ = *name++)
		if (*name == '"' || *name == '\\')
			*to++ = '\\';
	return label;
}

static void account_fill(struct subject *subject, enum subject_kind kind,
			 const struct gq_account *account)
{
	subject->kind = kind;
	subject->figures[CURRENT] = gq_account_current(account, GQ_ALL_GPUS);
	subject->figures[PEAK] = max_u64(account->peak, subject->figures[CURRENT]);
	subject->figures[MAX] = account->quota.total.max;
	subject->figures[BOOKED] = gq_account_unused(account, GQ_ALL_GPUS, gq_account_current);
	subject->figures[REFUSALS] = account->refusals;
	subject->figures[RETRIES] = account->retries;
	subject->figures[WOULD_REFUSE] = account->would_refuse;
}

static void gpu_fill(struct subject *subject, const struct gpu *gpu)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	subject->kind = GPU;
	gq_format(subject->labels, sizeof(subject->labels), "{gpu=\"%d\",uuid=\"%s\"}", gpu->index,
		  gq_uuid_format(&gpu->uuid, uuid));
	subject->figures[CAPACITY] = gpu->ledger.capacity;
	subject->figures[CURRENT] = gq_account_current(&machine, &gpu->ledger);
	subject->figures[BOOKED] = gq_account_unused(&machine, &gpu->ledger, gq_account_current);
	subject->figures[USED] = gpu->used;
	subject->figures[BUSY] = gpu->utilization;
}

/* Two users can have one name, so the uid is a label too. */
static void user_fill(struct subject *subject, const struct view *view, const struct user *user)
{
	const struct process *process;

	account_fill(subject, USER, &user->account);
	gq_format(subject->labels, sizeof(subject->labels), "{user=\"%s\",uid=\"%u\"}",
		  label_escape(user->name).str, user->identity.user.id);
	subject->figures[MAX] = view_user_max(user);
	subject->figures[OVER] = view_user_is_over(view, user);
	list_for_each(process, &processes, node) {
		if (process->user != user)
			continue;
		if (activity_idle_ms(process))
			subject->figures[IDLE] += gq_process_current(&process->ledger, GQ_ALL_GPUS);
		if (!process->tracked && !process->dead)
			subject->figures[UNTRACKED] +=
				gq_process_current(&process->ledger, GQ_ALL_GPUS);
	}
}

/* Fills @subjects, which are zeroed, and returns their end. The first is the machine. */
static struct subject *subjects_fill(struct subject *subjects, const struct view *view)
{
	json_auto_t *warnings = status_warnings();
	struct subject *next = subjects + 1;
	const struct group *group;
	const struct user *user;
	const struct job *job;

	subjects[0].figures[WARNINGS] = json_array_size(warnings);
	for (unsigned int i = 0; i < view->gpu_count; i++)
		gpu_fill(next++, view->gpus[i]);
	list_for_each(user, &users, node)
		if (view_lists_user(view, user))
			user_fill(next++, view, user);
	list_for_each(group, &groups, node) {
		if (gq_quota_is_unlimited(&group->account.quota))
			continue;
		gq_format(next->labels, sizeof(next->labels), "{group=\"%s\",gid=\"%u\"}",
			  label_escape(group->name).str, group->gid);
		account_fill(next++, GROUP, &group->account);
	}
	list_for_each(job, &jobs, node) {
		subjects[0].figures[RUNNING] += job_has_started(job);
		subjects[0].figures[WAITING] += job_is_pending(job);
		/*
		 * A job inside a Slurm job is in that one's figures, and would count twice in a
		 * sum.
		 */
		if (!job_has_started(job) || !gq_job_slurm(job->id))
			continue;
		gq_format(next->labels, sizeof(next->labels), "{slurm_job=\"%u\",user=\"%s\"}",
			  job_slurm_id(job), label_escape(job_person(job)->name).str);
		account_fill(next++, JOB, &job->account);
	}
	return next;
}

static void metric_print(FILE *out, const struct metric *metric, const struct subject *subjects,
			 const struct subject *end)
{
	fprintf(out, "# HELP gpuquota_%s %s\n# TYPE gpuquota_%s %s\n", metric->name, metric->help,
		metric->name, strstr(metric->name, "_total") ? "counter" : "gauge");
	for (const struct subject *subject = subjects; subject < end; subject++) {
		uint64_t figure = subject->figures[metric->figure];

		if (subject->kind != metric->kind || figure == UINT64_MAX)
			continue;
		fprintf(out, "gpuquota_%s%s ", metric->name, subject->labels);
		if (metric->figure == BUSY)
			fprintf(out, "%g\n", (double)figure / 100);
		else
			fprintf(out, "%" PRIu64 "\n", min_u64(figure, INT64_MAX));
	}
}

static int metrics_print(FILE *out, const struct view *view)
{
	size_t most = 1 + view->gpu_count + list_length(&users) + list_length(&groups) +
		      list_length(&jobs);
	struct subject *subjects = calloc(most, sizeof(*subjects)), *end;

	if (!subjects)
		return -ENOMEM;
	end = subjects_fill(subjects, view);
	for (size_t i = 0; i < ARRAY_SIZE(metrics); i++)
		metric_print(out, &metrics[i], subjects, end);
	free(subjects);
	return 0;
}

/* Returns the whole text, for the caller to free, or NULL if memory is short. */
static char *metrics_build(struct user *caller)
{
	char *text = NULL;
	struct view view;
	bool failed;
	size_t len;
	FILE *out = open_memstream(&text, &len);

	if (!out)
		return NULL;
	failed = view_take(&view, caller) || metrics_print(out, &view) || ferror(out);
	view_release(&view);
	if (!fclose(out) && !failed)
		return text;
	free(text);
	return NULL;
}

json_t *verb_metrics(struct call *call)
{
	bool stale = peer_awaits_sample(call->peer, sampler_period_ms() / 10, CALL_WAIT_MS);
	json_t *reply;
	char *text;

	if (call_waits_for(call, stale || !call->user->lookup.ended))
		return NULL;
	text = metrics_build(user_person(call->user));
	reply = text ? json_pack("{so ss}", "policy", status_policy(), "text", text) : NULL;
	free(text);
	return reply;
}

void metrics_tick(void)
{
	struct user *self;

	if (!metrics_file_is_due() || sampler_is_coming(SAMPLE_FIRST))
		return;
	/* A user whose name is still being looked up would start a series under their uid. */
	self = user_get(geteuid());
	if (self && !user_lookups_are_running(true, CALL_WAIT_MS))
		metrics_file_write(metrics_build(self));
}
