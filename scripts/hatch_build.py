"""The wheel's build hook. The Makefile is the only description of the build."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Relative, because make cannot cope with a space in a target's path.
BUILD = "build/wheel"


class MakeHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if shutil.which("make") is None:
            sys.exit("envfarm needs GNU make to build (Debian and Ubuntu: build-essential).")
        if version == "editable":
            self._make("python")
            return

        build = Path(self.root, BUILD)
        # What is there may have been compiled against another Python or NumPy.
        shutil.rmtree(build, ignore_errors=True)
        self._make(f"BUILD={BUILD}", "programs", "extensions")

        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
        build_data["force_include"].update(
            {str(build / "bin"): "envfarm/bin", str(build / "ext"): "envfarm"}
        )

    def _make(self, *arguments):
        jobs = len(os.sched_getaffinity(0))
        command = ["make", f"-j{jobs}", f"PYTHON={sys.executable}", "WERROR=", *arguments]
        if subprocess.run(command, cwd=self.root).returncode != 0:
            sys.exit("envfarm did not build. The cause is above.")
