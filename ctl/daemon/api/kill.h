/* SPDX-License-Identifier: MIT */
/* The request by which "gpuquota kill" says what it is about to end. */
#pragma once

#include "ctl/daemon/api/call.h"

/*
 * Tells the targets who is ending them, and records that. A target that the caller may not signal
 * is passed over, unless the caller is an admin and asks us to end it. The request has:
 *
 *   "targets"    a list of {"job"} and of {"pid", "start_ticks"}; one that has "end" asks for that
 *   "reason"     the caller's own words, or null
 *   "sudo_user"  the name that sudo gave the caller, or null
 *   "wait"       reply only once the targets have printed their notices
 *
 * The reply has "ending", the values of "end" of those targets that we are ending.
 */
json_t *verb_kill(struct call *call);
