/* SPDX-License-Identifier: MIT */
/* The layout of tables, and the cells that are more than a number. */
#include <locale.h>

#include "tests/unit/cli/cli_unit.h"

#include "ctl/cli/common/cells.h"

static const struct column columns[] = {
	{ "PID", "pid", cell_number, RIGHT },
	{ "PEAK", "peak", cell_number, RIGHT | DROPPABLE },
	{ "JOB", "job", cell_text, 0 },
	{ "COMMAND", "command", cell_text, SHRINK },
	{ "GPU", "gpu", cell_number, DROPPABLE },
	{ 0 },
};

#define ROW "{\"pid\": 41725, \"peak\": 7, \"command\": \"abcdefghijklmnop\", \"gpu\": 1}"

/* Lays out a table of one row, and compares both its lines. */
static void assert_table(const char *row_text, size_t room, const char *titles, const char *line)
{
	json_t *rows = json_pack("[o]", json_loads(row_text, 0, NULL));
	struct table_layout layout = table_lay_out(columns, rows, room);
	char buf[TABLE_LINE_SIZE];

	assert_string_equal(table_line(&layout, NULL, buf), titles);
	assert_string_equal(table_line(&layout, json_array_get(rows, 0), buf), line);
	json_decref(rows);
}

static void assert_cell(void (*show)(struct gq_text *, const json_t *, const char *),
			const char *row_text, const char *expected)
{
	json_t *row = json_loads(row_text, 0, NULL);
	char buf[CELL_SIZE];
	struct gq_text cell = gq_text_on(buf, sizeof(buf));

	assert_non_null(row);
	show(&cell, row, "x");
	assert_string_equal(buf, expected);
	json_decref(row);
}

static void test_an_empty_column_is_left_out(void **state)
{
	assert_table(ROW, 34, "  PID  PEAK  COMMAND           GPU",
		     "41725     7  abcdefghijklmnop  1  ");
}

static void test_spare_columns_go_from_the_right_before_any_shrinks(void **state)
{
	assert_table(ROW, 33, "  PID  PEAK  COMMAND         ", "41725     7  abcdefghijklmnop");
	assert_table(ROW, 23, "  PID  COMMAND         ", "41725  abcdefghijklmnop");
}

static void assert_title_cut(const char *title, size_t width, const char *expected)
{
	static const struct column only[] = { { "C", "command", cell_title, SHRINK | TITLE },
					      { 0 } };
	json_t *rows = json_pack("[{ss}]", "title", title);
	struct table_layout layout = table_lay_out(only, rows, width);
	char buf[TABLE_LINE_SIZE];

	table_line(&layout, json_array_get(rows, 0), buf);
	assert_int_equal(strlen(buf), width);
	while (*buf && buf[strlen(buf) - 1] == ' ')
		buf[strlen(buf) - 1] = '\0';
	assert_string_equal(buf, expected);
	json_decref(rows);
}

static void test_a_title_keeps_its_script_or_its_notebook(void **state)
{
	static const char notebook[] = "notebook /home/alice/thesis/a.ipynb";

	assert_title_cut("python3 finetune.py", 19, "python3 finetune.py");
	assert_title_cut("python3 finetune.py", 18, "~finetune.py");
	assert_title_cut("python3 finetune.py", 11, "finetune.py");
	assert_title_cut("python3 finetune.py", 9, "fine~e.py");
	assert_title_cut(notebook, 34, "notebook ~/alice/thesis/a.ipynb");
	assert_title_cut(notebook, 25, "notebook ~/thesis/a.ipynb");
	assert_title_cut(notebook, 18, "~/thesis/a.ipynb");
	assert_title_cut(notebook, 15, "~/a.ipynb");
}

static void test_a_column_that_goes_last_gives_its_room_back(void **state)
{
	static const struct column last[] = { { "PID", "pid", cell_number, RIGHT | DROP_LAST },
					      { "COMMAND", "command", cell_text, SHRINK },
					      { 0 } };
	json_t *rows = json_pack("[o]", json_loads(ROW, 0, NULL));

	assert_int_equal(table_lay_out(last, rows, 16).widths[0], 5);
	assert_int_equal(table_lay_out(last, rows, 15).widths[0], 0);
	assert_int_equal(table_lay_out(last, rows, 15).widths[1], 15);
	json_decref(rows);
}

static void test_a_long_cell_loses_its_middle_down_to_nine(void **state)
{
	assert_table(ROW, 19, "  PID  COMMAND     ", "41725  abcdef~lmnop");
	assert_table(ROW, 1, "  PID  COMMAND  ", "41725  abcd~mnop");
}

static void test_text_is_cut_by_width_and_escaped(void **state)
{
	char buf[64];
	struct gq_text text = gq_text_on(buf, sizeof(buf));

	assert_int_equal(table_text_add(&text, "a\033b\033", 9), 6);
	assert_string_equal(buf, "a\\x1bb");

	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	text = gq_text_on(buf, sizeof(buf));
	assert_int_equal(table_text_add(&text, "日本語", 5), 4);
	setlocale(LC_CTYPE, "C");
	assert_string_equal(buf, "日本");
}

static void test_a_bar_shows_anything_and_is_full_only_at_the_whole(void **state)
{
	assert_cell(cell_memory_bar, "{\"x\": 0, \"capacity\": 1000}", "..........");
	assert_cell(cell_memory_bar, "{\"x\": 1, \"capacity\": 1000}", "#.........");
	assert_cell(cell_memory_bar, "{\"x\": 999, \"capacity\": 1000}", "#########.");
	assert_cell(cell_memory_bar, "{\"x\": 2000, \"capacity\": 1000}", "##########");
	assert_cell(cell_memory_bar, "{\"x\": 200, \"booked\": 300, \"capacity\": 1000}",
		    "##+++.....");
}

static void test_cells_that_read_other_fields(void **state)
{
	assert_cell(cell_limit, "{\"x\": null, \"limits\": []}", "max");
	assert_cell(
		cell_limit,
		"{\"x\": null, \"limits\": [{\"key\": \"user_mem_per_gpu\", \"percent\": 50.0}]}",
		"50%/GPU");
	assert_cell(cell_limit,
		    "{\"x\": null, \"limits\": [{\"key\": \"process_mem\", \"max\": 1073741824}]}",
		    "1.0 GiB/proc");
	assert_cell(cell_use_percent, "{\"x\": 1, \"booked\": 7, \"max\": 4}", "200%");
	assert_cell(cell_refusals, "{\"x\": 0, \"would_refuse\": 3}", "(3)");
	assert_cell(cell_refusals, "{\"x\": 2, \"would_refuse\": 3}", "2 (3)");
	assert_cell(cell_state, "{\"x\": [\"over\"], \"tracked\": false, \"mode\": \"watch\"}",
		    "untracked,watch,over");
	assert_cell(cell_job, "{\"x\": \"5\", \"slurm_job\": 123}", "5 in slurm-123");
	assert_cell(cell_job, "{\"x\": \"slurm-123\", \"slurm_job\": 123}", "slurm-123");
}

UNIT_MAIN(cmocka_unit_test(test_a_title_keeps_its_script_or_its_notebook),
	  cmocka_unit_test(test_a_column_that_goes_last_gives_its_room_back),
	  cmocka_unit_test(test_an_empty_column_is_left_out),
	  cmocka_unit_test(test_spare_columns_go_from_the_right_before_any_shrinks),
	  cmocka_unit_test(test_a_long_cell_loses_its_middle_down_to_nine),
	  cmocka_unit_test(test_text_is_cut_by_width_and_escaped),
	  cmocka_unit_test(test_a_bar_shows_anything_and_is_full_only_at_the_whole),
	  cmocka_unit_test(test_cells_that_read_other_fields))
