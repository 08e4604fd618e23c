"""What a start record holds of an env's own attributes, and what it leaves out."""

import collections
import datetime
import io
import itertools
import uuid
import weakref
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from envs import lasting

from envfarm._host import unpack
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.source import Source


def build(factory):
    return Source(factory).make(None, None)


def begin(hosted):
    """Saves and resets as a worker does, and gives the record and the number observed."""
    return hosted.save(), hosted.env.reset()[0][0]


def take_over(hosted, factory, diverge=False):
    new = build(factory)
    new.restore(unpack(hosted.hand_over()), diverge)
    return new


@pytest.mark.parametrize(
    "kind", [lasting.Counter, lasting.Containers, lasting.OwnGenerators, lasting.HookedIterating]
)
def test_a_line_of_rebuilt_envs_plays_what_one_env_does(kind):
    steady, rebuilt = kind(), build(kind)
    for _ in range(5):
        assert rebuilt.env.reset()[0][0] == steady.reset()[0][0]
        assert not rebuilt.warning()
        rebuilt = take_over(rebuilt, kind)


def test_after_a_fault_the_envs_own_generators_move_to_another_stream():
    kind = lasting.OwnGenerators
    first = build(kind)
    one, two = (begin(take_over(first, kind, diverge=True))[1] for _ in range(2))
    assert one == two != begin(first)[1]


def test_a_constant_table_is_not_sent_until_a_call_rewrites_it():
    hosted = build(lasting.Table)
    assert all(len(begin(hosted)[0]) < 1000 for _ in range(5))
    hosted.call(["call", "rewrite"])
    new = build(lasting.Table)
    new.restore(unpack(hosted.save()), False)
    assert begin(new)[1] == -6


class Piece:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Scattered(gym.Env):
    """Its constructor places pieces at random, and a reset moves only the first."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,), float), gym.spaces.Discrete(1)

    def __init__(self):
        self.pieces = [Piece(at=self.np_random.uniform(size=1)) for _ in range(2)]
        self.fixed = [Piece(at=1)]
        self.servers = [Piece(port=None)]

    def reset(self, *, seed=None, options=None):
        self.pieces[0].at = self.np_random.uniform(size=1)
        return self.pieces[0].at + self.pieces[1].at, {}


def test_objects_that_a_constructor_places_at_random_survive_a_rebuild_in_the_first_episode():
    old, new = build(Scattered), build(Scattered)
    record, observed = begin(old)
    new.restore(unpack(record), False)
    assert begin(new)[1] == observed and not new.warning()
    first, second = ({x[1] for x in unpack(each)["attributes"]} for each in (record, old.save()))
    assert (first, second) == ({"pieces", "fixed"}, {"pieces"})


def test_an_env_that_asks_where_it_is_keeps_its_own_objects(monkeypatch):
    monkeypatch.setattr("envfarm._placement.was_asked", True)
    assert "attributes" not in unpack(build(Scattered).save())


def test_watching_an_env_keeps_its_attributes_and_their_order():
    env = Scattered()
    attributes = vars(env)
    before = list(attributes.items())
    build(lambda: env)
    assert vars(env) is attributes and list(attributes.items()) == before


def test_what_a_reset_overwrites_is_not_sent():
    hosted = build(lambda: gym.make("CartPole-v1"))
    for _ in range(3):
        record = unpack(hosted.save())
        hosted.env.reset()
        hosted.env.step(0)
    assert "attributes" not in record


def test_an_attribute_that_was_deleted_stays_deleted():
    hosted = build(lasting.Table)
    del hosted.env.table
    assert not hasattr(take_over(hosted, lasting.Table).env, "table")


def test_what_an_env_opens_on_first_use_is_opened_again():
    class Lazy(lasting.Counter):
        is_open, log, fd = False, None, None

        def begin(self):
            if not self.is_open:
                self.log, self.is_open = io.StringIO(), True
            if self.fd is None:
                self.fd = next(descriptors)
            self.log.write("begun")
            return super().begin()

    descriptors = itertools.count(100)
    hosted = build(Lazy)
    begin(hosted)
    new = take_over(hosted, Lazy)
    assert begin(new)[1] == 2 and new.env.fd == 101
    assert not new.warning()


def test_a_constructor_that_builds_another_env_each_time_is_named():
    class Unseeded(lasting.Base):
        def __init__(self):
            self.maze = np.random.default_rng().random(4)

    new = take_over(build(Unseeded), Unseeded)
    begin(new)
    assert "Unseeded.maze (it differs in a newly built env)" in new.warning()


def test_a_native_object_is_read_only_at_a_handover_or_after_a_call_with_arguments():
    class Model(bytes):
        mass, reads = 1, 0

        def __reduce__(self):
            Model.reads += 1
            return int, (self.mass,)

    class Weighed(lasting.Base):
        def __init__(self):
            self.model = Model()

        def set_mass(self, mass):
            self.model.mass = mass

    def warning_from(record):
        new = build(Weighed)
        new.restore(unpack(record), False)
        begin(new)
        return new.warning()

    hosted = build(Weighed)
    assert not any(warning_from(begin(hosted)[0]) for _ in range(4)) and Model.reads == 0
    hosted.env.set_mass(2)
    assert "Weighed.model" in warning_from(hosted.hand_over())
    hosted.call(["call", "set_mass", [3]])
    assert "Weighed.model" in warning_from(hosted.save())


def test_what_a_hook_forgets_is_named():
    class Forgetful(lasting.Counter):
        def envfarm_save(self):
            return {}

        def envfarm_restore(self, state):
            pass

    hosted = build(Forgetful)
    begin(hosted)
    new = take_over(hosted, Forgetful)
    begin(new)
    assert "Forgetful.episodes (envfarm_restore leaves it different)" in new.warning()


@pytest.mark.parametrize(
    "entry",
    [
        ["0 Counter", "__class__", 1],
        ["0 Counter", "spec", 1],
        ["0 Stranger", "episodes", 1],
        ["0 Counter", "episodes", ["object", 0, None, "subprocess.Popen", {}]],
        ["0 Counter", "episodes", ["again", 9]],
        ["0 Counter", "episodes", ["view", 0, None, [[2], 8, [8]], np.zeros(2)]],
        ["0 Counter", "episodes", ["view", 0, None, [[2], 0, [-8]], np.zeros(2)]],
    ],
)
def test_an_entry_that_does_not_fit_is_named_and_changes_nothing(entry):
    hosted = build(lasting.Counter)
    hosted.restore({"layers": {}, "attributes": [entry]}, False)
    assert begin(hosted)[1] == 1 and hosted.env.spec is None
    assert "does not fit the new env" in hosted.warning()


@pytest.mark.parametrize("damage", [{"attributes": [[1]]}, {"digests": b"odd"}, {"globals": 1}])
def test_a_malformed_record_is_refused(damage):
    with pytest.raises(InvalidRequest):
        build(lasting.Counter).restore({"layers": {}} | damage, False)


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize("landmarks_move", [False, True])
def test_objects_stay_apart_though_each_constructor_links_them_differently(landmarks_move):
    draws = itertools.count()

    class Goals(lasting.Counter):
        def __init__(self):
            super().__init__()
            landmarks = [Thing(at=place) for place in range(3)]
            goal = landmarks[next(draws)]
            self.goals = [goal] if landmarks_move else [Thing(goal=goal)]
            self.landmarks = landmarks

    old = build(Goals)
    old.env.goals.append(None)
    for landmark in old.env.landmarks:
        landmark.at += 10 * landmarks_move
    new = take_over(old, Goals).env
    assert [each.at for each in new.landmarks] == [each.at for each in old.env.landmarks]
    assert getattr(new.goals[0], "goal", new.goals[0]) is new.landmarks[0]


class Unlistable(dict):
    def items(self):
        raise NotImplementedError

    values = items


class Settings:
    __slots__ = ()

    def __getattr__(self, name):
        raise KeyError(name)


class Unconfigured:
    @property
    def __class__(self):
        raise RuntimeError("it is not configured")


def with_a_number_for_a_name():
    thing = Thing(name="thing")
    vars(thing)[1] = 1
    return thing


def tensor(dtype):
    import torch

    return torch.ones(2).to(getattr(torch, dtype))


@pytest.mark.parametrize(
    "make",
    [
        Unlistable,
        Settings,
        Unconfigured,
        with_a_number_for_a_name,
        datetime.datetime.now,
        uuid.uuid4,
        lambda: weakref.proxy(Thing()),
        lambda: mock.Mock(spec=dict),
        pytest.param(lambda: tensor("bfloat16"), marks=pytest.mark.slow),
        pytest.param(lambda: tensor("float8_e4m3fn"), marks=pytest.mark.slow),
    ],
)
def test_an_odd_attribute_that_is_no_state_neither_fails_nor_warns(make):
    class Odd(lasting.Counter):
        shared = make()

        def __init__(self):
            self.odd = make()

        def begin(self):
            return super().begin() + (self.shared is None)

    old = build(Odd)
    begin(old)
    new = take_over(old, Odd)
    assert begin(new)[1] == 2
    assert not new.warning()


def test_a_value_that_the_codec_refuses_does_not_fail_a_reset():
    hosted = build(lasting.Counter)
    hosted.env.dtype = np.dtype(object)
    assert begin(take_over(hosted, lasting.Counter))[1] == 1


class Assorted(lasting.Base):
    def __init__(self):
        self.visits = collections.defaultdict(lambda: 10)
        self.goal_space = gym.spaces.Discrete(1000, seed=0)
        self.day = np.datetime64("2020-01-01")
        self.owner_and_count = [weakref.ref(self), 0]
        self.state = np.zeros(4)
        self.position = self.state[1:3]

    def begin(self):
        self.visits[len(self.visits)] += 1
        self.day += 1
        self.owner_and_count[1] += 1
        self.position += 1
        self.state = self.state * 2
        self.position = self.state[1:3]
        numbers = [*self.visits.values(), self.goal_space.sample(), self.day.astype(int)]
        return sum(numbers) + self.owner_and_count[1] + self.state.sum()


def test_views_spaces_and_default_factories_are_carried():
    steady, rebuilt = Assorted(), build(Assorted)
    for _ in range(4):
        assert begin(rebuilt)[1] == steady.reset()[0][0]
        assert not rebuilt.warning()
        rebuilt = take_over(rebuilt, Assorted)


def test_a_value_that_cannot_travel_is_named_though_each_reset_replaces_it_by_its_successor():
    class Market(lasting.Base):
        def __init__(self):
            self.day = datetime.date(2020, 1, 1)

        def begin(self):
            self.day += datetime.timedelta(days=1)
            return self.day.day

    old = build(Market)
    begin(old)
    new = take_over(old, Market)
    begin(new)
    assert "Market.day (a date cannot be carried)" in new.warning()
