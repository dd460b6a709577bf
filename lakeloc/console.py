"""Notes, warnings and progress, all on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

SECONDS_BETWEEN_LOG_LINES = 5


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def warn(*messages: str) -> None:
    for message in messages:
        say(f"warning: {message}")


@contextmanager
def progress(title: str, *, quiet: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yields `update(done, total)`, which draws a bar on a terminal and writes occasional lines to a log."""
    if quiet:
        yield lambda done, total: None
        return
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return

    last_line, last_done = time.monotonic(), -1

    def update(done: int, total: int) -> None:
        nonlocal last_line, last_done
        if done != last_done and (done == total or time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES):
            say(f"{title}: {done:,}/{total:,}")
            last_line, last_done = time.monotonic(), done

    yield update


@contextmanager
def progress_by_stage(title: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yields `update(stage, done, total)`, which keeps a bar for each stage."""
    with ExitStack() as bar:
        updates: dict[str, Callable[[int, int], None]] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in updates:
                bar.close()
                updates[stage] = bar.enter_context(progress(f"{title} ({stage})"))
            updates[stage](done, total)

        yield update
