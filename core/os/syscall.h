/* SPDX-License-Identifier: MIT */
/*
 * The numbers of system calls that the headers of Linux 4.18 lack. They are the same on x86-64 and
 * aarch64. Such a kernel answers ENOSYS, so each caller has another way.
 */
#pragma once

#include <sys/syscall.h>

#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
