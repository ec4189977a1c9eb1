/* SPDX-License-Identifier: MIT */
/* What NVML's figures and lists mean, and what kind of machine this is. */
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "tests/gpu/conformance/probe.h"
#include "tests/gpu/kernel.h"

#define MEMORY_V2 (2U << 24 | sizeof(nvmlMemory_v2_t))
#define ENTRIES 256
#define KERNEL_MS 3000
#define UNWRITTEN 0xa5

static void say_listed(const char *kind, const char *list)
{
	say("%s %s", kind, yes_no(nvml_has(list) && listed_kib(list, getpid()) >= 0));
}

static void lists(void)
{
	gpu_open();
	block_take("alloc", 2 * MIB);
	say_listed("compute", "nvmlDeviceGetComputeRunningProcesses_v2");
	say_listed("graphics", "nvmlDeviceGetGraphicsRunningProcesses_v2");
	say_listed("MPS clients", "nvmlDeviceGetMPSComputeRunningProcesses_v2");
}

static void reservation(void)
{
	nvmlMemory_v2_t memory = { .version = MEMORY_V2 };

	if (NVML(nvmlDeviceGetMemoryInfo_v2, nvml_card(), &memory))
		skip("NVML", "it has no second version of the card's figures");
	say("%llu KiB reserved", memory.reserved / KIB);
	say("part of 'used' %s", yes_no(memory.used + memory.free == memory.total));
	say("the first version's 'used' %+lld KiB", card_kib() - (long long)(memory.used / KIB));
}

static void entry_size(void)
{
	static nvmlProcessInfo_v2_t entries[2 * ENTRIES];
	const unsigned char *bytes = (unsigned char *)entries;
	size_t written = sizeof(entries);
	unsigned int count = ENTRIES;

	gpu_open();
	block_take("alloc", 2 * MIB);
	memset(entries, UNWRITTEN, sizeof(entries));
	if (NVML(nvmlDeviceGetComputeRunningProcesses_v2, nvml_card(), &count, entries) || !count)
		skip("NVML", "it lists nobody");
	while (written && bytes[written - 1] == UNWRITTEN)
		written--;
	say("%zu bytes", (written + count - 1) / count);
}

/* Says whether NVML names us as having worked since @after_us, and by which clock. */
static void say_worked(const char *when, unsigned long long after_us)
{
	static nvmlProcessUtilizationSample_t entries[ENTRIES];
	unsigned int count = ENTRIES;
	int ret = NVML(nvmlDeviceGetProcessUtilization, nvml_card(), entries, &count, after_us);
	bool named = false, wall_clock = true;

	if (ret && ret != NVML_ERROR_NOT_FOUND)
		skip("NVML", "it has no figures for each process");
	for (unsigned int i = 0; !ret && i < count; i++) {
		if (entries[i].pid != (unsigned int)getpid() || !entries[i].smUtil)
			continue;
		named = true;
		wall_clock = entries[i].timeStamp / 1000 <= (unsigned long long)gq_wall_ms();
	}
	say("%s: named %s%s", when, yes_no(named), wall_clock ? "" : ", with a time in the future");
}

static void work_by_process(void)
{
	unsigned long long since_us;

	gpu_open();
	must("the kernel", kernel_load());
	since_us = gq_wall_ms() * 1000;
	must("the kernel", kernel_launch(NULL, KERNEL_MS));
	usleep(KERNEL_MS * 1000 * 2 / 3);
	say_worked("in a long kernel", since_us);
	MUST(cuCtxSynchronize);
	sleep(1);
	since_us = gq_wall_ms() * 1000;
	sleep(1);
	say_worked("at rest", since_us);
}

static int devices_open(void)
{
	char target[sizeof("/dev/nvidia") - 1];
	int count = 0;
	glob_t links;

	if (glob("/proc/self/fd/*", 0, NULL, &links))
		give_up("/proc", "it cannot be read");
	for (size_t i = 0; i < links.gl_pathc; i++)
		count += readlink(links.gl_pathv[i], target, sizeof(target)) == sizeof(target) &&
			 !memcmp(target, "/dev/nvidia", sizeof(target));
	globfree(&links);
	return count;
}

static void letting_go(void)
{
	process_kib(getpid());
	say("in use %d", devices_open());
	NVML(nvmlShutdown);
	say("shut down %d", devices_open());
}

static void machine(void)
{
	nvmlMemory_t memory;
	int integrated;

	MUST(cuInit, 0);
	MUST(cuDeviceGetAttribute, &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, DEVICE);
	say("integrated %s", yes_no(integrated));
	if (NVML(nvmlDeviceGetMemoryInfo, nvml_card(), &memory))
		say("NVML has no total");
	else
		say("NVML's total %+lld KiB", (long long)(memory.total - card_total()) / 1024);
}

static void extras(void)
{
	say("limits for a cgroup %s", yes_no(nvml_has("nvmlDeviceSetMemoryLimits_v1")));
	say("checkpoints %s", yes_no(driver_has("cuCheckpointProcessCheckpoint")));
}

const struct probe nvml_probes[] = {
	{ "NVML's lists that hold a CUDA process", lists },
	{ "what the driver keeps for itself", reservation },
	{ "size of an entry in the list of processes", entry_size },
	{ "NVML's figures for the work of each process", work_by_process },
	{ "device files that NVML holds open", letting_go },
	{ "this GPU against CUDA's view of it", machine },
	{ "what else the driver offers", extras },
	{ 0 },
};
