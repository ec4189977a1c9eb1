/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why/print.h"

#include <stdio.h>
#include <string.h>

#include "core/types/jobid.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/table.h"
#include "ctl/cli/findings/advice.h"

#define WIDTH 80
#define PLOT_COLUMNS 64
#define PLOT_ROWS 5
#define PLOT_SLOTS_MIN 4
#define HOLDERS_SHOWN 6

/*
 * A record may be old or damaged, so its text is cleaned again, and cut down to ASCII if the locale
 * has no more.
 */
static void text_clean(char *text)
{
	gq_text_clean(text);
	for (char *at = table_has_unicode() ? NULL : text; at && *at; at++)
		if (*at & 0x80)
			*at = '?';
}

/*
 * Returns the length of the next line, of at most @room bytes. It ends at a space, but not between
 * a number and its unit. A word that is too long is cut between two characters.
 */
static size_t line_length(const char *text, size_t room)
{
	size_t len = strlen(text);

	if (len <= room)
		return len;
	for (len = room; len > 1; len--)
		if (text[len] == ' ' && (text[len - 1] < '0' || text[len - 1] > '9'))
			return len;
	for (len = room; (text[len] & 0xc0) == 0x80; len--)
		continue;
	return len;
}

/* We count bytes, which is safe because no character has more columns than bytes. */
void print_paragraph(const char *lead, const char *fmt, ...)
{
	struct gq_text text = GQ_TEXT(1024);
	int indent = (int)strlen(lead);
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(&text, fmt, args);
	va_end(args);
	text_clean(text.buf);
	for (const char *at = text.buf; *at; at += strspn(at, " ")) {
		size_t len = line_length(at, WIDTH - indent);

		printf("%-*s%.*s\n", indent, at == text.buf ? lead : "", (int)len, at);
		at += len;
	}
}

static void outcome_print(const struct record *record)
{
	struct gq_text text = GQ_TEXT(96);

	if (!strcmp(record->outcome, "recovered"))
		gq_text_add(&text, "It recovered and went on");
	else if (record->running)
		gq_text_add(&text, "It is still running");
	else if (record->cause && record->ended_after_ms >= 1000)
		gq_text_add(&text, "It exited %s later", AGE(record->ended_after_ms));
	else
		gq_text_add(&text, "It has exited");
	if (record->failures > 1)
		gq_text_add(&text, "; this was the last of %llu failures",
			    (unsigned long long)record->failures);
	print_paragraph("Outcome: ", "%s.", text.buf);
}

/* Whether the failure had nothing to do with anybody's use of memory. */
static bool gpu_was_unusable(const struct record *record)
{
	static const char *const causes[] = { "closed",   "no_context",     "allowed_gpus",
					      "owner",    "user_gpu_count", "job_gpus",
					      "no_policy" };

	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (!strcmp(record->cause, causes[i]))
			return true;
	return false;
}

void print_add_process(struct gq_text *who, const struct record *record)
{
	gq_text_add(who, "pid %d (%s) of %s", record->self.pid, NAME(&record->self),
		    record->self.user);
	if (record->container)
		gq_text_add(who, " in container %.12s", record->container);
	if (record->job && !gq_job_slurm(gq_job_id_parse(record->job)))
		gq_text_add(who, " in job %s", record->job);
	if (record->slurm_job)
		gq_text_add(who, " in Slurm job %u", record->slurm_job);
}

static void heading_print(const struct record *record)
{
	struct gq_text who = GQ_TEXT(512);

	print_add_process(&who, record);
	if (record->cause) {
		print_paragraph("", "%s %s at %s.", who.buf,
				gpu_was_unusable(record) ? "could not use a GPU" :
							   "ran out of GPU memory",
				date_for_people(record->time).text);
		print_paragraph("Cause:   ", "%s", record->message);
	} else if (!record->trace.count) {
		print_paragraph("", "%s has no out-of-memory failure on record.", who.buf);
	} else {
		print_paragraph("", "%s has no out-of-memory failure on record. Its peak was %s.",
				who.buf, SIZE(record->peak));
	}
	outcome_print(record);
}

static void line_print(const char *size, const char *what)
{
	char lead[48];

	gq_format(lead, sizeof(lead), "%12s  ", size);
	print_paragraph(lead, "%s", what);
}

static void part_print(uint64_t bytes, const char *what)
{
	line_print(SIZE(bytes), what);
}

static void holder_print(const struct record_holder *holder)
{
	struct gq_text text = GQ_TEXT(320);

	gq_text_add(&text, "pid %d (%s) of %s", holder->pid, NAME(holder), holder->user);
	if (holder->dead)
		gq_text_add(&text, ", dead");
	else if (holder->stopped_ms)
		gq_text_add(&text, ", stopped");
	else if (holder->idle_ms)
		gq_text_add(&text, ", idle for %s", AGE(holder->idle_ms));
	gq_text_add(&text, "%s%s", holder->orphan ? ", orphan" : "",
		    holder->stray_context ? ", stray context" : "");
	part_print(holder->bytes, text.buf);
}

static void holders_print(const struct record *record)
{
	uint64_t rest = record->limit.unlisted;
	uint64_t left = sub_floor(record->limit.max, record->limit.used);

	if (record->limit.is_capacity)
		printf("\nWho held GPU %d (%s):\n", record->gpu, SIZE(record->limit.max));
	else
		printf("\nWho held the limit of %s:\n", SIZE(record->limit.max));
	part_print(record->self.bytes, "this process");
	for (size_t i = 0; i < record->holder_count; i++) {
		if (i < HOLDERS_SHOWN)
			holder_print(&record->holders[i]);
		else
			rest += record->holders[i].bytes;
	}
	if (rest)
		part_print(rest, "other processes");
	if (record->limit.booked)
		part_print(record->limit.booked, "booked by jobs, and not yet used");
	if (record->limit.unseen)
		part_print(record->limit.unseen, "programs that gpuquota cannot see");
	line_print(gq_size_at(left, gq_precision_for(0, record->requested, left)).str, "free");
}

/*
 * Returns the height in eighths of a row. A column shows the peak of its span of time, so that even
 * a brief peak is seen.
 */
static uint64_t column_height(const struct record *record, size_t column)
{
	size_t count = record->trace.count, first = column * count / PLOT_COLUMNS;
	size_t end = max_u64((column + 1) * count / PLOT_COLUMNS, first + 1);
	uint64_t peak = gq_trace_range(&record->trace, first, end).peak;

	return (peak * PLOT_ROWS * 8 + record->peak - 1) / record->peak;
}

static void plot_print(const struct record *record)
{
	static const char *const blocks[][9] = {
		{ " ", ".", ".", ".", ":", ":", ":", "#", "#" },
		{ " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
	};
	const struct gq_trace *trace = &record->trace;
	bool unicode = table_has_unicode();

	printf("\nIts memory over %s%s:\n", AGE(trace->step_ms * (int64_t)trace->count),
	       record->cause ? ", up to the failure" : "");
	for (uint64_t row = PLOT_ROWS; row--;) {
		const char *label = row ? "" : "0";

		printf("%12s %s", row == PLOT_ROWS - 1 ? SIZE(record->peak) : label,
		       unicode ? "│" : "|");
		for (size_t column = 0; column < PLOT_COLUMNS; column++) {
			uint64_t eighths = sub_floor(column_height(record, column), row * 8);

			fputs(blocks[unicode][min_u64(eighths, 8)], stdout);
		}
		putchar('\n');
	}
}

/* A command gets a line of its own, so that it can be copied. */
void print_finding(const struct finding *finding)
{
	putchar('\n');
	print_paragraph("* ", "%s", finding->text);
	print_paragraph("  Next: ", "%s", finding->advice);
	if (*finding->command)
		printf("          %s\n", finding->command);
}

static void notes_print(const struct record *record)
{
	struct notes notes;

	advice_notes(record, &notes);
	for (size_t i = 0; i < notes.count; i++) {
		putchar('\n');
		print_paragraph("Note: ", "%s", notes.list[i]);
	}
}

void print_record(const struct record *record, const struct findings *findings)
{
	heading_print(record);
	if (record->has_limit)
		holders_print(record);
	if (record->trace.count >= PLOT_SLOTS_MIN && record->peak)
		plot_print(record);
	for (size_t i = 0; i < findings->count; i++)
		print_finding(&findings->list[i]);
	if (!record->cause && !findings->count && !record_has_pool(record) &&
	    !record->job_went_wrong)
		puts("\nNothing in its use of memory looks wrong.");
	notes_print(record);
}

void print_shown_gpus(size_t shown, size_t all)
{
	putchar('\n');
	print_paragraph(
		"Note: ",
		"Your programs are shown %zu of the %zu GPUs, numbered from cuda:0, so a script that says cuda:%zu finds no such device. Write cuda:0 in it. To choose the card yourself, start it with CUDA_VISIBLE_DEVICES set to that card's number in nvidia-smi; it is then cuda:0.",
		shown, all, all - 1);
}

void print_latest_record(const struct record *record, bool earlier_follows)
{
	print_paragraph(
		"",
		"No out-of-memory failure is on record for your latest program, pid %d (%s), which %s under gpuquota. Its peak was %s.",
		record->self.pid, NAME(&record->self), record->running ? "runs" : "ran",
		SIZE(record->peak));
	notes_print(record);
	if (earlier_follows)
		puts("\nThe latest failure on record is an earlier program's:\n");
}
