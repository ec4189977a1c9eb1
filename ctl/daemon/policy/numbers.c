/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/numbers.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "core/users/unknown_names.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"

#define RETRY_MS 5000

static struct {
	struct gq_gpu_numbers now;
	struct gq_gpu_numbers saved;  /* as the file has them */
	struct gq_gpu_numbers logged; /* as the log has last warned of them */
	int64_t retry_at;
	struct gq_error save_error;
} numbers;

/* The input and result of a write. They belong to its thread while that runs. */
static struct {
	struct gq_gpu_numbers numbers;
	struct gq_error error;
	int ret;
} writing;

static bool numbers_differ_from(const struct gq_gpu_numbers *other)
{
	return memcmp(&numbers.now, other, sizeof(*other)) != 0;
}

void numbers_load(void)
{
	char path[PATH_MAX];
	struct gq_file file = { 0 };

	if (!state_file_find(GQ_STATE_NUMBERS, path))
		return;
	if (gq_file_read(path, GQ_NUMBERS_TEXT_SIZE, &file, NULL) ||
	    gq_numbers_parse(file.data, &numbers.now))
		log_line("%s is damaged or unreadable, so it is not known whether the GPU numbers "
			 "have moved",
			 path);
	free(file.data);
	numbers.saved = numbers.now;
}

json_t *numbers_json(void)
{
	struct gq_text text = GQ_TEXT(GQ_NUMBERS_TEXT_SIZE);

	gq_numbers_print(&numbers.now, &text);
	return json_string(text.buf);
}

static bool writer_prepare(struct worker *worker)
{
	if (!numbers_differ_from(&numbers.saved)) {
		numbers.save_error.text[0] = '\0';
		return false;
	}
	if (gq_now_ms() < numbers.retry_at)
		return false;
	writing.numbers = numbers.now;
	return true;
}

static void writer_run(struct worker *worker)
{
	struct gq_text text = GQ_TEXT(GQ_NUMBERS_TEXT_SIZE);

	gq_numbers_print(&writing.numbers, &text);
	writing.ret = state_file_save(
		GQ_STATE_NUMBERS, &(struct gq_file){ text.buf, text.len, 0644 }, &writing.error);
}

static void writer_done(struct worker *worker, bool ran)
{
	numbers.save_error.text[0] = '\0';
	if (ran && !writing.ret)
		numbers.saved = writing.numbers;
	else
		numbers.retry_at = gq_now_ms() + RETRY_MS;
	if (ran && writing.ret)
		numbers.save_error = writing.error;
}

static struct worker writer = { .prepare = writer_prepare, .run = writer_run, .done = writer_done };

static void warning_log(void *arg, const char *text)
{
	log_line("%s", text);
}

void numbers_see(const struct gq_policy *policy, const struct gq_inventory *inventory)
{
	struct gq_check check = { policy, settings.site.policy, warning_log, NULL, 0 };
	gq_gpu_mask moved;

	if (!*settings.site.policy || !inventory->count)
		return;
	gq_numbers_see(&numbers.now, inventory);
	moved = gq_numbers_moved(&numbers.now);
	if (moved && policy) {
		/* An admin who later writes a number that is unused today means today's card. */
		gq_numbers_confirm(&numbers.now, moved & ~gq_policy_gpu_numbers(policy));
		if (numbers_differ_from(&numbers.logged))
			gq_check_numbers(&check, &numbers.now);
	}
	if (policy)
		numbers.logged = numbers.now;
	worker_request(&writer);
}

uint64_t numbers_memory(void)
{
	return numbers.now.memory;
}

bool numbers_see_memory(uint64_t bytes, bool complete)
{
	if (!*settings.site.policy || bytes == numbers.now.memory ||
	    (bytes < numbers.now.memory && !complete))
		return false;
	/* The next sample or tick writes the file, so that it never has the sum without the cards.
	 */
	numbers.now.memory = bytes;
	return true;
}

void numbers_confirm(const char *who)
{
	gq_gpu_mask moved = gq_numbers_moved(&numbers.now);

	if (!moved)
		return;
	log_line("%s has confirmed the GPUs' new numbers", who);
	gq_numbers_confirm(&numbers.now, moved);
	worker_request(&writer);
}

static void warning_add(void *list, const char *text)
{
	json_array_append_new(list, json_string(text));
}

void numbers_warnings(const struct gq_policy *policy, json_t *list)
{
	struct gq_check check = { policy, settings.site.policy, warning_add, list, 0 };

	if (!policy)
		return;
	gq_check_numbers(&check, &numbers.now);
	if (*numbers.save_error.text && gq_policy_gpu_numbers(policy))
		json_array_append_new(list,
				      json_sprintf("cannot note which card has which number: %s",
						   numbers.save_error.text));
}

bool numbers_are_pending(void)
{
	return writer.running;
}

void numbers_tick(void)
{
	worker_request(&writer);
}
