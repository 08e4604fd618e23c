"""The digests by which a replay compares the results of plain objects."""

import datetime
import enum
import re
from types import SimpleNamespace

import numpy as np
import pytest

from envfarm._worker.objects.results import digest_of, end_of

Colour = enum.Enum("Colour", "RED GREEN")


def digest(result, packed=b""):
    return digest_of(result, packed, is_all_info=False)


def test_results_that_differ_have_different_digests():
    values = [None, False, 0, 1, "", "1", b"1", [], (), [[]], ["a", "b"], ["ab"], {1: 2}, {2: 1}]
    values += [{1}, {2}, np.int8([1]), np.int8([2]), np.uint8([1]), np.array(["a"], object)]
    values += [Colour.RED, Colour.GREEN, re.compile("a"), re.compile("b")]
    values += [SimpleNamespace(text="a"), SimpleNamespace(text="b")]
    results = [*values, 0.5, 0.25, {"time": 1}, {"time": 2}]
    results += [("observation", {"key": value}) for value in values]
    results += [SimpleNamespace(metadata={"times_tried": value}) for value in values]
    assert len(set(map(digest, results))) == len(results)


@pytest.mark.parametrize(
    "info",
    [
        lambda n: {"took": n / 7},
        lambda n: {"nested": [np.float32(n), np.full(2, n / 7)]},
        lambda n: {"at": datetime.datetime(2000, 1, n), "for": datetime.timedelta(n)},
        lambda n: {"elapsed_ms": n, "timestamp": str(n)},
    ],
)
def test_timers_count_only_outside_infos(info):
    assert digest(("text", info(1))) == digest(("text", info(2)))
    assert digest({"info": info(1)}) == digest({"info": info(2)})
    assert digest({"state": info(1)}) != digest({"state": info(2)})


def test_sharing_and_the_order_of_sets_do_not_count():
    part = ["a"]
    assert digest([part, part]) == digest([["a"], ["a"]])
    first, second = set(), set()
    first.update([0, 8])
    second.update([8, 0])
    assert list(first) != list(second)
    assert digest(first) == digest(second)


def test_a_graph_with_countless_paths_is_visited_once():
    nodes = [SimpleNamespace(name=name) for name in range(30)]
    for node in nodes:
        node.others = nodes[:]
    before = digest(nodes)
    nodes[-1].name = "changed"
    assert digest(nodes) != before


def test_a_result_that_cannot_be_looked_into_counts_by_its_bytes():
    class Keyed:
        def __getattr__(self, name):
            raise KeyError(name)

    deep = []
    for _ in range(2000):
        deep = [deep]
    assert digest(deep, b"a") != digest(deep, b"b")
    assert end_of(Keyed()) is None
