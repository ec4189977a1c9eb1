#!/bin/sh
# SPDX-License-Identifier: MIT
# Makes an outline of glibc 2.17's libdl.so.2 or libpthread.so.0, which only the linker uses.
#
#   outline.sh OUTPUT x86_64|aarch64 CC...
#
# glibc has since moved these functions into libc.so.6, under new versions. Linked against the
# outline, the shim asks for the old version from the old file, which every release answers.
# Asking libc.so.6 for the old version would not do: before 2.30 the loader insists on the file.
#
# The outline libc-parts.so has the functions of both with no version, so it insists on neither.
set -eu

output=$1
file=${output##*/}
processor=$2
shift 2

# Each line has a version on x86-64, then the functions that carry it.
functions() {
	if [ "$file" != libpthread.so.0 ]; then
		echo 2.2.5 dladdr dlclose dlerror dlvsym
		echo 2.3.3 dladdr1 dlinfo
	fi
	if [ "$file" != libdl.so.2 ]; then
		echo 2.2.5 pthread_attr_setstacksize pthread_create pthread_detach pthread_join \
			pthread_mutex_trylock pthread_mutexattr_destroy pthread_mutexattr_init \
			pthread_mutexattr_settype pthread_once pthread_sigmask
	fi
}

names=$(functions | cut -d ' ' -f 2- | xargs)
# A loader ends the program if a version is missing, but looks for a function only when it is first
# called. So these get no version, and the shim loads under a glibc that is too old for it to work.
unversioned="__asprintf_chk clock_gettime getauxval memcpy pipe2"
# On aarch64 all have the version of its first release.
if [ "$processor" = aarch64 ]; then echo "2.17 $names"; else functions; fi |
	while read -r version list; do
		echo "GLIBC_$version { $(echo "$list" | tr ' ' ';'); };"
	done >"$output.map"
naming=-Wl,-soname,$file,--version-script=$output.map
[ "$file" != libc-parts.so ] || naming=-Wl,-soname,/.gpuquota/$file
# shellcheck disable=SC2086 # a list
printf 'void %s(void) {}\n' $names $unversioned |
	"$@" -w -fno-builtin -fPIC -shared -nostdlib -o "$output" -x c - "$naming"
