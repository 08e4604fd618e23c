"""An env is saved before a reset, and a new one that is restored from that must go on alike."""

import random
import sys
import types

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from envfarm._host import pack, unpack
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.source import Source

gym.register_envs(ale_py)


def build(factory):
    return Source(factory).make(None, None)


def successor(hosted, factory, diverge=False):
    record = hosted.save()
    new = build(factory)
    new.restore(unpack(record), diverge)
    return new


def play(env, seed=None, actions=0):
    """One episode, as bytes that hold all of it but the times."""
    space = unpack(pack(env.action_space))
    space.seed(actions)
    trace = [pack(env.reset(seed=seed))]
    while True:
        result = env.step(space.sample())
        result[4].get("episode", {}).pop("t", None)
        trace.append(pack(result))
        if result[2] or result[3]:
            return trace


def assert_carried(factory, episodes=3):
    """One env plays on, beside a line of envs that each play one episode."""
    steady, rebuilt = factory(), build(factory)
    for episode in range(episodes):
        seed = None if episode else 7
        assert play(rebuilt.env, seed, episode) == play(steady, seed, episode)
        rebuilt = successor(rebuilt, factory)
    return steady, rebuilt


def normalised_cheetah():
    env = wrappers.RecordEpisodeStatistics(gym.make("HalfCheetah-v5", max_episode_steps=40))
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.ClipAction(env)))


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=5)


@pytest.mark.oldest_gymnasium
def test_a_normalised_half_cheetah_goes_on_bit_for_bit():
    steady, rebuilt = assert_carried(normalised_cheetah)
    for name in ("episode_count", "return_queue", "length_queue", "np_random_seed"):
        assert pack(rebuilt.env.get_wrapper_attr(name)) == pack(steady.get_wrapper_attr(name))
    assert "uncarried" not in rebuilt.describe()


@pytest.mark.oldest_gymnasium
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.MaxAndSkipObservation(wrappers.TimeLimit(env, 6), 4),
        lambda env: wrappers.FrameStackObservation(wrappers.DelayObservation(env, 2), 3),
        lambda env: wrappers.TimeAwareObservation(wrappers.StickyAction(env, 0.5)),
        lambda env: wrappers.Autoreset(wrappers.RescaleAction(env, np.float32(0), np.float32(1))),
    ],
)
def test_gymnasiums_other_wrappers_go_on_alike(wrap):
    _, rebuilt = assert_carried(lambda: wrap(pendulum()))
    assert "uncarried" not in rebuilt.describe()


def test_atari_with_sticky_actions_goes_on_bit_for_bit():
    assert_carried(lambda: gym.make("ALE/Breakout-v5", max_episode_steps=60))


def test_atari_goes_on_in_the_middle_of_a_game_after_a_lost_life():
    from stable_baselines3.common import atari_wrappers as atari
    from stable_baselines3.common.monitor import Monitor

    def factory():
        env = Monitor(gym.make("BreakoutNoFrameskip-v4", obs_type="ram"))
        env = atari.MaxAndSkipEnv(atari.NoopResetEnv(atari.StickyActionEnv(env, 0.25)))
        return atari.FireResetEnv(atari.EpisodicLifeEnv(env))

    steady, rebuilt = assert_carried(factory, episodes=6)
    assert len(steady.get_wrapper_attr("episode_returns")) == 1
    assert "uncarried" not in rebuilt.describe()


@pytest.mark.parametrize(
    "factory", [normalised_cheetah, lambda: gym.make("ALE/Breakout-v5", max_episode_steps=80)]
)
def test_diverging_plays_another_episode_but_always_the_same_other(factory):
    first = build(factory)
    play(first.env, seed=1)
    one, two = (successor(first, factory, diverge=True) for _ in range(2))
    assert play(one.env) == play(two.env) != play(first.env)


def test_diverging_keeps_the_normalisers():
    first = build(normalised_cheetah)
    play(first.env, seed=1)
    second = successor(first, normalised_cheetah, diverge=True)
    old, new = (vars(each.env.get_wrapper_attr("obs_rms")) for each in (first, second))
    assert old["count"] > 40 and pack(new) == pack(old)


def test_an_unseeded_first_episode_can_be_played_again():
    first = build(pendulum)
    assert play(successor(first, pendulum).env) == play(first.env)


def test_a_spaces_generator_is_carried_only_once_it_exists():
    first = build(pendulum)
    assert "spaces" not in unpack(first.save())
    first.env.action_space.sample()
    assert successor(first, pendulum).env.action_space.sample() == first.env.action_space.sample()


def test_attributes_that_were_set_arrive_as_they_are_now():
    def factory():
        return wrappers.NormalizeReward(pendulum())

    first = build(factory)
    first.call(["set", "g", [1.0]])
    first.call(["set", "update_running_mean", [False]])
    first.call(["set_outer", "m", [(5,)]])
    first.env.unwrapped.g += 1
    env = successor(successor(first, factory), factory).env
    assert (env.unwrapped.g, env.update_running_mean, env.m, env.unwrapped.m) == (2, False, (5,), 1)


class Counting(gym.Wrapper):
    resets = 0

    def reset(self, **kwargs):
        self.resets += 1
        return self.env.reset(**kwargs)[0], {"resets": self.resets}


class Hooked(Counting):
    def envfarm_save(self):
        return {"resets": self.resets, "random": random.getstate()}

    def envfarm_restore(self, state):
        self.resets = state["resets"]
        random.setstate(state["random"])


class Remembering(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def observation(self, observation):
        self.seen.append(observation)
        return observation


class Scaling(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.scale = 2.0

    def reward(self, reward):
        return reward * self.scale


def test_a_hook_carries_a_wrappers_own_state():
    assert_carried(lambda: Hooked(Scaling(Hooked(pendulum()))))


def test_a_hook_that_saves_what_cannot_travel_is_named():
    hosted = build(lambda: Hooked(pendulum()))
    hosted.env.resets = object()
    with pytest.raises(
        InvalidRequest, match=r"Hooked.envfarm_save\(\): state\['resets'\] has type"
    ):
        hosted.save()


def test_statistics_of_tensors_are_carried_as_arrays():
    import torch

    def factory():
        env = wrappers.TransformReward(pendulum(), lambda reward: torch.tensor(1.0))
        return wrappers.RecordEpisodeStatistics(env)

    first = build(factory)
    first.env.reset()
    for _ in range(5):
        first.env.step(np.float32([0]))
    assert list(successor(first, factory).env.return_queue) == [5.0]


def test_half_a_hook_is_refused():
    half = type("Half", (gym.Wrapper,), {"envfarm_save": lambda self: 0})
    with pytest.raises(TypeError, match="Half needs both"):
        build(lambda: half(pendulum()))


def test_wrappers_without_a_hook_are_carried_too():
    steady, rebuilt = assert_carried(lambda: Counting(Scaling(Hooked(Remembering(pendulum())))))
    assert pack(rebuilt.env.get_wrapper_attr("seen")) == pack(steady.get_wrapper_attr("seen"))
    assert "uncarried" not in rebuilt.describe()


def test_a_wrapper_attribute_that_upstream_has_renamed_is_named():
    def factory():
        env = wrappers.NormalizeObservation(pendulum())
        env.moments = vars(env).pop("obs_rms")
        return env

    (named,) = build(factory).describe()["uncarried"]
    assert "NormalizeObservation (this version of it has no obs_rms." in named


@pytest.mark.parametrize(
    "record",
    [
        None,
        {"layers": {"0 Stranger": {}}},
        {"layers": {}, "generator": "os"},
        {"layers": {}, "settings": [["method", "close", pack(None)]]},
        {"layers": {}, "settings": [["set", "__class__", pack(None)]]},
        {"layers": {}, "settings": [["set", "g", pack(len, True)]]},
    ],
)
def test_a_senseless_record_is_refused(record):
    with pytest.raises(InvalidRequest):
        build(pendulum).restore(record, False)


def test_a_damaged_emulator_state_is_refused():
    hosted = build(lambda: gym.make("ALE/Breakout-v5"))
    record = unpack(hosted.save())
    with pytest.raises(InvalidRequest, match="emulator"):
        hosted.restore(record | {"emulator": record["emulator"][:500]}, False)


def test_a_record_cannot_choose_which_attributes_of_a_wrapper_are_written():
    hosted = build(lambda: wrappers.NormalizeReward(pendulum()))
    hosted.restore({"layers": {"0 NormalizeReward": {"env": 1, "return_rms.count": 9}}}, False)
    assert isinstance(hosted.env.env, gym.Env) and hosted.env.return_rms.count == 9


@pytest.mark.filterwarnings("ignore:.*Overwriting")
@pytest.mark.parametrize("fault", [False, True])
def test_no_video_is_overwritten(tmp_path, monkeypatch, fault):
    class Filmed(gym.Wrapper):
        render_mode = "rgb_array"

        def render(self):
            return np.zeros((2, 2, 3), np.uint8)

    class Clip:
        def __init__(self, frames, fps):
            pass

        def write_videofile(self, path, logger):
            open(path, "x").close()

    for name in ("moviepy", "moviepy.video.io.ImageSequenceClip"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(ImageSequenceClip=Clip))
    monkeypatch.setattr("gc.collect", lambda: 0)

    def factory():
        env = Filmed(pendulum())
        return wrappers.RecordVideo(env, str(tmp_path), lambda n: True, lambda n: n % 5 == 2)

    hosted = build(factory)
    for _ in range(3):
        before = hosted.save()
        play(hosted.env)
        record = unpack(before if fault else hosted.save())
        hosted.close()
        hosted = build(factory)
        hosted.restore(record, fault)
    assert len(list(tmp_path.glob("*-episode-*"))) == 3
    assert len(list(tmp_path.glob("*-step-*"))) == 3


def monitored(path):
    from stable_baselines3.common.monitor import Monitor

    return lambda: Monitor(pendulum(), str(path))


def test_a_monitors_file_keeps_its_rows_through_rebuilds_and_spares(tmp_path):
    factory = monitored(tmp_path)
    hosted = build(factory)
    for _ in range(3):
        play(hosted.env)
        build(factory).close()
        hosted = successor(hosted, factory)
    lines = (tmp_path / "monitor.csv").read_text().splitlines()
    assert [line.split(",")[1] for line in lines[1:]] == ["l", "5", "5", "5"]
    assert hosted.env.get_episode_lengths() == [5, 5, 5]
    assert hosted.env.get_total_steps() == 15


def test_a_new_runs_monitor_still_overwrites_the_last_runs_file(tmp_path):
    for _ in range(2):
        play(build(monitored(tmp_path)).env)
    lines = (tmp_path / "monitor.csv").read_text().splitlines()
    assert lines[0].startswith("#{") and lines[1] == "r,l,t" and len(lines) == 3


def test_a_monitors_tally_follows_its_rewards(tmp_path):
    hosted = build(monitored(tmp_path))
    assert hosted.describe()["episode_key"] == "episode"
    for _ in range(2):
        hosted.env.reset()
        total = 0.0
        for _ in range(3):
            total += hosted.env.step(np.float32([1]))[1]
            assert hosted.episode_return() == pytest.approx(total)
