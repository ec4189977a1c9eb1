/* SPDX-License-Identifier: MIT */
#include "core/protocol/refusal.h"

#include <string.h>

#include "core/protocol/messages.h"
#include "core/types/jobid.h"
#include "core/types/line.h"

uint32_t gq_refusal_slurm_job(const struct gq_refusal *refusal)
{
	if (refusal->limit.scope != GQ_SCOPE_JOB || !refusal->name)
		return 0;
	return gq_job_slurm(gq_job_id_parse(refusal->name));
}

static void gpu_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	if (refusal->index < 0)
		gq_text_add(text, "cuda:%u", refusal->ordinal);
	else if ((unsigned int)refusal->index == refusal->ordinal)
		gq_text_add(text, "GPU %d", refusal->index);
	else
		gq_text_add(text, "GPU %d (cuda:%u)", refusal->index, refusal->ordinal);
}

/* A tensor that is allocated in pieces is only known to be larger than the pieces so far. */
static uint64_t request_shown(const struct gq_refusal *refusal)
{
	/* The highest value is printed as "max", but here it is a real request. */
	return refusal->taken ?: min_u64(refusal->requested, GQ_UNLIMITED - 1);
}

static uint64_t room_left(const struct gq_refusal *refusal)
{
	return sub_floor(refusal->limit.max, refusal->used);
}

/* Formats one of the sizes from which the reader can tell that the request did not fit. */
static struct gq_unit_text size_text(const struct gq_refusal *refusal, uint64_t bytes)
{
	uint64_t asked = request_shown(refusal), max = refusal->limit.max;

	if (refusal->limit.scope == GQ_SCOPE_CLAIM)
		return gq_size_human(bytes);
	/* A message about a GPU gives what is left, and one about a limit gives what is held. */
	if (refusal->limit.scope == GQ_SCOPE_GPU)
		return gq_size_at(bytes, gq_precision_for(0, asked, room_left(refusal)));
	return gq_size_at(bytes, gq_precision_for(refusal->used, asked, max));
}

static void request_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_text_add(text, "%s%s", refusal->taken ? "more than " : "",
		    size_text(refusal, request_shown(refusal)).str);
}

void gq_refusal_print_start(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_text_add(text, GQ_MESSAGE_REFUSED);
	if (refusal->requested || !refusal->for_context)
		request_print(refusal, text);
	if (refusal->for_context)
		gq_text_add(text, "%sa new context", refusal->requested ? " for " : "");
	gq_text_add(text, " on ");
	gpu_print(refusal, text);
	gq_text_add(text, ": ");
}

/* Prints where the rule @key is set, as in "(user_mem, policy.ini:7)". */
static void source_print(const struct gq_refusal *refusal, const char *key, struct gq_text *text)
{
	char file[128];

	gq_text_copy(file, basename(refusal->policy), sizeof(file));
	gq_text_add(text, "(%s, %s)", key,
		    gq_line_place(*file ? file : "policy", refusal->fragments, refusal->limit.line)
			    .str);
}

static void contact_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	if (refusal->contact)
		gq_text_add(text, "  for more: %s\n", refusal->contact);
}

/* While the daemon is down no job has a name, so we rely on the shim's guess that it is Slurm's. */
static bool is_unnamed_slurm_job(const struct gq_refusal *refusal)
{
	return refusal->daemon_down && refusal->limit.scope == GQ_SCOPE_JOB &&
	       refusal->cap_is_slurms;
}

static void limit_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	static const char *const scopes[] = {
		[GQ_SCOPE_JOB] = "job",
		[GQ_SCOPE_USER] = "user",
		[GQ_SCOPE_GROUP] = "group",
	};
	const struct gq_limit *limit = &refusal->limit;
	uint32_t slurm_job = gq_refusal_slurm_job(refusal);

	if (!refusal->name)
		gq_text_add(text, "this process holds");
	else if (slurm_job)
		gq_text_add(text, "Slurm job %u holds", slurm_job);
	else if (refusal->containers && limit->scope == GQ_SCOPE_USER)
		gq_text_add(text, "containers with no owner together hold");
	else
		gq_text_add(text, "%s %s holds", scopes[limit->scope], refusal->name);
	gq_text_add(text, " %s of %s ", size_text(refusal, refusal->used).str,
		    size_text(refusal, limit->max).str);

	if (slurm_job)
		gq_text_add(text, "(its shards, --gres=shard)");
	else if (is_unnamed_slurm_job(refusal))
		gq_text_add(text, "(its Slurm job's shards, --gres=shard)");
	else if (refusal->in_whole_job)
		gq_text_add(text, "(all that it could book of whole GPUs)");
	else if (limit->scope == GQ_SCOPE_JOB)
		gq_text_add(text, "(gpuquota run --mem%s)", limit->per_gpu ? "-per-gpu" : "");
	else
		source_print(refusal, gq_limit_name(limit), text);
	gq_text_add(text, "\n");
}

/*
 * On a full GPU the reader first wants to know whose memory it is, so @by_user puts the user first.
 * Under a limit, the process comes first.
 */
static void holder_print(const struct gq_holder *holder, bool by_user, bool with_title,
			 struct gq_text *text)
{
	const char *name = with_title && *holder->title ? holder->title : holder->command;
	struct gq_unit_text size = gq_size_human(holder->bytes);

	if (by_user)
		gq_text_add(text, "; %s %s (pid %d, %s", holder->user, size.str, holder->pid, name);
	else
		gq_text_add(text, "; pid %d (%s%s%s", holder->pid, name, holder->user ? ", " : "",
			    holder->user ?: "");
	if (holder->dead)
		gq_text_add(text, ", dead");
	else if (holder->stopped)
		gq_text_add(text, ", stopped");
	else if (holder->idle_ms)
		gq_text_add(text, ", idle %s", gq_age_human(holder->idle_ms).str);
	gq_text_add(text, ")%s%s", by_user ? "" : " ", by_user ? "" : size.str);
}

static void holders_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	size_t listed = min_u64(refusal->holder_count, GQ_REFUSAL_HOLDERS);

	gq_text_add(text, "  this process %s", gq_size_human(refusal->own).str);
	if (refusal->overhead)
		gq_text_add(text, " (%s of it context and code)",
			    gq_size_human(refusal->overhead).str);
	if (refusal->booked)
		gq_text_add(text, "; %s booked and not yet used",
			    gq_size_human(refusal->booked).str);
	for (size_t i = 0; i < listed; i++)
		holder_print(&refusal->holders[i],
			     refusal->holders[i].user && refusal->limit.scope == GQ_SCOPE_GPU,
			     refusal->with_titles, text);
	if (refusal->holder_count > listed)
		gq_text_add(text, "; and %zu more", refusal->holder_count - listed);
}

static void booked_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_text_add(text, "other jobs have booked %s of what is free, which leaves %s (booked)\n",
		    gq_size_human(refusal->booked).str, size_text(refusal, room_left(refusal)).str);
	if (refusal->booker)
		gq_text_add(text, "  %s has booked the most\n", refusal->booker);
	gq_text_add(text, "  see 'gpuquota jobs'; %s\n",
		    refusal->in_slurm ? "Slurm's --gres=shard:N books room" :
					"'gpuquota run --mem SIZE --wait' queues for room");
}

static void claimed_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_text_add(text, "you are borrowing it, and %s is waiting for it (claimed)\n",
		    refusal->name);
	if (refusal->limit.max)
		gq_text_add(text, "  until then, this process cannot grow past its peak of %s\n",
			    gq_size_human(refusal->limit.max).str);
	else
		gq_text_add(text, "  until then, you can start nothing new there\n");
}

static void over_limit_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	limit_print(refusal, text);
	if (refusal->holder_count || refusal->overhead || refusal->booked) {
		holders_print(refusal, text);
		gq_text_add(text, "\n");
	}
	if (refusal->booker)
		gq_text_add(text, "  %s has booked the most; see 'gpuquota jobs'\n",
			    refusal->booker);

	if (refusal->requested > refusal->limit.max)
		gq_text_add(text, "  this one request is more than the whole limit%s\n",
			    refusal->daemon_down ? "" : "; see 'gpuquota why'");
	else
		gq_text_add(text, "  free some%s\n",
			    refusal->daemon_down ? "" : ", or see 'gpuquota why'");

	if (gq_refusal_slurm_job(refusal))
		gq_text_add(text, "  for more: ask Slurm for more shards, with --gres=shard:N\n");
	else if (refusal->containers)
		gq_text_add(
			text,
			"  under 'gpuquota docker run' or 'gpuquota podman run', your own limits apply instead\n");
	/* Users choose a job's limit themselves, so the contact cannot help with that. */
	if (refusal->limit.scope != GQ_SCOPE_JOB)
		contact_print(refusal, text);
}

void gq_refusal_print(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_refusal_print_start(refusal, text);
	if (refusal->limit.scope == GQ_SCOPE_GPU)
		booked_print(refusal, text);
	else if (refusal->limit.scope == GQ_SCOPE_CLAIM)
		claimed_print(refusal, text);
	else
		over_limit_print(refusal, text);
}

void gq_refusal_print_full(const struct gq_refusal *refusal, int other, uint64_t room,
			   struct gq_text *text)
{
	uint64_t left = room_left(refusal);
	/*
	 * The request may seem to fit. The cause is then a memory pool with a size of its own, a
	 * fragmented GPU, or a holder that we cannot see.
	 */
	bool unexplained =
		!refusal->daemon_down && !refusal->for_context && refusal->requested <= left;

	gpu_print(refusal, text);
	gq_text_add(text, " %s (not your quota): asked for ",
		    unexplained ? "is out of memory, says the driver" : "is full");
	if (refusal->for_context)
		gq_text_add(text, "a new context");
	else
		request_print(refusal, text);
	if (refusal->daemon_down) {
		gq_text_add(text, "\n");
		return;
	}
	gq_text_add(text, ", %s %s\n", size_text(refusal, left).str,
		    unexplained ? "seemed free" : "free");
	holders_print(refusal, text);
	if (other >= 0)
		gq_text_add(text, "; GPU %d has %s free", other, size_text(refusal, room).str);
	gq_text_add(text, "\n  see 'gpuquota why'\n");
}

void gq_refusal_print_unasked(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_text_add(text, "PyTorch gave up on ");
	gpu_print(refusal, text);
	gq_text_add(
		text,
		" without asking the driver: it needs more than the %s that you may use there, or than a fraction that the program has set\n",
		gq_size_human(refusal->limit.max).str);
	gq_text_add(text, "  see 'gpuquota why'\n");
}

void gq_refusal_print_managed(const struct gq_refusal *refusal, struct gq_text *text)
{
	gq_refusal_print_start(refusal, text);
	gq_text_add(text, "managed memory is not allowed for %s ", refusal->name ?: "you");
	source_print(refusal, "unified_memory = deny", text);
	gq_text_add(text, "\n  a smaller batch will not help; allocate plain device memory\n");
	contact_print(refusal, text);
}

/* Prints @advice, which leads to another GPU, unless there is none to go to. It may be NULL. */
static void other_gpu_advise(const struct gq_refusal *refusal, const char *advice,
			     struct gq_text *text)
{
	if (refusal->none_open)
		gq_text_add(text, "  no GPU is open to you now: %s\n", refusal->none_open);
	else if (advice)
		gq_text_add(text, "  %s\n", advice);
	contact_print(refusal, text);
}

void gq_refusal_print_not_allowed(const struct gq_refusal *refusal,
				  const struct gq_gpu_set *allowed, struct gq_text *text)
{
	struct gq_text rule = GQ_TEXT(160);

	gq_text_add(&rule, "allowed_gpus%s", allowed ? " = " : "");
	if (allowed)
		gq_gpu_set_print(allowed, &rule);
	gpu_print(refusal, text);
	gq_text_add(text, " is not allowed for %s ", refusal->name ?: "you");
	source_print(refusal, rule.buf, text);
	gq_text_add(text, "; a smaller batch will not help\n");
	other_gpu_advise(refusal,
			 allowed && gq_gpu_set_names_any(allowed) ?
				 "'gpuquota env' prints the CUDA_VISIBLE_DEVICES to use" :
				 NULL,
			 text);
}

void gq_refusal_print_owned(const struct gq_refusal *refusal, const char *owners,
			    struct gq_text *text)
{
	char rule[160];

	gq_format(rule, sizeof(rule), "owner%s%s", owners ? " = " : "", owners ?: "");
	gpu_print(refusal, text);
	gq_text_add(text, " belongs to others, and is not lent ");
	source_print(refusal, rule, text);
	gq_text_add(text, "; a smaller batch will not help\n");
	other_gpu_advise(
		refusal,
		"name another in CUDA_VISIBLE_DEVICES, or unset that and let 'gpuquota run --gpus 1' pick one",
		text);
}

void gq_refusal_print_closed(const struct gq_refusal *refusal, const char *reason,
			     struct gq_text *text)
{
	const char *advice =
		"name an open one in CUDA_VISIBLE_DEVICES, or unset that and queue with 'gpuquota run --mem SIZE --wait'";
	char shown[400]; /* so that the rest of the message fits a reply */

	gq_text_shorten(shown, reason ?: "", sizeof(shown));
	gpu_print(refusal, text);
	gq_text_add(text, " is closed to new work%s%s ", reason ? ": " : "", shown);
	source_print(refusal, "closed", text);
	gq_text_add(text, "; a smaller batch will not help\n");
	if (refusal->in_slurm)
		advice = "Slurm does not know that; ask for another GPU or node";
	else if (refusal->in_placed_job)
		advice =
			"start the job again; it then gets an open GPU, or with --wait waits for one";
	other_gpu_advise(refusal, advice, text);
}

void gq_refusal_print_no_context(const struct gq_refusal *refusal, const char *cause,
				 struct gq_text *text)
{
	gpu_print(refusal, text);
	gq_text_add(text, GQ_MESSAGE_NO_CONTEXT " (not your quota): %s\n", cause);
	if (!refusal->daemon_down)
		gq_text_add(text, "  a smaller batch will not help; see 'gpuquota why'\n");
}

void gq_refusal_print_gpu_count(const struct gq_refusal *refusal, gq_gpu_mask used,
				struct gq_text *text)
{
	char rule[48];

	gq_format(rule, sizeof(rule), "user_gpu_count = %u", (unsigned int)refusal->limit.max);
	gpu_print(refusal, text);
	gq_text_add(text, " is one GPU too many for %s ", refusal->name);
	source_print(refusal, rule, text);
	gq_text_add(text, "; a smaller batch will not help\n");
	if (used) {
		gq_text_add(text, "  you are on GPU%s ", used & (used - 1) ? "s" : "");
		gq_gpu_mask_print(used, true, text);
		gq_text_add(text, "; work there, or see 'gpuquota status' for what to end\n");
	}
	contact_print(refusal, text);
}

void gq_refusal_print_no_policy(const struct gq_refusal *refusal, const char *cause,
				struct gq_text *text)
{
	gq_refusal_print_start(refusal, text);
	gq_text_add(text, "there is no usable policy\n  %s\n", cause);
	gq_text_add(text, "  a smaller batch will not help; mend the file, see 'gpuquota check'\n");
}
