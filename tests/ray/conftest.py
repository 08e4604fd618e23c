import os
import secrets
import tempfile
from pathlib import Path

import pytest
import ray
from cluster import CPUS, Cluster, free_cpus, our_processes, wait_until


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    tmp_path_factory.getbasetemp()  # Chosen now, tmp_path is where both nodes can see it.
    os.environ.pop("ENVFARM_KEY_FILE", None)
    # Ray's workers would give way to all other work on the machine.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_worker_niceness="0")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    # Pytest's own folders are too deep for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder))
        tempfile.tempdir = str(cluster.trainer_files)
        yield cluster
        tempfile.tempdir = None
        cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    """Both nodes, idle. Each test must leave no process, reservation or file behind."""
    shared_cluster.start_far_node()
    wait_until(lambda: free_cpus() == CPUS)
    yield shared_cluster
    wait_until(lambda: not our_processes())
    wait_until(lambda: free_cpus() == ray.cluster_resources()["CPU"])
    assert not list(shared_cluster.trainer_files.glob("envfarm-*"))
