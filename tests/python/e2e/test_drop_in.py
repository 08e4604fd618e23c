"""What envs and trainers that were written for the original vector envs lean on."""

import contextlib
import functools
import math
import os
import signal
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from oracles import assert_same
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import envfarm
from envfarm.sb3 import FarmVecEnv

CRASH = 2


class Probe(gymnasium.Env):
    """An episode has two steps. Infos show the action, and the keywords of the last reset."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 255, (1,), np.uint8)

    def __init__(self, observation=(0,)):
        self.observation = observation
        self.pid = os.getpid()

    def reset(self, **keywords):
        self.keywords, self.steps = " ".join(keywords), 0
        return np.array(self.observation), {"keywords": self.keywords}

    def step(self, action):
        if np.array_equal(action, CRASH):
            os.kill(self.pid, signal.SIGKILL)
        self.steps += 1
        info = {"keywords": self.keywords, "action": action}
        return np.array(self.observation), 1.0, self.steps == 2, False, info


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda venv: stack.enter_context(contextlib.closing(venv))


def farm(*factories, **options):
    return envfarm.FarmVectorEnv(factories, context="inherit", **options)


@pytest.mark.parametrize("options", [{}, {"recycle_episodes": 1}, {"on_fault": "replay"}])
def test_resets_get_the_keywords_of_the_originals(options, closing):
    venv = closing(FarmVecEnv([Probe], "inherit", **options))
    seen = []
    for _ in range(2):
        venv.reset()
        for _ in range(4):
            seen.append(venv.step(np.array([0]))[3][0]["keywords"])
            if "on_fault" in options and len(seen) in (1, 3):
                os.kill(venv.get_attr("pid")[0], signal.SIGKILL)
    assert seen == ["seed", "seed", "", ""] * 2
    assert venv.fault_counts["replays"] == 2 * ("on_fault" in options)


def test_a_replacement_gets_no_options():
    with farm(Probe) as envs:
        assert envs.reset()[1]["keywords"][0] == "seed options"
        assert envs.step(np.array([CRASH]))[3][0]
        assert envs.step(np.array([0]))[4]["keywords"][0] == ""


def test_a_reset_without_defaults_still_gets_both_keywords():
    class Strict(Probe):
        def reset(self, seed, options):
            return super().reset(seed=seed, options=options)

    with farm(Strict) as envs:
        envs.reset()
        assert [envs.step([0])[4]["keywords"][0] for _ in range(3)] == ["seed options"] * 3


def test_the_body_of_a_class_inside_a_factory_may_read_globals():
    def make():
        class Inner(gymnasium.Env):
            observation_space = action_space = spaces.Discrete(CRASH)

        return Inner()

    with envfarm.FarmVectorEnv([make], context="forkserver") as envs:
        assert envs.single_action_space.n == CRASH


def test_sb3_gets_the_frame_rate(closing):
    venv = closing(FarmVecEnv([lambda: gymnasium.make("CartPole-v1")], "inherit"))
    assert venv.metadata["render_fps"] == 50


def test_only_sb3_takes_none_for_the_info_of_a_reset(closing):
    class Silent(Probe):
        def reset(self, **keywords):
            return super().reset()[0], None

    venv = closing(FarmVecEnv([Silent], "inherit"))
    venv.reset()
    assert [venv.step([0])[2][0] for _ in range(2)] == [False, True]
    assert venv.reset_infos == [None]
    with farm(Silent) as envs, pytest.raises(TypeError, match="a dict as info"):
        envs.reset()


@pytest.mark.parametrize(
    "rewards", [(1, -2), (np.float32(0.1),) * 2, (np.float32(0.1), 1), (0.1, 0.1)]
)
def test_sb3s_rewards_have_the_dtype_that_stacking_gives(rewards, closing):
    def make(reward):
        return gymnasium.wrappers.TransformReward(Probe(), lambda _: reward)

    venv = closing(FarmVecEnv([functools.partial(make, each) for each in rewards], "inherit"))
    venv.reset()
    for _ in range(2):  # The second step ends the episode.
        assert_same(venv.step([0, 0])[1], np.stack(rewards))
    with pytest.warns(RuntimeWarning):
        assert venv.step([0, CRASH])[1].dtype == np.float64


def test_action_chunks_need_check_actions_off(closing):
    chunks = np.zeros((2, 4), int)
    with farm(Probe, Probe) as envs:
        envs.reset()
        assert envs.step(chunks[:, :1])[4]["action"].shape == (2, 1)
        with pytest.raises(envfarm.UsageError, match=r"the shape is \(4,\)"):
            envs.step(chunks)
    with farm(Probe, Probe, check_actions=False, envs_per_worker=2) as envs:
        envs.reset()
        assert envs.step(chunks)[4]["action"].shape == (2, 4)
    venv = closing(FarmVecEnv([Probe], "inherit", check_actions=False))
    venv.reset()
    assert venv.step(["left"])[3][0]["action"] == "left"


@pytest.mark.parametrize(("value", "count"), [(1.5, 1), (300, 1), (-1, 1), (7.0, 0), (7, 0)])
def test_a_cast_that_loses_values_warns_once(value, count, caplog):
    with warnings.catch_warnings(record=True, action="always") as caught:  # noqa: SIM117
        with farm(functools.partial(Probe, [value])) as envs:
            envs.reset()
            envs.step([0])
    ours = [each.filename for each in caught if "cast to its space's uint8" in str(each.message)]
    assert ours == [__file__] * count
    assert caplog.text.count("cast to its space's uint8") == count


def test_a_cast_warns_also_in_a_space_without_a_fixed_layout():
    class Named(Probe):
        observation_space = spaces.Dict(name=spaces.Text(5), count=spaces.Box(0, 9, (1,), np.int8))

        def reset(self, **keywords):
            return {"name": "a", "count": np.array([300])}, {}

    with farm(Named) as envs:
        with pytest.warns(UserWarning, match="int8: 300 became 44"):
            envs.reset()
        with warnings.catch_warnings(action="error"):
            envs.reset()


def test_tensors_become_arrays_with_a_warning_unless_actions_go_unchecked():
    actions = torch.zeros(1, dtype=torch.int64)
    with farm(Probe) as envs:
        envs.reset()
        with pytest.warns(UserWarning, match="Tensor reach the envs as NumPy"):
            assert envs.step(actions)[4]["action"].dtype == np.int64
        with warnings.catch_warnings(action="error"):
            envs.step(actions)
    with farm(Probe, check_actions=False) as envs, warnings.catch_warnings(action="error"):
        envs.reset()
        assert isinstance(envs.step(actions)[4]["action"][0], torch.Tensor)


def test_a_c_env_takes_actions_with_axes_of_length_one():
    def step(actions):
        with envfarm.make_vec("pendulum", 2) as envs:
            envs.reset(seed=0)
            return envs.step(actions)[0].tolist()

    exact = np.float32([[1], [-2]])
    assert step(exact) == step(exact[:, 0]) == step(exact[:, None].tolist()) != step(-exact)


def test_max_concurrency_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="max_concurrency has no effect"):
        farm(Probe, Probe, max_concurrency=1).close()


@pytest.mark.parametrize("uses_torch", [False, True])
def test_envs_that_use_pytorch_are_told_of_its_one_thread(uses_torch, monkeypatch, caplog):
    monkeypatch.setattr(torch, "get_num_threads", functools.partial(int, 4))
    farm((lambda: Probe(torch.zeros(1).tolist())) if uses_torch else Probe).close()
    assert ("PyTorch on one thread" in caplog.text) == uses_torch


def test_closing_warns_of_a_pending_call_but_not_of_sent_steps():
    envs = farm(Probe)
    envs.reset_async()
    with pytest.warns(UserWarning, match="pending call to `reset`"):
        envs.close()
    with warnings.catch_warnings(action="error"), farm(Probe) as envs:
        envs.reset()
        envs.send([0])


class Policy:
    """Crashes its env at the first step of the first `crashes` episodes."""

    def __init__(self, crashes):
        self.crashes = crashes

    def predict(self, observations, state, **_):
        self.crashes -= 1
        return np.array([CRASH if self.crashes >= 0 else 0]), state


def evaluate(venv):
    with pytest.warns(RuntimeWarning, match="a fault cut short an evaluation episode"):
        return evaluate_policy(Policy(1), venv, 2, return_episode_rewards=True, warn=False)[0]


def test_an_evaluation_with_a_monitor_plays_another_episode(closing):
    assert evaluate(closing(FarmVecEnv([lambda: Monitor(Probe())], "inherit"))) == [2, 2]


@pytest.mark.parametrize("wrap", [lambda venv: venv, VecMonitor])
def test_an_evaluation_without_a_monitor_scores_nan(wrap, closing):
    cut, whole = evaluate(wrap(closing(FarmVecEnv([Probe], "inherit"))))
    assert math.isnan(cut)
    assert whole == 2


def test_an_evaluation_raises_where_nan_would_ruin_a_normalizer(closing):
    venv = VecNormalize(closing(FarmVecEnv([Probe], "inherit")))
    with pytest.raises(envfarm.EnvFault, match="evaluation episode"):
        evaluate_policy(Policy(1), venv, 2, warn=False)


def test_an_evaluation_loop_of_ones_own_is_warned_at_its_line(closing):
    venv = VecMonitor(closing(FarmVecEnv([Probe], "inherit")))
    for envs in venv, gymnasium.wrappers.vector.RecordEpisodeStatistics(closing(farm(Probe))):
        envs.reset()
        with pytest.warns(RuntimeWarning, match="its return is partial") as caught:
            envs.step(np.array([CRASH]))
        assert [each.filename for each in caught] == [__file__]
