#!/bin/sh
# SPDX-License-Identifier: MIT
# Names or installs the Debian and Ubuntu packages that a group of make targets needs.
#
#   packages.sh name|install GROUP...   GROUP is build, deb, dist, demo, check, real, frameworks,
#                                       system, guest, fuzz or lint
#
# What counts is whether a thing works, not whether a package provided it, so other systems get by.
set -eu

CC=${CC:-cc}
PKG_CONFIG=${PKG_CONFIG:-pkg-config}
missing=

has() { command -v "$1" >/dev/null; }
module() { "$PKG_CONFIG" --exists "$1"; }
# shellcheck disable=SC2086 # CC may carry options
compiles() { echo "#include <$1>" | $CC -E -x c - >/dev/null; }
# By the Python that will run the tests: the system's, if that has pytest or can get it.
imports() {
	if has apt-get && has /usr/bin/python3; then
		/usr/bin/python3 -c "import $1"
	else
		python3 -c "import $1"
	fi
}
installed() { dpkg-query -W -f '${Status}' "$1" | grep -q 'ok installed'; }
links_libfuzzer() {
	echo 'int LLVMFuzzerTestOneInput;' | clang -fsanitize=fuzzer -x c -o /dev/null -
}

# need PACKAGE TEST...
need() {
	package=$1
	shift
	"$@" >/dev/null 2>&1 || missing="$missing $package"
}

need_group() {
	case $1 in
	build)
		need gcc has "${CC%% *}"
		need libc6-dev compiles stdio.h
		need make has make
		need pkg-config has "$PKG_CONFIG"
		need libinih-dev module inih
		need libsystemd-dev module libsystemd
		need libcap-dev module libcap
		need libjansson-dev module jansson
		need libsmartcols-dev module smartcols
		need libsqlite3-dev module sqlite3
		need libncurses-dev module ncursesw
		;;
	deb)
		# dpkg-buildpackage asks dpkg, and nothing else will do.
		for name in build-essential debhelper scdoc libinih-dev libsystemd-dev libcap-dev \
			libjansson-dev libsmartcols-dev libsqlite3-dev libncurses-dev; do
			need "$name" installed "$name"
		done
		;;
	dist)
		need python3 has /usr/bin/python3
		need scdoc has scdoc
		;;
	demo)
		need python3 has python3
		;;
	check)
		need libcmocka-dev module cmocka
		need python3-pytest imports pytest
		need python3-pytest-xdist imports xdist
		need python3-ipython imports IPython
		need spin has spin
		need strace has strace
		need zsh has zsh
		need tmux has tmux
		need musl-tools has musl-gcc
		[ "$(uname -m)" != x86_64 ] || need libc6-i386 test -e /lib32/libc.so.6
		;;
	real)
		need gcc-aarch64-linux-gnu has aarch64-linux-gnu-gcc
		need libc6-dev-arm64-cross installed libc6-dev-arm64-cross
		need qemu-user has qemu-aarch64
		need python3-venv /usr/bin/python3 -c 'import ensurepip'
		need python3-dev installed python3-dev
		need g++ has g++
		need lintian has lintian
		need git has git
		;;
	frameworks)
		need python3-venv /usr/bin/python3 -c 'import ensurepip'
		need binutils has readelf
		need iproute2 has ip
		;;
	system)
		need mmdebstrap has mmdebstrap
		need procps has pgrep
		need ansible-core has ansible-playbook
		need musl-tools has musl-gcc
		;;
	guest)
		need qemu-system-x86 has qemu-system-x86_64
		need busybox-static installed busybox-static
		need kmod has depmod
		;;
	fuzz)
		need clang has clang
		need libclang-rt-dev links_libfuzzer
		;;
	lint)
		for tool in clang clang-format clang-tidy shellcheck scdoc; do
			need "$tool" has "$tool"
		done
		need python3-venv /usr/bin/python3 -c 'import ensurepip'
		;;
	*)
		echo "$0: no group '$1'" >&2
		exit 2
		;;
	esac
}

give_up() {
	echo "Missing:$missing" >&2
	echo "On Debian or Ubuntu: sudo apt-get install$missing" >&2
	! has dnf || echo "With dnf, for the build alone: sudo dnf builddep rpm/gpuquota.spec" >&2
	[ -z "${1:-}" ] || echo "$1" >&2
	exit 1
}

install_missing() {
	has apt-get || give_up "There is no apt-get here; install their equivalents."
	sudo=
	if [ "$(id -u)" != 0 ]; then
		has sudo || give_up "That needs root, and there is no sudo here."
		sudo=sudo
	fi
	echo "Installing with ${sudo:+sudo }apt-get:$missing"
	# One broken source in a machine's list must not keep us from the others.
	$sudo apt-get update -qq || true
	# shellcheck disable=SC2086 # a list
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		$missing >/dev/null || give_up "apt-get could not install them."
}

action=$1
shift
for group; do
	need_group "$group"
done
[ -n "$missing" ] || exit 0
missing=" $(echo "$missing" | xargs -n 1 | sort -u | xargs)"
if [ "$action" = install ]; then
	install_missing
else
	give_up "'make demo' and 'make check' install what they need."
fi
