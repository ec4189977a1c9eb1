/* SPDX-License-Identifier: MIT */
/*
 * The sampler decides when NVML is asked. It takes a sample once in each poll period while there is
 * any process or job, and sooner for whoever needs fresh figures. All who wait share one sample.
 * NVML's process lists take a lock that stalls other GPU programs, so there is a rest between
 * samples whatever the demand.
 *
 * With no process and no job, the sampler closes NVML, which lets go of the GPUs.
 */
#pragma once

#include "ctl/daemon/state/sample.h"

/* The longest that a shim's request waits for a sample, unless it has the first context. */
#define SAMPLE_WAIT_MS 300

/* Samples are numbered from this one, which the daemon takes when it starts. */
#define SAMPLE_FIRST 1

int sampler_init(void);

/* Samples at once, even after a failure or a pause. If NVML lacks a GPU, it is opened anew. */
void sampler_restart(void);

/* Closes NVML for a minute, or until sampler_restart(). */
void sampler_pause(void);

/* Asks for a new sample, to begin @gap_ms after the last one ended. Returns its number. */
uint64_t sampler_request(int64_t gap_ms);

/*
 * With @on, delays the next sample because more requests for it are about to come. They would
 * otherwise have to wait out the rest that follows it. Each sample is delayed at most once, and for
 * no longer than such a rest.
 */
void sampler_hold(bool on);

/* Whether sample @sample_number has yet to end, and will end soon enough to wait for. */
bool sampler_is_coming(uint64_t sample_number);

/* Whether the first sample has yet to end, however long it takes. */
bool sampler_is_starting(void);

/* Whether a sample has missed its deadline, and NVML has not answered since. */
bool sampler_has_hung(void);

int64_t sampler_period_ms(void);

/* Returns the time since the last sample ended. */
int64_t sampler_age_ms(void);

/* Whether no sample is being taken, and none has been asked for. */
bool sampler_is_resting(void);

/* Returns why the last sample has failed, or NULL. */
const char *sampler_failure(void);

/* Returns why nothing is being measured, or NULL. */
const char *sampler_warning(void);

/* Gives up on a sample that hangs, and closes NVML if no sample is due soon. */
void sampler_tick(void);
