"""An env's wrappers, and what is known of the state that each keeps."""

import dis
import functools
import operator
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from envfarm._worker.carry import bytecode


class Fields(NamedTuple):
    """Attributes by their dotted paths."""

    persistent: tuple[str, ...] = ()
    """Attributes that outlive a reset."""
    episodic: tuple[str, ...] = ()
    """Attributes that a reset clears. They matter only where a wrapper intercepts the reset."""
    histories: tuple[str, ...] = ()
    """Lists with an entry for every episode, of which only the latest are carried."""


MONITOR = "stable_baselines3:Monitor"
ENV_CHECKER = "gymnasium:PassiveEnvChecker"
RECORD_VIDEO = "gymnasium:RecordVideo"
EPISODIC_LIFE = "EpisodicLifeEnv"
AEC_ENV = "pettingzoo:AECEnv"
PARALLEL_ENV = "pettingzoo:ParallelEnv"


def _moments(name: str) -> tuple[str, ...]:
    return f"{name}.mean", f"{name}.var", f"{name}.count", "_update_running_mean"


_STATELESS = """
    AddRenderObservation AddWhiteNoise ArrayConversion ClipAction ClipReward DiscretizeAction
    DiscretizeObservation DtypeObservation FilterObservation FlattenObservation
    GrayscaleObservation HumanRendering JaxToNumpy JaxToTorch NumpyToTorch ObstructView
    RenderCollection RepeatAction RescaleAction RescaleObservation ReshapeObservation
    ResizeObservation TransformAction TransformObservation TransformReward
    Wrapper ActionWrapper ObservationWrapper RewardWrapper Env RecordConstructorArgs
"""

_KNOWN = {f"gymnasium:{name}": Fields() for name in _STATELESS.split()} | {
    "gymnasium:NormalizeObservation": Fields(_moments("obs_rms")),
    "gymnasium:NormalizeReward": Fields((*_moments("return_rms"), "discounted_reward")),
    "gymnasium:RecordEpisodeStatistics": Fields(
        ("episode_count", "time_queue", "return_queue", "length_queue"),
        ("episode_returns", "episode_lengths", "episode_start_time"),
    ),
    RECORD_VIDEO: Fields(("episode_id", "step_id")),
    "gymnasium:MaxAndSkipObservation": Fields(("_obs_buffer",)),
    "gymnasium:AtariPreprocessing": Fields((), ("lives", "game_over", "obs_buffer")),
    "gymnasium:Autoreset": Fields((), ("autoreset",)),
    "gymnasium:DelayObservation": Fields((), ("observation_queue",)),
    "gymnasium:FrameStackObservation": Fields((), ("obs_queue",)),
    "gymnasium:OrderEnforcing": Fields((), ("_has_reset",)),
    ENV_CHECKER: Fields((), ("checked_reset", "checked_step", "checked_data_reuse")),
    "gymnasium:StickyAction": Fields(
        (), ("last_action", "is_sticky_actions", "num_repeats", "repeats_taken")
    ),
    "gymnasium:TimeAwareObservation": Fields((), ("timesteps",)),
    "gymnasium:TimeLimit": Fields((), ("_elapsed_steps",)),
    MONITOR: Fields(
        ("t_start", "total_steps"),
        ("rewards", "needs_reset", "current_reset_info"),
        ("episode_returns", "episode_lengths", "episode_times"),
    ),
    "stable_baselines3:WarpFrame": Fields(),
    # Trainers copy these into their own code, so they are known by name alone.
    EPISODIC_LIFE: Fields((), ("lives", "was_real_done")),
    "MaxAndSkipEnv": Fields(("_obs_buffer",)),
    "StickyActionEnv": Fields((), ("_sticky_action",)),
}

# Gymnasium 1.1 does without this one.
_OPTIONAL = frozenset({"checked_data_reuse"})
_NO_STATE = """env spec metadata _metadata _cached_spec _saved_kwargs _ezpickle_args
_ezpickle_kwargs _np_random _np_random_seed"""
# Each new wrapper has its own of these, though only a method's contents ever change them.
_OWN = {
    MONITOR: ("results_writer",),
    RECORD_VIDEO: ("recorded_frames", "render_history"),
    "gymnasium:RenderCollection": ("frame_list",),
}


def layers_of(env: gymnasium.Env[Any, Any]) -> list[Any]:
    """The layers of an env, from the outermost wrapper to the env itself."""
    layers: list[Any] = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    while is_game(layers[-1]) and (inner := _wrapped_game(layers)) is not None:
        layers.append(inner)
    return layers


def is_game(layer: object) -> bool:
    return is_a(layer, AEC_ENV) or is_a(layer, PARALLEL_ENV)


def _wrapped_game(layers: list[Any]) -> Any:
    """PettingZoo's wrappers and conversions have no base in common, only these two names."""
    held = map(vars(layers[-1]).get, ("env", "aec_env"))
    return next((x for x in held if is_game(x) and all(x is not y for y in layers)), None)


def as_real(number: Any) -> float:
    return float(number.item() if isinstance(number, np.ndarray) else number)


def _key(kind: type) -> str:
    name = kind.__name__
    return name if name in _KNOWN else f"{kind.__module__.partition('.')[0]}:{name}"


def is_a(layer: object, key: str) -> bool:
    return any(_key(kind) == key for kind in type(layer).__mro__)


def fields_of(layer: object) -> Fields:
    known = [_KNOWN[key] for key in map(_key, type(layer).__mro__) if key in _KNOWN]
    return Fields(*(sum(paths, ()) for paths in zip(*known, strict=True)))


def _known_bases(layer: object) -> list[type]:
    return [kind for kind in type(layer).__mro__ if _key(kind) in _KNOWN]


def is_known(layer: object) -> bool:
    """Whether it is a wrapper that has no code but a known wrapper's."""
    bases = (kind for kind in type(layer).__mro__ if kind.__module__ not in ("builtins", "typing"))
    return isinstance(layer, gymnasium.Wrapper) and all(_key(kind) in _KNOWN for kind in bases)


def _assigned_later(layer: object) -> set[str]:
    bases = (kind for kind in _known_bases(layer) if kind not in gymnasium.Wrapper.__mro__)
    return set().union(*map(bytecode.assigned_later, bases))


def missing_fields(layer: object) -> list[str]:
    """The listed attributes that this version of a known wrapper does not have."""

    def has(path: str) -> bool:
        try:
            operator.attrgetter(path)(layer)
        except AttributeError:
            return False
        return True

    fields = fields_of(layer)
    lasting = [path for path in fields.persistent + fields.histories if not has(path)]
    episodic = [path for path in fields.episodic if not has(path) and path not in _OPTIONAL]
    return lasting + [path for path in episodic if path not in _assigned_later(layer)]


def ignored_attributes(layer: object) -> set[str]:
    """The attributes that are listed above, or are known to be no state."""
    if not isinstance(layer, gymnasium.Env):
        return set()
    ignored = {*_NO_STATE.split(), *(path.partition(".")[0] for path in sum(fields_of(layer), ()))}
    if not isinstance(layer, gymnasium.Wrapper):
        ignored.remove("env")  # An adapter keeps its simulator there.
    ignored.update(name for kind in _known_bases(layer) for name in _OWN.get(_key(kind), ()))
    # Where upstream has renamed an attribute, its new name is carried like any other.
    return ignored if missing_fields(layer) else ignored | _assigned_later(layer)


def _assigned(code: types.CodeType) -> Iterator[str]:
    """The attributes that the code assigns, on any object."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_ATTR":
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _assigned(instruction.argval)
        elif instruction.argval in ("setattr", "__dict__"):
            yield instruction.argval


@functools.cache
def _assignments(kind: type) -> tuple[frozenset[str], bool]:
    """What the class's constructor assigns, and whether any other method assigns anything."""
    methods = {name: getattr(member, "__wrapped__", member) for name, member in vars(kind).items()}
    assigned = {
        name: frozenset(_assigned(method.__code__))
        for name, method in methods.items()
        if isinstance(method, types.FunctionType)
    }
    return assigned.pop("__init__", frozenset()), any(assigned.values())


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return value is None or isinstance(
        value,
        int | float | str | bytes | np.generic | np.dtype | gymnasium.Space | types.FunctionType,
    )


def keeps_frames(wrapper: Any) -> bool:
    return is_a(wrapper, "gymnasium:RenderCollection") and not wrapper.reset_clean


def has_unknown_state(wrapper: Any) -> bool:
    """False only if each of its classes is known, or just keeps constants from its constructor."""
    if keeps_frames(wrapper):
        return True
    for kind in type(wrapper).__mro__:
        if _key(kind) in _KNOWN or kind.__module__ in ("builtins", "typing"):
            continue
        settings, assigns_later = _assignments(kind)
        values = (vars(wrapper).get(name) for name in settings - {"env"})
        if assigns_later or not all(map(_is_constant, values)):
            return True
    return False
