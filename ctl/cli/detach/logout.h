/* SPDX-License-Identifier: MIT */
/*
 * Outliving a login under systemd. With KillUserProcesses=yes, logind ends all that a session has
 * started, whatever its session id. The way out is a scope of the user's own service manager, such
 * as "systemd-run --user --scope" makes. That manager stops at the user's last logout, unless the
 * user *lingers*; whether they may is for the admin to say, so we never turn it on.
 */
#pragma once

/*
 * Moves this process to a scope of its own, if it would otherwise end with its session or with a
 * unit of the user's. Prints a warning if a logout will end it even so. It never leaves a Slurm
 * job, a container or a system service.
 */
void logout_survive(void);
