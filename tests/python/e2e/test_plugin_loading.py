"""Plug-ins built as a user builds them, and what a farm says of those that it cannot run."""

import ctypes
import re
import subprocess

import pytest
from support import ROOT, built_program

CORRIDOR = (ROOT / "examples/plugins/corridor.c").read_text()
HEAD = "FARM_ENV_HEAD,"


def build(folder, source):
    (folder / "mine.c").write_text(source)
    command = ["cc", "-shared", "-fPIC", "-w", f"-I{ROOT}/include", "mine.c", "-o", "mine.so"]
    subprocess.run(command, cwd=folder, check=True)


def refusal(folder):
    command = [built_program("farm"), "serve", "--env", "./mine.so", "--listen", "127.0.0.1:0"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=30)
    assert result.returncode != 0
    assert "mine.so" in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("farm_env_plugin", "other_name", "does not export `farm_env_plugin`"),
        (HEAD, "", "must begin with FARM_ENV_HEAD"),
        (HEAD, HEAD + ".abi = 99,", "ABI version 99, and this farm has version 1"),
        (HEAD, HEAD + ".size = 4096,", "newer farm_env.h"),
        (HEAD, HEAD + ".services_size = 4096,", "newer farm_env.h"),
        (".step = step,", "", "must have create, reset and step"),
        (HEAD, HEAD + ".save = (void *)create,", "both save and restore"),
        ("corridor->steps = 0;", "void missing(void); missing();", "undefined symbol: missing"),
    ],
)
def test_a_plugin_that_cannot_run_stops_the_start_with_the_cause(tmp_path, old, new, cause):
    build(tmp_path, CORRIDOR.replace(old, new))
    assert cause in refusal(tmp_path)


def test_a_missing_file_stops_the_start(tmp_path):
    assert "No such file" in refusal(tmp_path)


def test_a_file_that_is_no_library_stops_the_start(tmp_path):
    (tmp_path / "mine.so").write_text(CORRIDOR)
    assert "cannot load the plug-in" in refusal(tmp_path)


def test_a_plugin_with_a_shorter_struct_runs_without_the_later_fields(tmp_path, start_farm):
    shorter = ".size = offsetof(struct farm_env_type, save), .save = (void *)1,"
    build(tmp_path, CORRIDOR.replace(HEAD, HEAD + shorter))
    farm = start_farm("--env", "mine.so", cwd=tmp_path)
    command = [built_program("farmer"), "run", "mine.so", "--list", f'["{farm.address}"]']
    assert "10 episodes" in subprocess.check_output(command, text=True, timeout=30)


def test_the_head_has_the_size_that_the_first_release_accepts(tmp_path):
    build(tmp_path, CORRIDOR)
    head = (ctypes.c_uint32 * 2).in_dll(ctypes.CDLL(tmp_path / "mine.so"), "farm_env_plugin")
    assert list(head) == [1, 16 + 7 * ctypes.sizeof(ctypes.c_void_p)]


@pytest.mark.parametrize("header", ["farm_env.h", "farmer.h"])
def test_a_public_header_is_strict_c99_on_its_own(header):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *flags, "-xc", ROOT / "include" / header], check=True)


def test_the_guide_quotes_the_example_as_it_is():
    section = (ROOT / "docs/plugins.md").read_text().split("## An example")[1].split("\n## ")[0]
    quotes = re.findall(r"```c\n(.*?)```", section, re.DOTALL)
    assert quotes
    for quote in quotes:
        assert " ".join(quote.split()) in " ".join(CORRIDOR.split())


def test_the_worker_program_says_that_it_is_not_for_people():
    command = [built_program("farm-worker"), "cartpole"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert "farm serve" in result.stderr
