"""Stopping a command at one of its writes, as a kill would, or running another command just before that write.

Python's audit events tell of every write, so the lake's own code is not asked where it writes.
"""

import os
import sys
import threading
from contextlib import contextmanager

_guards = []


class Killed(BaseException):
    pass


def _on_event(event, arguments):
    if not _guards:
        return
    if event == "open" and isinstance(arguments[0], str | os.PathLike):
        paths = arguments[:1] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else ()
    else:
        paths = arguments[:2] if event in ("os.rename", "os.link") else ()
        paths = arguments[:1] if event in ("os.remove", "shutil.rmtree") else paths
    for path in paths[-1:]:
        _guards[-1](event, os.fspath(path))


sys.addaudithook(_on_event)


@contextmanager
def _guarded(guard):
    _guards.append(guard)
    try:
        yield
    finally:
        _guards.pop()


def killed_at(n_writes, cli, *arguments):
    """Lets that many writes through. Returns whether the command was stopped before its end."""
    left = [n_writes]

    def guard(event, path):
        # rmtree names what it removes by a relative path.
        in_lake = path.startswith(cli.root) or (event == "os.remove" and not os.path.isabs(path))
        # Nothing reads a draft, so writing one is no step.
        is_draft = "/work/scratch/lakeloc-" in path
        # A part is as unfinished at any of its dozens of files, so those of its values stand for all.
        is_other_part_file = ".zarr/" in path and "/X/data/" not in path
        if in_lake and (left[0] < 0 or not (is_draft or is_other_part_file)):
            left[0] -= 1
            if left[0] < 0:
                raise Killed

    try:
        with _guarded(guard):
            cli(*arguments)
    except Killed:
        return True
    return False


@contextmanager
def before_write(n_writes, root, action):
    """Lets that many writes to the lake through, and calls `action` before the next. Other threads' writes wait."""
    left = [n_writes]
    lock = threading.Lock()

    def guard(event, path):
        if not path.startswith(root) or "/work/scratch/lakeloc-" in path:
            return
        with lock:
            left[0] -= 1
            if left[0] == -1:
                with _guarded(lambda event, path: None):
                    action()

    with _guarded(guard):
        yield


def read_only(cli):
    """As for a user who may only read the lake."""

    def guard(event, path):
        if path.startswith(cli.root):
            raise PermissionError(13, "Permission denied", path)

    return _guarded(guard)
