"""Finds the code and the data that factories can reach, without running any of it.

The search follows the user's own code and the packages of the envs. It stops at other libraries.
A module's global counts as reached once any reached code mentions its name.
"""

import collections
import contextlib
import dis
import functools
import gc
import importlib.util
import sys
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

import gymnasium

from envfarm._trainer import ship_code
from envfarm._trainer.lost_state import origins

_MOST_OBJECTS = 50_000
_MOST_ITEMS = 500  # Of one container.
_REGISTRY_MODULES = "gymnasium.envs", "gymnasium.envs.registration"  # The registry travels.
_LEAVES = {float, bool, bytes, type(None), types.BuiltinFunctionType}


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def imports_of(code: types.CodeType, package: str | None) -> Iterator[str]:
    """The modules that the code's import statements may name."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                module = importlib.util.resolve_name("." * level.argval + step.argval, package)
                yield module
                yield from (f"{module}.{name}" for name in names.argval or ())


def _holds_only_data(name: str) -> bool:
    """Such a module is a configuration, which is often read as a whole."""
    return not any(
        issubclass(type(value), type | types.FunctionType) and origins.module_of(value) == name
        for value in origins.namespace_of(sys.modules[name]).values()
    )


def _is_imported_by_workers(value: Any) -> bool:
    return (
        issubclass(type(value), type | types.FunctionType)
        and "<" not in value.__qualname__
        and not origins.travels_whole(origins.module_of(value))
    )


def _ids_like(texts: Iterable[str]) -> list[str]:
    """For each entry point, an id that could have been put together from one of these texts."""
    parts = [text for text in texts if sum(map(str.isalpha, text[:20])) > 3][:_MOST_ITEMS]
    specs = list(gymnasium.registry.values())
    ids = {str(x.entry_point): x.id for x in specs if any(part in x.id for part in parts)}
    return list(ids.values())


class Reach:
    def __init__(self, factories: Iterable[object]) -> None:
        self.globals: dict[str, set[str]] = collections.defaultdict(set)
        """For each followed module that workers import, the reached names."""
        self.codes: list[types.CodeType] = []
        self.user_codes: list[types.CodeType] = []
        """Those of `codes` that are not from an installed package."""
        self.objects: dict[int, Any] = {}
        self.names: set[str] = set()
        self.modules: set[str] = set()
        self._env_packages: set[str] = set()
        self._unloaded: set[str] = set()
        self._queue = collections.deque(factories)
        self._found_env = False
        self._search_pickle()
        self.held_numbers = [each for each in self.objects.values() if type(each) is int]
        self._search_modules()
        if "make" in self.names and not self._found_env:  # The id is worked out at run time.
            self._queue += _ids_like(x for x in self.objects.values() if type(x) is str)
            self._search_modules()

    def _search_modules(self) -> None:
        while self._queue and len(self.objects) < _MOST_OBJECTS:
            self._visit(self._queue.popleft())
            if not self._queue:
                self._read_globals()

    def _search_pickle(self) -> None:
        """Visit what a pickle would carry, and leave in the queue what it would only name."""
        named: list[object] = [None]
        while self._queue and len(self.objects) < _MOST_OBJECTS // 2:
            value = self._queue.popleft()
            if _is_imported_by_workers(value):
                named.append(value)
            else:
                self._visit(value, pickled=True)
        self._queue = collections.deque(named)

    @functools.cached_property
    def module_bodies(self) -> list[types.CodeType]:
        """The top-level code of the user's reached modules, which a worker runs again."""
        bodies = []
        for name in filter(origins.is_own, sorted(self.modules)):
            with contextlib.suppress(Exception):  # The file may have changed or gone.
                spec = origins.namespace_of(sys.modules[name])["__spec__"]
                bodies.append(spec.loader.get_code(name))
        return bodies

    def follows(self, module: str) -> bool:
        if module in _REGISTRY_MODULES:
            return False
        in_package = self._is_in_env_package(module)
        return origins.has_source(module) and (in_package or origins.is_own(module))

    def _read_globals(self) -> None:
        for module in sorted(self.modules):
            namespace = origins.namespace_of(sys.modules[module])
            names = self.names & namespace.keys()
            if not self.follows(module):
                self._queue += (namespace[n] for n in names if self._is_new_part(namespace[n]))
                continue
            if origins.is_own(module) and _holds_only_data(module):
                names = set(namespace)
            names = {name for name in names - self.globals[module] if not name.startswith("__")}
            self.globals[module] |= names
            self._queue += (namespace[name] for name in names)

    def _is_new_part(self, value: object) -> bool:
        """Of a library, only submodules and classes are looked at, since they may be patched."""
        return issubclass(type(value), type | types.ModuleType) and id(value) not in self.objects

    def _visit(self, value: Any, pickled: bool = False) -> None:
        kind = type(value)
        if kind in _LEAVES or value is gymnasium.registry or id(value) in self.objects:
            return
        self.objects[id(value)] = value
        if kind is str:
            self._visit_text(value)
        elif kind is types.FunctionType:
            self._visit_function(value, pickled)
        elif issubclass(kind, types.ModuleType):
            self._add_module(origins.namespace_of(value).get("__name__"))
        elif issubclass(kind, type):
            self._visit_class(value)
        elif kind not in (list, tuple, dict, set, frozenset):
            self._queue.append(kind)
            if origins.module_of(kind) != "logging":  # Each logger leads to all the others.
                self._queue += gc.get_referents(value)[:_MOST_ITEMS]
        elif len(value) <= _MOST_ITEMS:
            self._queue += gc.get_referents(value)

    def _add_module(self, name: object) -> None:
        if not isinstance(name, str):
            return
        if name not in sys.modules:
            self._read_unloaded(name)
        elif not origins.travels_whole(name):
            self.modules.add(name)

    def _read_unloaded(self, name: str) -> None:
        """The trainer need not have imported an env to have changed the modules that it uses."""
        if name in self._unloaded or len(self._unloaded) > _MOST_ITEMS or origins.is_library(name):
            return
        self._unloaded.add(name)
        try:
            spec: Any = origins.find(name)
            own = not origins.is_installed(spec)
            code = (own or self._is_in_env_package(name)) and spec.loader.get_code(name)
        except Exception:  # It is missing or broken, which the worker will report if it matters.
            return
        if code:
            self._visit_code(code, spec.parent, own)

    def _add_env_package(self, module: str) -> None:
        self._found_env = True
        top = module.partition(".")[0]
        if top in sys.modules and not origins.travels_whole(top):
            self._env_packages.add("gymnasium.envs." if top == "gymnasium" else f"{top}.")

    def _is_in_env_package(self, module: str) -> bool:
        return f"{module}.".startswith(tuple(self._env_packages))

    def _visit_text(self, text: str) -> None:
        """It may be an attribute's name or an env's id."""
        if len(text) > 200:
            return
        self.names.add(text)
        module, env_id = ship_code.split_id(text)
        self._add_module(module)
        if (spec := gymnasium.registry.get(env_id)) is None:
            return
        self._queue += spec.entry_point, spec.kwargs
        if isinstance(spec.entry_point, str):
            module, _, name = spec.entry_point.partition(":")
            self._add_env_package(module)
            self._add_module(module)
            self.names.add(name)

    def _visit_class(self, kind: type) -> None:
        module = origins.module_of(kind)
        is_env = gymnasium.Env in kind.__mro__[1:] and gymnasium.Wrapper not in kind.__mro__
        if is_env:
            self._add_env_package(module)
        self._queue += kind.__bases__
        if self.follows(module) or origins.travels_whole(module):
            self._add_definition(kind)
            self._queue += vars(kind).values()

    def _add_definition(self, value: type | types.FunctionType) -> None:
        if _is_imported_by_workers(value):
            self._add_module(origins.module_of(value))
            self.names.add(value.__qualname__.partition(".")[0])

    def _visit_function(self, function: types.FunctionType, pickled: bool) -> None:
        """A function that is `pickled` takes the values of its globals along."""
        self._queue += function.__closure__ or ()
        namespace = function.__globals__
        module = str(namespace.get("__name__"))
        own = origins.is_own(module) or origins.travels_whole(module)
        if not (own or pickled or self.follows(module)):
            return
        if not pickled:
            self._add_module(module)
            self._add_definition(function)
        self._queue += function.__defaults__, function.__kwdefaults__
        carried = namespace if pickled else {}
        names = self._visit_code(function.__code__, namespace.get("__package__"), own, carried)
        self._queue += map(namespace.get, names)

    def _visit_code(
        self, outer: types.CodeType, package: str | None, own: bool, carried: Container[str] = ()
    ) -> list[str]:
        """Returns the names that it mentions."""
        codes = list(_codes_in(outer))
        self.codes += codes
        self.user_codes += codes if own else ()
        names = [name for code in codes for name in code.co_names]
        self.names.update(name for name in names if name not in carried)
        for code in codes:
            self._queue += (each for each in code.co_consts if type(each) is str)
            for module in imports_of(code, package):
                self._add_module(module)
        return names
