"""Other kernels, OpenSSL set-ups and schedulers, and what libraries do behind an env's back."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import pytest
from dialogue import make_key
from envs import replayed
from gymnasium.vector import SyncVectorEnv
from oracles import assert_same
from support import built_plugin, built_program, is_alive, wait_until

import envfarm

pytestmark = pytest.mark.slow

CLOSE_RANGE = "436"  # The call has this number on every architecture.
NO_ALGORITHMS = """\
openssl_conf = settings
[settings]
providers = providers
[providers]
null = null
[null]
activate = 1
"""


def run(*command, **variables):
    """Everything that the command prints."""
    outputs = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(
        command, env=os.environ | variables, text=True, timeout=60, **outputs
    ).stdout


def train(script, **pretences):
    return run(sys.executable, "-c", script, LD_PRELOAD=built_plugin("pretend_kernel"), **pretences)


ARENA = """
import gymnasium as gym, numpy as np, envfarm

class Screen(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 255, (1 << 20,), np.uint8)

    def reset(self, seed=None, options=None):
        return np.zeros(1 << 20, np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}

    def maps(self):
        return open("/proc/self/maps").read()

with envfarm.FarmVectorEnv([Screen]) as envs:
    envs.reset()
    for _ in range(5):
        envs.step([0])
    print("arena:", envs.call("maps")[0].count("envfarm-arena"))
    print("mailbox:", "envfarm-progress" in open("/proc/self/maps").read())
"""


def test_memory_is_shared_where_the_kernel_seals_it_against_execution():
    assert train(ARENA, PRETEND_NOEXEC="1") == "arena: 2\nmailbox: True\n"


HIGH_DESCRIPTOR = """
import os, resource, select, envfarm
reader, writer = os.pipe()
os.dup2(writer, 900)
os.close(writer)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
with envfarm.make_vec("cartpole", 1) as envs:
    envs.reset()
    os.close(900)
    print("closed:", select.select([reader], [], [], 10)[0] == [reader])
"""


def test_without_close_range_a_farm_closes_what_is_open_and_not_what_the_limit_allows():
    assert train(HIGH_DESCRIPTOR, PRETEND_WITHOUT=CLOSE_RANGE) == "closed: True\n"


def test_a_kernel_that_does_not_name_peers_is_named_once():
    script = "import envfarm; envfarm.make_vec('cartpole', 1, acquire_timeout=2)"
    assert train(script, PRETEND_NO_PEERS="1").count("as in gVisor before November 2025") == 1


def test_a_kernel_without_subreapers_is_named(start_farm):
    variables = {"LD_PRELOAD": built_plugin("pretend_kernel"), "PRETEND_NO_REAPER": "1"}
    farm = start_farm("--env", "cartpole", env=variables)
    with (
        envfarm.Farmer([farm.address]) as farmer,
        pytest.raises(envfarm.FarmError, match="PR_SET_CHILD_SUBREAPER.*Invalid argument"),
    ):
        farmer.acquire("cartpole")


def test_an_openssl_that_cannot_do_tls_is_named_by_a_farm_and_by_a_farmer(start_farm, tmp_path):
    key, config = make_key(tmp_path / "key"), tmp_path / "openssl.cnf"
    config.write_text(NO_ALGORITHMS)
    (tmp_path / "list.json").write_text(
        f'["{start_farm("--env", "cartpole", "--key-file", key).address}"]'
    )
    serve = built_program("farm"), "serve", "--env", "cartpole", "--listen", "127.0.0.1:0"
    check = built_program("farmer"), "check", "--list", tmp_path / "list.json"
    for command in serve, check:
        output = run(*command, "--key-file", key, OPENSSL_CONF=str(config))
        assert "OpenSSL cannot set up TLS 1.3" in output
        assert "listening on" not in output and "firewall" not in output


def test_gpus_that_the_scheduler_has_not_granted_are_warned_of(start_farm):
    farm = start_farm(
        "--env", "cartpole", "--gpus", "1,2,3", env={"CUDA_VISIBLE_DEVICES": "12,2,3"}
    )
    wait_until(lambda: "GPU 1 is not in this farm's CUDA_VISIBLE_DEVICES" in farm.log)
    assert farm.log.count("--gpus: ") == 1


def test_a_forked_worker_removes_the_temporary_folder_of_multiprocessing(start_farm):
    farm = start_farm("--factory", "tidy=envs.temporary:make")
    with envfarm.make_vec("tidy", 1, farms=[farm.address]) as envs:
        [folder] = envs.get_attr("folder")
        assert os.path.isdir(folder)
    wait_until(lambda: not os.path.exists(folder))


def test_a_checked_env_is_replayed_from_a_checkpoint_after_its_first_step():
    def checked():
        return gym.wrappers.PassiveEnvChecker(replayed.SavingWalk(100))

    envs = envfarm.FarmVectorEnv([checked], on_fault="replay", checkpoint_steps=1)
    with envs, closing(SyncVectorEnv([checked])) as oracle:
        assert_same(envs.reset(seed=0), oracle.reset(seed=0))
        for _ in range(3):
            assert_same(envs.step([1]), oracle.step([1]))
            [pid] = envs.call("pid")
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: not is_alive(pid))
        assert envs.fault_counts["fallbacks"] == 0


def test_a_maze_that_the_constructor_draws_is_warned_of(caplog):
    def maze():
        return gym.make("FrozenLake-v1", map_name=None, max_episode_steps=2)

    with envfarm.FarmVectorEnv([maze], recycle_episodes=1) as envs:
        envs.reset(seed=0)
        for _ in range(7):
            envs.step([0])
    assert "FrozenLakeEnv.desc" in caplog.text
