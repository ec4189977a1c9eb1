/* SPDX-License-Identifier: MIT */
/* The main program of gpuquotad: its options, startup, periodic tick and shutdown. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/api/dispatch.h"
#include "ctl/daemon/base/detach.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/privilege.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/idle/clock.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/loop/pidwatch.h"
#include "ctl/daemon/loop/throttle.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/nvml/reader.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/owner/restore_from_roster.h"
#include "ctl/daemon/policy/reload.h"
#include "ctl/daemon/publish/event_flood.h"
#include "ctl/daemon/publish/limit_events.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/queue/queue.h"
#include "ctl/daemon/server/listener.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/state/process.h"
#include "ctl/daemon/trouble/saved.h"

#define EXIT_USAGE 2

/* A personal daemon exits when it has had nothing to do for this long. */
#define IDLE_MS 10000

static const char help[] =
	"Usage: gpuquotad [--system] [--policy FILE] [--socket PATH] [--state-dir DIR]\n"
	"\n"
	"Keeps the books of gpuquota, in the foreground. Started by root it serves every\n"
	"user; otherwise only its own, for whom it is also started on demand.\n"
	"\n"
	"  --system         serve every user, and take root's defaults, as another user\n"
	"  --policy FILE    default: $GPUQUOTA_POLICY, or " GQ_SYSTEM_POLICY "\n"
	"  --socket PATH    default: $GPUQUOTA_SOCKET, or for root " GQ_SYSTEM_SOCKET "\n"
	"  --state-dir DIR  default: ~/.local/state/gpuquota, or " GQ_SYSTEM_STATE "\n"
	"  -h, --help       -V, --version\n"
	"\n"
	"SIGHUP reloads the policy. SIGUSR1 lets go of the GPUs for a minute, so that\n"
	"one can be reset. Example:\n"
	"  sudo gpuquotad --policy /etc/gpuquota/policy.ini\n";

struct options {
	const char *policy, *socket, *state_dir;
	bool system;
};

/* When the daemon last had something to do. */
static int64_t busy_at;

/* A signal has asked the daemon to exit. */
static bool stopping;

static void options_parse(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "policy", required_argument, NULL, 'p' },
		{ "socket", required_argument, NULL, 's' },
		{ "state-dir", required_argument, NULL, 'd' },
		{ "system", no_argument, NULL, 'S' },
		{ "personal", no_argument, NULL, 'P' }, /* for gq_daemon_start() */
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "hV", known, NULL)) > 0 && option != '?') {
		if (option == 'h' || option == 'V') {
			fputs(option == 'h' ? help : "gpuquotad " GQ_VERSION "\n", stdout);
			exit(EXIT_SUCCESS);
		}
		if (option == 'P')
			settings.personal = true;
		else if (option == 'S')
			options->system = true;
		else if (!*optarg)
			break;
		else if (option == 'p')
			options->policy = optarg;
		else if (option == 's')
			options->socket = optarg;
		else
			options->state_dir = optarg;
	}
	if (option < 0 && optind == argc)
		return;
	if (option != '?')
		fputs(option < 0 ? "gpuquotad: it takes only options\n" :
				   "gpuquotad: a path is empty\n",
		      stderr);
	fputs("Try 'gpuquotad --help'.\n", stderr);
	exit(EXIT_USAGE);
}

/*
 * Chooses the paths of the policy, the socket and the state folder. Root gets the system's paths,
 * unless the environment names a policy, which means a private trial.
 */
static int site_choose(struct options options, struct gq_error *error)
{
	bool root = options.system || (!geteuid() && !settings.personal);
	const char *inherited = listener_inherit();
	const char *named_policy = options.policy ? NULL : gq_getenv(GQ_ENV_POLICY);
	int ret;

	options.socket = options.socket ?: inherited ?: gq_getenv(GQ_ENV_SOCKET);
	if (root && !named_policy) {
		options.policy = options.policy ?: GQ_SYSTEM_POLICY;
		options.socket = options.socket ?: GQ_SYSTEM_SOCKET;
	}
	settings.serves_all = root;
	ret = gq_site_init(&settings.site, options.policy ?: named_policy, options.socket, error);
	if (ret)
		return ret;

	if (options.state_dir)
		return gq_path_resolve(options.state_dir, settings.state_dir, error);
	if (!gq_site_state_dir(!strcmp(settings.site.socket, GQ_SYSTEM_SOCKET), settings.state_dir))
		settings.state_dir[0] = '\0';
	return 0;
}

/* The jobs that contain this daemon do not count, because they wait for the daemon to exit. */
static bool jobs_are_running(void)
{
	size_t count = list_length(&jobs);
	struct job *job;

	for (owner_job_by_ancestry(getpid(), &job); job; job = job->parent)
		count--;
	return count;
}

static void restore(const union roster_record *records, size_t count)
{
	restore_from_roster(records, count);
	idle_clocks_restore(records, count);
}

static bool is_idle(void)
{
	if (peers_were_seen() || any_process_is_tracked() || jobs_are_running())
		busy_at = gq_now_ms();
	return gq_now_ms() - busy_at >= IDLE_MS;
}

static int tick(sd_event_source *source, uint64_t usec, void *arg)
{
	on_tick();
	if (listener_is_superseded()) {
		log_line("another daemon has taken over %s", settings.site.socket);
		return sd_event_exit(loop, EXIT_FAILURE);
	}
	if ((stopping || (settings.personal && is_idle())) && !saved_troubles_are_pending())
		return sd_event_exit(loop, EXIT_SUCCESS);
	sd_event_now(loop, CLOCK_MONOTONIC, &usec);
	sd_event_source_set_time(source, usec + UINT64_C(1000) * (TICK_MS - 10));
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static int signal_received(sd_event_source *source, const struct signalfd_siginfo *info, void *arg)
{
	if (info->ssi_signo == SIGHUP)
		dispatch_reload(false);
	else if (info->ssi_signo == SIGUSR1)
		sampler_pause();
	else if (saved_troubles_are_pending())
		stopping = true;
	else
		return sd_event_exit(loop, EXIT_SUCCESS);
	return 0;
}

static int sources_init(struct gq_error *error)
{
	static const int signals[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1 };
	static int (*const inits[])(void) = { throttle_init, pidwatch_init, peers_init,
					      workers_init,  sampler_init,  queue_init };
	int ret = sd_event_default(&loop);

	for (size_t i = 0; ret >= 0 && i < ARRAY_SIZE(signals); i++)
		ret = sd_event_add_signal(loop, NULL, signals[i], signal_received, NULL);
	if (ret >= 0)
		ret = sd_event_add_time(loop, NULL, CLOCK_MONOTONIC, 0, 10000, tick, NULL);
	for (size_t i = 0; ret >= 0 && i < ARRAY_SIZE(inits); i++)
		ret = inits[i]();
	return ret ? gq_fail(error, ret, "cannot set up the event loop: %s", strerror(-ret)) : 0;
}

static int start(const struct options *options, struct gq_error *error)
{
	int ret;

	detach_begin();
	log_init();
	gq_account_init(&machine, GQ_SCOPE_GPU);
	ret = site_choose(*options, error);
	if (!ret)
		ret = privilege_drop(error);
	if (!ret)
		ret = listener_lock(error);
	if (!ret)
		ret = sources_init(error);
	if (ret)
		return ret;
	detach_cwd();

	busy_at = settings.started_at = gq_now_ms();
	sampler_restart();
	reload_init();
	history_init();
	saved_troubles_load();
	ret = roster_open(restore, error);
	if (ret)
		return ret;
	limits_file_init();
	ret = listener_open(error);
	if (ret)
		return ret;
	log_line("listening at %s", settings.site.socket);
	detach_finish();
	/* A personal daemon may have inherited another service's variables, so it ignores them. */
	if (!settings.personal) {
		sd_event_set_watchdog(loop, true);
		sd_notify(false, "READY=1");
	}
	return 0;
}

/* Shuts down. Processes that are still running stay in the roster, for the next daemon. */
static void stop(bool on_purpose)
{
	bool unneeded = settings.personal && !any_process_is_tracked() && list_empty(&jobs);
	size_t sharers = on_purpose && !listener_is_superseded() ? limits_count_sharers() : 0;

	if (sharers)
		log_line("stopping with %zu limited process%s: once the socket is gone, shared "
			 "limits are not enforced until the daemon runs again",
			 sharers, sharers > 1 ? "es" : "");
	jobs_tick();
	limit_events_tell();
	flood_end(0);
	history_stop();
	if (unneeded && !listener_is_superseded())
		roster_discard();
	roster_close();
	/* Programs wait for a daemon only while its socket is there. */
	if (on_purpose)
		listener_close(unneeded);
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	struct gq_error error;
	int ret;

	if (argc == 2 && !strcmp(argv[1], NVML_READER_OPTION))
		nvml_reader_main();
	options_parse(argc, argv, &options);

	ret = start(&options, &error);
	/* If several personal daemons start together, one gets the socket, and that is enough. */
	if (ret == -EADDRINUSE && settings.personal)
		return EXIT_SUCCESS;
	if (ret) {
		fprintf(stderr, "%s%s\n", settings.personal ? "" : "gpuquotad: ", error.text);
		return EXIT_FAILURE;
	}

	ret = sd_event_loop(loop);
	if (ret < 0)
		log_line("the event loop failed: %s", strerror(-ret));
	stop(ret >= 0);
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}
