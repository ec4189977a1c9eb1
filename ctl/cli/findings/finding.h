/* SPDX-License-Identifier: MIT */
/* Findings, and the list in which the rules of this folder collect them. */
#pragma once

#include "ctl/cli/findings/record.h"

#define FINDING_TEXT_SIZE 640

/* No record gives more than twelve findings. */
#define FINDINGS_MAX 16

/* A finding is one likely reason for a failure, or one thing amiss, with what to do about it. */
struct finding {
	const char *kind; /* as the JSON names it */
	char text[FINDING_TEXT_SIZE];
	char advice[FINDING_TEXT_SIZE];  /* it ends in a colon if there is a command */
	char command[FINDING_TEXT_SIZE]; /* for the user to run, or "" */
};

struct findings {
	struct finding list[FINDINGS_MAX];
	size_t count;
};

/* What every rule gets: the record, figures that follow from it, and the list to add to. */
struct diagnosis {
	const struct record *record;
	struct findings *findings;
	uint64_t own;       /* the part of the limit that the process and its working ranks held */
	uint64_t others;    /* the rest of what was held */
	uint64_t need;      /* @own plus the request; the job may have needed more later */
	uint64_t shortfall; /* by how much the request did not fit */

	/* The finding that a rule is writing, and the three texts that write into it. */
	struct finding draft;
	struct gq_text text, advice, command;
};

/* Starts a new draft. A draft that finding_add() has not taken is dropped. */
void finding_begin(struct diagnosis *diag);

/* Adds a sentence to @text, after a space if needed. */
void finding_sentence_add(struct gq_text *text, const char *fmt, ...) PRINTF(2, 3);

/* Adds a sentence to the draft's text. */
#define finding_say(diag, ...) finding_sentence_add(&(diag)->text, __VA_ARGS__)

/* Adds a sentence to the draft's advice. */
#define finding_advise(diag, ...) finding_sentence_add(&(diag)->advice, __VA_ARGS__)

/* Cleans the draft and adds it to the findings. Returns true, for a rule to return. */
bool finding_add(struct diagnosis *diag, const char *kind);

/* Adds all of @more to @findings. */
void findings_append(struct findings *findings, const struct findings *more);
