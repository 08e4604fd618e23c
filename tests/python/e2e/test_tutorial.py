"""docs/tutorial.md, typed into one shell, and the first command that the README runs."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import BUILD, MARK, ROOT, marked_processes, wait_until

pytestmark = pytest.mark.slow

PATIENCE = 60
JOB_NOTICE = re.compile(r"(?m)^bash: line \d+: +\d+ (Killed|Terminated).*\n")


def matches(shown, output):
    """Whether `output` is what the page shows, where `...` is any text and spacing is free."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(output.split()))


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.mark = uuid.uuid4().hex
        self._transcript = folder.parent / "transcript"
        path = os.pathsep.join(
            [str(BUILD.resolve() / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        )
        with self._transcript.open("wb") as transcript:
            self.process = subprocess.Popen(
                ["bash"],
                stdin=subprocess.PIPE,
                stdout=transcript,
                stderr=transcript,
                cwd=folder,
                env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", MARK: self.mark},
                text=True,
            )

    def type(self, command, shown):
        """Run a command, which must succeed and print what is shown."""
        start = self._transcript.stat().st_size
        status = self.folder.parent / "status"
        status.write_text("")
        print(f"{command}\necho $? >'{status}'", file=self.process.stdin, flush=True)

        def output():
            return JOB_NOTICE.sub("", self._transcript.read_bytes()[start:].decode())

        wait_until(status.read_text, PATIENCE, what=command)
        if command.endswith("&"):
            wait_until(lambda: output().endswith("\n"), PATIENCE, what=f"a line from {command}")
        assert status.read_text() == "0\n", f"$ {command}\n{output()}"
        assert matches(shown, output()), f"$ {command}\n{output()}"


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "work").mkdir()
    shell = Shell(tmp_path / "work")
    yield shell
    for pid in marked_processes(shell.mark):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    shell.process.communicate()


def test_the_tutorial_prints_what_it_shows_and_leaves_nothing_running(shell):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, text in blocks:
        if language == "python":
            (shell.folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
            continue
        for exchange in re.split(r"(?m)^\$ ", text)[1:]:
            command, _, shown = exchange.partition("\n")
            shell.type(command, shown)
    only_the_shell = [shell.process.pid]
    wait_until(lambda: marked_processes(shell.mark) == only_the_shell, PATIENCE, "the farms to end")


def test_the_readmes_first_program_runs(shell):
    script = re.search(r"(?m)^python (\S+)", (ROOT / "README.md").read_text())[1]
    shell.type(
        f"python '{ROOT / script}'", "8 envs took 1000 steps each, and finished ... episodes"
    )
