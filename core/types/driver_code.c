/* SPDX-License-Identifier: MIT */
/*
 * The tables have the codes that starting a library, reading a GPU or making a context can give.
 * tests/real checks their numbers and names against NVIDIA's headers.
 */
#include "core/types/driver_code.h"

#include "core/util/text.h"

#define RESET "see 'sudo dmesg | grep NVRM', then reboot, or reset it as gpuquotad(8) says"
#define REBOOT "after an upgrade of the driver, reboot"
#define SMI "see what nvidia-smi says"
#define UPGRADE "upgrade NVIDIA's driver"
#define RETRY "try again, and " SMI
#define OPEN_FILES "see that /dev/nvidia* may be opened, in a container or cgroup too"
#define MPS "see the MPS server's log, and CUDA_MPS_PIPE_DIRECTORY"

/* The texts are not pointers, which every load of the shim would have to relocate. */
struct code {
	int number;
	char name[32];
	char meaning[72];
	char next_step[80];
};

/* clang-format off */
static const struct code cuda_codes[] = {
	{ 1, "INVALID_VALUE", "the driver rejects an argument", "check the program's flags" },
	{ 2, "OUT_OF_MEMORY", "the driver lacks memory or some other resource",
	  "see nvidia-smi, 'ulimit -v' and 'sudo dmesg | grep NVRM'" },
	{ 3, "NOT_INITIALIZED", "the driver has not started in this process",
	  "do not fork after using CUDA; otherwise " SMI },
	{ 4, "DEINITIALIZED", "the driver is shutting down", "use CUDA before the program exits" },
	{ 34, "STUB_LIBRARY", "libcuda.so.1 is the toolkit's stub, and not the driver",
	  "take the 'stubs' folder out of LD_LIBRARY_PATH" },
	{ 36, "CALL_REQUIRES_NEWER_DRIVER", "the driver is too old", UPGRADE },
	{ 46, "DEVICE_UNAVAILABLE", "the GPU is busy or takes no work",
	  "see its compute mode and its processes in nvidia-smi" },
	{ 100, "NO_DEVICE", "CUDA finds no GPU", "check CUDA_VISIBLE_DEVICES, and " SMI },
	{ 101, "INVALID_DEVICE", "CUDA has no usable GPU by that number",
	  "check CUDA_VISIBLE_DEVICES, and " SMI },
	{ 102, "DEVICE_NOT_LICENSED", "the virtual GPU has no licence",
	  "see the licence in 'nvidia-smi -q'" },
	{ 201, "INVALID_CONTEXT", "the thread has no valid context", "start the program again" },
	{ 214, "ECC_UNCORRECTABLE", "the GPU's memory has a fault that ECC cannot correct", RESET },
	{ 220, "NVLINK_UNCORRECTABLE", "an NVLink has a fault", RESET },
	{ 304, "OPERATING_SYSTEM", "the system has refused the driver something",
	  "check 'ulimit -a', and that /dev/nvidia* may be opened" },
	{ 719, "LAUNCH_FAILED", "a kernel has crashed on the GPU",
	  "start the program again, and see 'sudo dmesg | grep NVRM'" },
	{ 800, "NOT_PERMITTED", "the driver does not permit this", OPEN_FILES },
	{ 801, "NOT_SUPPORTED", "this GPU or driver cannot do this", UPGRADE },
	{ 802, "SYSTEM_NOT_READY", "a service that the GPUs need is not up",
	  "see 'systemctl status nvidia-fabricmanager'" },
	{ 803, "SYSTEM_DRIVER_MISMATCH", "libcuda and the kernel's module differ in version", REBOOT },
	{ 804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "this GPU cannot use a newer libcuda than its driver",
	  "take the 'compat' folder out of the library path, or reboot after an upgrade" },
	{ 805, "MPS_CONNECTION_FAILED", "the MPS server cannot be reached", MPS },
	{ 806, "MPS_RPC_FAILURE", "a call to the MPS server has failed", MPS },
	{ 807, "MPS_SERVER_NOT_READY", "the MPS server takes no clients yet", MPS },
	{ 808, "MPS_MAX_CLIENTS_REACHED", "the MPS server has all the clients that it can take",
	  "wait until one ends" },
	{ 809, "MPS_MAX_CONNECTIONS_REACHED", "the MPS server has no connection left",
	  "wait until a client ends, or lower CUDA_DEVICE_MAX_CONNECTIONS" },
	{ 810, "MPS_CLIENT_TERMINATED", "the MPS server has ended this client",
	  "start the program again" },
	{ 999, "UNKNOWN", "the driver has failed, and gives no cause", RESET },
};

static const struct code nvml_codes[] = {
	{ 1, "UNINITIALIZED", "NVML has not been started", RETRY },
	{ 2, "INVALID_ARGUMENT", "NVML rejects the request, as when a GPU has just gone", RETRY },
	{ 3, "NOT_SUPPORTED", "this GPU or driver cannot tell", "a newer driver may be able to" },
	{ 4, "NO_PERMISSION", "access is denied", OPEN_FILES },
	{ 6, "NOT_FOUND", "NVML does not find what was asked for", SMI },
	{ 7, "INSUFFICIENT_SIZE", "there are more processes than can be listed", "end some of them" },
	{ 8, "INSUFFICIENT_POWER", "the GPU lacks power", "switch off, and check its power cables" },
	{ 9, "DRIVER_NOT_LOADED", "NVIDIA's kernel module is not loaded",
	  "run 'sudo modprobe nvidia'; a new kernel may need the module rebuilt" },
	{ 10, "TIMEOUT", "the driver has not answered in time", RETRY },
	{ 11, "IRQ_ISSUE", "the GPU's interrupts do not work", RESET },
	{ 12, "LIBRARY_NOT_FOUND", "a library of the driver is missing",
	  "install NVIDIA's driver, and run ldconfig" },
	{ 13, "FUNCTION_NOT_FOUND", "this NVML lacks a function", UPGRADE },
	{ 14, "CORRUPTED_INFOROM", "the GPU's own record of itself is damaged",
	  "reboot, and if that does not help, ask the vendor" },
	{ 15, "GPU_IS_LOST", "the GPU no longer answers on its bus", RESET },
	{ 16, "RESET_REQUIRED", "the GPU does not work until it is reset",
	  "end what is on it, then reset it as gpuquotad(8) says, or reboot" },
	{ 17, "OPERATING_SYSTEM", "the system has refused NVML something", OPEN_FILES },
	{ 18, "LIB_RM_VERSION_MISMATCH", "NVML and the kernel's module differ in version", REBOOT },
	{ 19, "IN_USE", "the GPU is busy with something else", RETRY },
	{ 20, "MEMORY", "NVML is short of the machine's memory", "see 'free -h'" },
	{ 21, "NO_DATA", "NVML has no figures yet", RETRY },
	{ 23, "INSUFFICIENT_RESOURCES", "the driver is short of a resource", RETRY },
	{ 25, "ARGUMENT_VERSION_MISMATCH", "NVML does not know this form of the request", UPGRADE },
	{ 27, "NOT_READY", "the driver is not ready yet", RETRY },
	{ 28, "GPU_NOT_FOUND", "the driver finds no GPU", "see 'lspci' and 'sudo dmesg | grep NVRM'" },
	{ 29, "INVALID_STATE", "the GPU is in no state to answer", RESET },
	{ 999, "UNKNOWN", "the driver has failed, and gives no cause", RESET },
};
/* clang-format on */

static struct gq_code_text code_text(const char *library, const struct code *codes, size_t count,
				     int number)
{
	struct gq_code_text text;

	for (const struct code *code = codes; code < codes + count; code++) {
		if (code->number != number)
			continue;
		gq_format(text.str, sizeof(text.str), "%s (%s_ERROR_%s); %s", code->meaning,
			  library, code->name, code->next_step);
		return text;
	}
	gq_format(text.str, sizeof(text.str),
		  "the driver gives an error that is unusual here (number %d in %s's manual); " SMI
		  ", and 'sudo dmesg | grep NVRM'",
		  number, library);
	return text;
}

struct gq_code_text gq_cuda_code_text(int code)
{
	return code_text("CUDA", cuda_codes, ARRAY_SIZE(cuda_codes), code);
}

struct gq_code_text gq_nvml_code_text(int code)
{
	return code_text("NVML", nvml_codes, ARRAY_SIZE(nvml_codes), code < 0 ? 13 : code);
}

bool gq_cuda_code_blames_program(int code)
{
	switch (code) {
	case 1:           /* bad flags */
	case 3 ... 4:     /* a forked child, or an exit handler */
	case 201:         /* a bad handle */
	case 224:         /* a choice of multiprocessors that the GPU lacks */
	case 700 ... 718: /* the lasting error of an earlier kernel */
	case 801:         /* a kind of context that the GPU lacks */
	case 805 ... 810: /* the MPS server that the program has chosen */
	case 900 ... 998: /* stream capture, and the resources of green contexts */
		return true;
	default:
		return false;
	}
}
