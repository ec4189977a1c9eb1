# SPDX-License-Identifier: MIT
"""The tool's grants have a file of their own, and no grant ends without a word."""

import json
import os
import socket
import stat
import subprocess
import threading

import pytest
from lab import ALICE, BOB, CAROL, ONE_GIB, USER, G, eventually

pytestmark = pytest.mark.sanitized
PHD = 61100
OLD_GRANT = "[grant bob]\nuser_mem = 4G\nuntil = 2099-01-15 18:00\nreason = 'paper'; urgent\n"


def grants(lab):
    return lab.dir / "policy.d/grants.ini"


def limits(lab, who):
    rows = json.loads(lab.tool("show", who, "--json").stdout)["users"][0]["limits"]
    return {row["key"]: (row["value"], os.path.basename(row["file"])) for row in rows}


def as_admin(server, *words, **options):
    """Runs the tool as carol, who is in the group that may write the policy."""
    become = ("setpriv", f"--reuid={CAROL}", f"--regid={CAROL}", f"--groups={PHD}")
    return server.run(*become, server.gpuquota, *words, **options)


def test_a_grant_outlives_a_push_of_the_policy(server):
    server.start_daemon()
    server.tool("grant", "bob", "user_mem=4G", "--for=1h", "--dry-run")
    assert not grants(server).parent.exists()
    made = server.tool("grant", "bob", "user_mem=4G", "--for=1h", umask=0o077)
    assert "policy.d/grants.ini:4 [grant bob]" in made.stdout
    assert server.policy.read_text() == ONE_GIB

    server.set_policy(ONE_GIB + "process_mem = 8G\n")
    actor = server.actor(uid=BOB)
    assert actor.has_room(4 * G)
    assert "policy.d/grants.ini:4" in server.tool("show", uid=BOB).stdout
    server.tool("revoke", "bob")
    assert actor.has_room(G) and server.warnings() == ""


def test_a_further_grant_takes_over_a_running_one_and_not_an_ended_one(server):
    server.write_policy(ONE_GIB + OLD_GRANT + "[grant alice]\nuser_mem = 9G\nuntil = 2001-01-01\n")
    server.start_daemon()
    for who in "alice", "bob":
        made = server.tool("grant", who, "process_mem=3G", "--for=1h")
    assert "cuts short a grant that ran until 2099-01-15 18:00" in made.stderr
    assert "('paper'; urgent)" in made.stdout
    assert "bob" not in server.policy.read_text()
    assert limits(server, "bob")["user_mem"] == ("4G", "grants.ini")
    assert limits(server, "alice")["user_mem"] == ("1G", "policy.ini")
    assert server.warnings() == "" and "revoked" not in server.tool("log", "--all").stdout


def test_revoke_clears_both_files_and_fails_if_a_third_keeps_the_grant(server):
    server.start_daemon()
    server.tool("grant", "bob", "user_mem=2G", "--for=1h")
    server.set_policy(ONE_GIB + OLD_GRANT.replace("bob", str(BOB)))
    assert limits(server, "bob")["user_mem"] == ("2G", "grants.ini")
    server.tool("revoke", "bob")
    assert server.policy.read_text() == ONE_GIB and "[" not in grants(server).read_text()
    assert server.warnings() == ""

    grants(server).with_name("zz.ini").write_text(OLD_GRANT)
    said = server.tool("grant", "bob", "user_mem=2G", "--for=1h").stderr
    assert "policy.d/zz.ini:2 overrides this" in said
    said = server.tool("revoke", "bob", expect=1).stderr
    assert "[grant bob] in policy.d/zz.ini:1 runs on until 2099-01-15 18:00" in said


def test_a_push_that_drops_a_running_grant_is_told_with_the_way_back(server):
    server.write_policy(ONE_GIB + OLD_GRANT + OLD_GRANT.replace("bob", "@phd"))
    server.start_daemon()
    server.tool("reload")
    said = server.tool("check", "-", stdin=ONE_GIB).stderr
    assert "this file would end [grant bob] (policy.ini:3)" in said

    server.write_policy(ONE_GIB)
    eventually(lambda: len(server.status()["warnings"]) == 2)
    of_bob, of_phd = server.status()["warnings"]
    assert "the grant to bob was removed from the policy" in server.tool("log", "--all").stdout
    assert f"[grant bob] was removed from {server.policy}, but was to run until 2099" in of_bob
    server.tool(*of_bob.partition("restore it: gpuquota ")[2].split())
    assert "4G       policy.d/grants.ini" in server.tool("show", "bob").stdout
    assert "until 2099-01-15 18:00" in server.tool("show", "bob").stdout

    server.ask(verb="reload", revoked={"group": False, "name": "phd", "id": PHD})
    assert server.warnings() == of_phd
    server.tool(*of_phd.split("'")[1].split()[1:])
    assert server.warnings() == ""


def test_an_admin_who_cannot_write_the_folder_grants_in_the_policy_and_is_told(server):
    os.chown(server.policy, 0, PHD)
    server.policy.chmod(0o664)
    server.start_daemon()
    said = as_admin(server, "grant", "alice", "user_mem=2G", "--for=1h").stderr
    assert f"the grant goes into {server.policy}" in said and "Permission denied" in said
    assert "[grant alice]" in server.policy.read_text()

    # Root's grants get the rights of the policy, so the group can still change and end them.
    server.tool("grant", "bob", "user_mem=4G", "process_mem=3G", "--for=1h")
    made = grants(server).stat()
    assert (made.st_gid, stat.S_IMODE(made.st_mode)) == (PHD, 0o664)
    as_admin(server, "grant", "bob", "user_mem=5G", "--for=1h")
    assert limits(server, "bob") == {
        "user_mem": ("5G", "policy.ini"),
        "process_mem": ("3G", "policy.ini"),
    }

    server.tool("grant", "bob", "user_mem=6G", "--for=1h")
    grants(server).chmod(0o644)
    said = as_admin(server, "revoke", "bob", expect=1).stderr
    assert f"nothing was changed: the grant is in {grants(server)}" in said
    as_admin(server, "revoke", "alice")
    grants(server).chmod(0o664)
    as_admin(server, "revoke", "bob")
    assert server.policy.read_text() == ONE_GIB and "[" not in grants(server).read_text()
    assert "Permission denied" in server.tool("revoke", "bob", uid=ALICE, expect=1).stderr


@pytest.mark.plain
def test_an_admin_of_only_the_folder_can_grant_and_revoke(server):
    folder = grants(server).parent
    folder.mkdir()
    os.chown(folder, 0, PHD)
    folder.chmod(0o2775)
    server.start_daemon()
    assert "goes into" not in as_admin(server, "grant", "bob", "user_mem=2G", "--for=1h").stderr
    assert server.actor(uid=BOB).has_room(2 * G)
    as_admin(server, "revoke", "bob")
    assert server.warnings() == ""
    assert "was revoked by carol" in server.tool("log", "--all").stdout


@pytest.mark.plain
def test_concurrent_first_grants_and_edits_lose_nothing(server):
    server.start_daemon()
    users = "alice", "bob", "carol"
    keys = "user_mem", "process_mem", "user_mem_per_gpu"
    commands = [("grant", who, f"{key}=2G", "--for=1h") for who in users for key in keys]
    commands += [("set", who, "weight=7") for who in users]
    tools = [server.spawn(server.gpuquota, *words, stdout=subprocess.DEVNULL) for words in commands]
    assert [tool.wait() for tool in tools] == [0] * len(tools)
    wanted = dict.fromkeys(keys, ("2G", "grants.ini")) | {"weight": ("7", "policy.ini")}
    assert [limits(server, who) for who in users] == [wanted] * len(users)


@pytest.mark.plain
def test_a_grant_goes_where_an_older_daemon_reads_it(lab):
    def serve(listener):
        for _ in range(2):
            with listener.accept()[0] as peer, reply.open() as file:
                peer.recv(65536)
                socket.send_fds(peer, [b"{"], [file.fileno()])

    reply = lab.dir / "reply"
    reply.write_text(json.dumps({"uuids": [], "policy": str(lab.policy), "warnings": []}))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(lab.socket))
        listener.listen()
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        said = lab.tool("grant", USER, "user_mem=2G", "--for=1h").stderr
    lab.socket.unlink()
    assert "the running daemon is older than this tool" in said
    assert "[grant " in lab.policy.read_text() and not grants(lab).exists()
