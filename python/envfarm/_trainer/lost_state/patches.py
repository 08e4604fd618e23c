"""Finds the user's functions inside libraries, which are too large to import again and compare."""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from envfarm._trainer.lost_state import origins
from envfarm._trainer.lost_state.reach import Reach


def _is_patch(value: Any, reach: Reach) -> bool:
    """A patch that an import of the env's own modules makes is made in workers too."""
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return _is_patch(value.__func__, reach)
    if kind is property:
        return _is_patch(value.fget, reach)
    if kind in (functools.partial, functools.partialmethod):
        return _is_patch(value.func, reach)
    if kind is not types.FunctionType:
        return origins.module_of(kind) == "unittest.mock"
    module = str(value.__globals__.get("__name__"))
    return module == "__main__" or (module not in reach.modules and origins.is_own(module))


def _globals_in_use(reach: Reach) -> Iterator[tuple[str, Any]]:
    """All of Gymnasium's count, since it wraps and seeds envs that never name those parts."""
    for module in list(sys.modules):
        is_core = f"{module}.".startswith("gymnasium.") and not module.startswith("gymnasium.envs.")
        if is_core or (module in reach.modules and not reach.follows(module)):
            namespace = origins.namespace_of(sys.modules.get(module))
            for name in list(namespace) if is_core else reach.names & namespace.keys():
                if not name.startswith("__"):
                    yield f"{module}.{name}", namespace[name]


def find(reach: Reach) -> list[str]:
    """The dotted paths of the patches that the factories' envs may meet."""
    used = dict(_globals_in_use(reach))
    values = *used.values(), *reach.objects.values()
    for kind in {id(each): each for each in values if issubclass(type(each), type)}.values():
        module = origins.module_of(kind)
        if not (origins.travels_whole(module) or reach.follows(module)):
            used |= {f"{module}.{kind.__qualname__}.{name}": x for name, x in vars(kind).items()}
    return [path for path, value in used.items() if _is_patch(value, reach)]
