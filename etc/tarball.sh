#!/bin/sh
# SPDX-License-Identifier: MIT
# The work of 'make dist': an installation that brings its libraries along.
#
#   tarball.sh OUTPUT WORK_FOLDER
#
# The tool and the daemon find those libraries by a path in their own files. No variable is set for
# that, so a user's job never loads them. The shim needs none of them.
set -eu
umask 022

output=$1
work=$2
name=$(basename "$output" .tar.gz)
# tests/software.py fills these folders.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpuquota-real
compiler=$cache/gcc-8/bin/x86_64-conda-linux-gnu-gcc
sysroot=$cache/glibc-2.28/x86_64-conda-linux-gnu/sysroot
packages=$cache/bundled

# Each of these folders is made anew. The objects, in $work/build, are kept.
sdk=$work/sdk
top=$work/$name
bundled=$top/lib/gpuquota/bundled

# For a machine that has no description of the user's terminal.
TERMINALS="linux screen screen-256color tmux tmux-256color vt100 xterm xterm-256color"

# module NAME INCLUDE_FOLDER LIBRARY...: bundles libraries, and describes them to pkg-config.
module() {
	module=$1
	include=$2
	shift 2
	links=
	for library; do
		cp -L "$library" "$bundled"
		links="$links -l:${library##*/}"
	done
	printf 'Name: %s\nDescription:\nVersion: 0\nCflags: -I%s\nLibs: -L%s %s\n' \
		"$module" "$include" "$bundled" "$links" >"$sdk/$module.pc"
}

# conda-forge has neither inih nor the headers of libsystemd, so those are this machine's.
gather_libraries() {
	ln -s /usr/include/ini.h /usr/include/systemd "$sdk"
	module inih "$sdk" "$(pkg-config --variable=libdir inih)/libinih.so.1"
	shim/portable/versions.sh 2.28 "$bundled/libinih.so.1"
	module libsystemd "$sdk" "$packages/libsystemd0/lib/libsystemd.so.0"
	module libcap "$packages/libcap/include" "$packages/libcap/lib/libcap.so.2"
	module jansson "$packages/jansson/include" "$packages/jansson/lib/libjansson.so.4"
	module sqlite3 "$packages/libsqlite/include" "$packages/libsqlite/lib/libsqlite3.so.0"
	module smartcols "$packages/util-linux/include/libsmartcols" \
		"$packages/util-linux/lib/libsmartcols.so.1"
	module ncursesw "$packages/ncurses/include" "$packages/ncurses/lib/libncursesw.so.6" \
		"$packages/ncurses/lib/libtinfow.so.6"
	for terminal in $TERMINALS; do
		entry=terminfo/$(printf %.1s "$terminal")/$terminal
		install -D -m 644 "$packages/ncurses/share/$entry" "$bundled/$entry"
	done
}

gather_licences() {
	install -D -m 644 /usr/share/doc/libinih1/copyright "$top/licences/inih/copyright"
	for info in "$packages"/*/info; do
		folder=$top/licences/$(basename "${info%/info}")
		mkdir "$folder"
		cp -R "$info/recipe" "$folder"
		[ ! -d "$info/licenses" ] || cp "$info"/licenses/* "$folder"
	done
	# SQLite's terms are only at the head of its source. util-linux comes with those of its tools.
	sed '/^\*\*\*/q' "$packages/libsqlite/include/sqlite3.h" >"$top/licences/libsqlite/NOTICE"
	cp "$top/licences/libsystemd0/LICENSE.LGPL2.1" "$top/licences/util-linux"
}

# An RPATH goes before LD_LIBRARY_PATH, where users have other releases of the same libraries. The
# newer RUNPATH would go after it.
# shellcheck disable=SC2016 # for make, and then for the loader
build_and_install() {
	PKG_CONFIG_LIBDIR=$sdk PKG_CONFIG_PATH='' $MAKE -s --no-print-directory install \
		BUILD="$work/build" CC="$compiler --sysroot=$sysroot" CFLAGS=-O2 CPPFLAGS= SANITIZE= \
		LDFLAGS='-s -static-libgcc' PORTABLE=1 DESTDIR="$work/" PREFIX="/$name" SYSCONFDIR= \
		PROGRAM_LDFLAGS='-Wl,--disable-new-dtags,-rpath,\$$ORIGIN/../lib/gpuquota/bundled' \
		>/dev/null
}

# Units, and the files that have the prefix written in them, would not work from another folder.
remove_fixed_files() {
	rm -r "$top/lib/systemd" "$top/lib/sysusers.d"
	grep -rlZF "/$name/" "$top/share/gpuquota" | xargs -0 rm --
	find "$top" -type d -empty -delete
}

rm -rf "$sdk" "$work"/gpuquota-*
mkdir -p "$sdk" "$bundled"
gather_libraries
gather_licences
cp LICENSE CHANGELOG.md "$top"
cp etc/tarball.txt "$top/README"
build_and_install
remove_fixed_files
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX -czf "$work/$name.tar.gz" \
	"$name"
mv "$work/$name.tar.gz" "$output"
