/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/finding.h"

void finding_begin(struct diagnosis *diag)
{
	diag->text = gq_text_on(diag->draft.text, FINDING_TEXT_SIZE);
	diag->advice = gq_text_on(diag->draft.advice, FINDING_TEXT_SIZE);
	diag->command = gq_text_on(diag->draft.command, FINDING_TEXT_SIZE);
}

void finding_sentence_add(struct gq_text *text, const char *fmt, ...)
{
	struct gq_text sentence = GQ_TEXT(FINDING_TEXT_SIZE);
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(&sentence, fmt, args);
	va_end(args);
	gq_text_add(text, "%s%s", text->len && sentence.len ? " " : "", sentence.buf);
}

bool finding_add(struct diagnosis *diag, const char *kind)
{
	if (diag->command.len)
		gq_text_add(&diag->advice, ":");
	diag->draft.kind = kind;
	gq_text_clean(diag->draft.text);
	gq_text_clean(diag->draft.advice);
	if (diag->findings->count < FINDINGS_MAX)
		diag->findings->list[diag->findings->count++] = diag->draft;
	return true;
}

void findings_append(struct findings *findings, const struct findings *more)
{
	for (size_t i = 0; i < more->count && findings->count < FINDINGS_MAX; i++)
		findings->list[findings->count++] = more->list[i];
}
