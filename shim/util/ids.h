/* SPDX-License-Identifier: MIT */
/* The ids of a process as text, in which form they can be taken into a container. */
#pragma once

/*
 * In a container of Apptainer's, the ids that its user has on the host. They choose the limits
 * while the daemon is down. The daemon never goes by them.
 */
#define GQ_ENV_IDS "GPUQUOTA_IDS"

/* Returns the real uid and then each gid once, with commas, for the caller to free; or NULL. */
char *gq_ids_text(void);
