"""Two Ray nodes with two CPUs each: the head in this network namespace, and one in its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import ray
from hosts import Host, processes, send
from hosts import wait_until as wait_or_complain

import envfarm.ray

HEAD, FAR = "192.0.2.1", "192.0.2.2"
ADDRESS = f"{HEAD}:6379"
CPUS = 4
# So that the head soon gives up on a node that refuses connections.
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}


def wait_until(condition):
    wait_or_complain(condition, lambda: f"still false: {condition.__code__}")


def require_isolation():
    """Ray contacts outside addresses as it starts, whatever it is told."""
    routes = subprocess.check_output(["ip", "-json", "route", "show", "table", "all"])
    if any(route.get("dev") != "lo" for route in json.loads(routes)) or os.getppid() != 1:
        raise RuntimeError("Ray runs only in the namespaces of `make test-ray`, with no route out")


def free_cpus():
    return ray.available_resources().get("CPU", 0)


def host_of(address):
    return address.rpartition(":")[0]


def proc_file(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def farm_pids(host=""):
    flag = f"--listen={host}".encode()
    farms = [pid for pid, (name, _) in processes().items() if name == "farm"]
    return [pid for pid in farms if flag in proc_file(pid, "cmdline")]


def our_processes():
    """Farms, and their templates, guardians and workers, orphaned or not."""
    return [
        pid
        for pid, (name, _) in processes().items()
        if name.startswith("farm") or b"envfarm._" in proc_file(pid, "cmdline")
    ]


def launch_one_on_each_node(*arguments, **options):
    """Two farms of one CPU. While they start, the other CPU of each node is taken."""
    group = ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
    try:
        assert group.wait(60)
        return envfarm.ray.launch(*arguments, num_farms=2, **options)
    finally:
        ray.util.remove_placement_group(group)


class Cluster:
    def __init__(self, folder):
        require_isolation()
        self.folder = folder
        self.trainer_files = folder / "trainer"
        self.trainer_files.mkdir()
        self.far = Host(0, None, folder, keyed=False)
        self.far.run("ip", "link", "set", "lo", "up")
        self.far_node = None
        self.head_node = self._start_node(
            [],
            HEAD,
            "--head",
            "--include-dashboard=false",
            "--disable-usage-stats",
            f"--temp-dir={folder}",
            f"--system-config={json.dumps(HEALTH_CHECKS)}",
        )
        self.start_far_node()
        wait_until(self._head_is_up)
        ray.init(ADDRESS, _node_ip_address=HEAD)

    def _head_is_up(self):
        log = (self.folder / f"{HEAD}.log").read_text()
        assert self.head_node.poll() is None, log
        return "Ray runtime started" in log

    def _start_node(self, prefix, host, *flags):
        command = [*prefix, sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
        sizes = [f"--num-cpus={CPUS // 2}", f"--object-store-memory={80 << 20}"]
        with (self.folder / f"{host}.log").open("a") as log:
            return subprocess.Popen(
                [*command, *sizes, f"--node-ip-address={host}", *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start_far_node(self):
        """It has two GPUs, as far as Ray knows, and cannot see the trainer's files."""
        if self.far_node is None:
            hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.trainer_files]
            prefix = [*self.far.enter, "unshare", "--mount", *hide]
            self.far_node = self._start_node(prefix, FAR, f"--address={ADDRESS}", "--num-gpus=2")

    def kill_far_node(self):
        def emptied():
            remaining = self.far.own_processes()
            for number in signal.SIGSTOP, signal.SIGKILL:  # So that none can say goodbye.
                for pid in remaining:
                    send(pid, number)
            return not remaining

        wait_until(emptied)
        self.far_node.wait()
        self.far_node = None

    def close(self):
        """The nodes end with the PID namespace."""
        ray.shutdown()
