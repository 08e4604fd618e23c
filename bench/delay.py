"""Delay on a link, from a relay, since not every kernel has netem."""

import collections
import multiprocessing
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from bench.farms import ROOT

Address = tuple[str, int]
PROBE_INTERVAL_SECONDS = 0.02


class Relay:
    """Passes each connection on to `target`, and holds all bytes for `seconds` in each direction.

    Sends block, so it suits only messages that fit a socket's buffer.
    """

    def __init__(self, listener: socket.socket, target: Address, seconds: float) -> None:
        self._listener, self._target, self._seconds = listener, target, seconds
        self._peers: dict[socket.socket, socket.socket] = {}
        self._held: collections.deque[tuple[float, socket.socket, bytes]] = collections.deque()

    def run(self) -> None:
        with suppress(PermissionError):  # A real link would not wait for a CPU.
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while True:
            timeout = max(0, self._held[0][0] - time.monotonic()) if self._held else None
            # Unlike poll and epoll, select takes a timeout that is finer than a millisecond.
            for source in select.select([self._listener, *self._peers], [], [], timeout)[0]:
                if source is self._listener:
                    self._accept()
                else:
                    self._hold(source)
            self._deliver()

    def _accept(self) -> None:
        near, far = self._listener.accept()[0], socket.create_connection(self._target)
        for end in near, far:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers |= {near: far, far: near}

    def _hold(self, source: socket.socket) -> None:
        data = b""
        with suppress(ConnectionError):
            data = source.recv(1 << 17)
        self._held.append((time.monotonic() + self._seconds, self._peers[source], data))
        if not data:
            del self._peers[source]

    def _deliver(self) -> None:
        while self._held and self._held[0][0] <= time.monotonic():
            _, sink, data = self._held.popleft()
            with suppress(OSError):  # The receiver may have left, which its own end will show.
                if data:
                    sink.sendall(data)
                else:
                    sink.shutdown(socket.SHUT_WR)


@contextmanager
def delayed(host: str, target: Address, round_trip: float) -> Iterator[Address]:
    """Give an address on `host` that leads to `target`, with that many seconds added."""
    with socket.create_server((host, 0)) as listener:
        relay = Relay(listener, target, round_trip / 2)
        process = multiprocessing.get_context("fork").Process(target=relay.run)
        process.start()
        try:
            yield listener.getsockname()
        finally:
            process.kill()
            process.join()


@contextmanager
def echo_server(host: str, via: Sequence[str] = ()) -> Iterator[Address]:
    command = [*via, sys.executable, "-m", "bench.echo", host]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            yield host, int(process.stdout.readline())
        finally:
            process.kill()


def ping(connection: socket.socket) -> float:
    """Give the seconds of one round trip to an echo server."""
    start = time.perf_counter()
    connection.sendall(b"?")
    if not connection.recv(1):
        raise ConnectionError("the echo server has gone")
    return time.perf_counter() - start


@contextmanager
def probing(echo: Address) -> Iterator[list[float]]:
    """Measure round trips from a thread, under whatever load there is meanwhile."""
    seconds: list[float] = []
    ended = threading.Event()

    def probe() -> None:
        while not ended.wait(PROBE_INTERVAL_SECONDS):
            seconds.append(ping(connection))

    with socket.create_connection(echo) as connection, ExitStack() as cleanup:
        ping(connection)  # The first also waits for the relay to connect.
        thread = threading.Thread(target=probe)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(ended.set)
        yield seconds
