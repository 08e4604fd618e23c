"""Loose envs, generated from a seed, on the four original vector envs and on the two fronts.

A front must give what one of its two originals gives, and its envs must receive the same. Where
both refuse an env it is free to accept it. Only a difference in docs/migrating.md may be refused.
Set ENVFARM_DIFFERENTIAL_CASES for a longer run.
"""

import contextlib
import copy
import functools
import os
import re

import numpy as np
import pytest
from envs.loose import ENVS, Loose, actions_of
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from oracles import assert_same
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import envfarm
from envfarm.sb3 import FarmVecEnv

CASES = int(os.environ.get("ENVFARM_DIFFERENTIAL_CASES", "12"))
STEPS = 3
# The refusals that docs/migrating.md lists.
DELIBERATE = re.compile(
    r"observation does not fit its space: .*(shape is|takes numbers)"
    r"|action was refused: .*shape is|reward that is not one real number"
    r"|is a dict in one env and not in another"
)

# Each case runs on every front of its group. Clean workers take far longer to start.
FORKED = [("inherit", {}), ("inline", {})]
CLEAN = [("fork", {}), ("fork", {"envs_per_worker": ENVS})]
SEEDS = [
    *(pytest.param(seed, FORKED, id=f"forked-{seed}") for seed in range(CASES)),
    *(
        pytest.param(CASES + seed, CLEAN, id=f"clean-{seed}", marks=pytest.mark.slow)
        for seed in range(CASES // 2)
    ),
]


def run_gymnasium(envs, seed):
    results = [copy.deepcopy(envs.reset(seed=seed))]
    for _ in range(STEPS):
        observations, *columns, infos = copy.deepcopy(envs.step(actions_of(seed)))
        if isinstance(envs, AsyncVectorEnv):
            columns = map(as_column, columns)
        infos = dict(sorted(infos.items()))  # The originals disagree on the order.
        results.append([observations, *columns, infos])
        if "final_obs" in infos:
            infos["final_obs"] = [numbers(each) for each in infos["final_obs"]]
    return [(results, envs.get_attr("received"))]


def run_sb3(envs, seed):
    envs.seed(seed)
    if seed % 2:
        envs.set_options({"level": 1})
    results = [in_space(envs, envs.reset()), plain(envs.reset_infos)]
    all_rewards = []
    for _ in range(STEPS):
        observations, rewards, dones, infos = envs.step(actions_of(seed))
        for info in infos:
            info["TimeLimit.truncated"] = bool(info["TimeLimit.truncated"])
            if "terminal_observation" in info:
                info["terminal_observation"] = numbers(info["terminal_observation"])
        if isinstance(envs, SubprocVecEnv):
            rewards, dones = as_column(widened(rewards)), as_column(dones).astype(bool)
        observations = in_space(envs, observations)
        all_rewards.append(rewards)
        results += [observations, np.float32(rewards), dones, list(infos), plain(envs.reset_infos)]
    exact = None if isinstance(envs, DummyVecEnv) else all_rewards  # It has only float32.
    return [(results, envs.get_attr("received")), exact]


def as_column(array):
    """Originals with workers stack rewards and flags in whichever shape the envs gave them."""
    return array.reshape(ENVS)


def widened(rewards):
    """A reward travels as an integer, a float32 or a float64."""
    return rewards.astype(
        {"b": np.int64, "i": np.int64, "O": np.float64}.get(rewards.dtype.kind, rewards.dtype)
    )


def in_space(envs, observations):
    """SubprocVecEnv alone leaves observations in the dtype and shape that the envs gave."""
    if isinstance(envs, SubprocVecEnv):
        return cast(envs.observation_space, observations)
    return dict(observations) if isinstance(observations, dict) else observations


def cast(space, rows):
    if isinstance(space, spaces.Dict):
        return {key: cast(part, rows[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(cast, space, rows))
    return rows.astype(space.dtype).reshape(ENVS, *space.shape)


def plain(infos):
    return [None if info is None else dict(info) for info in infos]


def numbers(observation):
    """A last observation is not converted, but its containers and byte order are plain ones."""
    if isinstance(observation, dict):
        return {key: numbers(value) for key, value in observation.items()}
    return np.asarray(observation).tolist()


def outcome(make, run, seed):
    envs = make([functools.partial(Loose, seed, index) for index in range(ENVS)])
    try:
        return run(envs, seed)
    except Exception as error:
        return error
    finally:
        close(envs)


def close(envs):
    """The originals cannot close in order once a worker has died."""
    for process in getattr(envs, "processes", ()):
        process.kill()
        process.join()
    with contextlib.suppress(OSError, EOFError):
        envs.close(**({"terminate": True} if isinstance(envs, AsyncVectorEnv) else {}))


def assert_one_of(ours, theirs):
    differences = []
    for each in theirs:
        try:
            return assert_same(ours, each)
        except AssertionError as difference:
            differences.append(str(difference))
    pytest.fail("\n".join(differences))


def check(fronts, originals, run, seed):
    """A run gives a list of parts. Each must be what one original gives, in dtype too."""
    theirs = [outcome(original, run, seed) for original in originals]
    accepted = [each for each in theirs if not isinstance(each, Exception)]
    for front in fronts:
        ours = outcome(front, run, seed)
        if accepted and isinstance(ours, Exception):
            assert DELIBERATE.search(str(ours)), repr(ours)
        elif accepted:
            for part, *others in zip(ours, *accepted, strict=True):
                if given := [each for each in others if each is not None]:
                    assert_one_of(part, given)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("seed", "ways"), SEEDS)
def test_the_gymnasium_front_gives_what_its_originals_give(seed, ways):
    mode = AutoresetMode.SAME_STEP if seed % 2 else AutoresetMode.NEXT_STEP
    in_mode = functools.partial(functools.partial, autoreset_mode=mode)
    fronts = [in_mode(envfarm.FarmVectorEnv, context=how, **options) for how, options in ways]
    originals = in_mode(SyncVectorEnv), in_mode(AsyncVectorEnv, context="fork")
    check(fronts, originals, run_gymnasium, seed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("seed", "ways"), SEEDS)
def test_the_sb3_front_gives_what_its_originals_give(seed, ways):
    fronts = [functools.partial(FarmVecEnv, start_method=how, **options) for how, options in ways]
    originals = DummyVecEnv, functools.partial(SubprocVecEnv, start_method="fork")
    check(fronts, originals, run_sb3, seed)
