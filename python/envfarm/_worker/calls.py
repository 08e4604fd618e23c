"""What a trainer may ask of an env besides reset and step."""

from typing import Any

from gymnasium import Env

from envfarm._codec.objects import type_name
from envfarm._worker.wrapper_state import is_game, layers_of

SETTERS = ("set", "set_outer")
_VERBS = (
    "call",
    "get",
    "method",
    "view",
    "has",
    "is_wrapped",
    "render",
    "reseed",
    "with_effects",
    *SETTERS,
)


class InvalidRequest(Exception):
    """The request is at fault, not the env."""


def read_request(request: Any, pickles: bool) -> tuple[str, str, list[Any], dict[str, Any]]:
    """The fields of [verb, name, args, kwargs], of which the last three may be nil or absent."""
    if not isinstance(request, list | tuple) or not 1 <= len(request) <= 4:
        raise InvalidRequest("a call is [verb, name, args, kwargs]")
    verb, name, args, kwargs = (*request, None, None, None)[:4]
    if not isinstance(verb, str) or verb not in _VERBS:
        raise InvalidRequest(f"unknown verb {verb!r}: the verbs are {', '.join(_VERBS)}")
    if verb == "render":
        return verb, "render", [], {}
    if not (
        isinstance(name, str)
        and isinstance(args, list | tuple | None)
        and isinstance(kwargs, dict | None)
    ):
        raise InvalidRequest("a call's name is text, its args an array and its kwargs a map")
    if verb in (*SETTERS, "reseed", "with_effects") and len(args or ()) != 1:
        raise InvalidRequest(f"{verb} takes one argument, the value")
    if verb == "call" and name in ("reset", "step", "close"):
        raise InvalidRequest(f"{name} cannot be reached through call: use {name} itself")
    # Names such as __init__ and __setstate__ would let a peer undo the operator's choice of env.
    if name.startswith("__") and verb != "is_wrapped" and not pickles:
        raise InvalidRequest(
            f"{name} is a special name, which only the trainer's own code may reach"
        )
    return verb, name, list(args or ()), kwargs or {}


def _owner(env: Any, name: str) -> Any:
    """A game's wrappers may not pass on the reading of an attribute, and never its setting."""
    layers = layers_of(env) if is_game(env) else ()
    return next((x for x in layers if name in vars(x) or hasattr(type(x), name)), env)


def _find(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if isinstance(env, Env) else getattr(_owner(env, name), name)


def _has(env: Any, name: str) -> bool:
    try:
        _find(env, name)
    except AttributeError:
        return False
    return True


def run(env: Any, verb: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    match verb:
        case "set" if isinstance(env, Env):
            return env.set_wrapper_attr(name, args[0])
        case "set":
            return setattr(_owner(env, name), name, args[0])
        case "set_outer":
            return setattr(env, name, args[0])
        case "has":
            return _has(env, name)
        case "is_wrapped":
            wrappers = layers_of(env)[:-1]
            return any(type_name(base) == name for each in wrappers for base in type(each).__mro__)
    found = _find(env, name)
    if verb == "get" or (verb == "call" and not callable(found)):
        return found
    return found(*args, **kwargs)
