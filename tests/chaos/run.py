"""Train on three farms while doing them harm, then see that nothing was lost or is left over."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from faults import KINDS, schedule
from hosts import CAPACITY, TIMEOUT, Failure, Host, processes, run, wait_until


def enter_namespaces():
    """Become the first process of a world with no route out, which ends when this process does."""
    if os.getpid() == 1:
        return
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ.pop("ENVFARM_KEY_FILE", None)
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
    os.execvp(
        "setpriv", ["setpriv", "--pdeathsig=KILL", *unshare, sys.executable, *sys.orig_argv[1:]]
    )


class Chaos:
    def __init__(self, build, folder):
        self.build = build
        self.folder = folder
        self.hosts = [Host(number, build, folder, keyed=number == 2) for number in range(3)]
        self.counts = Counter()
        self.repairs = []
        self.began = 0.0

    def start_trainer(self):
        farms = json.dumps([host.entry() for host in self.hosts])
        with (self.folder / "trainer.log").open("w") as log:
            self.trainer = subprocess.Popen(
                [self.build / "tests/chaos/trainer", farms, str(CAPACITY * len(self.hosts))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        if self.trainer.stdout.readline() != "training\n":
            raise Failure("the trainer did not begin")

    def note(self, text):
        with (self.folder / "faults.log").open("a") as log:
            print(f"{time.monotonic():.3f} {text}", file=log)

    def pause_until(self, moment):
        """If the machine has fallen behind, the schedule slips, so that faults never bunch up."""
        self.began = max(self.began, time.monotonic() - moment)
        time.sleep(max(0, self.began + moment - time.monotonic()))
        for host in self.hosts:
            host.check_farm()
        if self.trainer.poll() is not None:
            raise Failure(f"the trainer ended with status {self.trainer.returncode}")

    def repair_until(self, moment):
        self.repairs.sort(key=lambda repair: repair[0])
        while self.repairs and self.repairs[0][0] <= moment:
            end, harm = self.repairs.pop(0)
            self.pause_until(end)
            next(harm, None)

    def do_harm(self, seed, count):
        for fault in schedule(seed, self.hosts, self.trainer.pid):
            if self.counts.total() == count:
                break
            self.repair_until(fault.start)
            self.pause_until(fault.start)
            harm = fault.kind.harm(fault)
            if next(harm, "no victim") is None:
                self.note(f"{fault.host.name}: {fault.kind.name}, for {fault.length:.2f} s")
                self.counts[fault.kind] += 1
                self.repairs.append((fault.start + fault.length, harm))
                if self.counts.total() % 100 == 0:
                    print(f"{self.counts.total()} faults", flush=True)
        self.repair_until(float("inf"))

    def finish_training(self):
        """Return a row for each style: name, steps, episodes, faults reported, errors raised."""
        try:
            output, _ = self.trainer.communicate(timeout=2 * TIMEOUT)
        except subprocess.TimeoutExpired:
            raise Failure("the trainer did not recover") from None
        if self.trainer.returncode:
            raise Failure(f"the trainer ended with status {self.trainer.returncode}")
        rows = (line.split("\t") for line in output.splitlines())
        return [(name, *map(int, figures)) for name, *figures in rows]

    def check_leftovers(self, baselines):
        for host, before in zip(self.hosts, baselines, strict=True):
            wait_until(
                lambda host=host, before=before: host.resources() == before,
                lambda host=host, before=before: (
                    f"{host.name} began with these processes and descriptors, {before}, "
                    f"and is left with {host.resources()}"
                ),
            )
            host.end_farm(signal.SIGTERM)
            host.close()
        wait_until(lambda: len(processes()) == 1, lambda: f"processes are left: {processes()}")

    def play(self, seed, count):
        for host in self.hosts:
            host.start_farm()
        baselines = [host.resources() for host in self.hosts]
        self.start_trainer()
        self.do_harm(seed, count)
        rows = self.finish_training()
        self.check_leftovers(baselines)
        if count >= len(KINDS) and not any(faults or raised for *_, faults, raised in rows):
            raise Failure("no fault reached the trainer, so the run shows nothing")
        return rows


def report(counts, rows):
    for kind in KINDS:
        print(f"{kind.name:26}{counts[kind]:9}")
    print(f"\n{'':26}{'steps':>9}{'episodes':>9}{'faults':>9}{'raised':>9}")
    for name, *figures in [*rows, ("all", *(sum(row[i] for row in rows) for i in range(1, 5)))]:
        print(f"{name:26}" + "".join(f"{figure:9}" for figure in figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder; logs go to chaos/ in it")
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    arguments = parser.parse_args()
    if arguments.faults < 0:
        parser.error("--faults cannot be negative")
    enter_namespaces()

    build = arguments.build.resolve()
    folder = build / "chaos"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    again = f"make chaos FAULTS={arguments.faults} SEED={arguments.seed}"
    print(again, flush=True)
    began = time.monotonic()
    run("ip", "link", "set", "lo", "up")
    try:
        chaos = Chaos(build, folder)
        rows = chaos.play(arguments.seed, arguments.faults)
    except Failure as failure:
        for log in sorted(folder.glob("*.log")):
            print(f"--- {log}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
        sys.exit(f"\n{failure}\nFor the same schedule: {again}")
    report(chaos.counts, rows)
    print(
        f"\n{arguments.faults} faults in {time.monotonic() - began:.0f} s. Every step is accounted"
        " for, every slot is back, and no process or descriptor is left."
    )


if __name__ == "__main__":
    main()
