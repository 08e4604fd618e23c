"""two_openssls.py MODULE...: imports these in turn, with their symbols open to all that follow.

Then it uses both Python's OpenSSL and envfarm's, and prints the libssl files that are loaded.
"""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from serving import serving

sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
ssl, envfarm = modules["ssl"], modules["envfarm"]


def begin_a_python_handshake():
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="farm")
    try:
        client.do_handshake()
    except ssl.SSLWantReadError:
        assert b"farm" in sent.read()
    else:
        raise AssertionError("a handshake with nobody succeeded")


farm = Path(sys.executable).with_name("farm")
Path("lab.key").unlink(missing_ok=True)
subprocess.run([farm, "keygen", "lab.key"], check=True)
with (
    serving(farm, "--env", "cartpole", "--capacity", "1", "--key-file", "lab.key") as address,
    envfarm.make_vec("cartpole", farms=[address], key_file="lab.key") as envs,
):
    envs.reset(seed=0)
    begin_a_python_handshake()
    assert envs.step([0])[1].tolist() == [1]

mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
print(json.dumps([path for path in mapped if "/libssl" in path]))
