"""scripts/check_layers.py passes what its table allows, and fails for each kind of violation."""

import subprocess
import sys

import pytest
from support import ROOT

GOOD_TREE = {
    "include/farmer.h": "",
    "farm/rpc/run.c": '#include <unistd.h>\n#include "farm/core/pool.h"',
    "farm/core/pool.c": '#include <string.h>\n#include "common/base/clock.h"',
    "farmer/cli/main.c": '#include "farmer.h"\n#include "common/net/http.h"',
    "python/envfarm/errors.py": "",
    "python/envfarm/sb3.py": "from envfarm._trainer import vector\nfrom envfarm import errors",
    **{f"common/base/m{index}.{suffix}": "" for index in range(16) for suffix in "ch"},
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, ROOT / "scripts/check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_tree_that_keeps_the_rules_passes(tmp_path):
    result = check(tmp_path, GOOD_TREE)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("farm/rpc/a.c", '#include "farm/server.h"', "a.c:1: farm/rpc may not use farm/server.h"),
        ("worker/a.h", '#include "farm/core/pool.h"', "may not use"),
        ("farmer/admin/a.c", '#include "farmer/batch/batch.h"', "may not use"),
        ("farmer/cli/a.c", '#include "farmer/admin/query.h"', "may not use"),
        ("farmer/core/a.c", '#include "common/net/stream.h"', "may not use"),
        ("farm/core/a.c", '#include "../rpc/run.h"', "may not use"),
        ("farm/core/a.c", "#include <unistd.h>", "does no I/O"),
        ("farmer/core/a.c", '#include "common/base/log.h"', "does no I/O"),
        ("farmer/core/a.c", "now = clock_now();", "may not read a clock"),
        ("farm/new/a.c", "", "farm/new has no place"),
        ("common/base/extra.h", "", "common/base: 17 modules"),
        ("python/envfarm/_worker/a.py", "from envfarm._trainer import env", "may not use"),
        ("python/envfarm/_codec/a.py", "def f():\n    from .._worker import b", "a.py:2: "),
        ("python/envfarm/_trainer/a.py", "from envfarm import Farmer", "may not use"),
        ("python/envfarm/new/a.py", "", "envfarm.new has no place"),
    ],
)
def test_a_violation_fails_and_is_named(tmp_path, name, text, complaint):
    result = check(tmp_path, {**GOOD_TREE, name: text})
    assert result.returncode == 1
    assert complaint in result.stderr
