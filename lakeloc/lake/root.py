"""The lake itself: paths under one root, and writes that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

from lakeloc import console, storage
from lakeloc.errors import InputError, StorageError, WrongAddress
from lakeloc.lake.formats import Record
from lakeloc.storage.buckets import LAKE_BUCKETS, split_url

SCRATCH = "work/scratch"
STATE = "seen"
"""The folder of lakeloc's own bookkeeping: the catalogue, names that are taken, the state of the inbox."""
CREATED_ONCE = f"{STATE}/created-once"
NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV, errno.EMLINK, errno.EACCES)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
SECONDS_TO_FILL_A_CLAIM = 5
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Lake:
    """A folder or an S3 prefix that holds all state. Its methods take paths relative to that root."""

    root: str
    redirects: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    """For a reader that may not finish an interrupted commit: where each changed path's content is, if anywhere."""

    def __post_init__(self) -> None:
        if storage.is_s3(self.root):
            LAKE_BUCKETS.add(split_url(self.root)[0])

    def __reduce__(self) -> tuple[type["Lake"], tuple[object, ...]]:
        """Has a worker call the constructor, so that it knows the lake's bucket too."""
        return Lake, (self.root, self.redirects)

    @staticmethod
    def locate(uri: str | os.PathLike[str] | None) -> str:
        """Returns the full URL of the lake's root: from `uri`, or else from LAKELOC_LAKE, or else ./lake."""
        uri = os.fspath(uri or os.environ.get("LAKELOC_LAKE") or "lake")
        if storage.SECRET_IN_URL.search(uri):
            raise InputError("The lake's address holds credentials. Give them through the standard AWS settings.")
        root = storage.resolve(uri, os.getcwd())
        if not (storage.is_local(root) or storage.is_s3(root)) or os.path.isfile(root):
            raise InputError(f"{root} cannot be a lake. Give --lake a folder or an s3:// prefix.")
        return root

    def url(self, path: str) -> str:
        """Returns the full URL of a path in the lake, following any redirect."""
        return f"{self.root}/{self.redirects.get(path) or path}"

    def resolve(self, path: str) -> str:
        """Returns the full URL of a path from a job spec, where relative means inside the lake.

        A file of the lake that is named through a link to it gets the address that it has under the lake's root.
        """
        url = storage.resolve(path, self.root)
        if not storage.is_local(url) or not storage.is_local(self.root) or url.startswith(f"{self.root}/"):
            return url
        real_root = os.path.realpath(self.root)
        real_url = os.path.join(os.path.realpath(storage.parent(url) or "/"), storage.basename(url))
        return self.root + real_url.removeprefix(real_root) if real_url.startswith(f"{real_root}/") else url

    def exists(self, path: str) -> bool:
        return storage.exists(self.url(path))

    def children(self, path: str) -> list[str]:
        """Lists the names directly under a folder."""
        return storage.children(self.url(path))

    def files(self, path: str) -> list[str]:
        """Lists the paths of all files at or under `path`, as they will be once every commit is finished."""
        stored = {file.url.removeprefix(f"{self.root}/") for file in storage.files(f"{self.root}/{path}")}
        redirected = {target for target in self.redirects if target.startswith(f"{path}/")}
        return sorted(file for file in stored | redirected if not self.is_being_removed(file))

    def is_being_removed(self, path: str) -> bool:
        """Whether an interrupted commit, which this reader may not finish, removes the file."""
        return not self.redirects.get(path, path)

    def remove(self, path: str) -> None:
        storage.remove(self.url(path))

    def remove_files(self, paths: Sequence[str]) -> None:
        """Removes files, which on S3 takes one request for a thousand."""
        if storage.is_s3(self.root):
            storage.load_s3().delete([self.url(path) for path in paths])
            return
        for path in paths:
            Path(self.url(path)).unlink(missing_ok=True)

    def remove_or_empty(self, path: str) -> None:
        """Removes a record. In a bucket that allows no deleting, it is emptied, and readers then pass over it."""
        try:
            self.remove_files([path])
        except StorageError:
            self.write(path, b"")

    def require_right_to_delete(self, paths: Sequence[str]) -> None:
        """Deletes an absent key beside each path. S3 checks its policy even so, and refuses before any change."""
        if storage.is_s3(self.root):
            self.remove_files([f"{path}.absent" for path in paths])

    def is_full(self, bytes_needed: int = 1 << 20) -> bool:
        """Whether the lake is a folder on a disk that has less room than that."""
        return os.path.isdir(self.root) and shutil.disk_usage(self.root).free < bytes_needed

    def tidy(self, *paths: str) -> None:
        """Removes what a finished job no longer needs. A store that refuses does not make the job fail."""
        try:
            for path in paths:
                self.remove(path)
        except (StorageError, OSError) as error:
            console.warn(f"{error} `lakeloc clean` removes what is left, later.")

    def read(self, path: str) -> bytes | None:
        """Returns the file's content, or None if it is absent."""
        try:
            return storage.read(self.url(path))
        except FileNotFoundError:
            return None

    def read_record(self, path: str, kind: type[R]) -> R | None:
        """Parses a stored record. Returns None if the file is absent, or empty: the claim of an unfinished `create`."""
        content = self.read(path)
        if not content:
            return None
        return kind.parse(content, self.url(path))

    def write(self, path: str, content: bytes) -> None:
        """Writes or replaces a file in one step."""
        with self.replacing(path) as draft:
            draft.write_bytes(content)

    def write_new(self, contents: Mapping[str, bytes]) -> None:
        """Writes many files at once, and not atomically: only for a folder that nothing points to yet."""
        if not storage.is_local(self.root):
            storage.filesystem(self.root).pipe({self.url(path): content for path, content in contents.items()})
            return
        urls = {self.url(path): content for path, content in contents.items()}
        for folder in sorted(set(map(storage.parent, urls))):
            os.makedirs(folder, exist_ok=True)
        for url, content in urls.items():
            with open(url, "wb") as file:
                file.write(content)

    @contextmanager
    def replacing(self, path: str) -> Iterator[Path]:
        """Yields a local file to fill, which then replaces `path` in one step."""
        with self._draft() as draft:
            yield draft
            if storage.is_local(self.root):
                os.replace(draft, self._target(path))
            else:
                storage.filesystem(self.root).put_file(str(draft), self.url(path))

    def copy(self, source: str, target: str) -> None:
        """Copies a file within the lake. The target is replaced in one step."""
        if not storage.is_local(self.root):
            storage.filesystem(self.root).cp_file(self.url(source), self.url(target))
            return
        with self.replacing(target) as draft:
            try:
                shutil.copyfile(self.url(source), draft)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                draft.unlink(missing_ok=True)  # a link takes no room, so a commit can be finished on a full disk
                os.link(self.url(source), draft)

    def create(self, path: str, content: bytes) -> bool:
        """Writes only if nothing is there, and tells whether this call won."""
        if storage.is_s3(self.root):
            # A request that is sent again loses to itself.
            return storage.load_s3().create(self.url(path), content) or self.read(path) == content
        with self._draft() as draft:
            draft.write_bytes(content)
            try:
                os.link(draft, self._target(path))
            except FileExistsError:
                pass
            except OSError as error:
                if error.errno not in NO_HARD_LINKS:
                    raise
            else:
                return True
            return _claim_and_fill(draft, self._target(path))

    def require_create_only_writes(self) -> None:
        """Refuses an S3 server that overwrites in silence, since two jobs could then commit the same version."""
        if not storage.is_s3(self.root):
            return
        s3 = storage.load_s3()
        try:
            for _ in range(2):  # a sound server refuses the second write, if not the first
                if not s3.create(self.url(CREATED_ONCE), b"lakeloc"):
                    return
        except s3.Refused as error:
            if error.status != HTTPStatus.NOT_IMPLEMENTED:
                raise
        raise WrongAddress(
            f"{self.root} cannot be a lake: its server does not honour If-None-Match, so two jobs could overwrite "
            "each other's versions. Upgrade the server to one with conditional writes, or use a folder."
        )

    def _target(self, path: str) -> Path:
        """Returns where a path is on the local disk, and makes its parent folders."""
        target = Path(self.url(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Yields the path of a temporary local file, and removes the file afterwards."""
        name = f"lakeloc-{uuid.uuid4().hex}"
        # On the lake's own disk, so that a rename is atomic, and outside tables/, so that no glob sees it.
        draft = self._target(f"{SCRATCH}/{name}") if storage.is_local(self.root) else Path(tempfile.gettempdir(), name)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _claim_and_fill(draft: Path, target: Path) -> bool:
    """Moves the draft to `target` unless that is taken, on a disk without hard links. Tells whether this call won.

    An empty file claims the name. A claim that stays empty is of a job that was killed, and is taken over.
    """
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        deadline = time.monotonic() + SECONDS_TO_FILL_A_CLAIM
        while not target.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.05)
        if target.stat().st_size:
            return False
    os.replace(draft, target)
    return True
