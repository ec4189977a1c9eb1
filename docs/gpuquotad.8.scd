gpuquotad(8)

# NAME

gpuquotad - the daemon that keeps gpuquota's books

# SYNOPSIS

*gpuquotad* [*--system*] [*--policy* _FILE_] [*--socket* _PATH_] [*--state-dir* _DIR_]

# DESCRIPTION

It runs in the foreground and logs to stderr. Started by root or with *--system*
it serves every user, and otherwise only its own. Once its socket exists, it
answers. SIGHUP reloads the policy; SIGTERM and SIGINT end it.

# OPTIONS

*--system*
	Serve every user, and take the system's places by default, as root does.

*--policy* _FILE_, *--socket* _PATH_, *--state-dir* _DIR_
	Other places than those under *FILES*. The first two default to
	*GPUQUOTA_POLICY* and *GPUQUOTA_SOCKET*, if those are set.

*-h*, *--help*, *-V*, *--version*
	Print the usage or the version.

# SYSTEMD

_gpuquotad.socket_ holds the socket, so a request that comes during a restart
waits for the new daemon. It also starts a daemon that was stopped: stop both
units to keep it down. _gpuquotad.service_ runs as the user _gpuquota_, is
restarted when it dies or is silent for 10 s, and reloads by *gpuquota reload*.
It sees no home folder and can write only its own two folders, and those in
_/var/lib_ that its user is given. For a *metrics_file* elsewhere, make the folder,
add *ReadWritePaths=* by *systemctl edit gpuquotad*, and restart the daemon.

The journal has fields for each of the *EVENTS*, for each signal sent, and for the
first refusal that a watched process is spared. One that does not apply is left out.

```
journalctl GPUQUOTA_EVENT=refused GPUQUOTA_USER=alice
```

*GPUQUOTA_EVENT*
	The name of the event, _would_refuse_, _signal_ or _signal_failed_.

*GPUQUOTA_USER*, *GPUQUOTA_UID*, *GPUQUOTA_PID*, *GPUQUOTA_JOB*
	Whom it concerns.

*GPUQUOTA_GPU*, *GPUQUOTA_BYTES*, *GPUQUOTA_CAUSE*; *GPUQUOTA_SIGNAL*
	What was asked for, and the key that said no; _SIGTERM_ or _SIGKILL_.

*GPUQUOTA_BY*
	Who ended the work or changed the limits.

Without systemd, have the machine's own init run *gpuquotad* as root.

# PRIVILEGES

Nothing is setuid. Started by root at the system's places, the daemon becomes
the user _gpuquota_ if there is one, and hands its two folders to that user.
Where root cannot do that, as in some containers, it stays root and says so.
However it is started, it drops all capabilities but these, reads the result
back, and logs what it keeps and what it lacks.

*CAP_KILL*
	To end other users' processes, where the policy says so or somebody who may
	write it runs *gpuquota kill*; and to have a job's keeper tell its user that a booking is given back.

*CAP_SYS_PTRACE*
	To read other users' entries in a _/proc_ with *hidepid*, and the addresses
	by which the forked children of a dead process are known. The unit forbids
	the system calls that trace or read another process.

*CAP_DAC_OVERRIDE*
	Only if root starts it, and the program, policy, socket or state lies where
	root needs it, as under sudo in a private home folder.

A personal daemon has no use for the first, and only root's keeps the second.
The *notify* program gets none.
The child that asks NVML has the last until NVML is loaded, and then none. So it
cannot make missing _/dev/nvidia\*_ nodes; udev, nvidia-persistenced or the
first CUDA program does.

# LIMITS FOR EACH USER

Anybody can connect, so each user has a share, with their subordinate uids. Who
is over it is told so, and their programs go on as if the daemon were down.

Descriptors
	Three quarters of what the others leave. A process takes two, as does a job.
	All share the limit on open files, up to 60,000, which the unit provides.

Jobs
	2,000, of which 1,000 may wait.

Messages
	9 KiB for a request, and 64 MiB in replies that have not been read. A
	process whose replies pile up loses its connection.

Time
	After 50 ms of the daemon's time a uid's requests take turns with everybody
	else's, and after some 4 s it gets half of the time at most. A reload counts
	as 20 ms.

The kernel's backlog of new connections is shared: a flood of them from many
cores can delay others' first contact. No request changes or ends another
user's job, except *gpuquota kill* from somebody who may write the policy.

# NVML

A child process asks NVML for what the shim cannot see: once in each *poll*
while it knows of any job or GPU process, and besides when a process joins, a
context begins or ends, a refusal may rest on old figures, or somebody asks for
the status. With *notify* set, an idle machine is also asked once in 30 periods.
Samples are at least 50 ms apart, and one waits as long for other contexts that
are being made. A child that hangs is replaced, at first after 5 s. Opening NVML
may take 45 s, as it can wake every GPU; persistence mode makes it quick. While
the cost of a context is unknown, programs under a limit wait that long for
their first.

The child holds every GPU open, which blocks a reset. It leaves a second after
the last GPU process, unless *untracked* has it look for more. SIGUSR1 sends it
away for a minute, or until a reload; allocations are limited meanwhile as ever.

```
pkill -USR1 -x gpuquotad && sleep 1 && nvidia-smi --gpu-reset -i 3
gpuquota reload
```

# EVENTS

Each event goes to the daemon's log, to the history for *gpuquota log*, and to
the policy's *notify* program. A flood is summed up in one event with a count.

_refused_, _gpu_full_
	A limit refused memory, or the card had no room.

_not_started_, _job_ended_, _given_back_
	A job was turned away or left the queue; it has run and ended; its booking
	was given back.

_overbooked_
	The share of a Slurm job does not fit, because of a limit or of what others
	have on the card.

_idle_, _untracked_, _claimed_
	Memory lies idle, passes a limit without the shim, or is wanted back by a
	GPU's owner. An _idle_ event with no "pid" is about a job's booking.

_warned_, _spared_, _terminating_
	Work will be ended at a stated time; it will not be; it is being ended.

_reclaimed_, _idle_ended_, _untracked_ended_, _killed_
	Work was ended for an owner, for being idle, for its untracked memory, or
	by a person.

_limit_changed_, _grant_expiring_, _grant_ended_
	A user's limits or a GPU's rules differ. A grant will end; this comes a day
	before, or halfway through a short grant. A grant has run out or was revoked.
	With no "user", the event is for those who get none of their own: the members
	of its "group", or everybody if that is null too.

_trouble_, _trouble_ended_
	Something that the admin must mend has begun or ended. Its "cause" is _policy_,
	_gpu_, _preload_, _disk_ or _nvml_, and it has no "user"; see _docs/alerts.md_.

_test_
	*gpuquota doctor --notify* has asked for it. Only the program gets this one.

The *notify* program runs once for each event, as the daemon's user,
with no shell and no arguments. It must belong to root or the daemon's user, and
others may not be able to write it; for the system daemon, nor any folder above
it. It gets one line on stdin; a field that does not apply is null.

```
{"version": 1, "host", "event", "time", "user", "uid", "group", "pid",
 "command", "job", "gpu", "text", "repeats"}
```

Five more fields are there only where they apply: a job's "result"; a trouble's
"cause"; "by", for who did it; "ends", for when the work or the grant will end;
and "echo", which is true if another event tells the same. A program should
ignore events that it does not know.

The program may send mail, so it is spared a _job_ended_ whose result is _ok_. For
each user it gets one _refused_ and one _gpu_full_ in a minute, and eight each of
_idle_, _untracked_, _claimed_, _terminating_, _given_back_ and _overbooked_.
The last of those
that were held back follows when the minute is over. "repeats" counts the earlier
events that one stands for. An _untracked_ event is put off instead, and with it
the start of *grace*.

One runs at a time, and is ended after 10 s. Users take turns, and each user's
events keep their order. A failure shows in the status, and an event about
trouble is then tried again later. A child of the system daemon gains nothing
from setuid or setgid, so it cannot use sendmail. _share/gpuquota/notify/_ has
three examples: one mails by SMTP, one posts to a webhook of Slack or
Mattermost, and one writes to the user's terminals, which takes *usermod -aG tty
gpuquota*.

# WHICH DAEMON GOVERNS

*The system daemon*, if _/run/gpuquota/socket_ or _/etc/gpuquota/policy.ini_
exists. It must be in the host's pid namespace. *gpuquota preload on* brings every
program of the machine under it.

*A personal daemon* otherwise. The shim starts it if *GPUQUOTA_POLICY* is set,
and so does the tool. There is one for each user and policy file, unless
*GPUQUOTA_SOCKET* names another place. It governs only its own user, root too,
and merely lists the others' processes. It leaves 10 s after the last job and
the last process under the shim.

# WHEN IT IS DOWN

A daemon that has been silent or unreachable for 2 s counts as down. Until it is
back, each process follows *on_daemon_down*:

*wait* (the default)
	A program that needs more memory waits for the daemon, if a limit that it
	shares with other processes, or a booking on that GPU, could forbid it. It says
	once why it waits and whom to ask, which is the policy's *contact*. It can
	use all that it holds, and take again what it frees, unless it is over a limit
	that has been lowered. A request that is too large for a limit by itself is
	refused at once. Nobody waits who has only *process_mem*, or whose *mode* is
	_watch_ or _off_. The wait has no time limit. Asking how much memory is free
	never waits; the answer then leaves out what other processes hold.

*local*
	Each process is held to each of its limits by itself, and says so. If it has
	never reached the daemon, it is held to its job's total, and not to
	*--mem-per-gpu*. *Shared limits and bookings can be passed meanwhile.*

*deny*
	The process can reuse what it frees, even above a limit that is lowered
	meanwhile, and cannot grow. Its first context is let through.

Ctrl-C and *kill* end a wait. If the program catches SIGINT or SIGTERM, as Python
does, its handler runs as usual and the allocation fails as out of memory, so
that the program can act on the signal.

Nobody waits for a daemon that is not coming back. These follow *local* in place
of *wait*, and say so:

- every process, once the socket is gone. The socket stays after a crash, and
  goes when gpuquota is stopped on purpose or removed. So if the daemon cannot be
  mended, *systemctl stop gpuquotad.socket gpuquotad* lets waiting programs go on.
  Without systemd, stop the daemon with SIGTERM or, if it is dead, remove
  _/run/gpuquota/socket_;
- a process that may not reach the socket, as in a sandbox.

A personal daemon is started again by the first process that would wait for it.
*gpuquota run* starts no job while the system daemon is down; *--wait* waits for it.

A process that starts during an outage takes its limits from _SOCKET.limits_, or
from the copy in the state folder. The daemon writes that file with all names and
GPUs resolved, so a change of the policy has no effect until the daemon is back.
The file has each user whom the policy names or the daemon has seen, and up to
1,000 members of each group that it names. Anybody else goes by the groups of their
process. Where the file cannot tell whose a process is, as in a container, in
another user namespace, or in several large groups, the process waits. Under
*local* it takes *[containers]*, the uid that it sees, or the strictest group. If
no daemon has ever run with the policy, and none is coming, it is refused.

A restart, even after SIGKILL, passes no limit and loses no job, booking or place
in a user's queue. The new daemon charges live processes what the roster says
until they rejoin, and puts off a refusal that rests on such a figure for up to
1 s. A limit that was lowered binds a process's stock only once it has rejoined.
One that runs and cannot rejoin is charged only what NVML shows until it can. That
begins when no process has joined for 2 s, or after a minute.
Users' turns and the time of grace start anew. A SIGKILL that was due is still
sent, except to an untracked process in no job, which gets its grace again.

That takes room for the roster. A daemon that found the socket's folder full says
so in the status. The next one then knows only what an older roster has, and each
process as it rejoins; newer jobs lose their bookings. Of a roster that was cut
short or overwritten the daemon uses what is left, and the status says so for an
hour. A daemon that found no room tries again whenever nothing runs.

# NAMES AND GROUPS

They come through NSS, in threads. Each name in the policy is turned into an id,
at each reload and every five minutes, and users are matched by id. For a user
only the ids of their groups are asked for, never the groups' members. A user who
has a process is asked about again at least once a minute.

The last answers are kept in the state folder, and stand while the directory is
down, over restarts too. NSS does not always say that it has failed, so a user
leaves a group only when its entry no longer lists them, and a name that has
vanished keeps its id until that id has another name. To take away what a deleted
user or group had, remove its section; *gpuquota status* warns until then.

A uid that has never had a name goes by the groups of its processes outside
containers. If those show the groups of a login, an error from NSS counts as no
entry, and nobody waits for a stopped SSSD. Such a uid is asked about every 5 s
while it has a process, and a name in the policy that was not found every 10 s.

If the directory has never answered about a user, or about a group in the policy,
growth goes on as far as any answer would allow it. Beyond that it waits, and so
do jobs, a program that asks for the size of a GPU and, if the answer could change
its GPUs, one that starts CUDA. After 30 s the user has, for
each key, the strictest value of any group that they may be in, until the answer
comes. Meanwhile *gpuquota status* warns, and nothing of theirs is ended. A user
whom no answer could make *enforce* never waits. A process that started under
version 0.1.0 cannot wait for over a second, so for those 30 s it has the limits
that are known.

If memory runs out just as an NSS module needs some for a thread, glibc ends the
daemon. The service then starts it again, as after any crash.

Pins must be known before a user's first program. So the users whom the policy
names, and up to 1,000 members of each of its groups, are looked up at each change
and every five minutes. An account in _/etc/passwd_ that fits a pattern of
*aliases* is looked up as soon as it appears. Anybody else's program gets the pin of
its process's groups. That covers any combination of up to nine groups that affect
pins, three of fourteen, or two of thirty-one; beyond that, a program gets its GPUs
when it starts CUDA.

# CONTAINERS AND SLURM

Whom a process is charged to follows from its cgroups, mounts and user namespace,
and never from its environment. The first of these that applies decides.

. It has a mount at _/run/gpuquota-job-TOKEN_, where *gpuquota docker* has
  registered that token: the job's user, and that job. The mark counts only in the
  first container that uses a GPU with it, and not in a user namespace that
  another user made.
. An ordinary user made its user namespace, as for a rootless container: that user.
. It is in a container of Docker, Podman, containerd, CRI-O or LXC: *[containers]*.
. Its real uid.

A setuid program that mounts what its user names, such as Apptainer's setuid
mode, lets that user imitate an engine's mounts, and so be charged by rule 1 or 3.

A process is in Slurm's job _N_, here called _slurm-N_, if its cgroup has Slurm's
_job\_N_ in its path. From Slurm 26.05 on, the path has the job's SLUID instead,
and the Prolog leaves a symbolic link _SOCKET.slurm/SLUID_ whose text is _N_. The
Prolog also leaves the job's *grant* in _SOCKET.slurm/N_:

```
{"version": 1, "uid": 1000, "name": "train",
 "gpus": [{"uuid": "GPU-...", "shards": 2, "of": 8}]}
```

Each card's share is the job's cap and booking on that card. With no "shards"
on any card, or no grant, the job has neither. The job ends with the
Epilog, or when its cgroup has been empty for 5 s. If a process then turns up in
it, it is made again from the grant.

A container or Slurm job that the daemon itself runs in counts as the machine.

# FILES

_/run/gpuquota/socket_, _/tmp/gpuquota-UID/HASH_
	The system's socket, and a personal one. The second is not under
	XDG_RUNTIME_DIR, which differs between ssh and cron and goes at logout. If the
	policy's path has a link in it, a second _HASH_ leads to the socket, so that
	programs still find the daemon when that link is re-pointed.

_SOCKET.lock_, _SOCKET.roster_, _SOCKET.history_
	The lock that makes one daemon the socket's owner, the roster, and a link to
	the history.

_SOCKET.limits_
	Everybody's limits, for a process that cannot reach the daemon.

_SOCKET.troubles_, and _troubles-HASH_ in the state folder
	Which troubles have been told, and which GPUs and preload are expected.

_SOCKET.slurm/_
	The grants of Slurm's jobs; see *CONTAINERS AND SLURM*.

_/run/gpuquota/pins/_, _/run/gpuquota/pin_
	The GPUs that the programs of each user and group start with, for the shim.

_/var/lib/gpuquota/_, _~/.local/state/gpuquota/_
	The state folder, with a copy of the limits, the directory's last answers
	(_\*.names_) and the history, which _docs/history.md_ describes. A personal
	daemon honours XDG_STATE_HOME.

_earlier-HASH.ini_
	In the state folder: the good policy before the last, by which a refusal can say
	after a restart that its limit was lowered.

_last-good-HASH.ini_, _last-good-HASH.ini.until-TIME_
	In the state folder: the last good text of the policy, and each text that was
	in force until a policy without limits was confirmed. _TIME_ is in seconds
	since 1970. Copy one over the policy to restore it. The daemon never removes
	the second kind. Each of these, and _earlier-HASH.ini_, has its copy of
	_policy.d_ in a folder beside it, which is named as a policy's is.

_numbers-HASH_
	In the state folder: which card had which number when that was last confirmed,
	and which has it now. The warning that the numbers have moved comes from it.
	It also has the memory of all cards together, for the policy's percentages.

# SEE ALSO

*gpuquota*(1), *gpuquota.ini*(5)
