"""Run pytest, with these arguments, in a world that has no route out and ends when pytest does."""

import os
import subprocess
import sys

from hosts import run
from run import enter_namespaces


def main():
    if os.geteuid():
        sys.exit("These tests need root, to run programs as several users.")
    enter_namespaces()
    os.umask(0o022)
    for name in list(os.environ):  # Settings for the real clusters of whoever runs this.
        if name.startswith(("ENVFARM_", "KUBE", "SBATCH_", "SCANCEL_", "SLURM_", "SQUEUE_")):
            del os.environ[name]
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    run("ip", "link", "set", "lo", "up")

    flags = ["--basetemp=/run/tests", *sys.argv[1:]]
    pytest = subprocess.Popen([sys.executable, "-B", "-m", "pytest", *flags])
    while True:  # Orphans come to this process.
        pid, status = os.wait()
        if pid == pytest.pid:
            sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
