"""The Python keywords and the docs agree with the table in common/protocol/lease_options.c."""

import re

import pytest
from support import ROOT

from envfarm._trainer.options import SingleOptions, VectorOptions

# These say where to lease from and what passes besides steps, so Python acts on them itself.
NOT_LEASE_OPTIONS = {"farms", "key_file", "acquire_timeout", "ship", "show_output"}


def table_names(without_flag):
    source = (ROOT / "common/protocol/lease_options.c").read_text()
    rows = re.findall(r'\[OPTION_\w+\] = \{"(\w+)",([^}]*)\}', source)
    return {name for name, rest in rows if without_flag not in rest}


def documented_names(page, heading):
    """The names in the first column of the Markdown table whose first heading is `heading`."""
    text = (ROOT / "docs" / page).read_text()
    rows = text[text.index(f"| {heading} |") :].split("\n\n")[0].splitlines()[2:]
    return {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}


@pytest.mark.parametrize("keywords", [SingleOptions, VectorOptions])
def test_every_python_keyword_is_in_the_table(keywords):
    assert keywords.__optional_keys__ - NOT_LEASE_OPTIONS <= table_names("OPTION_WIRE_ONLY")


def test_the_python_page_lists_the_keywords_of_a_vector_env():
    assert documented_names("python.md", "Keyword") == VectorOptions.__optional_keys__


def test_the_c_page_lists_the_options_that_users_set():
    assert documented_names("c-api.md", "The acquire calls") == table_names("OPTION_WIRE_ONLY")


def test_the_protocol_page_lists_the_options_that_farms_take():
    assert documented_names("protocol.md", "Option") == table_names("OPTION_CLIENT_ONLY")
