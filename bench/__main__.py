"""Run envfarm's benchmarks, print the figures and save them as JSON."""

import argparse
import contextlib
import importlib
import os
import pkgutil
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from bench import network, sections
from bench.isolated import measure_apart
from bench.paired import Settings
from bench.pools.contenders import NAMES
from bench.report import Report


def find_sections() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(sections.__path__)]
    return {name: importlib.import_module(f"{sections.__name__}.{name}") for name in names}


def choose(words: list[str], known: dict[str, ModuleType]) -> dict[str, list[str]]:
    """Turn words like `tls` and `throughput:atari-8` into each section's rows."""
    chosen: dict[str, list[str]] = {}
    for word in words or known:
        name, _, row = word.partition(":")
        if name not in known:
            raise ValueError(f"no section {name!r}; there are {', '.join(known)}")
        rows = list(known[name].ROWS)
        if row and row not in rows:
            raise ValueError(f"{name} has no row {row!r}; it has {', '.join(rows)}")
        chosen.setdefault(name, []).extend([row] if row else rows)
    return chosen


def contender_names(text: str) -> str:
    for name in text.split(",") if text else ():
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"no contender {name!r}; there are {','.join(NAMES)}")
    return text


def make_parser(known: dict[str, ModuleType]) -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name}: {' '.join(section.ROWS)}" for name, section in known.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"sections and their rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", metavar="SECTION[:ROW]", help="default: all")
    parser.add_argument("--rounds", type=int, default=Settings.rounds)
    parser.add_argument("--round-seconds", type=float, default=Settings.round_seconds)
    parser.add_argument("--verified-steps", type=int, default=Settings.verified_steps)
    only = f"measure only some of the pools in `loop`: {','.join(NAMES)}"
    parser.add_argument("--only", type=contender_names, default="", metavar="NAME,...", help=only)
    parser.add_argument("--output", type=Path, default=Path("build/bench"), metavar="DIRECTORY")
    return parser


@contextlib.contextmanager
def standard_error_in(path: Path) -> Iterator[None]:
    """Keep what hundreds of simulators print as they start from burying the figures."""
    terminal = os.dup(2)
    with path.open("ab") as log:
        os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def main() -> None:
    known = find_sections()
    parser = make_parser(known)
    arguments = parser.parse_args()
    try:
        chosen = choose(arguments.words, known)
        settings = Settings(
            arguments.rounds, arguments.round_seconds, arguments.verified_steps, arguments.only
        )
    except ValueError as error:
        parser.error(str(error))

    network.isolate()
    for variable in "ENVFARM_LIST", "ENVFARM_KEY_FILE":
        os.environ.pop(variable, None)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    report = Report(settings, arguments.output, arguments.words)
    log = report.path.with_suffix(".log")
    print(f"standard error: {log}")
    with standard_error_in(log):
        for name, rows in chosen.items():
            report.begin_section(name, known[name].__doc__ or "")
            for row, outcome in measure_apart(known[name], rows, settings):
                report.add_row(name, row, outcome)
    print(f"\nSaved in {report.path}, after {report.seconds:.0f} s")
    if report.failures:
        sys.exit(f"These failed: {' '.join(report.failures)}")


if __name__ == "__main__":
    main()
