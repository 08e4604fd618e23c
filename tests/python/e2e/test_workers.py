"""Python simulators that fail or misbehave, on listed farms with and without a key."""

import os
import resource
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from envs import replayed, unruly
from gymnasium.vector import AutoresetMode
from support import MARK, TESTS, built_program, is_alive, marked_processes, wait_until

import envfarm

FACTORIES = [
    f"--factory={name}=envs.unruly:{name}"
    for name in ("Simulator", "Client", "normalised", "with_curriculum")
]
SIMULATOR = FACTORIES[0]
CHANNEL_NONSENSE = {
    "an empty outbox": [b"\x91\x10"],
    "more than an outbox holds": [b"\x91\xcf" + b"\xff" * 8],
    "not MessagePack": (b"\xc1", 1),
    "not an array": (b"\x07", 1),
    "an answer of the wrong shape": (b"\x91\x92\x00\x00", 1),
    "another seat's answer": (b"\x91\x94\x09\x00\xc2\xc0", 1),
    "an unknown status": (b"\x91\x94\x00\x63\xc2\xc0", 1),
    "a failure without a cause": (b"\x91\x94\x00\x10\xc2\xc0", 1),
    "a message of 4 GiB": (b"\xc6\xff\xff\xff\xff", 1),
    "endless nesting": (b"\x91" * 1000, 100),
}

each_mode = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.name)
each_packing = pytest.mark.parametrize("packing", [1, 2])


@pytest.fixture(scope="module", params=["plain", "keyed"])
def key(request, tmp_path_factory):
    if request.param == "plain":
        return None
    path = tmp_path_factory.mktemp("key") / "farm.key"
    subprocess.run([built_program("farm"), "keygen", path], check=True, capture_output=True)
    return path


def flags_for(key):
    return ["--key-file", key] if key else []


@pytest.fixture(scope="module")
def farm(start_module_farm, key):
    farm = start_module_farm(*FACTORIES, "--capacity=4", *flags_for(key))
    yield farm
    farm.stop()


@pytest.fixture
def make(farm, key):
    """Makes a vector env of two on the module's farm."""

    def make(name, **options):
        return envfarm.make_vec(name, 2, farms=[farm.address], key_file=key, **options)

    return make


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def step(envs):
    return envs.step(np.zeros(envs.num_envs, np.int64))


def begin_next_episode(envs, ended):
    if envs.autoreset_mode == AutoresetMode.NEXT_STEP:
        step(envs)
    elif envs.autoreset_mode == AutoresetMode.DISABLED:
        envs.reset(options={"reset_mask": ended})


def test_only_the_keyed_farm_turns_away_a_trainer_without_the_key(farm, key):
    with envfarm.Farmer([farm.address]) as farmer:
        if key:
            with pytest.raises(envfarm.AccessDenied):
                farmer.acquire("Simulator", 0)
        else:
            assert farmer.acquire("Simulator").reset()[0][0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env_kwargs": {"reports": True}}, "the server is gone"),
        ({"fault_on": ConnectionError}, "Connection"),
    ],
    ids=["EnvFault", "fault_on"],
)
def test_an_env_whose_server_is_killed_is_replaced_with_a_new_server(make, farm, options, cause):
    with make("Client", **options) as envs:
        last, _ = envs.reset(seed=0)
        workers, servers, places = envs.call("pid"), envs.call("server_pid"), envs.call("place")
        kill(servers[1])

        observations, rewards, terminated, truncated, infos = step(envs)
        assert (rewards.tolist(), truncated.tolist()) == ([1, 0], [False, True])
        assert observations[1].tolist() == last[1].tolist() and not terminated.any()
        assert infos["_fault"].tolist() == [False, True]
        for part in farm.address, f"slot {places[1]['slot']}", cause, "client: no answer":
            assert part in infos["fault"][1]
        assert not is_alive(workers[1])

        step(envs)
        assert step(envs)[0][:, 0].tolist() == [3, 1]
        assert envs.call("server_pid")[0] == servers[0]


def test_without_fault_on_a_lost_server_is_the_envs_own_error(make):
    with make("Client") as envs:
        envs.reset()
        workers = envs.call("pid")
        kill(envs.call("server_pid")[1])
        with pytest.raises(ConnectionError):
            step(envs)
        assert envs.call("pid") == workers


def test_a_lost_server_ends_a_single_lease(farm, key):
    with envfarm.Farmer([farm.address], key_file=key) as farmer:
        env = farmer.acquire("Client", fault_on=ConnectionError)
        env.reset()
        kill(env.call("server_pid"))
        with pytest.raises(envfarm.EnvFault, match="the env reported a fault"):
            env.step(0)
        with pytest.raises(envfarm.LeaseEnded):
            env.step(0)


def test_a_servers_memory_counts_towards_recycling(make):
    moved = {}
    for ballast in 0, 200 << 20:
        # A sanitizer's own memory varies, so the limit is set from what a worker really holds.
        with make("Simulator") as envs, open(f"/proc/{envs.call('pid')[0]}/statm") as statm:
            limit = int(statm.read().split()[1]) * resource.getpagesize() + (150 << 20)
        with make("Client", env_kwargs={"ballast": ballast}, recycle_memory=limit) as envs:
            envs.reset()
            servers = envs.call("server_pid")
            step(envs)
            envs.reset()
            moved[bool(ballast)] = [not is_alive(pid) for pid in servers]
    assert moved == {False: [False, False], True: [True, True]}


@each_mode
def test_a_call_that_meets_a_fault_is_answered_and_the_next_step_truncates(make, mode):
    with make("Simulator", autoreset_mode=mode) as envs:
        envs.reset(seed=0)
        last = step(envs)[0]
        assert envs.call("die_if", envs.call("pid")[1]) == (1, 0)

        observations, rewards, _, truncated, infos = step(envs)
        final = infos["final_obs"] if mode == AutoresetMode.SAME_STEP else observations
        assert (rewards.tolist(), truncated.tolist()) == ([1, 0], [False, True])
        assert final[1].tolist() == last[1].tolist() and "SIGKILL" in infos["fault"][1]

        begin_next_episode(envs, truncated)
        observations, _, _, truncated, infos = step(envs)
        assert observations[1, 0] == 1 and not truncated.any() and "fault" not in infos


@each_mode
@each_packing
def test_a_replacement_keeps_its_normalisers_and_the_attributes_that_were_set(make, mode, packing):
    with make("normalised", autoreset_mode=mode, envs_per_worker=packing) as envs:
        envs.reset(seed=0)
        envs.set_attr("gain", [2.0, 3.0])
        for _ in range(3):
            ended = step(envs)[2]
        begin_next_episode(envs, ended)
        samples = envs.call("samples")[1]
        envs.set_attr("length", 7)
        step(envs)

        kill(envs.call("pid")[1])
        _, _, _, truncated, infos = step(envs)
        assert truncated.tolist() == [packing == 2, True]
        statistics = infos.get("final_info", infos)["episode"]
        assert (statistics["r"][1], statistics["l"][1]) == (3, 1)

        begin_next_episode(envs, truncated)
        assert envs.call("samples")[1] == samples and samples[0] > 5
        assert envs.get_attr("gain") == (2, 3) and envs.get_attr("length") == (7, 7)


@each_mode
@each_packing
def test_a_recycled_normalised_run_equals_a_local_one(make, mode, packing):
    local = gymnasium.vector.SyncVectorEnv([unruly.normalised] * 2, autoreset_mode=mode)
    with make("normalised", autoreset_mode=mode, envs_per_worker=packing, recycle_steps=3) as envs:
        runs = []
        for each in local, envs:
            run = [each.reset(seed=5)[0]]
            each.set_attr("length", [2, 3])
            first = each.call("pid")
            for _ in range(12):
                *results, _ = step(each)
                run += results
                if mode == AutoresetMode.DISABLED and results[2].any():
                    run.append(each.reset(options={"reset_mask": results[2]})[0])
            runs.append([part.tobytes() for part in run])
        assert runs[0] == runs[1]
        assert not set(first) & set(envs.call("pid"))


def test_a_wrapper_that_cannot_be_carried_is_named_once_that_matters(make, caplog):
    with make("with_curriculum") as envs:
        envs.reset()
        envs.reset()
        assert "Curriculum" not in caplog.text
        kill(envs.call("pid")[0])
        step(envs)
        step(envs)  # The new env is compared with the old at its first reset.
        wait_until(lambda: "not been given Curriculum.levels" in caplog.text)


@pytest.mark.parametrize(("name", "warns"), [("normalised", False), ("with_curriculum", True)])
def test_recycling_names_a_wrapper_only_if_it_cannot_be_carried(make, caplog, name, warns):
    with make(name, recycle_episodes=1) as envs:
        for _ in range(3):
            envs.reset()
            step(envs)
    assert ("not been given" in caplog.text) == warns


@pytest.mark.parametrize("nonsense", CHANNEL_NONSENSE)
def test_a_worker_that_writes_nonsense_to_its_channel_is_stopped_alone(farm, key, nonsense):
    with envfarm.Farmer([farm.address], key_file=key) as farmer:
        env, other = (farmer.acquire("Simulator", reset_timeout=20) for _ in range(2))
        other.reset()
        pid = env.call("pid")
        with pytest.raises(envfarm.EnvFault, match="makes no sense"):
            env.call("scribble", *CHANNEL_NONSENSE[nonsense])
        assert not is_alive(pid)
        assert other.step(0)[0][0] == 1


def test_a_worker_that_closes_its_channel_is_stopped(farm, key):
    with envfarm.Farmer([farm.address], key_file=key) as farmer:
        env = farmer.acquire("Simulator")
        pid = env.call("pid")
        with pytest.raises(envfarm.EnvFault, match="the call may have run"):
            env.call("hang_up")
        assert not is_alive(pid)


def test_unseeded_envs_share_no_random_stream(make):
    draws = []
    for packing in 1, 2:
        with make("Simulator", envs_per_worker=packing) as envs:
            envs.reset()
            draws += envs.call("draws")
            kill(envs.call("pid")[0])
            envs.reset()
            draws += envs.call("draws")
    for stream in zip(*draws, strict=True):
        assert len(set(stream)) == len(draws)


def test_an_envs_pools_and_daemons_end_when_it_is_released(farm, key):
    with envfarm.Farmer([farm.address], key_file=key) as farmer:
        env = farmer.acquire("Simulator")
        children = env.call("start_children")
        assert all(map(is_alive, children))
        env.close()
        wait_until(lambda: not any(map(is_alive, children)), 30)


def test_they_end_when_the_farm_is_killed_while_the_env_is_stuck(start_farm, key, tmp_path):
    farm = start_farm(SIMULATOR, *flags_for(key))
    with envfarm.make_vec("Simulator", farms=[farm.address], key_file=key) as envs:
        assert set(*envs.call("start_children")) < set(farm.descendants())
        envs.call_async("get_stuck", str(tmp_path / "stuck"))
        wait_until((tmp_path / "stuck").exists)
        farm.kill()
        wait_until(lambda: not farm.descendants())


def test_they_end_with_a_private_farm_whose_trainer_is_killed(tmp_path):
    script = f"""
import envfarm
from envs.unruly import Simulator
envs = envfarm.FarmVectorEnv([Simulator])
print(*envs.call("start_children")[0], flush=True)
envs.call("get_stuck", {str(tmp_path / "stuck")!r})
"""
    mark = str(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=TESTS,
        env={**os.environ, MARK: mark},
        stdout=subprocess.PIPE,
    ) as trainer:
        try:
            children = set(map(int, trainer.stdout.readline().split()))
            wait_until((tmp_path / "stuck").exists)
            assert len(children) == 3 and children < set(marked_processes(mark))
        finally:
            trainer.kill()
    wait_until(lambda: not marked_processes(mark))


def test_gpus_are_dealt_evenly_before_any_import_and_a_replacement_takes_the_free_one(start_farm):
    farm = start_farm(SIMULATOR, "--capacity=2", "--gpus=3,5")
    with envfarm.make_vec("Simulator", 2, farms=[farm.address]) as envs:
        for replace in True, False:
            seen = [each["environ"]["CUDA_VISIBLE_DEVICES"] for each in envs.call("at_import")]
            assert sorted(seen) == ["3", "5"]
            assert [place["gpu"] for place in envs.call("place")] == seen
            if replace:
                kill(envs.call("pid")[1])


@pytest.mark.parametrize("threads", [None, "3"])
def test_a_worker_has_the_operators_variables_and_limit(start_farm, monkeypatch, threads):
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    for name in names:
        monkeypatch.delenv(name, raising=False)
    flags = ["--worker-env=MUJOCO_GL=egl=yes"]
    flags += [f"--worker-env=OMP_NUM_THREADS={threads}"] if threads else []
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, limits[1]))
    try:
        farm = start_farm(SIMULATOR, *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    with envfarm.Farmer([farm.address]) as farmer:
        env = farmer.acquire("Simulator")
        environ = env.call("at_import")["environ"]
        assert environ["MUJOCO_GL"] == "egl=yes"
        assert [environ[name] for name in names] == [threads or "1"] * 3
        assert resource.prlimit(env.call("pid"), resource.RLIMIT_NOFILE)[0] == 500
        assert resource.prlimit(farm.pid, resource.RLIMIT_NOFILE)[0] > 500


@pytest.mark.parametrize(
    ("flags", "forked"),
    [
        ([SIMULATOR], True),
        ([SIMULATOR, "--start-method=exec"], False),
        (["--factory=Simulator=envs.threaded:Threaded"], False),
    ],
    ids=["by default", "exec on request", "exec for a thread"],
)
def test_workers_are_forked_unless_that_is_unsafe(start_farm, flags, forked):
    with envfarm.Farmer([start_farm(*flags).address]) as farmer:
        env = farmer.acquire("Simulator")
        assert (env.call("at_import")["pid"] != env.call("pid")) == forked
        if "threaded" in flags[0]:
            assert env.call("has_its_thread")
        env.reset()
        assert env.step(0)[0][0] == 1


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_daemon_that_an_import_starts_ends_with_the_farm(start_farm, end):
    farm = start_farm("--factory", "envs.daemonic:make")
    wait_until(lambda: len(farm.descendants()) == 2)
    getattr(farm, end)()
    wait_until(lambda: not farm.descendants())


def test_a_fault_supplies_the_length_that_statistics_under_a_frame_skip_have_counted():
    def make():
        recorded = gymnasium.wrappers.RecordEpisodeStatistics(replayed.Walk(100))
        return gymnasium.wrappers.MaxAndSkipObservation(recorded, skip=4)

    with envfarm.FarmVectorEnv([make]) as envs:
        envs.reset(seed=0)
        for _ in range(3):
            envs.step([1])
        assert envs.step([replayed.POISON])[4]["episode"]["l"].tolist() == [12]


def test_numbers_in_worker_env_reach_the_worker_as_typed(start_farm, tmp_path):
    config = tmp_path / "farm.json"
    config.write_text(
        '{"capacity": 2.0, /* 1.10 */ "worker_env": '
        '{"A": 1.10, "B": -1e3, "C": 3.0, "D": "x \\"2.50", "E": true, "F": 7,}}'
    )
    farm = start_farm("--env", "cartpole", "--config", config)
    [template] = farm.descendants()
    with open(f"/proc/{template}/environ") as file:
        variables = set(file.read().split("\0"))
    assert {"A=1.10", "B=-1e3", "C=3.0", 'D=x "2.50', "E=true", "F=7"} <= variables


@pytest.mark.parametrize("confined", [False, True])
def test_a_killed_workers_temporary_files_go_only_if_it_is_confined(start_farm, tmp_path, confined):
    flags = ["--confine", "--memory-limit", 0] if confined else []
    source = "shell=envs.shell:Shell"
    farm = start_farm("--factory", source, *flags, env={"TMPDIR": str(tmp_path)})
    with envfarm.Farmer([farm.address]) as farmer:
        env = farmer.acquire("shell")
        pid, left = env.call("run", "os.getpid(), tempfile.mkstemp()[1]")
        assert os.path.exists(left)
        os.kill(pid, signal.SIGKILL)
        if confined:
            wait_until(lambda: not os.path.exists(left))
        else:
            farm.stop()
            assert os.path.exists(left)
