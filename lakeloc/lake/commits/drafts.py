"""A version of a dataset in the making: built from steps whose receipts survive a crash."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from lakeloc import storage
from lakeloc.contracts import Map
from lakeloc.errors import InputError, short_list
from lakeloc.lake.formats import Record, with_defaults
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.manifests import DatasetManifest
from lakeloc.lake.root import Lake


class MissingDownload(InputError):
    """A job's sources are absent, and the job says where to get them."""


def require_files(urls: Iterable[str], if_missing: str | None = None) -> list[storage.File]:
    """Lists the files at or under each URL, and refuses one that has none. `if_missing` says where to get them."""
    all_files = []
    for url in urls:
        storage.check_reachable(url)
        files = storage.files(url)
        if not files:
            if if_missing:
                place = f"Save it as {url}." if "." in storage.basename(url) else f"Put them in {url}/."
                raise MissingDownload(f"{url} holds no files. {if_missing.strip()} {place}")
            raise InputError(f"{url}: no such file, or an empty folder. Check the path.")
        all_files += files
    return all_files


class Receipt(Record):
    """The record of one finished step of an ingest, which lets a rerun skip that step."""

    UPGRADES = (with_defaults, with_defaults)

    needs: list[str]
    """The receipt is valid only while these files are there."""
    root: str | None = None
    """The lake's root. A receipt holds whole addresses, so it is not valid under another."""


R = TypeVar("R", bound=Receipt)


@dataclass(frozen=True)
class Draft:
    """Where an ingest writes: its parts go into `folder`, and its receipts into `work`."""

    lake: Lake
    folder: str
    work: str
    base: Dataset[Any] | None = None
    """The dataset that the new rows will be appended to."""

    def finished(self, step: str, kind: type[R]) -> R | None:
        """Returns the receipt that this attempt or an earlier one left for the step, if it is still valid."""
        receipt = self.lake.read_record(f"{self.work}/{step}.json", kind)
        if receipt and receipt.root in (None, self.lake.root) and all(map(self.lake.exists, receipt.needs)):
            return receipt
        return None

    def record(self, step: str, receipt: R) -> R:
        """Stores the receipt of a finished step, and returns it."""
        self.lake.write(f"{self.work}/{step}.json", receipt.model_copy(update={"root": self.lake.root}).encoded())
        return receipt


def refuse_stored_files(base: Dataset[Any], stored_already: list[str]) -> None:
    """Refuses an append that would store these files a second time, if there are any."""
    if stored_already:
        remedy = "To replace a sample, add --drop sample=NAME."
        raise InputError(f"{base} has {short_list(stored_already, 3)} already. {remedy}")


class Ingestion(Protocol):
    """How a family reads a job's sources."""

    inputs: list[storage.File]
    """Every file that decides the result."""

    @property
    def revisions(self) -> dict[str, int]:
        """The revisions of readers that only these inputs need. Raising one has no other dataset read again."""
        return {}

    def build(self, draft: Draft, map_ranges: Map) -> DatasetManifest:
        """Writes the parts into the draft's folder."""

    def preview(self) -> tuple[list[str], dict[str, int], list[str]]:
        """Returns lines on what would be stored, the count of each label, and the warnings. Nothing is written."""

    def append(self, base: Dataset[Any], new: DatasetManifest, folder: str) -> DatasetManifest:
        """Returns a dataset's manifest with the new parts at its end, and refuses a file that it has already."""
        refuse_stored_files(base, sorted(base.manifest.files_read() & new.files_read()))
        return new.concatenate([base.manifest, new]).model_copy(update={"warnings": new.warnings})

    def replace(self, newest: Dataset[Any], new: DatasetManifest, folder: str) -> DatasetManifest:
        """Returns the manifest of files that replace a dataset's, with whatever users have done to that dataset."""
        return new

    def drop_rows(self, dataset: Dataset[Any], mask: np.ndarray, folder: str) -> DatasetManifest:
        """Returns a dataset's manifest less the rows that the mask marks. Rewritten parts go into the folder."""
        family = dataset.manifest.family
        raise InputError(f"{dataset} holds {family}, of which none can be dropped. Ingest it again with --where.")
