/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/which_daemon.h"

#include <errno.h>
#include <time.h>

#include "core/site/policy_file.h"
#include "ctl/cli/common/json.h"

/* Fails if the environment variable @name is set to a path other than @system_path. */
static int variable_check(const char *name, const char *system_path, struct gq_error *error)
{
	const char *value = gq_getenv(name);

	if (!value || gq_paths_agree(value, system_path))
		return 0;
	return gq_fail(error, -EPERM,
		       "%s names %s, but the system daemon governs this machine, with %s; unset it",
		       name, value, system_path);
}

int site_find(struct gq_site *site, struct gq_error *error)
{
	int ret = gq_site_find(site, error);

	if (ret || !site->system)
		return ret;
	ret = variable_check(GQ_ENV_POLICY, site->policy, error);
	if (ret)
		return ret;
	return variable_check(GQ_ENV_SOCKET, site->socket, error);
}

static int policy_match(const struct gq_site *site, const char *served, struct gq_error *error)
{
	if (gq_site_policy_is(site, served ?: ""))
		return 0;
	return gq_fail(error, -EINVAL, "%s is not in force: the daemon at %s serves %s",
		       site->policy, site->socket, served ?: "no policy");
}

void site_warn_of_mismatch(const struct gq_site *site, json_t *reply)
{
	struct gq_error warning;

	if (policy_match(site, field_text(reply, "policy"), &warning))
		json_array_insert_new(json_object_get(reply, "warnings"), 0,
				      json_string(warning.text));
}

int site_adopt_policy(struct gq_site *site, const json_t *reply, struct gq_error *error)
{
	const char *served = field_text(reply, "policy") ?: "";
	int ret = *site->policy ? policy_match(site, field_text(reply, "policy"), error) : 0;

	/* A link to the daemon's policy has another folder beside it, which nobody reads. */
	if (!*site->policy ||
	    (!ret && !site->system &&
	     !gq_paths_agree(gq_policy_folder(site->policy).str, gq_policy_folder(served).str)))
		gq_format(site->policy, sizeof(site->policy), "%s", served);
	return ret;
}

int site_needs_policy(const struct gq_site *site, struct gq_error *error)
{
	if (*site->policy)
		return 0;
	return gq_fail(error, -ENOENT,
		       "there is no policy: install " GQ_SYSTEM_POLICY
		       " for the machine, or set " GQ_ENV_POLICY " for yourself");
}

bool site_state_file(const struct gq_site *site, enum gq_state_file which, char path[PATH_MAX])
{
	char dir[PATH_MAX];

	return gq_site_state_dir(site->system, dir) && gq_state_file_find(site, dir, which, path);
}

struct gq_policy *site_last_good(const struct gq_site *site)
{
	struct gq_policy *policy = NULL;
	char path[PATH_MAX];

	if (site_state_file(site, GQ_STATE_POLICY, path))
		gq_policy_load(path, &policy, NULL);
	return policy;
}

struct gq_cover site_last_good_cover(const struct gq_site *site)
{
	struct gq_policy *policy = site_last_good(site);
	struct gq_cover cover = gq_policy_cover(policy, time(NULL));

	gq_policy_put(policy);
	return cover;
}
