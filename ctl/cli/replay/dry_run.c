/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/dry_run.h"

#include <time.h>

#include "core/policy/access.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/replay/dry_run_past.h"
#include "ctl/cli/replay/dry_run_queue.h"

/* Memory, in the two kinds that count against a limit. The names are those of the status. */
struct amount {
	uint64_t current; /* held by processes */
	uint64_t booked;  /* by jobs, and not yet used */
};

/* The memory and the GPUs that count together against some limits. */
struct usage {
	struct amount total;
	struct amount on[GQ_GPUS_MAX]; /* by index */
	gq_gpu_mask gpus;              /* that count against user_gpu_count */
	gq_gpu_mask working;           /* on which there is memory that is no desktop's */
};

/* A user in the status. The new policy's aliases may make several of these one person. */
struct user {
	const char *name;            /* in the status */
	struct gq_identity identity; /* under the new policy */
	struct usage usage;
};

/* Whom a limit is on: a group, a user, or one process of a user. */
struct holder {
	const struct gq_principal *who;
	bool is_group;
	json_int_t pid; /* 0 unless it is one process */
	enum gq_mode mode;
};

/* A limit that would be exceeded. */
struct excess {
	const char *key; /* of the policy, that sets the limit */
	enum {
		EXCESS_MEMORY,    /* @current and @max are bytes */
		EXCESS_GPU_COUNT, /* they are numbers of GPUs */
		EXCESS_BARRED,    /* @current is the bytes on a GPU that the user may not use */
	} kind;
	int gpu; /* -1 for a limit over all GPUs */
	uint64_t current, max;
	uint64_t booked; /* the text adds it to @current, and --json gives it apart */
};

struct dry_run {
	const json_t *status;
	const struct gq_policy *policy;
	int64_t now;
	struct user *users;
	size_t user_count;
	json_t *rows;        /* for --json, or NULL to print each excess as it is found */
	json_t *idle;        /* likewise, for the work that idle_kill would warn */
	json_t *turned_away; /* the waiting jobs that could never fit */
	bool any_excess;
};

static json_t *excess_json(const struct holder *holder, struct excess excess)
{
	return json_pack("{ss so? sI sI sI so? so? so? ss}", "key", excess.key, "gpu",
			 excess.gpu < 0 ? NULL : json_integer(excess.gpu), "current",
			 (json_int_t)excess.current, "booked", (json_int_t)excess.booked, "max",
			 (json_int_t)excess.max, "user",
			 holder->is_group ? NULL : principal_json(holder->who), "group",
			 holder->is_group ? principal_json(holder->who) : NULL, "pid",
			 holder->pid ? json_integer(holder->pid) : NULL, "mode",
			 gq_mode_name(holder->mode));
}

static void excess_print(const struct holder *holder, struct excess excess)
{
	json_auto_t *name = principal_json(holder->who);

	if (holder->pid)
		printf("pid %" JSON_INTEGER_FORMAT " of ", holder->pid);
	printf("%s %s would be over %s", holder->is_group ? "group" : "user",
	       json_string_value(name) ?: "?", excess.key);
	if (excess.gpu >= 0)
		printf(" on GPU %d", excess.gpu);

	if (excess.kind == EXCESS_GPU_COUNT)
		printf(": %u GPUs of %u", (unsigned int)excess.current, (unsigned int)excess.max);
	else if (excess.kind == EXCESS_BARRED)
		printf(": %s there", gq_size_human(excess.current).str);
	else
		printf(": %s of %s", gq_size_beside(excess.current + excess.booked, excess.max).str,
		       gq_size_beside(excess.max, excess.current + excess.booked).str);
	puts(holder->mode == GQ_MODE_WATCH ? " (only watched)" : "");
}

static void closed_print(const struct holder *holder, int gpu)
{
	json_auto_t *name = principal_json(holder->who);

	printf("user %s is on GPU %d, which would be closed: what runs goes on, and nothing starts\n",
	       json_string_value(name) ?: "?", gpu);
}

static void excess_report(struct dry_run *run, const struct holder *holder, struct excess excess)
{
	run->any_excess = true;
	if (run->rows)
		json_array_append_new(run->rows, excess_json(holder, excess));
	else
		excess_print(holder, excess);
}

/* Adds one of the status's "processes", which is one process on one GPU. */
static void usage_add_process(struct usage *usage, const json_t *process)
{
	int index = (int)field_number(process, "gpu");

	usage->total.current += field_number(process, "current");
	if (gq_gpu_bit(index))
		usage->on[index].current += field_number(process, "current");
	if (field_number(process, "current") && !json_is_true(json_object_get(process, "desktop")))
		usage->working |= gq_gpu_bit(index);
}

/*
 * Adds what @job has booked and not yet used. The status gives that only as a sum. A job books the
 * same on each of its GPUs, so we find the part on one GPU from what the job holds there. The
 * status does not say which jobs run inside @job. If they hold anything, we look for it among the
 * user's other jobs.
 */
static void usage_add_booking(struct usage *usage, const json_t *job, const json_t *processes)
{
	uint64_t unused = field_number(job, "booked"), per_gpu, nested;
	gq_gpu_mask gpus = field_mask(job, "gpus");
	struct usage own = { 0 }, others = { 0 };

	if (!unused || !gpus)
		return;
	per_gpu = (unused + field_number(job, "current")) / gq_gpu_mask_count(gpus);
	rows_for_each(process, processes) {
		const json_t *id = json_object_get(process, "job");

		if (json_equal(id, json_object_get(job, "id")))
			usage_add_process(&own, process);
		else if (!json_is_null(id) &&
			 field_is(process, "user", field_text(job, "user") ?: ""))
			usage_add_process(&others, process);
	}
	nested = sub_floor(field_number(job, "current"), own.total.current);
	usage->total.booked += unused;
	gq_for_each_gpu(index, gpus) {
		uint64_t held = own.on[index].current + min_u64(others.on[index].current, nested);

		usage->on[index].booked += min_u64(sub_floor(per_gpu, held), unused);
	}
}

static void usage_add(struct usage *sum, const struct usage *usage)
{
	sum->total.current += usage->total.current;
	sum->total.booked += usage->total.booked;
	sum->gpus |= usage->gpus;
	sum->working |= usage->working;
	for (int index = 0; index < GQ_GPUS_MAX; index++) {
		sum->on[index].current += usage->on[index].current;
		sum->on[index].booked += usage->on[index].booked;
	}
}

static void limit_check(struct dry_run *run, const struct holder *holder, struct amount amount,
			struct gq_limit limit, int gpu)
{
	if (amount.current + amount.booked > limit.max)
		excess_report(run, holder,
			      (struct excess){ gq_limit_name(&limit), EXCESS_MEMORY, gpu,
					       amount.current, limit.max, amount.booked });
}

static void quota_check(struct dry_run *run, const struct holder *holder, const struct usage *usage,
			const struct gq_quota *quota)
{
	limit_check(run, holder, usage->total, quota->total, -1);
	field_for_each(gpu, run->status, "gpus") {
		struct gq_limit limit = gq_quota_on_gpu(quota, field_number(gpu, "capacity"));
		int index = (int)field_number(gpu, "index");

		if (gq_gpu_bit(index))
			limit_check(run, holder, usage->on[index], limit, index);
	}
}

/*
 * Reports memory on GPUs that the user could not use; a mere booking there is not flagged. Being on
 * a closed GPU is no excess, so only the text mentions it.
 */
static void access_check(struct dry_run *run, const struct holder *holder,
			 const struct usage *usage, struct gq_access_query query)
{
	field_for_each(gpu, run->status, "gpus") {
		struct gq_uuid uuid = { 0 };
		struct gq_access access;
		enum gq_key key;

		gq_uuid_parse(field_text(gpu, "uuid") ?: "", &uuid);
		query.uuid = &uuid;
		query.index = (int)field_number(gpu, "index");
		if (!((usage->gpus | usage->working) & gq_gpu_bit(query.index)))
			continue;
		access = gq_access_of(&query);
		if (access.closed && !run->rows)
			closed_print(holder, query.index);
		key = access.rule == GQ_ACCESS_OWNED ? GQ_KEY_OWNER : GQ_KEY_ALLOWED_GPUS;
		if (gq_access_is_barred(&access) && usage->working & gq_gpu_bit(query.index))
			excess_report(run, holder,
				      (struct excess){ gq_key_name(key), EXCESS_BARRED, query.index,
						       usage->on[query.index].current, 0, 0 });
	}
}

/* Whether what @user holds counts against the limits of @holder. */
static bool counts_for(const struct user *user, const struct holder *holder)
{
	if (!holder->is_group)
		return user->identity.user.id == holder->who->id;
	for (size_t i = 0; i < user->identity.group_count; i++)
		if (user->identity.groups[i].id == holder->who->id)
			return true;
	return false;
}

/*
 * Sums the usage of all who count for @holder. Returns false if one of them comes before @first, in
 * which case @holder has been checked already.
 */
static bool usage_sum(const struct dry_run *run, const struct holder *holder,
		      const struct user *first, struct usage *sum)
{
	*sum = (struct usage){ 0 };
	for (const struct user *user = run->users; user < run->users + run->user_count; user++) {
		if (!counts_for(user, holder))
			continue;
		if (user < first)
			return false;
		usage_add(sum, &user->usage);
	}
	return true;
}

static bool process_counts_for(const struct dry_run *run, const json_t *process,
			       const struct holder *holder)
{
	for (const struct user *user = run->users; user < run->users + run->user_count; user++)
		if (counts_for(user, holder) && field_is(process, "user", user->name))
			return true;
	return false;
}

/* Checks each process of the user @holder against @quota. */
static void processes_check(struct dry_run *run, struct holder holder, const struct gq_quota *quota)
{
	const json_t *rows = json_object_get(run->status, "processes");
	struct usage usage = { 0 };
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		if (!process_counts_for(run, row, &holder))
			continue;
		usage_add_process(&usage, row);
		holder.pid = field_number(row, "pid");
		/* The rows of one process are adjacent, so we check it at its last. */
		if (field_number(json_array_get(rows, i + 1), "pid") == holder.pid)
			continue;
		quota_check(run, &holder, &usage, quota);
		usage = (struct usage){ 0 };
	}
}

/* Reports the process or the job of @row if it has been idle for long enough to be warned. */
static void idle_check(struct dry_run *run, const json_t *row, const struct gq_idle_rule *rule)
{
	const json_t *id = json_object_get(row, "id");
	json_int_t ms = field_number(row, "idle_ms");

	if (ms < gq_idle_after_ms(rule) || field_number(row, "slurm_job"))
		return;
	if (run->idle) {
		json_array_append_new(
			run->idle, json_pack("{sO sO? sO sI}", "user", json_object_get(row, "user"),
					     "pid", id ? NULL : json_object_get(row, "pid"), "job",
					     id ?: json_object_get(row, "job"), "idle_ms", ms));
		return;
	}
	if (id)
		printf("job %s", json_string_value(id) ?: "?");
	else
		printf("pid %" JSON_INTEGER_FORMAT, field_number(row, "pid"));
	printf(" of %s has been idle for %s, and would be ended after a warning%s\n",
	       field_text(row, "user") ?: "?", gq_age_human(ms).str,
	       rule->when == GQ_IDLE_NEEDED ? ", if its memory is needed" : "");
}

/* Checks the processes and the bookings of the user @holder against @rule. */
static void idle_work_check(struct dry_run *run, const struct holder *holder,
			    const struct gq_idle_rule *rule)
{
	bool ends_untracked = gq_policy_untracked(run->policy) == GQ_UNTRACKED_TERMINATE;
	json_int_t checked = 0;

	field_for_each(row, run->status, "processes") {
		if (!process_counts_for(run, row, holder) || !field_number(row, "current") ||
		    field_number(row, "pid") == checked ||
		    !(ends_untracked || json_is_true(json_object_get(row, "tracked"))))
			continue;
		checked = field_number(row, "pid");
		idle_check(run, row, rule);
	}
	field_for_each(row, run->status, "jobs")
		if (process_counts_for(run, row, holder))
			idle_check(run, row, rule);
}

static void user_check(struct dry_run *run, const struct user *user)
{
	struct gq_subject subject = { run->policy, &user->identity, run->now };
	struct holder holder = { .who = &user->identity.user };
	struct gq_rights rights;
	struct usage usage;

	if (!usage_sum(run, &holder, user, &usage))
		return;
	gq_rights_of(&subject, &rights);
	holder.mode = rights.mode;
	processes_check(run, holder, &rights.process);
	if (gq_rights_end_idle(&rights))
		idle_work_check(run, &holder, &rights.idle);
	quota_check(run, &holder, &usage, &rights.user);
	if (gq_gpu_mask_count(usage.gpus) > rights.gpu_count)
		excess_report(run, &holder,
			      (struct excess){ gq_key_name(GQ_KEY_USER_GPU_COUNT), EXCESS_GPU_COUNT,
					       -1, gq_gpu_mask_count(usage.gpus), rights.gpu_count,
					       0 });
	access_check(run, &holder, &usage,
		     (struct gq_access_query){ .policy = run->policy,
					       .identity = &user->identity,
					       .rights = &rights });
}

static void group_check(struct dry_run *run, const struct user *member,
			const struct gq_principal *group)
{
	struct gq_subject subject = { run->policy, &member->identity, run->now };
	struct gq_quota quota = gq_quota_of_group(&subject, group);
	struct gq_principal named = { group->id,
				      (char *)gq_names_canonical(run->policy, true, group->id) };
	struct holder holder = { .who = &named, .is_group = true };
	struct usage usage;

	holder.mode = gq_policy_enforces(run->policy) ? GQ_MODE_ENFORCE : GQ_MODE_WATCH;
	if (usage_sum(run, &holder, member, &usage))
		quota_check(run, &holder, &usage, &quota);
}

/* Finds what the user of the status's @row holds. */
static void user_measure(struct user *user, const json_t *row, const json_t *status)
{
	const json_t *processes = json_object_get(status, "processes");

	user->usage.gpus = field_mask(row, "gpus");
	rows_for_each(process, processes)
		if (field_is(process, "user", user->name))
			usage_add_process(&user->usage, process);
	field_for_each(job, status, "jobs")
		if (field_is(job, "user", user->name))
			usage_add_booking(&user->usage, job, processes);
}

/* Fills @run->users with those who are on a GPU and under the policy. Returns an exit status. */
static int users_read(struct dry_run *run)
{
	const json_t *rows = json_object_get(run->status, "users");

	run->users = calloc(json_array_size(rows) + 1, sizeof(*run->users));
	if (!run->users)
		return print_error(EXIT_FAILURE, "out of memory");
	rows_for_each(row, rows) {
		struct user *user = &run->users[run->user_count];
		int ret;

		if ((!field_number(row, "current") && !field_mask(row, "gpus")) ||
		    json_is_false(json_object_get(row, "governed")))
			continue;
		user->name = field_text(row, "name") ?: "";
		daemon_rename_namesakes(run->status, user->name, field_number(row, "uid"));
		ret = gq_identity_lookup(run->policy, field_number(row, "uid"), &user->identity);
		if (ret)
			return print_error(EXIT_FAILURE, "cannot look up %s: %s", user->name,
					   strerror(-ret));
		user_measure(user, row, run->status);
		run->user_count++;
	}
	return 0;
}

/* Returns the answer for --json, or prints it and returns NULL. */
static json_t *users_check(struct dry_run *run, bool json)
{
	run->rows = json ? json_array() : NULL;
	run->idle = json ? json_array() : NULL;
	for (const struct user *user = run->users; user < run->users + run->user_count; user++) {
		user_check(run, user);
		for (size_t i = 0; i < user->identity.group_count; i++)
			group_check(run, user, &user->identity.groups[i]);
	}
	if (json)
		return json_pack("{si so so sO}", "version", 1, "over", run->rows, "idle",
				 run->idle, "turned_away", run->turned_away);
	rows_for_each(row, run->turned_away)
		printf("waiting job %s (%s) of %s would no longer fit, and be turned away\n",
		       field_text(row, "job") ?: "?", field_text(row, "name") ?: "?",
		       field_text(row, "user") ?: "?");
	if (!run->any_excess && !json_array_size(run->turned_away))
		puts("nobody would be over a limit");
	return NULL;
}

static int present_try(const struct gq_site *site, const struct gq_policy *policy, json_t **answer)
{
	struct gq_error error;
	json_auto_t *status = daemon_ask_verb(site, "status", &error);
	json_auto_t *turned_away = json_array();
	struct dry_run run = { status, policy, .now = time(NULL), .turned_away = turned_away };
	json_t *found = NULL;
	int ret;

	if (!status)
		return print_error(EXIT_FAILURE, "%s", error.text);
	ret = users_read(&run);
	if (!ret && field_number(status, "waiting"))
		ret = dry_run_queue(site, policy, turned_away);
	if (!ret)
		found = users_check(&run, answer);
	if (answer)
		*answer = found;
	while (run.user_count)
		gq_identity_release(&run.users[--run.user_count].identity);
	free(run.users);
	return ret;
}

int dry_run(const struct gq_site *site, struct gq_policy *policy, int64_t since_ms, json_t **answer)
{
	return since_ms ? dry_run_past(site, policy, since_ms, answer) :
			  present_try(site, policy, answer);
}
