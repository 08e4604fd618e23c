"""One script of good and bad messages, sent to the gateway and to OpenEnv's own server."""

import json
import re
import subprocess
import sys

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

pytestmark = pytest.mark.agents

KINDS = "Counter", "Waiter", "Tools", "ToolsByHand"


def step(**data):
    return {"type": "step", "data": data}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


RPCS = [
    rpc("tools/list"),
    rpc("tools/call", name="add", arguments={"a": 1, "b": 2}),
    rpc("tools/call", name="add", arguments={"a": "x"}),
    rpc("tools/call", name="note", arguments={"text": "é"}),
    rpc("tools/call", name="fail"),
    rpc("tools/call", name="absent"),
    rpc("tools/call"),
    rpc("initialize"),
    {},
]
SCRIPT = [
    {"type": "state"},
    step(type="list_tools"),
    {"type": "reset"},
    {"type": "reset", "data": {"seed": 7, "level": 2, "junk": 1}},
    {"type": "reset", "data": {"level": -1}},
    {"type": "reset", "data": []},
    *(step(op=op, n=2) for op in ["add", "draw", "nan", "array", "invalid", "own_loop"]),
    *(step(op=op) for op in ["raise", "raise_own", "raise_timeout", "end", "after the end"]),
    step(op="add", n=10**30),
    step(op="é\0😀"),
    step(n=1),
    step(op="add", n="many", junk=None),
    step(type=[]),
    {"type": "step"},
    {"type": "state"},
    '{"type": "st\\u0061te"}',
    {"type": "state", "id": 1},
    {"type": "dance"},
    {},
    "{state",
    step(type="call_tool", tool_name="add", arguments={"a": 1, "b": 2}),
    step(type="call_tool", tool_name="add", arguments={"a": 1}),
    step(type="call_tool", tool_name="note", arguments={"text": "kept"}),
    step(type="call_tool", tool_name="fail"),
    step(type="call_tool", tool_name="absent"),
    step(type="call_tool"),
    *({"type": "mcp", "data": each} for each in RPCS),
    {"type": "mcp", "data": rpc("openenv/session/create")},
    {"type": "close"},
]
REQUESTS = [
    *(("GET", path, None) for path in ["health", "metadata", "schema", "list_environments"]),
    ("GET", "state", None),
    ("GET", "absent", None),
    ("POST", "reset", {"seed": 1}),
    ("POST", "reset", {"seed": -1}),
    ("POST", "step", {"action": {"op": "end"}, "timeout_s": 3}),
    ("POST", "step", {"action": {"type": "list_tools"}}),
    ("POST", "step", {"action": {}}),
    ("POST", "step", {}),
    ("GET", "env/splits", None),
    ("GET", "other/splits", None),
    ("POST", "env/task", {"split": "train", "index": 0}),
    ("POST", "env/task", {"split": "train", "index": 5}),
    ("POST", "env/num_tasks", {"split": "train"}),
    *(("POST", "mcp", each) for each in RPCS),
    ("POST", "mcp", rpc("tools/list", session_id="absent")),
]


@pytest.fixture(scope="module")
def stock(start_for_module):
    return start_for_module.server("environments.py")


@pytest.fixture(scope="module")
def farm(start_for_module):
    return start_for_module.farm("--factory", "env=environments:make", "--capacity", 8)


@pytest.fixture(scope="module", params=KINDS)
def addresses(request, start_for_module, stock, farm):
    """The gateway's, and the stock server's."""
    kwargs = json.dumps({"kind": request.param})
    gateway = start_for_module.gateway("env", [farm], "--env-kwargs", kwargs)
    return gateway.address, f"{stock.address}/{request.param}"


def without_ids(text):
    return json.loads(re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", text))


def converse(url, messages):
    """Each message with its answer, or with the code that the socket was closed with."""
    answers = []
    with connect(url) as socket:
        for message in messages:
            try:
                socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
                answers.append((message, without_ids(socket.recv(60))))
            except ConnectionClosed as closed:
                answers.append((message, closed.rcvd and closed.rcvd.code))
    return answers


def assert_same(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert our == their


def test_the_script_gets_the_same_answers(addresses):
    ours, theirs = (converse(f"ws://{each}/ws", SCRIPT) for each in addresses)
    assert_same(ours, theirs)
    assert {answer["type"] for _, answer in ours[:-1]} == {"observation", "state", "error", "mcp"}
    assert ours[-1][1] == 1000


@pytest.mark.parametrize("message", ["[]", b"binary", "[" * 100_000], ids=["list", "bytes", "deep"])
def test_the_same_messages_end_a_session(addresses, message):
    ours, theirs = (converse(f"ws://{each}/ws", [message, {}]) for each in addresses)
    assert ours == theirs
    assert ours[0][1]["data"]["code"] == "SESSION_ERROR"


def test_the_socket_for_tools_gives_the_same_answers(addresses):
    assert_same(*(converse(f"ws://{each}/mcp", [*RPCS, "{"]) for each in addresses))


def test_http_requests_get_the_same_answers(addresses):
    def ask(address):
        with httpx.Client(base_url=f"http://{address}", timeout=60) as client:
            for method, path, body in REQUESTS:
                response = client.request(method, path, json=body)
                yield path, body, response.status_code, without_ids(response.text)

    assert_same(*map(ask, addresses))


def test_a_named_session_is_the_same_over_http_and_a_socket(addresses):
    def use(address):
        def post(method, **params):
            return httpx.post(f"http://{address}/mcp", json=rpc(method, **params), timeout=60)

        named = post("openenv/session/create").json()["result"]
        note = {"name": "note", "arguments": {"text": "kept"}}
        yield without_ids(post("tools/call", **note, **named).text)
        messages = [step(type="call_tool", tool_name="note", arguments={"text": "too"})]
        url = f"ws://{address}/ws?session_id={named['session_id']}"
        yield converse(url, [*messages, {"type": "close"}])
        yield without_ids(post("tools/call", **note, **named).text)
        yield without_ids(post("openenv/session/close", **named).text)
        yield without_ids(post("tools/call", **note, **named).text)

    assert_same(*map(use, addresses))


@pytest.mark.parametrize("addresses", ["Counter"], indirect=True)
def test_openenv_validate_passes(addresses):
    command = [sys.executable, "-m", "openenv.cli", "validate", "--json"]
    command += "--url", f"http://{addresses[0]}"
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["passed"] is True
