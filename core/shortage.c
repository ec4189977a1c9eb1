/* SPDX-License-Identifier: MIT */
#include "core/shortage.h"

#include <errno.h>

static _Thread_local int latest;

void gq_shortage_forget(void)
{
	latest = 0;
}

bool gq_shortage_note(int error)
{
	if (error != -EMFILE && error != -ENFILE && error != -ENOMEM)
		return false;
	latest = error;
	return true;
}

int gq_shortage(void)
{
	return latest;
}
