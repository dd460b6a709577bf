"""A version of a dataset in the making: built from steps whose receipts survive a crash."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from lakeloc.contracts import InputError, Map
from lakeloc.lake import storage
from lakeloc.lake.formats import Record, with_defaults
from lakeloc.lake.records import DatasetManifest
from lakeloc.lake.root import Lake


class MissingDownload(InputError):
    """A job's sources are absent, and the job says where to get them."""


def require_files(urls: Iterable[str], if_missing: str | None = None) -> list[storage.File]:
    found = []
    for url in urls:
        storage.check_reachable(url)
        if not (files := storage.files(url)):
            if if_missing:
                raise MissingDownload(f"{url} holds no files. {if_missing.strip()} Put them in {url}/.")
            raise InputError(f"{url}: no such file, or an empty folder. Check the path.")
        found += files
    return found


def stamps(files: Iterable[storage.File]) -> list[tuple[str, int, str]]:
    return [(file.url, file.size, file.stamp) for file in files]


class Receipt(Record):
    UPGRADES = (with_defaults,)

    needs: list[str]
    """It holds only while these files are there."""


R = TypeVar("R", bound=Receipt)


@dataclass(frozen=True)
class Draft:
    lake: Lake
    folder: str
    work: str

    def finished(self, step: str, kind: type[R]) -> R | None:
        """What this attempt or an earlier one recorded on finishing the step."""
        receipt = self.lake.read_record(f"{self.work}/{step}.json", kind)
        return receipt if receipt and all(map(self.lake.exists, receipt.needs)) else None

    def record(self, step: str, receipt: R) -> R:
        self.lake.write(f"{self.work}/{step}.json", receipt.encoded())
        return receipt


class Ingestion(Protocol):
    """How a family reads a job's sources."""

    @property
    def inputs(self) -> list[storage.File]:
        """Every file that decides the result."""

    def build(self, draft: Draft, map_ranges: Map) -> DatasetManifest:
        """Writes the parts into the draft's folder."""

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        """Lines on what would be stored, the count of each label, and the warnings. It writes nothing."""


class Amendment(Protocol):
    """A change to a stored dataset that is checked, and that `str` describes."""

    n_rows: int

    def new_version(self, folder: str) -> DatasetManifest:
        """Writes what is new into the folder."""
