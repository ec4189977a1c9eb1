/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why/end.h"

#include <signal.h>

#include "ctl/cli/why/print.h"

static bool field_is_true(const json_t *json, const char *key)
{
	return json_is_true(json_object_get(json, key));
}

static void killer_add(struct gq_text *text, const json_t *json)
{
	gq_text_add(text, "%s", field_text(json, "by") ?: "somebody");
	if (field_text(json, "sudo_user"))
		gq_text_add(text, " (%s)", field_text(json, "sudo_user"));
}

static void kill_diagnose(const json_t *json, struct diagnosis *diag)
{
	struct gq_text who = GQ_TEXT(160);

	killer_add(&who, json);
	finding_say(diag, "No rule ended it: %s did, with a command.", who.buf);
	if (field_is(json, "by", field_text(json, "user") ?: ""))
		finding_advise(diag, "Start it again if that was a mistake.");
	else
		finding_advise(diag, "Ask %s before you start it again.",
			       field_text(json, "sudo_user") ?: who.buf);
}

void end_diagnose(const json_t *json, struct findings *findings)
{
	enum gq_result cause = gq_result_parse(field_text(json, "cause"));
	struct diagnosis diag = { .findings = findings };

	findings->count = 0;
	finding_begin(&diag);
	if (cause == GQ_RESULT_RECLAIMED) {
		finding_say(&diag, "It ran on borrowed memory, which gpuquota took back for %s.",
			    field_text(json, "by") ?: "its owner");
		finding_advise(
			&diag,
			"Start it again from its last checkpoint; 'gpuquota run --mem SIZE --wait' queues it. On a borrowed GPU, save checkpoints often, and on SIGTERM.");
	} else if (cause == GQ_RESULT_IDLE) {
		finding_say(&diag, "It kept GPU memory from others and did no work.");
		finding_advise(
			&diag,
			"Start it again when you need it. Any work keeps it alive, and 'gpuquota show' says for how long it may be idle.");
	} else if (cause == GQ_RESULT_UNTRACKED) {
		finding_say(
			&diag,
			"It ran without gpuquota's shim, so it could not be refused memory, and it passed a limit.");
		finding_advise(
			&diag,
			"Start it with 'gpuquota run', or a container with 'gpuquota docker run', within the limits that 'gpuquota show' lists.");
	} else {
		kill_diagnose(json, &diag);
	}
	finding_add(&diag, gq_result_word(cause));
}

static void job_add(struct gq_text *text, const json_t *json)
{
	gq_text_add(text, "job %s", field_text(json, "job") ?: "?");
	if (*(field_text(json, "job_name") ?: ""))
		gq_text_add(text, " (%s)", field_text(json, "job_name"));
}

static void heading_print(const json_t *json, const struct record *record)
{
	struct gq_text text = GQ_TEXT(640);
	bool whole_job = field_is_true(json, "whole_job");

	if (whole_job) {
		job_add(&text, json);
		gq_text_add(&text, " of %s", record->self.user);
	} else {
		print_add_process(&text, record);
	}
	if (whole_job && record->self.pid)
		gq_text_add(&text, ", with pid %d (%s),", record->self.pid, NAME(&record->self));
	if (field_is(json, "cause", gq_result_word(GQ_RESULT_KILLED))) {
		gq_text_add(&text, " was killed by ");
		killer_add(&text, json);
	} else {
		gq_text_add(&text, " was ended by gpuquota");
	}
	print_paragraph("", "%s at %s%s.", text.buf, date_for_people(record->time).text,
			field_is_true(json, "waiting") ? ", while it waited in the queue" : "");
}

void end_print(const json_t *json, const struct record *record)
{
	struct findings findings;

	heading_print(json, record);
	/* The heading has told of a kill, so only the reason that was given for it is left to say.
	 */
	if (*record->message)
		print_paragraph(field_text(json, "rule") ? "Cause:   " : "Reason:  ", "%s",
				record->message);
	if (field_text(json, "rule"))
		print_paragraph("Rule:    ", "%s", field_text(json, "rule"));
	if (record->running)
		print_paragraph("Outcome: ", "It is still running.");
	else if (record->self.bytes)
		print_paragraph("Outcome: ", "It held %s, and has exited.",
				SIZE(record->self.bytes));
	else if (!field_is_true(json, "waiting"))
		print_paragraph("Outcome: ", "It has exited.");
	end_diagnose(json, &findings);
	print_finding(&findings.list[0]);
}

void result_print(const json_t *json, bool has_pool)
{
	const json_t *code = json_object_get(json, "exit_code");
	struct gq_job_end end = { .result = gq_result_parse(field_text(json, "result")),
				  .exit_code =
					  json_is_integer(code) ? json_integer_value(code) : -1,
				  .signal = (int)field_number(json, "signal"),
				  .by = field_text(json, "by") };
	struct gq_text text = GQ_TEXT(400);

	job_add(&text, json);
	gq_text_add(&text, " of %s ", field_text(json, "user") ?: "?");
	gq_job_end_print(&end, &text);
	print_paragraph("", "At %s, %s.", date_for_people(field_text(json, "time") ?: "").text,
			text.buf);
	if (field_text(json, "message"))
		print_paragraph("Cause:   ", "%s", field_text(json, "message"));
	if (end.result == GQ_RESULT_FAILED || end.result == GQ_RESULT_SIGNAL)
		print_paragraph(
			"Cause:   ", "%s %s",
			has_pool ?
				"gpuquota did not end it." :
				"It was not a lack of GPU memory, as far as gpuquota saw, and gpuquota did not end it.",
			end.signal == SIGKILL ?
				"SIGKILL comes from a person or a program, or from the kernel when RAM runs out." :
				"Look in its own output.");
}
