"""make install, and programs that are built from what it installs."""

import json
import re
import shlex
import shutil

import pytest
from jobs.serving import serving
from places import (
    ROOT,
    TOOLCHAIN,
    VERSION,
    defined_symbols,
    dynamic_entries,
    files_under,
    refusal,
    run,
)

SONAME = f"libfarmer.so.{VERSION.partition('.')[0]}"
FILES = {
    *(f"bin/{name}" for name in ("farm", "farm-worker", "farmer")),
    *(f"include/{name}.h" for name in ("farm_env", "farmer")),
    *(f"lib/libfarmer.{ending}" for ending in ("a", "so", f"so.{VERSION}")),
    f"lib/{SONAME}",
    *(f"lib/cmake/envfarm/envfarm-{name}.cmake" for name in ("config", "config-version")),
    *(f"lib/pkgconfig/{name}.pc" for name in ("farm_env", "farmer")),
    *(f"share/man/man1/{name}.1" for name in ("farm", "farm-worker", "farmer")),
    "share/man/man3/libfarmer.3",
    "share/man/man5/farmlist.json.5",
}


def pkg_config(prefix, *arguments):
    """Its answer as words, when it can see no files but the installed ones."""
    folder = str(prefix / "lib/pkgconfig")
    return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_LIBDIR=folder, PKG_CONFIG_PATH=""))


def compile_example(example, output, *flags):
    source = shutil.copy(ROOT / "examples" / example, output.parent)
    run("cc", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", output)
    return output


def train_on_a_plugin(prefix, trainer, **variables):
    flags = pkg_config(prefix, "--cflags", "--libs", "farm_env")
    plugin = trainer.with_name("corridor.so")
    compile_example("plugins/corridor.c", plugin, "-shared", "-fPIC", *flags)
    with serving(prefix / "bin/farm", "--env", f"corridor={plugin}", "--capacity", "2") as address:
        table = run(trainer, json.dumps([address]), "corridor", "2", "5", **variables)
    rows = [line.split(",") for line in table.splitlines()]
    assert [(row[2], float(row[3])) for row in rows] == [(address, -1)] * 10


def test_these_files_are_installed_for_all_to_read(prefix):
    assert files_under(prefix) == FILES
    for name in FILES:
        mode = 0o755 if name.startswith("bin/") else 0o644
        assert (prefix / name).stat().st_mode & 0o777 == mode, name


def test_the_libraries_export_what_the_header_declares_and_nothing_else(prefix):
    header = (prefix / "include/farmer.h").read_text()
    declared = set(re.findall(r"^FARMER_API[^(]*\b(farmer_\w+)\(", header, re.MULTILINE))
    assert "farmer_open" in declared
    assert defined_symbols(prefix / "lib/libfarmer.so", "--dynamic") == declared
    assert defined_symbols(prefix / "lib/libfarmer.a", "--extern-only") == declared
    assert dynamic_entries(prefix / "lib/libfarmer.so", "SONAME") == [SONAME]


def test_a_plugin_is_given_only_the_include_path(prefix):
    assert pkg_config(prefix, "--cflags", "--libs", "farm_env") == [f"-I{prefix}/include"]
    assert pkg_config(prefix, "--modversion", "farm_env", "farmer") == [VERSION, VERSION]


@pytest.mark.parametrize("place", ["prefix", "msgpack_6_prefix"])
def test_a_trainer_links_to_the_shared_library(request, place, tmp_path):
    prefix = request.getfixturevalue(place)
    flags = pkg_config(prefix, "--cflags", "--libs", "farmer")
    trainer = compile_example("record_steps.c", tmp_path / "trainer", *flags)
    assert SONAME in dynamic_entries(trainer, "NEEDED")
    train_on_a_plugin(prefix, trainer, LD_LIBRARY_PATH=str(prefix / "lib"))


def test_a_trainer_links_to_the_static_library(prefix, tmp_path):
    flags = ["-Wl,-Bstatic", *pkg_config(prefix, "--cflags", "--libs", "farmer")]
    flags += ["-Wl,-Bdynamic,--as-needed", *pkg_config(prefix, "--static", "--libs", "farmer")]
    trainer = compile_example("record_steps.c", tmp_path / "trainer", *flags)
    assert SONAME not in dynamic_entries(trainer, "NEEDED")
    train_on_a_plugin(prefix, trainer)


def test_a_cmake_project_uses_every_call_on_a_private_farm(prefix, from_wheel, tmp_path):
    project = ROOT / "tests/c/programs"
    run("cmake", "-S", project, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    shutil.copy(project / "quest.py", tmp_path)
    output = run(tmp_path / "every_call", from_wheel.python, "./libmasked.so", cwd=tmp_path)
    assert output.endswith("all as expected\n")


def test_the_second_build_is_by_clang_against_msgpack_6(msgpack_6_prefix, checkout):
    assert "clang" in run("readelf", "--string-dump=.comment", msgpack_6_prefix / "bin/farm")
    headers = (checkout / "build/clang/obj/common/msgpack/writer.d").read_text().split()
    version = TOOLCHAIN / "include/msgpack/version_master.h"
    assert str(version) in headers
    assert re.search(r"MSGPACK_VERSION_MAJOR +6\n", version.read_text())


def test_its_farm_hosts_python_envs_through_the_python_flag(prefix, from_wheel):
    host = from_wheel.job("hosting.py", prefix / "bin/farm", "--python", from_wheel.python)
    assert host == str(from_wheel.prefix)


def test_uninstall_removes_what_was_installed_and_nothing_else(gcc_build, tmp_path):
    stage = tmp_path / "a stage"
    places = f"DESTDIR={stage}", "PREFIX=/opt/env farm", "LIBDIR=/opt/env farm/lib64"
    gcc_build("install", *places)
    installed = stage / "opt/env farm"
    assert files_under(installed) == {name.replace("lib/", "lib64/") for name in FILES}
    (installed / "lib64/libother.so").touch()
    gcc_build("uninstall", *places)
    assert files_under(stage) == {"opt/env farm/lib64/libother.so"}


@pytest.mark.parametrize("target", ["install", "uninstall"])
def test_a_prefix_that_is_not_absolute_is_refused(checkout, target):
    output = refusal("make", target, "PREFIX=relative", cwd=checkout)
    assert "must be absolute paths, unlike relative/bin" in output
    assert not (checkout / "relative").exists()
