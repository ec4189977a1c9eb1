/* SPDX-License-Identifier: MIT */
/*
 * Hands our hooks to programs that look the driver's functions up, whether by dlsym() or by
 * cuGetProcAddress().
 *
 * The real look-up always runs, and we swap its answer for a hook by comparing addresses. So we
 * need not know which version of a function a request means, and we never hand out a hook that has
 * no function behind it.
 */
#include "shim/lookup.h"

#include <dlfcn.h>
#include <string.h>

#include "shim/framework/cuda_program.h"
#include "shim/hooks/nvml.h"
#include "shim/place.h"
#include "shim/util/log.h"
#include "shim/util/prefix.h"

/* What dlsym.S is to do. The struct is returned in two registers. */
struct dlsym_choice {
	void *jump;   /* the function to jump to, or NULL */
	void *answer; /* what to return if @jump is NULL */
};

struct dlsym_choice gq_dlsym_choose(void *handle, const char *name, void *caller);
struct dlsym_choice gq_dlopen_choose(const char *path, int flags, void *caller);

bool gq_deep_binding_seen;

static void *hook_of(int entry)
{
	switch (entry) {
#define X(name, ...)       \
	case ENTRY_##name: \
		return name;
		CUDA_HOOKS(X)
#undef X
	}
	return NULL;
}

/* Returns the entry of the hook called @name, or GQ_HOOKS. */
static int entry_of(const char *name)
{
	int entry = 0;

	while (entry < GQ_HOOKS && strcmp(name, gq_driver_entry_name(entry)) != 0)
		entry++;
	return entry;
}

static void *hook_hand_out(int entry)
{
	gq_log_debug("hooked %s", gq_driver_entry_name(entry));
	return hook_of(entry);
}

/* Swaps the function that cuGetProcAddress() has put in *@fn for our hook. Returns @res. */
static CUresult resolved_swap(CUresult res, void **fn)
{
	if (res != CUDA_SUCCESS || !fn || !*fn)
		return res;
	/* Another thread may have filled only half of gq_driver[] so far. */
	gq_driver_find();
	for (int entry = 0; entry < GQ_HOOKS; entry++)
		if (*fn == gq_driver[entry])
			*fn = hook_hand_out(entry);
	return res;
}

CUresult cuGetProcAddress(const char *name, void **fn, int version, unsigned long flags)
{
	return resolved_swap(DRIVER(cuGetProcAddress, name, fn, version, flags), fn);
}

CUresult cuGetProcAddress_v2(const char *name, void **fn, int version, unsigned long flags,
			     void *status)
{
	return resolved_swap(DRIVER(cuGetProcAddress_v2, name, fn, version, flags, status), fn);
}

UNINSTRUMENTED struct link_map *gq_object_at(void *address)
{
	struct link_map *map = NULL;
	Dl_info info;

	dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP);
	return map;
}

bool gq_precedes_shim(void *address)
{
	struct link_map *wanted = gq_object_at(address);

	/* Everything before the shim was loaded at start-up, so this part of the list is stable. */
	for (struct link_map *map = gq_object_at(hook_of); map; map = map->l_prev)
		if (map->l_prev && map->l_prev == wanted)
			return true;
	return false;
}

static struct dlsym_choice choose_real(void)
{
	return (struct dlsym_choice){ .jump = gq_real_dlsym() };
}

static struct dlsym_choice choose_hook(int entry)
{
	dlerror();
	return (struct dlsym_choice){ .answer = hook_hand_out(entry) };
}

/*
 * For a look-up that would find our export with no driver behind it. Answers as if the shim were
 * not loaded.
 */
static struct dlsym_choice choose_past_shim(int entry)
{
	return (struct dlsym_choice){ .answer = gq_dlsym_past_shim(gq_driver_entry_name(entry)) };
}

/*
 * We cannot look up RTLD_NEXT on the caller's behalf, so we have to predict the answer. A driver
 * that was preloaded before the shim would be found first. If the global scope has nothing after
 * the shim, the caller is a plugin and the driver is in its private scope.
 */
static struct dlsym_choice choose_next(int entry, void *real, void *caller)
{
	void *next;

	if (real && gq_precedes_shim(real))
		return choose_hook(entry);
	if (gq_precedes_shim(caller))
		return real ? choose_real() : choose_past_shim(entry);
	next = gq_real_dlsym()(RTLD_NEXT, gq_driver_entry_name(entry));
	return real && (!next || next == real) ? choose_hook(entry) : choose_real();
}

static __attribute__((noinline)) struct dlsym_choice choose_cuda(void *handle, const char *name,
								 void *caller)
{
	void *real, *symbol;
	int entry = entry_of(name);

	if (entry == GQ_HOOKS)
		return choose_real();

	real = gq_driver_find() ? gq_driver[entry] : NULL;
	if (real)
		gq_cuda_program_note(caller);
	if (handle == RTLD_NEXT)
		return choose_next(entry, real, caller);

	symbol = gq_real_dlsym()(handle, name);
	if (symbol == hook_of(entry))
		return real ? choose_hook(entry) : choose_past_shim(entry);
	return real && symbol == real ? choose_hook(entry) : choose_real();
}

/*
 * Hides our exports if NVML is not loaded. A monitor gets the hook too, because it may yet become a
 * CUDA program.
 */
static __attribute__((noinline)) struct dlsym_choice choose_nvml(void *handle, const char *name,
								 void *caller)
{
	void *hook = gq_nvml_hook(name) ?: gq_place_nvml_hook(name), *real, *symbol;

	if (!hook)
		return choose_real();
	real = gq_nvml_real(name);
	if (handle == RTLD_NEXT)
		symbol = gq_precedes_shim(caller) ? hook : NULL;
	else
		symbol = gq_real_dlsym()(handle, name);

	if (symbol == hook && !real)
		return (struct dlsym_choice){ .answer = gq_dlsym_past_shim(name) };
	if (!real || symbol != real)
		return choose_real();
	dlerror();
	return (struct dlsym_choice){ .answer = hook };
}

static UNINSTRUMENTED bool is_cuda_name(const char *name)
{
	return name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

static UNINSTRUMENTED bool is_nvml_name(const char *name)
{
	return name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
}

/* A loop of ours would take six instructions for each byte of a path that may be long. */
static UNINSTRUMENTED bool is_driver_path(const char *path)
{
	const char *slash = strrchr(path, '/');

	return gq_skip_prefix(slash ? slash + 1 : path, "libcuda.");
}

/*
 * Every dlsym() of every process comes here, even from a sanitizer or a malloc() that is starting.
 */
UNINSTRUMENTED struct dlsym_choice gq_dlsym_choose(void *handle, const char *name, void *caller)
{
	if (name && is_cuda_name(name))
		return choose_cuda(handle, name, caller);
	if (name && is_nvml_name(name))
		return choose_nvml(handle, name, caller);
	return (struct dlsym_choice){ .jump = gq_real_dlsym() };
}

/* A preload that wraps dlopen() ahead of us, as VirtualGL's does, may be calling for NVML. */
static COLD void driver_opening_note(void *caller)
{
	const struct link_map *object = gq_object_at(caller);

	if (!object || !object->l_prev || !gq_precedes_shim(caller))
		gq_cuda_program_note(caller);
}

/* The next dlopen() may be a sanitizer's or another preload's, which must still see the call. */
UNINSTRUMENTED struct dlsym_choice gq_dlopen_choose(const char *path, int flags, void *caller)
{
	static void *next;
	void *fn = __atomic_load_n(&next, __ATOMIC_RELAXED);

	if (flags & RTLD_DEEPBIND)
		__atomic_store_n(&gq_deep_binding_seen, true, __ATOMIC_RELAXED);
	if (path && !(flags & RTLD_NOLOAD) && unlikely(is_driver_path(path)))
		driver_opening_note(caller);
	if (unlikely(!fn)) {
		fn = gq_real_dlsym()(RTLD_NEXT, "dlopen") ?: (void *)gq_real_dlopen();
		__atomic_store_n(&next, fn, __ATOMIC_RELAXED);
	}
	return (struct dlsym_choice){ .jump = fn };
}

struct gq_hooked gq_hooked_function(const char *name)
{
	int entry = is_cuda_name(name) ? entry_of(name) : GQ_HOOKS;

	if (entry < GQ_HOOKS && gq_driver_find())
		return (struct gq_hooked){ gq_driver[entry], hook_of(entry) };
	if (is_nvml_name(name) && gq_nvml_hook(name))
		return (struct gq_hooked){ gq_nvml_real(name), gq_nvml_hook(name) };
	return (struct gq_hooked){ 0 };
}
