"""What `--help` prints."""

import re

import pytest
import typer
from typer.testing import CliRunner

from lakeloc.cli.help import HEADING_OF_OPTION
from lakeloc.cli.main import app


def commands_under(command, words=()):
    yield words, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands_under(inner, (*words, name))


COMMANDS = dict(commands_under(typer.main.get_command(app)))


def printed_help(*words):
    return CliRunner().invoke(app, [*words, "--help"], catch_exceptions=False).output


def headings(*words):
    """The heading under which each command or option stands."""
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", printed_help(*words), re.MULTILINE)
    return {name: heading for heading, rows in sections for name in re.findall(r"^  (\S+)", rows, re.MULTILINE)}


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_has_every_option_and_whole_summary_and_no_python_type(words):
    text = "".join(printed_help(*words).split())
    assert not re.search(r"<[\w|\[\]]+>|None", text)
    for parameter in COMMANDS[words].params:
        assert "".join(parameter.help.split()) in text
    for inner in getattr(COMMANDS[words], "commands", {}).values():
        assert "".join(inner.help.splitlines()[0].split()) in text


def test_every_command_stands_under_a_heading():
    found = headings()
    assert "Commands" not in {found[name] for name in COMMANDS[()].commands}
    assert found["annotate"] == found["train"] != found["compare"] != found["rm"] == found["ingest"]


def test_options_of_cells_images_and_clusters_stand_apart():
    found = headings("annotate")
    assert found["--model"] == "Options"
    assert found["--tissue"] == "Cells"
    assert found["--group-by"] == found["--skip-bad"] == "Images"
    assert found["--vote-by"] == found["--shared-clusters"] == "Clusters of cells"
    assert found["--address"] == found["--no-wait"] == "Ray cluster"


def test_no_heading_lists_an_option_that_is_gone():
    offered = {name for command in COMMANDS.values() for parameter in command.params for name in parameter.opts}
    assert HEADING_OF_OPTION.keys() <= offered
