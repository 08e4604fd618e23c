"""Machines with a real sshd each, and a workstation that can log in to them."""

import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from hosts import memory_map, run, send, wait_until
from network import ROOT, lay_over_usr, output

# What the hosts can see of ours. It stands for the software that a lab has installed.
SHARED = Path("/run/lab")
PYTHON = SHARED / "venv/bin/python"
USER_ID = 1500
SSH_PORT = 2222

# It runs in a mount namespace of the host's own. The arguments are the folders to hide.
BOOT = """
set -e
mount --bind {shared}/passwd /etc/passwd
for folder; do [ ! -d "$folder" ] || mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mkdir -p {base} && mount --bind {shared}/base {base}
{setup}
exec /usr/sbin/sshd -D -e -f {config}
"""


def make_python(folder, packages):
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    (site / "lab.pth").write_text(f"{packages}\n")
    return folder / "bin/python"


def install_shared_software():
    """OpenSSH, and this Python with its packages, which do not include envfarm."""
    lay_over_usr("ssh")
    for name, folder in ("base", sys.base_prefix), ("packages", sysconfig.get_path("purelib")):
        (SHARED / name).mkdir(parents=True)
        run("mount", "--bind", "-o", "ro", folder, SHARED / name)
    make_python(SHARED / "venv", SHARED / "packages")
    (SHARED / "passwd").write_text(
        "root:*:0:0::/root:/bin/sh\nsshd:*:1499:1499::/run/sshd:/bin/false\n"
        f"ann:*:{USER_ID}:{USER_ID}::/home/ann:/bin/bash\n"
    )
    Path("/run/sshd").mkdir()
    for name in "host_key", "user_key":
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SHARED / name)


class Host:
    """A machine on which ann can log in, and which sees neither the checkout nor the project."""

    def __init__(self, lab, name, *, setup="", settings="", home=None):
        self.machine = lab.network.add(f"{name}.lab")
        self.name = name
        self.farm = f"{name}.lab:20099"
        self.folder = SHARED / f"hosts/{len(lab.network.machines)}"
        self.home = home or self.folder / "home"
        self.state = self.home / ".envfarm/farms" / self.machine.name
        self.log = lab.folder / f"{name}.log"
        self.folder.mkdir(parents=True)
        self.home.mkdir(exist_ok=True)
        os.chown(self.home, USER_ID, USER_ID)
        (self.folder / "sshd_config").write_text(
            f"{settings}\nPort {SSH_PORT}\nHostKey {SHARED}/host_key\nPidFile none\nUseDNS no\n"
            f"AuthorizedKeysFile {SHARED}/user_key.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"KbdInteractiveAuthentication no\nSetEnv PATH={PYTHON.parent}:/usr/bin:/bin\n"
        )
        self.script = BOOT.format(
            shared=SHARED,
            base=sys.base_prefix,
            setup=f"mkdir -p /home/ann && mount --bind {self.home} /home/ann\n{setup}",
            config=self.folder / "sshd_config",
        )
        self.boot()

    def boot(self):
        self.log.write_text("")
        hidden = ROOT, "/root", "/home", "/run/tests"
        command = "unshare", "--mount", "sh", "-c", self.script, "boot", *hidden
        self.sshd = self.machine.start(*command, log=self.log, cwd="/")
        wait_until(lambda: "Server listening" in self.log.read_text(), self.log.read_text)

    def power_off(self):
        def is_off():
            residents = self.machine.residents()
            for pid in residents:
                send(pid, signal.SIGKILL)
            return not residents

        wait_until(is_off, self.machine.residents)
        self.sshd.wait()

    def allow_only_ssh(self):
        self.filter(
            f"ct state established accept; iif lo accept; tcp dport {SSH_PORT} accept; reject;"
        )

    def filter(self, rules):
        chain = f"chain input {{ type filter hook input priority 0; {rules} }}"
        run(*self.machine.enter, "nft", "-f", "-", text=f"table ip filter {{\n{chain}\n}}\n")

    def farms(self):
        return [pid for pid, name in self.machine.residents().items() if name == "farm"]

    def has_loaded(self, text):
        return any(text in memory_map(pid) for pid in self.farms())

    def wait_until_logged_out(self):
        residents = self.machine.residents
        wait_until(lambda: list(residents().values()).count("sshd") == 1, residents)

    def wait_until_idle(self):
        """Only the end of a login may be waited for: anything else must have ended already."""
        assert set(self.machine.residents().values()) == {"sshd"}
        wait_until(
            lambda: list(self.machine.residents()) == [self.sshd.pid], self.machine.residents
        )


class Lab:
    """The workstation has a home, a project folder and an ssh config of its own."""

    def __init__(self, network, folder):
        self.network = network
        self.folder = folder
        self.hosts = []
        self.project = folder / "project"
        self.list = self.project / "farmlist.json"
        self.home = folder / "home"
        self.key = self.home / ".envfarm/farm.key"
        self.config = folder / "ssh_config"
        self.ssh_calls = folder / "ssh_calls"
        for made in self.project, self.home, folder / "bin":
            made.mkdir()
        # ssh finds ~ in the user database, so only -F keeps it out of the real one.
        (folder / "bin/ssh").write_text(
            f'#!/bin/sh\necho "$@" >>{self.ssh_calls}\nexec /usr/bin/ssh -F {self.config} "$@"\n'
        )
        (folder / "bin/ssh").chmod(0o755)
        (folder / "known_hosts").write_text(f"* {(SHARED / 'host_key.pub').read_text()}")
        self.config.write_text(
            f"Host *\nHostName %h.lab\nUser ann\nPort {SSH_PORT}\nIdentityFile {SHARED}/user_key\n"
            f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
            "GlobalKnownHostsFile /dev/null\nUpdateHostKeys no\nKexAlgorithms curve25519-sha256\n"
        )
        path = f"{folder}/bin:{os.environ['PATH']}"
        self.environment = os.environ | {"HOME": str(self.home), "PATH": path}

    def add(self, name, **options):
        self.hosts.append(Host(self, name, **options))
        return self.hosts[-1]

    def configure(self, name, *lines):
        self.config.write_text("\n".join([f"Host {name}", *lines, self.config.read_text()]))

    def start(self, *command, **options):
        words = list(map(str, command))
        return subprocess.Popen(words, cwd=self.project, env=self.environment, text=True, **options)

    def run(self, *command, status=0):
        """Return all that it printed."""
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        text = process.communicate()[0]
        print("$", *command, f"\n{text}")
        assert process.returncode == status
        return text

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def close(self):
        for host in self.hosts:
            host.power_off()
            output("ip", "link", "delete", f"port{host.machine.address.rpartition('.')[2]}")
