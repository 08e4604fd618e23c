import os
from pathlib import Path

import pytest
from lab import Lab, install_shared_software
from network import Network, install_commands


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    if b"isolated.py" not in Path("/proc/1/cmdline").read_bytes():
        pytest.exit("These tests change mounts and links: use the targets of the Makefile.", 2)
    return Network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="session", autouse=True)
def commands(network, tmp_path_factory):
    """The folder that has farm, farmer and python. It is on PATH."""
    folder = tmp_path_factory.mktemp("envfarm") / "bin"
    install_commands(folder)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
    return folder


@pytest.fixture(scope="session")
def shared_software(network):
    install_shared_software()


@pytest.fixture
def lab(network, shared_software, tmp_path):
    lab = Lab(network, tmp_path)
    yield lab
    lab.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of each log with a failure."""
    report = yield
    if report.failed and "tmp_path" in item.funcargs:
        for log in sorted(item.funcargs["tmp_path"].glob("*.log")):
            report.sections.append((log.name, "\n".join(log.read_text().splitlines()[-30:])))
    return report
