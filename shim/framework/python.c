/* SPDX-License-Identifier: MIT */
#include "shim/framework/python.h"

#include <dlfcn.h>

#include "core/site/site.h"
#include "shim/driver/driver.h"
#include "shim/util/prefix.h"

/* All of these are in Python's stable interface. */
#define FUNCTIONS(X)                                                            \
	X(int, Py_IsInitialized, void)                                          \
	X(int, Py_AddPendingCall, int (*)(void *), void *)                      \
	X(void *, PyImport_ImportModule, const char *)                          \
	X(void *, PyObject_GetAttrString, void *, const char *)                 \
	X(void *, PyObject_CallMethod, void *, const char *, const char *, ...) \
	X(void, PyErr_Clear, void)                                              \
	X(void, Py_DecRef, void *)

#define FIELD(type, name, ...) type (*name)(__VA_ARGS__);
#define FIND(type, name, ...) &&(python->name = gq_real_dlsym()(RTLD_DEFAULT, #name))

struct python {
	FUNCTIONS(FIELD)
};

static bool python_find(struct python *python)
{
	if (true FUNCTIONS(FIND))
		return true;
	dlerror();
	return false;
}

/* The dictionary posix.environ is where os.environ keeps its copy. This runs under the GIL. */
static int environ_update(void *done)
{
	static const char *const names[] = { GQ_ENV_VISIBLE, GQ_ENV_PINNED, GQ_ENV_ORDER };
	struct python python;
	void *posix, *copy;

	if (!python_find(&python))
		return 0;
	posix = python.PyImport_ImportModule("posix");
	copy = posix ? python.PyObject_GetAttrString(posix, "environ") : NULL;
	for (size_t i = 0; copy && i < ARRAY_SIZE(names); i++) {
		const char *value = gq_getenv(names[i]);

		python.Py_DecRef(python.PyObject_CallMethod(copy, value ? "__setitem__" : "pop",
							    "yy", names[i], value));
		python.PyErr_Clear();
	}
	python.PyErr_Clear();
	python.Py_DecRef(copy);
	python.Py_DecRef(posix);
	((void (*)(void))done)();
	return 0;
}

/* We must not take the GIL here: its holder may be waiting for a lock that our caller has. */
void gq_python_update_environ(void (*done)(void))
{
	struct python python;

	if (python_find(&python) && python.Py_IsInitialized())
		python.Py_AddPendingCall(environ_update, done);
}
