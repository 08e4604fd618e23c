"""The README's "On many", with its own commands and code."""

import json
import re
import shutil
import subprocess

import imageio_ffmpeg
import pytest
from network import ROOT

SECTION = (ROOT / "README.md").read_text().partition("\n## On many\n")[2].partition("\n## ")[0]
UP, SCRIPT, DOWN = re.findall(r"```\w+\n(.*?)\n```", SECTION, re.DOTALL)
CHANGE = ', farms="farmlist.json"'


def train(lab, count, script=SCRIPT, halfway=lambda farms: None):
    shutil.rmtree(lab.project / "videos", ignore_errors=True)
    script = re.sub(r"\* \d+", f"* {count}", script)
    lab.write({"train.py": f"import envfarm\nfrom learning import train\n{script}\n"})
    trainer = lab.start("python", "train.py", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    line = trainer.stdout.readline()
    assert line.startswith("halfway on")
    halfway(line.split()[2:])
    trainer.communicate("\n")
    assert trainer.returncode == 0
    return json.loads((lab.project / "result.json").read_text())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def farms_with_videos(lab):
    """One for each video that shows a whole episode."""
    return [
        video.parent.name.replace("_", ":")
        for video in sorted(lab.project.glob("videos/*/*.mp4"))
        if imageio_ffmpeg.count_frames_and_secs(video)[0] == 21
    ]


@pytest.mark.timeout(400)
def test_a_project_trains_on_three_hosts_that_cannot_see_it(lab):
    hosts = {host.farm: host for host in map(lab.add, ["node7", "node8", "node9"])}
    shutil.copytree(ROOT / "tests/clusters/rover_project", lab.project, dirs_exist_ok=True)
    unseen = lab.run("ssh", "node7", "ls", lab.project, ROOT / "README.md", status=2)
    assert unseen.count("No such file") == 2
    assert CHANGE in SCRIPT
    local = train(lab, 6, SCRIPT.replace(CHANGE, ""))
    assert local["returns"][-1] > local["returns"][0] / 2

    lab.run(*UP.partition("#")[0].split(), "--", "--capacity=2")
    first = train(lab, 6)
    assert sorted(first["farms"]) == sorted([*hosts] * 2) == farms_with_videos(lab)
    assert (first["returns"], first["masses"], first["faults"]) == (local["returns"], [1], 0)

    edit(lab.project / "rover/rewards.py", "BONUS = 0", "BONUS = 5")
    edit(lab.project / "rover/assets/rover.xml", 'mass="1"', 'mass="2"')
    placed = []

    def kill_a_host(farms):
        placed.extend(farms)
        hosts[farms[0]].power_off()

    second = train(lab, 3, halfway=kill_a_host)
    lost = placed[0]
    assert second["masses"] == [2] and 80 < second["returns"][0] < second["returns"][-1]
    assert second["faults"] > 0 and lost not in second["farms"]
    assert {lost, *farms_with_videos(lab)} >= set(placed) > {lost}

    hosts[lost].boot()
    lab.run(*DOWN.partition("#")[0].split())
    for host in lab.hosts:
        host.wait_until_idle()
    assert json.loads(lab.list.read_text()) == {"farms": []}
