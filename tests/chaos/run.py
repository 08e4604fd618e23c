"""Train on four farms while doing them harm, then see that nothing was lost or is left over."""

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
from hosts import (
    CAPACITY,
    PRIVATE_CAPACITY,
    TIMEOUT,
    Failure,
    Host,
    PrivateFarm,
    farm_flags,
    processes,
    run,
    wait_until,
)

# A run of this many faults is long enough for the rarer recoveries to be certain.
LONG_RUN = 200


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
        self.output = folder / "trainer.out"
        self.hosts = [Host(number, build, folder, keyed=number == 2) for number in range(3)]
        self.counts = Counter()
        self.repairs = []
        self.began = 0.0

    def start_trainer(self):
        command = [self.build / "tests/chaos/trainer"]
        command += [json.dumps([host.entry() for host in self.hosts])]
        command += [str(CAPACITY * len(self.hosts)), str(PRIVATE_CAPACITY)]
        command += [self.build / "bin/farm", *farm_flags(self.build, PRIVATE_CAPACITY)]
        with self.output.open("w") as output, (self.folder / "trainer.log").open("w") as log:
            self.trainer = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=log, bufsize=0
            )
        self.wait_for_trainer("training", "the trainer did not begin")
        self.private_farm = PrivateFarm(self.trainer.pid)
        wait_until(
            self.private_farm.uses_shared_memory,
            lambda: "the private farm's observations do not go through shared memory",
        )

    def check_trainer(self):
        if self.trainer.poll() is not None:
            raise Failure(f"the trainer ended with status {self.trainer.returncode}")

    def wait_for_trainer(self, line, message):
        def has_printed():
            self.check_trainer()
            return line in self.output.read_text().splitlines()

        wait_until(has_printed, lambda: message, 2 * TIMEOUT)

    def note(self, text):
        with (self.folder / "faults.log").open("a") as log:
            print(f"{time.monotonic():.3f} {text}", file=log)

    def pause_until(self, moment):
        """If the machine has fallen behind, the schedule slips, so that faults never bunch up."""
        self.began = max(self.began, time.monotonic() - moment)
        time.sleep(max(0, self.began + moment - time.monotonic()))
        for host in self.hosts:
            host.check_farm()
        self.check_trainer()

    def repair_until(self, moment):
        self.repairs.sort(key=lambda repair: repair[0])
        while self.repairs and self.repairs[0][0] <= moment:
            end, harm = self.repairs.pop(0)
            self.pause_until(end)
            next(harm, None)

    def do_harm(self, seed, count):
        for fault in schedule(seed, self.hosts, self.private_farm, self.trainer.pid):
            if self.counts.total() == count:
                break
            self.repair_until(fault.start)
            self.pause_until(fault.start)
            harm = fault.kind.harm(fault)
            if next(harm, "no victim") is None:
                self.note(f"{fault.kind.name} ({fault.target.name}), for {fault.length:.2f} s")
                self.counts[fault.kind] += 1
                self.repairs.append((fault.start + fault.length, harm))
                if self.counts.total() % 100 == 0:
                    print(f"{self.counts.total()} faults", flush=True)
        self.repair_until(float("inf"))

    def finish_training(self):
        """Return each style's figures, as {style: {column: figure}}."""
        self.trainer.stdin.write(b"\n")
        self.wait_for_trainer("released", "the trainer did not recover")
        lines = self.output.read_text().splitlines()[1:-1]
        (_, *columns), *rows = (line.split("\t") for line in lines)
        return {name: dict(zip(columns, map(int, row), strict=True)) for name, *row in rows}

    def close_trainer(self):
        """The private farm ends with its trainer, so its leftovers are looked for first."""
        wait_until(
            self.private_farm.is_idle,
            lambda: f"the private farm is left with {self.private_farm.own_processes()}",
        )
        self.trainer.stdin.close()
        wait_until(lambda: self.trainer.poll() is not None, lambda: "the trainer did not end")
        if self.trainer.returncode:
            raise Failure(f"the trainer ended with status {self.trainer.returncode}")

    def check_leftovers(self, baselines):
        for host, before in zip(self.hosts, baselines, strict=True):
            wait_until(
                lambda host=host, before=before: host.resources() == before,
                lambda host=host, before=before: (
                    f"{host.name} began with these processes and descriptors, {before}, "
                    f"and is left with {host.resources()}"
                ),
            )
            with host.ending_farm(signal.SIGTERM):
                host.close()
        wait_until(lambda: len(processes()) == 1, lambda: f"processes are left: {processes()}")

    def play(self, seed, count):
        for host in self.hosts:
            host.start_farm()
        baselines = [host.resources() for host in self.hosts]
        self.start_trainer()
        self.do_harm(seed, count)
        styles = self.finish_training()
        self.close_trainer()
        self.check_leftovers(baselines)
        check_coverage(styles, count)
        return styles


def check_coverage(styles, count):
    """Fail a run in which a kind of recovery never took place, since it shows nothing of it."""
    required = []
    if count >= len(KINDS):
        required += [
            (private, column)
            for private in (False, True)
            for column in ("cut short", "replays", "continued")
        ]
    if count >= LONG_RUN:
        required += [(False, column) for column in ("raised", "fallbacks", "moves", "checkpoint")]
    for private, column in required:
        rows = (row for name, row in styles.items() if name.startswith("private") == private)
        if not any(row[column] for row in rows):
            where = "the private farm" if private else "the listed farms"
            raise Failure(f'"{column}" is 0 on {where}, so the run shows nothing of that')


def report(counts, styles):
    for kind in KINDS:
        print(f"{kind.name:44}{counts[kind]:11,}")
    columns = list(next(iter(styles.values())))
    total = {column: sum(row[column] for row in styles.values()) for column in columns}
    print(f"\n{'':44}" + "".join(f"{column:>11}" for column in columns))
    for name, row in {**styles, "all": total}.items():
        print(f"{name:44}" + "".join(f"{figure:11,}" for figure in row.values()))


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
        styles = chaos.play(arguments.seed, arguments.faults)
    except Failure as failure:
        for log in sorted(folder.glob("*.log")):
            print(f"--- {log}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
        sys.exit(f"\n{failure}\nFor the same schedule: {again}")
    report(chaos.counts, styles)
    print(
        f"\n{arguments.faults} faults in {time.monotonic() - began:.0f} s. Every step is accounted"
        " for, every slot is back, and no process or descriptor is left."
    )


if __name__ == "__main__":
    main()
