"""Each kind of state that a fork keeps and a pickle of the factories does not."""

import dis
import logging
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from envfarm._trainer.lost_state import (
    digests,
    fresh_import,
    interpreter,
    origins,
    patches,
    set_order,
)
from envfarm._trainer.lost_state.reach import Reach

_MOST_NAMED = 5
_DESCRIPTOR_NAME = re.compile(r"(^|_)(fds?|descriptors?)($|_)|^(fdopen|fromfd)$")
_LOG_METHODS = {"debug", "info", "warning", "error", "exception", "critical", "log"}

# The last fork's answer, by its question. It serves while the trainer's values agree with it.
_last_import: dict[object, fresh_import.Digests] = {}


class Loss(NamedTuple):
    cause: str
    remedy: str
    certain: bool = True
    """False if most envs that show this sign do not depend on it."""


def _listing(paths: Iterable[str]) -> str:
    ordered = sorted(paths)
    more = len(ordered) - _MOST_NAMED
    return ", ".join(ordered[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _differences(ours: fresh_import.Digests, fresh: fresh_import.Digests) -> set[str]:
    return (fresh.keys() - ours.keys()) | {
        path
        for path, each in ours.items()
        if fresh.get(path) not in (each, each._replace(generators=()))
    }


def _modified_at(module: str) -> int | None:
    try:
        return os.stat(origins.namespace_of(sys.modules[module])["__spec__"].origin).st_mtime_ns
    except OSError:
        return None


def _changed_globals(reach: Reach) -> Iterator[Loss]:
    wanted = {module: names for module, names in reach.globals.items() if names}
    question = frozenset((name, _modified_at(name), *sorted(wanted[name])) for name in wanted)
    ours = digests.of_globals(wanted)
    if not _differences(ours, _last_import.get(question, {})):
        return
    fresh = fresh_import.digests_of(wanted)
    remedy = "Set such values inside the factory"
    if fresh is None:
        cause = f"the trainer may have changed {_listing(wanted)}, which could not be checked"
        yield Loss(cause, remedy, certain=False)
        return
    _last_import.clear()
    _last_import[question] = fresh
    if changed := _differences(ours, fresh):
        cause = f"a worker's own import would not give the trainer's value of {_listing(changed)}"
        yield Loss(cause, remedy)


def _patched_libraries(reach: Reach) -> Iterator[Loss]:
    if patched := patches.find(reach):
        yield Loss(f"the trainer has patched {_listing(patched)}", "Patch inside the factory")


def _interpreter_state(reach: Reach) -> Iterator[Loss]:
    remedy = "Do that inside the factory"
    for setting in interpreter.settings(reach):
        yield Loss(f"the trainer has {setting}", remedy)
    if missing := interpreter.missing_modules(reach):
        cause = f"the envs import {_listing(missing)}, which a worker would not find on sys.path"
        yield Loss(cause, "Import it from a file on sys.path")
    for sign in interpreter.signs(reach):
        yield Loss(sign, "Set that up inside the factory", certain=False)


def _uses_descriptors(code: types.CodeType) -> bool:
    names = {*code.co_names, *code.co_varnames, *code.co_freevars}
    calls_os = "os" in names and names & {"read", "write", "pread", "pwrite", "readv", "writev"}
    return bool(calls_os) or any(map(_DESCRIPTOR_NAME.search, names))


def _descriptors(reach: Reach) -> Iterator[Loss]:
    if not any(map(_uses_descriptors, reach.user_codes)):
        return
    for number in reach.held_numbers:
        if 2 < number < 1 << 20 and os.path.lexists(f"/dev/fd/{number}"):
            cause = f"a factory seems to hold the trainer's file descriptor {number}"
            yield Loss(cause, "Open it inside the factory")
            return


def _string_hashes(reach: Reach, private: bool) -> Iterator[Loss]:
    if os.environ.get("PYTHONHASHSEED", "random") != "random":
        return
    remedy = "Sort the set, or set PYTHONHASHSEED everywhere"
    cause = "the envs use hash() or a set of strings, whose order is the trainer's only in a fork"
    if place := set_order.first_use(reach):
        yield Loss(f"{cause} ({place})", remedy, certain=private)
    elif any(
        type(each) in (set, frozenset) and sum(type(item) is str for item in each) > 1
        for each in reach.objects.values()
    ):
        yield Loss(cause, remedy, certain=False)


def _is_configured(logger: logging.Logger | None) -> bool:
    while logger is not None:
        default = logging.WARNING if logger is logging.root else logging.NOTSET
        if logger.level != default or any(
            not isinstance(each, logging.NullHandler) for each in logger.handlers
        ):
            return True
        logger = logger.parent if logger.propagate else None
    return False


def _log_settings(reach: Reach, private: bool) -> Iterator[Loss]:
    if not any(_LOG_METHODS.intersection(code.co_names) for code in reach.codes):
        return
    loggers = [each for each in reach.objects.values() if issubclass(type(each), logging.Logger)]
    if "logging" in reach.modules or "getLogger" in reach.names:
        loggers += [logging.root]
        loggers += map(logging.getLogger, reach.names & logging.root.manager.loggerDict.keys())
    if any(map(_is_configured, loggers)):
        cause = "the envs log, and a clean worker lacks the trainer's log handlers and levels"
        # Nobody expects the log handlers of a trainer on another machine.
        yield Loss(cause, "Set up logging inside the factory", certain=private)


def _numpy_random_calls(code: types.CodeType) -> set[str]:
    """Each NAME of an `np.random.NAME` in the code."""
    if "random" not in code.co_names:
        return set()
    words = [each.argval for each in dis.get_instructions(code)]
    triples = zip(words, words[1:], words[2:], strict=False)
    return {str(name) for a, b, name in triples if a in ("np", "numpy") and b == "random"}


def of_seeding(reach: Reach) -> Loss | None:
    """Workers seed `np.random` anew, even those that inherit without being asked to."""
    # np.random.seed drops the entropy with which the generator was first seeded.
    if getattr(vars(np.random.mtrand)["_rand"]._bit_generator, "_seed_seq", True) is not None:
        return None
    calls = {name for code in reach.user_codes for name in _numpy_random_calls(code)}
    if "seed" in calls or not calls & vars(np.random.RandomState).keys():
        return None
    cause = "the envs draw from np.random, and the trainer's np.random.seed does not reach workers"
    return Loss(cause, "For runs that repeat, draw from the env's np_random")


def of_state(reach: Reach, private: bool) -> Iterator[Loss]:
    """What a clean worker would lack, and a fork has. The search that costs most comes last."""
    yield from _patched_libraries(reach)
    yield from _interpreter_state(reach)
    yield from _descriptors(reach)
    yield from _log_settings(reach, private)
    yield from _string_hashes(reach, private)
    yield from _changed_globals(reach)
