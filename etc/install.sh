#!/bin/sh
# SPDX-License-Identifier: MIT
# The work of 'make install' and 'make uninstall'; install.mk sets the variables.
#
# Every file is written beside its place and then renamed. A running job keeps the library that it
# has mapped, and a program that starts meanwhile finds the old one or the new one, whole.
set -eu
umask 022

shimdir=$LIBDIR/gpuquota
policy=$SYSCONFDIR/gpuquota/policy.ini
folder=$SYSCONFDIR/gpuquota/policy.d
units="gpuquotad.socket gpuquotad.service"
draft=
mark=
trap '[ -z "$draft$mark" ] || rm -f -- "$draft" "$mark"' EXIT
trap 'exit 1' HUP INT TERM

fail() {
	printf 'gpuquota: %s\n' "$@" >&2
	exit 1
}

same_place() { [ "$(realpath -m -- "$DESTDIR$1")" = "$(realpath -m -- "$DESTDIR$2")" ]; }

check_paths() {
	for path in "$PREFIX/" "$BINDIR" "$SBINDIR" "$LIBDIR" "$DATADIR" "$MANDIR" "$DOCDIR" \
		"$BASHDIR" "$ZSHDIR" "$UNITDIR" "$SYSUSERSDIR"; do
		case $path in
		/*) ;;
		*) fail "'$path' is not a full path; try PREFIX=\$HOME/.local" ;;
		esac
	done
	case $SYSCONFDIR in
	'' | /etc) ;;
	*) fail "the machine's policy is always in /etc; SYSCONFDIR can be /etc or empty" ;;
	esac
}

# The searches are those of gq_sibling_find().
check_layout() {
	case $BINDIR$SBINDIR$LIBDIR in
	*[[:space:]:\$%\\\"\'\#\&\|]*)
		fail "'$PREFIX' cannot be written in LD_PRELOAD or a unit file;" \
			"choose folders with no space and none of : \$ % \\ \" ' # & |"
		;;
	esac
	same_place "$BINDIR/../lib/gpuquota" "$shimdir" ||
		fail "a gpuquota in $BINDIR would not find the library in $shimdir;" \
			"BINDIR and LIBDIR must be real folders side by side, the second named lib"
	for name in bin sbin; do
		same_place "$BINDIR/../$name" "$SBINDIR" &&
			same_place "$shimdir/../../$name" "$SBINDIR" && return
	done
	fail "a gpuquotad in $SBINDIR would not be found;" \
		"SBINDIR must be a real folder named bin or sbin, beside $LIBDIR"
}

# Calls "$1" PATH MODE COMMAND... for each file. The command prints the content, or with the mode
# 'link' the target. The library comes before the links to it.
each_file() {
	"$1" "$shimdir/libgpuquota.so" 644 cat "$INSTALLED_SHIM"
	for file in "$BUILD"/platform/*/*.so "$BUILD"/container/*.so \
		"$BUILD"/container/platform/*/*.so "$BUILD"/container/ld.so.preload; do
		if [ -L "$file" ]; then
			"$1" "$shimdir/${file#"$BUILD"/}" link readlink "$file"
		elif [ -f "$file" ]; then
			"$1" "$shimdir/${file#"$BUILD"/}" 644 cat "$file"
		fi
	done
	"$1" "$SBINDIR/gpuquotad" 755 cat "$BUILD/gpuquotad"
	"$1" "$BINDIR/gpuquota" 755 cat "$BUILD/gpuquota"
	for name in $ENGINES; do
		"$1" "$shimdir/engines/$name/$name" link echo "../../../../${BINDIR##*/}/gpuquota"
	done
	for file in systemd/*.socket systemd/*.service*; do
		"$1" "$UNITDIR/$(basename "$file" .in)" 644 \
			sed -e "s|@BINDIR@|$BINDIR|g" -e "s|@SBINDIR@|$SBINDIR|g" "$file"
	done
	"$1" "$DATADIR/gpuquota/cdi.json" 644 sed "s|@LIBDIR@|$LIBDIR|g" etc/cdi.json.in
	"$1" "$SYSUSERSDIR/gpuquota.conf" 644 cat systemd/gpuquota.sysusers
	"$1" "$BASHDIR/gpuquota" 644 cat etc/completion/gpuquota.bash
	"$1" "$ZSHDIR/_gpuquota" 644 cat etc/completion/_gpuquota
	"$1" "$DATADIR/gpuquota/ipython-startup.py" 644 \
		sed "s|@DATADIR@|$DATADIR|" etc/ipython-startup.py
	for file in etc/policy.ini etc/ipython/*.py etc/prometheus/*.yml etc/ansible/*.yml \
		etc/ansible/roles/*/*/*.yml; do
		"$1" "$DATADIR/gpuquota/${file#etc/}" 644 cat "$file"
	done
	for file in etc/notify/*; do
		[ ! -f "$file" ] || "$1" "$DATADIR/gpuquota/${file#etc/}" 755 cat "$file"
	done
	for file in etc/slurm/*; do
		"$1" "$DATADIR/gpuquota/${file#etc/}" 755 sed "s|@BINDIR@|$BINDIR|g" "$file"
	done
	for file in docs/*.md docs/*.svg; do
		"$1" "$DOCDIR/${file#docs/}" 644 cat "$file"
	done
}

each_man_page() {
	for file in docs/*.scd; do
		page=$(basename "$file" .scd)
		"$1" "$MANDIR/man${page##*.}/$page" 644 format_man_page "$file"
	done
}

format_man_page() { scdoc <"$1"; }

put() {
	target=$DESTDIR$1
	mode=$2
	shift 2
	if ! mkdir -p -- "${target%/*}" || [ ! -w "${target%/*}" ]; then
		fail "cannot write to ${target%/*}; use sudo, or PREFIX=\$HOME/.local"
	fi
	draft=$(mktemp -- "${target%/*}/.gpuquota-XXXXXX")
	if [ "$mode" = link ]; then
		ln -sf -- "$("$@")" "$draft"
	else
		"$@" >"$draft"
		chmod -- "$mode" "$draft"
		# After a power cut, an empty library would have every program complain.
		case $target in *.so) sync -- "$draft" ;; esac
	fi
	mv -fT -- "$draft" "$target"
	draft=
}

take() { rm -f -- "$DESTDIR$1"; }

tell_next_steps() {
	echo "Installed gpuquota in $DESTDIR${PREFIX:-/}."
	[ -z "$DESTDIR" ] || return 0
	if [ -z "$SYSCONFDIR" ]; then
		echo "It limits only the programs that you start with it. Next:"
		echo "  $BINDIR/gpuquota doctor"
		echo "  $BINDIR/gpuquota run --mem 8G -- python train.py"
		return
	fi
	echo "The policy is $policy. Next, as root:"
	if [ ! -d /run/systemd/system ]; then
		echo "  $SBINDIR/gpuquotad --system    # and have the machine start it at boot"
	elif units_are_ours; then
		echo "  systemctl daemon-reload && systemctl restart gpuquotad    # jobs go on"
	else
		echo "  systemd-sysusers $SYSUSERSDIR/gpuquota.conf"
		echo "  systemctl enable --now $UNITDIR/gpuquotad.socket $UNITDIR/gpuquotad.service"
	fi
	is_preloaded || echo "  $BINDIR/gpuquota preload on    # for every program, from now on"
	echo "  $BINDIR/gpuquota doctor"
}

# By where an entry leads, since /lib may be /usr/lib, and PREFIX may be spelt through a link.
is_preloaded() {
	[ -e /etc/ld.so.preload ] || return 1
	ours=$(realpath -m -- "$shimdir")
	sed 's/#.*//' /etc/ld.so.preload | tr -s ' \t:' '\n' | grep '^/' |
		xargs -r -d '\n' realpath -m -- | {
		while read -r entry; do
			case $entry in "$ours"/*) exit 0 ;; esac
		done
		exit 1
	}
}

units_are_ours() {
	for link in /etc/systemd/system/*.wants/gpuquotad.*; do
		[ -L "$link" ] && same_place "$link" "$UNITDIR/${link##*/}" && return
	done
	[ -d /run/systemd/system ] && systemctl is-active --quiet gpuquotad.socket 2>/dev/null &&
		same_place "$(systemctl show --value -p FragmentPath gpuquotad.socket)" \
			"$UNITDIR/gpuquotad.socket"
}

# shellcheck disable=SC2086 # a list
release_machine() {
	# The daemon still runs, and must not take this for trouble.
	if is_preloaded && touch /etc/gpuquota/preload.off 2>/dev/null; then
		mark=/etc/gpuquota/preload.off
	fi
	if is_preloaded && { ! "$BINDIR/gpuquota" preload off || is_preloaded; }; then
		fail "nothing was removed: /etc/ld.so.preload still names the library in $shimdir," \
			"and every program would complain. As root, take the entry out and try again."
	fi
	units_are_ours || return 0
	[ ! -d /run/systemd/system ] || systemctl stop $units
	# Programs would wait for ever at a socket that a crashed daemon has left.
	rm -f /run/gpuquota/socket
	systemctl disable --quiet $units
	had_units=yes
}

do_install() {
	check_layout
	each_file put
	if command -v scdoc >/dev/null; then
		each_man_page put
	else
		echo "The man pages were left out: they need the program scdoc."
	fi
	if [ -n "$SYSCONFDIR" ] && [ ! -e "$DESTDIR$policy" ] && [ ! -L "$DESTDIR$policy" ]; then
		put "$policy" 644 cat etc/policy.ini
	fi
	if [ -n "$SYSCONFDIR" ] && [ ! -e "$DESTDIR$folder" ] && [ ! -L "$DESTDIR$folder" ]; then
		mkdir "$DESTDIR$folder"
	fi
	tell_next_steps
}

do_uninstall() {
	had_units=
	[ -n "$DESTDIR" ] || release_machine
	each_file take
	each_man_page take
	# The build folder, which tells what these are, may be gone by now.
	rm -f -- "$DESTDIR$shimdir"/platform/*/libgpuquota.so "$DESTDIR$shimdir"/container/*.so \
		"$DESTDIR$shimdir"/container/platform/*/libgpuquota.so \
		"$DESTDIR$shimdir"/container/ld.so.preload
	for folder in "$shimdir" "$DATADIR/gpuquota" "$DOCDIR"; do
		[ ! -d "$DESTDIR$folder" ] || find "$DESTDIR$folder" -depth -type d -empty -delete
	done
	[ -z "$had_units" ] || [ ! -d /run/systemd/system ] || systemctl daemon-reload
	echo "Removed gpuquota from $DESTDIR${PREFIX:-/}."
	if [ -n "$SYSCONFDIR" ] && [ -e "$DESTDIR$policy" ]; then
		echo "Kept /etc/gpuquota, the history in /var/lib/gpuquota and the user gpuquota."
	fi
}

check_paths
"do_$1"
