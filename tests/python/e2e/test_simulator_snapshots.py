"""Real simulators go on bit for bit from a snapshot, in a new process and on another farm."""

import pickle
import subprocess
import sys

import pytest
from oracles import assert_same

import envfarm

pytestmark = pytest.mark.slow

SIMULATORS = {
    "HalfCheetah-v5": {"max_episode_steps": 250},
    "LunarLander-v3": {},
    "ale_py:ALE/Pong-v5": {"repeat_action_probability": 0.25, "max_episode_steps": 250},
}

CONTINUE = """
import pickle, sys, envfarm

address, kwargs, data, actions = pickle.load(sys.stdin.buffer)
with envfarm.Farmer([address]) as farmer, farmer.acquire("other", env_kwargs=kwargs) as env:
    results = [env.restore(envfarm.Snapshot.from_bytes(data))]
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
pickle.dump(results, sys.stdout.buffer)
"""


def play(env, actions):
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            results.append(env.reset())
    return results


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_simulator_goes_on_from_its_second_episode(start_farm, name):
    kwargs = SIMULATORS[name]
    with (
        envfarm.Farmer([start_farm("--env", f"one={name}").address]) as farmer,
        farmer.acquire("one", env_kwargs=kwargs, snapshots=True) as env,
    ):
        env.reset(seed=3)
        env.action_space.seed(3)
        actions = [env.action_space.sample() for _ in range(600)]
        before = play(env, actions[:290])
        snapshot = env.snapshot()
        expected = [(before[-1][0], before[-1][-1]), *play(env, actions[290:])]
    assert len(before) > 290 and len(expected) > 311, "both halves must cross an episode's end"

    job = start_farm("--env", f"other={name}").address, kwargs, bytes(snapshot), actions[290:]
    done = subprocess.run(
        [sys.executable, "-c", CONTINUE], input=pickle.dumps(job), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert_same(pickle.loads(done.stdout), expected)


def test_a_seed_gives_pong_other_sticky_actions_from_the_same_screen():
    with envfarm.Farmer.local() as farmer:
        env = farmer.acquire("ale_py:ALE/Pong-v5", snapshots=True)
        env.reset(seed=0)
        play(env, [2, 3] * 30)
        snapshot = env.snapshot()

        def future(seed):
            env.restore(snapshot, seed=seed)
            results = play(env, [2, 3] * 20)
            assert results[0][4]["episode_frame_number"] == 61 * 4
            return b"".join(result[0].tobytes() for result in results)

        assert future(1) == future(1) != future(2)
