/* SPDX-License-Identifier: MIT */
/* How the driver reads CUDA_VISIBLE_DEVICES. These probes only count GPUs, and make no context. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/conformance/probe.h"

#define VARIABLE "CUDA_VISIBLE_DEVICES"
#define PREFIX_LENGTH 8

static const char *label;

static void say_count(void)
{
	int count = 0;
	CUresult res = CU(cuInit, 0) ?: CU(cuDeviceGetCount, &count);

	if (res)
		say("'%s' error %d", label, res);
	else
		say("'%s' %d", label, count);
}

static void try_value(const char *shown, const char *value)
{
	label = shown;
	setenv(VARIABLE, value, 1);
	apart(say_count);
}

static void numbers(void)
{
	/* The last two are how a provisional list spells its numbers. */
	static const char *const values[] = { "",   "0",   " 0", "0 ", "0,", "0,0",
					      "0x", "0,x", "-1", "00", "+0" };

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		try_value(values[i], values[i]);
}

static void try_around(const char *before, const char *digits, const char *after, const char *shown)
{
	char value[128];

	snprintf(value, sizeof(value), "%s%s%s", before, digits, after);
	try_value(shown, value);
}

static void uuids(void)
{
	char *digits = strdupa(card_uuid + strlen("GPU-"));

	try_around("GPU-", digits, "", "GPU-uuid");
	try_around(" GPU-", digits, "", " GPU-uuid");
	try_around("gpu-", digits, "", "gpu-uuid");
	try_around("MIG-", digits, "", "MIG-uuid");
	try_around("GPU-", digits, ",0", "GPU-uuid,0");
	try_around("0,GPU-", digits, "", "0,GPU-uuid");
	try_around("GPU-", strndupa(digits, PREFIX_LENGTH), "", "GPU-prefix");
	for (char *digit = digits; *digit; digit++)
		*digit = (char)toupper(*digit);
	try_around("GPU-", digits, "", "GPU-UUID");
}

static void emptied_after_init(void)
{
	MUST(cuInit, 0);
	setenv(VARIABLE, "", 1);
	label = "emptied after cuInit";
	say_count();
}

static void restored_after_failure(void)
{
	setenv(VARIABLE, "", 1);
	CU(cuInit, 0);
	setenv(VARIABLE, "0", 1);
	label = "set after a cuInit that found none";
	say_count();
}

static void moment(void)
{
	setenv(VARIABLE, "0", 1);
	apart(emptied_after_init);
	apart(restored_after_failure);
	try_value("emptied between loading and cuInit", "");
}

const struct probe visibility_probes[] = {
	{ "GPUs seen with numbers in " VARIABLE, numbers },
	{ "GPUs seen with a UUID in " VARIABLE, uuids },
	{ "GPUs seen when " VARIABLE " changes", moment },
	{ 0 },
};
