/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/nvml/warnings.h"

#include <string.h>

#include "core/protocol/messages.h"
#include "core/types/driver_code.h"
#include "ctl/daemon/base/log.h"

#define WARNINGS_MAX 24

static struct warning_list {
	char texts[WARNINGS_MAX][384];
	size_t count;
} current, next;

static bool warnings_have(const struct warning_list *warnings, const char *text)
{
	for (size_t i = 0; i < warnings->count; i++)
		if (!strcmp(warnings->texts[i], text))
			return true;
	return false;
}

struct gq_error nvml_fault_text(const struct sample_gpu *gpu, int index)
{
	struct gq_code_text cause = gq_nvml_code_text(gpu->fault);
	struct gq_error warning;

	if (sample_gpu_is_lost(gpu))
		gq_error_set(&warning, "NVML cannot reach GPU %d" GQ_MESSAGE_LOST "%s", index,
			     cause.str);
	else
		gq_error_set(&warning, "NVML cannot %s GPU %d, " ONLY_HOOKED " there: %s",
			     gpu->described ? "list the processes on" : "reach", index, cause.str);
	return warning;
}

void nvml_warnings_add(const char *fmt, ...)
{
	struct gq_text text;
	va_list args;

	if (next.count == WARNINGS_MAX)
		return;
	text = gq_text_on(next.texts[next.count], sizeof(next.texts[0]));
	va_start(args, fmt);
	gq_text_vadd(&text, fmt, args);
	va_end(args);
	next.count += !warnings_have(&next, text.buf);
}

void nvml_warnings_publish(void)
{
	for (size_t i = 0; i < next.count; i++)
		if (!warnings_have(&current, next.texts[i]))
			log_line("%s", next.texts[i]);
	current = next;
	next.count = 0;
}

const char *nvml_warnings_at(size_t index)
{
	return index < current.count ? current.texts[index] : NULL;
}
