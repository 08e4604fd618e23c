"""The installed man pages are well made, and keep up with what they describe."""

import re

import pytest
from places import ROOT, VERSION, defined_symbols, run, sandbox


@pytest.fixture(scope="module")
def pages(prefix):
    return {path.stem: path for path in prefix.glob("share/man/*/*")}


def shown(page):
    """The page as a reader sees it, with single spaces between words."""
    overstruck = run("mandoc", "-T", "ascii", "-O", "width=1000", page)
    return " ".join(re.sub(".\b", "", overstruck).split())


def listed_in_help(*command):
    """The flags or commands that --help lists, each with its meaning."""
    text = run(*command, "--help").partition("\nExample")[0]
    entries = [" ".join(line.split()) for line in text.splitlines() if line.startswith("  ")]
    assert entries
    return entries


def test_mandoc_finds_no_fault(pages):
    assert run("mandoc", "-T", "lint", "-W", "warning", *pages.values()) == ""
    for page in pages.values():
        assert f"envfarm {VERSION}" in shown(page)


def test_farm_has_every_command_and_flag(pages, prefix):
    text, farm = shown(pages["farm"]), prefix / "bin/farm"
    commands = re.findall(r"^(?:Usage:| ) +(farm [a-z]+)", run(farm, "--help"), re.MULTILINE)
    assert "farm keygen" in commands
    assert [entry for entry in commands + listed_in_help(farm, "serve") if entry not in text] == []


def test_farmer_has_every_flag_under_its_command_or_for_all(pages, prefix):
    farmer = prefix / "bin/farmer"
    commands, _, for_all = shown(pages["farmer"]).partition(" OPTIONS ")
    entries = [entry.split(maxsplit=1) for entry in listed_in_help(farmer)]
    heading = rf" farmer ({'|'.join(name for name, _ in entries)})(?= \[?[A-Z])"
    _, *parts = re.split(heading, commands)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for name, summary in entries:
        for entry in summary, *listed_in_help(farmer, name):
            assert (entry in sections[name]) != (entry in for_all), (name, entry)


def test_libfarmer_names_exactly_the_exported_functions(pages, prefix):
    named = set(re.findall(r"(farmer_\w+)\(\)", shown(pages["libfarmer"])))
    assert named == defined_symbols(prefix / "lib/libfarmer.so", "--dynamic")


def test_farmlist_describes_exactly_the_keys_that_the_parser_knows(pages):
    parser = (ROOT / "farmer/discovery/farmlist.c").read_text()
    table = re.search(r"field_names\[\w*\] = {(.*?)}", parser, re.DOTALL)
    described = re.findall(r"^\.TP\n\.B ([a-z_]+)$", pages["farmlist.json"].read_text(), re.M)
    assert sorted(described) == sorted(re.findall(r'"(\w+)"', table[1]))


def test_the_example_list_is_accepted(pages, from_wheel, tmp_path):
    example = re.search(r"\.EX\n(.*)\.EE", pages["farmlist.json"].read_text(), re.DOTALL)[1]
    (tmp_path / "farmlist.json").write_text(example)
    opening = from_wheel.python, "-c", "import envfarm; envfarm.Farmer().close()"
    run(*sandbox("--bind", "/", "/"), *opening, cwd=tmp_path)
