"""Stock clients on the gateway: waiting, faults, limits, access and other kinds of env."""

import asyncio
import contextlib
import functools
import json
import ssl
import subprocess
import sys

import gymnasium
import httpx
import jsonschema
import pytest
import support
from openenv.core import GenericEnvClient, MCPToolClient
from waiting import eventually
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import envfarm

pytestmark = pytest.mark.agents

OPENENV = "--factory", "env=environments:make"
GAME = "aec/classic/tictactoe-v3"
TOKEN = "0123456789abcdef"


def leases(*farms):
    with envfarm.Farmer([farm.address for farm in farms]) as farmer:
        return farmer.leases()["leases"]


async def until_leased(count, *farms):
    await eventually(lambda: len(leases(*farms)) == count, 30)


def run(test):
    """Makes a test of a coroutine function."""

    @functools.wraps(test)
    def blocking(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return blocking


@contextlib.asynccontextmanager
async def in_episode(gateway, **options):
    async with GenericEnvClient(gateway.url, **options) as client:
        await client.reset()
        yield client


async def text_of(client, **action):
    return (await client.step(action)).observation["text"]


@pytest.fixture(scope="module")
def shared_farm(start_for_module):
    plain = "--factory", "mirror=plain_envs:Mirror", "--factory", "guess=plain_envs:Guess"
    ids = "--env", "CartPole-v1", "--env", GAME
    return start_for_module.farm(*OPENENV, *plain, *ids, "--capacity", 2)


@pytest.fixture
def farm(shared_farm):
    """It has two slots, and each test must leave both free."""
    yield shared_farm
    support.wait_until(lambda: not leases(shared_farm), 30, "the slots to be given back")


@pytest.fixture(scope="module")
def gateway(start_for_module, shared_farm):
    limits = "--max-sessions", 6, "--max-message", 100_000
    return start_for_module.gateway("env", [shared_farm], *limits)


@run
async def test_clients_get_slots_in_the_order_in_which_they_ask(gateway, farm):
    order = []

    async def play(client, number):
        await client.reset()
        order.append(number)
        await client.close()

    async with in_episode(gateway):
        async with in_episode(gateway):
            waiting = []
            for number in range(3):
                client = await GenericEnvClient(gateway.url).connect()
                waiting.append(asyncio.create_task(play(client, number)))
                await asyncio.sleep(0)
                # What needs no slot is answered meanwhile, and after the message before it.
                for path in "health", "metadata", "schema":
                    (await asyncio.to_thread(httpx.get, f"{gateway.url}/{path}")).raise_for_status()
            assert not order
        await asyncio.gather(*waiting)
    assert order == [0, 1, 2]


@run
async def test_a_crash_fails_its_session_alone_until_a_reset(gateway, farm):
    async with in_episode(gateway) as client, in_episode(gateway) as neighbour:
        await neighbour.step({"op": "add", "n": 1})
        for request in lambda: client.step({"op": "exit"}), lambda: client.step({}), client.state:
            with pytest.raises(RuntimeError, match="episode is lost.*code 3.*SESSION_ERROR"):
                await request()
        assert await text_of(neighbour, op="add", n=1) == "add 2"
        await client.reset()
        assert await text_of(client, op="add", n=1) == "add 1"


@run
async def test_a_client_that_timed_out_frees_its_slot_and_is_not_given_a_new_env(gateway, farm):
    async with in_episode(gateway) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.step({"op": "spin"}), 0.5)
        await until_leased(0, farm)
        with pytest.raises(RuntimeError, match="no reset has come on this connection"):
            await client.step({"op": "add"})
        with pytest.raises(RuntimeError, match="no such level"):
            await client.reset(level=-1)
        with pytest.raises(RuntimeError, match="no reset has come on this connection"):
            await client.step({"type": "call_tool", "tool_name": "add"})
        await client.reset()
        assert await text_of(client, op="add", n=1) == "add 1"


@run
async def test_clients_that_die_give_back_their_slots_and_places(gateway, farm):
    sockets = [await connect(f"ws://{gateway.address}/ws") for _ in range(5)]
    for socket in sockets:
        await socket.send('{"type": "reset"}')
    await until_leased(2, farm)
    for socket in reversed(sockets):
        socket.transport.abort()
    async with in_episode(gateway), in_episode(gateway):
        pass


@run
async def test_sessions_beyond_the_limit_are_told_so(gateway, farm):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(6):
            socket = await stack.enter_async_context(connect(f"ws://{gateway.address}/ws"))
            await socket.send("{}")
            assert "UNKNOWN_TYPE" in await socket.recv()
        assert not leases(farm)
        with pytest.raises(RuntimeError, match="6/6.*CAPACITY_REACHED"):
            async with in_episode(gateway):
                pass


@run
async def test_a_bad_message_ends_at_most_its_own_session(gateway, farm):
    async with in_episode(gateway) as neighbour, in_episode(gateway) as client:
        deep = json.loads("[" * 500 + "]" * 500)
        with pytest.raises(RuntimeError, match="EXECUTION_ERROR"):
            await client.step({"op": "add", "metadata": {"deep": deep}})
        with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
            await client.step({"junk": "x" * 90_000})
        assert await text_of(client, op="add", n=1) == "add 1"
        with pytest.raises(ConnectionClosed, match="1009"):
            await client.step({"op": "x" * 100_000})
        for body in b"x" * 100_001, iter([b"x" * 60_000] * 2):
            response = httpx.post(f"{gateway.url}/mcp", content=body)
            assert response.status_code == 413
            assert "--max-message" in response.text
        assert await text_of(neighbour, op="add", n=1) == "add 1"


def test_another_sites_page_is_refused(gateway):
    url = f"{gateway.url}/schema"
    assert httpx.get(url, headers={"Origin": "http://elsewhere.invalid"}).status_code == 403
    assert httpx.get(url, headers={"Origin": gateway.url}).status_code == 200


@run
async def test_a_hang_a_full_farm_and_a_broken_constructor_are_each_named(start, farm, tmp_path):
    kwargs = json.dumps({"broken_by": str(tmp_path / "broken")})
    gateway = start.gateway("env", [farm], "--reply-timeout", 4, "--env-kwargs", kwargs)
    async with in_episode(gateway) as client, in_episode(gateway) as neighbour:
        async with GenericEnvClient(gateway.url) as late:
            with pytest.raises(RuntimeError, match="(?s)no slot came free.*CAPACITY_REACHED"):
                await late.reset()
        with pytest.raises(RuntimeError, match="did not answer within 4 s.*SESSION_ERROR"):
            await client.step({"op": "spin"})
        with pytest.raises(RuntimeError, match="the env's own.*EXECUTION_ERROR"):
            await neighbour.step({"op": "raise_timeout"})
        (tmp_path / "broken").touch()
        with pytest.raises(RuntimeError, match="OSError: no licence.*FACTORY_ERROR"):
            await client.reset()
        assert httpx.post(f"{gateway.url}/reset", timeout=30).status_code == 503


@run
async def test_a_silent_client_loses_its_slot_and_is_told(start, farm):
    gateway = start.gateway("env", [farm], "--idle-timeout", 0.5)
    async with in_episode(gateway) as client:
        await until_leased(0, farm)
        with pytest.raises(RuntimeError, match="sent nothing for 0.5 s.*SESSION_ERROR"):
            await client.step({"op": "add"})


@run
async def test_the_client_for_tools_keeps_its_env_through_a_fault(start, farm, tmp_path):
    gateway = start.gateway("env", [farm], "--env-kwargs", '{"kind": "Tools"}', "--replay")
    async with MCPToolClient(gateway.url) as client:
        assert "add" in [tool.name for tool in await client.list_tools()]
        sums = await asyncio.gather(*(client.call_tool("add", a=a, b=1) for a in range(4)))
        assert sums == [1, 2, 3, 4]
        await client.call_tool("note", text="a")
        assert await client.call_tool("exit_once", path=str(tmp_path / "once")) == "survived"
        assert await client.call_tool("note", text="b") == ["a", "b"]

        client._ws.transport.abort()  # This is all that the gateway sees of a client's death.
        await until_leased(0, farm)
        with pytest.raises(RuntimeError, match="Unknown session_id"):
            await client.call_tool("note", text="c")


@run
async def test_a_token_and_a_certificate(start, farm, tmp_path, monkeypatch):
    token, cert, key = (tmp_path / name for name in ("token", "cert.pem", "key.pem"))
    token.write_text(f"{TOKEN}\n")
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    flags = "--token-file", token, "--tls-cert", cert, "--tls-key", key
    gateway = start.gateway("env", [farm], *flags)
    gateway.url = f"https://{gateway.address}"
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))

    for headers in None, {"Authorization": f"Bearer {TOKEN}0"}, {"Authorization": TOKEN}:
        with pytest.raises(ConnectionError, match="401"):
            await GenericEnvClient(gateway.url, headers=headers).connect()
    with httpx.Client(verify=ssl.create_default_context(cafile=cert)) as http:
        assert http.get(f"{gateway.url}/health").status_code == 200
        assert http.post(f"{gateway.url}/reset").status_code == 401

    async with in_episode(gateway, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        assert await text_of(client, op="add", n=1) == "add 1"
        gateway.process.terminate()
        assert await asyncio.to_thread(gateway.process.wait, 30) == 0
    assert "Traceback" not in gateway.log


@run
async def test_a_gymnasium_env_gives_what_it_would_here(start, farm):
    local = gymnasium.make("CartPole-v1")
    async with GenericEnvClient(start.gateway("CartPole-v1", [farm]).url) as client:
        result = await client.reset(seed=3, episode_id="mine")
        assert result.observation["observation"] == local.reset(seed=3)[0].tolist()
        steps = 0
        while not result.done:
            result, steps = await client.step({"action": 1}), steps + 1
            observation, reward, terminated, _, _ = local.step(1)
            assert result.observation["observation"] == observation.tolist()
            assert (result.reward, result.observation["terminated"]) == (reward, terminated)
        assert await client.state() == {"episode_id": "mine", "step_count": steps}
        for action in 2, 0.5, True, "1", None:
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                await client.step({"action": action})
        with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
            await client.reset(sead=3)


@run
async def test_a_c_env_gives_what_its_handle_does(start):
    farm = start.farm("--env", "corridor=" + support.built_path("examples/plugins/corridor.so"))
    url = start.gateway("corridor", [farm], "--env-kwargs", '{"slip": 0.4}').url
    with envfarm.Farmer([farm.address]) as farmer:
        handle = farmer.acquire("corridor", env_kwargs={"slip": 0.4})
        async with GenericEnvClient(url) as client:
            with pytest.raises(RuntimeError, match="start.*EXECUTION_ERROR"):
                await client.reset(options={"start": 99})
            result = await client.reset(seed=3, options={"start": 4})
            assert result.observation["observation"] == [4]
            handle.reset(seed=3, options={"start": 4})
            while not result.done:
                result = await client.step({"action": 1})
                observation, reward, terminated, truncated, info = handle.step(1)
                assert result.observation["observation"] == observation.tolist()
                assert (result.reward, result.metadata) == (reward, info)
                assert result.done == (terminated or truncated)


@run
async def test_nested_spaces_travel_as_json_that_fits_their_schemas(start, farm):
    gateway = start.gateway("mirror", [farm])
    schemas = httpx.get(f"{gateway.url}/schema").json()
    action = {"action": {"push": [0.5, 1], "pair": [2, [3, 0]]}}
    jsonschema.validate(action, schemas["action"])
    async with GenericEnvClient(gateway.url) as client:
        result = await client.reset(seed=0, options={"level": 2})
        jsonschema.validate(result.observation, schemas["observation"])
        assert result.metadata == {"options": {"level": 2}}
        result = await client.step(action)
        assert result.observation["observation"] == action["action"]
        assert (result.reward, result.done, result.observation["truncated"]) == (0.5, True, True)
        assert result.metadata == {"dtype": "float32", "sum": 1.5}
        misshapen = {"push": [0.5]}, {"push": ["a", "b"]}, {"pair": [0, [0.5, 0]]}, {"more": 1}
        too_large = {"push": [1e300, 0]}, {"pair": [0, [4, 0]]}, {"pair": [0, [-1, 0]]}
        for wrong in misshapen + too_large:
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                await client.step({"action": action["action"] | wrong})


@run
async def test_a_plain_object_is_served(start, farm):
    async with GenericEnvClient(start.gateway("guess", [farm]).url) as client:
        result = await client.reset(secret=42)
        assert (result.observation["observation"], result.metadata) == ("Guess.", {"digits": 2})
        with pytest.raises(RuntimeError, match="invalid literal.*EXECUTION_ERROR"):
            await client.step({"action": "many"})
        result = await client.step({"action": "as a dict"})
        assert result.observation["observation"]["board"] == [[1, 0], [0, 1]]
        assert (result.reward, result.done) == (0.25, False)
        result = await client.step({"action": "42"})
        assert (result.observation["observation"], result.reward, result.done) == (
            "Right.",
            1,
            True,
        )


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "does not offer"), (GAME, "several agents")]
)
def test_an_env_that_cannot_be_served_stops_the_start(farm, name, cause):
    listed = json.dumps([farm.address])
    flags = name, "--list", listed, "--listen", "127.0.0.1:0"
    command = [sys.executable, "-m", "envfarm.openenv", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
