"""The programs in examples/, and the demo."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid

import gymnasium
import numpy as np
import pytest
from support import BUILD, MARK, ROOT, built_path, built_plugin, marked_processes, wait_until


def run_example(name, farms, *args):
    listed = json.dumps([farm.address for farm in farms])
    command = [built_path(f"examples/{name}"), listed, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture
def demo(tmp_path):
    """The running demo. It must leave no process and no file behind."""
    mark = uuid.uuid4().hex
    with subprocess.Popen(
        [ROOT / "examples/demo.sh"],
        env={**os.environ, "BUILD": str(BUILD), "TMPDIR": str(tmp_path), MARK: mark},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        yield process
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not marked_processes(mark), what="the demo's processes to end")
    assert not list(tmp_path.iterdir())


def test_the_demo_learns_cartpole_takes_on_a_third_farm_and_loses_nothing_with_the_first(demo):
    out, _ = demo.communicate(timeout=120)
    assert demo.returncode == 0, out
    progress = re.findall(r"return +([\d.]+) \|.*\|(.*)", out)
    assert float(progress[0][0]) < 150
    assert float(progress[-1][0]) >= 475
    assert [progress[line][1].count(" on ") for line in (0, 6, -1)] == [2, 3, 2]
    assert "episodes replayed, 0 cut short" in progress[7][1]
    assert "Nothing was lost" in out


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_an_interrupted_demo_cleans_up(demo, send, number):
    assert any(line.startswith("generation") for line in demo.stdout)
    send(demo.pid, number)
    assert demo.wait(20) == 128 + number


def test_the_trainer_fails_on_an_env_that_it_cannot_solve(start_farm, tmp_path):
    (tmp_path / "short.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1', max_episode_steps=5)\n"
    )
    farm = start_farm("--factory", "cartpole=short:make", "--capacity", 32, cwd=tmp_path)
    result = run_example("train_cartpole", [farm])
    assert result.returncode == 1
    assert "not solved" in result.stdout


def test_a_c_program_gets_gymnasiums_results_from_half_cheetah_on_two_farms(start_farm):
    count, steps = 4, 1010  # Past the end of an episode.
    farms = [start_farm("--env", "HalfCheetah-v5", "--capacity", 2) for _ in range(2)]
    result = run_example("record_steps", farms, "HalfCheetah-v5", count, steps)
    assert result.returncode == 0, result.stderr
    rows = [line.split(",") for line in result.stdout.splitlines()]
    assert {row[2] for row in rows} == {farm.address for farm in farms}
    record = np.array([[float(cell) for cell in row[3:]] for row in rows]).reshape(steps, count, -1)
    assert record[:, :, 2].sum() == count

    envs = gymnasium.make_vec("HalfCheetah-v5", count, vectorization_mode="sync")
    envs.reset(seed=0)
    for step in record:
        actions = step[:, 3:9].astype(np.float32)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        expected = np.column_stack([rewards, terminated, truncated, actions, observations])
        np.testing.assert_array_equal(step, expected)
    envs.close()


def test_the_program_in_the_manual_plays_an_episode(start_farm, tmp_path):
    source = re.findall(r"```c\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL)[0]
    (tmp_path / "trainer.c").write_text(source)
    (tmp_path / "farmlist.json").write_text(json.dumps([start_farm("--env", "cartpole").address]))
    link = [f"-L{BUILD}/lib", "-lfarmer", f"-Wl,-rpath,{BUILD}/lib"]
    compile_line = ["cc", "-Wall", "-Werror", "trainer.c", f"-I{ROOT}/include", *link]
    subprocess.run(compile_line, cwd=tmp_path, check=True)
    out = subprocess.check_output(["./a.out"], cwd=tmp_path, text=True, timeout=30)
    assert float(out.removeprefix("return ")) > 100


def test_the_event_loop_learns_with_no_server():
    out = subprocess.check_output([built_path("examples/event_loop")], text=True, timeout=60)
    returns = [float(each) for each in re.findall(r"a return of (\d+)", out)]
    assert returns[0] < 100 and returns[-1] >= 475


def test_a_c_trainer_reads_values_makes_calls_and_queues_for_slots(tmp_path):
    folder, program = ROOT / "tests/c/programs", tmp_path / "every_call"
    link = [f"-L{BUILD}/lib", "-lfarmer", f"-Wl,-rpath,{BUILD}/lib", "-o", program]
    subprocess.run(["cc", "every_call.c", f"-I{ROOT}/include", *link], cwd=folder, check=True)
    command = [program, sys.executable, built_plugin("masked")]
    out = subprocess.check_output(command, cwd=folder, text=True, timeout=100)
    assert out == "all as expected\n"
