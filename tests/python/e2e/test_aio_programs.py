"""envfarm.aio in whole programs: a notebook, scripts that end badly, and the manual's example."""

import re
import signal
import subprocess
import sys
import textwrap
import uuid

import pytest
from jupyter_client.manager import KernelManager
from support import MARK, ROOT, TESTS, marked_processes, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def mark(monkeypatch):
    """Programs that the test starts must leave no process behind."""
    monkeypatch.setenv(MARK, value := uuid.uuid4().hex)
    yield value
    wait_until(lambda: not marked_processes(value), what="the program's processes to end")


class Notebook:
    def __init__(self, client):
        self.client = client

    def start(self, cell):
        self.client.execute(textwrap.dedent(cell), stop_on_error=False)

    def output(self):
        """The next line that the cell prints, which may come in pieces, or its exception."""
        text = ""
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            content = message["content"]
            if message["msg_type"] == "error":
                return f"{content['ename']}: {content['evalue']}"
            if message["msg_type"] == "stream":
                text += content["text"]
            if text.strip() and text.endswith("\n"):
                return text.strip()

    def run(self, cell):
        self.start(cell)
        return self.output()


def test_a_notebook_keeps_its_envs_from_cell_to_cell_and_through_an_interrupt(
    mark, tmp_path, monkeypatch
):
    for variable in "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
        monkeypatch.setenv(variable, str(tmp_path))
    kernel = KernelManager(ip="127.0.0.1")
    kernel.start_kernel(cwd=TESTS)
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        notebook, gate = Notebook(client), tmp_path / "gate"
        first = f"""
            import asyncio, envfarm
            from envs.scripted import GO, WAIT, Puppet

            class OfTheNotebook(Puppet):
                pass

            farmer = envfarm.aio.Farmer.local(2)
            env = await farmer.acquire(OfTheNotebook, env_kwargs={{"gate": "{gate}"}})
            print((await env.reset())[0])
        """
        assert notebook.run(first) == "[0.]"
        second = """
            asyncio.get_running_loop().call_soon(lambda: print("sent", flush=True))
            await env.step(WAIT)
        """
        assert notebook.run(second) == "sent"
        kernel.interrupt_kernel()
        assert re.match("CancelledError|KeyboardInterrupt", notebook.output())
        gate.touch()
        third = "print((await env.result())[0], (await env.step(GO))[0])"
        assert notebook.run(third) == "[1.] [2.]"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()


def test_the_manuals_first_example_runs(mark):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/asyncio.md").read_text(), re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-X", "dev", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(",") == 99


HANGING = """
import asyncio
from envfarm import aio
from envs.scripted import HANG, Puppet

async def main():
    global farmer
    farmer = aio.Farmer.local(1)
    env = await farmer.acquire(Puppet, step_timeout=600)
    await env.reset()
    calls = asyncio.gather(env.step(HANG), farmer.acquire(Puppet))
    await asyncio.sleep(0)
    print("hanging", flush=True)
    await calls

asyncio.run(main())
"""


def test_ctrl_c_ends_a_program_whose_farmer_is_open_and_whose_step_hangs(mark):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HANGING], cwd=TESTS, **pipes) as program:
        assert program.stdout.readline() == "hanging\n"
        program.send_signal(signal.SIGINT)
        assert program.stderr.read().endswith("KeyboardInterrupt\n")
    assert program.returncode == -signal.SIGINT
