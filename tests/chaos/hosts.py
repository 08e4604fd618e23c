"""The farms under test. Use it only inside the namespaces that run.py makes."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

LEASE_TTL = 1.5
STEP_TIMEOUT = 1.0
GRACE = 1.0
CAPACITY = 24
PRIVATE_CAPACITY = 12
PORT = 20099
TIMEOUT = 60


class Failure(Exception):
    """A promise was broken."""


def run(*command, text=None):
    subprocess.run([str(word) for word in command], input=text, text=True, check=True)


def wait_until(condition, message, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(message())
        time.sleep(0.02)


def processes():
    """{pid: (name, parent)} for all in this PID namespace that have not ended."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
            state, parent = rest.split()[:2]
            if state not in "ZX":
                found[int(pid)] = name, int(parent)
    return found


def network_of(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


def processes_in(network):
    return {pid: facts for pid, facts in processes().items() if network_of(pid) == network}


def memory_map(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/maps").read_text()
    return ""


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def farm_flags(build, capacity):
    return [
        f"--env=probe={build}/tests/plugins/probe.so",
        f"--capacity={capacity}",
        f"--step-timeout={STEP_TIMEOUT}",
        f"--reset-timeout={STEP_TIMEOUT}",
        f"--close-timeout={STEP_TIMEOUT}",
        f"--construct-timeout={5 * STEP_TIMEOUT}",
    ]


class Target:
    """A farm that can be harmed. A subclass gives `name`, `farm_pid` and `own_processes()`."""

    def workers(self):
        found = self.own_processes()
        guardians = {pid for pid, (name, _) in found.items() if name == "farm-guardian"}
        return [pid for pid, (_, parent) in found.items() if parent in guardians]

    def templates(self):
        return [
            pid
            for pid, (name, parent) in self.own_processes().items()
            if parent == self.farm_pid and name != "farm-guardian"
        ]


class PrivateFarm(Target):
    """The farm that a running trainer has started for itself, in our own network namespace."""

    name = "private"

    def __init__(self, trainer):
        self.trainer = trainer
        [self.farm_pid] = (pid for pid, (_, parent) in processes().items() if parent == trainer)

    def own_processes(self):
        """As processes(), for the farm and its descendants, orphans included."""
        found = processes_in(network_of("self"))
        return {pid: found[pid] for pid in found.keys() - {os.getpid(), self.trainer}}

    def is_idle(self):
        templates = self.templates()
        return len(templates) <= 1 and self.own_processes().keys() == {self.farm_pid, *templates}

    def uses_shared_memory(self):
        """A worker maps the arena only when it is asked to put a result there."""
        return any("envfarm-arena" in memory_map(pid) for pid in self.workers())


class Host(Target):
    """A network namespace with one link, to the trainer's, and a farm in it."""

    def __init__(self, number, build, folder, keyed):
        self.name = f"farm{number}"
        self.address = f"192.0.2.{4 * number + 2}"
        self.log = folder / f"{self.name}.log"
        self.key_file = folder / f"{self.name}.key" if keyed else None
        self.build = build
        self.farm = None
        if keyed:
            subprocess.run(
                [build / "bin/farm", "keygen", self.key_file], check=True, capture_output=True
            )

        self.namespace_holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        wait_until(
            lambda: network_of(self.namespace_holder.pid) not in (None, network_of("self")),
            lambda: "cannot make a network namespace",
        )
        self.enter = ["nsenter", f"--net=/proc/{self.namespace_holder.pid}/ns/net"]
        far_end = f"peer name eth0 netns {self.namespace_holder.pid}"
        run("ip", *f"link add name {self.name} type veth {far_end}".split())
        run("ip", "address", "add", f"192.0.2.{4 * number + 1}/30", "dev", self.name)
        self.run("ip", "address", "add", f"{self.address}/30", "dev", "eth0")
        # One packet at a time, so that a loss can fall in the middle of a message.
        run("ip", "link", "set", self.name, "gso_max_segs", 1, "up")
        self.run("ip", "link", "set", "eth0", "gso_max_segs", 1, "up")
        self.run("ip", "link", "set", "lo", "up")

    @property
    def farm_pid(self):
        return self.farm and self.farm.pid

    def run(self, *command, text=None):
        run(*self.enter, *command, text=text)

    def entry(self):
        """For a farm list."""
        key_file = self.key_file and str(self.key_file)
        return {"host": self.address, "port": PORT, "key_file": key_file}

    def start_farm(self):
        with self.log.open("a") as log:
            self.farm = subprocess.Popen(
                [
                    *self.enter,
                    self.build / "bin/farm",
                    "serve",
                    *farm_flags(self.build, CAPACITY),
                    f"--listen={self.address}:{PORT}",
                    f"--lease-ttl={LEASE_TTL}",
                    f"--grace={GRACE}",
                    f"--key-file={self.key_file}" if self.key_file else "--insecure",
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        with self.farm.stdout as output:
            if not output.readline().startswith(b"listening on "):
                raise Failure(f"{self.name} did not start")

    @contextlib.contextmanager
    def ending_farm(self, number):
        """Signal the farm on entry, and wait on exit until it has ended."""
        self.check_farm()
        farm, self.farm = self.farm, None
        farm.send_signal(number)
        yield
        status = farm.wait(TIMEOUT)
        if number != signal.SIGKILL and status != 0:
            raise Failure(f"{self.name} stopped with status {status}")

    def drain(self, *flags):
        """The command runs on the farm's own host, where harm to the link cannot make it fail."""
        command = [*self.enter, self.build / "bin/farmer", "drain", f"{self.address}:{PORT}"]
        command += [f"--list={json.dumps([self.entry()])}", f"--timeout={TIMEOUT}", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"farmer drain failed on {self.name}: {done.stderr}")

    def check_farm(self):
        if self.farm and self.farm.poll() is not None:
            raise Failure(f"{self.name} ended by itself, with status {self.farm.returncode}")

    def own_processes(self):
        """As processes(), for those on this host, orphans included."""
        found = processes_in(network_of(self.namespace_holder.pid))
        del found[self.namespace_holder.pid]
        return found

    def resources(self):
        """The name of each process, with the number of descriptors that it has open."""
        found = []
        for pid, (name, _) in self.own_processes().items():
            with contextlib.suppress(OSError):
                found.append((name, len(os.listdir(f"/proc/{pid}/fd"))))
        return sorted(found)

    def close(self):
        self.namespace_holder.kill()
        self.namespace_holder.wait()
