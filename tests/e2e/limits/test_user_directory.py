# SPDX-License-Identifier: MIT
"""Users who come from a directory such as LDAP: aliases, and look-ups that hang or fail."""

import json
import select

import pytest
import wire
from lab import ALICE, BOB, CAROL, NAMELESS, ONE_GIB, G, M, eventually
from nvml_program import cuda_program

DAVE, STUDENT, NAMESAKE = 61500, 61501, 61502
STUDENTS = "[group gpu-students]\nuser_mem = 1G\n"

# This module answers as SSSD does for Active Directory: to any letter case and to NAME@corp, and
# with the name in lower case. It knows dave, who is in the groups gpu-students and huge. Files in
# /run make it fail the daemon: "gone" has no entries, as when SSSD cannot reach its server; "fail"
# gives an error, as when SSSD is stopped; "hang" does not answer, and "hang-NAME" not for one
# entry; "no-groups" leaves out a user's groups, and "hide" a group's members. Other programs than
# the daemon add each entry that they ask for to "asked", if that exists.
NSS_MODULE = """
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>
static char *groups[] = { "gpu-students", "huge" };
/* Each entry is a copy in the caller's buffer, as NSS demands. */
static char *put(char **buf, const char *text) {
    char *copy = *buf;
    *buf = stpcpy(copy, text) + 1;
    return copy;
}
static int is(const char *asked, const char *name) {
    size_t n = strlen(name);
    return !strncasecmp(asked, name, n) && (!asked[n] || !strcasecmp(asked + n, "@corp"));
}
static enum nss_status answer(const char *name, int *e) {
    int daemon = !strcmp(program_invocation_short_name, "gpuquotad");
    int asked = daemon ? -1 : open("/run/asked", O_WRONLY | O_APPEND);
    char hang[64];
    if (asked >= 0)
        dprintf(asked, "%s\\n", name), close(asked);
    sprintf(hang, "/run/hang-%s", name);
    while (daemon && (!access("/run/hang", F_OK) || !access(hang, F_OK)))
        usleep(10000);
    if (daemon && !access("/run/fail", F_OK))
        return *e = EAGAIN, NSS_STATUS_TRYAGAIN;
    return access("/run/gone", F_OK) ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}
enum nss_status _nss_slow_getpwuid_r(uid_t uid, struct passwd *pw, char *buf, size_t n, int *e) {
    char *name = put(&buf, "dave"), *none = put(&buf, "");
    *pw = (struct passwd){ name, none, uid, 61100, none, none, none };
    return uid == 61500 ? answer("dave", e) : NSS_STATUS_NOTFOUND;
}
enum nss_status _nss_slow_getpwnam_r(char *name, struct passwd *pw, char *buf, size_t n, int *e) {
    return _nss_slow_getpwuid_r(is(name, "dave") ? 61500 : 0, pw, buf, n, e);
}
enum nss_status _nss_slow_getgrgid_r(gid_t gid, struct group *gr, char *buf, size_t n, int *e) {
    if (gid != 62000 && gid != 62001)
        return NSS_STATUS_NOTFOUND;
    char **members = memset(buf, 0, 2 * sizeof(char *));
    buf = (char *)(members + 2);
    members[0] = access("/run/hide", F_OK) ? put(&buf, "dave") : NULL;
    char *name = put(&buf, groups[gid - 62000]);
    *gr = (struct group){ name, put(&buf, ""), gid, members };
    return answer(gr->gr_name, e);
}
enum nss_status _nss_slow_getgrnam_r(char *name, struct group *gr, char *buf, size_t n, int *e) {
    gid_t gid = is(name, groups[0]) ? 62000 : is(name, groups[1]) ? 62001 : 0;
    return _nss_slow_getgrgid_r(gid, gr, buf, n, e);
}
enum nss_status _nss_slow_initgroups_dyn(char *name, gid_t skip, long *count, long *size,
                                         gid_t **gids, long limit, int *e) {
    enum nss_status status = is(name, "dave") ? answer("groups", e) : NSS_STATUS_NOTFOUND;
    if (status != NSS_STATUS_SUCCESS || !access("/run/no-groups", F_OK))
        return NSS_STATUS_NOTFOUND;
    *gids = realloc(*gids, (*size += 2) * sizeof(gid_t));
    (*gids)[(*count)++] = 62000;
    (*gids)[(*count)++] = 62001;
    return status;
}
"""


@pytest.fixture
def directory(system, cc):
    cc("libnss_slow.so", NSS_MODULE).rename(system.build / "sim/libnss_slow.so.2")
    (system.build / "sim/libnss_slow.so.2").chmod(0o755)
    (system.etc / "nsswitch.conf").write_text("passwd: files slow\ngroup: files slow\n")
    return system


def add_line(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def is_waiting(actor):
    """Whether the actor's call has no result for longer than the daemon can park a request."""
    return not select.select([actor.process.stdout], [], [], 1.5)[0]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "section", ["group GPU-Students", "group gpu-students@corp", "user Dave", "user DAVE@corp"]
)
def test_a_section_applies_under_any_spelling_that_the_directory_accepts(directory, section):
    directory.write_policy(f"[{section}]\nuser_mem = 1G\n")
    directory.start_daemon()
    assert directory.actor(uid=DAVE).has_room(G)
    assert directory.actor(uid=BOB).info()[1] == 16 * G
    assert f"[{section}]" in directory.tool("show", "dave").stdout
    assert directory.warnings() == ""


def test_owners_aliases_pools_and_pins_take_any_spelling(directory):
    directory.write_policy(
        "[gpu 0]\nowner = @GPU-Students\n[group HUGE]\ngroup_mem = 1G\nallowed_gpus = 0,2\n"
    )
    directory.start_daemon()
    directory.tool("reload")
    assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", uid=DAVE).stdout == "0,2\n"
    dave = directory.holder(600 * M, uid=DAVE)
    assert dave.has_room(424 * M)
    assert [row["name"] for row in directory.status()["groups"]] == ["huge"]
    assert "huge" in directory.tool("set", "-n", "@huge", "group_mem=1M").stdout

    directory.set_policy("[user bob]\nuser_mem = 2G\naliases = Dave@corp\n")
    assert directory.actor(uid=BOB).has_room(1448 * M)


def test_set_edits_the_section_that_exists_or_writes_the_directorys_spelling(directory):
    directory.write_policy("[user Dave]\nuser_mem = 1G\n")
    directory.start_daemon()
    assert directory.tool("set", "dave@corp", "user_mem=2G").stderr == ""
    directory.tool("set", "@GPU-Students", "weight=5")
    group = "[group gpu-students]\nweight = 5\n"
    assert directory.policy.read_text() == "[user Dave]\nuser_mem = 2G\n\n" + group

    add_line(directory.policy, "[user dave]\nuser_mem = 3G")
    assert "also as [user Dave] on line 2" in directory.tool("check", expect=1).stderr
    assert directory.actor(uid=DAVE).has_room(3 * G)
    directory.tool("unset", "DAVE")
    assert directory.policy.read_text().strip() == group.strip()


def test_nvml_waits_for_the_groups_that_decide_the_limit(directory):
    directory.write_policy(STUDENTS)
    (directory.run_dir / "hang-groups").touch()
    directory.start_daemon()
    dave = cuda_program(directory, uid=DAVE)
    dave.send("nvml()")
    assert is_waiting(dave)
    (directory.run_dir / "hang-groups").unlink()
    assert dave.receive() == [G, G]


def test_a_users_groups_are_learnt_without_their_member_lists(directory):
    directory.write_policy(STUDENTS)
    (directory.run_dir / "hang-huge").touch()
    directory.start_daemon()
    dave = directory.actor(uid=DAVE)
    assert dave.has_room(G)
    assert "waiting" not in dave.stderr


@pytest.mark.sanitized
@pytest.mark.parametrize("fault", ["gone", "hang", "fail"])
def test_the_last_answer_holds_over_a_restart_during_an_outage(directory, fault):
    directory.write_policy("[group GPU-Students]\nuser_mem = 1G\n[group vision]\nuser_mem = 1M\n")
    directory.start_daemon()
    dave = directory.holder(600 * M, uid=DAVE)
    directory.tool("reload")
    (directory.run_dir / fault).touch()
    directory.kill_daemon()
    directory.start_daemon()
    assert dave.has_room(424 * M)
    assert directory.row(dave.pid)["user"] == "dave"
    assert "waiting" not in dave.stderr
    (directory.run_dir / fault).unlink()


@pytest.mark.sanitized
@pytest.mark.parametrize("fault", ["gone", "hang", "fail"])
def test_an_alias_stays_one_over_a_restart_during_an_outage(directory, fault):
    directory.write_policy(ONE_GIB)
    directory.start_daemon()
    dave, bob = directory.holder(600 * M, uid=DAVE), directory.holder(300 * M, uid=BOB)
    directory.tool("set", "bob", "aliases=dave")
    (directory.run_dir / fault).touch()
    directory.kill_daemon()
    directory.start_daemon()
    assert dave.has_room(124 * M) and bob.has_room(124 * M)
    (directory.run_dir / fault).unlink()


def test_the_tool_does_not_ask_again_for_names_that_the_daemon_knows(directory):
    directory.write_policy("[user DAVE@corp]\nuser_mem = 1G\n[group Huge]\nweight = 5\n")
    asked = directory.run_dir / "asked"
    asked.touch()
    asked.chmod(0o666)
    assert "[user DAVE@corp]" in directory.tool("show", "dave", uid=BOB).stdout
    assert "huge" in asked.read_text()

    directory.start_daemon()
    directory.tool("reload")
    asked.write_text("")
    directory.tool("show", uid=BOB)
    directory.tool("set", "-n", "default", "user_mem=2G")
    directory.tool("grant", "bob", "user_mem=2G", "--for", "1h")
    assert asked.read_text() == ""
    shown = directory.tool("show", "dave", uid=BOB).stdout
    assert "[user DAVE@corp]" in shown and "[group Huge]" in shown


@pytest.mark.parametrize("fault", ["gone", "hide"])
def test_a_members_pin_is_there_before_their_first_program_after_a_restart(directory, fault):
    directory.write_policy("[group gpu-students]\nallowed_gpus = 2\n")
    directory.start_daemon()
    directory.tool("reload", uid=DAVE)
    (directory.run_dir / fault).touch()
    directory.kill_daemon()
    directory.start_daemon()
    directory.tool("reload")
    assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", uid=DAVE).stdout == "2\n"


def test_a_damaged_file_of_answers_is_passed_over(directory):
    directory.write_policy(STUDENTS)
    directory.start_daemon()
    directory.tool("reload", uid=DAVE)
    directory.kill_daemon()
    (saved,) = (directory.run_dir.parent / "var/lib/gpuquota").glob("*.names")
    saved.write_bytes(b"\xff\nuser\ngroup:gpu-students:x:found:\nlogin:61500:\nlogin:61500:1:2:ro")
    directory.start_daemon()
    assert directory.actor(uid=DAVE).has_room(G)


@pytest.mark.parametrize("fault", ["gone", "no-groups"])
def test_a_gap_at_the_first_look_up_ends_by_itself(directory, fault):
    directory.write_policy(STUDENTS)
    (directory.run_dir / fault).touch()
    directory.start_daemon()
    dave = directory.actor(uid=DAVE)
    assert dave.info()[1] == 16 * G
    assert dave.stderr == ""
    (directory.run_dir / fault).unlink()
    eventually(lambda: dave.info()[1] == G)
    assert directory.warnings() == ""


@pytest.mark.sanitized
@pytest.mark.parametrize("fault", ["hang-dave", "hang-gpu-students", "fail"])
def test_growth_that_the_answer_could_forbid_waits_for_it(directory, fault):
    directory.write_policy(STUDENTS)
    (directory.run_dir / fault).touch()
    directory.start_daemon()
    grower, sizer = directory.holder(100 * M, uid=DAVE), directory.actor(uid=DAVE)
    grower.send("cuMemAlloc_v2", "&", 925 * M)
    sizer.send("cuDeviceTotalMem_v2", "&", 0)
    assert is_waiting(grower) and is_waiting(sizer)
    assert "has not said which groups" in directory.warnings()

    (directory.run_dir / fault).unlink()
    assert grower.receive()[0] == 2
    assert sizer.receive() == [0, G]
    assert "daemon" not in grower.stderr
    assert directory.sim.held() == 100 * M


def test_growth_and_jobs_that_the_answer_allows_are_not_refused_meanwhile(directory):
    directory.write_policy(ONE_GIB + "[group huge]\nuser_mem = 8G\n")
    (directory.run_dir / "hang-dave").touch()
    directory.start_daemon()
    job = directory.spawn(directory.gpuquota, "run", "--mem", "3G", "true", uid=DAVE)
    dave = directory.actor(uid=DAVE)
    dave.send("cuMemAlloc_v2", "&", 3 * G)
    assert is_waiting(dave)
    (row,) = eventually(lambda: json.loads(directory.tool("jobs", "--json").stdout)["jobs"])
    assert "the user directory" in row["waiting_for"]
    (directory.run_dir / "hang-dave").unlink()
    assert dave.receive()[0] == 0
    assert job.wait(60) == 0


@pytest.mark.slow
def test_idle_work_is_not_ended_while_a_group_might_spare_it(directory):
    directory.write_policy("[default]\nidle_kill = 3s\n[group huge]\nidle_kill = never\n")
    (directory.run_dir / "fail").touch()
    directory.start_daemon()
    dave = directory.holder(uid=DAVE)
    eventually(lambda: directory.row(dave.pid)["idle_ms"] > 7000, 90)
    assert dave.process.poll() is None and "will be ended" not in dave.stderr


def test_a_shim_that_cannot_wait_is_answered_by_what_is_known(directory):
    directory.write_policy("[default]\nuser_mem = 2G\n" + STUDENTS)
    (directory.run_dir / "hang").touch()
    directory.start_daemon()
    with directory.connect() as link:
        wire.hello(link)
        assert wire.ask(link, wire.join(directory, G))[0] == wire.OK
        assert wire.ask(link, wire.request(wire.CHARGE, size=G))[0] == wire.OK
        assert wire.ask(link, wire.request(wire.CHARGE, size=1))[0] == wire.REFUSED
        directory.kill_daemon()


@pytest.mark.slow
def test_after_thirty_seconds_the_strictest_group_binds_until_the_answer_comes(directory):
    others = "[group vision]\nuser_mem = 512M\n[user bob]\nuser_mem = 1M\n"
    directory.write_policy(STUDENTS + others)
    (directory.run_dir / "hang").touch()
    directory.start_daemon()
    job = directory.spawn(directory.gpuquota, "run", "--wait", "--mem", "768M", "true", uid=DAVE)
    dave = directory.actor(uid=DAVE)
    assert dave.has_room(512 * M)
    assert "the strictest group's limits apply" in directory.warnings()
    assert job.poll() is None
    (directory.run_dir / "hang").unlink()
    assert job.wait(60) == 0
    eventually(lambda: dave.info()[1] == G)


def test_a_look_up_that_hangs_stalls_no_other_user(directory):
    directory.write_policy(ONE_GIB + "[user dave]\nuser_mem = 3G\n")
    (directory.run_dir / "hang").touch()
    directory.start_daemon()
    dave = directory.holder(G, uid=DAVE)

    directory.tool("set", "bob", "user_mem=2G", "allowed_gpus=1")
    directory.actor(uid=BOB).alloc(2 * G)
    assert directory.sim.held(1) == 2 * G

    (directory.run_dir / "hang").unlink()
    assert dave.info()[1] == 3 * G
    assert "daemon" not in dave.stderr


@pytest.mark.parametrize("uid", [BOB, DAVE])
def test_a_group_that_hangs_and_has_no_pin_holds_up_no_start(directory, uid):
    directory.write_policy(STUDENTS + "[default]\nallowed_gpus = 2\n")
    (directory.run_dir / "hang").touch()
    directory.start_daemon()
    assert directory.holder(100 * M, uid=uid).stderr == ""
    assert directory.sim.held(2) == 100 * M


def test_a_user_who_is_off_waits_for_no_group(directory):
    directory.write_policy(STUDENTS + "allowed_gpus = 2\n[user bob]\nmode = off\n")
    (directory.run_dir / "hang").touch()
    directory.start_daemon()
    assert directory.holder(4 * G, uid=BOB).stderr == ""


def test_a_section_does_not_pass_to_the_next_holder_of_its_uid(server):
    server.write_policy(ONE_GIB + "[user carol]\nuser_mem = 3G\n")
    server.start_daemon()
    assert server.actor(uid=CAROL).has_room(3 * G)
    passwd = server.etc / "passwd"
    passwd.write_text(passwd.read_text().replace("carol", "erin"))
    server.tool("reload")
    assert server.actor(uid=CAROL).has_room(G)


@pytest.mark.parametrize("login", ["20231234", "0812345", "202312345678", str(BOB)])
def test_a_login_of_digits_works_everywhere(system, login):
    add_line(system.etc / "passwd", f"{login}:x:{STUDENT}:{STUDENT}::/:/bin/sh")
    add_line(system.etc / "group", f"2024:x:62024:{login}")
    system.write_policy(ONE_GIB + f"[gpu 2]\nowner = {login}\n[group 2024]\nallowed_gpus = 2\n")
    system.start_daemon()
    system.tool("reload")
    assert system.run("printenv", "CUDA_VISIBLE_DEVICES", uid=STUDENT).stdout == "2\n"
    assert system.tool("set", login, "user_mem=2G").stderr == ""
    assert f"[user {login}]" in system.tool("check").stdout

    student = system.holder(G, uid=STUDENT)
    assert student.has_room(G) and system.sim.held(2) == G
    # setpriv, too, would take bob's bare uid for the login.
    assert system.holder(512 * M, uid=f"0{BOB}").has_room(512 * M)
    assert system.tool("show", uid=f"0{BOB}").stdout.startswith("bob: ")
    assert [row["pid"] for row in system.status("--user", login)["processes"]] == [student.pid]
    system.kill_daemon(15)
    report = json.loads(system.tool("report", "--json").stdout)
    assert {row["name"] for row in report["users"]} == {login, "bob"}


def test_a_group_that_is_named_as_elsewhere_gets_the_right_form(server):
    add_line(server.etc / "group", "Domain Users:x:62024:")
    assert "'@phd'" in server.tool("set", "%phd", "user_mem=1G", expect=1).stderr
    said = server.tool("set", "@Domain", "Users", "user_mem=1G", expect=2).stderr
    assert "needs quotes, as in '@Domain Users'" in said


def test_show_says_why_a_large_group_takes_long(server):
    server.write_policy("[group phd]\nuser_mem = 1G\n[group campus]\nuser_mem = 1G\n")
    for count in (1000, 1001):
        others = (server.etc / "group").read_text().partition("campus:")[0]
        (server.etc / "group").write_text(f"{others}campus:x:62024:{'bob,' * (count - 1)}bob\n")
        said = server.tool("show", "--all").stderr
        assert (f"{count} members of @campus" in said) == (count > 1000)


def test_two_uids_with_one_name_are_told_apart(server):
    add_line(server.etc / "passwd", f"alice:x:{NAMESAKE}:{NAMESAKE}::/:/bin/sh")
    server.write_policy("[user alice]\nuser_mem = 1G\n")
    server.start_daemon()
    alice = server.holder(100 * M, uid=ALICE, env={"LD_PRELOAD": None})
    namesake = server.holder(200 * M, uid=NAMESAKE)
    assert namesake.has_room(824 * M)
    eventually(lambda: server.row(alice.pid))
    metrics = server.tool("metrics").stdout
    for uid, untracked in (ALICE, 100 * M), (NAMESAKE, 0):
        assert f'user_untracked_bytes{{user="alice",uid="{uid}"}} {untracked}\n' in metrics
    assert [row["pid"] for row in server.status("--user", NAMESAKE)["processes"]] == [namesake.pid]
    assert "nobody would be over" in server.tool("set", "-n", "alice", "user_mem=250M").stdout
    refusal = server.tool("kill", "--dry-run", "--user", "alice", namesake.pid, expect=1).stderr
    assert f"add --user {NAMESAKE}" in refusal
    server.tool("kill", "--dry-run", "--user", NAMESAKE, namesake.pid)


def test_a_directory_that_goes_down_changes_nobodys_limits(directory):
    directory.write_policy("[group phd]\nuser_mem = 1G\n")
    directory.start_daemon()
    dave = directory.actor(uid=DAVE)
    assert dave.has_room(G)
    (directory.run_dir / "gone").touch()
    directory.tool("reload")
    assert dave.has_room(G)


def test_a_directory_that_goes_down_keeps_the_pin_of_a_user_never_seen(directory):
    directory.write_policy("[user dave]\nallowed_gpus = 2\n")
    directory.start_daemon()
    for _ in range(2):
        directory.tool("reload")
        assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", uid=DAVE).stdout == "2\n"
        (directory.run_dir / "gone").touch()


@pytest.mark.sanitized
def test_aliases_are_one_person(server):
    server.write_policy(ONE_GIB + "[group vision]\nuser_mem = 2G\n")
    server.start_daemon()
    alice, bob, nameless = (server.actor(uid=uid) for uid in (ALICE, BOB, NAMELESS))
    alice.alloc(500 * M)
    bob.alloc(500 * M)
    server.tool("set", "alice", f"aliases=bob, {NAMELESS}")
    assert nameless.has_room(1048 * M)
    assert "user alice holds 1000 MiB of 2.0 GiB" in nameless.stderr
    assert {row["user"] for row in server.status()["processes"]} == {"alice"}
    assert "you: alice holds 1000 MiB of 2.0 GiB" in server.tool(uid=BOB).stdout
    assert server.tool("show", uid=BOB).stdout.startswith("alice: ")
    assert "is an alias of alice" in server.tool("set", "bob", "mode=off", expect=1).stderr
    assert (
        "an alias of alice already" in server.tool("set", "carol", "aliases=bob", expect=1).stderr
    )

    server.kill_daemon()
    server.start_daemon()
    assert bob.has_room(1048 * M)
    server.tool("unset", "alice")
    assert bob.has_room(524 * M) and nameless.has_room(G) and alice.has_room(1548 * M)
    assert server.actor(uid=CAROL).has_room(2 * G)


def test_a_personal_daemon_follows_its_own_users_alias(server):
    server.write_policy("[user alice]\nuser_mem = 1G\naliases = root\n")
    assert server.actor().has_room(G)


@pytest.mark.slow
def test_a_search_that_hangs_does_not_keep_a_booking_from_the_limits_file(directory):
    directory.write_policy("[group huge]\nprocess_mem = 20G\n")
    directory.start_daemon()
    directory.actor(uid=CAROL).finish()
    directory.tool("reload")
    directory.kill_daemon()
    (directory.run_dir / "hang-huge").touch()
    directory.start_daemon()
    limits = directory.run_dir / "gpuquota/socket.limits"
    before = limits.read_bytes()
    book = ("run", "-q", "--on=0", "--mem=4G", "sh", "-c", "echo 0; exec cat")
    directory.drive(directory.gpuquota, *book, uid=CAROL).receive()
    eventually(lambda: limits.read_bytes() != before, seconds=10)
    directory.kill_daemon()

    late = directory.actor(None, uid=CAROL)
    late.send("use", 0)
    eventually(lambda: "It waits" in late.stderr)


@pytest.mark.sanitized
@pytest.mark.parametrize("fault", ["hide", "gone", "fail"])
def test_a_member_whom_nobody_has_seen_or_listed_has_their_pin_and_limit(directory, fault):
    (directory.run_dir / "hide").touch()
    directory.write_policy("[default]\nallowed_gpus = 0,1\n" + STUDENTS + "allowed_gpus = 2\n")
    # While the directory is gone, dave's uid looks like one of alice's.
    (directory.etc / "subuid").write_text(f"alice:{DAVE}:10\n")
    directory.start_daemon()
    directory.tool("reload")
    (directory.run_dir / fault).touch()
    directory.kill_daemon()
    directory.start_daemon()
    dave = {"uid": DAVE, "gids": [62000, 62001]}
    assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", **dave).stdout == "2\n"
    first = directory.holder(600 * M, **dave)
    assert directory.sim.held(2) == 600 * M
    assert first.has_room(424 * M) and "waiting" not in first.stderr
    directory.tool("reload")
    assert first.has_room(424 * M)
    assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", **dave).stdout == "2\n"


def test_a_program_waits_for_the_groups_that_decide_its_gpus(directory):
    (directory.run_dir / "hide").touch()
    (directory.run_dir / "hang-groups").touch()
    directory.write_policy("[group gpu-students]\nallowed_gpus = 2\n")
    directory.start_daemon()
    dave = directory.actor(None, uid=DAVE)
    dave.send("use", 0)
    eventually(lambda: "to say which GPUs you may use" in dave.stderr)
    assert directory.run("true", uid=DAVE).stderr == ""
    assert directory.holder(uid=BOB).stderr == ""
    (directory.run_dir / "hang-groups").unlink()
    assert dave.receive()[0] == 0
    dave.alloc(M)
    assert directory.sim.held(2) == M


@pytest.mark.sanitized
@pytest.mark.parametrize("login", ["jupyter-dave", "jupyter-dave@corp"])
@pytest.mark.parametrize("fault", ["gone", "fail"])
def test_a_hubs_account_stays_its_persons_over_a_restart_in_an_outage(directory, login, fault):
    add_line(directory.etc / "passwd", f"{login}:x:{STUDENT}:{STUDENT}::/:/bin/sh")
    directory.write_policy("[default]\naliases = jupyter-*\n" + STUDENTS + "allowed_gpus = 2\n")
    directory.start_daemon()
    directory.tool("reload")
    (directory.run_dir / fault).touch()
    directory.kill_daemon()
    directory.start_daemon()
    directory.tool("reload")
    assert directory.run("printenv", "CUDA_VISIBLE_DEVICES", uid=STUDENT).stdout == "2\n"
    directory.holder(600 * M, uid=DAVE)
    notebook = directory.actor(uid=STUDENT)
    assert notebook.has_room(424 * M)
    assert directory.row(notebook.pid, gpu=2)["login"] == login
