"""on_fault="replay": an episode goes on after a fault only if it can be shown to be the same."""

import functools
import os
import random
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from envs import replayed
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from oracles import assert_same
from support import is_alive, wait_until

import envfarm


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def step_both(envs, oracle, actions):
    expected = oracle.step(actions)
    assert_same(envs.step(actions), expected)
    ended = expected[2] | expected[3]
    if oracle.autoreset_mode == AutoresetMode.DISABLED and ended.any():
        expected = oracle.reset(options={"reset_mask": ended})
        assert_same(envs.reset(options={"reset_mask": ended}), expected)


def walks(count=2, kind=replayed.Walk, options=None, **kwargs):
    factories = [functools.partial(kind, **kwargs)] * count
    return envfarm.FarmVectorEnv(factories, on_fault="replay", **options or {})


@pytest.mark.parametrize(
    "normalised", [pytest.param(False, marks=pytest.mark.slow), True], ids=["bare", "normalised"]
)
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
def test_cheetahs_on_three_farms_give_the_undisturbed_stream_through_twenty_kills(
    start_farm, tmp_path, mode, normalised
):
    length = 12
    chance = random.Random(f"{mode.name} {normalised}")
    offer = "--factory", "cheetah=envs.replayed:cheetah", "--preload", "gymnasium.envs.mujoco"
    farms = [start_farm(*offer, "--capacity", 8) for _ in range(3)]
    kwargs = {"folder": str(tmp_path), "normalised": normalised, "length": length}
    harmless = functools.partial(replayed.cheetah, tmp_path / "nothing", normalised, length)
    oracle = SyncVectorEnv([harmless] * 8, autoreset_mode=mode)
    oracle.action_space.seed(0)
    envs = envfarm.make_vec(
        "cheetah",
        8,
        env_kwargs=kwargs,
        autoreset_mode=mode,
        farms=[farm.address for farm in farms],
        envs_per_worker=2 if normalised else 1,
        on_fault="replay",
    )

    def steps(count):
        for _ in range(count):
            step_both(envs, oracle, oracle.action_space.sample())

    def order(moment):
        path = tmp_path / f"{moment}{chance.random()}"
        path.touch()
        return path

    def kill_a_worker():
        kill(chance.choice(envs.call("pid")))

    def kill_a_farm():
        index = [farm.address for farm in farms].index(chance.choice(envs.farms))
        farms[index].kill()
        steps(1)
        farms[index] = start_farm(*offer, "--capacity", 8, "--listen", farms[index].address)

    def kill_at(moment):
        path = order(moment)
        while path.exists():
            steps(1)

    def kill_during_a_replay():
        while oracle.envs[0].get_wrapper_attr("_elapsed_steps") != 5:
            steps(1)
        path = order("step-2-")
        kill_a_worker()
        steps(1)
        assert not path.exists()

    harms = [kill_a_worker] * 8 + [kill_a_farm] * 2 + [kill_during_a_replay] * 2
    harms += [functools.partial(kill_at, moment) for moment in ["reset", f"step-{length - 1}-"] * 3]
    chance.shuffle(harms)
    with envs, closing(oracle):
        assert_same(envs.reset(seed=3), oracle.reset(seed=3))
        for harm in harms:
            steps(chance.randint(1, length))
            harm()
        steps(2 * length)
        assert envs.fault_counts["faults"] >= 20
        assert envs.fault_counts["replays"] >= len(harms)
        assert envs.fault_counts["fallbacks"] == 0


def test_atari_with_sticky_actions_is_replayed_in_later_episodes_too():
    oracle = SyncVectorEnv([replayed.atari] * 2)
    oracle.action_space.seed(0)
    with envfarm.FarmVectorEnv([replayed.atari] * 2, on_fault="replay") as envs, closing(oracle):
        assert_same(envs.reset(seed=1), oracle.reset(seed=1))
        for step in range(190):
            if step in (30, 60, 61, 100, 170):
                kill(envs.call("pid")[step % 2])
            step_both(envs, oracle, oracle.action_space.sample())
        assert envs.fault_counts == {"faults": 5, "replays": 5, "fallbacks": 0, "moves": 0}


@pytest.mark.slow
def test_ppo_ends_with_the_same_weights_with_and_without_kills(start_farm, tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback

    from envfarm.sb3 import FarmVecEnv

    key = tmp_path / "key"
    key.write_bytes(os.urandom(32))
    key.chmod(0o600)
    flags = "--allow-code", "--key-file", key, "--preload", "gymnasium.envs.mujoco", "--capacity", 8
    farms = [start_farm(*flags) for _ in range(3)]
    addresses = [farm.address for farm in farms]
    cheetah = functools.partial(replayed.cheetah, tmp_path / "nothing", True, 25)

    class Killer(BaseCallback):
        def _on_step(self):
            if self.n_calls == 40:
                farms[addresses.index(self.training_env.farms[0])].kill()
            elif self.n_calls % 3 == 0:
                kill(self.training_env.env_method("pid", indices=self.n_calls % 8)[0])
            return True

    def train(callback):
        venv = FarmVecEnv([cheetah] * 8, farms=addresses, key_file=key, on_fault="replay")
        with closing(venv):
            model = PPO("MlpPolicy", venv, n_steps=32, n_epochs=2, seed=5, device="cpu")
            model.learn(8 * 64, callback=callback)
            return model.policy.parameters_to_vector(), venv.fault_counts

    calm, _ = train(None)
    stormy, counts = train(Killer())
    assert counts["replays"] >= 20
    assert counts["fallbacks"] == 0
    assert np.array_equal(calm, stormy)


def test_options_calls_and_errors_that_changed_the_env_are_replayed_too():
    oracle = SyncVectorEnv([replayed.Walk])
    with walks(1) as envs:
        for each in envs, oracle:
            each.reset(seed=4, options={"shift": 50})
            each.step([1])
            each.set_attr("gain", 3.0)
            each.call("jump", 7)
            with pytest.raises(ValueError, match="half way"):
                each.call("fail")
            each.step([2])
        kill(envs.call("pid")[0])
        assert envs.get_attr("place") == oracle.get_attr("place")
        step_both(envs, oracle, [3])
        assert envs.fault_counts["replays"] == 1


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
def test_a_replay_that_differs_is_a_truncation_and_says_why(mode, caplog):
    with walks(clock=True, options={"autoreset_mode": mode}) as envs:
        envs.reset(seed=0)
        last = envs.step([1, 1])[0]
        kill(envs.call("pid")[0])
        observations, rewards, terminated, truncated, infos = envs.step([1, 1])

        assert (truncated.tolist(), terminated.any(), rewards[0]) == ([True, False], False, 0)
        assert_same(infos.get("final_obs", observations)[0], last[0])
        assert "not replayed, as its steps gave other results" in infos["fault"][0]
        assert "SIGKILL" in infos["fault"][0]
        assert "not replayed" in caplog.text
        assert envs.fault_counts == {"faults": 1, "replays": 0, "fallbacks": 1, "moves": 0}

        if mode == AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": truncated})
        first = 0 if mode == AutoresetMode.NEXT_STEP else 1
        assert envs.step([1, 1])[0][:, 0].tolist() == [first, 3]


def test_an_action_that_kills_is_tried_once_more_and_its_neighbour_loses_nothing():
    oracle = SyncVectorEnv([replayed.Walk] * 2)
    with walks(options={"envs_per_worker": 2}) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        step_both(envs, oracle, [1, 1])
        observations, _, _, truncated, infos = envs.step([replayed.POISON, 2])

        assert truncated.tolist() == [True, False]
        assert "ended its worker a second time" in infos["fault"][0]
        assert_same(observations[1], oracle.step([0, 2])[0][1])
        assert envs.fault_counts == {"faults": 4, "replays": 3, "fallbacks": 1, "moves": 0}


def test_an_episode_past_the_limit_is_truncated_and_the_next_can_be_replayed():
    with walks(1, length=1000, options={"replay_limit": "2K"}) as envs:
        envs.reset(seed=0)
        for _ in range(400):
            envs.step([1])
        kill(envs.call("pid")[0])
        assert "passed replay_limit" in envs.step([1])[4]["fault"][0]

        envs.step([1])
        envs.step([1])
        kill(envs.call("pid")[0])
        assert envs.step([1])[0][0, 0] == 2


def test_checkpoints_bound_the_record_and_what_is_run_again(tmp_path):
    journal = tmp_path / "steps"
    limits = {"replay_limit": "1K", "checkpoint_steps": 10}
    oracle = SyncVectorEnv([lambda: gym.wrappers.TimeLimit(replayed.SavingWalk(1000), 210)])

    def limited(**kwargs):
        return gym.wrappers.TimeLimit(replayed.SavingWalk(**kwargs), 210)

    with walks(1, limited, limits, length=1000, journal=str(journal)) as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        for step in range(215):
            if step == 204:
                kill(envs.call("pid")[0])
            step_both(envs, oracle, [1])
    assert len(journal.read_text()) == 214 + 4


@pytest.mark.parametrize("name", ["cartpole", "pendulum"])
def test_a_single_handle_on_a_built_in_env_survives_its_farm_from_a_checkpoint(start_farm, name):
    farms = [start_farm("--env", name, "--capacity", 2) for _ in range(2)]
    addresses = [farm.address for farm in farms]
    options = {"on_fault": "replay", "checkpoint_steps": 3, "replay_limit": 400}
    with envfarm.Farmer(addresses) as farmer:
        env = farmer.acquire(name, **options)
        doomed = addresses.index(env.farm)
        with envfarm.Farmer([addresses[1 - doomed]]) as other:
            calm = other.acquire(name)
            assert_same(env.reset(seed=2), calm.reset(seed=2))
            for step in range(210):
                if step == 198:
                    farms[doomed].kill()
                action = step % 2 if name == "cartpole" else np.float32([0.5])
                result = calm.step(action)
                assert_same(env.step(action), result)
                if result[2] or result[3]:
                    assert_same(env.reset(), calm.reset())
            assert (env.farm, env.fault_counts["replays"]) == (calm.farm, 1)


def test_first_ready_stepping_is_replayed_too():
    oracle = SyncVectorEnv([replayed.Walk] * 2)
    with walks() as envs:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        step_both(envs, oracle, [1, 1])
        kill(envs.call("pid")[0])
        envs.send([2, 2])
        observations, *_, order = envs.recv(2)
        assert order.tolist() == [1, 0]
        assert_same(observations, oracle.step([2, 2])[0][order])
