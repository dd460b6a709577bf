"""A plugin that puts the stacks of a crashed xdist worker into the report of the test that it was running."""

import faulthandler
from pathlib import Path

import pytest

STACKS = "stacks.txt"


@pytest.fixture(scope="session", autouse=True)
def stacks_in_a_file(request, tmp_path_factory):
    if not hasattr(request.config, "workerinput"):
        yield
        return
    with open(tmp_path_factory.getbasetemp() / STACKS, "w") as file:
        faulthandler.enable(file)
        yield
        faulthandler.disable()


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(report):
    path = Path(report.node.config._tmp_path_factory.getbasetemp(), f"popen-{report.node.gateway.id}", STACKS)
    stacks = path.read_text() if path.exists() else ""
    report.longrepr += f"\n{stacks or 'It left no stacks: it was killed, or a library ended it.'}"
