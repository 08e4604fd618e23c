"""Pickles the values that pass between a trainer and the workers that run its code.

A class that cannot be imported travels whole, and cloudpickle maps it back to the original by a
tracking id. A worker that descends from a fork of the trainer has such classes without any pickle,
so they get their ids before the fork, and that worker sends the id alone.
"""

import io
import sys
from typing import Any

import cloudpickle
from cloudpickle import cloudpickle as tracker

_HEAP_TYPE = 1 << 9  # The flag of a class that was made at run time.

# Only in such a worker: the tracking id of each class that the trainer has too, by its id().
inherited_classes: dict[int, tuple[type, str]] = {}


def _all_classes() -> dict[int, type]:
    found: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        kind = pending.pop()
        if id(kind) not in found:
            found[id(kind)] = kind
            pending += type.__subclasses__(kind)
    return found


def track_local_classes() -> dict[int, tuple[type, str]]:
    """Give an id to each class that would travel whole. The result is for `inherited_classes`."""
    by_value = tuple(f"{name}." for name in cloudpickle.list_registry_pickle_by_value())
    by_value += ("__main__.",)
    return {
        key: (kind, tracker._get_or_create_tracker_id(kind))
        for key, kind in _all_classes().items()
        if kind.__flags__ & _HEAP_TYPE
        and isinstance(module := kind.__dict__.get("__module__"), str)
        and (
            module not in sys.modules
            or "<locals>" in kind.__qualname__
            or f"{module}.".startswith(by_value)
        )
        and type(kind).__hash__ is not None
    }


def tracked_class(tracking_id: str, name: str) -> Any:
    try:
        return tracker._DYNAMIC_CLASS_TRACKER_BY_ID[tracking_id]
    except KeyError:
        raise LookupError(f"this process does not have the trainer's class {name}") from None


class _InheritedPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if known := inherited_classes.get(id(value)):
            return tracked_class, (known[1], known[0].__qualname__)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    if not inherited_classes:
        return bytes(cloudpickle.dumps(value))
    file = io.BytesIO()
    _InheritedPickler(file).dump(value)
    return file.getvalue()
