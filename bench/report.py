"""Figures on the terminal and in a JSON file, with what it takes to repeat them."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import time
from pathlib import Path
from typing import Any

from bench.paired import Figure, Row, Settings

PACKAGES = (
    "numpy",
    "gymnasium",
    "mujoco",
    "ale-py",
    "stable-baselines3",
    "torch",
    "ray",
    "envpool",
    "torchrl",
    "pettingzoo",
    "supersuit",
    "pufferlib-core",
)


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "cpu": f"{len(os.sched_getaffinity(0))} x {model[1] if model else platform.machine()}",
        "memory": f"{memory / 2**30:.0f} GiB",
        "system": platform.platform(),
        "load": f"{os.getloadavg()[0]:.1f}",
    }


def describe_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        versions["envfarm"] = subprocess.check_output(command, text=True).strip()
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def describe_command(settings: Settings, words: list[str]) -> str:
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in dataclasses.asdict(settings).items()
        if value != getattr(Settings, name)
    ]
    variables = {"BENCH": words, "BENCH_FLAGS": flags}
    given = [f'{name}="{" ".join(value)}"' for name, value in variables.items() if value]
    return " ".join(["make bench", *given])


def format_number(number: float) -> str:
    """Three significant digits, or all of those before the point."""
    return format(number, ",.0f" if number >= 99.95 else "#.3g")


def format_figure(figure: Figure) -> str:
    median, p10, p90 = map(format_number, figure.summary().values())
    return f"{median:>10} {figure.unit} ({p10} to {p90})".ljust(44)


class Report:
    """The file is written after every row, so a run that is cut short keeps what it has."""

    def __init__(self, settings: Settings, directory: Path, words: list[str]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / time.strftime("%Y%m%d-%H%M%S.json")
        self._conditions: dict[str, dict[str, Any]] = {
            "machine": describe_machine(),
            "versions": describe_versions(),
            "settings": dataclasses.asdict(settings),
        }
        self._sections: dict[str, dict[str, Any]] = {}
        self._definitions: dict[str, str] = {}
        self._command = describe_command(settings, words)
        self.failures: dict[str, str] = {}
        self._start = time.monotonic()
        for topic, facts in self._conditions.items():
            print(f"{topic}:", ", ".join(f"{key} {value}" for key, value in facts.items() if value))
        print("figures: median (p10 to p90) over the rounds")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def begin_section(self, name: str, heading: str) -> None:
        self._sections[name] = {}
        self._definitions[name] = heading.strip()
        print(f"\n== {name}: {heading.strip()}", flush=True)

    def add_row(self, section: str, name: str, row: Row | str) -> None:
        """`row` is text if it failed."""
        print(f"\n{name} (at {self.seconds:.0f} s)")
        if isinstance(row, str):
            print(f"  FAILED: {row}", flush=True)
            self.failures[f"{section}:{name}"] = row
        else:
            for label, figures in row.items():
                print(f"  {label:<28}{''.join(map(format_figure, figures))}".rstrip(), flush=True)
            self._sections[section][name] = {
                label: [figure.summary() | dataclasses.asdict(figure) for figure in figures]
                for label, figures in row.items()
            }
        run = {"command": self._command, "seconds": self.seconds, **self._conditions}
        results = {"sections": self._sections, "failures": self.failures}
        run["definitions"] = self._definitions
        self.path.write_text(json.dumps(run | results, indent=1))
