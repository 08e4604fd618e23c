import contextlib
import os
import signal

import pytest
import support

# Farms and workers run in other directories, so a relative PYTHONPATH would mislead them.
if "PYTHONPATH" in os.environ:
    _entries = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, _entries))

# A shell starts background jobs with SIGINT ignored, and the trainers in tests would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A developer's own farms must play no part.
os.environ.pop("ENVFARM_LIST", None)
os.environ.pop("ENVFARM_KEY_FILE", None)


@pytest.fixture(scope="session", autouse=True)
def _cache_home(tmp_path_factory):
    """Keeps the projects that tests ship out of the developer's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@contextlib.contextmanager
def _farm_starter(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:

        def start(*args, **options):
            farm = support.Farm(args, tmp_path_factory.mktemp("farm") / "log", **options)
            cleanup.callback(farm.close)
            farm.wait_until_listening()
            return farm

        yield start


@pytest.fixture
def start_farm(tmp_path_factory):
    """`start_farm(*args, env=None, cwd=tests/python)` gives a support.Farm for this test."""
    with _farm_starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_farm(tmp_path_factory):
    """The same, for a farm that the tests of one file share."""
    with _farm_starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(autouse=True)
def _forget_placement_questions(monkeypatch):
    """An env that asks for its slot in this process must not affect later tests."""
    monkeypatch.setattr("envfarm._placement.was_asked", False)
