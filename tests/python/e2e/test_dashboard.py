"""`farmer dashboard`, over HTTP and in Chromium."""

import contextlib
import html.parser
import http.client
import json
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from operating import HOSTILE_SHOWN, farmer, running
from support import ISOLATED, TESTS, wait_until

import envfarm


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def test_chromium_shows_slots_throughput_and_errors_and_foreign_text_stays_text(tmp_path):
    command = [*ISOLATED, sys.executable, TESTS / "browse_dashboard.py", tmp_path]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    page = Page(seen["page"])

    slots = [cell["class"] for cell in page.all("i") if "title" in cell]
    assert (len(slots), slots.count("free")) == (5, 4)
    assert {"1 of 2", "unreachable", "exception", "rover, <b>bold</b>"} <= set(page.texts)
    assert "there is no such folder yet" in page.texts
    assert len(page.all("polygon")) == 2
    assert all(
        len(p["points"].split()) >= 4 and "N" not in p["points"] for p in page.all("polygon")
    )

    assert sum(HOSTILE_SHOWN in text for text in page.texts) == 3  # Holder, message and traceback.
    assert (page.all("img"), page.all("b"), len(page.all("script"))) == ([], [], 1)
    assert "CONSOLE" not in seen["log"]


@pytest.fixture(scope="module")
def dashboard(start_module_farm):
    farm = start_module_farm("--env", "cartpole", "--capacity", 2)
    with running([farm], "dashboard", "--port", 0) as process:
        yield SimpleNamespace(farm=farm, url=urlsplit(process.stdout.readline().split()[-1]))


def fetch(dashboard, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(dashboard.url.netloc, timeout=30)) as server:
        server.request(method, path, headers=headers)
        response = server.getresponse()
        response.body = response.read()
        return response


def test_the_data_follows_the_pool(dashboard):
    def leased():
        return json.loads(fetch(dashboard, "/data.json").body)["status"]["totals"]["leased"]

    assert leased() == 0
    with envfarm.Farmer([dashboard.farm.address]) as holder, holder.acquire("cartpole"):
        wait_until(leased, timeout=30)


def test_a_dead_farms_errors_stay(start_farm):
    farm = start_farm("--env", "cartpole")
    with running([farm], "dashboard", "--port", 0) as process:
        page = SimpleNamespace(url=urlsplit(process.stdout.readline().split()[-1]))

        def errors_with(key):
            errors = json.loads(fetch(page, "/data.json").body)["errors"]
            return errors and errors[key] and errors

        with envfarm.Farmer([farm.address]) as holder, pytest.raises(envfarm.FarmError):
            holder.acquire("cartpole", env_kwargs={"nonsense": 1})
        entries = wait_until(lambda: errors_with("entries"), timeout=30)["entries"]
        farm.kill()
        assert wait_until(lambda: errors_with("problems"), timeout=30)["entries"] == entries


@pytest.mark.parametrize("path", ["/", "/data.json"])
def test_it_answers_only_to_loopback_names(dashboard, path):
    assert dashboard.url.hostname == "127.0.0.1"
    for host in "localhost:9", "[::1]:9", dashboard.url.netloc:
        assert fetch(dashboard, path, Host=host).status == 200
    for host in "other.invalid", "localhost.other.invalid:80", "127.0.0.1.other.invalid", "":
        assert fetch(dashboard, path, Host=host).status == 403


def test_it_is_read_only_and_self_contained(dashboard):
    assert fetch(dashboard, "/data.json", "POST").status >= 400
    assert fetch(dashboard, "/../Makefile").status == 404
    policy = fetch(dashboard, "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert not any(b"://" in fetch(dashboard, path).body for path in ("/", "/page.js", "/page.css"))


def test_a_port_that_is_taken_is_named(dashboard):
    result = farmer([dashboard.farm], "dashboard", "--port", dashboard.url.port)
    assert result.returncode == 1
    assert f"cannot listen on {dashboard.url.netloc}" in result.stderr
