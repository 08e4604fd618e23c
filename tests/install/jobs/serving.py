"""Starts an installed farm. It needs nothing but the standard library."""

import contextlib
import signal
import subprocess


@contextlib.contextmanager
def serving(program, *flags, **options):
    """Yield the address of a farm on loopback."""
    command = [program, "serve", "--listen", "127.0.0.1:0", "--log-level", "warning", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as farm:
        try:
            line = farm.stdout.readline()
            assert line.startswith("listening on "), f"{command} did not start"
            yield line.split()[2]
        finally:
            farm.send_signal(signal.SIGINT)
    assert farm.returncode == 0
