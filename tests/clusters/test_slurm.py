"""deploy/slurm/train.sbatch, as it is, on a real Slurm."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hosts import wait_until
from network import ROOT, output
from slurm import NODES, Job, Slurm

SCRIPT = ROOT / "deploy/slurm/train.sbatch"
STEERED = ["python", Path(__file__).with_name("steered_trainer.py")]


@pytest.fixture(scope="module")
def slurm(network, tmp_path_factory):
    return Slurm(network, tmp_path_factory.mktemp("slurm"))


@pytest.fixture
def shared(slurm, tmp_path):
    """The folder to submit from. The job must leave nothing there, nor on any node."""
    yield tmp_path
    output("scancel", "--user=root")  # After a failure.
    wait_until(lambda: not slurm.leftovers(), lambda: f"these are left: {slurm.leftovers()}")
    assert not list(tmp_path.glob("envfarm-*"))


def progress(folder, condition=lambda progress: True):
    """Wait for a report from the steered trainer that meets the condition."""
    file = folder / "progress.json"
    wait_until(
        lambda: file.exists() and condition(json.loads(file.read_text())),
        lambda: f"the trainer is at {file.exists() and file.read_text()}",
    )
    return json.loads(file.read_text())


def addresses(farms):
    return [farm.partition(":")[0] for farm in farms]


def farmer(job, *arguments, keyed=True):
    """Run `farmer` as on a login node."""
    folder = job.log.with_name(f"envfarm-{job.id}")
    key = [f"--key-file={folder}/farm.key"] if keyed else []
    command = ["farmer", *arguments, f"--list={folder}/farms/", *key]
    return subprocess.run(command, capture_output=True, text=True)


def farms_once_all_serve(job):
    def serving():
        report = json.loads(farmer(job, "status", "--json").stdout)
        return [farm for farm in report["farms"] if not farm["error"]]

    wait_until(lambda: len(serving()) == len(NODES), lambda: f"these serve: {serving()}")
    return serving()


def busiest_other_node(slurm, farms):
    """Not the first, where the trainer runs."""
    counts = Counter(addresses(farms))
    return max(list(slurm.nodes.values())[1:], key=lambda node: counts[node.address])


def test_the_example_trains_on_all_but_one_nodes_worth_of_slots(shared):
    job = Job(shared, SCRIPT, "python", ROOT / "deploy/train.py", "--steps=100")
    assert job.wait() == ("COMPLETED", "0:0")
    assert re.search(r"^2400 steps, [1-9]\d* episodes, 0 faults$", job.log.read_text(), re.M)


def test_each_node_has_a_keyed_farm_of_its_allocation_and_the_run_outlives_one(slurm, shared):
    job = Job(shared, "--cpus-per-task=3", SCRIPT, *STEERED)
    before = progress(shared)
    farms = farms_once_all_serve(job)
    assert sorted(addresses(farm["farm"] for farm in farms)) == sorted(
        node.address for node in slurm.nodes.values()
    )
    assert [farm["capacity"] for farm in farms] == [3, 3, 3, 3]
    assert "needs a key" in farmer(job, "status", keyed=False).stdout

    victim = busiest_other_node(slurm, before["farms"])
    output("scancel", job.farm_step(victim))
    after = progress(shared, lambda now: victim.address not in addresses(now["farms"]))
    after = progress(shared, lambda now: now["steps"] > after["steps"] + 100)
    assert after["faults"] >= addresses(before["farms"]).count(victim.address) > 0
    assert list(Counter(after["farms"]).values()) == [3, 3, 3]
    wait_until(lambda: list(victim.residents().values()) == ["slurmd"], victim.residents)

    (shared / "stop").touch()
    assert job.wait() == ("COMPLETED", "0:0")


def test_a_farm_that_is_drained_first_costs_no_episode(slurm, shared):
    job = Job(shared, "--cpus-per-task=2", SCRIPT, *STEERED)
    victim = busiest_other_node(slurm, progress(shared)["farms"])
    assert (
        farmer(
            job, "drain", next(name for name, node in slurm.nodes.items() if node is victim)
        ).returncode
        == 0
    )
    progress(shared, lambda now: victim.address not in addresses(now["farms"]))
    output("scancel", job.farm_step(victim))
    wait_until(lambda: list(victim.residents().values()) == ["slurmd"], victim.residents)

    steps = progress(shared)["steps"]
    assert progress(shared, lambda now: now["steps"] > steps + 100)["faults"] == 0
    (shared / "stop").touch()
    assert job.wait() == ("COMPLETED", "0:0")


def test_the_job_has_the_status_of_a_trainer_that_fails_before_any_farm_is_up(shared):
    job = Job(shared, SCRIPT, "sh", "-c", 'echo "$0"; exit 7', "two $words")
    assert job.wait() == ("FAILED", "7:0")
    assert "two $words" in job.log.read_text().splitlines()


def test_a_cancelled_job_cleans_up(shared):
    job = Job(shared, "--nodes=2", "--cpus-per-task=2", SCRIPT, *STEERED)
    progress(shared)
    assert (shared / f"envfarm-{job.id}").stat().st_mode & 0o777 == 0o700
    output("scancel", job.id)
    assert job.wait()[0] == "CANCELLED"


def test_a_cancelled_job_waits_for_its_trainer_to_save(slurm, shared):
    trainer = """
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("training", flush=True)
signal.sigwait([signal.SIGTERM])
print("saving", flush=True)
while not os.path.exists("stop"):
    time.sleep(0.02)
print("saved with the key in place:", os.path.exists(os.environ["ENVFARM_KEY_FILE"]))
raise SystemExit(5)
"""
    job = Job(shared, "--nodes=1", SCRIPT, "python", "-c", trainer)
    job.wait_for_log("training")
    job.wait_for_log("listening on")
    output("scancel", job.id)
    job.wait_for_log("saving")
    wait_until(lambda: "farm" not in slurm.leftovers(), slurm.leftovers)
    (shared / "stop").touch()
    assert job.wait() == ("CANCELLED", "5:0")
    assert "saved with the key in place: True" in job.log.read_text()


def test_a_job_without_a_trainer_says_so(shared):
    job = Job(shared, SCRIPT)
    assert job.wait() == ("FAILED", "2:0")
    assert "Name the trainer" in job.log.read_text()
