/* SPDX-License-Identifier: MIT */
/* Reading the command lines of Docker and podman. */
#include "tests/unit/cli/cli_unit.h"

#include <errno.h>

#include "ctl/cli/container/engine.h"

static struct command_line line;
static struct engine engine;

static void parse(const char *text)
{
	struct gq_error error;

	engine_free(&engine);
	if (engine_parse(&engine, command_line_split(&line, text), &error))
		fail_msg("%s: %s", text, error.text);
}

static const char *joined(const struct argv *argv)
{
	static char buf[256];
	struct gq_text text = gq_text_on(buf, sizeof(buf));

	for (size_t i = 0; i < argv->count; i++)
		gq_text_add(&text, "%s%s", i ? " " : "", argv->list[i]);
	return buf;
}

static void test_the_image_is_found_after_any_options(void **state)
{
	static const char *const cases[] = {
		"docker run IMAGE",
		"docker run --rm -it IMAGE python --mem 1G",
		"docker run -dit --name web -p 80:80 IMAGE",
		"docker run -itv /a:/b IMAGE",
		"docker run -v/a:/b -e=A=1 IMAGE",
		"docker run --rm=false --shm-size=1g IMAGE",
		"docker run --name --rm IMAGE",
		"docker run --an-option-of-the-future value IMAGE",
		"docker run --rm -- IMAGE",
		"docker -D -H unix:///x container run --init IMAGE",
		"/usr/bin/podman --root /r run --replace --userns keep-id IMAGE",
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		parse(cases[i]);
		assert_string_equal(engine.image, "IMAGE");
		assert_string_equal(engine.argv[engine.after_run - 1], "run");
		assert_int_equal(engine_action_of(line.argv), ENGINE_RUN);
	}
}

static void test_the_gpus_that_options_name(void **state)
{
	static const struct {
		const char *line, *gpus;
		bool has_gpus;
	} cases[] = {
		{ "docker run IMAGE --gpus all", "", false },
		{ "docker run --gpus all IMAGE", "all", true },
		{ "docker run --gpus=-1 IMAGE", "all", true },
		{ "docker run --gpus 2 IMAGE", "0 1", true },
		{ "docker run --gpus count=3,driver=nvidia IMAGE", "0 1 2", true },
		{ "docker run --gpus all,capabilities=utility IMAGE", "all", true },
		{ "docker run --gpus device=GPU-3a23c669 IMAGE", "GPU-3a23c669", true },
		{ "docker run --gpus \"device=0,2\",driver=nvidia IMAGE", "0 2", true },
		{ "docker run --gpus \"device=1 IMAGE", "1", true },
		{ "docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=1,2 IMAGE", "1 2", true },
		{ "docker run --env NVIDIA_VISIBLE_DEVICES=1 IMAGE", "1", false },
		{ "podman run --device nvidia.com/gpu=0 --device=nvidia.com/gpu=1:0 IMAGE", "0 1:0",
		  true },
		{ "podman run --device /dev/nvidia0 IMAGE", "", true },
		{ "podman run --device /dev/fuse IMAGE", "", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		parse(cases[i].line);
		assert_string_equal(joined(&engine.gpus), cases[i].gpus);
		assert_int_equal(engine.has_gpus, cases[i].has_gpus);
	}
}

static void test_options_that_our_own_calls_need_are_kept(void **state)
{
	parse("docker -H tcp://h run -q --platform linux/arm64 --rm IMAGE");
	assert_string_equal(joined(&engine.server_options), "-H tcp://h");
	assert_string_equal(joined(&engine.image_options), "-q --platform=linux/arm64");

	parse("podman --root /r run --runroot /s --pull=never IMAGE");
	assert_string_equal(joined(&engine.server_options), "--root /r --runroot=/s");
	assert_string_equal(joined(&engine.image_options), "--pull=never");
}

static void test_options_that_set_a_flag(void **state)
{
	static const struct {
		const char *line;
		const bool *flag;
		bool expected;
	} cases[] = {
		{ "podman run --rootfs /srv", &engine.rootfs, true },
		{ "podman run --rootfs=false IMAGE", &engine.rootfs, false },
		{ "docker run --restart on-failure IMAGE", &engine.restarts, true },
		{ "docker run --restart=no IMAGE", &engine.restarts, false },
		{ "docker run -e CUDA_VISIBLE_DEVICES=0 IMAGE", &engine.sets_visible_devices,
		  true },
		{ "docker run -e CUDA_VISIBLE_DEVICES IMAGE", &engine.sets_visible_devices, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		parse(cases[i].line);
		assert_int_equal(*cases[i].flag, cases[i].expected);
	}
}

static void test_wrong_command_lines(void **state)
{
	static const char *const cases[][2] = {
		{ "docker", "only 'docker run' goes through gpuquota" },
		{ "docker --context run ps", "only 'docker run' goes through gpuquota" },
		{ "docker run --rm", "'docker run' needs an image" },
		{ "docker run --name", "'docker run' needs an image" },
		{ "docker --mem 1G run IMAGE", "--mem goes before the word 'docker'" },
		{ "podman run --wait IMAGE", "--wait goes before the word 'podman'" },
	};
	struct gq_error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		engine_free(&engine);
		assert_int_equal(
			engine_parse(&engine, command_line_split(&line, cases[i][0]), &error),
			-EINVAL);
		assert_contains(error.text, cases[i][1]);
	}
}

static void test_what_other_commands_do_and_how_to_ask_about_them(void **state)
{
	static const struct {
		const char *line;
		enum engine_action action;
		const char *query;
	} cases[] = {
		{ "docker", ENGINE_NO_WORK, "" },
		{ "docker container", ENGINE_NO_WORK, "" },
		{ "cargo run", ENGINE_NO_WORK, "" },
		{ "mydocker run x", ENGINE_NO_WORK, "" },
		{ "docker compose logs up", ENGINE_NO_WORK, "" },
		{ "docker exec run", ENGINE_EXEC, "container inspect run" },
		{ "docker exec -ite A=1 -u 5 box python x", ENGINE_EXEC, "container inspect box" },
		{ "podman --root r container start -ai a b", ENGINE_START,
		  "--root r container inspect a b" },
		{ "docker restart -t 5 box", ENGINE_START, "container inspect box" },
		{ "docker -H h compose -p lab up -d", ENGINE_COMPOSE,
		  "-H h compose -p lab config" },
		{ "/usr/bin/docker-compose run x", ENGINE_COMPOSE, "config" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct argv query = { 0 };

		assert_int_equal(
			engine_query_build(command_line_split(&line, cases[i].line), &query),
			cases[i].action);
		assert_string_equal(joined(&query), cases[i].query);
		argv_free(&query);
	}
}

UNIT_MAIN(cmocka_unit_test(test_the_image_is_found_after_any_options),
	  cmocka_unit_test(test_the_gpus_that_options_name),
	  cmocka_unit_test(test_options_that_our_own_calls_need_are_kept),
	  cmocka_unit_test(test_options_that_set_a_flag),
	  cmocka_unit_test(test_wrong_command_lines),
	  cmocka_unit_test(test_what_other_commands_do_and_how_to_ask_about_them))
