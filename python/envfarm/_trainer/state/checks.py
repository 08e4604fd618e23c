"""`envfarm.check`: tries each way in which envfarm may rebuild an env, in real workers."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import concatenate, create_empty_array

from envfarm._trainer.env import FarmEnv
from envfarm._trainer.farmer import Farmer
from envfarm._trainer.handles.lease_plan import EnvSource
from envfarm._trainer.handles.object_env import FarmObject
from envfarm._trainer.options import VectorOptions
from envfarm._trainer.state.differences import Difference, result_differences
from envfarm._trainer.state.report import Finding, Report
from envfarm._trainer.state.trial import Move, Policy, Trial, make_move
from envfarm._trainer.state.trial_games import GamePair, TrialGame
from envfarm._trainer.vector import FarmVectorEnv, source_of
from envfarm._trainer.vector_base import Source
from envfarm.errors import UsageError

_CAPACITY = 6
_SEED_IT = (
    "Draw every random number from self.np_random, or seed your own generators in reset, and keep "
    "clocks and the order of sets out of the results."
)
_HOOKS = (
    "Something that outlasts a reset is not carried to a new instance. Give the env, or a wrapper, "
    "envfarm_save() and envfarm_restore(state), or have reset rebuild it."
)
_UNPACK = "Leave envs_per_worker at 1, or keep globals and global generators out of the env."
_UNKNOWN = Finding(None, "Two plain runs differ already, so there is nothing to compare with.")


class _Checks:
    """Each of the public methods answers one question, by comparing with the first run."""

    def __init__(self, farmer: Farmer, source: EnvSource, kwargs: Mapping[str, Any] | None) -> None:
        self._farmer, self._source, self._kwargs = farmer, source, kwargs
        self._is_deterministic = False
        self._noisy: set[str] = set()
        self._clone: tuple[int, Any] | Exception | None = None

    def _acquire(self, **options: Any) -> Any:
        env = self._farmer.acquire(self._source, env_kwargs=self._kwargs, **options)
        return env if isinstance(env, FarmEnv | FarmObject) else TrialGame(env)

    def first_run(self, episodes: int, seed: int, policy: Policy | None) -> Trial:
        with self._acquire(snapshots=True) as env:
            self._layout = env.layout if isinstance(env, TrialGame) else None
            self._has_spaces = isinstance(env, FarmEnv) or bool(
                self._layout and self._layout.agents
            )
            self._trial = Trial(env, episodes, seed, policy)
            for move in self._trial.play():
                if move.episode == episodes - 1:
                    self._clone_again(env)
        return self._trial

    def _clone_again(self, env: Any) -> None:
        if isinstance(self._clone, tuple):
            self._clone[1].close()
        try:
            self._clone = len(self._trial.moves), env.clone(1)[0]
        except Exception as error:
            self._clone = error

    def _is_noise(self, difference: Difference) -> bool:
        """Until two plain runs have agreed, any number in an info may be a timer."""
        name = difference.path.partition("]")[0] + "]"
        if difference.is_number_in_info and not self._is_deterministic:
            self._noisy.add(name)
        return name in self._noisy

    def _compare(self, results: Iterable[tuple[Move, Any, Any]], remedy: str) -> Finding:
        for move, first, second in results:
            for difference in result_differences(first, second):
                if not self._is_noise(difference):
                    return Finding(False, f"It first differs at {move}: {difference}.", remedy)
        return Finding(True)

    def _follow(self, env: Any, start: int, remedy: str) -> Finding:
        moves, results = self._trial.moves[start:], self._trial.results[start:]
        again = (make_move(env, move) for move in moves)
        return self._compare(zip(moves, results, again, strict=True), remedy)

    @property
    def _remedy(self) -> str:
        return _HOOKS if self._is_deterministic else _SEED_IT

    def deterministic(self) -> Finding:
        with self._acquire() as env:
            finding = self._follow(env, 0, _SEED_IT)
        self._is_deterministic = bool(finding.holds)
        if finding.holds and self._noisy:
            return Finding(True, f"Only {', '.join(sorted(self._noisy))} varies, as a timer would.")
        return finding

    def _pair(self, envs_per_worker: int) -> FarmVectorEnv | GamePair:
        options: VectorOptions = {"farms": self._farmer, "envs_per_worker": envs_per_worker}
        source: Source
        if callable(self._source):
            source = [functools.partial(self._source, **self._kwargs or {})] * 2
        else:
            env = self._source if isinstance(self._source, EnvSpec) else os.fspath(self._source)
            source = source_of(env, 2, self._kwargs, (), options)
        if self._layout:
            return GamePair(source, self._layout, options)
        return FarmVectorEnv(source, **options)

    def packed(self) -> Finding:
        if not self._has_spaces:
            return Finding(None, "Only the envs of a vector env share workers.")
        if not self._is_deterministic:
            return _UNKNOWN
        with self._pair(1) as apart, self._pair(2) as together:
            results = (
                (move, _move_both(apart, move), _move_both(together, move))
                for move in self._trial.moves
            )
            return self._compare(results, _UNPACK)

    def recycled(self) -> Finding:
        if not self._is_deterministic:
            return _UNKNOWN
        with self._acquire(recycle_episodes=1) as env:
            return self._follow(env, 0, _HOOKS)

    def replayed(self) -> Finding:
        if not self._trial.snapshots:
            return Finding(False, "Its record passes replay_limit.", "Raise replay_limit.")
        for start, snapshot in self._trial.snapshots.values():
            with self._acquire(snapshots=True) as env:
                where = f"Rebuilt at {self._trial.moves[start - 1]}"
                try:
                    env.restore(snapshot)
                except UsageError as error:
                    cause = str(error).partition(". Either")[0].partition("restored: ")[2] or error
                    return Finding(False, f"{where}, {cause}.", self._remedy)
                finding = self._follow(env, start, self._remedy)
            if not finding.holds:
                return Finding(False, f"{where}, it seemed right. {finding.detail}", finding.remedy)
        return Finding(True)

    def cloned(self) -> Finding:
        if not isinstance(self._clone, tuple):
            return Finding(False, f"{self._clone}.", self._remedy)
        start, clone = self._clone
        with clone:
            finding = self._follow(clone, start, self._remedy)
        if not finding.holds:
            return finding
        with self._acquire() as env:
            for move in self._trial.moves[:2]:
                make_move(env, move)
            try:
                env.clone(1)[0].close()
            except UsageError as error:
                return Finding(True, f"But only with snapshots=True: {str(error).splitlines()[0]}.")
        return finding


def _move_both(envs: FarmVectorEnv | GamePair, move: Move) -> Any:
    if isinstance(envs, GamePair):
        return envs.step(move.argument) if move.step else envs.reset(move.argument)
    if not move.step:
        return envs.reset(seed=[move.argument] * 2)
    space = envs.single_action_space
    actions: Any = create_empty_array(space, 2)
    return envs.step(concatenate(space, [move.argument] * 2, actions))


def _answer(question: Callable[[], Finding]) -> Finding:
    try:
        return question()
    except Exception as error:  # The env has played all this once, so that is a finding too.
        return Finding(False, f"It failed with {type(error).__name__}: {error}")


@contextlib.contextmanager
def _collect_warnings() -> Iterator[dict[str, None]]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if "could step faster" not in record.getMessage():
                found[record.getMessage()] = None

    found: dict[str, None] = {}
    logger, handler = logging.getLogger("envfarm"), Collector(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield found
    finally:
        logger.removeHandler(handler)


def _name_of(source: EnvSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    named = getattr(source, "func", source)
    return str(getattr(named, "id", None) or getattr(named, "__name__", named))


def check(
    env: EnvSource,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 4,
    seed: int = 0,
    policy: Policy | None = None,
) -> Report:
    """Find out whether an env is deterministic, and can be packed, recycled, replayed and cloned.

    It plays each step several times, so do not check an env that acts on the outside world.

    Args:
        env: A function or class that makes the env, a Gymnasium id, or a C env.
        episodes: How many to play, at least 2. Long ones are cut short.
        policy: Gives the action for an observation, or for the latest result of an env without
            spaces. For a game, both are dicts by agent. By default actions are random.
    """
    if episodes < 2:
        raise UsageError(f"a check needs at least 2 episodes, not {episodes}")
    with _collect_warnings() as warnings, Farmer.local(capacity=_CAPACITY) as farmer:
        checks = _Checks(farmer, env, env_kwargs)
        steps = len(checks.first_run(episodes, seed, policy).moves) - episodes
        questions = (
            checks.deterministic,
            checks.packed,
            checks.recycled,
            checks.replayed,
            checks.cloned,
        )
        findings = {question.__name__: _answer(question) for question in questions}
    title = f"{_name_of(env)}, over {episodes} episodes and {steps:,} steps:"
    return Report(title, findings, tuple(warnings))
