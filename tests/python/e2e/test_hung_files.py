"""A key file or a farm list on a file system that hangs, and edits to the list."""

import json
import os
import signal
import textwrap

import pytest
import test_trainer_scripts
from dialogue import make_key
from support import built_plugin, wait_until
from test_trainer_scripts import is_asleep, output_of

import envfarm

start_script = test_trainer_scripts.start_script

PRELUDE = """
    from pathlib import Path
    from support import wait_until

    trigger = Path(os.environ["STALL_FILE"])

    def connect(**options):
        return envfarm.Farmer(os.path.abspath("list"), key_file=os.path.abspath("key"), **options)

    def refusal(call):
        try:
            call()
        except envfarm.ConfigError as error:
            return str(error).rpartition(": ")[2]
"""
UNANSWERED = "its file system has not answered within 1 s"


@pytest.fixture
def start_keyed_farm(start_farm, tmp_path):
    """Each farm joins the file `list`, with a capacity of 1. Their key is in the file `key`."""
    key, entries = make_key(tmp_path / "key"), []

    def start(*flags):
        farm = start_farm("--env", "cartpole", "--key-file", key, "--capacity", 2, *flags)
        entries.append([farm.address, 1])
        (tmp_path / "list").write_text(json.dumps(entries))
        return farm

    return start


@pytest.fixture
def start_trainer(start_script, tmp_path, monkeypatch):
    """Runs a script for which the file `hung` hangs while the file `trigger` exists."""

    def start(hung, source):
        with monkeypatch.context() as patch:
            patch.setenv(
                "LD_PRELOAD", f"{os.environ.get('LD_PRELOAD', '')} {built_plugin('stall')}"
            )
            patch.setenv("STALL_FILE", str(tmp_path / "trigger"))
            patch.setenv("STALL_PATH", str(tmp_path / hung))
            return start_script(textwrap.dedent(PRELUDE) + textwrap.dedent(source))

    return start


@pytest.mark.parametrize("hung", ["key", "list"])
def test_opening_ends_at_the_connect_timeout_or_at_ctrl_c(
    start_keyed_farm, start_trainer, tmp_path, hung
):
    start_keyed_farm()
    source = """
        trigger.touch()
        error = refusal(lambda: connect(connect_timeout=1))
        trigger.write_text("")
        print(error)
        try:
            connect(connect_timeout=1000)
        except KeyboardInterrupt:
            print("interrupted")
    """
    trainer = start_trainer(hung, source)
    assert trainer.stdout.readline() == f"{UNANSWERED}\n"
    wait_until(lambda: (tmp_path / "trigger").read_text() and is_asleep(trainer.pid))
    trainer.send_signal(signal.SIGINT)
    assert output_of(trainer) == ["interrupted"]


@pytest.mark.parametrize("hung", ["key", "list"])
def test_acquire_and_close_go_by_what_was_read_last(start_keyed_farm, start_trainer, hung):
    start_keyed_farm()
    start_keyed_farm()
    source = """
        farmer = connect()
        first = farmer.acquire("cartpole")
        trigger.touch()
        second = farmer.acquire("cartpole")
        wait_until(trigger.read_text)
        second.reset()
        print(first.farm != second.farm, farmer.try_acquire("cartpole"))
        farmer.close()
    """
    assert output_of(start_trainer(hung, source)) == ["True None"]


def test_a_reload_ends_at_the_connect_timeout_or_at_ctrl_c_and_works_again_later(
    start_keyed_farm, start_trainer
):
    start_keyed_farm()
    source = """
        hasty, patient = connect(connect_timeout=1), connect(connect_timeout=1000)
        trigger.touch()
        error = refusal(hasty.reload)
        try:
            print(error)
            patient.reload()
        except KeyboardInterrupt:
            print("interrupted")
        trigger.unlink()
        print(refusal(patient.reload))
    """
    trainer = start_trainer("list", source)
    assert trainer.stdout.readline() == f"{UNANSWERED}\n"
    wait_until(lambda: is_asleep(trainer.pid))
    trainer.send_signal(signal.SIGINT)
    assert output_of(trainer) == ["interrupted", "None"]


@pytest.mark.parametrize("hung", ["key", "list"])
def test_heartbeats_go_on(start_keyed_farm, start_trainer, start_script, tmp_path, hung):
    healthy, doomed = (start_keyed_farm("--lease-ttl", "1.5s") for _ in range(2))
    source = f"""
        import logging
        logging.disable()
        farmer = connect()
        envs = {{env.farm: env for env in [farmer.acquire("cartpole") for _ in range(2)]}}
        trigger.touch()
        print("holding")
        input()
        print(envs["{healthy.address}"].reset()[0].shape)
        os._exit(0)
    """
    trainer = start_trainer(hung, source)
    assert trainer.stdout.readline() == "holding\n"
    doomed.process.send_signal(signal.SIGSTOP)  # To dial it again, the trainer reads the key.
    wait_until((tmp_path / "trigger").read_text)
    # A trainer that takes a lease only now, and falls silent, shows when a lease life has passed.
    silent = start_script(f"""
        env = envfarm.Farmer(["{healthy.address}"], key_file="key").acquire("cartpole")
        os._exit(0)
    """)
    output_of(silent)
    wait_until(lambda: "has gone silent" in healthy.log)
    trainer.stdin.write("\n")
    assert output_of(trainer) == ["(4,)"]


def test_an_edit_to_the_list_is_in_force_at_the_very_next_acquire(start_farm, tmp_path):
    farms = [start_farm("--env", "cartpole") for _ in range(2)]
    path, draft = tmp_path / "list", tmp_path / "draft"
    path.write_text("[]")
    with envfarm.Farmer(path) as farmer:
        for farm in farms * 10:
            draft.write_text(json.dumps([farm.address]))
            draft.replace(path)
            with farmer.acquire("cartpole") as env:
                assert env.farm == farm.address
