# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Bash completion for gpuquota. It works with or without the bash-completion package.

# Offers those of the words that start with $cur. Names may have spaces or '$', so no compgen -W.
_gpuquota_offer() {
	local word
	for word; do
		[[ $word == "$cur"* ]] || continue
		# The word being completed starts after the last of the shell's break characters.
		COMPREPLY+=("$(printf %q "${word#"$typed"}")")
	done
	if [[ ${#COMPREPLY[@]} == 1 && ${COMPREPLY[0]} == *= ]]; then
		compopt -o nospace 2>/dev/null
	fi
}

_gpuquota_who() {
	local -a names
	if [[ $cur == @* ]]; then
		mapfile -t names < <(compgen -g -P @ -- "${cur#@}")
	else
		mapfile -t names < <(compgen -u -- "$cur")
	fi
	_gpuquota_offer "${names[@]}" "$@"
}

# VERB WHO SUFFIX
_gpuquota_keys() {
	local -a keys=(process_mem process_mem_per_gpu user_mem user_mem_per_gpu allowed_gpus
		user_gpu_count placement unified_memory weight mode idle_after idle_kill
		idle_kill_when)
	case $1:$2 in
	*:global) keys=(contact enforce on_daemon_down poll grace idle_after untracked notify
		metrics_file history) ;;
	*:gpu:*) keys=(owner lend fair_share reclaim closed) ;;
	*:@*) keys+=(group_mem group_mem_per_gpu) ;;
	*:containers | grant:*) ;;
	*) keys+=(aliases) ;;
	esac
	case $cur in
	mode=*) _gpuquota_offer mode={enforce,watch,off} ;;
	enforce=* | lend=* | fair_share=*) _gpuquota_offer "${cur%%=*}"={yes,no} ;;
	placement=*) _gpuquota_offer placement={spread,off} ;;
	idle_kill=*) _gpuquota_offer idle_kill=never ;;
	idle_kill_when=*) _gpuquota_offer idle_kill_when={always,needed} ;;
	untracked=*) _gpuquota_offer untracked={count,warn,terminate} ;;
	reclaim=*) _gpuquota_offer reclaim={wait,terminate} ;;
	unified_memory=*) _gpuquota_offer unified_memory={charge,ignore,deny} ;;
	on_daemon_down=*) _gpuquota_offer on_daemon_down={wait,local,deny} ;;
	*) _gpuquota_offer "${keys[@]/%/$3}" ;;
	esac
}

_gpuquota_options() {
	case $1 in
	status) _gpuquota_offer --user --gpu --all --hosts --timeout --json ;;
	run)
		_gpuquota_offer --mem --mem-per-gpu --gpus --on --wait --borrow --name --detach --log \
			--quiet
		;;
	container)
		_gpuquota_options run
		_gpuquota_offer --no-shim
		return
		;;
	jobs) _gpuquota_offer --all --user --hosts --timeout --json ;;
	top) _gpuquota_offer --delay --sort --user ;;
	why) _gpuquota_offer --job --user --list --json ;;
	kill)
		_gpuquota_offer --job --name --waiting --idle --orphans --gpu --user --all-users \
			--reason --yes --dry-run --json
		;;
	log) _gpuquota_offer --user --all-users --since --until --lines --follow --json --state-dir ;;
	report)
		_gpuquota_offer --by --jobs --user --month --since --until --csv --json --html \
			--state-dir --hosts --timeout
		;;
	doctor) _gpuquota_offer --notify --timeout --json ;;
	preload) _gpuquota_offer --for-good ;;
	show) _gpuquota_offer --all --json ;;
	grant) _gpuquota_offer --for --until --reason --dry-run --since --json ;;
	set | unset | revoke | pin | unpin) _gpuquota_offer --dry-run --since --json ;;
	esac
	_gpuquota_offer --help
}

_gpuquota_arguments() {
	local verb=$1 who=$2
	case $verb:$who in
	set: | unset:) _gpuquota_who containers default global ;;
	show: | pin: | unpin:) _gpuquota_who containers default ;;
	grant: | revoke:) _gpuquota_who ;;
	set:* | grant:*) _gpuquota_keys "$verb" "$who" '=' ;;
	unset:*) _gpuquota_keys "$verb" "$who" '' ;;
	pin:*) _gpuquota_offer all none ;;
	slurm:) _gpuquota_offer prolog epilog ;;
	preload:) _gpuquota_offer on off ;;
	container:) _gpuquota_offer docker podman ;;
	docker: | podman:) _gpuquota_offer run ;;
	run:) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
	run:* | check:) compopt -o default 2>/dev/null ;;
	esac
}

_gpuquota() {
	local line=${COMP_LINE:0:COMP_POINT} cur typed word value_of='' verb='' who=''
	local valued='user|gpus?|mem|mem-per-gpu|on|name|for|until|reason|job|delay|sort|since|state-dir'
	valued+='|log|timeout|hosts|by|month'
	local of_run='mem|mem-per-gpu|gpus|on|wait|borrow|name|detach|log|quiet|no-shim'
	local -a words
	COMPREPLY=()

	# COMP_WORDS is split at '=' and '@' too.
	cur=${line##*[[:space:]]}
	typed=${cur%"${cur##*=}"}
	read -ra words <<<"${line%"$cur"}"
	for word in "${words[@]:1}"; do
		if [[ $value_of ]]; then
			value_of=
		elif [[ ! $verb && $word =~ ^(--($of_run)(=.*)?|-[mq].*)$ ]]; then
			verb=container
			[[ ! $word =~ ^(--($valued)|-m)$ ]] || value_of=$word
		elif [[ $verb == container && $word != -* ]]; then
			verb=$word
		elif [[ $word =~ ^(--($valued)|-[ugmjds])$ ]]; then
			value_of=$word
			verb=${verb:-status}
		elif [[ $word == -* ]]; then
			verb=${verb:-status}
		elif [[ ! $verb ]]; then
			verb=$word
		else
			who=${who:-$word}
		fi
	done

	if [[ $value_of == --user || $value_of == -u ]]; then
		_gpuquota_who
	elif [[ $value_of == --sort || $value_of == -s ]]; then
		_gpuquota_offer memory peak pid user gpu command
	elif [[ $value_of == --by ]]; then
		_gpuquota_offer user group gpu day
	elif [[ $value_of == --month ]]; then
		_gpuquota_offer last this
	elif [[ $value_of == --log ]]; then
		compopt -o default 2>/dev/null
	elif [[ $value_of ]]; then
		return 0
	elif [[ $cur == -* && ($verb != run || ! $who) ]]; then
		_gpuquota_options "${verb:-status}"
		[[ $verb ]] || _gpuquota_options container
	elif [[ ! $verb || $verb == help ]]; then
		_gpuquota_offer status run docker podman jobs top why log kill report metrics show env \
			set unset grant revoke pin unpin check reload preload slurm doctor help
	else
		_gpuquota_arguments "$verb" "$who"
	fi
}

complete -F _gpuquota gpuquota
