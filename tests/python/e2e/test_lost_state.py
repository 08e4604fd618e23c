"""State that a trainer has changed outside its factories, which a clean worker would not have."""

import builtins
import decimal
import functools
import importlib
import logging
import os
import sys
import textwrap
import time
import warnings
from unittest import mock

import gymnasium
import numpy as np
import pytest
from dialogue import make_key
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.toy_text import frozen_lake

import envfarm
from envfarm._trainer.lost_state import losses
from envfarm._trainer.lost_state.reach import Reach

PROJECT = {
    "__init__": "",
    "config": """
        import dataclasses, numpy as np
        @dataclasses.dataclass
        class Settings:
            level: int = 1
        SETTINGS = Settings()
        BONUS, COPIED = 1, 1
        WEIGHTS = np.ones(3)
        TABLE = {"costs": [1, 2]}
        SEEDED = np.random.default_rng(0)
        updates = 0
    """,
    "late": "FACTOR = 1",
    "env": """
        import enum, functools, pathlib, random, re, threading, time
        import gymnasium, numpy as np
        from . import config
        from .config import COPIED

        KINDS, LOCK, HERE = {}, threading.Lock(), pathlib.Path(__file__)
        UNSEEDED = np.random.default_rng(), random.Random(), re.compile("a")
        _table_cache = {}

        class Mode(enum.Enum):
            EASY = 1

        def kind(function):
            KINDS[function.__name__] = function
            return function

        @kind
        @functools.cache
        def base():
            return 1

        class Lab(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)
            scale = 1

            def __init__(self):
                _table_cache[1] = str(HERE), self.action_space.sample(), UNSEEDED[0].random()

            def reset(self, *, seed=None, options=None):
                return 0, {}

            def pay(self):
                from . import late
                with LOCK:
                    time.sleep(0)
                return [
                    KINDS["base"](), base(), self.scale, config.BONUS, config.SETTINGS.level,
                    COPIED, config.WEIGHTS.sum(), config.TABLE["costs"], late.FACTOR,
                    config.SEEDED.bit_generator.state, Mode.EASY.value, time.process_time() > 1e6,
                ]

        def make():
            return Lab()
    """,
}


@pytest.fixture
def lab(tmp_path, monkeypatch, caplog):
    """A project's package, of which `config` and `late` are imported, but not yet `env`."""
    (tmp_path / "lab").mkdir()
    for name, source in PROJECT.items():
        (tmp_path / "lab" / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    caplog.set_level("INFO", "envfarm")
    for name in "config", "late":
        importlib.import_module(f"lab.{name}")
    yield sys.modules["lab"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def env_module():
    return importlib.import_module("lab.env")


def causes(*factories):
    return " ".join(loss.cause for loss in losses.of_state(Reach(factories), private=True))


CHANGES = {
    "lab.config.BONUS": lambda lab: setattr(lab.config, "BONUS", 5),
    "lab.env.COPIED": lambda lab: setattr(lab.config, "COPIED", 5),
    "lab.config.SETTINGS": lambda lab: setattr(lab.config.SETTINGS, "level", 5),
    "lab.config.WEIGHTS": lambda lab: lab.config.WEIGHTS.put(1, 5),
    "lab.config.TABLE": lambda lab: lab.config.TABLE["costs"].append(5),
    "lab.config.SEEDED": lambda lab: setattr(lab.config, "SEEDED", np.random.default_rng(5)),
    "lab.late.FACTOR": lambda lab: setattr(lab.late, "FACTOR", 5),
    "lab.env.Lab.scale": lambda lab: setattr(env_module().Lab, "scale", 5),
    "lab.env.Lab.pay": lambda lab: setattr(env_module().Lab, "pay", lambda self: 5),
    "lab.env.base": lambda lab: setattr(env_module(), "base", lambda: 5),
    "lab.env.KINDS": lambda lab: env_module().KINDS.update(base=lambda: 5),
}


@pytest.mark.parametrize("path", CHANGES)
def test_a_change_to_the_projects_modules_is_named(lab, path):
    CHANGES[path](lab)
    assert path in causes(env_module().make)


@pytest.mark.parametrize("by_id", [False, True])
def test_a_private_farm_inherits_changed_modules(lab, by_id, monkeypatch, caplog):
    spec = gymnasium.envs.registration.EnvSpec("Lab-v0", "lab.env:Lab")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    lab.config.BONUS = 5
    make = (lambda: gymnasium.make("Lab-v0")) if by_id else env_module().make
    with envfarm.FarmVectorEnv([make]) as envs:
        assert envs.call("pay")[0] == env_module().Lab().pay()
    assert 'context="inherit"' in caplog.text and "lab.config.BONUS" in caplog.text


def test_what_an_ordinary_trainer_does_raises_no_alarm(lab):
    env_module().make().pay()
    gymnasium.make("FrozenLake-v1").reset()
    lab.config.updates += 1
    assert not causes(env_module().make, lambda: gymnasium.make("FrozenLake-v1"))


def test_a_change_after_an_earlier_check_is_noticed(lab):
    assert not causes(env_module().make)
    lab.config.BONUS = 5
    assert "lab.config.BONUS" in causes(env_module().make)


def test_a_listed_farm_warns_of_a_change(lab, start_farm, tmp_path, caplog):
    key = make_key(tmp_path / "key")
    farm = start_farm("--allow-code", "--key-file", key, cwd=tmp_path)
    lab.config.BONUS = 5
    envfarm.FarmVectorEnv([env_module().make], farms=[farm.address], key_file=key).close()
    (warning,) = [each.message for each in caplog.records if each.levelno == logging.WARNING]
    assert "lab.config.BONUS" in warning and "inside the factory" in warning


def test_changes_to_an_installed_env_and_to_libraries_are_named(lab, monkeypatch):
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SG"])
    assert "frozen_lake.MAPS" in causes(functools.partial(gymnasium.make, "FrozenLake-v1"))
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: None)
    assert "CartPoleEnv.step" in causes(functools.partial(gymnasium.make, "CartPole-v1"))
    monkeypatch.setattr(time, "process_time", lambda: 1e9)
    assert "patched time.process_time" in causes(env_module().make)


def test_an_id_that_is_worked_out_and_a_patched_wrapper_are_followed(monkeypatch):
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SG"])
    monkeypatch.setattr(gymnasium.wrappers.TimeLimit, "step", mock.Mock())
    game = "FrozenLake"
    found = causes(lambda: gymnasium.make(f"{game}-v1"))
    assert "frozen_lake.MAPS" in found and "TimeLimit.step" in found


def test_an_import_with_effects_is_not_run_again(lab, tmp_path):
    with open(tmp_path / "lab" / "env.py", "a") as source:
        source.write("with open(HERE.with_name('imports'), 'a') as log: log.write('once')")
    assert "could not be checked" in causes(env_module().make)
    assert (tmp_path / "lab" / "imports").read_text() == "once"


class Runs(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, run):
        self.run = run


def in_worker(run, **options):
    with envfarm.FarmVectorEnv([lambda: Runs(run)], step_timeout=10, **options) as envs:
        return envs.call("run")[0]


def test_a_descriptor_that_is_held_as_a_number_works():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        print("five", file=pipe, flush=True)
        assert in_worker(lambda: os.read(reading, 4)) == b"five"


def test_numpy_raises_where_the_trainer_has_told_it_to():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        in_worker(lambda: np.ones(1) / 0)


def test_warnings_are_errors_where_the_trainer_has_made_them_so():
    with warnings.catch_warnings(action="error", category=RuntimeWarning):  # noqa: SIM117
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            in_worker(lambda: np.ones(1) / 0)


def test_settings_of_the_interpreter_are_named(monkeypatch):
    def make():
        import made_up

        return made_up, decimal.Decimal(LEVEL)  # noqa: F821

    named = "decimal", "np.set_printoptions", "builtins.LEVEL", "import made_up"
    assert not any(name in causes(make) for name in named)
    monkeypatch.setattr(builtins, "LEVEL", 1, raising=False)
    monkeypatch.setitem(sys.modules, "made_up", gymnasium)
    with decimal.localcontext(prec=3), np.printoptions(precision=2):
        assert all(name in causes(make) for name in named)


def test_a_seed_that_does_not_reach_the_envs_is_warned_of(caplog):
    np.random.seed(0)
    assert not losses.of_seeding(Reach([lambda: np.random.default_rng().random()]))
    in_worker(lambda: np.random.random())
    assert "np.random.seed does not reach workers" in caplog.text


def test_sets_of_strings_have_the_trainers_order():
    words = set("abcdefghijklmnop")
    assert in_worker(lambda: list(words)) == list(words)
    assert in_worker(lambda: hash("word")) == hash("word")


@pytest.mark.parametrize(
    ("line", "depends"),
    [
        ("WORDS = list(set('abc'))", True),
        ("WORDS = {word: i for i, word in enumerate({x for x in 'abc'})}", True),
        ("WORDS = [word for word in frozenset('abc')]", True),
        ("WORDS = sorted(set(list('abc')))", False),
        ("WORDS: list[set[str]] = []", False),
        ("WORDS = [word for word in 'abc' if word in {'a', 'b'}]", False),
    ],
)
def test_a_set_that_an_import_puts_in_order_is_named(lab, tmp_path, line, depends):
    (tmp_path / "lab" / "words.py").write_text(f"{line}\ndef make(): return WORDS")
    assert ("words.py:1" in causes(importlib.import_module("lab.words").make)) == depends


def test_an_env_that_logs_has_the_trainers_handlers_and_levels(tmp_path, monkeypatch):
    logger, handler = logging.getLogger("lab"), logging.FileHandler(tmp_path / "log")
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logger, "level", logging.DEBUG)
    in_worker(lambda: logger.debug("from the env"))
    handler.close()
    assert (tmp_path / "log").read_text() == "from the env\n"
