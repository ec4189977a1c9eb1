/* SPDX-License-Identifier: MIT */
/* A program that has nothing to do with CUDA, and prints all that a preload might disturb. */
#include <dirent.h>
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Not from stdlib.h, which would inline it past wrapper.c. */
int atoi(const char *text);

static void look_up(const char *where, void *handle, const char *name)
{
	void *found = dlsym(handle, name);
	const char *error = dlerror();

	printf("%s %s: %s, %s\n", where, name, found ? "found" : "null", error ? "error" : "quiet");
}

static void *look_around(void *unused)
{
	static const char *const names[] = { "getpid", "no_such_symbol", "cuInit",
					     "cuMemAlloc_v2" };
	void *self = dlopen(NULL, RTLD_NOW);
	void *libm = dlopen("libm.so.6", RTLD_NOW);

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		look_up("default", RTLD_DEFAULT, names[i]);
		look_up("next", RTLD_NEXT, names[i]);
		look_up("self", self, names[i]);
		look_up("libm", libm, names[i]);
	}
	look_up("libm", libm, "cos");
	if (!dlsym(RTLD_DEFAULT, "no_such_symbol"))
		puts(dlerror());
	fflush(stdout);
	return NULL;
}

static int count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int count = 0;

	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

int main(void)
{
	pthread_t thread;
	int status;

	printf("glibc %s\natoi %d\n", gnu_get_libc_version(), atoi("41"));
	look_around(NULL);
	printf("descriptors %d\n", count_entries("/proc/self/fd"));
	printf("threads %d\n", count_entries("/proc/self/task"));
	if (pthread_create(&thread, NULL, look_around, NULL) || pthread_join(thread, NULL))
		return 1;
	if (!fork())
		_exit(look_around(NULL) != NULL);
	return wait(&status) < 0 || status;
}
