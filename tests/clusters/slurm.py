"""Debian's Slurm, with a controller and four nodes that each have a name and an address."""

import os
import subprocess
from pathlib import Path

from hosts import run, wait_until
from network import lay_over_usr, output

NODES = ["node1", "node2", "node3", "node4"]

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/head.pid
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
MailProg=/bin/true
MpiDefault=none
# Nothing that would touch the real machine's cgroups, or count its CPUs.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
NodeName=node[1-4] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def new_folder(path):
    Path(path).mkdir()
    return Path(path)


class Slurm:
    def __init__(self, network, logs):
        lay_over_usr("slurm")
        config = new_folder("/run/slurm") / "slurm.conf"
        config.write_text(CONFIG)
        os.environ["SLURM_CONF"] = str(config)

        head = network.add("head")
        self.nodes = {name: network.add(name) for name in NODES}
        self.start_munge(head, logs)
        head.start("slurmctld", "-D", log=logs / "head.log")
        for name, node in self.nodes.items():
            node.start("slurmd", "-D", log=logs / f"{name}.log")
        wait_until(self.is_idle, lambda: "".join(log.read_text() for log in logs.iterdir()))

    def start_munge(self, head, logs):
        folder = new_folder("/run/munge")
        run("mungekey", f"--keyfile={folder}/key")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        head.start("munged", "--foreground", *files, log=logs / "munge.log")
        wait_until((folder / "munge.socket.2").exists, (logs / "munge.log").read_text)

    def is_idle(self):
        command = ["sinfo", "--noheader", "--Node", "--format=%T"]
        states = subprocess.run(command, capture_output=True, text=True).stdout.split()
        return states == ["idle"] * len(NODES)

    def leftovers(self):
        """What runs on the nodes besides their daemons."""
        residents = (name for node in self.nodes.values() for name in node.residents().values())
        return [name for name in residents if name != "slurmd"]


class Job:
    def __init__(self, folder, *arguments):
        self.log = folder / "job.log"
        self.log.touch()
        self.id = output("sbatch", "--parsable", "--output=job.log", *arguments, cwd=folder).strip()

    def facts(self):
        words = output("scontrol", "show", "job", self.id).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def farm_step(self, node):
        lines = output("squeue", "--noheader", "--steps", f"--jobs={self.id}", "--format=%j@%N %i")
        return dict(line.split() for line in lines.splitlines())[f"farm@{node.name}"]

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log.read_text(), lambda: f"no {text!r} in the job's output")

    def wait(self):
        """Return the state, and the exit status and signal as Slurm writes them."""
        wait_until(
            lambda: self.facts()["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"),
            lambda: f"the job has not ended: {self.facts()}",
        )
        facts = self.facts()
        return facts["JobState"], facts["ExitCode"]
