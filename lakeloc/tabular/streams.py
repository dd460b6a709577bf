"""Users' text files, plain or gzipped, with a limit on a line: a small file can unpack to one that fills the memory."""

import gzip
import io
import os
from typing import IO, Any

from lakeloc.contracts import InputError

LONGEST_LINE = 64 << 20


class _ShortLines(io.RawIOBase):
    def __init__(self, source: Any) -> None:
        self.source, self.in_line = source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self.source.read(min(len(buffer), LONGEST_LINE))
        end = max(content.rfind(b"\n"), content.rfind(b"\r"))
        self.in_line = self.in_line + len(content) if end < 0 else len(content) - end - 1
        if self.in_line > LONGEST_LINE:
            remedy = "If it is a matrix of millions of cells, save it as h5ad."
            raise InputError(f"it has a line over the limit of {LONGEST_LINE >> 20} MiB. {remedy}")
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self.source.close()
        super().close()


def limited(source: IO[bytes], name: str) -> io.BufferedReader:
    unpacked = gzip.GzipFile(fileobj=source) if name.lower().endswith(".gz") else source
    return io.BufferedReader(_ShortLines(unpacked), 1 << 20)


def open_limited(path: os.PathLike[str]) -> io.BufferedReader:
    source = gzip.open(path) if str(path).lower().endswith(".gz") else open(path, "rb")  # noqa: SIM115
    return io.BufferedReader(_ShortLines(source), 1 << 20)
