"""An env's exception as plain data, and an exception of the same type from that data."""

import contextlib
import pickle
import sys
import traceback
from typing import Any

from envfarm._codec import pickling
from envfarm._codec.objects import type_name
from envfarm._failures import _Pickles

# Each of a failure's fields is kept this small, so that the report always gets through.
_MAX_FIELD_BYTES = 1 << 16


def _shorten(text: str) -> str:
    """The text as valid UTF-8, without its middle if it is too long."""
    text = text.encode("utf-8", "backslashreplace").decode()
    half = _MAX_FIELD_BYTES // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n...\n{text[-half:]}"


def _message(error: BaseException) -> str:
    try:
        return _shorten(str(error))
    except Exception:
        return "<the exception has no text>"


def _pickled(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        data = pickling.dumps(value)
        if len(data) <= 16 * _MAX_FIELD_BYTES:
            return data
    return None


def is_plain(value: object) -> bool:
    """Whether the value is small, and packs without a pickle even when nested in a report."""
    from envfarm import _host  # A trainer only rebuilds, and needs no second extension.

    try:
        return len(_host.pack([[[[[value]]]]])) <= _MAX_FIELD_BYTES
    except (TypeError, ValueError):
        return False


def describe(error: BaseException, pickles: bool) -> dict[str, Any]:
    """The details of a failure, ready for the codec with the same `pickles`."""
    kind = type(error)
    details: dict[str, Any] = {
        "type": kind.__qualname__,
        "module": kind.__module__,
        "mro": [type_name(base) for base in kind.__mro__[:-1]],
        "message": _message(error),
        "traceback": _shorten("".join(traceback.format_exception(error))),
    }
    # An OSError's args leave out its file names.
    args = list(OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args)
    if is_plain(args):
        details["args"] = args
    if attributes := {name: value for name, value in vars(error).items() if is_plain(value)}:
        details["attributes"] = attributes
    if pickles:
        details["pickle"] = _Pickles(_pickled(error), _pickled(kind))
    return details


def _unpickled(data: bytes | None) -> Any:
    with contextlib.suppress(Exception):
        return data and pickle.loads(data)
    return None


def _imported_class(module: str, name: str) -> Any:
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = vars(found)[part]  # Not getattr(): a lazy module would import.
    return found


def _instance(kind: Any, details: dict[str, Any]) -> Exception | None:
    """An instance of `kind`. Only a built-in constructor runs, since a peer chose the arguments."""
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return None
    base: Any = next(
        each
        for each in kind.__mro__
        if each.__module__ == "builtins" and issubclass(each, Exception)
    )
    args = details.get("args", [details["message"]])
    error: Exception = base.__new__(kind, *args)
    base.__init__(error, *args)
    for name, value in details.get("attributes", {}).items():
        # Data may not take the place of a method.
        if not hasattr(kind, name) or not callable(getattr(kind, name)):
            vars(error)[name] = value
    # These two raise if showing the exception needs an attribute that did not travel.
    traceback.format_exception_only(error)
    str(error)
    return error if type(error) is kind else None


def rebuild(details: Any) -> BaseException | None:
    """An exception of the type that the env raised, or None. Imports nothing that a peer names."""
    with contextlib.suppress(Exception):
        kind = None
        if isinstance(pickles := details.get("pickle"), _Pickles):
            error = _unpickled(pickles.exception)
            # A constructor that formats its message would have formatted it twice.
            if isinstance(error, Exception) and _message(error) == details["message"]:
                return error
            kind = _unpickled(pickles.kind)
        return _instance(kind or _imported_class(details["module"], details["type"]), details)
    return None
