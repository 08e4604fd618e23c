"""Pickles cross between trainers and farms of different releases, so their names are fixed."""

import pickletools

import cloudpickle
import pytest

import envfarm
from envfarm import _shipped
from envfarm._codec.exceptions import describe
from envfarm._trainer.ship_code import ship


def texts_in(pickle):
    return [argument for _, argument, _ in pickletools.genops(pickle) if isinstance(argument, str)]


@pytest.mark.parametrize(
    ("value", "module", "name"),
    [
        (describe(KeyError(), True)["pickle"], "envfarm._failures", "_Pickles"),
        (_shipped.make_wrapped, "envfarm._shipped", "make_wrapped"),
        (envfarm.slot, "envfarm._placement", "slot"),
        (envfarm.ports, "envfarm._placement", "ports"),
        (envfarm.gpu, "envfarm._placement", "gpu"),
        (envfarm.EnvFault, "envfarm.errors", "EnvFault"),
    ],
)
def test_a_value_is_pickled_under_its_released_name(value, module, name):
    assert texts_in(cloudpickle.dumps(value))[:2] == [module, name]


def test_shipped_code_names_only_what_every_release_has():
    (code,) = ship([dict]).codes
    assert set(texts_in(code)) == {"functools", "partial", "envfarm._shipped", "build", "Parcel"}
