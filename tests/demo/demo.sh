#!/bin/sh
# SPDX-License-Identifier: MIT
# Shows two jobs sharing a quota and a failure explained, and checks each step.
#
#   demo.sh BUILD_FOLDER
#
# shellcheck disable=SC2016 # commands are shown as typed, and expanded when they run
set -eu

build=$(realpath "$1")
tests=$(realpath "$(dirname "$0")/..")
holder=
context=0 # what one costs, in MiB
already=0 # what the user's other programs hold, such as a desktop

fail() {
	printf '\nThe demo failed: %s\n' "$1" >&2
	exit 1
}

personal() { python3 -B "$tests/gpu/personal.py" "$@"; }

holder_end() {
	kill "$holder"
	kill -CONT "$holder" || true
	wait "$holder" || true
	holder=
} 2>/dev/null

clean_up() {
	trap '' HUP INT PIPE TERM
	unset LD_PRELOAD
	[ -z "$holder" ] || holder_end || true
	personal stop "$folder/socket" || stuck=1
	rm -rf "$folder"
	[ -z "${stuck:-}" ] || exit 1
}

tell() { printf '\n# %s\n' "$1"; }
prompt() { printf '$ %s\n' "$1"; }

# show STATUS COMMAND: runs the command, which must end with that status.
show() {
	prompt "$2"
	status=0
	eval "$2" >output 2>&1 || status=$?
	cat output
	[ "$status" = "$1" ] || fail "that should have ended with status $1, not $status."
}

# The latest command must have printed each argument.
printed() {
	for text; do
		grep -qF -- "$text" output || fail "that should have printed '$text'."
	done
}

holder_start() {
	prompt "$1 &"
	: >held
	eval "exec $1" >held 2>&1 &
	holder=$!
	for _ in $(seq 1200); do
		[ ! -s held ] || break
		kill -0 "$holder" 2>/dev/null || break
		sleep 0.05
	done
	tee output <held
}

# Under a cap, all that is not free is the job's context, as gpuquota counts it.
measure_context() {
	build/gpuquota run -q --mem 1G -- build/gpu-job info >output 2>&1 ||
		fail "a job under 'gpuquota run' said: $(cat output)"
	context=$(awk '$1 == "info:" { print $6 - $2 }' output)
	already=$(build/gpuquota status --json --user "$(id -u)" | python3 -c 'import json, sys
print(sum(user["current"] for user in json.load(sys.stdin)["users"]) >> 20)')
	# That daemon has no policy.
	personal stop "$GPUQUOTA_SOCKET"
	[ "$context" = 0 ] ||
		echo "A process's context takes $context MiB here, so the limits below allow for it."
	[ "$already" = 0 ] || echo "Your other programs hold $already MiB, which the quota allows for."
}

# size MIB: as a person would write it.
size() {
	if [ $(($1 % 1024)) = 0 ]; then echo "$(($1 / 1024))G"; else echo "$1M"; fi
}

choose_gpu() {
	if build/gpu-job name alloc=768M >output 2>&1; then
		echo "This demo runs on this machine's GPU: $(sed -n 's/^name: //p' output)."
		measure_context
		return
	fi
	echo "This demo runs on a simulated GPU, since no real one works here."
	echo "($(tail -n 1 output))"
	unset CUDA_VISIBLE_DEVICES
	export GPUSIM_STATE="$folder/simulator" LD_LIBRARY_PATH="$folder/build/sim"
	python3 -B "$tests/sim/simulator.py" create "$GPUSIM_STATE" 16G
}

share_a_quota() {
	quota=$(size $((1024 + 2 * context + already)))
	tell "A policy is an INI file. This one gives each user $quota, over all their processes."
	show 0 "printf '[default]\\nuser_mem = $quota\\n' > policy.ini"
	show 0 'export GPUQUOTA_POLICY=$PWD/policy.ini LD_PRELOAD=$PWD/build/libgpuquota.so'

	tell "gpu-job is an ordinary CUDA program. The first one takes 768 MiB and keeps it."
	holder_start 'build/gpu-job alloc=768M sleep=60'
	printed 'alloc=768M: ok'

	tell "A second asks for 512 MiB. It gets CUDA's usual error, and is told why."
	show 1 'build/gpu-job alloc=512M'
	printed 'gpuquota: refused' user_mem "pid $holder" CUDA_ERROR_OUT_OF_MEMORY

	tell "Who holds what?"
	show 0 'build/gpuquota status'
	printed "$holder" gpu-job
	[ "$context" != 0 ] || printed '768 MiB'

	tell "Once the first job has gone, the same request fits."
	prompt "kill $holder"
	holder_end || fail "the first job ended too soon."
	show 0 'build/gpu-job alloc=512M'
}

cap_one_job() {
	tell "'gpuquota run' caps one job, with or without a policy. The job sees a card of that size."
	cap=$((256 + context))
	show 1 "build/gpuquota run --mem ${cap}M -- build/gpu-job info alloc=192M alloc=128M"
	printed "free of $cap MiB" 'alloc=192M: ok' 'gpuquota run --mem' CUDA_ERROR_OUT_OF_MEMORY
}

explain_a_failure() {
	tell "A job is stopped, as by Ctrl-Z, and forgotten. Later another one runs out of memory."
	holder_start 'build/gpu-job alloc=768M sleep=60'
	printed 'alloc=768M: ok'
	show 0 "kill -STOP $holder"
	for _ in $(seq 1200); do
		! grep -q '^State:.T' "/proc/$holder/status" || break
		sleep 0.05
	done
	show 1 'build/gpu-job alloc=512M 2>/dev/null'

	tell "Why? The answer comes from what was recorded at that moment."
	show 0 'build/gpuquota why'
	printed 'A stopped process' "gpuquota kill $holder"
}

obstacle=$(personal possible 2>&1) || {
	echo "The demo cannot run: $obstacle" >&2
	exit 1
}

# Not under TMPDIR, which may be too long for a socket's path.
folder=$(mktemp -d /tmp/gpuquota-demo.XXXXXX)
trap clean_up EXIT
trap 'exit 1' HUP INT PIPE TERM
cd "$folder"
ln -s "$build" build
unset LD_PRELOAD GPUQUOTA_POLICY GPUQUOTA_JOB_MEM
export GPUQUOTA_SOCKET="$folder/socket" XDG_STATE_HOME="$folder"

choose_gpu
share_a_quota
cap_one_job
explain_a_failure
tell "To cap a program of your own on a real GPU: $1/gpuquota run --mem 4G -- python3 train.py"
