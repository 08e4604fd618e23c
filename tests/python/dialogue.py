"""Speaking the protocol by hand: a bare client, a scripted farm, and keys."""

import contextlib
import hmac
import itertools
import os
import re
import socket
import struct
import subprocess
import threading
from pathlib import Path

import msgpack
import numpy as np
import pytest
import support

PATIENCE = 30
MIB = 1 << 20

# Of tests/plugins/probe.c: commands, and places in an observation.
CRASH, HANG, SLEEP, ERROR, PRINT = 1, 3, 4, 5, 8
ALL_STEPS, PID = 1, 4
IDLE = np.zeros(2)


def probe():
    return f"probe={support.built_plugin('probe')}"


def fields(transition):
    """The observation of a probe's transition."""
    return np.frombuffer(transition[0])


def run_farm(*args, within=()):
    """Run a `farm` command that is expected to end by itself."""
    command = [*within, support.built_program("farm"), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def make_key(path):
    assert run_farm("keygen", path).returncode == 0
    return path


def lean_environment():
    """For a farm whose memory is measured: a sanitizer would hold on to what it frees."""
    return {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"}


def resident_memory(farm, kind="VmRSS"):
    status = Path(f"/proc/{farm.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s*(\d+)", status)[1]) << 10


def peak_memory(farm):
    return resident_memory(farm, "VmHWM")


def connect(farm):
    return socket.create_connection((farm.host, farm.port), PATIENCE)


def is_closed(sock):
    """Whether the other side has closed or reset it. Reads nothing."""
    established = 1
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != established


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error[0]}: {error[1]}")
        self.error = error


def refused(name, text=""):
    return pytest.raises(Refused, match=f"(?s)^{name}: .*{re.escape(text)}")


class Peer:
    """One connection. With a key it goes through `openssl s_client`, as Python has no PSK."""

    def __init__(self, farm, key=None):
        self._tunnel = None
        self.socket = self._open_tunnel(farm, key.read_bytes()) if key else connect(farm)
        self._unpacker = msgpack.Unpacker(strict_map_key=False)
        self._ids = itertools.count(1)
        self._replies = {}
        self.received = bytearray()

    def _open_tunnel(self, farm, secret):
        identity = hmac.digest(secret, b"envfarm key identity 1", "sha256").hex()[:32]
        command = ["openssl", "s_client", "-quiet", "-nocommands", "-tls1_3"]
        command += ["-connect", farm.address, "-psk", secret.hex(), "-psk_identity", identity]
        ours, theirs = socket.socketpair()
        with theirs:
            self._tunnel = subprocess.Popen(command, stdin=theirs, stdout=theirs)
        ours.settimeout(PATIENCE)
        return ours

    def hello(self, holder=None):
        self.greeting = self.call("hello", {"version": 1, "holder": holder})
        return self

    def send(self, method, *params):
        number = next(self._ids)
        self.socket.sendall(msgpack.packb([0, number, method, params]))
        return number

    def next_message(self):
        """None once the farm has closed the connection."""
        while (message := next(self._unpacker, None)) is None:
            try:
                data = self.socket.recv(MIB)
            except ConnectionResetError:
                return None
            if not data:
                return None
            self.received += data
            self._unpacker.feed(data)
        return message

    def result(self, number):
        while number not in self._replies:
            message = self.next_message()
            if message is None:
                raise EOFError("the farm closed the connection")
            self._replies[message[1]] = message[2:]
        error, result = self._replies.pop(number)
        if error:
            raise Refused(error)
        return result

    def call(self, method, *params):
        return self.result(self.send(method, *params))

    def is_answered(self, number):
        """Whether that reply has come by the time of a later request's."""
        self.call("heartbeat")
        return number in self._replies

    def run_one(self, *item):
        """The payload of one item of `run`."""
        [[status, _, payload]] = self.call("run", [item])
        if status:
            raise Refused(payload)
        return payload

    def lease(self, env="probe", **options):
        """Acquire and reset."""
        lease = self.call("acquire", env, options)
        self.call("reset", lease)
        return lease

    def count_step(self, lease):
        """Step a probe, and return how many steps it has taken in all."""
        return fields(self.call("step", lease, [0, 0]))[ALL_STEPS]

    def close(self):
        self.socket.close()
        if self._tunnel:
            self._tunnel.kill()
            self._tunnel.wait()


@pytest.fixture
def dial():
    """`dial(farm, key=None)` gives a Peer for this test."""
    with contextlib.ExitStack() as cleanup:
        yield lambda *args: cleanup.enter_context(contextlib.closing(Peer(*args)))


class Telltale:
    """Makes a directory when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Raw(bytes):
    """What a mock sends in the place of a whole reply."""


def _box(dtype, low, high):
    return {"type": "box", "dtype": dtype, "shape": [2], "low": low, "high": high}


class MockFarm:
    """A farm of one env, with a box of two float64 for both spaces.

    Each keyword replaces the answer to a method, or to an operation of `run`. It is a value, Raw
    bytes, a Refused, or a function of the request's params that gives one of them.
    """

    BOX = _box("float64", struct.pack("2d", -1, -1), struct.pack("2d", 1, 1))
    DESCRIPTION = {"observation_space": BOX, "action_space": BOX}
    TRANSITION = [bytes(16), 0.0, False, False, {}]
    GREETING = {"version": 1, "boot": "b" * 32, "max_message": MIB, "lease_ttl": 30}

    def __init__(self, **answers):
        self._answers = {
            "hello": self.GREETING,
            "reserve": dict.fromkeys(["granted", "unleased", "capacity", "most", "cpus"], 4),
            "commit": lambda _, count, *rest: [[os.urandom(16).hex()] for _ in range(count)],
            "run": lambda items: [self._outcome(*item[2:]) for item in items],
            "inspect": self.DESCRIPTION,
            "reset": self.TRANSITION,
            "step": self.TRANSITION,
            **answers,
        }
        self.heard = []  # For each connection, its bytes.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def _answer(self, name, params):
        answer = self._answers.get(name)
        return answer(*params) if callable(answer) else answer

    def _outcome(self, operation, argument):
        answer = self._answer(operation, [argument])
        return [16, False, answer.error] if isinstance(answer, Refused) else [0, False, answer]

    def _reply(self, number, method, params):
        answer = self._answer(method, params)
        if isinstance(answer, Raw):
            return answer
        failed = isinstance(answer, Refused)
        return msgpack.packb([1, number, *((answer.error, None) if failed else (None, answer))])

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[sock], daemon=True).start()

    def _serve(self, sock):
        self.heard.append(heard := bytearray())
        requests = msgpack.Unpacker()
        with sock, contextlib.suppress(OSError):
            while data := sock.recv(MIB):
                heard += data
                if heard[0] != 0x94:  # As a farm that knows nothing of TLS would.
                    return
                requests.feed(data)
                for request in requests:
                    sock.sendall(self._reply(*request[1:]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
