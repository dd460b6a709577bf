"""Immutable versions of datasets and models. Each is a manifest `vN.json`, which an entry of the log creates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from lakeloc.errors import InputError, short_list
from lakeloc.lake.names import split_reference
from lakeloc.lake.records.manifests import DatasetManifest, Manifest, ModelManifest, RemovedVersion
from lakeloc.lake.root import Lake

M = TypeVar("M", bound=Manifest)
MOST_NAMES_LISTED = 8


@dataclass(frozen=True)
class Kind(Generic[M]):
    """One of the two things that have versions: datasets and models."""

    name: str
    manifest: type[M]
    made_by: str
    """The command that makes one."""

    def __str__(self) -> str:
        return self.name


DATASET = Kind("dataset", DatasetManifest, "ingest")
MODEL = Kind("model", ModelManifest, "train")
KINDS: tuple[Kind[Any], ...] = (DATASET, MODEL)


@dataclass(frozen=True)
class Version(Generic[M]):
    """One version of a dataset or a model. It prints as `NAME@vN`."""

    name: str
    number: int
    manifest: M

    def __str__(self) -> str:
        return f"{self.name}@v{self.number}"


@dataclass(frozen=True)
class Versions(Generic[M]):
    """All versions of one dataset or model."""

    lake: Lake
    kind: Kind[M]
    name: str

    @property
    def path(self) -> str:
        return f"{self.kind}s/{self.name}"

    def data_folder(self, attempt: str) -> str:
        """Returns the folder into which one attempt writes its files."""
        return f"{self.path}/data/{attempt}"

    def numbers(self) -> list[int]:
        """Lists the version numbers in rising order, with those of removed versions."""
        matches = (re.fullmatch(r"v(\d+)\.json", name) for name in self.lake.children(self.path))
        return sorted(int(match[1]) for match in matches if match)

    def manifest_path(self, number: int) -> str:
        return f"{self.path}/v{number}.json"

    def _read(self, number: int) -> M | RemovedVersion | None:
        return self.lake.read_record(self.manifest_path(number), self.kind.manifest)

    def get(self, number: int) -> Version[M] | None:
        """Returns the version of that number, or None if it is absent or was removed."""
        manifest = self._read(number)
        if manifest is None or isinstance(manifest, RemovedVersion):
            return None
        return Version(self.name, number, manifest.with_root(".", self.lake.root))

    def newest_first(self) -> Iterator[Version[M]]:
        """Iterates over the versions that are not removed. Each manifest is read only when it is reached."""
        return filter(None, map(self.get, reversed(self.numbers())))

    def newest(self) -> Version[M] | None:
        return next(self.newest_first(), None)

    def was_removed(self, fingerprints: list[str]) -> bool:
        """Whether a version with one of these fingerprints has been removed."""
        for number in self.numbers():
            record = self._read(number)
            if isinstance(record, RemovedVersion) and record.fingerprint in fingerprints:
                return True
        return False

    def require_family(self, family: str) -> None:
        """Refuses a name whose newest version is of another family."""
        newest = self.newest()
        if newest and newest.manifest.family != family:
            other_family = newest.manifest.family
            raise InputError(f"The {self.kind} {newest} is of {other_family}, not {family}. Choose another name.")

    def last_used_number(self) -> int:
        """Returns the highest number with a manifest or a removal's marker, or 0. An empty claim does not count."""
        for number in reversed(self.numbers()):
            if self._read(number):
                return number
        return 0


def all_versions(lake: Lake, kind: Kind[M]) -> list[Versions[M]]:
    """Returns the `Versions` of each dataset, or of each model, in the lake."""
    return [Versions(lake, kind, name) for name in lake.children(f"{kind}s")]


def newest_of_each(lake: Lake, kind: Kind[M]) -> Iterator[Version[M]]:
    """Iterates over the newest version of each dataset, or of each model."""
    return filter(None, (versions.newest() for versions in all_versions(lake, kind)))


def find(lake: Lake, kind: Kind[M], reference: str) -> Version[M] | None:
    """Returns the version `NAME@vN`, or the newest one for a bare name, or None if the lake lacks it."""
    name, number = split_reference(reference)
    versions = Versions(lake, kind, name)
    return versions.get(number) if number else versions.newest()


def require(lake: Lake, kind: Kind[M], reference: str, hint: str = "") -> Version[M]:
    """Returns the version that `find` gives, or raises an error that lists what the lake has and ends in `hint`."""
    version = find(lake, kind, reference)
    if version:
        return version
    first = list(islice(newest_of_each(lake, kind), MOST_NAMES_LISTED + 1))
    known = short_list(first[:MOST_NAMES_LISTED]) + (" and more" if first[MOST_NAMES_LISTED:] else "")
    remedy = f"Make it with `lakeloc {kind.made_by}`, or check --lake."
    raise InputError(f"{lake.root} has no {kind} {reference} (its {kind}s: {known}). {remedy}{hint}")
