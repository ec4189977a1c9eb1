/* SPDX-License-Identifier: MIT */
/* The file that says which card has which number. */
#include "tests/unit/unit.h"

#include <errno.h>

#include "core/types/gpu_numbers.h"

#define CARD "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"

static void test_the_largest_file_reads_back(void **state)
{
	struct gq_text text = GQ_TEXT(GQ_NUMBERS_TEXT_SIZE);
	struct gq_inventory inventory = { .count = GQ_GPUS_MAX };
	struct gq_gpu_numbers numbers = { 0 }, read;

	for (int round = 1; round <= 2; round++) {
		for (int i = 0; i < GQ_GPUS_MAX; i++)
			inventory.uuids[i] = (struct gq_uuid){ { round, i } };
		gq_numbers_see(&numbers, &inventory);
	}
	gq_numbers_print(&numbers, &text);
	assert_int_equal(gq_numbers_parse(text.buf, &read), 0);
	assert_memory_equal(&read, &numbers, sizeof(read));
	assert_int_equal(gq_gpu_mask_count(gq_numbers_moved(&read)), GQ_GPUS_MAX);
}

static void test_a_damaged_file_tells_nothing(void **state)
{
	static const char *const texts[] = {
		"",
		"gpuquota numbers 2\n",
		GQ_NUMBERS_HEAD "1 " CARD " -",
		GQ_NUMBERS_HEAD "1 " CARD "\n",
		GQ_NUMBERS_HEAD "1 - " CARD "\n",
		GQ_NUMBERS_HEAD "memory 12",
		GQ_NUMBERS_HEAD "memory -12\n",
		GQ_NUMBERS_HEAD "128 " CARD " -\n",
		GQ_NUMBERS_HEAD "-1 " CARD " -\n",
		GQ_NUMBERS_HEAD "1 " CARD " -\n" CARD " -\n",
	};
	struct gq_gpu_numbers numbers;

	assert_int_equal(gq_numbers_parse(GQ_NUMBERS_HEAD "1 " CARD " -\n", &numbers), 0);
	assert_true(gq_numbers_moved(&numbers) == gq_gpu_bit(1));
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_int_equal(gq_numbers_parse(texts[i], &numbers), -EINVAL);
		assert_false(gq_numbers_moved(&numbers));
	}
}

UNIT_MAIN(cmocka_unit_test(test_the_largest_file_reads_back),
	  cmocka_unit_test(test_a_damaged_file_tells_nothing))
