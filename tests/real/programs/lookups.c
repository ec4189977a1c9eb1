/* SPDX-License-Identifier: MIT */
/*
 * lookups LIBCUDA [init]: asks dlsym and both resolvers for each name on stdin, at every version
 * and with every flag, and prints each answer that differs from that of the version before:
 *
 *	ROUTE NAME FLAGS VERSION RESULT STATUS FILE:SYMBOL
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* Both reach past what any driver knows, so that its refusals are compared too. */
#define LAST_MAJOR 14
#define LAST_FLAGS 4

#define UNTOUCHED ((void *)1)

struct answer {
	int result, status;
	void *fn;
};

struct resolver {
	const char *route;
	int (*old)(const char *name, void **fn, int version, unsigned long flags);
	int (*v2)(const char *name, void **fn, int version, unsigned long flags, int *status);
};

static void print_answer(const char *route, const char *name, int flags, int version,
			 struct answer answer)
{
	Dl_info info;

	printf("%s '%s' %d %d %d %d ", route, name, flags, version, answer.result, answer.status);
	if (!answer.fn || answer.fn == UNTOUCHED)
		puts(answer.fn ? "untouched" : "null");
	else if (dladdr(answer.fn, &info) && info.dli_saddr == answer.fn)
		printf("%s:%s\n", basename(info.dli_fname), info.dli_sname);
	else
		puts("unexported");
}

static struct answer ask(const struct resolver *resolver, const char *name, int version, int flags)
{
	struct answer answer = { .status = -1, .fn = UNTOUCHED };

	if (resolver->v2)
		answer.result = resolver->v2(name, &answer.fn, version, flags, &answer.status);
	else
		answer.result = resolver->old(name, &answer.fn, version, flags);
	return answer;
}

static void sweep(const struct resolver *resolver, const char *name, int flags)
{
	struct answer last = { .result = -1 };

	for (int release = 0; release < (LAST_MAJOR + 1) * 10; release++) {
		int version = release / 10 * 1000 + release % 10 * 10;
		struct answer answer = ask(resolver, name, version, flags);

		if (memcmp(&answer, &last, sizeof(answer)))
			print_answer(resolver->route, name, flags, version, answer);
		last = answer;
	}
}

static void by_dlsym(const char *route, void *handle, const char *name)
{
	struct answer answer = { .fn = dlsym(handle, name) };

	answer.result = dlerror() != NULL;
	print_answer(route, name, 0, 0, answer);
}

int main(int argc, char **argv)
{
	void *driver = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
	struct resolver old = { .route = "old" }, v2 = { .route = "v2" };
	int (*init)(unsigned int flags);
	char name[256];

	if (!driver) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	old.old = dlsym(driver, "cuGetProcAddress");
	v2.v2 = dlsym(driver, "cuGetProcAddress_v2");
	/* As the runtime does, ask the resolver for itself. The null status is legal. */
	if (v2.v2("cuGetProcAddress", (void **)&v2.v2, 12000, 0, NULL))
		return 1;
	if (argc > 2) {
		init = dlsym(driver, "cuInit");
		print_answer("init", "", 0, 0, (struct answer){ .result = init(0) });
	}
	while (fgets(name, sizeof(name), stdin)) {
		name[strcspn(name, "\n")] = '\0';
		by_dlsym("handle", driver, name);
		by_dlsym("default", RTLD_DEFAULT, name);
		by_dlsym("next", RTLD_NEXT, name);
		for (int flags = 0; flags <= LAST_FLAGS; flags++) {
			sweep(&old, name, flags);
			sweep(&v2, name, flags);
		}
	}
	return 0;
}
