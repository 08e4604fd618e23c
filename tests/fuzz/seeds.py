"""Write the first inputs of each fuzz target into DIRECTORY/TARGET. Usage: seeds.py DIRECTORY"""

import collections
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from envfarm import _host
from envfarm._codec.spaces import describe_space

REQUEST, HANG_UP, WAIT, WORK, BABBLE, DIE = (bytes([4 * move]) for move in range(6))


def pack(value):
    return _host.pack(value, False)


def wire():
    extras = {"final_observation": b"ab", "final_info": {}, "start": [1], "tally": 2.5}
    plain = [["set", "a", 1], -1.5, False, True, {"fault": 1, "episode": {"r": 2**40}}]
    messages = [
        [0, 1, "step", ["id", np.zeros(3), -(2**40), 300, "x" * 40]],
        [2, "note", []],
        [1, 2, ["env_error", "no\x1b", {"traceback": "a\né\n"}], None],
        [1, 70000, None, [[*plain, extras], plain]],
    ]
    reply = b"\3" + pack([1, 1, None, None])[:-1]
    compressed, placed = b"\7\3\0\0\0\x30\x92\1\2", b"\x08" + bytes(17)
    return [
        *(b"\3" + pack(message) for message in messages),
        *(reply + b"\xc9" + (len(ext) - 1).to_bytes(4) + ext for ext in (compressed, placed)),
    ]


def sample_spaces():
    leaves = [
        spaces.Box(-1, 1, (2, 3), np.float16),
        spaces.Box(np.array([0, -np.inf]), np.inf, dtype=np.float64),
        spaces.Box(0, 255, (2,), np.uint8),
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(3),
    ]
    return [
        *leaves,
        spaces.Tuple(leaves[2:4]),
        spaces.Dict(a=leaves[0], b=spaces.Tuple([leaves[3]])),
        spaces.Dict(text=spaces.Text(4), many=spaces.Sequence(leaves[3])),
        spaces.OneOf(leaves[2:4]),
        spaces.Graph(leaves[2], leaves[3]),
    ]


def space():
    for each in sample_spaces():
        each.seed(0)
        description, value = pack(describe_space(each, False)), each.sample()
        yield description + pack(value)
        if isinstance(value, np.ndarray):
            yield description + pack(value.tolist())
            yield description + pack(value.tobytes())


def codec():
    values = [
        {1: (None, True, 2**80), "a": [np.float32(1), 1j, "\ud800", bytearray(b"a")]},
        [{1}, frozenset([2]), collections.deque([1], 2), collections.OrderedDict(a=1), Path("a")],
        [np.array(["ab"]), np.array([None, 1]), np.zeros(1, [("a", ">i2", (2,))]), np.dtype("c8")],
        [np.str_("a"), np.bytes_(b"a"), np.datetime64(1, "s"), np.array(["a"], "T")],
        np.random.default_rng(0),
        np.random.RandomState(np.random.PCG64(0)),
        gymnasium.spec("CartPole-v1"),
        *sample_spaces(),
    ]
    return [*space(), *(pack(None) + pack(value) for value in values)]


def settings():
    farms = ["a:1", ["[::1]:2", 4], {"host": "b", "port": "3", "capacity": 0, "key_file": "~/k"}]
    farms += [{"dir": "farms"}, {"dns": "a.b", "port": 1}]
    entry = {"envfarm_registry": 1, "address": "[::1]:7", "life": 60, "only_on": "node7"}
    config = {
        "register": "farms",
        "advertise": "node7:1",
        "env": {"a": "cartpole", "b": "./b.so"},
        "factory": ["m:f"],
        "listen": "[::1]:0",
        "capacity": 4,
        "lease-ttl": "1.5m",
        "recycle_memory": "2G",
        "gpus": [0, 1],
        "preload": "a,b",
        "worker-env": {"A": 1},
        "start-method": "exec",
        "log-level": "debug",
        "allow-code": True,
        "keys": [{"name": "k", "file": "k.key", "quota": 2, "admin": False}],
    }
    loose = '// a\r\n{"a": [1, -2.5e3, null, true,], /* b */ "c": {"d": "\\u00e9\\""},}'
    words = ["250ms", "1.5 GiB", "never", "yes", "17", "Node7:20100", "[::1]:80", "fe80::1"]
    return [
        *(b"\0" + loose.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        b"\1" + json.dumps({"farms": farms}).encode(),
        b"\2" + json.dumps(config).encode(),
        *(b"\3" + word.encode() for word in words),
        b"\4" + json.dumps(entry).encode(),
    ]


def farm():
    def call(method, *params):
        return REQUEST + pack([0, 1, method, list(params)])

    def answer(status, payload):
        return BABBLE + pack([[0, status, False, payload]])

    first, second = (f"{number:032}" for number in (1, 2))
    hello = call("hello", {"version": 1, "holder": "h", "name": "n", "user": "u", "pid": 1})
    limits = {"step_timeout": 1.5, "recycle_steps": 2, "autoreset": "same_step", "fault_on": []}
    leased = hello + call("acquire", "cartpole", {"token": "t", "reuse": True, **limits}) + WORK
    wish = {"env": "<code>", "token": "t", "want": 2, "ticket": 5, "wait": 1, "seen": 0}
    step = call("step", first, 1)
    run = call("run", [[first, 1, "step", 0], [second, None, "call", ["get"]]])
    return [
        leased + call("reset", first, 1, {}) + WORK + call("release", first) + call("describe"),
        leased + step + answer(100, {}) + DIE + WORK + call("inspect", first) + WAIT,
        leased + step + answer(18, ["fault", "gone", {}]) + DIE + step + call("goodbye"),
        leased + run + HANG_UP + hello + run + WORK + call("release_batch", [first], ["t"]),
        hello + call("reserve", wish) + call("commit", "t", 2, None, [b"a", b"b"]) + run + WORK,
        hello
        + call("acquire_batch", "cartpole", 4, {"token": "t", "envs_per_worker": "auto"})
        + call("acquire", "cartpole", {"wait": 9, "env_kwargs": {"a": 1}})
        + run
        + answer(17, ["build", "no"]),
        leased + step + answer(16, ["env_error", "no", {}]) + DIE + call("errors", {"lease": 1}),
        leased + call("trace", {"seconds": 9}) + step + WORK + call("trace", {"trace": 1}),
        leased + step + call("status") + call("leases") + call("logs", {"after": 0, "limit": 5}),
        leased + step + call("restart", {"force": True, "capacity": 1}) + leased + DIE + WAIT,
        call("hello", {"version": 1}) + call("spaces", "cartpole") + WORK + call("heartbeat"),
    ]


def snapshot():
    stored = Path(__file__).parent.parent / "python" / "stored"
    return [path.read_bytes() for path in sorted(stored.glob("*.snapshot"))]


def manifest():
    files = [["a/b.py", 3, False, "0" * 32], [b"\xff/.c", 2**29, True, "f" * 32, None]]
    return [pack(files), pack(files * 2), pack([["a/../b", 0, False, "1" * 32]])]


if __name__ == "__main__":
    for target in (wire, space, codec, settings, farm, snapshot, manifest):
        directory = Path(sys.argv[1], target.__name__)
        directory.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target()):
            (directory / f"seed-{number}").write_bytes(seed)
