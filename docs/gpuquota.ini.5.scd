gpuquota.ini(5)

# NAME

gpuquota.ini - the policy: who may hold how much GPU memory

# DESCRIPTION

The policy is _/etc/gpuquota/policy.ini_, or the file that *GPUQUOTA_POLICY*
names, together with the folder beside it; see *SEVERAL FILES*. Saving a file
applies it to running jobs, once the writer has closed or renamed it. If the path
comes to lead to another file, as when a link anywhere in
it is re-pointed, that file applies within two seconds. An edit from another
machine, over NFS, needs *gpuquota reload*.

Lowering a limit signals nobody. A process above it keeps what it has and is
refused more.

A broken file changes nothing: the last good policy stays in force, across
restarts too, and *gpuquota status* shows the error. If there never was a good
one, all GPU memory is refused, with the cause.

A file that has lost all its limits is held in the same way, since it may have
been emptied or cut short. *gpuquota status* gives the *cp* command that restores
it, and *gpuquota set* does not edit it. If somebody who may write it runs
*gpuquota reload*, it applies and every limit is lifted; SIGHUP is not enough.
That reload keeps the earlier text, and prints its path. *gpuquota unset* can
remove the last limit without this step.

A limit here is a size, count or list of GPUs other than *max* and *all*, an
*owner*, *fair_share = yes* or *unified_memory = deny*. A file is also held if
it had limits outside grants, and now has them only in grants. A file that keeps
even one other limit applies at once, however much else it has lost.

# SEVERAL FILES

For a policy _NAME.ini_, the files _NAME.d/\*.ini_ are read after it, in the order
of their names' bytes: _10-b.ini_ comes before _9-a.ini_. A key in a later file
replaces the same key of the same section in an earlier one. Among sections the
usual precedence holds, whatever their files. Messages name the file, as in
_policy.d/50-lab.ini:7_.

Links are followed. Names that start with a dot or end otherwise are passed over,
and so is what is no regular file. If the policy's name does not end in _.ini_,
the folder has _.d_ added to the whole name. If the policy is a link, the folder
is beside the link and not beside its target.

The files are one policy. One that is broken or unreadable, or a link that leads
nowhere, leaves the last good policy in force. Nothing is applied while any of
them is being written. A file that is removed counts for another second, so that
an editor or a swap of the folder can put it back. To change several files in one
step, rename a new folder into place, and keep _grants.ini_ in it.

A _policy.ini_ that has lost all its limits is held until *gpuquota reload*, as
above, whatever the folder has, unless the limits have moved there. A file of the
folder that is emptied or removed is held if no other has a limit that is as wide.
The widest is a size in *[default]*, then a size in a *[group]*, then any other
limit in one of those, and then the rest.

*gpuquota grant* writes _grants.ini_ in the folder, so a new copy of _policy.ini_
leaves those grants alone. The other verbs edit _policy.ini_, and say so if a later
file overrides them.

If several files have a grant for one name, each keeps its own *until*. For each
key, the last one that is running and sets it decides. A later section with no
*until* takes that of the earlier.

If an edit removes a running grant, the grant ends. *gpuquota status* then warns,
with the command that restores it, until it is granted again or revoked, its time
is up, or the daemon restarts.

Whoever may write the folder may change the whole policy. In a place with the
sticky bit, such as _/tmp_, the folder is ignored, with a warning, unless it
belongs to root, the policy's owner or the owner of that place.

# SECTIONS

*[global]*
	Settings of the whole machine.

*[default]*
	Every user, root too.

*[group* _NAME_*]*
	The members of a Unix group, primary or supplementary. _NAME_ may be a gid.

*[user* _NAME_*]*
	One user, by name or uid. A process belongs to its real uid. A uid with no
	account that lies in a range of _/etc/subuid_ counts as the range's owner,
	unless another user's range has it too.

*[containers]*
	The containers that are charged to no user: those of a rootful engine that
	*gpuquota docker* or *gpuquota podman* did not start. They share one account,
	named *containers*. It takes the keys of *[user]* but *aliases*, and then
	*[default]* applies; no user's or group's section does, not even root's. A real
	account of that name goes by its uid in commands and tables.

*[gpu* _LIST_*]*
	Rules for some cards, listed as for *allowed_gpus*. Two sections may not set
	one key for the same card, except that *[gpu all]* gives way to any other.

*[grant* _NAME_*]*, *[grant @*_NAME_*]*
	For a user or a group, until it runs out. The usual limits then apply to new
	work. A job that has a booking keeps all of it, and any other running process
	may go on up to the peak that it had reached, also on a GPU that only the
	grant allowed. Together they stay within the limits of the grant. A job that is
	still in the queue is new work, and is refused if it can no longer fit.

	That holds over restarts, for as long as the section stays in its file. It
	ends when an edit lowers a usual limit that the grant had raised.

For each key, the first of these that sets it decides: the user's grant, their
groups' grants, *[user]*, their groups, *[default]*. Among groups the most
generous wins, and lists of GPUs are united. Order in the file never matters, and
a repeated header continues its section.

# KEYS

*process_mem*, *user_mem*
	A limit on each process, and on all of a user's processes together, summed
	over all GPUs. A percentage is of the whole machine; see *SIZES*.

*group_mem*
	Only in *[group]* and a group's grant: a limit on all members together. Every
	group of a user that has one applies.

*process_mem_per_gpu*, *user_mem_per_gpu*, *group_mem_per_gpu*
	The same on each GPU. Here a percentage is of the card's size as nvidia-smi
	shows it.

*allowed_gpus*
	nvidia-smi's indices, ranges and whole UUIDs, such as *0, 2-3*; or *all* or
	*none*. A UUID means the same card when the indices change; an index that has
	come to mean another card brings a warning. MIG instances cannot be named, and
	are always allowed.

	An open range, such as *2-*, has the GPUs from that index on, however many the
	machine has. One that starts past the last GPU has none. That is no error, so
	that unlike machines can share a file.

*user_gpu_count*
	How many GPUs a user may be on at once, with a context or with memory; or
	*max*. Whoever is on more, as after a change, may go on using those. A
	desktop does not count; see _docs/accounting.md_. While the daemon is down, a
	program waits for it before it takes another GPU. The count can be passed
	only where programs do not wait; see *WHEN IT IS DOWN* in *gpuquotad*(8).

*placement*
	For programs whose user has not set CUDA_VISIBLE_DEVICES. *spread* shows them
	the GPU with most room first, as cuda:0, and no more GPUs than
	*user_gpu_count*. *off* keeps the machine's order and shows all that the user
	may use; a hidden GPU still lowers the numbers of those after it. The default is *spread* where
	*user_gpu_count* is a number, and otherwise *off*. Among groups, *off* is the
	most generous. See *WHICH GPUS A PROGRAM SEES* in *gpuquota*(1).

*mode*
	*enforce* (the default); *watch*, which counts and logs what would be refused,
	and changes nothing that a program sees or prints; or *off*, which only
	counts. Among groups, *off* is the most generous. In every mode a user's
	memory counts against their groups' pools, and *run --mem* holds.

*unified_memory*
	What managed memory counts as: *charge* (the default) charges it in full,
	*ignore* not at all, and *deny* refuses it. Among groups, *ignore* is the most
	generous. A change applies to later allocations.

*weight*
	From 1 to 10000, and 100 by default: a user's part of a shared card.

*idle_after*
	After how long a process that does nothing, or a booking that is not used, is
	_idle_; *2h* by default. It may also stand in *[global]*, which comes after
	*[default]*. An _orphan_ needs at most a minute; see *gpuquota*(1).

*idle_kill*
	After how long without work an idle process or booking is ended, such as
	*12h*; or *never*, the default. Its owner is warned once it is idle, and any
	work cancels the end. See *IDLE WORK*.

*idle_kill_when*
	*always* (the default), or *needed* to end idle work only for somebody who
	waits for its memory or has just been refused it. Among groups, *needed* and
	the longest times are the most generous.

*owner*, *lend*
	In *[gpu]*: users and @groups, parted by commas. Others are refused there
	unless *lend* is *yes*.

*fair_share*
	In *[gpu]*: *yes* divides the card among those who hold or wait for memory on
	it. A waiting job can claim what is due to its user, as can an owner's.

*reclaim*
	In *[gpu]*: *wait* (the default), or *terminate* to end borrowers for a claim.

*closed*
	In *[gpu]*: a reason, such as _new fan_, which closes the card until the key is
	removed. Processes that have a context there go on, and may start others.
	Nobody else gets a context, not even a job that was put there, in any *mode*
	and also under *enforce* = *no*. *status* and refusals show the reason. A word
	such as _no_ is an error, since it would close the card. See
	_docs/maintenance.md_.

*grace*
	In *[global]*: the time from a warning to the signal; *5min* by default. Less
	than 1.5 s counts as that, so that the warning has arrived. A waiting job that
	no longer fits after an edit stays in the queue for this long, or for 30 s if
	that is less.

*aliases*
	In *[user]*: other accounts of the same person, by name or uid, parted by
	commas. They are charged as that user, with that user's groups, and can have
	no section of their own.

	In *[default]*: patterns with one star, such as *jupyter-\**. An account that
	fits is an alias of the user whose login the star stands for, if there is one
	and its uid is 1000 or more. An account that the policy names itself fits no
	pattern. Whoever can choose an account's name can thus choose whose quota it
	spends. _docs/directory.md_ has more, also on the long names that a hub cuts short.

*until*, *reason*
	In *[grant]*, which needs the first. A date is *2027-01-15*, *2027/1/15*,
	*15 Jan 2027*, *January 15, 2027* or *15.01.2027*, with English names in any
	letter case. It means the end of that day, unless a time such as *18:00*,
	*18:00:30* or *6pm* follows. It is the server's time, unless *Z*, *UTC* or a zone
	such as *+01:00*, *UTC-5* or *AoE* follows the time. A date that could be two days, such as
	*01/02/2027*, is refused, and so is a year of two digits. The tool writes
	*2027-01-15 18:00*, whatever was typed.

*enforce*
	In *[global]*: *yes* (the default), or *no* to have everyone at most watched.

*contact*
	In *[global]*: text that is added to refusals, such as whom to ask for more.

*on_daemon_down*
	In *[global]*: what a program does that needs more memory while the daemon is
	down: *wait* (the default), *local* or *deny*. See *gpuquotad*(8).

*poll*
	In *[global]*: how often NVML is asked; *1s* by default, and *100ms* or more.
	A time is a number with *ms*, *s*, *min*, *h*, *d* or *w*, or with a word
	such as *hours*. A bare *m* is refused, since it could mean months.

*untracked*
	In *[global]*: for a process that avoids the shim and takes its user over a
	limit, or is on a GPU that they may not use. *count* (the default) only
	charges it. *warn* reports it, in the status, the log and an event.
	*terminate* also ends it after *grace*: the newest whose end is enough, or
	else the largest. Unused bookings and *user_gpu_count* play no part.

	Neither concerns a user whose mode is not *enforce*, or whom the directory has
	not answered for; nor a small graphics program, a holding below 64 MiB, or a
	display or MPS server. The servers are known by their
	command's name, which any program can take: X, Xorg, Xorg.bin, Xwayland, Xvnc,
	Xtigervnc, Xvfb, gnome-shell, mutter, kwin_wayland, kwin_x11, sway, weston,
	Hyprland and nvidia-cuda-mps.

*notify*
	In *[global]*: the absolute path of a program that gets events; see
	*gpuquotad*(8) and _docs/alerts.md_. *set* and *check* verify that the daemon
	can run it.

*metrics_file*
	In *[global]*: an absolute path at which the daemon keeps the text of
	*gpuquota metrics*, for node exporter's textfile collector. Whoever may change
	the policy can so replace any file that the daemon's user can.

*history*
	In *[global]*: for how long the history is kept; *400d* by default.

# IDLE WORK

With *idle_after = 2h* and *idle_kill = 8h*, work that has done nothing for two
hours is warned, and is ended six hours later. The warning names that time. It
goes to the process's stderr, or else to a job's *gpuquota run*, and to
*gpuquota log* and *notify*. Any work cancels it, and a later idle spell brings
a new one. For what counts as work, see _idle_ in *gpuquota*(1).

The warning comes at least a quarter of *idle_kill* before the end, or an hour if
that is less, and never less than 2 s. If *idle_after* is too long for that, work
is idle that much before *idle_kill*. Work that is overdue gets the same notice:
when the key is newly set or changed, a grant ends, or the daemon has been down
for a minute. A shorter restart changes nothing.

A job that was given GPUs is ended whole, and only if all of it is idle. So is one
that has a booking, and neither uses it nor works on the processor. Any other
process is ended alone. It gets SIGTERM, and SIGKILL after 5 s.

With *idle_kill_when = needed*, the warning is the same. From its time on, the
work is ended once that would let a waiting job start, or make room for a job or
an allocation that was refused within the last minute. The user may be the same.
What has been idle longest goes first, and no more goes than is needed. A refused
program is told so, and is not started again; its next try finds the room.

These are never ended:

- the work of a user whose mode is not *enforce*, or whom the directory has not
  answered for;
- a desktop, an MPS server, or a job that has one of them;
- a Slurm job, which has Slurm's time limit;
- a job that waits in the queue, and whatever has started it;
- an untracked process outside a job, which cannot be warned on its stderr,
  unless *untracked* is *terminate*;
- a process that may have a kernel running, for all that NVML can tell. That is
  so on a MIG instance, on a busy card that has an MPS server or no figures for
  each process, and when NVML has been down for a minute. Its time starts anew.

A stopped or dead process is ended too, though only the event can warn its owner.
So is a service that gets no requests; give its user *idle_kill = never*. A
program that hangs while it spins or polls looks busy, and is not ended.

# SIZES

*512M*, *1.5G*, *8 GiB*, *8gb* and *8Gi* are all powers of 1024. There are also
*4096B*, *25%*, *0* for nothing, and *max* or *unlimited*. Any other bare
number, a negative, an empty value and an overflow are errors.

In *process_mem*, *user_mem* and *group_mem*, a percentage is of all the machine's
cards together, whichever of them the user may use. *gpuquota show* gives the size
that results, and among groups the larger size wins. A card that is closed or lost
still counts, so no limit falls under running jobs. A card that has been taken out
counts until the daemon next starts.

The daemon remembers the sum for times when NVML fails. A card whose size is not
known yet is taken to be like the others. If NVML has never listed the cards, or
hides the size of one that is divided, the sum is of the cards or MIG instances that
programs have been shown, and can be too low.

# SYNTAX

A user or a group may be spelt in any way that the directory accepts, such as in
capitals or with a domain: the name stands for the id that it leads to. Digits are
a login or a group's name if there is such a one, and otherwise an id, as for
*chown*(1). If a login hides an id in this way, write the id with a leading zero.

Section words, keys and keywords ignore letter case. CRLF, a BOM,
indentation, quotes round a value or name, "key: value" and spaces inside
brackets are all accepted. *;* and *#* start a comment anywhere, except inside
the text of *contact* and *reason*. The files are UTF-8, in lines of at most 8 KiB.
Together they have at most 4 MiB, and the folder has at most 255 of them.

An unknown section or key, and a key that is given twice in one file, are errors:

```
policy.ini:12: unknown key 'user_mm' (did you mean 'user_mem'?)
```

An unknown user, group or GPU fails *gpuquota check*, and so does a key that is
set under two spellings of one name. The daemon loads such a file, lets the
directory's own spelling win and the id lose, and shows a warning in
*gpuquota status*. *gpuquota set* fails on these only
in the section that it edits.

# EXAMPLE

```
[global]
contact = ask in #gpu-help

[default]
user_mem = 12G
process_mem_per_gpu = 50%

[group phd]
user_mem = 24G      ; each member
group_mem = 120G    ; all members together

[user root]
mode = off

[grant bob]
user_mem = 64G
until = 2027-01-15 18:00
reason = paper deadline
```

# SEE ALSO

*gpuquota*(1), *gpuquotad*(8)
