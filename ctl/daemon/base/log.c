/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/base/log.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "core/util/date.h"
#include "ctl/daemon/base/settings.h"

static int journal = -1;

struct log_number log_number(uint64_t value)
{
	struct log_number number;

	gq_format(number.str, sizeof(number.str), "%" PRIu64, value);
	return number;
}

/* We can inherit JOURNAL_STREAM even if our stderr leads elsewhere, so we compare the two. */
void log_init(void)
{
	char stream[48];
	struct stat st;

	if (settings.personal || fstat(STDERR_FILENO, &st))
		return;
	gq_format(stream, sizeof(stream), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	if (!strcmp(gq_getenv("JOURNAL_STREAM") ?: "", stream))
		journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Adds a field, after cleaning @value: a line break in it would start another field. */
static void field_add(struct gq_text *entry, const char *name, const char *value)
{
	char clean[64];

	if (!value)
		return;
	gq_text_copy(clean, value, sizeof(clean));
	gq_text_add(entry, "GPUQUOTA_%s=%s\n", name, clean);
}

/* Speaks the journal's protocol directly, because sd_journal_send() waits for a slow journal. */
static bool journal_send(const struct log_fields *fields, const char *line)
{
	static const struct sockaddr_un address = { AF_UNIX, "/run/systemd/journal/socket" };
	struct gq_text entry = GQ_TEXT(2048);

	gq_text_add(&entry, "MESSAGE=%s\nPRIORITY=%d\nSYSLOG_IDENTIFIER=gpuquotad\n", line,
		    fields->event ? LOG_NOTICE : LOG_INFO);
	field_add(&entry, "EVENT", fields->event);
	field_add(&entry, "USER", fields->user);
	field_add(&entry, "UID", fields->uid);
	field_add(&entry, "PID", fields->pid);
	field_add(&entry, "JOB", fields->job);
	field_add(&entry, "GPU", fields->gpu);
	field_add(&entry, "BYTES", fields->bytes);
	field_add(&entry, "CAUSE", fields->cause);
	field_add(&entry, "SIGNAL", fields->signal);
	field_add(&entry, "BY", fields->by);
	return sendto(journal, entry.buf, entry.len, 0, (const struct sockaddr *)&address,
		      sizeof(address)) > 0;
}

static PRINTF(2, 0) void log_va(const struct log_fields *fields, const char *fmt, va_list args)
{
	struct pollfd log = { .fd = STDERR_FILENO, .events = POLLOUT };
	struct gq_text text = GQ_TEXT(1024);

	/* Whoever starts a personal daemon reads its stderr, and takes any text for a failure. */
	if (settings.personal)
		return;
	gq_text_vadd(&text, fmt, args);
	gq_text_clean(text.buf);
	if ((journal >= 0 && journal_send(fields, text.buf)) || poll(&log, 1, 0) != 1)
		return;
	/* The journal adds the time itself. */
	if (journal >= 0)
		fprintf(stderr, "%s\n", text.buf);
	else
		fprintf(stderr, "%s gpuquotad: %s\n", gq_date_utc(time(NULL)).text, text.buf);
}

void log_line(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	log_va(&(struct log_fields){ 0 }, fmt, args);
	va_end(args);
}

void log_event(const struct log_fields *fields, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	log_va(fields, fmt, args);
	va_end(args);
}
