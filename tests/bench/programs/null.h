/* SPDX-License-Identifier: MIT */
/* The one GPU of the null driver, and what each member of a crowd has on it. */
#pragma once

#define NULL_CAPACITY (80ULL << 30)
#define NULL_UUID_BYTE 1
#define NULL_UUID "GPU-01010101-0101-0101-0101-010101010101"
#define NULL_ALLOCATED (1 << 20)
#define NULL_OVERHEAD (1 << 20)
