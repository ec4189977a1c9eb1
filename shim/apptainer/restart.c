/* SPDX-License-Identifier: MIT */
#include "shim/apptainer/restart.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>

#include "core/os/socket.h"
#include "core/protocol/messages.h"
#include "core/util/units.h"
#include "shim/apptainer/binds.h"
#include "shim/apptainer/instance.h"
#include "shim/link/which_daemon.h"
#include "shim/util/ids.h"
#include "shim/util/libc.h"
#include "shim/util/log.h"

/* As for "gpuquota run", when it cannot start a job. */
#define EXIT_REFUSED 125

/* Go's linker puts this in the data of every program. */
#define GO_MARK "\xff Go buildinf:"

static bool is_shim(const char *entry)
{
	return !strcmp(basename(entry), GQ_SHIM_NAME);
}

static bool is_our_target(const char *entry)
{
	return !strcmp(entry, GQ_CONTAINER_SHIM) || !strcmp(entry, GQ_PRELOAD_FILE) ||
	       !strcmp(entry, GQ_SYSTEM_RUN) || !strcmp(entry, GQ_SYSTEM_POLICY_DIR) ||
	       !strcmp(entry, GQ_APPTAINER_PERSONAL_RUN);
}

/*
 * Takes the entries for which @is_ours holds out of the list in the variable @name, and returns
 * whether there were any. The first of @separators joins the rest.
 */
static bool entries_remove(const char *name, const char *separators, bool (*is_ours)(const char *))
{
	char *rest = strdupa(getenv(name) ?: ""), *entry;
	struct gq_text kept = gq_text_on(strdupa(rest), strlen(rest) + 1);
	bool found = false;

	while ((entry = strsep(&rest, separators))) {
		if (is_ours(entry))
			found = true;
		else if (*entry)
			gq_text_add(&kept, "%.*s%s", kept.len > 0, separators, entry);
	}
	return found && !(kept.len ? setenv(name, kept.buf, true) : unsetenv(name));
}

/*
 * Removes what would harm a container, and returns whether there was any. LD_PRELOAD is passed on
 * to the image, which may lack that file or be unable to load it. And inside a container, Apptainer
 * lists all targets as binds for the next one, where ours would break "build" and --writable.
 */
static bool environment_clean(void)
{
	bool changed = entries_remove("LD_PRELOAD", ": ", is_shim);

	if (strstr(getenv("APPTAINER_BIND") ?: "", GQ_CONTAINER_SHIM))
		changed |= entries_remove("APPTAINER_BIND", ",", is_our_target);
	if (strstr(getenv("SINGULARITY_BIND") ?: "", GQ_CONTAINER_SHIM))
		changed |= entries_remove("SINGULARITY_BIND", ",", is_our_target);
	return changed;
}

/* Sets one of the program's variables. Its name is @key and @name after the program's own. */
static int variable_set(const char *key, const char *name, const char *value, bool is_apptainer)
{
	char full[64];

	gq_format(full, sizeof(full), "%s%s%s", is_apptainer ? "APPTAINER" : "SINGULARITY", key,
		  name);
	return setenv(full, value, true);
}

/*
 * Gives the container the variable @name even under --cleanenv, unless the user has done that.
 * Apptainer has a shell evaluate such a value, so one that a shell would change is left alone.
 */
static void variable_pass(const char *name, const char *value, bool is_apptainer)
{
	char key[48];

	gq_format(key, sizeof(key), "ENV_%s", name);
	if (value && !strpbrk(value, "$`\"\\") && !gq_apptainer_getenv(key, is_apptainer))
		variable_set("ENV_", name, value, is_apptainer);
}

#define PASS(name) variable_pass(name, getenv(name), is_apptainer)

/*
 * The container has the host's GPUs, so the host's numbers hold there. A list that the user has
 * chosen is left to Apptainer. SLURM_JOB_ID is never passed: hiding Slurm from a framework is a
 * common reason for --cleanenv.
 */
static void variables_pass(bool is_apptainer)
{
	bool in_slurm = gq_getenv(GQ_ENV_SLURM_JOB);
	AUTO_FREE char *ids = gq_ids_text();

	variable_pass(GQ_ENV_IDS, gq_in_container() ? getenv(GQ_ENV_IDS) : ids, is_apptainer);
	PASS(GQ_ENV_JOB_MEM);
	if (!gq_site.system) {
		char socket[sizeof(GQ_APPTAINER_PERSONAL_RUN) + GQ_SOCKET_PATH_SIZE];

		gq_format(socket, sizeof(socket), GQ_APPTAINER_PERSONAL_RUN "/%s",
			  basename(gq_site.socket));
		setenv(GQ_ENV_SOCKET, socket, true);
		PASS(GQ_ENV_SOCKET);
		PASS(GQ_ENV_POLICY);
	}
	if (in_slurm || gq_getenv(GQ_ENV_JOB_GPUS) || gq_visible_is_pin()) {
		PASS(GQ_ENV_VISIBLE);
		PASS(GQ_ENV_ORDER);
	}
	if (!in_slurm) {
		PASS(GQ_ENV_JOB_GPUS);
		PASS(GQ_ENV_PINNED);
	}
}

/*
 * A personal daemon cannot be started from inside the container, and leaves when nobody is
 * connected. So we start it now, and leave a connection open for as long as the container lasts.
 */
static int daemon_keep(struct gq_error *error)
{
	int ret = gq_site_autostart(error), fd;

	if (ret && ret != -ETIMEDOUT)
		return ret;
	fd = gq_site.system || gq_getenv(GQ_ENV_JOB_MEM) ? -1 : gq_socket_connect(gq_site.socket);
	if (fd >= 0)
		fcntl(fd, F_SETFD, 0);
	return 0;
}

/*
 * Apptainer mounts the binds of its options first, then those of APPTAINER_BIND, and last those of
 * APPTAINER_BINDPATH. Ours go at the very end, so that a user's own /run does not hide the socket.
 */
static int shim_add(const struct gq_apptainer_command *command, bool is_apptainer,
		    struct gq_error *error)
{
	const char *theirs = gq_apptainer_getenv("_BINDPATH", is_apptainer) ?: "";
	struct gq_text ours = GQ_TEXT(4 * PATH_MAX);
	int ret = daemon_keep(error);
	char *all;

	if (!ret)
		ret = gq_apptainer_binds_add(&ours, command, error);
	if (ret)
		return ret;
	if (asprintf(&all, "%s%s%s", theirs, *theirs ? "," : "", ours.buf) < 0)
		return gq_fail_errno(error, "cannot set the environment");
	/* Apptainer would warn that the two names have different values. */
	unsetenv("SINGULARITY_BINDPATH");
	ret = variable_set("_", "BINDPATH", all, is_apptainer);
	free(all);
	if (ret)
		return gq_fail_errno(error, "cannot set the environment");
	variables_pass(is_apptainer);
	return 0;
}

/* Whether our parent is the same program. It runs itself to unpack and to build an image. */
static bool parent_is(const char *program)
{
	char link[32];

	gq_format(link, sizeof(link), "/proc/%d/exe", getppid());
	return gq_paths_agree(link, program);
}

static bool shim_is_wanted(const struct gq_apptainer_command *command, const char *program,
			   bool is_apptainer)
{
	if (!command->image || !gq_site_is_governed() ||
	    !strcmp(getenv(GQ_ENV_APPTAINER) ?: "", "off"))
		return false;
	/* We have been here before, in this process or in a parent that --fakeroot has left. */
	if (strstr(gq_apptainer_getenv("_BINDPATH", is_apptainer) ?: "", GQ_APPTAINER_BIND_MARK))
		return false;
	/* The mount points would stay in a writable image, so there must be some sign of a GPU. */
	if (command->writable && !command->nv && !gq_getenv(GQ_ENV_JOB_MEM))
		return false;
	return !parent_is(program);
}

/*
 * For dl_iterate_phdr(), whose first object is the program. Returns 1 if Go has built that, or -1.
 * A user's own program may be called "singularity", and must keep the shim.
 */
static int go_mark_find(struct dl_phdr_info *info, size_t size, void *unused)
{
	for (int i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &info->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_W &&
		    memmem((void *)(info->dlpi_addr + segment->p_vaddr), segment->p_filesz, GO_MARK,
			   strlen(GO_MARK)))
			return 1;
	}
	return -1;
}

/* Go finds the auxiliary vector behind the kernel's array, so unsetenv() must not shorten that. */
static bool environment_copy(void)
{
	size_t count = 0;
	char **copy;

	while (environ && environ[count])
		count++;
	copy = calloc(count + 1, sizeof(*copy));
	while (copy && count--)
		copy[count] = environ[count];
	environ = copy ?: environ;
	return copy;
}

static void failure_tell(const struct gq_error *error)
{
	char text[sizeof(*error) + 128];

	gq_format(text, sizeof(text),
		  GQ_MESSAGE_WARNING
		  "%s\n"
		  "  so the container's GPU memory is measured, and not refused\n",
		  error->text);
	gq_log(text);
}

/*
 * Refuses to start a capped job's work where it would have GPUs and no cap. The shim ends no other
 * program; this one has not begun, and is only a launcher.
 */
static void instance_guard(const char *image, bool is_apptainer)
{
	const char *name = gq_skip_prefix(image, "instance://");
	char text[512];

	if (!name || gq_job_cap() == GQ_UNLIMITED ||
	    !gq_apptainer_instance_is_uncapped(name, is_apptainer))
		return;
	gq_format(
		text, sizeof(text),
		"the instance %.64s was started without gpuquota, so it cannot be held to the job's memory\n"
		"  stop it, and start it with 'gpuquota run -- %s instance start ...'\n",
		name, is_apptainer ? "apptainer" : "singularity");
	gq_log(text);
	_exit(EXIT_REFUSED);
}

COLD void gq_apptainer_restart(char **argv)
{
	struct gq_apptainer_command command;
	char program[PATH_MAX];
	struct gq_error error;
	bool is_apptainer, changed;

	if (dl_iterate_phdr(go_mark_find, NULL) != 1)
		return;
	/* Without AT_BASE the loader was run by name, and is itself what we would execute. */
	if (!getauxval(AT_BASE) || !realpath("/proc/self/exe", program) || !environment_copy())
		return;
	gq_log_debug(GQ_MESSAGE_IN_APPTAINER " %s", program);
	/* Apptainer is also installed under the name "singularity", as a link. */
	is_apptainer = strstr(basename(program), "apptainer");
	command = gq_apptainer_command_read(argv, is_apptainer);
	changed = environment_clean();
	if (shim_is_wanted(&command, program, is_apptainer)) {
		instance_guard(command.image, is_apptainer);
		if (shim_add(&command, is_apptainer, &error))
			failure_tell(&error);
		else
			changed = true;
	}
	if (!changed)
		return;
	execv(program, argv);
	gq_fail_errno(&error, "cannot run %s again", program);
	failure_tell(&error);
}
