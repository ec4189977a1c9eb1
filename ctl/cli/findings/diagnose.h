/* SPDX-License-Identifier: MIT */
/*
 * From a record to its findings: which rules are tried, and in which order their findings stand.
 * The shim sees no tensors, so a cause inside the program is a guess, and is worded as likely.
 */
#pragma once

#include "ctl/cli/findings/finding.h"

/* Fills @findings, the most pressing first. It does no I/O. */
void diagnose(const struct record *record, struct findings *findings);
