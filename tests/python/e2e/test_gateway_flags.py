"""What `python -m envfarm.openenv` refuses before it imports OpenEnv."""

import socket
import subprocess
import sys

import pytest
import support


def complaint(*flags, via=(), cwd=None):
    command = [*via, sys.executable, "-m", "envfarm.openenv", "env", *flags]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=60)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "8000"], "is not HOST:PORT"),
        (["--idle-timeout", "nan"], "is not a number of seconds"),
        (["--step-timeout", "100"], "is over --reply-timeout"),
        (["--token-file", "short"], "at least 16"),
        (["--token-file", "short", "--insecure"], "not allowed with"),
        (["--tls-cert", "short"], "are not a certificate"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flags, message):
    (tmp_path / "short").write_text("secret\n")
    assert message in complaint(*flags, cwd=tmp_path)


def test_it_does_not_listen_beyond_loopback_unasked():
    assert "--token-file, or --insecure" in complaint("--listen", "0.0.0.0:0", via=support.ISOLATED)


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "{}:{}".format(*taken.getsockname())
        assert f"cannot listen on {address}" in complaint("--listen", address)
