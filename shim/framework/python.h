/* SPDX-License-Identifier: MIT */
/*
 * Python copies the environment when it starts, and os.environ never reads it again. But PyTorch,
 * vLLM and DeepSpeed look there to count the GPUs, to find cuda:N in NVML and to hand GPUs to
 * their workers. So what the shim has changed at cuInit() is copied there too.
 */
#pragma once

/*
 * If the process runs Python, has its main thread copy the variables that choose the GPUs, and then
 * call @done. That happens before the thread's next line of Python. No lock of ours may be held.
 */
void gq_python_update_environ(void (*done)(void));
