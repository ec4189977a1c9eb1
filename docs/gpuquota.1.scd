gpuquota(1)

# NAME

gpuquota - run jobs under GPU memory quotas, and show their use

# SYNOPSIS

*gpuquota* [*status*] [*--user* _USER_] [*--gpu* _GPU_] [*--json*]++
*gpuquota run* [*--mem* _SIZE_] [*-q*] [*--*] _COMMAND_...++
*gpuquota check* [_FILE_]++
*gpuquota reload*

# DESCRIPTION

*libgpuquota.so*, the shim, is preloaded into CUDA programs and holds them to
the limits in *gpuquota.ini*(5). *gpuquotad*(8) keeps the books, and this tool
talks to it. The three find each other relative to their own location. Every
verb takes *--help*.

# VERBS

*status*
	Shows GPUs, users, pooled groups, jobs and processes. Warnings come first.
	*--user* takes a name or a uid. *--gpu* takes nvidia-smi's index or a UUID,
	and leaves the totals of users, groups and jobs as they are. A process is
	_over_ if a limit that binds it is passed, as after lowering one. It is
	_untracked_ if it does not run under the shim, and is known from NVML alone.

*run*
	Runs _COMMAND_ under the shim. It and all its descendants are one job, also
	those that stay in the background or outlive *run*. *--mem* caps the job,
	summed over all GPUs; it reserves nothing. The policy binds as well, and a
	nested job counts against both caps.

	The terminal, signals and descriptors reach _COMMAND_ as without *run*. A
	signal that another process sends to the whole process group arrives twice.
	One closing line on stderr gives the peak and the refusals; *-q* drops it.

*check*
	Checks a policy and that its users and groups exist, and prints it in normal
	form. _FILE_ may be *-*. The default is the policy that governs the caller.

*reload*
	Re-reads the policy and group memberships, and returns once the new limits
	hold for running jobs. It also has NVML opened anew, which finds new GPUs.

# WHAT A PROGRAM SEES

The total memory of a GPU is the lowest limit on the process, if that is less
than the card. Free memory is what would be granted at that moment. The context
counts against the limit, as it does against a card, and can itself be refused.

Free memory is no reservation, and a summed limit shows in full on each GPU. A
program that sizes itself from these figures, such as JAX or vLLM, needs
*run --mem* beside other jobs, and a *\_per_gpu* limit if it uses several GPUs.

A refusal is CUDA_ERROR_OUT_OF_MEMORY and leaves nothing behind. The first is
explained on stderr. Frameworks probe by failing, so repeats are counted, with
at most one more message in 10 s and the last at exit. Where nvidia-smi and the
program number a GPU differently, the message reads "GPU 3 (cuda:0)".

# JSON

Sizes are bytes, no limit is null, times are RFC 3339, and "gpu" is nvidia-smi's
index. Fields and values may be added, but are never removed or changed.

```
{"version": 1, "policy", "warnings": [],
 "gpus":      [{"index", "uuid", "name", "capacity", "current", "booked",
                "used", "utilization"}],
 "users":     [{"name", "uid", "mode", "current", "peak", "max",
                "refusals", "would_refuse", "limits"}],
 "groups":    [{"name", "gid", "current", "max", "refusals", "limits"}],
 "jobs":      [{"id", "user", "current", "peak", "max", "refusals"}],
 "processes": [{"pid", "user", "gpu", "command", "started", "job",
                "container", "current", "peak", "overhead", "tracked",
                "flags": []}]}
```

- "processes" has a row for each process and GPU. Its "flags" are "over" and
  "stopped".
- "overhead" is the part of "current" that no allocation explains: contexts and
  code. It is null for an untracked process.
- A GPU's "current" is what is charged there. "used" and "utilization", a
  percentage, are NVML's figures for the whole card, or null.
- "max" is the summed limit. "limits" lists each limit in force as {"key",
  "max", "percent", "line"}. Of two entries for one key, the larger holds.
- "refusals" counts those to members, whichever limit refused.
- A user's "peak" and "refusals" count from the daemon's start. The peak of one
  process is exact. That of a user or job is never too low, and can be too high
  if its processes peak at different moments without asking the daemon.
- "mode" is "enforce", or "off" for another user under a personal daemon.
- "booked" and "would_refuse" are 0, and "container" is null.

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

*GPUQUOTA_DEBUG*
	If 1, the shim tells which hooks it hands out and which daemon it joins.

# EXIT STATUS

0 for success, 1 for a failure, 2 for wrong usage. *run* has its command's
status, or 128 plus its signal; 125 if *run* itself fails, 126 if the command
cannot be run and 127 if it is not found.

# EXAMPLES

```
gpuquota run --mem 8G -- torchrun --nproc-per-node 2 train.py
gpuquota status --json | jq '.users[] | {name, current, max}'
```

# BUGS

The shim is no security boundary. A program that is started without the preload,
and a library opened with RTLD_DEEPBIND or *dlmopen*(3), are charged what NVML
shows and are never refused.

Its hooks call the driver directly, so a later preload that wraps the same
functions is bypassed. Put such a library first if it must see them.

A weak reference to a hooked function is not null when there is no driver.
Calling it returns CUDA_ERROR_NO_DEVICE.

# SEE ALSO

*gpuquota.ini*(5), *gpuquotad*(8)
