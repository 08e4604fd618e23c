"""FarmVecEnv against DummyVecEnv, and under Stable-Baselines3's own tools."""

import functools
import os
import signal

import gymnasium
import numpy as np
import pytest
import torch
from envs.scripted import GO, Puppet, Shapeshifter
from oracles import assert_same
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from envfarm.sb3 import FarmVecEnv

torch.set_num_threads(1)  # Its threads spin against the workers for the same few cores.


@pytest.fixture
def closing():
    """Passes a vector env through, and closes it after the test."""
    opened = []
    yield lambda venv: opened.append(venv) or venv
    for venv in opened:
        venv.close()


def plain(observations):
    """DummyVecEnv gives an OrderedDict where SubprocVecEnv gives a dict."""
    return dict(observations) if isinstance(observations, dict) else observations


@pytest.mark.parametrize("case", range(6))
def test_random_spaces_and_infos_equal_dummy(closing, case):
    factories = [functools.partial(Shapeshifter, case, for_sb3=True)] * 3
    venv = closing(FarmVecEnv(factories, envs_per_worker=case % 3 + 1))
    oracle = DummyVecEnv(factories)
    assert venv.observation_space == oracle.observation_space
    for each in venv, oracle:
        each.seed(case)
        each.set_options([{"level": 1}, {}, {"level": (2,)}])

    oracle.action_space.seed(case)
    for _ in range(2):  # Seeds and options apply to the first reset only.
        assert_same(venv.reset(), plain(oracle.reset()))
        for _ in range(20):
            assert_same(venv.reset_infos, oracle.reset_infos)
            actions = np.array([oracle.action_space.sample() for _ in factories])
            observations, rewards, dones, infos = venv.step(actions)
            expected = oracle.step(actions)
            ours = observations, rewards.astype(np.float32), dones, infos
            assert_same(ours, (plain(expected[0]), *expected[1:]))


def test_attributes_and_methods_follow_sb3s_conventions(closing):
    def make():
        return gymnasium.wrappers.TimeLimit(Puppet(render_mode="rgb_array"), 2)

    venv = closing(FarmVecEnv([make] * 3))
    venv.reset()
    assert venv.env_method("add", 1, b=2, indices=[0, 0, -1]) == [3, 3, 3]
    venv.set_attr("colour", ["blue"], indices=1)
    assert venv.get_attr("colour") == ["red", ["blue"], "red"]
    assert venv.get_attr("unwrapped", 1)[0].colour == "red"
    assert callable(venv.get_attr("add", 0)[0])
    assert venv.has_attr("add")
    assert not venv.has_attr("flavour")
    assert venv.env_is_wrapped(gymnasium.wrappers.TimeLimit) == [True] * 3
    assert venv.env_is_wrapped(Monitor, [2]) == [False]
    assert venv.render().shape == (4, 6, 3)

    venv.step_async(np.full(3, GO))
    assert venv.reset().tolist() == [[0]] * 3
    infos = [venv.step(np.full(3, GO))[3][0] for _ in range(2)]
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True]
    assert infos[1]["terminal_observation"] == [2]


def test_vec_normalize_vec_monitor_and_evaluate_policy_work_as_on_dummy(closing):
    def evaluate(kind):
        venv = closing(kind([lambda: gymnasium.make("CartPole-v1")] * 2))
        venv = VecNormalize(VecMonitor(venv))
        model = PPO("MlpPolicy", venv, seed=0, device="cpu")
        return evaluate_policy(model, venv, 4, return_episode_rewards=True), venv.obs_rms.mean

    assert_same(evaluate(FarmVecEnv), evaluate(DummyVecEnv))


def test_ppo_with_an_eval_callback_runs_on_through_killed_workers(closing):
    def with_pid(env):
        env.pid = os.getpid()
        return env

    def make(count):
        return make_vec_env("CartPole-v1", count, 0, wrapper_class=with_pid, vec_env_cls=FarmVecEnv)

    venv, eval_venv = closing(make(2)), closing(make(1))
    faults = []

    class Killer(BaseCallback):
        def _on_step(self):
            faults.extend(info for info in self.locals["infos"] if "fault" in info)
            if self.n_calls % 25 == 0 and not self.locals["dones"][0]:
                for each in venv, eval_venv:
                    os.kill(each.get_attr("pid")[0], signal.SIGKILL)
            return True

    evaluation = EvalCallback(eval_venv, n_eval_episodes=2, eval_freq=30, verbose=0)
    model = PPO("MlpPolicy", venv, n_steps=32, n_epochs=1, seed=0, device="cpu")
    model.learn(128, callback=[Killer(), evaluation])

    assert len(faults) == 2
    for info in faults:
        assert info["TimeLimit.truncated"]
        assert info["terminal_observation"] in venv.observation_space
        assert info["episode"]["r"] == info["episode"]["l"] > 0
    assert evaluation.last_mean_reward > 0
