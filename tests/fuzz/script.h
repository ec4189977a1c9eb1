/* SPDX-License-Identifier: MIT */
/*
 * An input as a series of steps, parted by a line break and '>'. A step is a digit for the task, a
 * letter, and an argument. The letters below do what a sound client or the machine would, to bring
 * the daemon into a state worth disturbing. Any other is the target's own.
 *
 *   j       join, with both GPUs            c       hang up
 *   aMIB    ask for memory                  d       die
 *   uMIB    be listed by NVML               tMS     let time pass
 *   rMIB    run the next task as a job      pN      load policy number N
 *   {...    send a control request          n       NVML fails, or is back
 *   R       restart the daemon
 *
 * An odd number of MiB means GPU 1.
 */
#pragma once

#include "tests/fuzz/rig.h"

struct step {
	unsigned int task;
	char letter;
	const uint8_t *argument; /* not terminated */
	size_t len;
};

/* Has the daemon put all that it knows into JSON. */
#define SCRIPT_LOOK "0{\"verb\":\"top\"}"

/* @own may be NULL. */
void script_follow(const uint8_t *data, size_t size, void (*own)(const struct step *step));
void script_follow_text(const char *script);
