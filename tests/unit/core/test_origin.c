/* SPDX-License-Identifier: MIT */
#include "core/os/task_origin.h"
#include "core/types/jobid.h"
#include "tests/unit/unit.h"

#define TIMES_8(text) text text text text text text text text
#define ID TIMES_8("0123abcd")
#define OTHER TIMES_8("99999999")
#define SLUID "sEKNKTV3WPV500"
#define MOUNT(root, point) "31 30 8:1 " root " " point " rw - ext4 /dev/sda1 rw\n"

static struct gq_origin origin_of(const char *cgroups, const char *mounts)
{
	char *first = strdup(cgroups), *second = strdup(mounts);
	struct gq_origin origin;

	gq_origin_parse(first, second, &origin);
	free(second);
	free(first);
	return origin;
}

static void test_cgroups_name_containers_and_slurm_jobs(void **state)
{
	static const struct {
		const char *text, *container;
		uint32_t slurm;
	} cases[] = {
		{ "0::/user.slice/user-1000.slice/session-3.scope\n", "", 0 },
		{ "0::/system.slice/docker.service\n", "", 0 },
		{ "0::/system.slice/docker-" ID ".scope\n", ID, 0 },
		{ "5:cpu:/\n4:memory:/docker/" ID "/docker/" OTHER "\n", ID, 0 },
		{ "0::/machine.slice/libpod-" ID ".scope/container\n", ID, 0 },
		{ "0::/machine.slice/libpod-conmon-" ID ".scope\n", "", 0 },
		{ "0::/kubepods.slice/pod1.slice/cri-containerd-" ID ".scope\n", ID, 0 },
		{ "0::/docker/" ID "0\n", "", 0 },
		{ "0::/lxc.payload.web\033/init.scope\n", "web?", 0 },
		{ "0::/user.slice/user@1000.service/docker-" ID ".scope\n", "", 0 },
		{ "7:freezer:/slurm/uid_1000/job_12/step_0\n0::/slurmd.service\n", "", 12 },
		{ "7:devices:/slurm_n1/uid_0/job_4294967295\n", "", UINT32_MAX },
		{ "0::/system.slice/n1_slurmstepd.scope/job_3/step_batch/user/task_0\n", "", 3 },
		{ "0::/system.slice/slurmstepd.scope/system\n", "", 0 },
		{ "0::/slurm/job_4294967296\n1:a:/slurm/job_-1\n2:b:/slurm/job_1x\n", "", 0 },
		{ "7:freezer:/slurm/uid_1000/job_12/step_0/" ID "\n", "", 12 },
		{ "7:freezer:/slurm/uid_1000/job_12/step_0/lxc.payload.x\n", "", 12 },
		{ "0::/docker/" ID "/slurmstepd.scope/job_3/step_0\n", ID, 3 },
		{ "0::/other/job_3/slurm\n", "", 0 },
		{ "0::/user.slice/user@1000.service/slurmstepd.scope/job_3\n", "", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_origin origin = origin_of(cases[i].text, "");

		assert_string_equal(origin.container, cases[i].container);
		assert_int_equal(origin.slurm, cases[i].slurm);
	}
}

static void test_a_sluid_stands_for_a_job_id(void **state)
{
	static const struct {
		const char *text, *sluid;
		uint32_t slurm;
	} cases[] = {
		{ "0::/system.slice/slurmstepd.scope/" SLUID "/step_0/user/task_0\n", SLUID, 0 },
		{ "0::/system.slice/n1_slurmstepd.scope/" SLUID "\n", SLUID, 0 },
		{ "0::/system.slice/slurmstepd.scope/" SLUID "/step_0/job_3/" ID "\n", SLUID, 0 },
		{ "7:freezer:/slurm/uid_1/job_3/step_0/slurmstepd.scope/" SLUID "\n", "", 3 },
		{ "0::/user.slice/user@1000.service/slurmstepd.scope/" SLUID "\n", "", 0 },
		{ "0::/system.slice/slurmstepd.scope/" SLUID "0/step_0\n", "", 0 },
		{ "0::/system.slice/slurmstepd.scope/system\n", "", 0 },
		{ "0::/system.slice/other.scope/" SLUID "\n", "", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_origin origin = origin_of(cases[i].text, "");

		assert_string_equal(origin.sluid, cases[i].sluid);
		assert_int_equal(origin.slurm, cases[i].slurm);
		assert_string_equal(origin.container, "");
	}
}

static void test_mounts_name_containers_and_marks(void **state)
{
	static const struct {
		const char *text, *container;
		uint64_t token;
	} cases[] = {
		{ MOUNT("/var/lib/docker/containers/" ID "/hostname", "/etc/hostname"), ID, 0 },
		/* The host sees every container's mounts. */
		{ MOUNT("/", "/var/lib/docker/containers/" ID "/mounts/shm"), "", 0 },
		{ MOUNT("/vfs-containers/" OTHER "/userdata/hostname", "/etc/hostname") MOUNT(
			  "/vfs-containers/" ID "/userdata/.containerenv", "/run/.containerenv"),
		  ID, 0 },
		{ MOUNT("/", "/run/gpuquota-job-00000000000000ff"), "", 255 },
		{ MOUNT("/", "/run/gpuquota-job-00000000000000ff/x"), "", 0 },
		{ MOUNT("/", "/merged/run/gpuquota-job-00000000000000ff"), "", 0 },
		{ "31 30\n\n31 30 8:1 /", "", 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct gq_origin origin = origin_of("", cases[i].text);

		assert_string_equal(origin.container, cases[i].container);
		assert_int_equal(origin.token, cases[i].token);
	}
}

static void test_job_ids_read_back(void **state)
{
	static const char *const good[] = { "1", "4294967296", "slurm-1", "slurm-4294967295" };
	static const char *const bad[] = { "",   "0",      "-1",      " 1",
					   "1x", "slurm-", "slurm-0", "slurm-4294967296" };

	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_string_equal(gq_job_name(gq_job_id_parse(good[i])).str, good[i]);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(gq_job_id_parse(bad[i]), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_cgroups_name_containers_and_slurm_jobs),
		cmocka_unit_test(test_a_sluid_stands_for_a_job_id),
		cmocka_unit_test(test_mounts_name_containers_and_marks),
		cmocka_unit_test(test_job_ids_read_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
