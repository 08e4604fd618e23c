"""The tests that need OpenEnv or TRL. Nothing here may reach beyond loopback."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
import support
from servers import Server

os.environ.update(
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    OTEL_SDK_DISABLED="true",
    TRL_EXPERIMENTAL_SILENCE="1",
    no_proxy="*",
)
os.environ.pop("ENVFARM_LIST", None)
os.environ.pop("ENVFARM_KEY_FILE", None)
sys.modules["gradio"] = None  # It would be most of the time that importing OpenEnv takes.

HERE = Path(__file__).resolve().parent


class Starter:
    """Starts processes in this folder, and stops them in the reverse order."""

    def __init__(self, cleanup, tmp_path_factory):
        self._cleanup = cleanup
        self._folders = tmp_path_factory

    def farm(self, *args):
        farm = support.Farm(args, self._folders.mktemp("farm") / "log", cwd=HERE)
        self._cleanup.callback(farm.close)
        farm.wait_until_listening()
        return farm

    def server(self, *args):
        server = Server(args, self._folders.mktemp("server") / "log", cwd=HERE)
        self._cleanup.callback(server.close)
        server.wait_until_listening()
        return server

    def gateway(self, name, farms, *args):
        listed = self._folders.mktemp("list") / "farms.json"
        listed.write_text(json.dumps([farm.address for farm in farms]))
        flags = "--list", listed, "--listen", "127.0.0.1:0"
        return self.server("-m", "envfarm.openenv", name, *flags, *args)


@pytest.fixture
def start(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Starter(cleanup, tmp_path_factory)


@pytest.fixture(scope="module")
def start_for_module(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Starter(cleanup, tmp_path_factory)
