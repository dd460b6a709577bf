"""The `lakeloc` command. Its modules import the rest inside each command, so that `--help` is quick."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from lakeloc.cli import cluster, contents, results, study, work
from lakeloc.cli.exits import exiting_cleanly, run_and_exit
from lakeloc.cli.help import Command, Group
from lakeloc.version import __version__

NEW_OBJECTS_BETWEEN_COLLECTIONS = 50_000
MALLOC_SETTINGS = {-1: 1 << 30, -4: 0, -8: 1}
"""For glibc's `mallopt`: M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX."""
PLAIN: dict[str, Any] = {
    "cls": Group,
    "no_args_is_help": True,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
}
app = typer.Typer(**PLAIN, context_settings={"help_option_names": ["-h", "--help"]})
ingest = typer.Typer(**PLAIN, help="Store cells or images as a dataset.")
jobs = typer.Typer(**PLAIN, help="Follow and stop jobs on a cluster.")

LAKE = "Manage the lake"
JOBS = "Run jobs"
COMMANDS: dict[str, list[Any]] = {
    "Label cells and images": [work.demo, work.annotate, work.train, work.relabel],
    "Analyse a study": [study.composition, study.compare, study.pseudobulk, study.methods],
    "Get results out": [results.query, results.export, results.report, results.athena],
    "Look up models and cell types": [contents.models, results.terms, results.tissues],
    LAKE: [contents.ls, contents.show, contents.rm, contents.clean, contents.verify],
    JOBS: [work.submit],
}


def _with_families(command: Callable[..., None]) -> Callable[..., None]:
    """Makes the families known to the lake when a command runs, and not when it only prints its help."""

    @wraps(command)
    def run(**flags: Any) -> None:
        import_module("lakeloc.families")
        command(**flags)

    return run


for heading, commands in COMMANDS.items():
    for command in commands:
        app.command(cls=Command, rich_help_panel=heading)(_with_families(command))
ingest.command("cells", cls=Command)(_with_families(work.ingest_cells))
ingest.command("images", cls=Command)(_with_families(work.ingest_images))
jobs.command("list", cls=Command)(cluster.list_jobs)
for command in (cluster.status, cluster.logs, cluster.stop):
    jobs.command(cls=Command)(command)
app.add_typer(ingest, name="ingest", rich_help_panel=LAKE)
app.add_typer(jobs, name="jobs", rich_help_panel=JOBS)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lakeloc {__version__}")
        raise typer.Exit


@app.callback()
def _before(
    lake: Annotated[str | None, typer.Option(metavar="URI", help="The lake; it may also follow the command.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Cell types and protein locations, as batch jobs on a data lake. Start with `lakeloc demo`."""
    if lake:
        os.environ["LAKELOC_LAKE"] = lake


def main() -> None:
    # Python would otherwise spend a fifth of a small job searching the libraries that it loads for garbage.
    gc.set_threshold(NEW_OBJECTS_BETWEEN_COLLECTIONS)
    with exiting_cleanly():
        app()


def run() -> None:
    """What the installed command calls."""
    if platform.libc_ver()[0] == "glibc":  # it hands each large array back to the kernel, which costs a sixth of a job
        for setting, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that it reuses what numpy has freed
    run_and_exit(main)
