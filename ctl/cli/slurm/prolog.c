/* SPDX-License-Identifier: MIT */
/*
 * gpuquota slurm: the work of Slurm's Prolog and Epilog.
 *
 * A job's assignment says which GPUs and shards Slurm gave it. The Prolog writes it as a file
 * beside the daemon's socket, and the Epilog removes it. Being a file, it holds even if the daemon
 * first hears of it when the job uses a GPU.
 *
 * A job's cgroup may be named by its SLUID; see core/os/task_origin.h. So beside the assignment
 * goes a symbolic link of that name, whose text is the job's id. A job without GPUs gets only that.
 */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/file.h"
#include "core/os/socket.h"
#include "core/os/task_origin.h"
#include "core/site/site.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/device_files.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/slurm/query.h"

/*
 * The job cannot start while we wait for the daemon. If the daemon takes longer than this, the only
 * loss is that the booking is made later.
 */
#define SYNC_TIMEOUT_MS 2000

#define warn(id, fmt, ...) print_error(0, "Slurm job %s: warning: " fmt, id, __VA_ARGS__)

/* Returns a variable that slurmd sets, or exits with a usage error. */
static const char *variable_require(const char *name, bool numeric)
{
	const char *value = gq_getenv(name);

	if (!value)
		exit(print_usage_error(&verb_slurm, "%s is not set: this verb is for slurmd",
				       name));
	if (numeric && (!gq_name_is_id(value) || strtoull(value, NULL, 10) >= UINT32_MAX))
		exit(print_usage_error(&verb_slurm, "%s is '%.32s', which is no id", name, value));
	return value;
}

static bool job_has_gpus(const struct slurm_job *job)
{
	for (int i = 0; i < GQ_GPUS_MAX; i++)
		if (job->shares[i].shards)
			return true;
	return job->whole_gpus;
}

static void node_find(const char *id, const char *name, struct slurm_node *node)
{
	struct gq_error cause;

	if (!slurm_query_node(name, node, &cause))
		return;
	warn(id, "%s; taking Slurm's GPU N for /dev/nvidiaN", cause.text);
	for (node->count = 0; node->count < GQ_GPUS_MAX; node->count++)
		node->gpus[node->count] = (struct slurm_gpu){ (int)node->count, 0 };
}

/* Returns one GPU of an assignment. Without shards, the job has the whole GPU and no cap. */
static json_t *gpu_json(const char *id, const struct device_file *gpu, struct slurm_share share)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	gq_uuid_format(&gpu->uuid, uuid);
	if (gpu->assumed)
		warn(id, "NVML tells no device file; taking its GPU %u for /dev/nvidia%u",
		     gpu->minor, gpu->minor);
	if (share.shards && share.shards <= share.total)
		return json_pack("{sssisi}", "uuid", uuid, "shards", share.shards, "of",
				 share.total);
	if (share.shards)
		warn(id,
		     "it has %u shards of /dev/nvidia%u, where slurmd counts %u; it gets no cap",
		     share.shards, gpu->minor, share.total);
	return json_pack("{ss}", "uuid", uuid);
}

/* Adds the job's GPUs to @gpus. Slurm's index leads to a device file, and that to NVML's UUID. */
static int gpus_add(json_t *gpus, const char *id, const char *node_name,
		    const struct slurm_job *job, struct gq_error *error)
{
	struct slurm_node node;
	struct device_files local;

	node_find(id, node_name, &node);
	if (device_files_list(&local, error))
		return -ENODEV;
	for (unsigned int i = 0; i < node.count; i++) {
		struct slurm_share share = slurm_job_share(job, &node, i);
		const struct device_file *gpu = local.list, *end = gpu + local.count;

		if (job->whole_gpus & gq_gpu_bit((int)i))
			share.shards = 0;
		else if (!share.shards)
			continue;
		while (gpu < end && (int)gpu->minor != node.gpus[i].minor)
			gpu++;
		if (gpu == end)
			return gq_fail(error, -ENODEV,
				       "Slurm's GPU %u is no whole GPU that NVML lists", i);
		json_array_append_new(gpus, gpu_json(id, gpu, share));
	}
	if (!json_array_size(gpus))
		return gq_fail(error, -ENODEV, "slurmd does not list its GPUs");
	return 0;
}

/*
 * Opens the folder of assignments, or returns -1 and sets errno. Its parent belongs to the daemon's
 * user and we are root, so we do not follow a symbolic link there.
 */
static int folder_open(const struct gq_site *site, bool create)
{
	char path[PATH_MAX];

	gq_format(path, sizeof(path), "%s", site->socket);
	if (create)
		mkdir(dirname(path), 0755);
	gq_format(path, sizeof(path), "%s." GQ_SLURM_ASSIGNMENTS, site->socket);
	if (create && mkdir(path, 0755) && errno != EEXIST)
		return -1;
	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int assignment_write(const struct gq_site *site, const char *id, const json_t *assignment,
			    struct gq_error *error)
{
	AUTO_CLOSE int folder = folder_open(site, true);
	int ret = folder < 0 ? -errno : -ENOMEM;
	struct gq_file file = { .data = json_dumps(assignment, 0), .mode = 0644 };

	if (folder >= 0 && file.data) {
		file.len = strlen(file.data);
		ret = gq_file_replace_at(folder, id, &file);
	}
	if (ret)
		gq_error_set(error, "cannot write %s." GQ_SLURM_ASSIGNMENTS "/%s: %s", site->socket,
			     id, strerror(-ret));
	free(file.data);
	return ret;
}

/* Removes an assignment or a link. Returns 1 if it was there, 0 if not, or -errno. */
static int entry_remove(const struct gq_site *site, const char *name, struct gq_error *error)
{
	AUTO_CLOSE int folder = folder_open(site, false);

	if (folder >= 0 && !unlinkat(folder, name, 0))
		return 1;
	if (errno == ENOENT)
		return 0;
	return gq_fail_errno(error, "cannot remove %s." GQ_SLURM_ASSIGNMENTS "/%s", site->socket,
			     name);
}

/* Makes the link from the job's SLUID to its @id for the Prolog, and removes it for the Epilog. */
static int link_update(const struct gq_site *site, const char *id, bool prolog,
		       struct gq_error *error)
{
	const char *sluid = gq_getenv("SLURM_JOB_SLUID");
	AUTO_CLOSE int folder = -1;

	/* Releases before 25.11 set none. */
	if (!sluid)
		return 0;
	if (!gq_begins_with_sluid(sluid) || strchr(sluid, '/')) {
		warn(id, "SLURM_JOB_SLUID is '%.32s', which is no SLUID; %s", sluid,
		     "set CgroupJobIdPaths=yes in cgroup.conf");
		return 0;
	}
	if (!prolog)
		return entry_remove(site, sluid, error);
	folder = folder_open(site, true);
	/* A SLUID never stands for two ids, so a link that is there already is right. */
	if (folder < 0 || (symlinkat(id, folder, sluid) && errno != EEXIST))
		return gq_fail_errno(error, "cannot write %s." GQ_SLURM_ASSIGNMENTS "/%s",
				     site->socket, sluid);
	return 0;
}

/* Returns 1 if it has written an assignment, 0 if the job has no GPUs, or -errno. */
static int assignment_create(const struct gq_site *site, const char *id, struct gq_error *error)
{
	json_int_t uid = strtoll(variable_require("SLURM_JOB_UID", true), NULL, 10);
	const char *node = variable_require("SLURMD_NODENAME", false);
	struct slurm_job job;
	json_auto_t *assignment = NULL;
	int ret = slurm_query_job(id, node, &job, error);

	if (ret || !job_has_gpus(&job))
		return ret;
	assignment = json_pack("{sisIsss[]}", "version", 1, "uid", uid, "name", job.name, "gpus");
	ret = gpus_add(json_object_get(assignment, "gpus"), id, node, &job, error);
	if (!ret)
		ret = assignment_write(site, id, assignment, error);
	return ret ?: 1;
}

/* Has the daemon read the job's assignment again. Returns an exit status. */
static int daemon_sync(const struct gq_site *site, const char *id)
{
	json_int_t job = strtoll(id, NULL, 10);
	int fd = daemon_send(site, json_pack("{sssI}", "verb", "slurm_sync", "job", job));
	int ret = fd < 0 ? fd : gq_wait_readable(fd, gq_now_ms() + SYNC_TIMEOUT_MS);
	json_auto_t *reply = fd < 0 ? NULL : daemon_receive(fd);

	if (!reply)
		return warn(id, "the daemon at %s does not answer (%s); it will catch up",
			    site->socket, strerror(ret ? -ret : ECONNRESET));
	if (field_text(reply, "error"))
		return print_error(EXIT_FAILURE, "Slurm job %s: %s", id,
				   field_text(reply, "error"));
	return EXIT_SUCCESS;
}

static int slurm_main(int argc, char **argv)
{
	static const struct option options[] = { OPTIONS_END };
	struct gq_error error;
	struct gq_site site;
	const char *id;
	bool prolog;
	int ret;

	option_next(&verb_slurm, argc, argv, ":h", options);
	prolog = optind + 1 == argc && !strcmp(argv[optind], "prolog");
	if (!prolog && (optind + 1 != argc || strcmp(argv[optind], "epilog") != 0))
		return print_usage_error(&verb_slurm, "say 'prolog' or 'epilog'");
	id = variable_require("SLURM_JOB_ID", true);
	ret = site_find(&site, &error);
	if (!ret && site.named)
		ret = gq_site_prepare(&site, &error);
	else if (!ret && !site.system)
		ret = site_needs_policy(&site, &error);
	if (ret)
		return print_error(EXIT_FAILURE, "%s", error.text);

	umask(022);
	ret = link_update(&site, id, prolog, &error);
	/* The Prolog removes an old assignment too, because a requeued job keeps its id. */
	if (ret >= 0)
		ret = entry_remove(&site, id, &error);
	if (ret >= 0 && prolog)
		ret = assignment_create(&site, id, &error);
	if (ret < 0)
		return print_error(EXIT_FAILURE, "Slurm job %s%s: %s", id,
				   prolog ? " gets no cap or booking" : "", error.text);
	return ret ? daemon_sync(&site, id) : EXIT_SUCCESS;
}

const struct verb verb_slurm = {
	.name = "slurm",
	.summary = "turn a Slurm job's shards into a cap and a booking",
	.help = "Usage: gpuquota slurm prolog|epilog\n"
		"\n"
		"The work of Slurm's Prolog and Epilog, for the job in SLURM_JOB_ID. 'prolog'\n"
		"gives it its shards' part of each GPU's memory, and 'epilog' takes that back.\n"
		"Have Slurm run the package's scripts, from /usr/share/gpuquota/slurm, and never\n"
		"this directly: it can fail, and a Prolog that fails drains its node.\n"
		"\n"
		"Example:\n"
		"  # see why job 123 got no cap\n"
		"  sudo SLURM_JOB_ID=123 SLURM_JOB_UID=1000 SLURMD_NODENAME=n1 \\\n"
		"    gpuquota slurm prolog\n",
	.main = slurm_main,
};
