"""GEM's envs, unchanged."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import envfarm

pytestmark = pytest.mark.slow

GAME = "game:Game2048-v0-hard"
MOVES = [rf"\boxed{{{way}}}" for way in ("up", "left", "down", "right")]


def play(env, seed, before_turn=lambda turn: None):
    """Every result of one game. The board is in each info's "suffix"."""
    policy = random.Random(seed)
    results = [env.reset(seed=seed)]
    while len(results) == 1 or not any(results[-1][2:4]):
        before_turn(len(results))
        results.append(env.step(policy.choice(MOVES)))
    return results


def test_concurrent_games_of_2048_equal_their_serial_runs_through_kills():
    import gem  # It takes seconds, which a run without the slow tests is spared.

    serial = [play(gem.make(GAME), seed) for seed in range(32)]
    assert len({game[-1][-1]["suffix"] for game in serial}) == 32

    def kill_every_worker():
        for lease in farmer.leases()["leases"]:
            os.kill(lease["pid"], signal.SIGKILL)

    meeting = threading.Barrier(32, kill_every_worker, timeout=120)

    def play_on_farm(seed):
        with farmer.acquire(gem.make, env_kwargs={"env_id": GAME}, on_fault="replay") as env:
            results = play(env, seed, lambda turn: turn in (5, 20) and meeting.wait())
            assert env.done
            assert (env.fault_counts["replays"], env.fault_counts["fallbacks"]) == (2, 0)
            return results

    with envfarm.Farmer.local(capacity=32) as farmer, ThreadPoolExecutor(32) as threads:
        assert list(threads.map(play_on_farm, range(32))) == serial
