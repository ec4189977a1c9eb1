/* SPDX-License-Identifier: MIT */
/*
 * The small parsers. Each line of an input is tried as every kind of value, and what is accepted
 * must read back the same once printed. The whole input is also tried as each of the system
 * files that we read.
 */
#include <inttypes.h>
#include <time.h>

#include "core/os/task_origin.h"
#include "core/types/gpuset.h"
#include "core/types/jobid.h"
#include "core/users/subuid.h"
#include "core/util/date.h"
#include "core/util/units.h"
#include "tests/fuzz/fuzz.h"

static void size_check(const char *text)
{
	struct gq_error error = { "" };
	struct gq_size size, again;

	if (!succeeded(gq_size_parse(text, &size, &error), &error))
		return;
	must(!size.bytes || !size.ppm);
	must(size.bytes <= INT64_MAX || size.bytes == GQ_UNLIMITED);
	must(size.bytes || gq_size_bytes(size, INT64_MAX) <= INT64_MAX);
	must(!gq_size_parse(gq_size_exact(size).str, &again, &error));
	must(again.bytes == size.bytes && again.ppm == size.ppm);

	/* The rounded form has two digits at the least. */
	if (size.bytes < INT64_MAX / 2) {
		must(!gq_size_parse(gq_size_human(size.bytes).str, &again, &error));
		must(imaxabs((int64_t)(again.bytes - size.bytes)) <= (int64_t)size.bytes / 16);
	}
}

static void time_check(const char *text)
{
	struct gq_error error = { "" };
	int64_t ms, again;

	if (!succeeded(gq_time_parse(text, &ms, &error), &error))
		return;
	must(ms >= 0);
	must(!gq_time_parse(gq_time_exact(ms).str, &again, &error) && again == ms);
}

static void date_check(const char *text)
{
	struct gq_error error = { "" };
	struct gq_date date, again;

	if (!succeeded(gq_date_parse(text, &date, &error), &error))
		return;
	must(!gq_date_parse(date.text, &again, &error));
	must(again.at == date.at && !strcmp(again.text, date.text));

	/* From 1970 to 9000, the year has four digits in any zone. */
	if (date.at >= 0 && date.at < INT64_C(221845392000)) {
		must(!gq_date_parse(gq_date_at(date.at).text, &again, &error) &&
		     again.at == date.at);
		must(!gq_date_parse(gq_date_utc(date.at).text, &again, &error) &&
		     again.at == date.at);
	}
}

static void gpus_check(const char *list)
{
	char printed[GQ_SET_TEXT_SIZE];
	struct gq_text text = gq_text_on(printed, sizeof(printed));
	struct gq_error error = { "" };
	struct gq_gpu_set set, again;

	if (!succeeded(gq_gpu_set_parse(list, &set, &error), &error))
		return;
	gq_gpu_set_print(&set, &text);
	must(text.len <= strlen(list)); /* a header is normalised in place */
	must(!gq_gpu_set_parse(printed, &again, &error));
	must(again.all == set.all && again.open == set.open && again.indices == set.indices);
	must(again.uuid_count == set.uuid_count);
	must(!memcmp(again.uuids, set.uuids, set.uuid_count * sizeof(set.uuids[0])));
}

static void ids_check(const char *text)
{
	uint64_t job = gq_job_id_parse(text);
	char printed[GQ_UUID_TEXT_SIZE];
	struct gq_uuid uuid;

	must(!job || gq_job_id_parse(gq_job_name(job).str) == job);
	must(gq_uuid_parse(text, &uuid) || !strcmp(gq_uuid_format(&uuid, printed), text));
	must(!gq_token_parse(text) || strlen(text) == 16);
}

static void origin_check(const uint8_t *data, size_t size)
{
	char *cgroups = copy_of(data, size), *mounts = copy_of(data, size);
	struct gq_origin origin;

	gq_origin_parse(cgroups, mounts, &origin);
	must(strnlen(origin.container, GQ_CONTAINER_SIZE) < GQ_CONTAINER_SIZE);
	must(is_harmless(origin.container));
	must(!*origin.sluid || (!origin.slurm && gq_begins_with_sluid(origin.sluid)));
	must(!origin.slurm || memmem(data, size, "/job_", strlen("/job_")));
	free(mounts);
	free(cgroups);
}

static void subuid_check(const uint8_t *data, size_t size)
{
	char *text = copy_of(data, size), *rest = text;
	const char *owner;

	while ((owner = gq_subuid_next_owner(&rest, 100005)))
		must(*owner && *owner != '#' && !strpbrk(owner, ":\r\n"));
	free(text);
}

/* Sets a time zone that has summer time and needs no zone file. */
__attribute__((constructor)) static void zone_choose(void)
{
	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
	tzset();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = copy_of(data, size), *rest = text;
	const char *line;

	while ((line = strsep(&rest, "\n"))) {
		char *value = copy_of(line, strlen(line));

		size_check(value);
		time_check(value);
		date_check(value);
		gpus_check(value);
		ids_check(value);
		free(value);
	}
	must(is_harmless(gq_text_clean(text)));
	free(text);
	origin_check(data, size);
	subuid_check(data, size);
	return 0;
}
