gpuquotad(8)

# NAME

gpuquotad - the daemon that keeps gpuquota's books

# SYNOPSIS

*gpuquotad* [*--system*] [*--policy* _FILE_] [*--socket* _PATH_] [*--state-dir* _DIR_]

# DESCRIPTION

It runs in the foreground and logs to stderr. Started by root it serves every
user, and otherwise only its own. Once its socket exists, it answers. SIGHUP
reloads the policy; SIGTERM and SIGINT end it.

# NVML

A child process asks NVML for what the shim cannot see: once in each *poll*
while it knows of any job or GPU process, and besides when a process joins, a
context begins or ends, a refusal may rest on old figures, or somebody asks for
the status. Samples are at least 50 ms apart. A child that hangs is replaced, at first after 5 s.

The child holds every GPU open, which blocks a reset. It leaves a second after
the last GPU process, unless *untracked* has it look for more. SIGUSR1 sends it
away for a minute, or until a reload; allocations are limited meanwhile as ever.

```
pkill -USR1 -x gpuquotad && sleep 1 && nvidia-smi --gpu-reset -i 3
gpuquota reload
```

# EVENTS

The policy's *notify* program runs once for each event, with the daemon's rights,
no shell and no arguments. It must belong to root or the daemon's user, and others
may not be able to write it; for the system daemon, nor any folder above it. It gets one line on stdin; a field that does not
apply is null.

```
{"version": 1, "event", "time", "user", "uid", "group", "pid", "command",
 "job", "gpu", "text", "repeats"}
```

"event" is _refused_, _gpu_full_, _idle_, _untracked_, _claimed_, _terminating_ or
_grant_expiring_. The last comes once, a day before the end or halfway through a
short grant. For each user, one each of the first two is sent in a minute, and eight
of each of the next four; "repeats" counts those held back since the last. An
_untracked_ event is put off instead, and with it the start of *grace*.

One runs at a time, and is ended after 10 s. A failure shows in the status.
_etc/notify/_ has examples for mail and for the user's terminals.

# WHICH DAEMON GOVERNS

*The system daemon*, if _/run/gpuquota/socket_ or _/etc/gpuquota/policy.ini_
exists. To limit every program of the machine, keep the three files in a folder
that only root can write and everyone can read, and as root:

```
install -D -m 644 policy.ini /etc/gpuquota/policy.ini
/opt/gpuquota/gpuquotad &
echo /opt/gpuquota/libgpuquota.so >> /etc/ld.so.preload
```

Have the machine start the daemon at boot as well. Take the last line out
before removing the library, or every program will print a loader error. The
daemon must be in the host's pid namespace.

*A personal daemon* otherwise. The shim starts it if *GPUQUOTA_POLICY* is set,
and so does the tool. There is one for each user and policy file, unless
*GPUQUOTA_SOCKET* names another place. It governs only its own user, root too,
and merely lists the others' processes. It leaves 10 s after the last job and
the last process under the shim. Running processes never start one; they rejoin
the one that the next program or *gpuquota status* starts.

# WHEN IT IS DOWN

A request waits up to 2 s for a daemon that is silent or unreachable. Then the
shim says so, once, and until it has rejoined follows *on_daemon_down*:

*local*
	The process alone is held to each of its limits. *Shared limits and bookings
	can be passed meanwhile.*

*deny*
	The process can reuse what it frees, and cannot grow. Its first context is
	let through.

A process that has never reached a daemon reads the policy itself, so the file
must be readable by all. If it cannot, it is refused. *gpuquota run* starts no
job while the system daemon is down.

A restart, even after SIGKILL, passes no limit and loses no job, booking or place
in a user's queue. The new daemon charges live processes what the roster says
until they rejoin, and puts off a refusal that rests on such a figure for up to
1 s. Users' turns and the time of grace start anew.

# NAMES AND GROUPS

They come through NSS, each user's in a thread of its own. They are kept, and
asked for again on a reload, or after a minute when the user is next heard from.
If the directory is down, the old answer stands. A uid with no name gets
*[default]*. So does a user whose first look-up takes over a second, until the
answer comes.

Pins must be known before a user's first program, so the members of pinned groups
are looked up at each change and every five minutes. If the directory does not
list its users, somebody who has such a group only as their primary one gets the
pin after their first use of a GPU or of the tool.

# WHEN MEMORY IS RELEASED

When the driver lets go of it, and when its process dies. Closing the shim's
descriptor releases nothing. A process that stays disconnected for 2 s, as after
an *exec*(3), is from then on charged only what NVML shows.

# FILES

_/run/gpuquota/socket_, _/tmp/gpuquota-UID/HASH_
	The system's socket, and a personal one. The second is not under
	XDG_RUNTIME_DIR, which differs between ssh and cron and goes at logout.

_SOCKET.lock_, _SOCKET.roster_, _SOCKET.history_
	The lock that makes one daemon the socket's owner, the roster, and a link to
	the history.

_/run/gpuquota/pins/_, _/run/gpuquota/pin_
	Each pinned user's GPUs, for the shim.

_/var/lib/gpuquota/_, _~/.local/state/gpuquota/_
	The state folder, with the last good text of the policy and the history,
	which _docs/history.md_ describes. A personal daemon honours XDG_STATE_HOME.

# SEE ALSO

*gpuquota*(1), *gpuquota.ini*(5)
