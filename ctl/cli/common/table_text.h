/* SPDX-License-Identifier: MIT */
/* The parts of table.c for a caller who has too many rows to hold, and prints each line itself. */
#pragma once

#include "ctl/cli/common/table.h"

/* This stands between two columns. */
#define TABLE_GAP "  "

/* Returns the width of @text on the screen. */
size_t table_text_width(const char *text);

/* Copies @whole, which is wider than @width, to @cell, with a mark in place of its middle. */
void table_text_cut(char cell[CELL_SIZE], const char *whole, size_t width);

/* Prints @text on stdout, with "\xNN" for each byte that cannot be printed. */
void table_text_print(const char *text);
