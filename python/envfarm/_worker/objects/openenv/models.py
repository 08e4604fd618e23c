"""Finds an environment's pydantic models, which OpenEnv's own server is told by hand."""

import inspect
import sys
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from openenv.core import env_server
from openenv.core.env_server import Action, Observation, State


class Models(NamedTuple):
    """Each name is a keyword of OpenEnv's `create_app`, and a class attribute that overrides."""

    action_cls: Any
    observation_cls: Any
    reset_observation_cls: Any
    state_cls: Any


def _own_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if not each.__module__.startswith("openenv.core.")]


def _is_specific(model: object, base: type) -> bool:
    return inspect.isclass(model) and issubclass(model, base) and model is not base


def _annotation(member: Any, of_result: bool) -> object:
    """Of a method's result or first argument. The others may name what cannot be imported."""
    function = inspect.unwrap(getattr(member, "fget", member))
    try:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        found = signature.return_annotation if of_result else parameters[1].annotation
        return eval(found, function.__globals__) if isinstance(found, str) else found
    except Exception:
        return None


def _declared(kind: type, members: tuple[str, ...], of_result: bool) -> Iterator[object]:
    """What each class says in its annotations and type arguments, the most derived first."""
    for each in _own_classes(kind):
        own = vars(each)
        yield from (_annotation(own[name], of_result) for name in members if name in own)
        for base in own.get("__orig_bases__", ()):
            yield from typing.get_args(base)


def _only_one_in_module(kind: type, base: type) -> Any:
    names = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    found = {each for each in names.values() if _is_specific(each, base)}
    return found.pop() if len(found) == 1 else None


def _first(candidates: Iterator[object], base: type) -> Any:
    return next((each for each in candidates if _is_specific(each, base)), None)


def has_tools(env: object) -> bool:
    return isinstance(env, env_server.MCPEnvironment)


def _action_model(env: object) -> Any:
    kind = type(env)
    declared = list(_declared(kind, ("step_async", "step", "_step_impl"), of_result=False))
    if found := _first(iter(declared), Action):
        return found
    if has_tools(env):
        return env_server.CallToolAction
    if found := _only_one_in_module(kind, Action) or (Action in declared and Action):
        return found
    raise TypeError(
        f"{kind.__name__} does not say which Action it takes: annotate the action of its step, "
        "or give it the class attribute action_cls"
    )


def _observation_model(env: object) -> Any:
    kind = type(env)
    found = _first(_declared(kind, ("step_async", "step", "_step_impl"), True), Observation)
    if not found and has_tools(env):
        return env_server.CallToolObservation
    return found or _only_one_in_module(kind, Observation) or Observation


def models_of(env: object) -> Models:
    kind = type(env)
    observation = getattr(env, "observation_cls", None) or _observation_model(env)
    return Models(
        getattr(env, "action_cls", None) or _action_model(env),
        observation,
        getattr(env, "reset_observation_cls", None)
        or _first(_declared(kind, ("reset_async", "reset"), True), Observation)
        or observation,
        getattr(env, "state_cls", None)
        or _first(_declared(kind, ("state",), True), State)
        or State,
    )
