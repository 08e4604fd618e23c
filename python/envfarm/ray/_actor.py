"""The Ray actor that holds a farm's CPUs, and runs `farm serve` as its child."""

import collections
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import ray

_LAST_LINES = 20
_READY = "listening on "


@dataclasses.dataclass(frozen=True)
class FarmSpec:
    """What all farms of a launch have in common, apart from the key."""

    sources: list[str]
    cpus: int
    capacity: int
    config: str


class StartFailure(Exception):
    """The farm ended before it listened. The message is its own."""


@contextlib.contextmanager
def _anonymous_file(content: bytes) -> Iterator[int]:
    """The descriptor of a file without a name, which no crash can leave behind."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(content)
        yield file.fileno()


def _forward_log(farm: subprocess.Popen[str]) -> str:
    """Pass the farm's log on to Ray's until the farm ends, and give its last lines."""
    assert farm.stderr
    last: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
    with farm.stderr:
        for line in farm.stderr:
            last.append(line)
            print(line, end="", file=sys.stderr, flush=True)
    farm.wait()
    return "".join(last).strip()


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with code {status}"


def _farm_environment() -> dict[str, str]:
    search_path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
    environment = {**os.environ, "ENVFARM_SYS_PATH": search_path}
    # Ray sets it to the actor's CPUs, which each of the farm's workers would take for its own.
    if "OMP_NUM_THREADS" not in ray.get_runtime_context().runtime_env.get("env_vars", {}):
        environment.pop("OMP_NUM_THREADS", None)
    return environment


class FarmActor:
    """Runs one farm. The actor takes two calls at once, so that `stop` can end a `watch`."""

    def __init__(self, spec: FarmSpec) -> None:
        self._spec = spec
        self._host = str(ray.util.get_node_ip_address())
        self._gpus = ray.get_gpu_ids()
        self._environment = _farm_environment()
        # A farm is killed when the thread that started it ends, so this thread is kept.
        self._parent = ThreadPoolExecutor(1)
        self._farm: subprocess.Popen[str]
        self._last_lines: Future[str]

    def host(self) -> str:
        return self._host

    def start(self, key: bytes) -> str:
        """Start a farm, and give its "host:port"."""
        with _anonymous_file(key) as key_fd, _anonymous_file(self._spec.config.encode()) as config:
            farm = self._farm = self._parent.submit(self._spawn, key_fd, config).result()
        self._last_lines = self._parent.submit(_forward_log, farm)
        assert farm.stdout
        with farm.stdout:
            ready = next((line for line in farm.stdout if line.startswith(_READY)), None)
        if ready is None:
            message = self._last_lines.result().replace(f"/proc/self/fd/{config}", "settings")
            raise StartFailure(message or f"it {_describe_exit(farm.returncode)}")
        return ready.removeprefix(_READY).strip()

    def watch(self) -> str:
        """Wait for the farm to end, and say how it did."""
        self._last_lines.result()
        return f"it {_describe_exit(self._farm.returncode)}"

    def stop(self) -> None:
        """Have the farm close its envs and end."""
        self._farm.send_signal(signal.SIGINT)
        self._last_lines.result()

    def _spawn(self, key_fd: int, config_fd: int) -> subprocess.Popen[str]:
        host = f"[{self._host}]" if ":" in self._host else self._host
        launcher = ["-m", "envfarm._exec_farm", str(os.getpid())]
        flags = [
            f"--listen={host}:0",
            f"--key-file=ray=/proc/self/fd/{key_fd}",
            f"--config=/proc/self/fd/{config_fd}",
            f"--cpus={min(self._spec.cpus, len(os.sched_getaffinity(0)))}",
            f"--capacity={self._spec.capacity}",
            f"--python={sys.executable}",
            *(f"--env={source}" for source in self._spec.sources),
            *(f"--gpus={gpu}" for gpu in self._gpus),
        ]
        return subprocess.Popen(
            [sys.executable, *launcher, "serve", *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="backslashreplace",
            env=self._environment,
            pass_fds=(key_fd, config_fd),
            start_new_session=True,  # Ctrl-C in the driver's terminal is for the trainer.
        )
