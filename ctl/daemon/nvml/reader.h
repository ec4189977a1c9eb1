/* SPDX-License-Identifier: MIT */
/* The code that calls NVML. It runs only in the child process of child.h. */
#pragma once

/* The argument that makes gpuquotad that child. */
#define NVML_READER_OPTION "--sample"

/*
 * The child's main(). Its stdin is a stream socket, on which it answers each byte with one sample,
 * until end of file.
 */
_Noreturn void nvml_reader_main(void);
