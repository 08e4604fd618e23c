"""--metrics, judged by Prometheus's own tools."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.parse

import dialogue
import pytest
import support
from dialogue import CRASH, probe, refused
from support import wait_until

ODD_NAME = 'a"b\\c{é}'

dial = dialogue.dial


def tool(name):
    unpacked = support.ROOT / "build/prometheus/usr/bin"
    path = shutil.which(name, path=f"{os.environ['PATH']}:{unpacked}")
    assert path, f"{name} is missing: run scripts/unpack-prometheus.sh build/prometheus"
    return path


def get(port, path, method="GET", **options):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as link:
        link.request(method, path, **options)
        reply = link.getresponse()
        return reply.status, reply.read().decode()


def listening_ports(pid):
    """Each socket's address, as /proc/net/tcp writes it, and its port."""
    inodes = set()
    for fd in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            inodes.add(os.readlink(fd))
    with open("/proc/net/tcp") as table:
        rows = [row.split() for row in table]
    ours = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in inodes]
    return {(host, int(port, 16)) for host, port in ours}


@pytest.fixture(scope="module")
def farm(start_module_farm):
    args = "--env", probe(), "--env", f"{ODD_NAME}=cartpole", "--capacity", 4, "--metrics", 0
    farm = start_module_farm(*args)
    farm.metrics = int(re.search(r"metrics are at http://127.0.0.1:(\d+)/", farm.log)[1])
    return farm


def test_metrics_are_off_by_default_and_a_bare_port_is_on_loopback(farm, start_farm):
    assert len(listening_ports(start_farm("--env", "cartpole").pid)) == 1
    assert listening_ports(farm.pid) == {("0100007F", farm.port), ("0100007F", farm.metrics)}


def test_promtool_accepts_them_and_holders_add_no_series(farm, dial):
    before = get(farm.metrics, "/metrics")[1]
    peer = dial(farm)
    peer.call("hello", {"version": 1, "name": b'secret"}\n\xff'})
    lease = peer.lease()
    for _ in range(3):
        peer.count_step(lease)
    with refused("fault"):
        peer.call("step", lease, [0, CRASH])

    status, page = get(farm.metrics, "/metrics")
    checked = subprocess.run(
        [tool("promtool"), "check", "metrics"],
        input=page,
        text=True,
        capture_output=True,
        check=False,
    )
    assert (status, checked.returncode, checked.stderr) == (200, 0, "")
    samples = dict(line.rsplit(" ", 1) for line in page.splitlines())
    assert list(samples) == [line.rsplit(" ", 1)[0] for line in before.splitlines()]
    assert samples['envfarm_steps_total{env="probe"}'] == "3"
    assert samples['envfarm_faults_total{env="probe"}'] == "1"
    assert float(samples['envfarm_step_seconds{env="probe",quantile="0.99"}']) > 0


def test_prometheus_scrapes_a_farm(farm, dial, tmp_path):
    peer = dial(farm).hello()
    peer.call("step", peer.lease(ODD_NAME), 1)
    job = {"job_name": "farm", "static_configs": [{"targets": [f"127.0.0.1:{farm.metrics}"]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    server = subprocess.Popen(
        [tool("prometheus"), *flags, "--web.listen-address=127.0.0.1:0"], cwd=tmp_path
    )

    def ask():
        query = urllib.parse.quote('envfarm_steps_total{env!="probe"}')
        status, body = get(port, f"/api/v1/query?query={query}")
        return status == 200 and json.loads(body)["data"]["result"]

    try:
        [(_, port)] = wait_until(lambda: listening_ports(server.pid), 60)
        [series] = wait_until(ask, 60)
    finally:
        server.kill()
        server.wait()
    assert (series["metric"]["env"], series["value"][1]) == (ODD_NAME, "1")


def test_only_small_reads_of_two_paths_are_served(farm):
    assert get(farm.metrics, "/healthz") == (200, "serving\n")
    assert get(farm.metrics, "/metrics", "HEAD") == (200, "")
    assert get(farm.metrics, "/")[0] == 404
    assert get(farm.metrics, "/metrics", "DELETE")[0] in (405, 501)
    assert get(farm.metrics, "/metrics", body=b"x")[0] == 413
    assert get(farm.metrics, "/metrics", headers={"Padding": "x" * 9000})[0] in (400, 413)


def test_a_draining_farm_says_so(farm, dial):
    peer = dial(farm).hello()
    peer.call("drain", True)
    try:
        assert peer.call("status")["state"] == "draining"
        assert get(farm.metrics, "/healthz") == (200, "draining\n")
        assert "\nenvfarm_draining 1\n" in get(farm.metrics, "/metrics")[1]
    finally:
        peer.call("drain", False)


def test_idle_connections_cannot_crowd_out_a_scrape(farm):
    with contextlib.ExitStack() as cleanup:
        idle = []
        for _ in range(40):
            idle.append(
                cleanup.enter_context(socket.create_connection(("127.0.0.1", farm.metrics)))
            )
            idle[-1].sendall(b"GET /metr")
            assert get(farm.metrics, "/healthz")[0] == 200
        wait_until(lambda: sum(map(dialogue.is_closed, idle)) >= 8, 5)
        assert not dialogue.is_closed(idle[-1])


def test_a_bad_or_taken_address_stops_the_farm_with_the_cause(farm):
    for address, cause in (farm.metrics, "already in use"), ("localhost", "or HOST:PORT"):
        args = "--env=cartpole", "--listen=127.0.0.1:0", f"--metrics={address}"
        ended = dialogue.run_farm("serve", *args)
        assert ended.returncode
        assert re.search(f"--metrics.*{cause}", ended.stderr)
