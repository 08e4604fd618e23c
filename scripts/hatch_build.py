"""The wheel's build hook. The Makefile is the only description of the build."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface):
    _build = None

    def initialize(self, version, build_data):
        if shutil.which("make") is None:
            sys.exit("envfarm needs GNU make to build (Debian and Ubuntu: build-essential).")
        self._run([sys.executable, "scripts/python_headers.py"], stdout=subprocess.DEVNULL)
        if version == "editable":
            self._make("python")
            return

        # A folder of its own, since several nodes may install from one checkout at once.
        Path(self.root, "build").mkdir(exist_ok=True)
        self._build = tempfile.TemporaryDirectory(prefix="wheel-", dir=Path(self.root, "build"))
        build = Path(self._build.name)
        # Relative, because make cannot cope with a space in a target's path.
        self._make(f"BUILD=build/{build.name}", "programs", "extensions")

        # Not cp311: from 3.12 on, the headers can leave out reference counting that 3.11 needs.
        python = f"cp{sys.version_info.major}{sys.version_info.minor}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"{python}-abi3-{platform}")
        build_data["force_include"].update(
            {str(build / "bin"): "envfarm/bin", str(build / "ext"): "envfarm"}
        )

    def finalize(self, version, build_data, artifact_path):
        if self._build:
            self._build.cleanup()

    def _make(self, *arguments):
        jobs = len(os.sched_getaffinity(0))
        # A make that runs pip would otherwise pass its own flags and variables on to ours.
        environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        command = ["make", f"-j{jobs}", f"PYTHON={sys.executable}", "WERROR=", *arguments]
        self._run(command, env=environment)

    def _run(self, command, **options):
        if subprocess.run(command, cwd=self.root, **options).returncode != 0:
            sys.exit("envfarm did not build. The cause is above.")
