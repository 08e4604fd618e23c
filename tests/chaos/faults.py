"""The kinds of harm, and a seeded schedule of them.

Each kind is a generator that does the harm, yields, and repairs it. One that finds no victim
returns without yielding, and is not counted.
"""

import random
import signal
from collections.abc import Callable
from dataclasses import dataclass

from hosts import GRACE, LEASE_TTL, STEP_TIMEOUT, Target, run, send

MEAN_GAP = 0.45
# Lengths lie on both sides of each deadline, so that some faults are outlived and some are not.
BRIEF = 0.1, 0.3
AROUND_STEP_TIMEOUT = 0.1, 2 * STEP_TIMEOUT
AROUND_LEASE_TTL = 0.1, 2 * LEASE_TTL
# To wait for a farm that is still stopping would hold up the repair of every other fault.
PAST_GRACE = 1.2 * GRACE, 2 * GRACE
# A private farm is not replaced, so it must come back before its trainer gives up on it.
PRIVATE_FREEZE = 0.1, 1.5


@dataclass
class Fault:
    kind: "Kind"
    target: Target
    start: float
    length: float
    rng: random.Random
    trainer: int


@dataclass(frozen=True)
class Kind:
    harm: Callable
    weight: float
    lengths: tuple = (0, 0)
    uses: str = ""  # Faults that use the same thing do not overlap on a target.
    private: bool = False  # It is aimed at the private farm, and not at a listed one.

    @property
    def name(self):
        return ("private: " if self.private else "") + self.harm.__name__.replace("_", " ")


def killing(fault, pids):
    if pids:
        send(fault.rng.choice(pids), signal.SIGKILL)
        yield


def freezing(pid):
    send(pid, signal.SIGSTOP)
    yield
    send(pid, signal.SIGCONT)


def restarting(host, number):
    with host.ending_farm(number):
        yield
    host.start_farm()


def filtering(host, table, hooks, rule):
    on_link = {"input": "iifname eth0", "output": "oifname eth0"}
    chains = (
        f"chain {hook} {{ type filter hook {hook} priority 0; {on_link[hook]} {rule}; }}\n"
        for hook in hooks
    )
    host.run("nft", "-f", "-", text=f"table ip {table} {{\n{''.join(chains)}}}\n")
    yield
    host.run("nft", "delete", "table", "ip", table)


def kill_a_worker(fault):
    return killing(fault, fault.target.workers())


def kill_all_workers(fault):
    if workers := fault.target.workers():
        for pid in workers:
            send(pid, signal.SIGKILL)
        yield


def kill_a_template(fault):
    return killing(fault, fault.target.templates())


def freeze_a_worker(fault):
    if workers := fault.target.workers():
        yield from freezing(fault.rng.choice(workers))


def kill_a_farm(fault):
    return restarting(fault.target, signal.SIGKILL)


def stop_a_farm(fault):
    return restarting(fault.target, signal.SIGTERM)


def freeze_a_farm(fault):
    if fault.target.farm_pid:
        yield from freezing(fault.target.farm_pid)


def drain_a_farm(fault):
    fault.target.drain()
    yield
    fault.target.drain("--undo")


def freeze_the_trainer(fault):
    return freezing(fault.trainer)


def drop_some_packets(fault):
    rule = f"meta l4proto tcp numgen random mod 100 < {fault.rng.randint(5, 40)} drop"
    return filtering(fault.target, "loss", ["input", "output"], rule)


def drop_all_packets_one_way(fault):
    return filtering(fault.target, "hole", [fault.rng.choice(["input", "output"])], "drop")


def reset_connections(fault):
    """New connections are let through: to refuse them would say that the farm is gone."""
    rule = "tcp flags & (psh | syn) == psh reject with tcp reset"
    return filtering(fault.target, "resets", [fault.rng.choice(["input", "output"])], rule)


def cut_a_link(fault):
    switch = (
        (lambda state: run("ip", "link", "set", fault.target.name, state))
        if fault.rng.random() < 0.5
        else (lambda state: fault.target.run("ip", "link", "set", "eth0", state))
    )
    switch("down")
    yield
    switch("up")


KINDS = [
    Kind(kill_a_worker, 28),
    Kind(freeze_a_worker, 15, AROUND_STEP_TIMEOUT),
    Kind(kill_a_template, 3),
    Kind(kill_a_farm, 5, AROUND_LEASE_TTL, "farm"),
    Kind(stop_a_farm, 2, PAST_GRACE, "farm"),
    Kind(freeze_a_farm, 6, AROUND_LEASE_TTL, "farm"),
    Kind(drain_a_farm, 6, AROUND_LEASE_TTL, "farm"),
    Kind(freeze_the_trainer, 2, AROUND_LEASE_TTL),
    Kind(drop_some_packets, 10, AROUND_LEASE_TTL, "loss"),
    Kind(drop_all_packets_one_way, 5, AROUND_LEASE_TTL, "hole"),
    Kind(reset_connections, 18, BRIEF, "resets"),
    Kind(cut_a_link, 6, AROUND_LEASE_TTL, "link"),
    Kind(kill_a_worker, 12, private=True),
    Kind(kill_all_workers, 2, private=True),
    Kind(freeze_a_worker, 6, AROUND_STEP_TIMEOUT, private=True),
    Kind(kill_a_template, 2, private=True),
    Kind(freeze_a_farm, 3, PRIVATE_FREEZE, "farm", private=True),
]


def schedule(seed, hosts, private_farm, trainer):
    """Faults without end, in order of their start. It opens with one of each kind."""
    rng = random.Random(seed)
    opening = rng.sample(KINDS, len(KINDS))
    busy_until = {}
    start = 0.0
    while True:
        start += rng.expovariate(1 / MEAN_GAP)
        kind = opening[-1] if opening else rng.choices(KINDS, [k.weight for k in KINDS])[0]
        targets = [private_farm] if kind.private else hosts
        free = [target for target in targets if busy_until.get((target, kind.uses), 0) < start]
        if not free:
            continue
        del opening[-1:]
        target, length = rng.choice(free), rng.uniform(*kind.lengths)
        if kind.uses:
            busy_until[target, kind.uses] = start + length
        yield Fault(kind, target, start, length, random.Random(rng.random()), trainer)
