/* SPDX-License-Identifier: MIT */
/*
 * Tells a *CUDA program* from a *monitor*, such as nvidia-smi. A CUDA program has itself loaded
 * libcuda or a CUDA runtime, whether or not it has called them yet. It is not enough that libcuda
 * is there, because NVML loads it in monitors too.
 */
#pragma once

#include <stdbool.h>

/*
 * Notes that the code at @caller opens libcuda, or looks one of its functions up. That makes this a
 * CUDA program, unless the code is the driver's own.
 */
void gq_cuda_program_note(void *caller);

/* Once this has returned true, it always does. No lock of ours may be held. */
bool gq_is_cuda_program(void);
