"""Check which folder uses which, and how large each is. Usage: check_layers.py [ROOT]"""

import ast
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

# In each row, a layer may use itself and every layer after a later ">". Nothing else is allowed.
# A C layer is one folder, without its subfolders. A Python layer is a child of the package, and
# envfarm.(shared) stands for the modules directly in it that no row names.
LAYERS = [
    "common/net > common/protocol > common/config > common/msgpack > common/base",
    "common/files > common/msgpack > common/base",
    "farm > farm/admin > farm/rpc > farm/project > farm/process > farm/loop > farm/telemetry"
    " > farm/config > common/*",
    "farm | farm/* > farm/core > common/protocol | common/msgpack | common/base",
    "farmer > farmer/admin | farmer/batch > farmer/lease > farmer/discovery > farmer/net"
    " > farmer/loop > farmer/base > common/*",
    "farmer/batch > farmer/core | farmer/stats > common/protocol | common/msgpack | common/base",
    "farmer/cli > farmer/ssh > common/*",
    "farmer/ssh > farmer/discovery",
    "envfarm._deploy > envfarm.(shared)",
    "worker/plugin > worker/process > worker > worker/confine > common/*",
    "worker/plugin > worker/plugin/envs",
    "python/ext/client/results > python/ext/client"
    " > farmer | farmer/admin | farmer/batch | farmer/net | farmer/loop | python/ext > common/*",
    "python/ext/host > worker | worker/confine | python/ext > common/*",
    "envfarm.__init__ > envfarm.openenv | envfarm.trl > envfarm.aio | envfarm._trainer"
    " > envfarm.(shared)",
    "envfarm.__init__"
    " > envfarm.aio | envfarm.check | envfarm.pettingzoo | envfarm.ray | envfarm.sb3"
    " > envfarm._trainer > envfarm._worker > envfarm._codec > envfarm.(shared)",
]
C_ROOTS = ["common", "farm", "farmer", "worker", "python/ext"]
PACKAGE = "python/envfarm"
MAX_MODULES = 16

# The state machines are told the time and act through their callers, so they can be simulated.
NO_IO_LAYERS = {"farm/core", "farmer/core"}
PURE_SYSTEM_HEADER = re.compile(
    r"(assert|inttypes|limits|math|std(arg|bool|def|int|lib)|string)\.h"
)
IO_HEADER = re.compile(r"common/base/(file_stamp|log|periodic_thread|process|thread)\.h")
CLOCK_READ = re.compile(r"\bclock_(now|us|coarse|wall_us)\(")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')

ROWS = [[rank.split(" | ") for rank in row.split(" > ")] for row in LAYERS]
NAMED_LAYERS = {name for row in ROWS for rank in row for name in rank}


def is_among(layer: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(layer, pattern) for pattern in patterns)


def may_use(user: str, used: str) -> bool:
    return user == used or any(
        is_among(user, rank) and is_among(used, lower)
        for row in ROWS
        for index, rank in enumerate(row)
        for lower in row[index + 1 :]
    )


def check_include(root: Path, layer: str, opener: str, header: str) -> Iterator[str]:
    is_ours = opener == '"' or (root / header).exists()
    is_pure = not IO_HEADER.fullmatch(header) if is_ours else PURE_SYSTEM_HEADER.fullmatch(header)
    if layer in NO_IO_LAYERS and not is_pure:
        yield f"{layer} does no I/O, so it may not include {header}"
    is_public = "/" not in header and (root / "include" / header).exists()
    if is_ours and not is_public and not may_use(layer, header.rpartition("/")[0]):
        yield f"{layer} may not use {header}"


def check_c_file(root: Path, path: Path) -> Iterator[tuple[int, str]]:
    layer = path.parent.relative_to(root).as_posix()
    if layer not in NAMED_LAYERS:
        yield 1, f"{layer} has no place in the table of layers"
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if include := INCLUDE.match(line):
            yield from ((number, fault) for fault in check_include(root, layer, *include.groups()))
        elif layer in NO_IO_LAYERS and CLOCK_READ.search(line):
            yield number, f"{layer} is told the time, so it may not read a clock"


def python_layer(root: Path, module: str) -> str:
    """The layer of a dotted name. A name that is no module or subpackage comes from __init__."""
    child = [*module.split("."), "__init__"][1]
    if f"envfarm.{child}" in NAMED_LAYERS or any((root / PACKAGE / child).glob("*.py")):
        return f"envfarm.{child}"
    return "envfarm.(shared)" if any((root / PACKAGE).glob(f"{child}.py*")) else "envfarm.__init__"


def imported_names(node: ast.AST, module: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parts = module.split(".")[: -node.level] if node.level else []
        parts += [node.module] if node.module else []
        return [".".join([*parts, alias.name]) for alias in node.names]
    return []


def check_python_file(root: Path, path: Path) -> Iterator[tuple[int, str]]:
    module = ".".join(path.relative_to((root / PACKAGE).parent).with_suffix("").parts)
    layer = python_layer(root, module)
    if layer not in NAMED_LAYERS:
        yield 1, f"{layer} has no place in the table of layers"
    for node in ast.walk(ast.parse(path.read_text())):
        for name in imported_names(node, module):
            if name.split(".")[0] == "envfarm" and not may_use(layer, python_layer(root, name)):
                yield getattr(node, "lineno", 1), f"{layer} may not use {name}"


def check(root: Path) -> Iterator[str]:
    """Describe each violation in the tree at `root`."""
    paths = [path for top in C_ROOTS for path in (root / top).rglob("*.[ch]")]
    paths += (root / PACKAGE).rglob("*.py")
    for path in sorted(paths):
        check_file = check_python_file if path.suffix == ".py" else check_c_file
        for number, fault in check_file(root, path):
            yield f"{path.relative_to(root)}:{number}: {fault}"
    for folder in sorted({path.parent for path in paths}):
        count = len({path.stem for path in paths if path.parent == folder})
        if count > MAX_MODULES:
            yield f"{folder.relative_to(root)}: {count} modules, but the limit is {MAX_MODULES}"


if __name__ == "__main__":
    faults = list(check(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
    if faults:
        sys.exit("\n".join([*faults, "The rules are in scripts/check_layers.py."]))
