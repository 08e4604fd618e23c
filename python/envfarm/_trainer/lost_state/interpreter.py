"""Finds what the trainer has done to its interpreter as a whole, where the envs would meet it."""

import builtins
import dis
import sys
import warnings
from collections.abc import Iterator

import numpy as np

from envfarm._trainer import hazards
from envfarm._trainer.lost_state import origins
from envfarm._trainer.lost_state.reach import Reach, imports_of

_BUILTIN_HOMES = "builtins", "io", "_io", "_sitebuiltins"
_UNPICKLERS = {"cloudpickle", "dill", "joblib", "pickle", "torch"}
_NUMPY_PRINTING = {"precision": 8, "threshold": 1000, "suppress": False, "linewidth": 75}


def settings(reach: Reach) -> Iterator[str]:
    """Each thing that the trainer has done, as words that follow "the trainer has"."""
    if "raise" in np.geterr().values():
        yield "made NumPy raise, by np.seterr"
    if any(each[0] == "error" and each[2].__module__ == "builtins" for each in warnings.filters):
        yield "turned warnings into errors"
    used = {name: sys.modules[name] for name in reach.modules}
    if (torch := used.get("torch")) and torch.get_default_dtype() != torch.float32:
        yield "called torch.set_default_dtype"
    if (socket := used.get("socket")) and socket.getdefaulttimeout() is not None:
        yield "called socket.setdefaulttimeout"
    if (decimal := sys.modules.get("decimal")) and "Decimal" in reach.names:
        context = decimal.getcontext()
        if (context.prec, context.rounding) != (28, decimal.ROUND_HALF_EVEN):
            yield "changed the context of decimal"
    if names := _added_builtins(reach):
        yield f"set builtins.{min(names)}"


def _added_builtins(reach: Reach) -> set[str]:
    added = {
        name
        for name in reach.names & vars(builtins).keys() - {"Ellipsis", "NotImplemented"}
        if not name.startswith("__")
        and origins.module_of(vars(builtins)[name]) not in _BUILTIN_HOMES
    }
    return {
        step.argval
        for code in reach.user_codes
        if added.intersection(code.co_names)
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL" and step.argval in added
    }


def missing_modules(reach: Reach) -> list[str]:
    """The modules that the user's code imports, and that a worker would not find by that name."""
    codes = *reach.user_codes, *reach.module_bodies
    imported = {name.partition(".")[0] for code in codes for name in imports_of(code, None)}
    return [
        name
        for name in imported - sys.stdlib_module_names
        if name == "__main__" or (not origins.is_library(name) and hazards.of_module(name))
    ]


def signs(reach: Reach) -> Iterator[str]:
    """Causes that most envs with these signs do not depend on."""
    if not _NUMPY_PRINTING.items() <= np.get_printoptions().items():
        yield "the trainer has changed how arrays become text, by np.set_printoptions"
    script = origins.namespace_of(sys.modules.get("__main__")).values()
    if (
        _UNPICKLERS & reach.modules
        and any({"load", "loads"}.intersection(code.co_names) for code in reach.user_codes)
        and any(issubclass(type(x), type) and origins.module_of(x) == "__main__" for x in script)
    ):
        yield "the envs may load a pickle that names a class of the trainer's script"
