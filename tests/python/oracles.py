"""Comparing a vector env's results with an oracle's."""

import numpy as np


def assert_same(ours, theirs, path="result"):
    """Equal in value, type, dtype, shape and order of keys."""
    assert type(ours) is type(theirs), f"{path}: {ours!r} against {theirs!r}"
    if isinstance(ours, dict):
        assert list(ours) == list(theirs), path
        for key in ours:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), path
        if ours.dtype == object:
            assert_same(ours.tolist(), theirs.tolist(), path)
        else:
            assert ours.tobytes() == theirs.tobytes(), f"{path}: {ours!r} against {theirs!r}"
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), path
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert ours == theirs, path


def assert_same_run(ours, oracle, steps, seed=0):
    """Step both with the same random actions, and return how many episodes ended."""
    assert_same(ours.reset(seed=seed), oracle.reset(seed=seed))
    oracle.action_space.seed(seed)
    ended = 0
    for step in range(steps):
        actions = oracle.action_space.sample()
        result = ours.step(actions)
        assert_same(result, oracle.step(actions), f"step {step}")
        ended += int(np.sum(result[2] | result[3]))
    return ended
