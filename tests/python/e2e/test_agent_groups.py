"""Groups of rollouts from clones of a plain object, with confinement and without."""

import asyncio
import os
import random
import signal
import subprocess
import sys

import pytest
from support import ROOT, is_alive, wait_until
from waiting import eventually

import envfarm
from envfarm import aio

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("flags", [[], ["--confine"]])
def test_each_rollout_of_the_example_earns_what_its_plan_would_alone(flags):
    command = [sys.executable, ROOT / "examples/tool_groups.py", "--tasks=6", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    earned_by_plan = [1.0, 0.0, 1.0, 1.0, 0.0]
    assert sorted(line.partition(", advantages")[0] for line in done.stdout.splitlines()) == [
        f"Task {task}: rewards {random.Random(task).choices(earned_by_plan, k=4)}"
        for task in range(6)
    ]


def test_a_crowd_shares_one_session_and_each_env_still_ends_alone():
    class Starter:
        def reset(self):
            return os.getpid(), os.getppid()

        def step(self):
            return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

    with envfarm.Farmer.local(64 * os.cpu_count() + 1) as farmer:
        envs = [farmer.acquire(Starter) for _ in range(2)]
        envs[0].reset()
        envs += envs[0].clone(2)
        workers, guardians = zip(*(env.reset() for env in envs), strict=True)
        (session,) = set(map(os.getsid, workers))
        assert session != os.getsid(0)
        started = [env.step() for env in envs]
        os.kill(guardians[0], signal.SIGKILL)
        envs[2].close()
        wait_until(lambda: not any(map(is_alive, [*workers[::2], *started[::2]])))
        assert [env.reset()[0] for env in envs[1::2]] == list(workers[1::2])
        assert all(map(is_alive, started[1::2]))
    wait_until(lambda: not any(map(is_alive, workers + tuple(started))))


def test_a_confined_envs_clones_are_confined_and_have_its_files_in_their_own_folders(tmp_path):
    class Notes:
        def reset(self):
            self.step("")

        def step(self, text, path="notes"):
            with open(path, "a+") as notes:
                notes.write(text)
                notes.seek(0)
                return notes.read()

        def folder(self):
            return os.getcwd()

    async def main():
        async with aio.Farmer.local(5, confine=True) as farmer:
            parent = await farmer.acquire(Notes, snapshots=True)
            await parent.reset()
            await parent.step("a")
            envs = [parent, *await parent.clone(2)]
            assert [await env.step(str(n)) for n, env in enumerate(envs)] == ["a0", "a1", "a2"]
            folders = [await env.call("folder") for env in envs]
            for path in tmp_path / "outside", f"{folders[0]}/notes", f"{folders[2]}/notes":
                with pytest.raises(PermissionError):
                    await envs[1].step("x", str(path))
            with pytest.raises(envfarm.UsageError, match="other results"):
                await parent.clone(1)  # A result has named its folder, which no clone can repeat.
            await parent.close()
            await eventually(lambda: not os.path.exists(folders[0]))
            assert await envs[2].step("b") == "a2b"

    asyncio.run(main())
