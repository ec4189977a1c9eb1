/* SPDX-License-Identifier: MIT */
/* The error codes of CUDA's driver and of NVML, in words for a person. */
#pragma once

#include <stdbool.h>

#define GQ_CUDA_OUT_OF_MEMORY 2
#define GQ_CUDA_DEVICE_UNAVAILABLE 46
#define GQ_CUDA_NO_DEVICE 100
#define GQ_CUDA_INVALID_DEVICE 101

/* What went wrong, NVIDIA's name for it, and after a semicolon what to do next. */
struct gq_code_text {
	char str[256];
};

struct gq_code_text gq_cuda_code_text(int code);

/* A negative @code stands for a function that the library lacks. */
struct gq_code_text gq_nvml_code_text(int code);

/* Whether a context that fails with @code does so because of the program, and not of the GPU. */
bool gq_cuda_code_blames_program(int code);
