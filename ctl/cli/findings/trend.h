/* SPDX-License-Identifier: MIT */
/*
 * Findings from how the process's memory developed: it kept growing, or it jumped.
 *
 * PyTorch's cache serves every step that needs no more than an earlier one, so a healthy run asks
 * the driver for nothing after its first steps. A leak raises the peak of each step. That peak lies
 * at the start of the backward pass, so a leaking run asks again and again, mostly from there. Each
 * such request makes a stair in the trace; see struct gq_stairs. A validation with gradients on
 * asks only once, after a long silence, and has no backward pass.
 */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Adds "growth" if the memory climbed as it does with a leak. Returns whether it did. */
bool trend_find_growth(struct diagnosis *diag);

/* Adds "spike" if the memory was steady and then jumped. Returns whether it did. */
bool trend_find_spike(struct diagnosis *diag);
