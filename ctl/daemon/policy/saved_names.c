/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/saved_names.h"

#include <stdlib.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/users/alias_patterns.h"
#include "core/users/saved_answers.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/loop/worker.h"

#define RETRY_MS 5000

static struct {
	struct gq_policy *policy;
	struct gq_members logins;
	bool changed;
	int64_t retry_at;
	struct gq_error warning;
} saved;

/* The input and result of a write. They belong to its thread while that runs. */
static struct {
	struct gq_file file;
	struct gq_error error;
	int ret;
} writing;

void saved_names_load(struct gq_policy *policy)
{
	char path[PATH_MAX];

	if (state_file_find(GQ_STATE_NAMES, path))
		gq_saved_answers_load(path, policy, &saved.logins);
}

/* A policy that names nobody needs no file. */
static bool writer_prepare(struct worker *worker)
{
	if (!saved.changed || !saved.policy ||
	    !(saved.policy->name_count || saved.policy->has_patterns) ||
	    gq_now_ms() < saved.retry_at)
		return false;
	saved.changed = !gq_saved_answers_print(saved.policy, &saved.logins, &writing.file);
	if (saved.changed)
		free(writing.file.data);
	return !saved.changed;
}

static void writer_run(struct worker *worker)
{
	writing.ret = state_file_save(GQ_STATE_NAMES, &writing.file, &writing.error);
}

static void writer_done(struct worker *worker, bool ran)
{
	saved.warning.text[0] = '\0';
	if (!ran || writing.ret) {
		saved.changed = true;
		saved.retry_at = gq_now_ms() + RETRY_MS;
	}
	if (ran && writing.ret)
		gq_error_set(&saved.warning,
			     "cannot keep users' names and groups for a restart: %s",
			     writing.error.text);
	free(writing.file.data);
}

static struct worker writer = { .prepare = writer_prepare, .run = writer_run, .done = writer_done };

void saved_names_put_policy(struct gq_policy *policy)
{
	gq_policy_get(policy);
	gq_policy_put(saved.policy);
	saved.policy = policy;
	saved.changed = true;
	worker_request(&writer);
}

void saved_names_put_login(uint32_t uid, const struct gq_identity *identity)
{
	const struct gq_identity *old = saved_names_login(uid);

	if (old ? gq_identity_equal(old, identity) : !identity->user.name)
		return;
	gq_members_put(&saved.logins, uid, identity);
	saved.changed = true;
	worker_request(&writer);
}

const struct gq_identity *saved_names_login(uint32_t uid)
{
	return gq_members_identity(&saved.logins, uid);
}

const struct gq_identity *saved_names_person(const struct gq_policy *policy,
					     const struct gq_principal *login)
{
	const struct gq_identity *last = saved_names_login(login->id);

	if (!gq_patterns_claim(policy, login))
		return NULL;
	for (size_t i = 0; i < saved.logins.count; i++) {
		const struct gq_identity *identity = &saved.logins.logins[i].identity;
		const char *name = identity->user.name;

		if (!name || identity->user.id != saved.logins.logins[i].uid)
			continue;
		/* The directory may have taken the hub's name for another spelling of this one. */
		if (((last && last->user.name && !strcmp(last->user.name, name)) ||
		     gq_patterns_join(policy, login->name, name)) &&
		    gq_patterns_accept(policy, &identity->user))
			return identity;
	}
	return NULL;
}

void saved_names_copy_logins(struct gq_members *members)
{
	for (size_t i = 0; i < saved.logins.count; i++)
		gq_members_put(members, saved.logins.logins[i].uid,
			       &saved.logins.logins[i].identity);
}

bool saved_names_are_pending(void)
{
	return writer.running;
}

const char *saved_names_warning(void)
{
	return *saved.warning.text ? saved.warning.text : NULL;
}

void saved_names_tick(void)
{
	worker_request(&writer);
}
