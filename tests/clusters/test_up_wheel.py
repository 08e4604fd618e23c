"""The wheel's `farmer up` sends the wheel's own files, libraries included."""

from lab import SHARED, make_python
from network import ROOT
from test_up import STEP


def test_an_installed_wheel_starts_farms_on_hosts_that_lack_it(lab):
    [wheel] = ROOT.glob("dist/envfarm-*.whl")
    python = make_python(lab.folder / "venv", SHARED / "packages")
    del lab.environment["PYTHONPATH"]
    lab.run(python, "-m", "pip", "install", "--no-index", "--no-deps", wheel)
    host = lab.add("node1")

    lab.run(python.with_name("farmer"), "up", "node1")
    assert host.has_loaded("/python/envfarm.libs/libjansson")
    assert not list(host.home.glob(".envfarm/copies/*/libraries"))
    assert host.farm in lab.run(python, "-c", STEP.format(1))
    lab.run(python.with_name("farmer"), "down")
    host.wait_until_idle()
