"""What the kernel knows of other processes."""

import contextlib
import re
import time
from collections import defaultdict
from pathlib import Path


def live_children() -> dict[int, list[int]]:
    """Each process's children, oldest first."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            state, parent, start_time = fields[0], int(fields[1]), int(fields[19])
            if state != b"Z":
                found.append((start_time, int(path.parent.name), parent))
    children = defaultdict(list)
    for _, pid, parent in sorted(found):
        children[parent].append(pid)
    return children


def tree(pid: int) -> list[int]:
    """The process and all its descendants."""
    children, members = live_children(), [pid]
    for member in members:
        members.extend(children[member])
    return members


def youngest_descendant(pid: int) -> int:
    """Follow the youngest child down to a process that has none."""
    children = live_children()
    while children[pid]:
        pid = children[pid][-1]
    return pid


def mebibytes(pid: int, kind: str) -> float:
    """`kind` is "Rss" or "Pss"."""
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(rf"^{kind}: +(\d+) kB", text, re.MULTILINE)[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """From the clock that clock_getcpuclockid(3) names, which is finer than /proc's ticks."""
    return time.clock_gettime(~pid << 3 | 2)
