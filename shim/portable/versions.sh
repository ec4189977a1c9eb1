#!/bin/sh
# SPDX-License-Identifier: MIT
# Fails if a library needs anything that a release of glibc lacks.
#
#   versions.sh RELEASE LIBRARY
set -eu

needs=$(LC_ALL=C "${READELF:-readelf}" --wide --version-info "$2")
status=0
for version in $(echo "$needs" | sed -n 's/.* Name: \([^ ]*\) *Flags:.*/\1/p' | sort -u); do
	case $version in
	GLIBC_[0-9]*) printf '%s\n' "$version" "GLIBC_$1" | sort -V -C && continue ;;
	esac
	users=$("${READELF:-readelf}" --wide --dyn-syms "$2" | grep -o "[^ ]*@$version " | xargs)
	echo "$2 would not load under glibc $1: it needs ${users:-$version}" >&2
	status=1
done
[ $status = 0 ] || echo "See outline.sh and old_glibc.c in shim/portable." >&2
exit $status
