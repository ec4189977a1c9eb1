gpuquota(1)

# NAME

gpuquota - set GPU memory quotas, run jobs under them, and show their use

# SYNOPSIS

*gpuquota* [*status*] [*--user* _USER_] [*--gpu* _GPU_] [*--all*] [*--hosts* _LIST_] [*--json*]++
*gpuquota run* [_OPTION_...] [*--*] _COMMAND_...++
*gpuquota* [_OPTION_...] [*--no-shim*] *docker* *run* _ARGUMENT_...++
*gpuquota* [_OPTION_...] [*--no-shim*] *podman* *run* _ARGUMENT_...++
*gpuquota jobs* [*--all*] [*--user* _USER_] [*--hosts* _LIST_] [*--json*]++
*gpuquota top* [*--delay* _TIME_] [*--sort* _KEY_] [*--user* _USER_]++
*gpuquota why* [_PID_ | *--job* _ID_ | *--user* _USER_] [*--list*] [*--json*]++
*gpuquota kill* [_OPTION_...] _PID_... | *--job* _LIST_ | *--name* _PATTERN_ | *--waiting* | *--idle*[=_TIME_] | *--orphans* | *--gpu* _LIST_++
*gpuquota log* [*--user* _USER_ | *--all-users*] [*--since* _TIME_|_DATE_] [*--until* _TIME_|_DATE_ | *--follow*] [*--lines* _COUNT_] [*--json*] [*--state-dir* _DIR_]++
*gpuquota report* [*--by* _WHAT_ | *--jobs*] [*--user* _USER_] [*--month* _MONTH_ | *--since* _TIME_|_DATE_ *--until* _TIME_|_DATE_] [*--csv* | *--json* | *--html*] [*--state-dir* _DIR_] [*--hosts* _LIST_]++
*gpuquota metrics*++
*gpuquota show* [_WHO_ | *--all*] [*--json*]++
*gpuquota env*++
*gpuquota set* _WHO_ _KEY_=_VALUE_...++
*gpuquota unset* _WHO_ [_KEY_...]++
*gpuquota grant* _WHO_ _KEY_=_VALUE_... *--for* _TIME_ | *--until* _DATE_ [*--reason* _TEXT_]++
*gpuquota revoke* _WHO_++
*gpuquota pin* _WHO_ _LIST_++
*gpuquota unpin* _WHO_++
*gpuquota check* [_FILE_]++
*gpuquota reload*++
*gpuquota preload* [*on* | *off* [*--for-good*]]++
*gpuquota slurm* *prolog* | *epilog*++
*gpuquota doctor* [*--notify*] [*--timeout* _TIME_] [*--json*]

# DESCRIPTION

*libgpuquota.so*, the shim, is preloaded into CUDA programs and holds them to
the limits in *gpuquota.ini*(5). *gpuquotad*(8) keeps the books, and this tool
talks to it. The three find each other relative to their own location. Every
verb takes *--help*.

# VERBS

*status*
	Shows warnings, the caller's own limits, and then GPUs, users, pooled groups,
	jobs and processes. The caller's rows come first, then those over a limit,
	then the largest. Long lists are cut to fit a terminal, unless *--all*,
	*--user* or *--gpu* is given. *--user* takes a name or a uid. *--gpu* takes
	nvidia-smi's index or a UUID, and leaves the totals of users, groups and jobs
	as they are. Users who have no memory, booking or waiting job are left out,
	except with *--all*, *--user* or *--json*.

	A GPU's FREE is neither used nor booked. FOR YOU is how much of that a new
	program of the caller can allocate, or *run --on* can book, at once. It goes by
	the caller's limits and pools, their pin and *user_gpu_count*, owners, claims
	and the GPU's health, and leaves out room that is kept for a waiting job. Each
	GPU's figure assumes that the caller takes nothing on the others, and must
	also cover the program's CUDA context.

	TIME is how long a job or a process has run. IDLE is how long it has done
	nothing, once that is a minute or it has the flag _idle_. RUNS AS is the login
	of a process that runs under an alias. COMMAND is explained under *TITLES*.

	_over_ means that a limit is passed, as after lowering one. An _untracked_
	process does not run under the shim, and is known from NVML alone. Refusals
	in brackets are those that a watched user was spared.

	A line below the GPUs names those that are closed or in exclusive mode. One
	that is lost, is prohibited or keeps failing to make contexts gets a warning.
	New work avoids all of these; see _docs/maintenance.md_.

*run*
	Runs _COMMAND_ under the shim; see *OPTIONS OF RUN*. It and all its
	descendants are one job, also those that stay in the background or outlive
	*run*. The policy binds as well, and a nested job counts against both caps. A
	pinned user's job sees only their GPUs; a CUDA_VISIBLE_DEVICES of their own is
	narrowed, and never widened.

	The terminal, signals and descriptors reach _COMMAND_ as without *run*. A
	signal that another process sends to the whole process group arrives twice.
	One closing line on stderr gives the peak and the refusals.

	A job with a size or GPUs cannot have Docker, podman or Compose start its work,
	since that would have no cap: such a _COMMAND_ is wrong usage. So is *sudo*(8)
	unless the machine's preload is on. A script's *docker run* that asks for GPUs
	becomes a job inside this one.

	As a unit's *ExecStart*, *run* ends as _COMMAND_ does, and _COMMAND_ gets
	systemd's signals once, whatever the *KillMode*. See *EXIT STATUS*.

*docker*, *podman*
	Runs a container as a job of the caller's, which lasts as long as the container
	does. The *OPTIONS OF RUN* go before the engine's name, and only the engine's
	verb *run* is taken. With *--no-shim*, for an image that cannot load the shim,
	the job is measured and never refused. Under *sudo*(8) and the system daemon, the
	job is that of who ran sudo. See _docs/containers.md_.

*jobs*
	Lists running and waiting jobs, how long each has waited and run, and what it
	waits for. The arguments of a command are shown only to its user and to root,
	and the log of a detached job only to its user. *--user* takes a name or a uid.

	*--all* adds the jobs that ended in the last 7 days, with their results. Of
	other users' the table has only the latest 20, unless *--user* is given. These
	come from the history, so they are listed even while the daemon is down. An ended
	job without a name has its program's, or its command line for the user who
	detached it. "never started" means that it was turned away or that its wait ran
	out; *why --job* says which.

*top*
	The status, live, with a graph for each GPU that keeps brief peaks, the queue
	and recent refusals. It refreshes each second, or each *--delay*. *--sort*
	takes memory, peak, pid, user, gpu or command. The key *e* explains a
	process, *k* kills it, *h* lists all keys and *q* quits.

*why*
	Explains the latest bad thing that happened to the caller's work, from what was
	recorded at that moment. For a lack of memory it gives the cause, who held what,
	the process's memory over time, and whether the limit had been lowered. For work
	that was ended it says by whom and by which rule, and for a job that failed by
	itself it gives the exit code. With a _PID_ or *--job* it explains that one,
	alive or dead, failed or not. *--list* lists the latest of all these. A Slurm job
	is *slurm-*_ID_. See _docs/why.md_.

*kill*
	Lists the targets and asks; then sends SIGTERM and SIGCONT, and SIGKILL after
	5 s, and says what was freed. It has the caller's own rights. For somebody who
	may write the policy, the daemon ends other users' work, except root's and a display
	or MPS server, and logs for whom. *--waiting* means
	the jobs in the queue, and *--idle* and *--orphans* the processes with those
	*FLAGS*. Only the caller's own are meant, unless *--user* _USER_ or
	*--all-users* is given. *--yes* does not ask, and *--dry-run* only lists.
	*--json* needs one of the two. A Slurm job is for *scancel*(1) to end.

	The daemon is told first. It tells each target on stderr who is ending it, which
	can take two seconds, and records that for *why* and *log*. *--reason* _TEXT_
	adds up to 200 bytes of explanation, which everybody can read. If the daemon
	cannot be told, *kill* warns and goes on.

	*--job* takes ids and ranges, as in *5,6,9-13*, and may be repeated. A range
	skips jobs that are over or belong to others. A single id that is another
	user's stops the whole command; one that is over makes the exit status 1, and
	the rest are still ended. Waiting jobs go first, so none starts meanwhile.

	*--name* means the jobs whose *--name* matches a shell pattern, such as 'lr\*'.
	The exact name of one of the user's jobs is not taken as a pattern.
	A job without a name matches only '\*'. With *--job*, *--waiting*, *--idle*,
	*--orphans* or *--gpu*, it narrows their choice to those jobs.

	*--idle*=_TIME_ means what has done nothing for _TIME_, whether that is more or
	less than *idle_after*.

	*--gpu* _LIST_ means the jobs that were put on those GPUs, whole, and the other
	processes that hold memory there, except desktops. Of a Slurm job it means
	those processes. With *--idle* or *--orphans*, it narrows their choice.

	*--idle* and *--orphans* pass over a user whose mode is *off*. For a _dead_
	process, the children that keep its memory are ended; the pid of any of them
	stands for all. If a living process that is ended leaves such children, they
	are named, and what they keep does not count as freed.

*log*
	Lists the events in the history, the oldest first: refusals, jobs that did
	not start, warnings, ends, and changes of limits. They are the caller's own,
	and for root everybody's, unless *--user* or *--all-users* is given. It needs
	no daemon. *--since* and *--until* take how long ago, such as _30m_, _8h_ or _1w_,
	where _m_ is minutes; a date, as in *gpuquota.ini*(5); _now_; a day such as _today_,
	_yesterday_ or _monday_; or a time of day, alone or after such a day. A bare day is included whole. A time of day alone is today's,
	but for *--since* one that is still to come is yesterday's. A day without its year,
	such as _15 Dec_ or the tables' _12-15 08:10_, is the last one of that name; for
	*--until* it may also lie later in this month.
	Only the last 1000 events are shown, with a warning if there are
	more, unless *--lines* gives another count or _all_. *--follow* goes on to
	print new events, until it is interrupted or its output is closed.
	*--state-dir* is as for *report*. *gpuquotad*(8) lists the events.

*report*
	Sums up GiB-hours, GPU-hours, peaks, idle and booked memory, refusals and waits.
	It reads the history, and needs no daemon. _docs/history.md_ defines the columns.
	A figure that was not recorded is shown as *-*, and a note says so. It warns if the
	history has lost rows of the period.

	*--by* is _user_, which is the default, _group_, _gpu_ or _day_, or several of
	them with commas. GPUs and days also show how full and how busy the cards were.
	Groups also show what a member typically held, and end with the *set* command
	under which 95% of their runs would have fitted; see _docs/choosing.md_.
	With *--jobs* there is a row for each job that ended in the period, Slurm's too,
	with its wait, result and exit code. *--user*, or *-u*, keeps to one user.

	*--month* is a local month such as _2027-01_, _Jan 2027_ or _Jan_, or _last_ or
	_this_. *--since* and *--until* are as for *log*, except that the period stops where the second of
	*--until* begins. Without them, the report is of all that is kept.

	*--csv* prints one table, without a heading or totals. *--html* prints one page
	with all four lists and charts, which has no script and fetches nothing.

*metrics*
	Prints the present figures as Prometheus text.

*show*
	Shows the limits on the caller, another user, a member of a @group,
	*containers* or *default*, and the line that set each. The closed and the owned
	GPUs are among them, with *lend* and *reclaim*. *--all* shows everyone
	whom the policy names or has in a group. It reads the policy itself, and needs
	no daemon.

*env*
	Prints the shell's lines that give the caller's pin; see *WHICH GPUS A PROGRAM SEES*.

*check*
	Checks a policy and that its users, groups and GPUs exist and the daemon can
	run its *notify* program, and prints it in normal form. _FILE_ may be *-*. The
	default is the policy that governs the caller. It warns, with no effect on the
	exit status, of GPU numbers in it that have come to mean other cards. If a new
	file keeps the *notify* program that is in force, a fault of that is a warning too.

	For _NAME.ini_ it also reads _NAME.d_, and warns of a _.conf_ or _.cfg_ file there.
	A file that is meant for _policy.d_ is checked by itself. For *-*, or a file that
	is named as the policy is, it also warns of what would follow if that replaced the
	policy: the running grants that would end, and whether the daemon would hold it
	for having lost all its limits.

*reload*
	Re-reads the policy and group memberships, and returns once the new limits
	hold for running jobs. It names the work that will fail under them.
	Run by somebody who may write the policy, it confirms
	a file that has lost all its limits: it then says what is lifted, and
	where the earlier text is kept. Such a person's reload also ends the warning
	that the GPU numbers have moved; see _docs/maintenance.md_. It ends that about
	a card that has been missing since the daemon started, too. If NVML has lost a
	GPU, or lacks one that a program sees, it is opened anew.

*preload*
	*on* puts the shim into _/etc/ld.so.preload_, in place of any older entry for
	it, and *off* takes it out. Both need root, replace the file atomically and
	keep all else in it. Running programs are unaffected. With no argument it
	prints "off", or "on:" and the entry.

	*on* first loads the entry in a test process. It refuses if anybody but root
	could replace the library, or a link or folder on the way to it, or if users
	cannot read it. The entry has the loader's $PLATFORM in it, which leads 32-bit
	programs to an empty library. *off* needs neither the library nor the daemon,
	and removes the file if nothing else is in it.

	While it is on, the containers of Apptainer and Singularity get the shim too;
	see _docs/apptainer.md_.

	A preload that is turned off is trouble to the daemon, and fails *doctor*.
	*off --for-good* says that it is meant, by making _/etc/gpuquota/preload.off_.
	*on* removes that file.

*slurm*
	*prolog* turns the shards that a Slurm job has on this node into a cap and a
	booking, and *epilog* ends them. They need root, and SLURM_JOB_ID; *prolog*
	also SLURM_JOB_UID and SLURMD_NODENAME, *scontrol*, *squeue* and *slurmd*.
	Neither needs the daemon to be up. Have Slurm run the scripts in
	_/usr/share/gpuquota/slurm_, which log a failure and never pass it on. See
	_docs/slurm.md_.

*doctor*
	Checks the driver, NVML, the policy, the daemon and the preload, and lists GPU
	processes that run without the shim. It also runs a job of 1 GiB, or of 2 GiB
	if a context needs that, in which a small allocation must succeed and one
	beyond the cap be refused, both as the CUDA runtime asks and through *dlsym*(3).
	That job and its refusals appear in no count, event or record. Where the caller
	has no room, it is skipped. If *apptainer* or *singularity* is in PATH, it is
	run with *--version*, to see that its containers would get the shim.

	A check is _ok_, _warning_, _skipped_ or _failed_. A failed one names its fix
	and makes the exit status 1. Each test process gets 30 s, or *--timeout*,
	even if it is waiting for the daemon.

	It fails on each trouble that the daemon knows of, such as a lost GPU that is
	not closed or a full disk, and on a *notify* program that cannot be run; see
	_docs/alerts.md_. With *--notify* the daemon sends that program a _test_ event,
	and the check fails unless the program succeeds. Only somebody who may write
	the policy can ask for that.

# OPTIONS OF RUN

*-m*, *--mem* _SIZE_
	Caps the job and books that much for it, on one GPU. A percentage is of what
	a job can get there, beside the driver and the desktop. *100%* is a _whole_
	GPU: one on which nobody works, booked as far as the user's limits allow.

*--mem-per-gpu* _SIZE_
	The same on each of its GPUs.

*--gpus* _COUNT_
	Takes that many allowed GPUs, the emptiest: equal ones if there are such,
	and for a job with a size the smaller of two that are as empty. With a size
	the default is one. With no size and no GPUs asked for, the job is shown
	what any program is.

*--on* _LIST_
	Takes these GPUs; with *--gpus*, chooses among them. The job sees its GPUs in
	the order of their indices. *all* and an open range such as *2-* stand for
	those of their GPUs that the caller is shown.

*--wait*[=_TIME_]
	Queues until there is room on the cards and in the user's quota, and says
	what for. A daemon that is down or slow is waited for too, and so is NVML
	that is starting or hangs. Without this option, a job that needs a GPU chosen
	waits only for NVML to start.

	With *--gpus* or *--on* and no size, or with a size of *max*, the job waits
	for whole GPUs, as with *100%*. _docs/sharing.md_ has the rules of the queue.

*--borrow*
	Also considers cards that their owners lend. *--on* implies it.

*--name* _TEXT_
	For *jobs*, *status* and *kill --name*. Everybody can see it.

*--detach*
	Prints the job's id once the job is in the queue or has started, and returns.
	The job queues as with *--wait*, and outlives the login. Its stdin is
	_/dev/null_, and it inherits no other descriptor. Its stdout and stderr, and
	gpuquota's own lines, go to _NAME_-_ID_.log in the current folder, where _NAME_
	is the job's name or its program's. If that file exists, _NAME_-_ID_.2.log is
	taken, and so on. PYTHONUNBUFFERED is set to 1, unless it is set already.

	A job that can never fit, a command that is not found, a log that cannot be
	made and a daemon that is down are errors of *run* itself, and leave no log.
	If *--wait* is given too, *run* waits for that daemon before it returns. It is
	wrong usage to detach a unit's *ExecStart*, or a container that has *-it*
	without the engine's own *-d*.
	_docs/sharing.md_ says what to do where systemd ends processes at logout.

*--log* _FILE_
	With *--detach*, the log's name. It may be _/dev/null_. Anything else that
	exists, even a dangling link, is refused.

*-q*, *--quiet*
	No closing line.

# CHANGING THE POLICY

_WHO_ is a user, a @group, *default*, *containers*, *gpu:*_LIST_ or *global*.
Names and ids are alike.

*set*, *unset*
	Set or remove keys. With no _KEY_, *unset* removes the section.

*pin*, *unpin*
	The same for *allowed_gpus*.

*grant*, *revoke*
	Set keys in the *[grant]* of a user or a @group, or remove it. A grant that
	is running keeps its other keys, and gets the new end. *grant* prints all
	limits that then bind. A group's grant also overrides its members' own
	sections, even where those allow more. Running work outlives the end of a
	grant, as *gpuquota.ini*(5) sets out; *revoke* binds it, also afterwards.

	*--until* takes a date as in *gpuquota.ini*(5). It also takes _today_, _tomorrow_,
	a day of the week, which is the next one or today, a day of the next six months
	without its year, and a time of day, alone or after one of those.

	*grant* writes _policy.d/grants.ini_, and moves there a running grant of the
	same name from _policy.ini_. It makes that file with the owner, group, mode and
	access list of _policy.ini_. A caller who cannot write the folder grants in
	_policy.ini_, and is told. *revoke* clears both files. It fails if it may not
	write the one that has the grant, or if another file has a running one.

The other four edit _policy.ini_, and print a note if a file in _policy.d_ overrides
the key.

All six print a line for each value that they change, such as
"@phd: user_mem 24G -> 40G". The old value is that of the edited section: "(not set)"
if it had none, and "?" if the policy was broken. If the section says that already,
in whatever spelling, they print "unchanged" and leave the file alone.

They make the change even if another rule defeats it, and then name that rule, its
line and whom it concerns on stderr. That is so when:

- a size cannot be reached, because of a group's pool, another limit,
  *user_gpu_count*, a pin or an owner;
- a member of the edited group has the key from another section, or more GPUs
  from another group's pin;
- one group's pin or *user_gpu_count* also holds a member of a group that has none;
- a group's grant gives a member less than they had;
- a pin has GPUs that belong to others, or an owner is pinned elsewhere;
- an open range has no GPU on this machine, or a list wins over *gpu:all*;
- the user has *mode = off*, or another rule keeps *mode=enforce* from holding.

A limit that is only watched gets a note of one line.

Of a large group, 1000 members are looked at.

All six return once the change holds for running jobs, and signal nobody. They
warn of each job and process that will fail when it needs more, or needs its peak
again, and of each waiting job that can no longer fit; an edit of a user's or a
group's section names only theirs, and one that sets no limit names none.
Such a waiting job stays in the queue, and holds
nobody up, for 30 s, or for *grace* if that is less. It is then turned away,
unless it fits again. With
*--dry-run* they change nothing and list who would be over a limit or is on a
closed GPU, the waiting jobs that would be turned away, and the idle work that
*idle_kill* would warn. A booking
counts in full, and a job is on all of its GPUs, whether it uses them or not. If the
system daemon is not running, they save the file and warn. If it does not answer,
they fail, and say whether the file was saved.

With *--dry-run --since* _TIME_|_DATE_ they replay the history from then on against
the changed policy instead. They list who would have been over a limit and for how
long, and count the runs that would have failed. Watched users count as enforced,
and the system daemon need not run. _docs/choosing.md_ has the rules.

Whoever may write a file may change it. An edit takes a *flock*(2), is checked,
and replaces the file atomically. It keeps the owner, the mode, access lists, the
order and all comments but those behind a line that it removes. For a user who
cannot give a new file that owner, or cannot write the folder, the text is
written in place instead, with one call, after room has been taken for it. Root
and the file's owner also wait for a program that is still writing it.

Each change is logged with its maker: by the system daemon, or else to syslog.
For a personal daemon it goes to _changes.log_ in the state folder.

# SEVERAL SERVERS

*status*, *jobs* and *report* take these.

*--hosts* _LIST_
	Asks the machines of _LIST_, as in *gpu1,gpu2,admin@gpu3*, and shows their rows
	together with a HOST column. This machine is asked only if it is in the list. A
	host is a name, an address, _USER_@_HOST_, *ssh://*_HOST_:_PORT_ or an alias from
	_~/.ssh/config_. It may have letters, digits and *. \_ - + : @ %*, and cannot start
	with a hyphen.

*--timeout* _TIME_
	How long to wait for all of them. The default is 10s, or 30s for *report*.

All hosts are asked at once, with the caller's own *ssh*(1) and its configuration,
so the caller sees what they would see after logging in. ssh may not ask anything:
*ssh* _HOST_ *gpuquota --version* must work without a password or a question about
the host's key. An open shared connection (*ControlPath*) is used, which helps where
a login needs a second factor. *--user* and *--gpu* are looked up by each host.

*report* works out its period here, in the caller's zone, so all hosts report on
the same stretch of time; only the days of *--by day* are each host's own. Each host
has a row of totals, and the row "all" combines them, except for the peak. A
machine that is named twice, as by an alias, counts once in that row. CSV
gets "host" as its last column, and *--html* opens with any host that is missing
and with the sums, and then has a part for each host.

A host that fails gets one line on stderr, after the tables, and makes the exit
status 1. The line says whether ssh failed, the time ran out, gpuquota is missing
or older there, or what gpuquota said. What a login prints around the answer is
skipped, control characters in the answer are replaced, and an answer may have at
most 64 MiB. That of *report* may have 400 MiB, which is enough for 500,000 jobs.
Their rows are then held in memory, at about 3 KiB each.

# TITLES

The kernel's name for "python3 finetune.py" is "python3". So *status*, *top*, *why*,
*kill* and refusals show a _title_ to a process's user, under any of their aliases,
and to root. Everybody else sees the kernel's name, and of a job the program without
its folder. For a script that is started as ./finetune.py, either can be the
script's own name; start it through python3 to keep that from others.

```
python3 -u a/b/finetune.py --lr 3    python3 finetune.py
./finetune.py, or a rank of it       python3 finetune.py
a worker of its multiprocessing      python3 finetune.py
python3 -m pkg.mod --lr 3            python3 -m pkg.mod
python3 -c CODE                      python3 -c
julia --project=. fit.jl             julia fit.jl
a process that has named itself      ray::Trainer.step
a notebook in Jupyter                notebook /home/alice/thesis/plots.ipynb
a notebook in VS Code                notebook /home/alice/thesis
```

A title has no other arguments, since those may be secrets. A notebook has its
file's name if it runs under the shim and JPY_SESSION_NAME gives that, as it was
when the notebook started. Otherwise it has its working folder. A table that is
too narrow leaves out a title's beginning; *--json* has up to 159 bytes of it.

The daemon stores no title. It remembers those of each login's last 256
ended processes until it stops, and after that *why* has the kernel's name. In its
JSON, "title" is then null, as it is where it would only repeat "command".

# FLAGS

_over_, _borrowed_
	Its user has passed a limit, or their due of that card.

_grant_ended_
	It is over a limit since a grant ran out, and may go on up to its booking or
	its peak.

_dead_
	It has ended, but the driver keeps its memory, as it does while a child that
	it forked is alive. It is _idle_ when those children do nothing.

_stopped_
	It is suspended, as by Ctrl-Z, and keeps its memory.

_idle_
	It has had no GPU work, allocation or CPU time (above 2%) for *idle_after*,
	nor has any of its descendants or any process of its job. For a rank or a
	worker, its parent and that parent's other descendants count too. Under
	*idle_kill*, lighter work counts: a burst of a millisecond in the main thread,
	such as a short cell of a notebook, or of 5 ms in another, such as a request;
	and a main thread that is woken over 30 times a second, as by a download. The
	last always counts for a descendant. Waiting for a processor, a disk or a job
	in the queue is work too. The time goes on over a restart of the daemon.

	A desktop is never idle, nor is the work of a user whose mode is *off*. An
	_orphan_ can be idle after only a minute. Where NVML has no figures for each
	process, a long kernel beside a busy neighbour can look idle; *idle_kill* ends
	nothing there. See *IDLE WORK* in *gpuquota.ini*(5).

	A job is idle if it has a booking, and has had nothing on a GPU for that long.
	*kill --idle* ends it too, unless it works on the processor.

_given_back_
	The job's command has ended, and what it left running did nothing for a minute,
	so others may have its booking. Its cap stays. A process of it that wants a
	GPU waits until the job has the booking again.

_orphan_
	It is idle, and what launched it is dead. A minute of both is enough, unless
	it was detached on purpose: it ignores SIGHUP, as under *nohup*(1), or leads
	its session. A busy *nohup* job is none.

_stray_context_
	It holds a context or at most 256 MiB on this GPU, and works on another.

# WHICH GPUS A PROGRAM SEES

If an enforced user has not set CUDA_VISIBLE_DEVICES, their programs are shown
only the GPUs that they can use. Hidden are those outside *allowed_gpus*, those
of other owners, even if lent, and those that are closed or lost. If no GPU would
remain, none is hidden, so that the program is refused with the reason and does
not fall back on the CPU. The user's own choice always stands, and a GPU that
they may not use is then refused. Three variables carry the list:

```
CUDA_VISIBLE_DEVICES=2,3 CUDA_DEVICE_ORDER=PCI_BUS_ID GPUQUOTA_PINNED=2,3
```

*run* sets them and *env* prints them. Under the system daemon the shim sets them
as each program starts, unless that is setuid or in a Slurm job. It does so if
the first is unset or equals the third, so a new pin or *su*(1) takes effect in
an open shell. Under any daemon, the shim brings them up to date when the program
starts CUDA, in Python's *os.environ* too. From then on the program keeps its
GPUs. The numbers are CUDA's, which skips a lost GPU.

A default in a script, such as *os.environ.setdefault()*, yields to the list. A
rank whose local number is beyond the list is told why it has no GPU.

## Placement

With *placement = spread*, the default under *user_gpu_count*, a program is shown
at most that count of GPUs, and the one with most room is its cuda:0. The GPUs
that its user is on are always among them. Programs that have just started count
as if they had grown already, so a class that starts together spreads out. Among
GPUs of equal room, one that the user owns comes first.

The choice is made when the program starts CUDA. Until then the variable holds a
provisional list of the same length, which need not be where the program runs.
Such a list has a 0 before each number, as in "02,00". Numbers above 7 get a "+"
instead, as in "+8". That list stands if the daemon is down. A program
that looks its numbers up in NVML before it starts CUDA may find other GPUs than
it gets. Without the system daemon, *run* or *env* there is no such list.
PyTorch's *device_count()* still gives the number of GPUs that it will be shown.
A process that a cgroup keeps from some GPU sees the rest, and is not placed.

All processes of one launch get the same GPUs in the same order: a *run* job,
ranks with one MASTER_PORT, the ranks of mpirun, forked children, and the workers
of multiprocessing or joblib. Any other program gets a choice of its own. So
cuda:1 may be a different GPU in each program of a shell's loop. To put programs
on GPUs by hand, set CUDA_VISIBLE_DEVICES for each, or ask for *placement = off*.

## Jobs

A job that *run* has put on one GPU runs there, whatever GPU its script names in
CUDA_VISIBLE_DEVICES, and is told so once. A job with several GPUs is refused on
all others, with the numbers to use. An empty value and -1 hide all GPUs, as ever.

# WHAT A PROGRAM SEES

The total memory of a GPU is the lowest limit on the process, if that is less
than the card. It is never less than what the process holds there. Free memory
is what would be granted at that moment or, while the daemon is down, the most
that could be. The context
counts against the limit, as it does against a card, and can itself be refused.

Free memory is no reservation, and a summed limit shows in full on each GPU. A
program that sizes itself from these figures, such as JAX or vLLM, needs
*run --mem* beside other jobs, or *--mem-per-gpu* if it uses several GPUs.

NVML's memory info gives a CUDA program the same figures, also before *cuInit*.
A CUDA program is one that has itself loaded libcuda or a CUDA runtime, shared or
static. Any other program is a monitor and sees the real card, inside a job too.
That holds for nvidia-smi, nvitop and gpustat, in which only NVML loads libcuda.

A refusal is CUDA_ERROR_OUT_OF_MEMORY and leaves nothing behind. It is explained
on stderr. PyTorch, JAX and TensorFlow try again when they are refused, so they
are told only when they give up; see _docs/frameworks.md_. Other programs may
probe by failing, so a refusal within 1 s of the last is only counted, as are
those of a flood of more than 20 failures. The count is printed at most once in
10 s, and at exit. Sizes are rounded, unless the request would then seem to fit.

Where nvidia-smi and the
program number a GPU differently, the message reads "GPU 3 (cuda:0)". When it is
the driver that refuses, a message names who holds the card; a watched user's
failure is only recorded.

# JSON

Sizes are bytes, no limit is null, times are RFC 3339, and "gpu" is nvidia-smi's
index. Fields and values may be added, but are never removed or changed. Every
answer has "host" after "version": the name of the machine, as *uname -n* prints it.

With *--hosts*, "hosts" has an entry for each host, in the order of the list. It is
that host's own answer, or {"host", "error"} with the name as it was given. A host
that has answered and then failed has "error" in its answer.

```
{"version": 1, "host", "hosts": []}
```

*status* and *jobs* give this.

```
{"version": 1, "policy", "warnings": [], "caller", "waiting",
 "troubles":  [{"cause", "text", "fix"}],
 "gpus":      [{"index", "uuid", "name", "capacity", "current", "booked",
                "taken", "used", "utilization", "owners": [], "lend",
                "fair_share", "claimed_by", "health", "closed", "closed_list",
                "exclusive", "free", "free_for_you"}],
 "users":     [{"name", "uid", "mode", "governed", "current", "booked",
                "peak", "max", "refusals", "retries", "would_refuse",
                "would_refuse_last", "gpus": [], "allowed_gpus", "gpu_count",
                "grant_until", "limits": [], "flags": [], "waiting"}],
 "groups":    [{"name", "gid", "current", "booked", "max", "refusals",
                "retries", "would_refuse", "limits"}],
 "failures":  [{"time", "pid", "user", "uid", "gpu", "requested", "cause",
                "waived", "count"}],
 "shares":    [{"gpu", "user", "uid", "held", "entitlement", "borrowed"}],
 "jobs":      [{"id", "name", "user", "uid", "pid", "command", "state",
                "gpus": [], "gpu_count", "mem_per_gpu", "waiting_for", "current",
                "booked", "peak", "max", "refusals", "retries", "would_refuse",
                "keeper", "keeper_start_ticks", "container", "slurm_job",
                "mem_percent", "flags": [], "works", "candidates", "title",
                "login", "started", "run_ms", "wait_ms", "idle_ms", "idle_since",
                "idle_ends", "mem_on_gpus"}],
 "processes": [{"pid", "user", "uid", "gpu", "command", "started", "job",
                "container", "current", "peak", "overhead", "tracked",
                "start_ticks", "slurm_job", "desktop", "flags": [],
                "title", "login", "run_ms", "idle_ms", "idle_since", "idle_ends",
                "survivors": [{"pid", "start_ticks"}]}]}
```

- "caller" is the uid of the caller's own row. In *jobs* it is the caller's uid.
- "processes" has a row for each process and GPU. For its "flags" see *FLAGS*.
  "start_ticks" tells it from a later process with the same pid. A job's "keeper"
  is the ancestor of all its processes.
- "title" is null unless the caller is its user or root; see *TITLES*. A process's
  "command" is the kernel's name for it. A job's is its command line, of which
  others get only the program, without its folder. "login" is the name of the uid
  that it runs as, which differs from "user" for an alias.
- "run_ms" is how long it has run, and is null for a dead process. A job's
  "started" and "run_ms" are null while it waits. "wait_ms" is how long it has
  waited, or did wait, and is null for Slurm's jobs. A user's "waiting" counts
  their jobs in the queue.
- "idle_ms" is how long it is known to have done nothing, even before it is _idle_,
  and "idle_since" is since when. Both are null for what is never idle, and for a
  job unless it has an unused booking. "idle_ends" is null until its owner has
  been warned, and then is the time from which *idle_kill* ends it.
- "booked" is what jobs have booked and not yet used. "held" is used or booked.
- "jobs" has those that run, and "waiting" counts the others. *jobs --json* lists
  both under "jobs", with the "state" "running" or "waiting". A job's "id" is a
  string, and its "pid" is that of *run*. There each job also has "log", a path
  or null. *--all* adds jobs with the "state" "ended", which have the fields of
  *report --jobs*, and "log", "wait_ms", "run_ms" and "command". The last is null
  unless the caller has detached the job without a name.
- "mem_on_gpus" lists a job's booking on each of its "gpus", or is null. The sizes
  can differ for a percentage and for Slurm's shards.
- A job that asks for a percentage has "mem_percent". Its "mem_per_gpu" is null
  until it starts, and then the most that it has on one GPU. "works" is null unless
  the job is _idle_, and then says whether it may be working on the processor.
- "overhead" is the part of "current" that no allocation explains: contexts and
  code. It is null for an untracked process.
- A GPU's "current" is what is charged there. "used" and "utilization", a
  percentage, are NVML's figures for the whole card, or null. The tables show
  "taken": the larger of "current" and of "used" without the driver's own part.
- A GPU's "health" is "fine", or why new work of the caller avoids it: "lost",
  "closed", "prohibited", "failing" or "taken". "closed" is the reason, or null,
  and "closed_list" is the _LIST_ of the section that closes it.
  "exclusive" says that it admits one process at a time.
- "candidates" are the GPUs to which *--on* or CUDA_VISIBLE_DEVICES keeps a
  waiting job, or null.
- "desktop" marks memory that does not put its user on the GPU. "survivors" are
  the children that keep the memory of a process with the flag "dead".
- "max" is the summed limit. "limits" lists each limit in force as {"key",
  "max", "percent", "file", "line"}. Of two entries for one key, the larger holds.
- "refusals" counts those to members, whichever limit refused. For a framework
  that tries again, it counts each time that it gave up. "retries" counts the
  requests of such a framework that a limit or a full card turned down.
- A user's "peak" and its counts run from the daemon's start. The peak of one
  process is exact. That of a user or job is never too low, and can be too high
  if its processes peak at different moments without asking the daemon. In a
  peak, memory counts from the return of the call that allocates it to the
  return of the call that frees it.
- A user's "gpus" are those that they are on. "allowed_gpus" is null for all.
  "would_refuse_last" is the latest message that they were spared.
- Under a personal daemon, other users are not "governed", and their mode is
  "off".
- "failures" are the latest refusals and full cards. "waived" marks one that a
  watched user was spared.
- "container" is a container's full id, and "slurm_job" Slurm's number for the job
  that it is or is in; or null. Such a job's "id" is like "slurm-7", and its "pid"
  and "keeper" are null.

The verbs that edit the policy give this. "changed" says whether a file was
rewritten, or with *--dry-run* whether it would be; a dry run has these fields
beside its own. "old" and "new" are text, or null for a key that is not set.

```
{"version": 1, "changed", "warnings": [],
 "changes": [{"section", "who", "key", "old", "new"}]}
```

*show* and *--dry-run* give these. "max" is a size in bytes, also for a percentage of
the machine once a daemon has seen its GPUs; otherwise it is null. A
row of "over" has a user or a group, and a pid for a limit on each process. Its
"current" and "booked" together are above "max".

```
{"version": 1, "warnings": [],
 "users": [{"name", "uid", "mode", "limits": [{"key", "value", "max", "file",
            "line", "section", "until", "reason"}]}]}
{"version": 1,
 "over": [{"user", "group", "pid", "gpu", "key", "current", "booked", "max",
           "mode"}],
 "idle": [{"user", "pid", "job", "idle_ms"}],
 "turned_away": [{"job", "name", "user"}]}
```

*--dry-run --since* gives this. In a row of "over", "current" is the most that was held
or booked, "seconds" is the time above "max", and "failed_runs" are those that this limit
would have refused. A user's "failed_runs" include "unshown_runs", which ask for a device
that they would not be shown, and "crowded_runs", which would have met a full card.
"from" is later than "since" if the history begins then. "estimated" is true if the history
has only the peaks of some use.

```
{"version": 1, "since", "from", "until", "estimated",
 "runs", "failed_runs", "waiting_runs",
 "over": [{"user", "group", "pid", "gpu", "key", "current", "booked", "max",
           "mode", "seconds", "failed_runs"}],
 "users": [{"user", "uid", "mode", "runs", "failed_runs", "waiting_runs",
            "unshown_runs", "crowded_runs"}],
 "warnings": [], "notes": []}
```

*why* gives this, with null or nothing in each field if it has no record; with
*--list* it gives such objects under "failures". "cause" is a key of the policy,
"job", "job_gpus", "booked", "claimed", "no_policy", "gpu_full", "no_context" or
"framework", or null if nothing failed. With "no_context", the driver refused a context, and
not for lack of room. With "framework", PyTorch gave up without asking the
driver, and "requested" is null. "outcome" is "recovered", "exited" or "running".
_docs/why.md_ lists the kinds.

For work that was ended, "cause" is "reclaimed", "idle", "untracked" or "killed",
and "message" is the reason. "by" is who did it or for whom it was done,
"sudo_user" the person behind root, and "rule" the setting with its file and line.
"result", "exit_code" and "signal" are the job's, as in *report*, once it has
ended. A job that failed by itself has those, and no "cause".

"framework" is "pytorch", "jax", "tensorflow", "llama.cpp" or null. "allocator" is
"native", "expandable_segments", "cudaMallocAsync", "pool" or null. With the
second, "requested" is a lower bound. "notes" are paragraphs on what is no fault.
They are about the user's latest program if that came after the failure.

```
{"version": 1, "time", "pid", "user", "job", "command", "title", "gpu",
 "requested", "cause", "message", "failures", "outcome", "current", "peak", "max",
 "slurm_job", "container", "framework", "allocator", "retries", "notes": [],
 "by", "sudo_user", "rule", "result", "exit_code", "signal",
 "holders":  [{"pid", "user", "command", "title", "current", "flags": []}],
 "findings": [{"kind", "text", "advice", "command"}]}
```

*log* gives this. With *--follow* it gives one such object on each line: first
the past events, and then each batch of new ones. A field that does not apply is
null. "cause" is the key that refused, the rule, or a job's result. "by" is who
did it. "count" is above 1 where the event sums up a flood. "echo" marks an event
that only repeats another, and is left out of the plain list.

```
{"version": 1, "warnings": [],
 "events": [{"host", "time", "event", "user", "pid", "job", "gpu", "text", "cause",
             "by", "count", "echo"}]}
```

*report* gives the first of these, with the lists that *--by* names, or with *--jobs*
the second. "since" and "until" are what was asked for, and "from" and "to" the part
of it that the history covers. "hours" is how much of a row lies in that part. A figure
that was not recorded is null, as is the "gpu" of use whose card is unknown and the
"name" of the users who are in no group. "result" is "ok",
"failed", "out_of_memory", "signal", "reclaimed", "idle", "untracked", "killed",
"not_started", "cancelled" or "unknown". For a job that never started, "start" is
the same as "end". Two answers with the same "source" are from the same history;
it changes at each boot.

```
{"version": 1, PERIOD, "from", "to",
 "users": [{"name", "uid", USE, COUNTS}],
 "groups": [{"name", "gid", "members": [], "uids": [], USE, COUNTS,
             "runs", "typical", "p95", "suggestion", "fitted_runs",
             "failed_by"}],
 "gpus": [{"gpu", "uuid", "model", USE, CAPACITY}],
 "days": [{"day", USE, COUNTS, CAPACITY}],
 "totals": {USE, COUNTS, CAPACITY}}
PERIOD    "since", "until", "month", "user", "period", "warnings": [],
          "notes": [], "source"
USE       "gib_hours", "peak", "idle_share", "booked_gib_hours",
          "idle_gib_hours", "gpu_hours", "idle_gpu_hours", "partial"
COUNTS    "refusals", "would_refuse", "jobs", "waited_jobs",
          "wait_seconds", "longest_wait_seconds", "would_refuse_runs"
CAPACITY  "hours", "capacity", "capacity_gib_hours",
          "capacity_gpu_hours", "memory_share", "utilization"

{"version": 1, PERIOD,
 "jobs": [{"id", "slurm_job", "user", "uid", "name", "start", "end",
           "gpus": [], "booked", "peak", "refusals", "wait_seconds",
           "result", "exit_code", "signal", "by"}]}
```

*kill* gives this. A target's "outcome" is "ended", "killed", "gone", "denied" or
"survived"; with the last two *kill* fails.

```
{"version": 1, "freed",
 "targets": [{"kind", "pid", "job", "user", "command", "gpus": [], "current",
              "title", "login", "run_ms", "wait_ms", "idle_ms", "flags": [],
              "survivors": [], "outcome"}]}
```

*doctor* gives this. A check's "name" is "driver", "nvml", "policy", "daemon",
"preload", "limit" or "processes", and can come twice. "notify" is there only
with *--notify*, or if it fails, and "apptainer" only if that or Singularity is
installed. "untracked" has rows of the status's "processes".

```
{"version": 1, "ok", "checks": [{"name", "result", "text", "fix"}],
 "untracked": []}
```

# ENVIRONMENT

The first two are ignored where the system daemon governs; the tool then fails
if they name something else. A setuid program reads none.

*GPUQUOTA_POLICY*
	The policy for a personal daemon. Give an absolute path: each program reads
	it from its own folder.

*GPUQUOTA_SOCKET*
	The daemon's socket. With neither variable and no system daemon, the shim
	passes everything through, silently.

*GPUQUOTA_JOB_MEM*
	Set by *run*: the cap, which holds each process alone if the daemon is down
	or has lost the job.

*GPUQUOTA_REAL_NVML*
	If it is set, NVML shows the real card to a CUDA program too. Use it for a
	monitor that loads CUDA, or a training script that logs the card's memory.

*GPUQUOTA_APPTAINER*
	If it is _off_, the containers of Apptainer and Singularity start without the
	shim. Use it for an image that cannot load the shim.

*GPUQUOTA_IDS*
	Set in a container of Apptainer's to its user's ids on the host. They choose
	the limits that hold while the daemon is down.

*GPUQUOTA_PINNED*
	Marks CUDA_VISIBLE_DEVICES as a pin; see *WHICH GPUS A PROGRAM SEES*.

*GPUQUOTA_JOB_GPUS*
	Set by *run* to the CUDA_VISIBLE_DEVICES of a job that has GPUs of its own.

*GPUQUOTA_TOKEN*
	Set by *docker* and *podman* in a container, whose first program with the shim
	replaces it by the job's variables.

*SUDO_UID*, *PKEXEC_UID*, *DOAS_USER*
	When root runs *docker* or *podman*, the user whose job the container is.

*GPUQUOTA_DEBUG*
	If 1, the shim tells which hooks it hands out and which daemon it joins.

*NO_COLOR*
	Turns the colours of *status* and *top* off.

# EXIT STATUS

0 for success, 1 for a failure, 2 for wrong usage. *run* has its command's
status, or 128 plus its signal; 124 if the wait ran out, 125 if there is no room
or *run* itself fails, 126 if the command cannot be run and 127 if it is not
found. With *--detach*, 0 means that the job is queued.

In two cases *run* dies of the signal that ended its command, which a shell also
shows as 128 plus the signal: after Ctrl-C on its terminal, and if *run* is the
main process of a systemd service. It leaves no core dump of its own.

# EXAMPLES

```
gpuquota set @phd user_mem=24G --dry-run --since 7d
gpuquota grant bob user_mem=64G --until 2027-01-15 --reason deadline
gpuquota run --gpus 2 --mem-per-gpu 8G -- torchrun --nproc-per-node 2 train.py
gpuquota status --json | jq '.users[] | {name, current, max}'
```

# BUGS

The shim is no security boundary. _docs/security.md_ says what gets past it, and
_docs/accounting.md_ where its figures are not exact.

Its hooks call the driver directly, so a later preload that wraps the same
functions is bypassed. Put such a library first if it must see them.

A weak reference to a hooked function is not null when there is no driver.
Calling it returns CUDA_ERROR_NO_DEVICE.

# SEE ALSO

*gpuquota.ini*(5), *gpuquotad*(8)
