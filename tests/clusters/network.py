"""Machines on one network. Use it only inside the namespaces that isolated.py makes."""

import subprocess
import sys
from pathlib import Path

from hosts import network_of, processes, run, wait_until

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "build/clusters"
OWN_ADDRESS = "192.0.2.1"


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lay_over_usr(name):
    """Use the packages that scripts/unpack-packages.sh has put in this folder of TOOLS."""
    Path("/run/unpacked").mkdir()
    run("mount", "--bind", TOOLS / name / "usr", "/run/unpacked")
    run("mount", "-t", "overlay", "-o", "ro,lowerdir=/run/unpacked:/usr", "overlay", "/usr")


def install_commands(folder):
    """What pip would put in an environment's bin, for the package in the source tree."""
    folder.mkdir(parents=True)
    for name in "farm", "farmer":
        (folder / name).write_text(
            f"#!{sys.executable}\nfrom envfarm._programs import {name}\n{name}()\n"
        )
    (folder / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    for command in folder.iterdir():
        command.chmod(0o755)


class Network:
    """A bridge, with this process on it. Names are looked up in a hosts file and nowhere else."""

    def __init__(self, folder):
        self.folder = folder
        self.machines = []
        self.names = {"localhost": ["127.0.0.1"]}
        files = {"hosts": "", "host.conf": "multi on\n", "nsswitch.conf": "hosts: files\n"}
        for name, text in files.items():
            (folder / name).write_text(text)
            run("mount", "--bind", folder / name, f"/etc/{name}")
        run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        run("ip", "link", "set", "switch", "address", "02:00:00:00:00:01")
        run("ip", "address", "add", f"{OWN_ADDRESS}/24", "dev", "switch")
        self.publish("workstation", [OWN_ADDRESS])

    def publish(self, name, addresses):
        self.names[name] = addresses
        lines = [f"{address} {name}\n" for name, all in self.names.items() for address in all]
        # In one write of one size, so that no reader finds the file empty.
        with (self.folder / "hosts").open("r+") as hosts:
            hosts.write("".join(lines).ljust(4096, "\n"))

    def add(self, name):
        machine = Machine(name, len(self.machines) + 2)
        self.machines.append(machine)
        self.publish(name, [machine.address])
        return machine


class Machine:
    """A host name and an address."""

    def __init__(self, name, number):
        self.name = name
        self.address = f"192.0.2.{number}"
        self.anchor = subprocess.Popen(["unshare", "--net", "--uts", "sleep", "infinity"])
        pid = self.anchor.pid
        wait_until(lambda: processes()[pid][0] == "sleep", lambda: "cannot make namespaces")
        self.enter = ["nsenter", f"--target={pid}", "--net", "--uts"]
        run("ip", *f"link add name port{number} type veth peer name eth0 netns {pid}".split())
        run("ip", "link", "set", f"port{number}", "master", "switch", "up")
        run(*self.enter, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        run(*self.enter, "ip", "link", "set", "eth0", "up")
        run(*self.enter, "ip", "link", "set", "lo", "up")
        run(*self.enter, "hostname", name)

    def start(self, *command, log, **options):
        with log.open("a") as file:
            return subprocess.Popen(
                [*self.enter, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                **options,
            )

    def residents(self):
        """{pid: name} of what runs here."""
        network = network_of(self.anchor.pid)
        return {
            pid: name
            for pid, (name, _) in processes().items()
            if pid != self.anchor.pid and network_of(pid) == network
        }
