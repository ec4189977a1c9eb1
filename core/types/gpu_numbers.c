/* SPDX-License-Identifier: MIT */
#include "core/types/gpu_numbers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MEMORY_WORD "memory "

static const struct gq_uuid no_card;

static bool is_card(const struct gq_uuid *uuid)
{
	return !gq_uuid_equal(uuid, &no_card);
}

void gq_numbers_see(struct gq_gpu_numbers *numbers, const struct gq_inventory *inventory)
{
	for (unsigned int i = 0; inventory->count && i < GQ_GPUS_MAX; i++) {
		if (i >= inventory->count)
			numbers->seen[i] = no_card;
		else if (is_card(&inventory->uuids[i]))
			numbers->seen[i] = inventory->uuids[i];
		if (!is_card(&numbers->confirmed[i]))
			numbers->confirmed[i] = numbers->seen[i];
	}
}

gq_gpu_mask gq_numbers_moved(const struct gq_gpu_numbers *numbers)
{
	gq_gpu_mask moved = 0;

	for (int i = 0; i < GQ_GPUS_MAX; i++)
		if (!gq_uuid_equal(&numbers->confirmed[i], &numbers->seen[i]))
			moved |= gq_gpu_bit(i);
	return moved;
}

void gq_numbers_confirm(struct gq_gpu_numbers *numbers, gq_gpu_mask mask)
{
	gq_for_each_gpu(i, mask)
		numbers->confirmed[i] = numbers->seen[i];
}

static const char *card_format(const struct gq_uuid *uuid, char buf[GQ_UUID_TEXT_SIZE],
			       const char *none)
{
	return is_card(uuid) ? gq_uuid_format(uuid, buf) : none;
}

void gq_numbers_describe(const struct gq_gpu_numbers *numbers, int number, struct gq_text *text)
{
	const struct gq_uuid *was = &numbers->confirmed[number];
	char buf[GQ_UUID_TEXT_SIZE];
	int now = 0;

	while (now < GQ_GPUS_MAX && !gq_uuid_equal(&numbers->seen[now], was))
		now++;
	gq_text_add(text, "GPU %d was %s ", number, gq_uuid_format(was, buf));
	if (now < GQ_GPUS_MAX)
		gq_text_add(text, "(now GPU %d)", now);
	else
		gq_text_add(text, "(now missing)");
	gq_text_add(text, " and is %s", card_format(&numbers->seen[number], buf, "no card"));
}

void gq_numbers_print(const struct gq_gpu_numbers *numbers, struct gq_text *text)
{
	char was[GQ_UUID_TEXT_SIZE], is[GQ_UUID_TEXT_SIZE];

	gq_text_add(text, GQ_NUMBERS_HEAD);
	for (int i = 0; i < GQ_GPUS_MAX; i++)
		if (is_card(&numbers->confirmed[i]))
			gq_text_add(text, "%d %s %s\n", i,
				    gq_uuid_format(&numbers->confirmed[i], was),
				    card_format(&numbers->seen[i], is, "-"));
	if (numbers->memory)
		gq_text_add(text, MEMORY_WORD "%" PRIu64 "\n", numbers->memory);
}

static bool memory_parse(const char *digits, struct gq_gpu_numbers *numbers)
{
	char *rest;

	numbers->memory = strtoull(digits, &rest, 10);
	return numbers->memory <= INT64_MAX && !strcmp(rest, "\n");
}

/* Reads the line at *@str, and moves on to the next. Returns whether the line is sound. */
static bool line_parse(const char **str, struct gq_gpu_numbers *numbers)
{
	char was[GQ_UUID_TEXT_SIZE], is[GQ_UUID_TEXT_SIZE], *rest;
	unsigned long number = strtoul(*str, &rest, 10);
	int len = 0;

	if (rest == *str || number >= GQ_GPUS_MAX ||
	    sscanf(rest, " %40s %40s%n", was, is, &len) != 2 || rest[len] != '\n')
		return false;
	*str = rest + len + 1;
	return !gq_uuid_parse(was, &numbers->confirmed[number]) &&
	       (!strcmp(is, "-") || !gq_uuid_parse(is, &numbers->seen[number]));
}

int gq_numbers_parse(const char *str, struct gq_gpu_numbers *numbers)
{
	bool sound = !strncmp(str, GQ_NUMBERS_HEAD, strlen(GQ_NUMBERS_HEAD));

	memset(numbers, 0, sizeof(*numbers));
	if (sound)
		str += strlen(GQ_NUMBERS_HEAD);
	while (sound && *str && strncmp(str, MEMORY_WORD, strlen(MEMORY_WORD)) != 0)
		sound = line_parse(&str, numbers);
	if (sound && *str)
		sound = memory_parse(str + strlen(MEMORY_WORD), numbers);
	if (sound)
		return 0;
	memset(numbers, 0, sizeof(*numbers));
	return -EINVAL;
}
