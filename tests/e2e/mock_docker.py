# SPDX-License-Identifier: MIT
"""A mock Docker that records its arguments, and how to read those that gpuquota adds."""

import re

# The mock's container runs while the file `lives` exists. The folder `image` is its image.
# With the file `copy`, another container has its label. `description` describes all else.
MOCK_DOCKER = """#!/bin/sh
cd "${0%/*}"
(IFS='|'; echo "$*") >>calls
for word; do
	case $word in --version | create | cp | rm | ps | inspect | config | wait | stop | run)
		verb=$word && break
	esac
done
case $verb in
--version) echo "${VERSION:-Docker version 28.0.1, build 068a01e}" ;;
create) [ ! -e no-image ] ;;
cp) if [ "$2" = -L ]; then cp "image${3#*:}" "$4"; else cp -P "image${2#*:}" "$3"; fi ;;
ps) [ ! -e copy ] || echo c0b1e5; [ ! -e lives ] || echo c0ffee ;;
inspect | config) if [ "$3" = c0ffee ]; then grep '^run|' calls; else cat description; fi ;;
wait) while [ -e lives ]; do sleep 0.05; done; echo 7 ;;
stop) rm lives ;;
run) echo "$LD_PRELOAD" >preload; echo 42; eval "$THEN" ;;
esac
"""


class Docker:
    def __init__(self, lab):
        lab.write_policy("[default]\nuser_mem = 20G\n")
        self.lab = lab
        self.dir = lab.dir / "engine"
        self.lives = self.dir / "lives"
        (self.dir / "image/etc").mkdir(parents=True)
        (self.dir / "calls").touch()
        (self.dir / "description").touch()
        (self.dir / "docker").write_text(MOCK_DOCKER)
        (self.dir / "docker").chmod(0o755)
        lab.env["PATH"] = f"{self.dir}:{lab.env['PATH']}"

    def calls(self, verb):
        lines = (self.dir / "calls").read_text().splitlines()
        return [line.split("|") for line in lines if verb in line.split("|")]

    def given(self, *args, **options):
        """The arguments that the engine gets for this command line."""
        assert self.lab.tool(*args, **options).stdout == "42\n"
        return self.calls("run")[-1]

    def uuids(self, *gpus):
        return ",".join(map(self.lab.sim.uuid, gpus))


def variables(argv):
    """The variables that the container's programs get, by the engine or by the shim."""
    text = "\n".join(argv)
    spelt = re.findall(r"^--mount=type=tmpfs,target=/run/gpuquota-job-\w+/(\w+)/?(.*)$", text, re.M)
    given = re.findall(r"^--env=(\w+)=(.*)$", text, re.M)
    return {name: value.replace("/", ",") for name, value in spelt} | dict(given)
