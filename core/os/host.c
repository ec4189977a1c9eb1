/* SPDX-License-Identifier: MIT */
#include "core/os/host.h"

#include <sys/utsname.h>

#include "core/util/text.h"

struct gq_host_name gq_host_name(void)
{
	struct utsname system = { 0 };
	struct gq_host_name name;

	uname(&system);
	gq_text_copy(name.str, system.nodename, sizeof(name.str));
	return name;
}
