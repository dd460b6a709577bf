"""The files that a job downloads into the lake, in place of a source that the user has left empty."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lakeloc import console, storage
from lakeloc.errors import InputError, StorageError, short_list
from lakeloc.lake.commits.drafts import MissingDownload
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.formats import Record
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.spec import Ingest

if TYPE_CHECKING:  # the HTTP client is loaded only by a job that downloads
    from lakeloc.storage.published import PublishedFile

FOLDER = "downloads"


class Downloaded(Record):
    """The record of a download that is whole and checked."""

    addresses: list[str]
    sizes: dict[str, int]
    """By the file's name."""


@dataclass(frozen=True)
class Download:
    """The published files that stand in for one source."""

    lake: Lake
    spec: Ingest
    source: str
    addresses: list[str]

    @property
    def folder(self) -> str:
        """The files' place in the lake. Other addresses get another, so that no file of the old ones is read."""
        return f"{FOLDER}/{storage.basename(self.lake.resolve(self.source))}-{digest(self.addresses)[:6]}"

    def stored_sizes(self) -> dict[str, int]:
        """Returns the size of each file that has arrived, by its name."""
        return {storage.basename(file.url): file.size for file in storage.files(self.lake.url(self.folder))}

    def is_whole(self) -> bool:
        record = self.lake.read_record(f"{self.folder}.json", Downloaded)
        return record is not None and record.sizes.items() <= self.stored_sizes().items()

    def missing_files(self) -> list["PublishedFile"]:
        """Asks the servers about the files, and returns those that have not arrived."""
        from lakeloc.storage.published import describe

        stored = self.stored_sizes()
        spec = self.spec
        if not (stored or spec.force or spec.append) and find(self.lake, DATASET, spec.name):
            remedy = "Add --force to download its files again."
            raise MissingDownload(f"{spec.name} is stored, and {self.source} holds no files. {remedy}")
        with self._advising():
            files = [describe(address) for address in self.addresses]
        names = [file.name for file in files]
        if len(set(names)) < len(names):
            raise InputError(f"Two downloads for {self.source} have one name: {short_list(names)}. Keep one.")
        return [file for file in files if file.name not in stored or file.size not in (None, stored[file.name])]

    def fetch(self) -> None:
        """Downloads what is missing, and records that the folder is whole."""
        from lakeloc.pipelines.download_pieces import fetch_file

        files = self.missing_files()
        if files:
            console.say(f"Downloading {self.summary(files)}")
        with self._advising():
            for file in files:
                fetch_file(self.lake, file, f"{self.folder}/{file.name}")
        record = Downloaded(addresses=self.addresses, sizes=self.stored_sizes())
        self.lake.write(f"{self.folder}.json", record.encoded())

    def summary(self, files: list["PublishedFile"]) -> str:
        """Says how much is to be downloaded, and where to."""
        sizes = [file.size or 0 for file in files]
        size = f"{'' if all(sizes) else 'over '}{sum(sizes) / 1e6:,.1f} MB"
        return f"{size} into {self.lake.url(self.folder)}: {short_list(file.name for file in files)}"

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """Adds to a failure how the user can do without the download."""
        from lakeloc.storage.web import DeadLink

        try:
            yield
        except (StorageError, DeadLink) as error:
            advice = f"Or put the files in {self.lake.resolve(self.source)}/ yourself. {self.spec.if_missing or ''}"
            raise StorageError(f"{error} {advice.strip()}") from None


def downloads_of(lake: Lake, spec: Ingest) -> list[Download]:
    """Returns the download of each of an ingest's sources that has one, and holds no file of the user's."""
    addresses_by_url = {lake.resolve(source): addresses for source, addresses in spec.downloads.items()}
    downloads = []
    for source in spec.sources:
        url = lake.resolve(source)
        if addresses_by_url.get(url) and all(storage.is_hidden(file.url, url) for file in storage.files(url)):
            downloads.append(Download(lake, spec, source, addresses_by_url[url]))
    return downloads


def with_downloads(lake: Lake, spec: Ingest) -> Ingest:
    """Downloads what an ingest lacks, and returns the ingest with those folders among its sources."""
    folders = {}
    for download in downloads_of(lake, spec):
        if not download.is_whole():
            download.fetch()
        folders[download.source] = download.folder
    return spec.with_keys(sources=[folders.get(source, source) for source in spec.sources])
