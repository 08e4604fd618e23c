"""deploy/kubernetes: judged by a real API server, and then run without a kubelet."""

import copy
import json
import re
import shlex
import shutil

import pytest
from container import step_until_it_ends
from hosts import wait_until
from kubernetes import ApiServer, Pod
from network import ROOT, output

import envfarm

MANIFESTS = ROOT / "deploy/kubernetes"


@pytest.fixture(scope="module")
def server(network, tmp_path_factory):
    server = ApiServer(network.add("control"), tmp_path_factory.mktemp("control"))
    yield server
    server.close()


@pytest.fixture(scope="module")
def key(server, tmp_path_factory):
    """The key in the Secret, which is made as the manual says."""
    folder = tmp_path_factory.mktemp("key")
    manual = (ROOT / "docs/clusters.md").read_text()
    (arguments,) = re.findall(r"^kubectl (create secret .*)$", manual, re.M)
    output("farm", "keygen", folder / "lab.key")
    assert server.kubectl(*shlex.split(arguments), cwd=folder).returncode == 0
    return folder / "lab.key"


@pytest.fixture(scope="module")
def objects(server):
    """By kind, with the server's defaults filled in."""
    verdict = server.dry_run(MANIFESTS)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    return {item["kind"]: item for item in json.loads(verdict.stdout)["items"]}


@pytest.fixture
def start_pod(network, server, key, commands, tmp_path):
    return lambda name, spec: Pod(spec, network.add(name), server, commands, tmp_path)


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def test_the_service_and_the_budget_select_the_farms_alone(objects):
    service, budget = objects["Service"]["spec"], objects["PodDisruptionBudget"]["spec"]
    assert service["clusterIP"] == "None"
    for selector in service["selector"], budget["selector"]["matchLabels"]:
        selected = [
            kind
            for kind in ("Deployment", "Job")
            if selector.items() <= objects[kind]["spec"]["template"]["metadata"]["labels"].items()
        ]
        assert selected == ["Deployment"]


def test_a_farm_has_time_to_drain_and_close_its_envs(objects):
    spec = pod_spec(objects["Deployment"])
    flags = dict(word.split("=", 1) for word in spec["containers"][0]["args"][1:])
    needed = sum(int(flags[name].removesuffix("s")) for name in ("--grace", "--close-timeout"))
    assert needed < spec["terminationGracePeriodSeconds"]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("farms.yaml", "livenessProbe", "livelinessProbe", "unknown field"),
        ("farms.yaml", "{name: tmp, mountPath", "{name: temp, mountPath", 'Not found: "temp"'),
        ("trainer.yaml", "runAsNonRoot: true", "runAsNonRoot: false", "violate PodSecurity"),
    ],
)
def test_the_server_rejects_a_broken_copy(server, tmp_path, file, right, wrong, complaint):
    broken = shutil.copytree(MANIFESTS, tmp_path / "broken")
    (broken / file).write_text((broken / file).read_text().replace(right, wrong))
    verdict = server.dry_run(broken)
    assert verdict.returncode != 0
    assert complaint in verdict.stderr


def test_the_secret_needs_its_copy(objects, start_pod):
    spec = copy.deepcopy(pod_spec(objects["Deployment"]))
    del spec["initContainers"]
    spec["containers"][0]["volumeMounts"][0]["name"] = "secret"
    pod = start_pod("uncopied", spec)
    assert pod.main.wait() != 0
    assert "others can read or write the key file" in pod.main.log.read_text()


def test_the_job_trains_and_a_deleted_pod_costs_no_episode(objects, start_pod, network, key):
    def publish(pods):
        network.publish(objects["Service"]["metadata"]["name"], [p.machine.address for p in pods])

    job, deployment = objects["Job"], objects["Deployment"]
    trainer = start_pod("trainer", pod_spec(job))  # Before the name has any address.
    replicas = range(deployment["spec"]["replicas"])
    pods = [start_pod(f"farm{number}", pod_spec(deployment)) for number in replicas]
    for pod in pods:
        wait_until(lambda pod=pod: pod.probe("startup"), pod.main.log.read_text)
        assert pod.probe("readiness") == pod.probe("liveness") == "serving"
    publish(pods)
    assert trainer.main.wait() == 0
    assert re.search(
        r"^12000 steps, [1-9]\d* episodes, 0 faults$", trainer.main.log.read_text(), re.M
    )

    farms = {item["name"]: item["value"] for item in trainer.container["env"]}["ENVFARM_LIST"]
    with envfarm.make_vec("CartPole-v1", 12, farms=farms, key_file=key) as envs:
        envs.reset(seed=0)
        deleted = next(pod for pod in pods if envs.farms[0].startswith(f"{pod.machine.address}:"))
        pods.remove(deleted)
        publish(pods)
        deleted.main.terminate()
        deleted.main.wait_for_log("draining")
        assert deleted.probe("readiness") == deleted.probe("liveness") == "draining"
        step_until_it_ends(envs, deleted.main)
        envs.step(envs.action_space.sample())
        assert envs.fault_counts["faults"] == 0 < envs.fault_counts["moves"]

    for pod in pods:
        pod.main.terminate()
    assert [pod.main.wait() for pod in [deleted, *pods]] == [0] * len(replicas)
