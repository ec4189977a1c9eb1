/* SPDX-License-Identifier: MIT */
/* SHA-256 as in FIPS 180-4, only to recognise names that another program has cut. */
#pragma once

#include <stdint.h>

/* Returns the first 32 bits of the digest of @text, which is shorter than 512 MiB. */
uint32_t gq_sha256_start(const char *text);
