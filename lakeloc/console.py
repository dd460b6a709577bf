"""Notes, warnings and progress, all on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

SECONDS_BETWEEN_LOG_LINES = 5

Update = Callable[[int, int], None]
"""Takes the number of items that are done, and their total."""

_said_in_this_job: ContextVar[set[str]] = ContextVar("said_in_this_job")


def say(message: str) -> None:
    """Prints a line on stderr, unless this job has printed it already."""
    said = _said_in_this_job.get(set())
    if message not in said:
        said.add(message)
        print(message, file=sys.stderr, flush=True)


def warn(*messages: str) -> None:
    """Prints each message on stderr as a warning."""
    for message in messages:
        say(f"warning: {message}")


def note(*messages: str) -> None:
    """Prints each message on stderr as a note."""
    for message in messages:
        say(f"Note: {message}")


@contextmanager
def one_job() -> Iterator[None]:
    """Marks a job, whose steps may each come upon the same thing to say."""
    token = _said_in_this_job.set(set())
    try:
        yield
    finally:
        _said_in_this_job.reset(token)


@contextmanager
def progress(title: str, *, quiet: bool = False) -> Iterator[Update]:
    """Yields `update(done, total)`, which draws a bar on a terminal and writes occasional lines to a log."""
    if quiet:
        yield lambda done, total: None
    elif sys.stderr.isatty():
        with _progress_bar(title) as update:
            yield update
    else:
        yield _progress_lines(title)


@contextmanager
def _progress_bar(title: str) -> Iterator[Update]:
    """Yields `update(done, total)`, which draws a bar on the terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_lines(title: str) -> Update:
    """Returns `update(done, total)`, which prints a line every few seconds, and one at the end."""
    last_line_time = time.monotonic()
    last_done = -1

    def update(done: int, total: int) -> None:
        nonlocal last_line_time, last_done
        if done == last_done:
            return
        if done == total or time.monotonic() - last_line_time > SECONDS_BETWEEN_LOG_LINES:
            print(f"{title}: {done:,}/{total:,}", file=sys.stderr, flush=True)
            last_line_time = time.monotonic()
            last_done = done

    return update


@contextmanager
def progress_by_stage(title: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yields `update(stage, done, total)`, which keeps a bar for each stage."""
    with ExitStack() as current_bar:
        updates: dict[str, Update] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in updates:
                current_bar.close()
                updates[stage] = current_bar.enter_context(progress(f"{title} ({stage})"))
            updates[stage](done, total)

        yield update
