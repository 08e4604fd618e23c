"""The methods that watch and steer a farm, spoken by hand."""

import json
import time

import dialogue
import pytest
import support
from dialogue import CRASH, ERROR, HANG, MIB, PID, PRINT, SLEEP, fields, make_key, probe, refused
from support import wait_until

FAULT, END, LEAK = 6, 7, 9
HOSTILE = b'<b>"\\\n\x1b[2J\x00\xff\xc3(\xed\xa0\x80\xc3\xa9'
LOUD = """
import os, gymnasium
class Loud(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        os.write(1, (options or {}).get("say", b""))
        return 0, {}
    def step(self, action):
        if action:
            os._exit(3)
        raise ValueError("no \\x1b \\udcff way")
"""

dial = dialogue.dial


@pytest.fixture
def farm(start_farm):
    slow = f"slow={support.built_plugin('probe')}"
    return start_farm("--env", probe(), "--env", slow, "--capacity", 4)


@pytest.fixture
def peer(farm, dial):
    return dial(farm).hello()


def texts(peer, **options):
    return [entry["text"] for entry in peer.call("logs", options)["entries"]]


def errors(peer):
    return peer.call("errors")["entries"]


def leases(peer):
    return peer.call("leases")["leases"]


def follow(peer, cursor=0):
    entries, more = [], True
    while more:
        part = peer.call("logs", {"after": cursor, "limit": 10**6})
        entries += part["entries"]
        cursor, more = part["cursor"], part["more"]
    return entries


def fail(peer, lease, command, name="fault"):
    with refused(name):
        peer.call("step", lease, [0, command])


def test_status_names_the_slow_env(farm, peer):
    quick, slow = peer.lease(), peer.lease("slow")
    for _ in range(20):
        peer.call("step", quick, [0, 0])
    peer.call("step", quick, [0, END])
    began = time.monotonic()
    for _ in range(3):
        peer.call("step", slow, [100, SLEEP])
    took = time.monotonic() - began

    status = peer.call("status")
    quick, slow = status["envs"]
    assert (status["state"], status["pid"], status["workers"]) == ("serving", farm.pid, 2)
    assert (quick["name"], quick["leased"], slow["name"]) == ("probe", 1, "slow")
    assert [each["counters"]["steps"] for each in (quick, slow, status)] == [21, 3, 24]
    assert [each["counters"]["episodes"] for each in (quick, slow, status)] == [1, 0, 1]
    assert quick["step_p50"] < 0.093 < slow["step_p50"] <= slow["step_p99"] < took
    assert status["step_p50"] < 0.093 < status["step_p99"]
    assert status["steps_per_second"] == pytest.approx(24 / status["uptime"], rel=0.01)
    assert leases(peer)[0]["step_time"] < 0.1 <= leases(peer)[1]["step_time"]


def test_an_idle_farm_has_no_step_times(peer):
    status = peer.call("status")
    assert (status["steps_per_second"], status["step_p50"], status["step_p99"]) == (0, None, None)
    assert (status["slots"], status["free"], status["waiting"]) == ("....", 4, 0)


def test_the_grid_shows_each_state_of_a_slot(start_farm, dial):
    peer = dial(start_farm("--env", probe(), "--capacity", 6, "--close-timeout", "1h")).hello()
    peer.lease()
    peer.send("step", peer.lease(), [0, HANG])
    warm = peer.lease(reuse=True)
    closing = peer.lease(env_kwargs={"on_destroy": "hang"})
    peer.call("acquire", "probe", {"env_kwargs": {"on_create": "hang"}})
    peer.call("release_batch", [warm, closing])
    peer.send("acquire_batch", "probe", 6, {"wait": 60})
    peer.call("heartbeat")

    status = peer.call("status")
    assert (status["slots"], status["waiting"]) == ("ibwrs.", 1)
    assert [lease["state"] for lease in leases(peer)] == ["idle", "running", "starting"]

    assert peer.call("restart", {"force": True})["ended"] == 3
    wait_until(lambda: peer.call("status")["leased"] == 6)


def test_leases_tell_who_holds_what_and_keep_the_id_secret(farm, dial):
    holder, onlooker = dial(farm), dial(farm).hello()
    holder.call("hello", {"version": 1, "name": HOSTILE, "user": "ann", "host": "lab", "pid": 7})
    lease = holder.lease()
    before = wait_until(lambda: leases(onlooker)[0]["memory"])  # Nil until its worker has started.
    pid = fields(holder.call("step", lease, [64, LEAK]))[PID]
    holder.call("step", lease, [0, PRINT])
    fail(holder, lease, ERROR, "env_error")

    wait_until(lambda: leases(onlooker)[0]["memory"] > before + 60 * MIB)
    [shown] = leases(onlooker)
    name = HOSTILE.decode(errors="replace")
    assert shown["holder"] == {"name": name, "user": "ann", "host": "lab", "pid": 7, "key": ""}
    assert [shown[key] for key in ("lease", "env", "slot", "steps", "pid")] == [
        1,
        "probe",
        0,
        2,
        pid,
    ]
    assert 0 <= shown["idle"] <= shown["age"]
    assert onlooker.call("status")["memory"] > shown["memory"]
    assert errors(onlooker)[0]["holder"] == shown["holder"]
    assert lease[:8].encode() not in onlooker.received


def test_errors_tell_each_kind_after_the_worker_has_gone(peer):
    lease = peer.lease()
    fail(peer, lease, ERROR, "env_error")
    fail(peer, lease, CRASH)
    fail(peer, peer.lease(), FAULT)
    fail(peer, peer.lease("slow", step_timeout=0.2), HANG)
    with refused("build_error"):
        peer.lease(env_kwargs={"on_create": "error"})
    peer.call("release", peer.lease())
    wait_until(lambda: not peer.call("status")["workers"])

    found = errors(peer)
    assert [(each["kind"], each["lease"], each["env"]) for each in found] == [
        ("exception", 1, "probe"),
        ("crash", 1, "probe"),
        ("fault", 2, "probe"),
        ("timeout", 3, "slow"),
        ("build", 4, "probe"),
    ]
    assert "probe error in step" in found[0]["message"]
    assert "SIGSEGV" in found[1]["message"]
    assert "probe: crash in step" in found[1]["traceback"]
    assert all(abs(each["time"] - time.time()) < 600 and each["pid"] for each in found)
    assert [each["kind"] for each in peer.call("errors", {"lease": 3})["entries"]] == ["timeout"]
    counters = peer.call("status")["counters"]
    assert [counters[key] for key in ("exceptions", "faults", "timeouts", "restarts")] == [
        2,
        3,
        1,
        3,
    ]


def test_a_crash_in_a_shared_worker_names_the_env_that_was_running(peer):
    ids = peer.call("acquire_batch", "probe", 3, {"envs_per_worker": 3})
    peer.call("run", [[lease, None, "reset", None] for lease in ids])
    fail(peer, ids[1], CRASH)
    [entry] = errors(peer)
    assert (entry["lease"], entry["slot"]) == (2, 1)
    assert texts(peer, lease=3) == ["probe: crash in step"]
    assert texts(peer, lease=4) == []


def test_recycling_is_counted_and_a_lease_keeps_its_record(peer):
    lease = peer.lease(recycle_steps=1)
    for _ in range(2):
        peer.call("step", lease, [1, PRINT])
        peer.call("reset", lease)
    counters = peer.call("status")["counters"]
    assert (counters["recycles"], counters["restarts"], errors(peer)) == (2, 0, [])
    assert [(each["lease"], each["steps"]) for each in leases(peer)] == [(1, 2)]
    wait_until(lambda: texts(peer, lease=1) == ["probe line 1"] * 2)


def test_logs_can_be_followed_and_filtered_by_lease(peer):
    first = peer.lease(reuse=True)
    peer.call("step", first, [3, PRINT])
    wait_until(lambda: len(texts(peer)) == 3)
    assert texts(peer, limit=2) == ["probe line 2", "probe line 3"]
    part = peer.call("logs", {"after": 0, "limit": 2})
    assert part["more"]
    assert texts(peer, after=part["cursor"]) == ["probe line 3"]

    cursor = peer.call("logs")["cursor"]
    peer.call("release", first)
    peer.call("step", peer.lease(reuse=True), [1, PRINT])
    [entry] = wait_until(lambda: follow(peer, cursor))
    assert (entry["lease"], entry["slot"], entry["pid"]) == (2, 0, part["entries"][0]["pid"])
    assert (len(texts(peer, lease=1)), len(texts(peer, lease=2))) == (3, 1)


def test_a_chatty_worker_pushes_out_only_its_own_lines(peer):
    peer.call("step", peer.lease(), [5, PRINT])
    peer.call("step", peer.lease(), [100_000, PRINT])
    wait_until(lambda: texts(peer, limit=1) == ["probe line 100000"])
    peer.call("step", peer.lease(), [200, PRINT])
    wait_until(lambda: len(texts(peer, lease=3)) == 200)

    kept = [entry["lease"] for entry in follow(peer)]
    assert (kept.count(1), kept.count(3)) == (5, 200)
    assert 10_000 < kept.count(2) < 50_000


def test_an_env_that_keeps_raising_does_not_hide_an_older_crash(start_farm, dial, tmp_path):
    (tmp_path / "loud.py").write_text(LOUD.replace('way"', 'way" * 1000'))
    peer = dial(start_farm("--env", probe(), "--factory", "loud=loud:Loud", cwd=tmp_path)).hello()
    fail(peer, peer.lease(), CRASH)
    lease = peer.lease("loud")
    for _ in range(300):
        with refused("env_error"):
            peer.call("step", lease, 0)
    oldest = peer.call("errors", {"after": 0, "limit": 2})
    assert [entry["kind"] for entry in oldest["entries"]] == ["crash", "exception"]
    assert oldest["cursor"] > 2


def test_any_bytes_stay_text_in_logs_errors_and_the_json_log(start_farm, dial, tmp_path):
    (tmp_path / "loud.py").write_text(LOUD)
    args = "--factory", "loud=loud:Loud", "--log-format", "json", "--log-level", "debug"
    farm = start_farm(*args, cwd=tmp_path)
    peer = dial(farm)
    peer.call("hello", {"version": 1, "name": HOSTILE})
    lease = peer.lease("loud")
    long = "a" + "é" * 700
    said = long.encode() + b"\n\n" + b"\x01" * 1024 + b"\n" + HOSTILE
    peer.call("reset", lease, None, {"say": said})
    for action, error in (0, "env_error"), (1, "fault"):
        with refused(error):
            peer.call("step", lease, action)

    hostile = HOSTILE.decode(errors="replace").split("\n")
    assert texts(peer) == [long[:512], long[512:], "", "\x01" * 1024, *hostile]
    raised, crashed = errors(peer)
    assert raised["message"].startswith("ValueError: no ")
    assert 'loud.py", line' in raised["traceback"]
    assert crashed["traceback"].endswith(hostile[-1])

    assert farm.stop() == 0
    entries = [json.loads(line) for line in farm.log.splitlines()]
    assert all(list(entry) == ["time", "level", "message"] for entry in entries)
    assert any('<b>"\\\n\\x1b[2J' in entry["message"] for entry in entries)
    assert any("exited with code 3" in e["message"] and e["level"] == "warning" for e in entries)


def test_a_farm_that_cannot_start_says_why_in_json():
    ended = dialogue.run_farm(
        "serve", "--env=./none.so", "--listen=127.0.0.1:0", "--log-format=json"
    )
    assert ended.returncode == 1
    assert "cannot load ./none.so" in json.loads(ended.stderr)["message"]


def test_only_its_own_key_and_administrators_see_a_lease(start_farm, dial, tmp_path):
    names = "ann", "bob", "ops"
    keys = [{"name": name, "file": name, "admin": name == "ops"} for name in names]
    files = [make_key(tmp_path / name) for name in names]
    (tmp_path / "farm.json").write_text(json.dumps({"keys": keys}))
    farm = start_farm("--env", probe(), "--config", tmp_path / "farm.json")
    ann, bob, ops, anns_other = [dial(farm, file).hello() for file in [*files, files[0]]]

    trace = bob.call("trace", {"seconds": 60})
    fail(ann, ann.lease(), CRASH)
    ann.lease()
    for peer, seen in (anns_other, 1), (ops, 1), (bob, 0):
        assert [len(leases(peer)), len(errors(peer)), len(texts(peer))] == [seen] * 3
        assert len(texts(peer, lease=1)) == seen
        assert peer.call("leases")["hidden"] == 1 - seen
        assert peer.call("status")["admin"] == (peer is ops)
    assert leases(ops)[0]["holder"]["key"] == "ann"
    assert bob.call("trace", {**trace, "stop": True})["spans"] == []

    trace = ops.call("trace", {"seconds": 60})
    with refused("invalid", "no trace of that number"):
        bob.call("trace", trace)
    with refused("denied", "administer"):
        ann.call("restart", {"force": True})
    assert ops.call("restart", {"force": True})["ended"] == 1


def test_a_trace_shows_the_straggler(peer):
    quick, slow = peer.lease(), peer.lease("slow")
    began = time.time()
    trace = peer.call("trace", {"seconds": 60})
    with refused("busy", "another trace"):
        peer.call("trace", {"seconds": 1})
    peer.call("run", [[quick, None, "step", [0, 0]], [slow, None, "step", [300, SLEEP]]])
    assert peer.call("trace", trace)["recording"]
    result = peer.call("trace", {**trace, "stop": True})
    ended = time.time()

    assert (result["recording"], result["more"], result["full"]) == (False, False, False)
    lengths = {}
    for worker in result["workers"]:
        spans = [span[1:] for span in result["spans"] if span[0] == worker["worker"]]
        kinds, starts, durations, items = zip(*spans, strict=True)
        assert (kinds, items) == (("queue", "step", "send"), (1, 1, 1))
        assert (starts[0] + durations[0], starts[1] + durations[1]) == starts[1:]
        assert began - 0.01 < starts[0] / 1e6 < (starts[2] + durations[2]) / 1e6 < ended + 0.01
        lengths[worker["env"]] = durations
    assert lengths["probe"][1] < 300_000 <= lengths["slow"][1]
    assert lengths["probe"][2] > lengths["slow"][2]

    peer.call("step", quick, [0, 0])
    assert peer.call("trace", {**trace, "after": result["cursor"]})["spans"] == []


def test_a_trace_switches_itself_off(peer):
    trace = peer.call("trace", {"seconds": 0.05})
    wait_until(lambda: not peer.call("trace", trace)["recording"])
    peer.lease()
    assert peer.call("trace", trace)["spans"] == []


def test_long_results_come_in_parts_that_fit_a_message(start_farm, dial):
    peer = dial(start_farm("--env", probe(), "--capacity", 65536, "--max-message", "64K")).hello()
    lease = peer.lease()
    trace = peer.call("trace", {"seconds": 60})
    for _ in range(1000):
        peer.call("step", lease, [1, PRINT])
    parts = [peer.call("trace", trace)]
    while parts[-1]["more"]:
        parts.append(peer.call("trace", {**trace, "after": parts[-1]["cursor"]}))
    assert len(parts) > 1
    assert sum(len(part["spans"]) for part in parts) == 3000
    assert all(len(part["workers"]) == 1 for part in parts)
    wait_until(lambda: len(follow(peer)) == 1000)
    with refused("limit", "--max-message"):
        peer.call("status")


def test_bad_options_are_named(peer):
    for method, options, text in [
        ("logs", {"afer": 1}, 'did you mean "after"'),
        ("logs", 7, "must be a map"),
        ("errors", {"lease": "abc"}, "lease takes"),
        ("errors", {"limit": 0}, "limit takes"),
        ("trace", {}, "seconds to start"),
        ("trace", {"seconds": 61}, "at most 60"),
        ("trace", {"seconds": float("nan")}, "at most 60"),
        ("trace", {"trace": 0}, "no trace of that number"),
        ("restart", {"capacity": 0}, "from 1 to 65536"),
        ("restart", {"capacity": 65537}, "from 1 to 65536"),
        ("restart", {"force": "yes"}, "true or false"),
    ]:
        with refused("invalid", text):
            peer.call(method, options)


def test_a_restart_ends_every_lease_and_replaces_every_process(farm, peer):
    idle, busy = peer.lease(), peer.lease()
    peer.call("release", peer.lease(reuse=True))
    hung = peer.send("step", busy, [0, HANG])
    before = set(farm.descendants())
    with refused("busy", "2 leases are held"):
        peer.call("restart")
    assert peer.count_step(idle) == 1

    assert peer.call("restart", {"force": True, "capacity": 200}) == {"ended": 2, "capacity": 200}
    with refused("fault", "restarted the farm; the step may have run"):
        peer.result(hung)
    with refused("fault", "restarted the farm; the call did not run"):
        peer.count_step(idle)
    wait_until(lambda: not before & set(farm.descendants()))
    ids = peer.call("acquire_batch", "probe", 200, {"envs_per_worker": 100})
    peer.call("reset", ids[-1])
    counters = peer.call("status")["counters"]
    assert (counters["restarts"], counters["faults"], errors(peer)) == (2, 0, [])


def test_a_smaller_capacity_holds_while_old_workers_are_still_closing(peer):
    for _ in range(4):
        peer.lease(env_kwargs={"on_destroy": "sleep", "value": 300})
    old = [lease["pid"] for lease in leases(peer)]
    too_many = peer.send("acquire_batch", "probe", 3, {"wait": 60})
    one = peer.send("acquire", "probe", {"wait": 60})
    peer.call("restart", {"force": True, "capacity": 1})

    with refused("never_fits", "more than 1"):
        peer.result(too_many)
    peer.call("reset", peer.result(one))
    assert not any(map(support.is_alive, old))
    assert (leases(peer)[0]["slot"], peer.call("describe")["capacity"]) == (0, 1)
    with refused("full", "of its 1"):
        peer.lease()


def test_a_farm_with_thousands_of_idle_slots_is_small(start_farm, dial):
    farm = start_farm("--env", probe(), "--capacity", 4096, env=dialogue.lean_environment())
    assert dial(farm).hello().call("status")["slots"] == "." * 4096
    assert dialogue.peak_memory(farm) < 64 * MIB
