/* SPDX-License-Identifier: MIT */
#pragma once

#include "core/site.h"

/* Sets the caller's pin in our own environment. A choice that is there already is only narrowed. */
int env_apply_pin(const struct gq_site *site, struct gq_error *error);
