"""A plain object in a worker, as the host in C sees it. docs/values.md has the wire forms."""

import traceback
from typing import Any

import gymnasium

from envfarm import _host
from envfarm._codec.objects import type_name
from envfarm._worker import calls, identity, project, shutdown, wrapper_state
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.carry.comparison import Loss
from envfarm._worker.objects import results
from envfarm._worker.objects.event_loop import EventLoop
from envfarm._worker.snapshot import StartRecord

# A trainer of release 0.1.0 quotes a type of space that it does not know, so this is its message.
_NO_SPACE = {
    "type": "none: this env has no spaces, and needs Farmer.acquire of envfarm after 0.1.0"
}
_WRONG_FORM = "this env has no spaces, so it needs the Python Farmer.acquire of envfarm after 0.1.0"
_NO_PICKLES = ". Other objects travel only if acquire was given the factory, and not a name"


def has_spaces(env: object) -> bool:
    """Whether it is a Gymnasium env that says what its observations and actions are."""
    if not isinstance(env, gymnasium.Env):
        return False
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    return not any(space is None or type(space) is gymnasium.Space for space in spaces)


class HostedObject:
    """Each result travels packed in the info, and its digest stands in for the observation."""

    episode_return = episode_length = float

    def __init__(self, made: Any, loop: EventLoop, pickles: bool) -> None:
        if isinstance(made, type):
            raise TypeError(f"the factory returned the class {type_name(made)}, not an instance")
        if not any(callable(getattr(made, name, None)) for name in ("reset", "step")):
            raise TypeError(f"the factory returned {type(made)}, which has no reset or step method")
        self.env = self  # The host in C calls its reset() and step().
        self._object = made
        self._loop = loop
        self._pickles = pickles
        self._done: bool | None = False
        self._layers = wrapper_state.layers_of(made)
        self._record = StartRecord(self._layers, pickles)

    def describe(self) -> dict[str, Any]:
        return {
            "observation_space": _NO_SPACE,
            "action_space": _NO_SPACE,
            "object": type_name(type(self._object)),
            "identity": identity.identity(self._layers),
            "project_warnings": project.warnings(),
            "needs_reset_keywords": True,
            "uncarried": self._record.uncarried,
            "saves_mid_episode": self._record.takes_checkpoints(),
            "reports_effects": True,
        }

    def reset(self, seed: object, options: Any) -> tuple[bytes, dict[str, Any]]:
        """The arguments are in `options`. A `seed` can only be one that the farmer made up."""
        match options:
            case {"args": list(args), "kwargs": dict(kwargs)}:
                result = self._loop.resolve(self._object.reset(*args, **kwargs))
                self._done = False
                return self._observation_and_info(result, "reset")
        raise InvalidRequest(_WRONG_FORM)

    def step(self, action: Any) -> tuple[bytes, float, bool, bool, dict[str, Any]]:
        """Other methods come this way too, so that a replay verifies what tools have answered."""
        match action:
            case ["step", list(args), dict(kwargs)]:
                result = self._loop.resolve(self._object.step(*args, **kwargs))
                end = results.end_of(result)
                self._done = None if end is None else any(end)
                digest, info = self._observation_and_info(result, "step")
                terminated, truncated = end or (False, False)
                return digest, 0.0, terminated, truncated, info
            case [str(name), list(args), dict(kwargs)]:
                request = calls.read_request(["call", name, args, kwargs], self._pickles)
                result = self._run(self._object, *request)
                digest, info = self._observation_and_info(result, name)
                return digest, 0.0, False, False, info
        raise InvalidRequest(_WRONG_FORM)

    def _observation_and_info(self, result: object, method: str) -> tuple[bytes, dict[str, Any]]:
        try:
            packed = _host.pack(result, self._pickles)
        except (TypeError, ValueError) as error:
            remedy = _NO_PICKLES if isinstance(error, TypeError) and not self._pickles else ""
            raise InvalidRequest(f"the result of {method}() is lost: {error}{remedy}") from None
        digest = self._digest_of(result, packed, is_all_info=method not in ("reset", "step"))
        return digest, {"result": packed, "done": self._done}

    def _digest_of(self, result: Any, packed: bytes, is_all_info: bool) -> bytes:
        return results.digest_of(result, packed, is_all_info)

    def _run(self, target: Any, verb: str, *details: Any) -> Any:
        result = calls.run(target, verb, *details)
        return result if verb == "get" else self._loop.resolve(result)

    def call(self, request: object) -> Any:
        return self._record.call(request, self._run)

    def save(self) -> bytes:
        return self._record.save()

    def hand_over(self) -> bytes:
        return self._record.save(is_last=True)

    def left_behind(self) -> list[Loss]:
        return self._record.left_behind()

    def warning(self) -> str:
        return self._record.warning()

    def checkpoint(self) -> bytes:
        return self._record.save(mid_episode=True)

    def restore(self, state: object, diverge: bool) -> None:
        self._record.restore(state, diverge)

    def close(self) -> None:
        try:
            try:
                if close := getattr(self._object, "close", None):
                    self._loop.resolve(close())
            finally:
                self._loop.close()
        except SystemExit as request:
            shutdown.end(request.code)
        except Exception:
            traceback.print_exc()
        shutdown.flush()
