"""These tests are the trainer. ENVFARM_OWN holds its package, and ENVFARM_OTHER another version."""

import contextlib
import os
from pathlib import Path

import pytest
import support

import envfarm

OWN, OTHER = Path(os.environ["ENVFARM_OWN"]), Path(os.environ["ENVFARM_OTHER"])
assert Path(envfarm.__file__).parent == OWN / "envfarm"

os.environ.pop("ENVFARM_KEY_FILE", None)


def _farm_starter(package, tmp_path_factory):
    with contextlib.ExitStack() as cleanup:

        def start(*args):
            farm = support.Farm(
                ["--capacity", 4, *args],
                tmp_path_factory.mktemp("farm") / "log",
                env={
                    "PYTHONPATH": str(package),
                    "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
                },
                program=package / "envfarm/bin/farm",
            )
            cleanup.callback(farm.close)
            farm.wait_until_listening()
            return farm

        yield start


@pytest.fixture
def start_other_farm(tmp_path_factory):
    """Starts a farm whose program and workers are of the other version."""
    yield from _farm_starter(OTHER, tmp_path_factory)


@pytest.fixture
def start_own_farm(tmp_path_factory):
    yield from _farm_starter(OWN, tmp_path_factory)
