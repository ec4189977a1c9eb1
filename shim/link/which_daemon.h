/* SPDX-License-Identifier: MIT */
/* Which daemon and policy apply to this process, and starting a personal daemon for it. */
#pragma once

#include "core/site/site.h"

/* The first gq_site_is_governed() sets this, and it is constant from then on. */
extern struct gq_site gq_site;

/* Whether a daemon or a policy applies. If neither does, the hooks only call the driver. */
bool gq_site_is_governed(void);

/* Returns 0 if connecting to gq_site.socket is safe, or -errno and the reason. */
int gq_site_check(struct gq_error *error);

/* Whether the site's daemon is one that this process could start. */
bool gq_site_may_autostart(void);

/* Starts a personal daemon if one is needed and none is listening. Returns 0 or -errno. */
int gq_site_autostart(struct gq_error *error);

/* Returns the shim's own path, which the caller frees, or NULL. This takes the loader's lock. */
char *gq_shim_path(void);
