"""Exceptions through their details and back."""

import json
import pickle
import subprocess
import sys
import threading

import gymnasium as gym
import pytest

from envfarm._codec.exceptions import describe, rebuild
from envfarm._host import pack, unpack


class Stalled(Exception):
    built = 0

    def __init__(self, joint):
        super().__init__(f"joint {joint} stalled")
        self.joint = joint
        Stalled.built += 1


def details_of(error, pickles=False):
    try:
        raise error
    except BaseException as caught:
        return unpack(pack(describe(caught, pickles), pickles), pickles)


@pytest.mark.parametrize("pickles", [False, True])
@pytest.mark.parametrize(
    "error",
    [
        KeyError(("a", 1)),
        FileNotFoundError(2, "No such file", "model.xml"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ValueError(threading.Lock()),
        gym.error.ResetNeeded("reset first"),
        subprocess.CalledProcessError(3, ["sim"]),
        json.JSONDecodeError("bad", "{", 1),
        Stalled(4),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_and_text(error, pickles):
    details = details_of(error, pickles)
    copy = rebuild(details)
    assert (type(copy), str(copy)) == (type(error), str(error))
    assert "raise error" in details["traceback"]
    assert "builtins.Exception" in details["mro"]


def test_no_constructor_of_a_class_that_a_peer_names_is_run():
    details = details_of(Stalled(4))
    built = Stalled.built
    assert rebuild(details).joint == 4
    assert Stalled.built == built


def test_a_local_class_comes_back_only_by_pickle():
    class Local(Exception):
        pass

    assert type(rebuild(details_of(Local("x"), pickles=True))) is Local
    assert rebuild(details_of(Local("x"))) is None


@pytest.mark.parametrize(
    "name", ["tabnanny.NannyNag", "builtins.SystemExit", "builtins.dict", "os.getpid"]
)
def test_only_exception_classes_that_are_already_imported_are_rebuilt(name):
    module, kind = name.split(".")
    assert rebuild({"module": module, "type": kind, "message": "", "args": []}) is None
    assert "tabnanny" not in sys.modules


def test_bytes_that_claim_to_be_a_pickle_are_not_loaded():
    details = details_of(KeyError("a")) | {"pickle": pickle.dumps(ValueError("'a'"))}
    assert type(rebuild(details)) is KeyError


def test_a_huge_message_makes_a_bounded_report():
    details = details_of(ValueError("a" + "x" * 10_000_000 + "z"))
    assert len(pack(details)) < 200_000
    assert str(rebuild(details))[:: len(details["message"]) - 1] == "az"


@pytest.mark.parametrize("details", [None, {}, [], {"module": 1, "type": None}])
def test_senseless_details_give_nothing(details):
    assert rebuild(details) is None
