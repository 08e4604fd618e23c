"""A network with no route out, and a link to another within it.

Ray contacts outside addresses as it starts, whatever it is told, so it runs only in here.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Names the network namespace that the benchmark has left.
OUTER = "ENVFARM_BENCH_OUTER_NETWORK"
NEAR, FAR = "192.0.2.1", "192.0.2.2"
DEVICE = "near"


def current() -> str:
    return os.readlink("/proc/self/ns/net")


def isolate() -> None:
    """Execute this program again in a network of its own, where the system allows that."""
    if OUTER in os.environ:
        if is_isolated():
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    try:
        subprocess.run([*unshare, "ip", "link", "set", "lo", "up"], check=True)
    except (OSError, subprocess.CalledProcessError):
        print("There is no network namespace to be had, so no Ray and no slow or delayed link.")
        return
    os.environ[OUTER] = current()
    os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]])


def is_isolated() -> bool:
    """True in the namespace that `isolate` made, while all of its routes are on loopback."""
    if os.environ.get(OUTER, current()) == current():
        return False
    devices = [line.split()[0] for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    with contextlib.suppress(FileNotFoundError):
        lines = Path("/proc/net/ipv6_route").read_text().splitlines()
        devices += [line.split()[-1] for line in lines]
    return set(devices) <= {"lo"}


def require_isolation(what: str) -> None:
    if not is_isolated():
        raise RuntimeError(f"{what} runs only in the benchmark's own network, with no route out")


@contextlib.contextmanager
def link(megabits: int | None = None) -> Iterator[list[str]]:
    """Link this namespace to a new one at FAR. Gives the words that run a command over there."""
    require_isolation("a link to another namespace")
    hold = ["unshare", "--net", "sh", "-c", "echo && exec cat"]  # Until its input closes.
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as anchor:
        if anchor.stdout is None or not anchor.stdout.readline():
            raise RuntimeError("cannot make a second network namespace")
        enter = ["nsenter", f"--net=/proc/{anchor.pid}/ns/net"]

        def run(command: str, *prefix: str) -> None:
            subprocess.run([*prefix, *command.split()], check=True)

        run(f"ip link add {DEVICE} type veth peer name far netns {anchor.pid}")
        try:
            for prefix, device, address in ([], DEVICE, NEAR), (enter, "far", FAR):
                run(f"ip address add {address}/30 dev {device}", *prefix)
                run(f"ip link set {device} up", *prefix)
                if megabits:
                    limit = f"tbf rate {megabits}mbit burst 16kb latency 100ms"
                    run(f"tc qdisc add dev {device} root {limit}", *prefix)
            yield enter
        finally:
            run(f"ip link delete {DEVICE}")


def bytes_received() -> int:
    """Over the link so far, headers included."""
    return int(Path("/proc/net/dev").read_text().partition(f"{DEVICE}:")[2].split()[0])
