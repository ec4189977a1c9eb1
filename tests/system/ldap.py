# SPDX-License-Identifier: MIT
"""OpenLDAP with 10,000 users on a booted machine's loopback, and SSSD as its client.

SSSD is set up as it is for Active Directory: it takes any letter case, and lists no users.
"""

import itertools

from lab import eventually

PACKAGES = ("slapd", "sssd-ldap", "libnss-sss", "ldap-utils")
BASE = "dc=corp,dc=example"
# The first uids are in the subordinate range of the local user bob, as happens in real labs.
FIRST_UID = 230000
STUDENTS = [f"s{number:05}" for number in range(9992)]
STAFF = ["JSmith", "erin", "frank"]
NUMBERED = ["20231234", "0812345", "202312345678"]
UIDS = {name: uid for uid, name in enumerate([*STUDENTS, *STAFF, *NUMBERED, "v1", "v2"], FIRST_UID)}
# No group's entry lists the visitors, whose primary group says what they are.
GROUPS = {
    "Domain Users": [],
    "Visitors": [],
    "GPU-Students": [*STUDENTS, *NUMBERED],
    **{f"Course-{number}": STUDENTS[number * 2990 :][:4000] for number in range(3)},
    "Admins": ["erin", "frank"],
}
GIDS = {name: gid for gid, name in enumerate(GROUPS, 50000)}

SLAPD = f"""
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
database mdb
maxsize 268435456
suffix "{BASE}"
directory /srv/ldap
index objectClass,uid,cn,uidNumber,gidNumber,memberUid eq
"""
SSSD = f"""
[sssd]
services = nss
domains = corp.example
[domain/corp.example]
id_provider = ldap
auth_provider = none
ldap_uri = ldap://127.0.0.1:3890
ldap_search_base = {BASE}
ldap_id_use_start_tls = false
case_sensitive = false
"""


def primary_gid(name):
    return GIDS["Visitors" if name in ("v1", "v2") else "Domain Users"]


def entries():
    yield f"dn: {BASE}\nobjectClass: domain\ndc: corp\n"
    for name, uid in UIDS.items():
        yield (
            f"dn: uid={name},{BASE}\nobjectClass: account\nobjectClass: posixAccount\n"
            f"uid: {name}\ncn: {name}\nuidNumber: {uid}\ngidNumber: {primary_gid(name)}\n"
            f"homeDirectory: /home/{name.lower()}\nloginShell: /bin/sh\n"
        )
    for name, members in GROUPS.items():
        listed = "".join(f"memberUid: {member}\n" for member in members)
        yield (
            f"dn: cn={name},{BASE}\nobjectClass: posixGroup\n"
            f"cn: {name}\ngidNumber: {GIDS[name]}\n{listed}"
        )


def session(name):
    """The start of a command that runs in a login of `name`, and asks the directory nothing."""
    gids = [primary_gid(name), *(GIDS[group] for group in GROUPS if name in GROUPS[group])]
    ids = f"--reuid={UIDS[name]}", f"--regid={gids[0]}", f"--groups={','.join(map(str, gids))}"
    # Without the directory's module, setpriv takes the numbers at once, also during an outage.
    return "env", "_SSS_LOOPS=NO", "setpriv", *ids, "env", "-u", "_SSS_LOOPS"


class Directory:
    def __init__(self, machine, *settings):
        self.machine = machine
        # They are beyond those whom the daemon looks up in advance.
        self.unseen = itertools.islice(STUDENTS, 1010, None)
        machine.put("/srv/slapd.conf", SLAPD)
        self.settings = SSSD + "\n".join(settings) + "\n"
        load = "mkdir /srv/ldap; slapadd -q -f /srv/slapd.conf"
        machine.run("sh", "-ec", load, stdin="\n".join(entries()))
        self.start_server()
        self.connect(machine)

    def connect(self, machine):
        machine.put("/etc/sssd/sssd.conf", self.settings, "600")
        machine.run("systemctl", "start", "sssd")
        eventually(lambda: not machine.run("getent", "passwd", "v1", expect=None).returncode)

    def start_server(self):
        serve = "slapd", "-f", "/srv/slapd.conf", "-h", "ldap://127.0.0.1:3890"
        self.machine.run("systemd-run", "--unit=ldap", "--service-type=forking", *serve)

    def forget(self):
        """Restarts SSSD with a cold cache."""
        self.machine.run(
            "sh",
            "-ec",
            "systemctl stop sssd; rm -f /var/lib/sss/db/* /var/lib/sss/mc/*; systemctl start sssd",
        )
