"""The kinds of harm, and a seeded schedule of them.

Each kind is a generator that does the harm, yields, and repairs it. One that finds no victim
returns without yielding, and is not counted.
"""

import random
import signal
from collections.abc import Callable
from dataclasses import dataclass

from hosts import LEASE_TTL, STEP_TIMEOUT, Host, run, send

MEAN_GAP = 0.45
# Lengths lie on both sides of each deadline, so that some faults are outlived and some are not.
BRIEF = 0.1, 0.3
AROUND_STEP_TIMEOUT = 0.1, 2 * STEP_TIMEOUT
AROUND_LEASE_TTL = 0.1, 2 * LEASE_TTL


@dataclass
class Fault:
    kind: "Kind"
    host: Host
    start: float
    length: float
    rng: random.Random
    trainer: int


@dataclass(frozen=True)
class Kind:
    harm: Callable
    weight: float
    lengths: tuple = (0, 0)
    uses: str = ""  # Faults that use the same thing do not overlap on a host.

    @property
    def name(self):
        return self.harm.__name__.replace("_", " ")


def killing(fault, pids):
    if pids:
        send(fault.rng.choice(pids), signal.SIGKILL)
        yield


def freezing(pid):
    send(pid, signal.SIGSTOP)
    yield
    send(pid, signal.SIGCONT)


def restarting(host, number):
    host.end_farm(number)
    yield
    host.start_farm()


def filtering(host, table, hooks, rule):
    chains = (f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}\n" for hook in hooks)
    host.run("nft", "-f", "-", text=f"table ip {table} {{\n{''.join(chains)}}}\n")
    yield
    host.run("nft", "delete", "table", "ip", table)


def kill_a_worker(fault):
    return killing(fault, fault.host.workers())


def kill_a_template(fault):
    return killing(fault, fault.host.templates())


def freeze_a_worker(fault):
    if workers := fault.host.workers():
        yield from freezing(fault.rng.choice(workers))


def kill_a_farm(fault):
    return restarting(fault.host, signal.SIGKILL)


def stop_a_farm(fault):
    return restarting(fault.host, signal.SIGTERM)


def freeze_a_farm(fault):
    if fault.host.farm:
        yield from freezing(fault.host.farm.pid)


def freeze_the_trainer(fault):
    return freezing(fault.trainer)


def drop_some_packets(fault):
    rule = f"meta l4proto tcp numgen random mod 100 < {fault.rng.randint(5, 40)} drop"
    return filtering(fault.host, "loss", ["input", "output"], rule)


def drop_all_packets_one_way(fault):
    return filtering(fault.host, "hole", [fault.rng.choice(["input", "output"])], "drop")


def reset_connections(fault):
    """New connections are let through: to refuse them would say that the farm is gone."""
    rule = "tcp flags & (psh | syn) == psh reject with tcp reset"
    return filtering(fault.host, "resets", [fault.rng.choice(["input", "output"])], rule)


def cut_a_link(fault):
    switch = (
        (lambda state: run("ip", "link", "set", fault.host.name, state))
        if fault.rng.random() < 0.5
        else (lambda state: fault.host.run("ip", "link", "set", "eth0", state))
    )
    switch("down")
    yield
    switch("up")


KINDS = [
    Kind(kill_a_worker, 28),
    Kind(freeze_a_worker, 15, AROUND_STEP_TIMEOUT),
    Kind(kill_a_template, 3),
    Kind(kill_a_farm, 5, AROUND_LEASE_TTL, "farm"),
    Kind(stop_a_farm, 2, BRIEF, "farm"),
    Kind(freeze_a_farm, 6, AROUND_LEASE_TTL, "farm"),
    Kind(freeze_the_trainer, 2, AROUND_LEASE_TTL),
    Kind(drop_some_packets, 10, AROUND_LEASE_TTL, "loss"),
    Kind(drop_all_packets_one_way, 5, AROUND_LEASE_TTL, "hole"),
    Kind(reset_connections, 18, BRIEF, "resets"),
    Kind(cut_a_link, 6, AROUND_LEASE_TTL, "link"),
]


def schedule(seed, hosts, trainer):
    """Faults without end, in order of their start. It opens with one of each kind."""
    rng = random.Random(seed)
    opening = rng.sample(KINDS, len(KINDS))
    busy_until = {}
    start = 0.0
    while True:
        start += rng.expovariate(1 / MEAN_GAP)
        kind = opening[-1] if opening else rng.choices(KINDS, [k.weight for k in KINDS])[0]
        free = [host for host in hosts if busy_until.get((host, kind.uses), 0) < start]
        if not free:
            continue
        del opening[-1:]
        host, length = rng.choice(free), rng.uniform(*kind.lengths)
        if kind.uses:
            busy_until[host, kind.uses] = start + length
        yield Fault(kind, host, start, length, random.Random(rng.random()), trainer)
