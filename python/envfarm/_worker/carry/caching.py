"""A cache for functions of classes."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_T = TypeVar("_T")


def cached(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """As `functools.cache`, whose type says that a class cannot be hashed."""
    return cast("Callable[_P, _T]", functools.cache(function))
