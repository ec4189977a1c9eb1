/* SPDX-License-Identifier: MIT */
#include "shim/framework/launch.h"

#include <sys/socket.h>
#include <unistd.h>

#include "core/site/site.h"
#include "shim/util/prefix.h"

/* Python's own options stand before the -c or -m, and there are never more than this. */
#define OPTIONS_MAX 12

static bool is_worker;

/* Whether @code, which follows -c or -m, starts a worker or a fork server of a Python pool. */
static bool code_is_workers(const char *code)
{
	return gq_skip_prefix(code, "from multiprocessing.") ||
	       gq_skip_prefix(code, "joblib.externals.loky.") || gq_skip_prefix(code, "loky.");
}

void gq_launch_note_arguments(int argc, char **argv)
{
	for (int i = 1; i < argc && i <= OPTIONS_MAX; i++)
		if (argv[i - 1][0] == '-' && code_is_workers(argv[i]))
			is_worker = true;
	if (argc > 1 && gq_skip_prefix(argv[argc - 1], "--multiprocessing-fork"))
		is_worker = true;
}

static uint64_t variable_hash(const char *name)
{
	const char *value = gq_getenv(name);

	return value ? gq_hash_add(GQ_HASH_START, value) : 0;
}

static long variable_number(const char *name)
{
	return strtol(gq_getenv(name) ?: "-1", NULL, 10);
}

/*
 * Open MPI gives its ranks a namespace. MPICH's and Intel's mpirun give each rank a socket, whose
 * maker is the same even if each rank has a wrapper script. Other ranks have only their parent.
 */
static uint64_t launcher_find(void)
{
	uint64_t namespace = variable_hash("PMIX_NAMESPACE");
	struct ucred maker;
	socklen_t len = sizeof(maker);

	if (namespace)
		return namespace;
	if (!getsockopt((int)variable_number("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &maker, &len) &&
	    maker.pid)
		return maker.pid;
	if (gq_getenv("OMPI_COMM_WORLD_SIZE") || gq_getenv("PMI_SIZE") ||
	    (variable_number("WORLD_SIZE") > 1 && !gq_getenv("MASTER_PORT")))
		return getppid();
	return 0;
}

struct gq_launch gq_launch_find(void)
{
	struct gq_launch launch = { .keys = { [GQ_LAUNCH_PORT] = variable_hash("MASTER_PORT"),
					      [GQ_LAUNCH_LAUNCHER] = launcher_find() } };

	if (is_worker)
		launch.flags |= GQ_LAUNCH_WORKER;
	if (variable_number("LOCAL_RANK") > 0)
		launch.flags |= GQ_LAUNCH_LATER_RANK;
	return launch;
}

/*
 * torchrun ends all ranks when one fails, so each of its ranks must speak for itself. The ranks of
 * mpirun often share GPUs, and there may be a hundred.
 */
long gq_launch_rank_beyond(unsigned int count)
{
	if (variable_number("LOCAL_RANK") >= count)
		return variable_number("LOCAL_RANK");
	if (variable_number("OMPI_COMM_WORLD_LOCAL_RANK") == count ||
	    variable_number("MPI_LOCALRANKID") == count)
		return count;
	return -1;
}

/* A port without a count of ranks may come from the user's profile, and proves nothing. */
uint64_t gq_launch_number(void)
{
	struct gq_launch launch = gq_launch_find();

	if (launch.keys[GQ_LAUNCH_PORT] && gq_getenv("WORLD_SIZE"))
		return launch.keys[GQ_LAUNCH_PORT];
	if (launch.keys[GQ_LAUNCH_LAUNCHER])
		return launch.keys[GQ_LAUNCH_LAUNCHER];
	return is_worker ? getppid() : 0;
}
