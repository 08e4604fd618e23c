"""For the tests of the commands that watch and steer farms."""

import contextlib
import json
import os
import socket
import subprocess
import threading

from support import built_program

import envfarm

ROVER = "rover=envs.ailing:Rover-v0"

# Markup, terminal escapes, a reordering mark, quotes, wide characters, and what is not UTF-8.
HOSTILE = b'<img src=x onerror=alert(1)>\x1b[2J"\\\xe2\x80\xae\xff' + "農".encode()
HOSTILE_SHOWN = '<img src=x onerror=alert(1)>\\x1b[2J"\\\\xe2\\x80\\xae'


def command_line(farms, *args):
    addresses = [getattr(farm, "address", farm) for farm in farms]
    return [built_program("farmer"), *map(str, args), "--list", json.dumps(addresses)]


def farmer(farms, *args, within=(), stdin=subprocess.DEVNULL):
    """Output that is not UTF-8 fails the test."""
    command = [*within, *command_line(farms, *args)]
    return subprocess.run(
        command, stdin=stdin, capture_output=True, encoding="utf-8", timeout=120, check=False
    )


def report(farms, *args, **options):
    """The JSON of a command, which must agree with its exit status."""
    result = farmer(farms, *args, "--json", **options)
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    assert result.returncode == (0 if document["ok"] else 1)
    return document


def findings(found):
    return {(finding["kind"], finding["farm"]) for finding in found}


@contextlib.contextmanager
def running(farms, *args):
    """A command that goes on until it is stopped."""
    with subprocess.Popen(command_line(farms, *args), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def closed_port():
    """An address of ours at which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{sock.getsockname()[1]}"


@contextlib.contextmanager
def training(farms, env, count):
    """Steps `count` envs in the background."""
    envs = envfarm.make_vec(env, count, farms=[farm.address for farm in farms])
    envs.reset(seed=0)
    envs.action_space.seed(0)
    stop = threading.Event()

    def train():
        while not stop.is_set():
            envs.step(envs.action_space.sample())

    thread = threading.Thread(target=train)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        envs.close()


@contextlib.contextmanager
def hostile_holder(farm):
    """Holds a rover that has printed and raised HOSTILE, under that name."""
    with envfarm.Farmer([farm.address], name=os.fsdecode(HOSTILE)) as holder:
        env = holder.acquire("rover", env_kwargs={"complaint": HOSTILE})
        env.reset()
        with contextlib.suppress(ValueError):
            env.step(0)
        yield
