/* SPDX-License-Identifier: MIT */
/* Finding, adding and removing our entry in the text of /etc/ld.so.preload. */
#include "tests/unit/cli/cli_unit.h"

#include "ctl/cli/setup/preload_list.h"

#define OLD "/old/libgpuquota.so"
#define NEW "/new/$PLATFORM/libgpuquota.so"

static const struct {
	const char *list, *found, *turned_on, *turned_off;
} cases[] = {
	{ "", "", NEW "\n", "" },
	{ "/a.so", "", "/a.so\n" NEW "\n", "/a.so" },
	{ OLD "\n", OLD, NEW "\n", "" },
	{ "libgpuquota.so", "libgpuquota.so", NEW, "" },
	{ "/a.so\n" OLD "\n/b.so\n", OLD, "/a.so\n" NEW "\n/b.so\n", "/a.so\n/b.so\n" },
	{ OLD " /a.so\n", OLD, NEW " /a.so\n", "/a.so\n" },
	{ "/a.so:" OLD ":/b.so\n", OLD, "/a.so:" NEW ":/b.so\n", "/a.so:/b.so\n" },
	{ "/a.so\t" OLD "\n/b.so\n", OLD, "/a.so\t" NEW "\n/b.so\n", "/a.so\n/b.so\n" },
	{ "/a.so " OLD "#ours\n", OLD, "/a.so " NEW "#ours\n", "/a.so #ours\n" },
	{ OLD "\n/a.so " NEW "\n", OLD, NEW "\n/a.so\n", "/a.so\n" },
	{ "# " OLD, "", "# " OLD "\n" NEW "\n", "# " OLD },
	{ OLD ".1 /mylibgpuquota.so\n", "", OLD ".1 /mylibgpuquota.so\n" NEW "\n",
	  OLD ".1 /mylibgpuquota.so\n" },
};

static struct gq_file file_of(const char *text)
{
	return (struct gq_file){ .data = (char *)text, .len = strlen(text) };
}

static void assert_rewrites(const char *text, const char *entry, const char *expected)
{
	struct gq_file list = file_of(text), result;

	assert_int_equal(preload_list_rewrite(&list, entry, &result), 0);
	assert_string_equal(result.data, expected);
	assert_int_equal(result.len, strlen(expected));
	free(result.data);
}

static void test_our_first_entry_is_found(void **state)
{
	char entry[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_file list = file_of(cases[i].list);

		gq_preload_list_find(&list, entry);
		assert_string_equal(entry, cases[i].found);
	}
}

static void test_turning_on_leaves_one_entry_and_can_be_repeated(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_rewrites(cases[i].list, NEW, cases[i].turned_on);
		assert_rewrites(cases[i].turned_on, NEW, cases[i].turned_on);
	}
}

static void test_turning_off_keeps_all_other_text(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_rewrites(cases[i].list, NULL, cases[i].turned_off);
}

UNIT_MAIN(cmocka_unit_test(test_our_first_entry_is_found),
	  cmocka_unit_test(test_turning_on_leaves_one_entry_and_can_be_repeated),
	  cmocka_unit_test(test_turning_off_keeps_all_other_text))
