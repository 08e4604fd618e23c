"""Shows on the trainer's standard error what its envs print on listed farms."""

import contextlib
import json
import secrets
import sys
import threading
import weakref

from envfarm import _client
from envfarm._trainer.options import as_text
from envfarm.errors import FarmError

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 2
_LONGEST_NAME = 38  # In bytes. With the suffix, it is all that a farmer keeps of its name.


def unique_name(name: str | None) -> str:
    """A farmer's name by which its envs' lines can be told from those of the key's other users."""
    start = (name or "python").encode(errors="ignore")[:_LONGEST_NAME].decode(errors="ignore")
    return f"{start}-{secrets.token_hex(4)}"


def _show_new_lines(farmer: _client.Farmer, holder: str, cursor: str | None) -> tuple[str, bool]:
    """Returns the next cursor, and whether more lines are waiting."""
    options = {"after": cursor, "limit": 10_000, "timeout": _PATIENCE_SECONDS}
    report = json.loads(farmer.ask("logs", as_text(options)))
    for entry in report["entries"]:
        if entry["holder"] and entry["holder"]["name"] == holder:
            sys.stderr.write(f"[{entry['farm']} pid {entry['pid']}] {entry['text']}\n")
    return report["cursor"], report["more"]


def _follow(farmer: _client.Farmer, holder: str, stopping: threading.Event) -> None:
    cursor, more, last = None, False, False
    with contextlib.closing(farmer), contextlib.suppress(FarmError):  # It has been closed at exit.
        while not last:
            last = stopping.wait(0 if more else _POLL_SECONDS)
            cursor, more = _show_new_lines(farmer, holder, cursor)


def _stop(thread: threading.Thread, stopping: threading.Event) -> None:
    if thread.is_alive() and thread is not threading.current_thread():  # Not so in a forked child.
        stopping.set()
        thread.join()


class Output:
    """Follows the envs of the farmer named `holder`, until it is closed or collected.

    It takes over `farmer`, which is another one, so that its waits never drive the envs' loop.
    """

    def __init__(self, farmer: _client.Farmer, holder: str) -> None:
        stopping = threading.Event()
        thread = threading.Thread(
            target=_follow, args=(farmer, holder, stopping), name="envfarm-output", daemon=True
        )
        thread.start()
        self.close = weakref.finalize(self, _stop, thread, stopping)
