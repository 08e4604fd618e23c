"""pip install: from the wheel, the sdist and a git URL."""

import os
import re
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
from places import ROOT, VERSION, files_under, refusal, run, sandbox

WAYS = "from_wheel", "from_sdist", "from_git"


@pytest.fixture(params=WAYS)
def venv(request):
    return request.getfixturevalue(request.param)


def test_the_main_job_runs_outside_the_checkout(venv):
    package = Path(venv.job("main_job.py")["package"])
    assert package.is_relative_to(venv.prefix)
    source = ROOT / "python/envfarm"
    wanted = {name for name in files_under(source) if name.endswith((".py", ".pyi", ".typed"))}
    assert wanted <= files_under(package)


@pytest.mark.parametrize("command", ["farm", "farmer"])
def test_the_commands_are_of_this_release(venv, command):
    assert venv.run(venv.bin / command, "--version") == f"{command} {VERSION}\n"


def test_a_farm_hosts_envs_where_it_was_installed_whatever_is_first_on_path(from_wheel, from_git):
    path = f"{from_git.bin}:{os.environ['PATH']}"
    assert from_git.job("hosting.py", from_wheel.bin / "farm", PATH=path) == str(from_wheel.prefix)


def test_the_python_flag_overrides_that_and_an_inherited_choice(from_wheel, from_git):
    farm = from_wheel.bin / "farm", "--python", from_git.python
    host = from_wheel.job("hosting.py", *farm, ENVFARM_PYTHON=str(from_wheel.python))
    assert host == str(from_git.prefix)


def test_the_sdist_holds_only_files_of_the_repository(sdist, checkout):
    with tarfile.open(sdist) as archive:
        names = {name.removeprefix(f"envfarm-{VERSION}/") for name in archive.getnames()}
    tracked = set(run("git", "ls-files", cwd=checkout).splitlines())
    assert names - tracked == {"PKG-INFO"}
    for_make = {name for name in tracked if name.startswith(("man/", "mk/", "examples/"))}
    assert for_make <= names


@pytest.fixture
def failed_install(builder, sdist):
    """Return a function that gives what pip shows, without --verbose, as a build fails."""
    command = builder.pip_install("--no-build-isolation", "--no-deps", sdist)
    return lambda *within, **variables: refusal(*within, *command, **variables)


def test_each_missing_library_is_named_and_no_other(failed_install, tmp_path):
    for name in "libevent_core", "libevent_extra", "openssl", "libssl", "libcrypto", "libxxhash":
        shutil.copy(run("pkg-config", "--path", name).strip(), tmp_path)
    output = failed_install(PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    for package in "libmsgpack-dev", "libjansson-dev", "liblz4-dev":
        assert package in output
    assert "libssl-dev" not in output


@pytest.mark.parametrize(
    ("variable", "complaint"),
    [
        ("CC", "a C compiler (Debian"),
        ("PKG_CONFIG", "pkg-config (Debian"),
        ("PATH", "needs GNU make"),
    ],
)
def test_a_missing_tool_is_named(failed_install, variable, complaint):
    assert complaint in failed_install(**{variable: "/nowhere"})


def test_a_missing_header_of_a_library_is_named(failed_install):
    folder = run("pkg-config", "--variable=includedir", "libevent_core").strip()
    output = failed_install(*sandbox("--bind", "/", "/", "--tmpfs", f"{folder}/event2"), CFLAGS="")
    assert re.search(r"event2/\w+\.h.*(No such file|not found)", output)


def test_missing_python_headers_are_named(failed_install):
    headers = sysconfig.get_path("include", vars={"installed_base": sys.base_prefix})
    output = failed_install(*sandbox("--bind", "/", "/", "--tmpfs", headers))
    assert "Python.h is missing" in output
    assert "python3-dev" in output
