/* SPDX-License-Identifier: MIT */
/* Sizes, times, text and UUIDs. */
#include "core/types/uuid.h"
#include "tests/unit/unit.h"

static void test_sizes_as_people_write_them(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes;
		uint32_t ppm;
	} cases[] = {
		{ "512M", 512 * GQ_MIB, 0 },
		{ "1.5G", 1536 * GQ_MIB, 0 },
		{ "8 GiB", 8 * GQ_GIB, 0 },
		{ "8gb", 8 * GQ_GIB, 0 },
		{ "8Gi", 8 * GQ_GIB, 0 },
		{ "4096B", 4096, 0 },
		{ ".5k", 512, 0 },
		{ "2T", 2048 * GQ_GIB, 0 },
		{ "010M", 10 * GQ_MIB, 0 },
		{ "0.1G", 107374182, 0 },
		{ "1.99999999999999999999999999K", 2047, 0 },
		{ "0", 0, 0 },
		{ "0G", 0, 0 },
		{ "max", GQ_UNLIMITED, 0 },
		{ "Unlimited", GQ_UNLIMITED, 0 },
		{ "25%", 0, 250000 },
		{ "12.5 %", 0, 125000 },
		{ "100%", 0, 1000000 },
		{ "9223372036854775807B", INT64_MAX, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_error error;
		struct gq_size size;

		if (gq_size_parse(cases[i].text, &size, &error))
			fail_msg("%s", error.text);
		assert_int_equal(size.bytes, cases[i].bytes);
		assert_int_equal(size.ppm, cases[i].ppm);
	}
}

static void test_a_bad_size_names_its_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "", "empty" },
		{ "12", "no unit" },
		{ "0.5", "no unit" },
		{ "-1G", "negative" },
		{ "1,5G", "comma" },
		{ "8X", "unknown unit" },
		{ "8G 2", "unknown unit" },
		{ "1e3M", "unknown unit" },
		{ "0x10M", "unknown unit" },
		{ "1.G", "unknown unit" },
		{ "G", "not a size" },
		{ "none", "not a size" },
		{ "101%", "100%" },
		{ "1.5B", "whole number" },
		{ "8192P", "too large" },
		{ "18446744073709551616B", "too large" },
		{ "17179869185G", "too large" },
		{ "340282366920938463463374607431768211457G", "too large" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_size size = { .bytes = 7 };
		struct gq_error error;

		assert_true(gq_size_parse(cases[i][0], &size, &error) < 0);
		assert_contains(error.text, cases[i][1]);
		assert_int_equal(size.bytes, 7);
	}
}

static void test_exact_sizes_read_back(void **state)
{
	uint64_t seed = 1;

	for (int i = 0; i < 20000; i++) {
		struct gq_size size = { 0 }, back;
		struct gq_error error;

		if (i % 2)
			size.ppm = random_below(&seed, 1000001);
		else
			size.bytes = random_below(&seed, 5000) << random_below(&seed, 50);
		assert_int_equal(gq_size_parse(gq_size_exact(size).str, &back, &error), 0);
		assert_int_equal(back.bytes, size.bytes);
		assert_int_equal(back.ppm, size.ppm);
	}
}

static void test_sizes_for_people(void **state)
{
	assert_string_equal(gq_size_human(0).str, "0 B");
	assert_string_equal(gq_size_human(1023).str, "1023 B");
	assert_string_equal(gq_size_human(1536 * GQ_KIB).str, "1.5 MiB");
	assert_string_equal(gq_size_human(2 * GQ_MIB).str, "2 MiB");
	assert_string_equal(gq_size_human(768 * GQ_MIB).str, "768 MiB");
	assert_string_equal(gq_size_human(GQ_GIB - 1).str, "1.0 GiB");
	assert_string_equal(gq_size_human(10650 * GQ_MIB).str, "10.4 GiB");
	assert_string_equal(gq_size_human(GQ_UNLIMITED).str, "max");
}

static uint64_t size_read(struct gq_unit_text text)
{
	struct gq_size size;

	assert_int_equal(gq_size_parse(text.str, &size, NULL), 0);
	return size.bytes;
}

static void test_sizes_that_are_compared_keep_their_order(void **state)
{
	uint64_t seed = 6;

	assert_string_equal(gq_size_beside(4 * GQ_GIB + GQ_MIB, 4 * GQ_GIB).str, "4097 MiB");
	assert_string_equal(gq_size_beside(4 * GQ_GIB, 4 * GQ_GIB + GQ_MIB).str, "4096 MiB");
	assert_string_equal(gq_size_beside(4 * GQ_GIB, 4 * GQ_GIB).str, "4.0 GiB");
	assert_string_equal(gq_size_beside(GQ_UNLIMITED, GQ_UNLIMITED - 1).str, "max");
	for (int i = 0; i < 20000; i++) {
		uint64_t less = random_below(&seed, UINT64_C(1) << random_below(&seed, 50));
		uint64_t more = less + 1 + random_below(&seed, UINT64_C(1) << i % 30);
		unsigned int count = 1 + i % 8;
		uint64_t each = (more + count - 1) / count;
		enum gq_precision precision = gq_precision_for_each(0, each, count, less);

		assert_true(size_read(gq_size_beside(less, more)) <
			    size_read(gq_size_beside(more, less)));
		assert_true(size_read(gq_size_at(less, precision)) <
			    count * size_read(gq_size_at(each, precision)));
	}
}

static void test_times_as_people_write_them(void **state)
{
	static const struct {
		const char *text, *exact;
		int64_t ms;
	} cases[] = {
		{ "250ms", "250ms", 250 },
		{ "1.5s", "1500ms", 1500 },
		{ "90 MIN", "90min", 5400000 },
		{ "120min", "2h", 7200000 },
		{ "400d", "400d", 400 * INT64_C(86400000) },
	};
	static const char *const wrong[] = {
		"", "5", "-1s", "1,5s", "1 fortnight", "s", "1e400d", "99999999999999999999d"
	};
	struct gq_error error;
	int64_t ms;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(gq_time_parse(cases[i].text, &ms, &error), 0);
		assert_int_equal(ms, cases[i].ms);
		assert_string_equal(gq_time_exact(ms).str, cases[i].exact);
	}
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		assert_true(gq_time_parse(wrong[i], &ms, &error) < 0);
}

static void test_cleaning_keeps_only_harmless_utf8(void **state)
{
	static const char *const cases[][2] = {
		{ "caf\xc3\xa9 \xf0\x9f\x90\x8d", "caf\xc3\xa9 \xf0\x9f\x90\x8d" },
		{ "a\033[2J\n\x7f\tb", "a?[2J?? b" },
		{ "\xc2\x9b", "?" },                      /* CSI */
		{ "\xe2\x80\xae", "?" },                  /* right-to-left override */
		{ "\xc0\xaf\xed\xa0\x80\xff", "??????" }, /* overlong, surrogate, never valid */
		{ "cut\xe2\x82", "cut??" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char out[32];

		gq_text_copy(out, cases[i][0], sizeof(out));
		assert_string_equal(out, cases[i][1]);
	}
}

static void test_uuids_read_back(void **state)
{
	static const char text[] = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6";
	char out[GQ_UUID_TEXT_SIZE];
	struct gq_uuid uuid;

	assert_int_equal(gq_uuid_parse(text, &uuid), 0);
	assert_int_equal(uuid.bytes[0], 0x89);
	assert_int_equal(uuid.bytes[15], 0xf6);
	assert_string_equal(gq_uuid_format(&uuid, out), text);
	assert_true(gq_uuid_parse("GPU-8932f937", &uuid) < 0);
	assert_true(gq_uuid_parse("GPU-8932f937-d72c-4106-c12f-20bd9faed9f6a", &uuid) < 0);
}

UNIT_MAIN(cmocka_unit_test(test_sizes_as_people_write_them),
	  cmocka_unit_test(test_a_bad_size_names_its_cause),
	  cmocka_unit_test(test_exact_sizes_read_back), cmocka_unit_test(test_sizes_for_people),
	  cmocka_unit_test(test_sizes_that_are_compared_keep_their_order),
	  cmocka_unit_test(test_times_as_people_write_them),
	  cmocka_unit_test(test_cleaning_keeps_only_harmless_utf8),
	  cmocka_unit_test(test_uuids_read_back))
