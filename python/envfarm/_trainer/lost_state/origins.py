"""Tells the user's own modules from installed ones."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

import cloudpickle

# These are libraries even when they are run from a checkout.
_LIBRARIES = {"envfarm", "gymnasium", "numpy", "stable_baselines3", "torch"}


def namespace_of(module: object) -> dict[str, Any]:
    """Like vars(), which would make a lazy module load itself."""
    if not issubclass(type(module), types.ModuleType):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return namespace


def module_of(definition: object) -> str:
    """Some classes of extension modules have none."""
    return str(getattr(definition, "__module__", None))


def has_source(name: str) -> bool:
    """Whether a loaded module is Python source that a worker would import by this name."""
    spec = namespace_of(sys.modules.get(name)).get("__spec__")
    return getattr(spec, "name", None) == name and str(spec.origin).endswith(".py")  # type: ignore[union-attr]


@functools.cache
def _holds_installed_packages(folder: str) -> bool:
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def is_library(name: str) -> bool:
    top = name.partition(".")[0]
    return top in _LIBRARIES or top in sys.stdlib_module_names


def is_installed(spec: importlib.machinery.ModuleSpec) -> bool:
    path = str(spec.origin).removesuffix(os.sep + "__init__.py")
    return _holds_installed_packages(path.rsplit(os.sep, spec.name.count(".") + 1)[0])


def is_own(name: str) -> bool:
    """Whether a loaded module belongs to the user's project, and not to an installed package."""
    if is_library(name) or not has_source(name):
        return False
    return not is_installed(namespace_of(sys.modules[name])["__spec__"])


def find(name: str) -> importlib.machinery.ModuleSpec | None:
    """Like importlib.util.find_spec(), which would import the module's packages."""
    if name in sys.modules:
        spec: importlib.machinery.ModuleSpec | None = namespace_of(sys.modules[name]).get(
            "__spec__"
        )
        return spec
    package = name.rpartition(".")[0]
    if not package:
        return importlib.util.find_spec(name)
    folders = getattr(find(package), "submodule_search_locations", None)
    return importlib.machinery.PathFinder.find_spec(name, folders) if folders else None


def travels_whole(name: str) -> bool:
    """Whether pickles carry the functions and classes of this module, with their state."""
    by_value = cloudpickle.list_registry_pickle_by_value()
    return (
        name == "__main__"
        or name not in sys.modules
        or any(f"{name}.".startswith(f"{each}.") for each in by_value)
    )
