/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/config.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/identity.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/user.h"
#include "ctl/daemon/watch.h"
#include "ctl/daemon/work.h"

#define AUDIT_LISTED_MAX 20

/* A search for unknown names, which asks NSS. */
struct audit {
	struct work work;
	struct gq_policy *policy; /* NULL if none is running; ours to free if replaced meanwhile */
	struct gq_error found[AUDIT_LISTED_MAX];
	size_t count;
};

static struct {
	struct gq_policy *policy;
	struct gq_error error;
	struct gq_error unkept; /* why there is no copy of the last good text */
	struct audit running, finished;
} config;

const struct gq_policy *config_policy(void)
{
	return config.policy;
}

const char *config_error(void)
{
	return *config.error.text ? config.error.text : NULL;
}

bool config_is_unusable(void)
{
	return *gpuquotad.site.policy && !config.policy;
}

bool config_is_auditing(void)
{
	return config.running.policy;
}

static void audit_report(void *arg, const char *text)
{
	struct audit *audit = arg;

	if (audit->count < AUDIT_LISTED_MAX)
		gq_fail(&audit->found[audit->count], 0, "%s", text);
	audit->count++;
}

static void audit_run(struct work *work)
{
	struct audit *audit = container_of(work, struct audit, work);

	gq_policy_audit(audit->policy, gpuquotad.site.policy, audit_report, audit);
}

static void audit_start(void);

static void audit_done(struct work *work)
{
	struct gq_policy *audited = config.running.policy;

	config.running.policy = NULL;
	if (audited == config.policy) {
		config.finished = config.running;
		return;
	}
	gq_policy_free(audited);
	audit_start();
}

/* One at a time, or a directory that hangs would cost a thread for every reload. */
static void audit_start(void)
{
	config.finished.count = 0;
	if (config_is_auditing())
		return;
	config.running =
		(struct audit){ .work = { audit_run, audit_done }, .policy = config.policy };
	if (work_start(&config.running.work))
		config.running.policy = NULL;
}

static void policy_install(struct gq_policy *policy)
{
	if (config.policy != config.running.policy)
		gq_policy_free(config.policy);
	config.policy = policy;
	users_apply_policy();
	audit_start();
}

static bool last_good_path(char path[PATH_MAX])
{
	return *gpuquotad.state_dir &&
	       gq_site_last_good(&gpuquotad.site, gpuquotad.state_dir, path);
}

static bool file_has_text(const char *path, const struct gq_file *wanted)
{
	struct gq_error ignored;
	struct gq_file file;
	bool same;

	if (gq_file_read(path, GQ_POLICY_SIZE_MAX, &file, &ignored))
		return false;
	same = file.mode == (wanted->mode & 0644) && !strcmp(file.data, wanted->data);
	free(file.data);
	return same;
}

/* The copy is as readable as the original: shims read it when the daemon is down. */
static int file_replace(const char *path, const struct gq_file *file, struct gq_error *error)
{
	char temp[PATH_MAX + 8];
	int fd, ret = 0;

	gq_format(temp, sizeof(temp), "%s.XXXXXX", path);
	fd = mkostemp(temp, O_CLOEXEC);
	if (fd < 0)
		return gq_fail_errno(error, "%s", path);

	errno = ENOSPC; /* what a short write means */
	if (write(fd, file->data, file->len) != (ssize_t)file->len ||
	    fchmod(fd, file->mode & 0644) || fsync(fd) || rename(temp, path)) {
		ret = gq_fail_errno(error, "%s", path);
		unlink(temp);
	}
	close(fd);
	return ret;
}

static int last_good_save(const struct gq_file *file, struct gq_error *error)
{
	char path[PATH_MAX];

	if (!last_good_path(path))
		return gq_fail(error, -ENOENT, "there is no state folder, since HOME is not set");
	if (file_has_text(path, file))
		return 0;
	return dir_make(gpuquotad.state_dir, gpuquotad.serves_all ? 0755 : 0700, error) ?:
		       file_replace(path, file, error);
}

void config_apply(struct gq_file *file, const struct gq_error *error)
{
	const char *path = gpuquotad.site.policy;
	struct gq_policy *policy;

	if (!file)
		config.error = *error;
	if (!file || gq_policy_parse(path, file->data, file->len, &policy, &config.error)) {
		log_line("%s", config.error.text);
	} else {
		config.error.text[0] = config.unkept.text[0] = '\0';
		policy_install(policy);
		last_good_save(file, &config.unkept);
		log_line("%s is in force", path);
	}
	if (file)
		free(file->data);
}

void config_reload(void)
{
	struct gq_error error;
	struct gq_file file;

	if (!*gpuquotad.site.policy)
		return;
	watch_renew();
	config_apply(gq_file_read(gpuquotad.site.policy, GQ_POLICY_SIZE_MAX, &file, &error) ? NULL :
											      &file,
		     &error);
}

static const char *consequence(void)
{
	return config.policy ? "the last good policy stays in force" :
			       "with no policy in force, all GPU use is refused";
}

void config_init(void)
{
	struct gq_policy *policy;
	struct gq_error ignored;
	char path[PATH_MAX];

	config_reload();
	if (!config_is_unusable())
		return;
	if (last_good_path(path) && !gq_policy_load(path, &policy, &ignored))
		policy_install(policy);
	log_line("%s", consequence());
}

json_t *config_error_with_consequence(void)
{
	return json_sprintf("%s; %s", config.error.text, consequence());
}

void config_warnings(json_t *list)
{
	const struct audit *audit = &config.finished;

	if (config_error())
		json_array_append_new(list, config_error_with_consequence());
	for (size_t i = 0; i < min_u64(audit->count, AUDIT_LISTED_MAX); i++)
		json_array_append_new(list, json_string(audit->found[i].text));
	if (audit->count > AUDIT_LISTED_MAX)
		json_array_append_new(list, json_sprintf("and %zu more; see 'gpuquota check'",
							 audit->count - AUDIT_LISTED_MAX));
	if (*config.unkept.text)
		json_array_append_new(list, json_sprintf("cannot keep a copy of the policy: %s",
							 config.unkept.text));
	if (watch_warning())
		json_array_append_new(list, json_string(watch_warning()));
}
