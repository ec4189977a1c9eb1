#!/bin/sh
# SPDX-License-Identifier: MIT
# Boots systemd from a root tree, in namespaces and a cgroup of its own, with no network.
#
#   boot.sh TREE FOLDER CGROUP
#
# TREE may start with layers, each followed by a colon.
#
# FOLDER/files is laid over the tree, and FOLDER/gpus is the simulator's state. All writes go to
# memory. The machine, FOLDER and CGROUP go when stdin ends, however the test has ended.
#
# FOLDER/v1/CONTROLLER, if there, is a link to a cgroup v1 folder that is yet to be made. It is
# treated like CGROUP, and is the machine's /cgroup-v1/CONTROLLER.
#
# FOLDER/shared/PATH, if there, is a link to a folder that the machine can read as /PATH.
#
# FOLDER/net, if there, is a link to another machine's network namespace, which this one shares.
set -eu
tree=$1 folder=$2 cgroup=$3
v1=$(find "$folder" -maxdepth 2 -path "$folder/v1/*" -printf '%f\n')

MASKED="systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service
systemd-pstore.service systemd-random-seed.service proc-sys-fs-binfmt_misc.automount
dev-hugepages.mount sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount
sys-kernel-tracing.mount getty.target timers.target e2scrub_reap.service"
# What reaches past the namespaces.
DROPPED=-sys_module,-sys_time,-sys_rawio,-audit_read,-audit_control,-syslog

mount_root() {
	mount -t tmpfs -o mode=755 none "$folder/memory"
	cd "$folder/memory"
	mkdir upper work root
	mount -t overlay -o "lowerdir=$folder/files:$tree,upperdir=upper,workdir=work" none root
	cd root
	mount -t proc none proc
	mount --bind -o ro proc/sys proc/sys
	mount -t sysfs -o ro none sys
	mount -t cgroup2 none sys/fs/cgroup
	for controller in $v1; do
		mkdir -p "cgroup-v1/$controller"
		mount -t cgroup -o "$controller" none "cgroup-v1/$controller"
	done
	find "$folder" -path "$folder/memory" -prune -o -path "$folder/shared/*" -type l -print |
		while read -r link; do
			mount --bind -o ro --mkdir "$link" "${link#"$folder/shared/"}"
		done
}

mount_devices() {
	mount -t tmpfs -o mode=755 none dev
	cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
	mknod -m 666 dev/fuse c 10 229
	mkdir dev/pts dev/shm
	mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 none dev/pts
	ln -s pts/ptmx dev/ptmx
	touch dev/gpusim
	mount --bind "$folder/gpus" dev/gpusim
}

become_init() {
	umask 022
	mount_root
	mount_devices
	for unit in $MASKED; do
		ln -sf /dev/null "etc/systemd/system/$unit"
	done
	# A test starts those that it needs.
	for name in cron jupyterhub munge netavark podman slurm ssh; do
		rm -f etc/systemd/system/*.wants/"$name"*
	done
	pivot_root . mnt
	umount -l /mnt
	exec setpriv --bounding-set "$DROPPED" env -i container=test /lib/systemd/systemd
}

# remove_cgroups TRIES: they can go once all their processes have.
remove_cgroups() {
	for _ in $(seq "$1"); do
		find "$cgroup" -depth -type d -delete 2>/dev/null && return
		sleep 0.02
	done
	return 1
}

# Init goes first and takes the machine with it, so that each parent outside can reap its child.
power_off() {
	init=$(pgrep --parent "$launcher") || init=$launcher
	kill -KILL "$init" || true
	if ! remove_cgroups 50; then
		echo 1 >"$cgroup/cgroup.kill" || true
		remove_cgroups 1500 || echo "cannot remove $cgroup" >&2
	fi
	for controller in $v1; do
		find "$(readlink "$folder/v1/$controller")" -depth -type d -delete || true
	done
	rm -rf --one-file-system "$folder"
}

case ${4:-} in
init)
	become_init
	;;
launch)
	echo 0 >"$cgroup/cgroup.procs"
	for controller in $v1; do
		mkdir "$(readlink "$folder/v1/$controller")"
		echo 0 >"$folder/v1/$controller/cgroup.procs"
	done
	network="unshare --net"
	[ ! -L "$folder/net" ] || network="nsenter --net=$folder/net"
	# A cgroup that has processes cannot hand controllers on, and systemd cannot see ours to move it.
	mkdir "$cgroup/init.scope"
	# shellcheck disable=SC2016 # for the inner shell
	exec $network unshare -C sh -c 'echo 0 >"$0/init.scope/cgroup.procs" && exec "$@"' "$cgroup" \
		unshare -mpfui --kill-child "$0" "$tree" "$folder" "$cgroup" init
	;;
*)
	mkdir "$folder/memory" "$cgroup"
	"$0" "$@" launch >&2 &
	launcher=$!
	trap power_off EXIT
	trap exit HUP INT PIPE TERM
	echo "$launcher"
	read -r _ || true
	;;
esac
