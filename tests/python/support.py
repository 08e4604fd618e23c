"""Real farms, built files and waiting, for the tests. The fixtures are in conftest.py."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent.parent
BUILD = Path(os.environ.get("ENVFARM_BUILD", ROOT / "build"))

# A farm's descendants inherit this variable, so they are found even when they are orphans.
MARK = "ENVFARM_TEST_MARK"

# A network of its own, with nothing but loopback. While that is down, any address can be bound.
WITH_LOOPBACK = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
ISOLATED = "unshare", "--map-root-user", "--net", "sh", "-c", WITH_LOOPBACK, "sh"


def built_path(relative):
    path = BUILD / relative
    assert path.exists(), f"{path} is not built: run make all test-plugins"
    return str(path)


def built_program(name):
    return built_path(f"bin/{name}")


def built_plugin(name):
    """The plug-in made from tests/plugins/NAME.c."""
    return built_path(f"tests/plugins/{name}.so")


def wait_until(condition, timeout=10.0, what=None):
    """Return the first true value of `condition()`, or fail the test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(0.005)
    return value


def is_alive(pid):
    """False for a zombie too."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] not in b"ZX"
    except OSError:
        return False


def marked_processes(mark):
    """The live processes that were started with MARK set to `mark`."""
    wanted = f"{MARK}={mark}".encode()
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if wanted in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(int(pid))
    return found


class Farm:
    """`farm serve ARGS...`, on a free port of 127.0.0.1 unless they have --listen.

    Attributes: `address` ("HOST:PORT"), `host`, `port`, `pid`, `process` and `log`.
    """

    def __init__(self, args, log_path, env=None, cwd=TESTS, program=None):
        args = [str(arg) for arg in args]
        for flag, default in ("--listen", "127.0.0.1:0"), ("--python", sys.executable):
            if not any(arg.startswith(flag) for arg in args):
                args += [flag, default]
        self._mark = uuid.uuid4().hex
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [program or built_program("farm"), "serve", *args],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=cwd,
                env={**os.environ, **(env or {}), MARK: self._mark},
                text=True,
            )
        self.pid = self.process.pid

    def wait_until_listening(self):
        ready, _, _ = select.select([self.process.stdout], [], [], 60)
        line = self.process.stdout.readline() if ready else ""
        assert line.startswith("listening on "), f"the farm did not start:\n{line}{self.log}"
        self.address = line.split()[2]
        host, _, port = self.address.rpartition(":")
        self.host, self.port = host.strip("[]"), int(port)

    @property
    def log(self):
        """Its standard error so far."""
        return self._log_path.read_text(errors="replace")

    def descendants(self):
        """The pids of its live templates and workers, and of whatever they have started."""
        return [pid for pid in marked_processes(self._mark) if pid != self.pid]

    def stop(self):
        """Stop it without draining, wait, and return the exit status."""
        self.process.send_signal(signal.SIGCONT)  # Any later, it could hang a leak check.
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        """Stop it, and fail the test unless it goes and takes all its descendants with it."""
        try:
            if self.process.poll() is None:
                status = self.stop()
                assert status in (0, -signal.SIGKILL), f"the farm ended with status {status}"
            wait_until(lambda: not self.descendants(), what="the farm's descendants to end")
        finally:
            self.kill()
            self.process.stdout.close()
            for pid in self.descendants():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            print(f"--- log of farm {self.pid}\n{self.log[-20_000:]}", file=sys.stderr)
