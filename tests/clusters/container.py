"""What an engine would do with a command line, done with Bubblewrap and this machine's programs."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

from dockerfile_parse import DockerfileParser
from hosts import TIMEOUT, processes, wait_until
from network import ROOT

DOCKERFILE = ROOT / "deploy/Dockerfile"
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", sys.base_prefix, sys.prefix, ROOT]
ETC = ["alternatives", "group", "host.conf", "hosts", "ld.so.cache", "nsswitch.conf", "passwd"]


def sandbox(commands, *options):
    """A read-only root, with no /dev/shm to write in, and envfarm installed in /opt/envfarm."""
    words = ["bwrap", "--new-session", "--unshare-pid", "--proc", "/proc", "--dev", "/dev"]
    words += ["--perms", "1777", "--tmpfs", "/tmp"]
    for path in map(Path, [*SYSTEM, *(f"/etc/{name}" for name in ETC)]):
        words += mount(path, path) if path.exists() else []
    words += mount(commands, "/opt/envfarm/bin")
    return [*words, *options, "--remount-ro", "/dev", "--remount-ro", "/"]


def mount(source, target, read_only=True):
    # Left to itself, Bubblewrap makes parents that only root can enter.
    parents = [word for parent in reversed(Path(target).parents[:-1]) for word in ("--dir", parent)]
    return [*parents, "--ro-bind" if read_only else "--bind", source, target]


def as_user(user, group, extra_group=None):
    groups = f"--groups={extra_group}" if extra_group else "--clear-groups"
    return ["setpriv", f"--reuid={user}", f"--regid={group}", groups, "--no-new-privs"]


class Image:
    """The settings that deploy/Dockerfile gives its last stage."""

    def __init__(self):
        with DOCKERFILE.open("rb") as file:
            lines = DockerfileParser(fileobj=file).structure
        self.env = {"PATH": "/usr/bin:/bin"}
        self.files = []
        last = {}
        for line in lines:
            last[line["instruction"]] = line["value"]
            if line["instruction"] == "ENV":
                words = shlex.split(line["value"].replace("$PATH", self.env["PATH"]))
                self.env.update(word.split("=", 1) for word in words)
            elif line["instruction"] == "FROM":
                self.files = []
            elif line["instruction"] == "COPY" and not line["value"].startswith("--from"):
                source, folder = line["value"].split()
                self.files += mount(ROOT / source, Path(folder, Path(source).name))
        self.env["PYTHONPATH"] += f":{os.environ['PYTHONPATH']}"  # In the place of pip's install.
        self.user, self.group = map(int, last["USER"].split(":"))
        self.entrypoint, self.cmd = json.loads(last["ENTRYPOINT"]), json.loads(last["CMD"])
        self.port = int(last["EXPOSE"])
        self.options = [*self.files, "--chdir", last["WORKDIR"]]


class Container:
    def __init__(self, machine, command, env, log):
        self.log = log
        self.process = machine.start(*command, log=log, env=env)

    def main_pid(self):
        """The command's process, as it is numbered outside."""
        found, pid = processes(), self.process.pid
        while found[pid][0] == "bwrap":
            pid = min(child for child, (_, parent) in found.items() if parent == pid)
        return pid

    def wait_for_log(self, text):
        wait_until(
            lambda: text in self.log.read_text() or self.process.poll() is not None,
            self.log.read_text,
        )
        assert text in self.log.read_text()

    def terminate(self):
        os.kill(self.main_pid(), signal.SIGTERM)

    def wait(self):
        return self.process.wait(TIMEOUT)


def step_until_it_ends(envs, container):
    def step():
        envs.step(envs.action_space.sample())
        return container.process.poll() is not None

    wait_until(step, lambda: "the farm has not ended")
