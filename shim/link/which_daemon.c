/* SPDX-License-Identifier: MIT */
#include "shim/link/which_daemon.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/socket.h"
#include "core/os/task.h"
#include "core/site/autostart.h"
#include "shim/util/libc.h"

struct gq_site gq_site;

static struct gq_error site_error;
static int site_ret;

static void site_find(void)
{
	const char *program;

	if (gq_libc_is_too_old())
		return;
	program = (const char *)getauxval(AT_EXECFN);
	/* An MPS server is not governed: its memory is its clients', who are charged for it. */
	if (!gq_is_mps_server(basename(program ?: "")))
		site_ret = gq_site_find(&gq_site, &site_error);
}

bool gq_site_is_governed(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, site_find);
	return gq_site.system || gq_site.named;
}

int gq_site_check(struct gq_error *error)
{
	if (site_ret)
		return gq_fail(error, site_ret, "%s", site_error.text);
	return gq_site_prepare(&gq_site, error);
}

/*
 * The loader's "origin" is absolute even if LD_PRELOAD was relative and the program has changed its
 * directory since.
 */
char *gq_shim_path(void)
{
	char *path = calloc(2, PATH_MAX);
	struct link_map *map;
	Dl_info info;
	size_t len;

	if (!path || !dladdr1(gq_shim_path, &info, (void **)&map, RTLD_DL_LINKMAP) ||
	    dlinfo(map, RTLD_DI_ORIGIN, path)) {
		free(path);
		return NULL;
	}
	len = strlen(path);
	gq_format(path + len, PATH_MAX, "/%s", basename(info.dli_fname));
	return path;
}

/*
 * A socket without a policy names somebody else's daemon, which we cannot start. A job is the
 * exception: it may have no policy at all, and a new daemon finds its cap in the roster.
 */
bool gq_site_may_autostart(void)
{
	return !gq_site.system && (*gq_site.policy || gq_getenv(GQ_ENV_JOB_MEM));
}

int gq_site_autostart(struct gq_error *error)
{
	/* Finding the path takes the loader's lock, which only the first callers may do. */
	static char *_Atomic self;
	char *found, *none = NULL;
	int ret = gq_site_check(error);

	if (ret || !gq_site_may_autostart())
		return ret;
	if (!self && (found = gq_shim_path()) &&
	    !atomic_compare_exchange_strong(&self, &none, found))
		free(found);

	ret = gq_socket_connect(gq_site.socket);
	if (ret >= 0)
		close(ret);
	if (ret != -ENOENT && ret != -ECONNREFUSED)
		return 0;
	if (!self)
		return gq_fail(error, -ENOMEM, "cannot tell where libgpuquota.so is");
	return gq_daemon_start(&gq_site, self, error);
}
