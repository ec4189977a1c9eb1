/* SPDX-License-Identifier: MIT */
/*
 * Which daemon governs a process, and where that daemon's files are. The shim, the tool and the
 * daemon all decide this here, so they agree.
 *
 * A *site* is a policy file and a socket. If the *system daemon* is installed, its site governs
 * every process on the machine. Otherwise a user can name a site in environment variables, and a
 * *personal daemon* is started for it on demand.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "core/os/path.h"

#define GQ_SYSTEM_POLICY_DIR "/etc/gpuquota"
#define GQ_SYSTEM_POLICY GQ_SYSTEM_POLICY_DIR "/policy.ini"
#define GQ_SYSTEM_RUN "/run/gpuquota"
#define GQ_SYSTEM_SOCKET GQ_SYSTEM_RUN "/socket"
#define GQ_SYSTEM_STATE "/var/lib/gpuquota"
#define GQ_PRELOAD_FILE "/etc/ld.so.preload"
#define GQ_SHIM_NAME "libgpuquota.so"

/*
 * A *pin* is the list of GPUs that a user's programs are shown. The system daemon keeps one file
 * for each pinned uid in GQ_PINS. The file holds a value for CUDA_VISIBLE_DEVICES, which may be
 * provisional, or "all", and a line break. The pin of everybody else is in GQ_PINS/default.
 *
 * GQ_PIN is a link to that default file if it exists, and otherwise to the folder. So one failed
 * open() of GQ_PIN/UID tells the two cases apart: ENOENT means that the user has no pin at all.
 *
 * A uid that has no file goes by the gids of its process. Each line of GQ_GROUP_PINS is some gids
 * with commas, a colon, and the pin of whoever is in just those groups; lines with fewer gids come
 * first. The link then leads through the empty folder GQ_PIN_GATE, whose access list shuts out
 * those groups. So the same open() fails with EACCES for their members, and costs the others no
 * more.
 */
#define GQ_PINS "/run/gpuquota/pins"
#define GQ_PIN "/run/gpuquota/pin"
#define GQ_GROUP_PINS GQ_PINS "/groups"
#define GQ_PIN_GATE GQ_PINS "/gate"

/* The folder that holds the shim inside a container. */
#define GQ_CONTAINER_SHIM "/.gpuquota"

/* The folder SOCKET.slurm has a file for each job that Slurm has given GPUs; see gpuquotad(8). */
#define GQ_SLURM_ASSIGNMENTS "slurm"

/* SOCKET.limits has everybody's limits; see core/protocol/limits_file.h. */
#define GQ_LIMITS_SUFFIX "limits"

#define GQ_ENV_VISIBLE "CUDA_VISIBLE_DEVICES"
#define GQ_ENV_ORDER "CUDA_DEVICE_ORDER"
#define GQ_ORDER "PCI_BUS_ID" /* the order in which nvidia-smi numbers GPUs */

/* While GQ_ENV_VISIBLE equals this variable, we set it and not the user, so we may change it. */
#define GQ_ENV_PINNED "GPUQUOTA_PINNED"

/* What GQ_ENV_VISIBLE was set to for a job that has GPUs of its own. */
#define GQ_ENV_JOB_GPUS "GPUQUOTA_JOB_GPUS"

/* This shows that Slurm chose the GPUs. We never rely on it to say which job a process is in. */
#define GQ_ENV_SLURM_JOB "SLURM_JOB_ID"

/* A job's keeper takes this name when it has started the job's command. */
#define GQ_KEEPER_NAME "gpuquota-keeper"

/* A job's keeper takes this name when the job's command has ended. The daemon reads it in /proc. */
#define GQ_KEEPER_AFTER_COMMAND "gpuquota-left"

/* With this signal the daemon asks such a keeper to tell its user that the booking is given back.
 */
#define GQ_KEEPER_GIVEN_BACK SIGRTMIN

#define GQ_ENV_POLICY "GPUQUOTA_POLICY"
#define GQ_ENV_SOCKET "GPUQUOTA_SOCKET"

/* A job's cap, for a process that finds that the daemon is down or has forgotten the job. */
#define GQ_ENV_JOB_MEM "GPUQUOTA_JOB_MEM"

/* In a container, the token of the job whose variables the shim has yet to set. */
#define GQ_ENV_TOKEN "GPUQUOTA_TOKEN"

#define GQ_ENV_REAL_NVML "GPUQUOTA_REAL_NVML"

/* If this is "off", Apptainer's containers start without the shim. */
#define GQ_ENV_APPTAINER "GPUQUOTA_APPTAINER"

/*
 * This is one byte less than struct sockaddr_un takes, because the daemon first binds its socket
 * under a name that is one byte longer.
 */
#define GQ_SOCKET_PATH_SIZE 107

struct gq_site {
	bool system;           /* the system daemon governs, whatever the variables say */
	bool named;            /* a variable names a policy or a socket */
	bool default_socket;   /* the socket is in a folder that gq_site_prepare() makes */
	char policy[PATH_MAX]; /* absolute, or "" if there is none */
	char socket[GQ_SOCKET_PATH_SIZE];
};

/* Returns a variable's value, or NULL if it is unset or empty, or the program is setuid. */
const char *gq_getenv(const char *name);

/* Returns the size in GQ_ENV_JOB_MEM, or GQ_UNLIMITED. */
uint64_t gq_job_cap(void);

/* Whether GQ_ENV_VISIBLE holds a pin that we have put there, and not the user's own choice. */
static inline bool gq_visible_is_pin(void)
{
	const char *visible = getenv(GQ_ENV_VISIBLE), *pinned = getenv(GQ_ENV_PINNED);

	return visible && pinned && !strcmp(visible, pinned);
}

bool gq_system_is_installed(void);

/* Whether we have been mounted into a container, where uids and GPU numbers are not the host's. */
bool gq_in_container(void);

/**
 * gq_site_find() - find the site that governs this process
 *
 * That is the system daemon's if it is installed, and otherwise the one that the variables name.
 * Returns 0, or -errno with a message. @site->system and @site->named are valid even after a
 * failure.
 */
int gq_site_find(struct gq_site *site, struct gq_error *error);

/*
 * Fills in @site for @policy and @socket. A NULL @policy means that there is none, and a NULL
 * @socket means the user's default socket for that policy. Returns 0, or -errno with a message.
 */
int gq_site_init(struct gq_site *site, const char *policy, const char *socket,
		 struct gq_error *error);

/* The two numbers by which files are named after a policy. They agree for a path without links. */
enum gq_site_hash {
	/*
	 * This is the same for every spelling of the path, and stays when the file itself is a link
	 * that is changed. The folder is resolved, but the file's own name is not.
	 */
	GQ_HASH_RESOLVED,
	GQ_HASH_SPELT, /* this stays when any link in the path is re-pointed */
	GQ_SITE_HASHES,
};

uint64_t gq_site_hash(const struct gq_site *site, enum gq_site_hash which);

/*
 * A default socket is named by GQ_HASH_RESOLVED, so a re-pointed link would start a second daemon
 * beside the one that follows the link. That one therefore makes a link to its socket, named by
 * GQ_HASH_SPELT. This finds the link's path, and returns false if @site needs none.
 */
bool gq_site_socket_link(const struct gq_site *site, char out[GQ_SOCKET_PATH_SIZE]);

/* Whether a daemon that serves the policy @served ("" for none) is what @site asks for. */
bool gq_site_policy_is(const struct gq_site *site, const char *served);

/*
 * Makes the private folder of a default socket, and checks that it is ours, so that no other user
 * can pose as our daemon. Call this before connecting. Returns 0, or -errno with a message.
 */
int gq_site_prepare(const struct gq_site *site, struct gq_error *error);

/* Finds the default state folder of the @system or of the user. Returns false if there is none. */
bool gq_site_state_dir(bool system, char out[PATH_MAX]);

/*
 * The history's version, as kept in SQLite's user_version. The tables are in
 * ctl/daemon/history/schema.c.
 */
#define GQ_HISTORY_VERSION 1

/* A daemon that was not started on demand makes "SOCKET.history", a link to its history file. */
#define GQ_HISTORY_LINK "history"

/* Finds the history file of @site's daemon. Returns false if the path is too long. */
bool gq_history_path(const struct gq_site *site, const char *state_dir, char out[PATH_MAX]);
