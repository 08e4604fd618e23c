"""Which of the trainer's files a project holds."""

import os
import subprocess
import sys

import pytest
from projects import write_files

from envfarm import UsageError
from envfarm._trainer.project import gather, modules
from envfarm._trainer.project.files import Selection
from envfarm._trainer.project.needs import Needs

KEYS = {"a.pem": "", "id_ed25519": "", "token.txt": "-----BEGIN OPENSSH PRIVATE KEY-----"}


def chosen(folder, *named):
    selection = Selection()
    for name in named:
        selection.add(str(folder / name), named=True)
    selection.add(str(folder), named=False)
    return {os.path.relpath(path, folder) for path in selection.files}


def test_keys_dot_files_and_what_git_ignores_go_only_if_they_are_named(tmp_path):
    files = {"a.py": "", "data/b.xml": "", ".env": "", "runs/c.pt": "", "data/d.log": ""}
    write_files(tmp_path, files | KEYS | {".gitignore": "runs\n*.log", "lab": b"\xff" * 32})
    (tmp_path / "copied").write_bytes(b"\xff" * 32 + b"\r\n")
    for name in "lab", "copied":
        (tmp_path / name).chmod(0o600)
    (tmp_path / "data/circle").symlink_to(tmp_path)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert chosen(tmp_path) == {"a.py", "data/b.xml"}
    more = chosen(tmp_path, ".env", "runs", "a.pem") - chosen(tmp_path)
    assert more == {".env", "runs/c.pt", "a.pem"}


def test_a_module_is_the_users_own_unless_a_distribution_has_put_it_there(tmp_path, monkeypatch):
    record = {"installed/bought-1.dist-info/RECORD": "bought/__init__.py,,\n"}
    write_files(tmp_path, record | {"installed/bought/__init__.py": "", "src/edited.py": ""})
    monkeypatch.setattr(sys, "path", [*sys.path, *map(str, tmp_path.iterdir())])
    names = "edited", "bought", "json", "sys", "numpy", "envfarm", "no_such_module"
    assert list(filter(modules.locate_own, names)) == ["edited"]


def test_imports_are_found_wherever_they_stand():
    needs = Needs()
    needs.add_source(
        "import a.b as c, d\ndef f():\n    from e.x import y\nif f: import g\n"
        "importlib.import_module('h.i')\nregister('A-v0', 'j.env:Env')\n# do not import k\n"
    )
    assert needs.modules == set("adeghj")


def test_too_large_a_project_is_refused_with_its_largest_files(tmp_path):
    write_files(tmp_path, {"small.txt": "a", "weights.pt": ""})
    os.truncate(tmp_path / "weights.pt", 2 << 30)
    with pytest.raises(UsageError, match=r"limit is 1024.0 MiB(.|\n)*2048.0 MiB +/.*weights.pt"):
        gather.gather(gather.read_names([tmp_path]), Needs(), [])
