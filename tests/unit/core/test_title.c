/* SPDX-License-Identifier: MIT */
/* From a command line to a title. */
#include "tests/unit/unit.h"

#include "core/os/title.h"

/* In @line a '|' stands between two arguments. */
static struct gq_title title_of(const char *line, const char *folder, const char *notebook)
{
	size_t len = strlen(line) + 1;
	char *arguments = strdup(line);
	struct gq_title title;

	for (char *bar = arguments; (bar = strchr(bar, '|')); bar++)
		*bar = '\0';
	title = gq_title_make(&(struct gq_title_source){ arguments, len, folder, notebook });
	free(arguments);
	return title;
}

static void test_it_has_the_script_and_no_other_argument(void **state)
{
	static const char *const cases[][2] = {
		{ "python3|finetune.py", "python3 finetune.py" },
		{ "/opt/env/bin/python|-u|-X|dev|a/b/finetune.py|--lr|3", "python finetune.py" },
		{ "python3.13t|-uXdev|-W|ignore|-OO|t.py|base.py", "python3.13t t.py" },
		{ "python|--check-hash-based-pycs|never|t.py", "python t.py" },
		{ "python|--|t.py", "python t.py" },
		{ "python|my run.py|SECRET", "python my run.py" },
		{ "python|-m|pkg.mod|SECRET", "python -m pkg.mod" },
		{ "python|-umpkg.mod|--key|SECRET", "python -m pkg.mod" },
		{ "python|-m|pdb|x/t.py|SECRET", "python -m pdb t.py" },
		{ "python|-c|key = 'SECRET'|x.py", "python -c" },
		{ "python|-uckey = 'SECRET'", "python -c" },
		{ "python|-|SECRET", "python" },
		{ "python|-m", "python" },
		{ "python|-X", "python" },
		{ "python|project/|SECRET", "python project/" },
		{ "python3|/env/bin/torchrun|--nproc-per-node|2|t.py|SECRET",
		  "python3 torchrun t.py" },
		{ "python3|/env/bin/vllm|serve|--api-key|SECRET", "python3 vllm" },
		{ "python3|tool|--x=SECRET.py|key=SECRET.py|https://SECRET/a.py", "python3 tool" },
		{ "julia|--project=.|fit.jl|SECRET", "julia fit.jl" },
		{ "./llama-server|--api-key|SECRET", "llama-server" },
		{ "sh|-c|tool --key SECRET t.py", "sh" },
		{ "julia|-i|kernel.jl|/run/kernel-0b5e1f2e-7c1d-4a3b-9e2f-5d6c7b8a9f01.json",
		  "notebook /a.ipynb" },
		{ "python|t.py|--config|conf/kernel-3x3.json", "python t.py" },
		{ "bench|kernel-with-a-name-as-long-as-one-of-theirs.json", "bench" },
		{ "python-helper|SECRET", "python-helper" },
		{ "/home/a b/solver|SECRET", "solver" },
		{ "", "" },

		/* These have named themselves, and the rest of the old line is blanked. */
		{ "ray::Trainer.step||||", "ray::Trainer.step" },
		{ "gunicorn: worker [app]    ||", "gunicorn: worker [app]" },
		{ "serve --key SECRET||", "serve" },
		{ "serve key=SECRET", "serve" },
		{ "python t.py SECRET|||", "python t.py" },
		{ "t.py SECRET", "t.py" },

		{ "python|-c|from multiprocessing.spawn import spawn_main|--multiprocessing-fork",
		  "" },
		{ "python|-m|joblib.externals.loky.backend.popen_loky_posix", "" },
		{ "python|\033[2J\n\xff\xe6\xb0\xb4.py", "python ?[2J??\xe6\xb0\xb4.py" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(title_of(cases[i][0], "/folder", "/a.ipynb").str, cases[i][1]);
}

static void test_a_kernel_is_named_by_its_notebook_or_its_folder(void **state)
{
	static const char jupyter[] =
		"python3|-Xfrozen_modules=off|-m|ipykernel_launcher|-f|k.json";
	static const char vs_code[] = "/env/bin/python|-m|ipykernel_launcher|--Session.key=SECRET";

	assert_string_equal(title_of(jupyter, "/now", "/w/a.ipynb").str, "notebook /w/a.ipynb");
	assert_string_equal(title_of(jupyter, "/h/w", "w/a.ipynb").str, "notebook /h/w/a.ipynb");
	assert_string_equal(title_of(jupyter, "/", "a.ipynb").str, "notebook /a.ipynb");
	assert_string_equal(title_of(jupyter, "/w", "").str, "notebook /w");
	assert_string_equal(title_of(vs_code, "/w", NULL).str, "notebook /w");
	assert_string_equal(title_of(vs_code, NULL, NULL).str, "notebook");
}

static void test_a_long_path_keeps_its_end(void **state)
{
	struct gq_text folder = GQ_TEXT(4096);
	struct gq_title title;

	for (int i = 0; i < 400; i++)
		gq_text_add(&folder, "/\xe6\xb0\xb4\xe6\xb0\xb4");
	gq_text_add(&folder, "/thesis");
	title = title_of("python|-m|ipykernel", folder.buf, "a.ipynb");
	assert_memory_equal(title.str, "notebook ...", 12);
	assert_null(strchr(title.str, '?'));
	assert_string_equal(strstr(title.str, "/thesis"), "/thesis/a.ipynb");
	assert_in_range(strlen(gq_title_brief(title.str).str), 40, 56);
	assert_contains(gq_title_brief(title.str).str, "/thesis/a.ipynb");
}

static void test_any_command_line_gives_clean_text(void **state)
{
	static const char *const pieces[] = {
		"python", "|",         "|",
		" ",      "-",         "-m",
		"-c",     "X",         "/",
		".py",    "\xe6",      "\xe6\xb0\xb4",
		"\033",   "ipykernel", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	};
	uint64_t seed = 17;

	for (int round = 0; round < 20000; round++) {
		struct gq_text line = GQ_TEXT(2048);
		struct gq_title title, cleaned;

		gq_text_add(&line, "%s", round % 2 ? "python|" : "");
		for (uint64_t count = random_below(&seed, 60); count; count--)
			gq_text_add(&line, "%s", pieces[random_below(&seed, ARRAY_SIZE(pieces))]);
		cleaned = title = title_of(line.buf, line.buf, round % 3 ? line.buf : NULL);
		assert_string_equal(gq_text_clean(cleaned.str), title.str);
		assert_int_equal(!*gq_title_brief(title.str).str, !*title.str);
	}
}

UNIT_MAIN(cmocka_unit_test(test_it_has_the_script_and_no_other_argument),
	  cmocka_unit_test(test_a_kernel_is_named_by_its_notebook_or_its_folder),
	  cmocka_unit_test(test_a_long_path_keeps_its_end),
	  cmocka_unit_test(test_any_command_line_gives_clean_text))
