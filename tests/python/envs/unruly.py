"""Envs that behave as simulators do: they start servers, print, and write where they should not."""

import ctypes
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

import envfarm

LIBC = ctypes.PyDLL(None)  # Its calls keep the GIL.
CHANNEL = 3

AT_IMPORT = {
    "pid": os.getpid(),
    "environ": dict(os.environ),
    "descriptors": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
}

# As a library would, so that a forked worker inherits generators that are in use.
random.seed(0)
np.random.seed(0)
LIBC.srand(1)

SERVER = """
import os, socket, sys
ballast = b"x" * int(sys.argv[2])
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    print(flush=True)
    peer, _ = server.accept()
    while data := peer.recv(1):
        peer.send(data)
"""


class Simulator(gymnasium.Env):
    """Observes its steps in this episode and a draw. Its reward is `gain`."""

    def __init__(self, length=1000):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = spaces.Discrete(2)
        self.length = length
        self.gain = 1.0
        self.steps = None

    def observe(self):
        return np.array([self.steps, 50 + 10 * self.np_random.random()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.gain, self.steps >= self.length, False, {}

    def pid(self):
        return os.getpid()

    def at_import(self):
        return AT_IMPORT

    def place(self):
        return {"slot": envfarm.slot(), "ports": list(envfarm.ports()), "gpu": envfarm.gpu()}

    def draws(self):
        return [
            self.np_random.random(),
            random.random(),
            np.random.random(),
            LIBC.rand(),
            float(self.observation_space.sample()[0]),
        ]

    def die_if(self, pid):
        if pid == os.getpid():
            os.kill(pid, signal.SIGKILL)
        return self.steps

    def scribble(self, data, times=1):
        for _ in range(times):
            os.write(CHANNEL, data)
        time.sleep(60)

    def hang_up(self):
        os.close(CHANNEL)
        time.sleep(60)

    def start_children(self):
        """A pool of each kind, and a daemon that has left its parent and its session."""
        self.pools = [multiprocessing.get_context(how).Pool(1) for how in ("fork", "spawn")]
        daemon = subprocess.check_output(
            "sleep 120 >/dev/null & echo $!", shell=True, start_new_session=True
        )
        return [pool.apply(os.getpid) for pool in self.pools] + [int(daemon)]

    def get_stuck(self, path):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        open(path, "w").close()
        LIBC.sleep(120)


class Client(Simulator):
    """Each step goes by way of a server, which it starts on a port of its own."""

    def __init__(self, reports=False, ballast=0, length=1000):
        super().__init__(length)
        port = envfarm.ports()[0]
        self.reports = reports
        self.server = subprocess.Popen(
            [sys.executable, "-IS", "-c", SERVER, str(port), str(ballast)],
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.server.stdout.readline()
        self.link = socket.create_connection(("127.0.0.1", port))

    def server_pid(self):
        return self.server.pid

    def step(self, action):
        try:
            self.link.send(b"?")
            if not self.link.recv(1):
                raise ConnectionResetError("the server hung up")
        except ConnectionError as error:
            print("client: no answer")
            if self.reports:
                raise envfarm.EnvFault("the server is gone") from error
            raise
        return super().step(action)


class Curriculum(gymnasium.Wrapper):
    """Keeps state that nothing carries."""

    def __init__(self, env):
        super().__init__(env)
        self.levels = (level for level in range(1000))

    def reset(self, **arguments):
        next(self.levels)
        return self.env.reset(**arguments)


class Gauge(gymnasium.Wrapper):
    def samples(self):
        """How much each normaliser has seen."""
        return [self.get_wrapper_attr(name).count for name in ("obs_rms", "return_rms")]


def normalised(length=3):
    env = wrappers.RecordEpisodeStatistics(Simulator(length))
    return Gauge(wrappers.NormalizeReward(wrappers.NormalizeObservation(env)))


def with_curriculum():
    return Curriculum(Simulator())
