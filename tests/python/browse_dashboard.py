"""browse_dashboard.py FOLDER: prints the page that Chromium makes of a troubled pool's dashboard.

Run it in a network of its own, so that the browser can reach nothing else.
"""

import contextlib
import json
import subprocess
import sys
import urllib.request
from pathlib import Path

from operating import ROVER, closed_port, hostile_holder, running
from support import Farm, wait_until


def chromium(folder, url, *args):
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
    command += ["--disable-background-networking", "--no-proxy-server", "--enable-logging=stderr"]
    command += [f"--user-data-dir={folder}/profile", "--virtual-time-budget=2500", *args, url]
    # A sanitizer's preloaded runtime is not for the browser.
    environment = {"HOME": str(folder), "PATH": "/usr/local/bin:/usr/bin:/bin"}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=100, check=True
    )


def data_of(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "data.json") as r:
        return json.load(r)


def is_eventful(data):
    return len(data["history"]) > 1 and data["errors"] and data["errors"]["entries"]


def main(folder):
    arguments = ["--env", ROVER, "--env", "<b>bold</b>=cartpole", "--capacity", 5]
    with contextlib.closing(Farm(arguments, folder / "log")) as farm, closed_port() as down:
        farm.wait_until_listening()
        listed = [farm, down, {"dir": str(folder / "absent")}]
        with hostile_holder(farm), running(listed, "dashboard", "--json") as dashboard:
            url = json.loads(dashboard.stdout.readline())["url"]
            wait_until(lambda: is_eventful(data_of(url)), timeout=30)
            browser = chromium(folder, url, "--dump-dom")
    print(json.dumps({"page": browser.stdout, "log": browser.stderr}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
