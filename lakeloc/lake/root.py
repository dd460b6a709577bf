"""The lake itself: paths under one root, and writes that appear whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.records import Record

SCRATCH = "work/scratch"
R = TypeVar("R", bound=Record)


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def read_parquet(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    """The file's rows, with those of `columns` that it has."""
    file = pq.ParquetFile(pa.BufferReader(storage.read(url)))
    return file.read(None if columns is None else [name for name in columns if name in file.schema_arrow.names])


@dataclass(frozen=True)
class Lake:
    root: str

    @staticmethod
    def locate(uri: str | os.PathLike[str] | None) -> str:
        uri = os.fspath(uri or os.environ.get("LAKELOC_LAKE") or "lake")
        if storage.SECRET_IN_URL.search(uri):
            raise InputError("The lake's address holds credentials. Give them through the standard AWS settings.")
        root = storage.resolve(uri, os.getcwd())
        if storage.is_web(root) or os.path.isfile(root):
            raise InputError(f"{root} cannot be a lake. Give --lake a folder or an s3:// prefix.")
        return root

    @classmethod
    def at(cls, uri: str | os.PathLike[str] | None = None) -> "Lake":
        root = cls.locate(uri)
        storage.check_reachable(root)
        return cls(root)

    def url(self, path: str) -> str:
        return f"{self.root}/{path}"

    def resolve(self, path: str) -> str:
        """A path from a job spec, where relative means inside the lake."""
        return storage.resolve(path, self.root)

    def exists(self, path: str) -> bool:
        return storage.exists(self.url(path))

    def children(self, path: str) -> list[str]:
        return storage.children(self.url(path))

    def files(self, path: str) -> list[str]:
        return [file.url.removeprefix(f"{self.root}/") for file in storage.files(self.url(path))]

    def remove(self, path: str) -> None:
        storage.remove(self.url(path))

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if it is absent."""
        try:
            return storage.read(self.url(path))
        except FileNotFoundError:
            return None

    def read_record(self, path: str, kind: type[R]) -> R | None:
        return None if (content := self.read(path)) is None else kind.parse(content, self.url(path))

    def write(self, path: str, content: bytes) -> None:
        with self.replacing(path) as draft:
            draft.write_bytes(content)

    def write_new(self, contents: Mapping[str, bytes]) -> None:
        """Many files at once, in a folder that nothing points to yet."""
        if not storage.is_local(self.root):
            storage.filesystem(self.root).pipe({self.url(path): content for path, content in contents.items()})
            return
        for path, content in contents.items():
            self._target(path).write_bytes(content)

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
        if not storage.is_local(self.root):
            storage.filesystem(self.root).cp_file(self.url(source), self.url(target))
            return
        with self.replacing(target) as draft:
            shutil.copyfile(self.url(source), draft)

    def create(self, path: str, content: bytes) -> bool:
        """Writes only if nothing is there, and tells whether this call won."""
        try:
            if storage.is_local(self.root):
                with self._draft() as draft:
                    draft.write_bytes(content)
                    os.link(draft, self._target(path))
            else:
                storage.filesystem(self.root).pipe_file(self.url(path), content, mode="create")
        except OSError:  # S3 servers disagree on the error for a lost race
            if not self.exists(path):
                raise
            return storage.read(self.url(path)) == content  # a retried request loses to itself
        return True

    def _target(self, path: str) -> Path:
        target = Path(self.url(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        # On the lake's own disk, so that a rename is atomic, and outside tables/, so that no glob sees it.
        name = f"lakeloc-{uuid.uuid4().hex}"
        draft = self._target(f"{SCRATCH}/{name}") if storage.is_local(self.root) else Path(tempfile.gettempdir(), name)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
