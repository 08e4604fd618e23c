"""Each section runs in a process of its own, so that a crash or a hang costs only that section."""

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from types import ModuleType

from bench.paired import Row, Settings
from bench.processes import tree

# A row may take a minute for each second of one system's turns, and this much more.
PATIENCE_SECONDS = 120

# What a section keeps from row to row. It is closed when the section ends.
section_scope = contextlib.ExitStack()


def send_rows(section: ModuleType, rows: list[str], settings: Settings, pipe: Connection) -> None:
    with section_scope:
        for row in rows:
            try:
                pipe.send(section.measure(row, settings))
            except Exception:
                pipe.send(traceback.format_exc())


def measure_apart(
    section: ModuleType, rows: list[str], settings: Settings
) -> Iterator[tuple[str, Row | str]]:
    """Give each row's name with its figures, or with the reason that it has none."""
    patience = PATIENCE_SECONDS + 60 * settings.rounds * settings.round_seconds
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=send_rows, args=(section, rows, settings, theirs))
    process.start()
    assert process.pid is not None
    ended = os.pidfd_open(process.pid)  # The pipe would stay open for as long as its forks live.
    try:
        for row in rows:
            if ours in wait([ours, ended], patience):
                yield row, ours.recv()
            elif process.is_alive():
                kill_tree(process.pid)
                yield row, f"no result within {patience:.0f} s"
            else:
                yield row, f"the section's process ended with status {process.exitcode}"
        wait([ended], PATIENCE_SECONDS)
    finally:
        if process.is_alive():
            kill_tree(process.pid)
        process.join()
        os.close(ended)


def kill_tree(pid: int) -> None:
    for member in tree(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)
