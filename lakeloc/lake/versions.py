"""Immutable versions of datasets and models. The commit is the creation of `vN.json`; there are no locks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lakeloc.contracts import InputError, LakelocError, short_list
from lakeloc.lake.names import split_reference
from lakeloc.lake.records import DatasetManifest, Manifest, ModelManifest, RemovedVersion
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt

M = TypeVar("M", bound=Manifest)


@dataclass(frozen=True)
class Kind(Generic[M]):
    name: str
    manifest: type[M]
    made_by: str

    def __str__(self) -> str:
        return self.name


DATASET, MODEL = Kind("dataset", DatasetManifest, "ingest"), Kind("model", ModelManifest, "train")
KINDS: tuple[Kind[Any], ...] = DATASET, MODEL


@dataclass(frozen=True)
class Version(Generic[M]):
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
        return f"{self.path}/data/{attempt}"

    def numbers(self) -> list[int]:
        matches = (re.fullmatch(r"v(\d+)\.json", name) for name in self.lake.children(self.path))
        return sorted(int(match[1]) for match in matches if match)

    def manifest_path(self, number: int) -> str:
        return f"{self.path}/v{number}.json"

    def _read(self, number: int) -> M | RemovedVersion | None:
        return self.lake.read_record(self.manifest_path(number), self.kind.manifest)

    def get(self, number: int) -> Version[M] | None:
        found = self._read(number)
        return None if found is None or isinstance(found, RemovedVersion) else Version(self.name, number, found)

    def newest_first(self) -> Iterator[Version[M]]:
        return filter(None, map(self.get, reversed(self.numbers())))

    def newest(self) -> Version[M] | None:
        return next(self.newest_first(), None)

    def was_removed(self, fingerprints: list[str]) -> bool:
        markers = (found for found in map(self._read, self.numbers()) if isinstance(found, RemovedVersion))
        return any(marker.fingerprint in fingerprints for marker in markers)

    def made_by(self, attempt: Attempt) -> Version[M] | None:
        """The version that an earlier attempt made from the same inputs, unless this one is forced."""
        same = (version for version in self.newest_first() if version.manifest.fingerprint == attempt.run)
        if (version := next(same, None)) and (newest := self.newest()) != version:
            attempt.warn([f"{self.name} alone means {newest}. Write {version}, or add --force to make it the newest."])
        return version

    def require_family(self, family: str) -> None:
        if (newest := self.newest()) and newest.manifest.family != family:
            found = newest.manifest.family
            raise InputError(f"The {self.kind} {newest} is of {found}, not {family}. Choose another name.")

    def commit(self, manifest: M, run: str, fingerprint: str, after: int | None = None) -> Version[M]:
        """Publishes a version, or adopts the one that another attempt at the same run has published.

        With `after`, that version must still be the newest.
        """
        manifest = manifest.model_copy(update={"run": run, "fingerprint": fingerprint})
        number = next((number for number in reversed(self.numbers()) if self._read(number)), 0)
        while True:
            number += 1
            for version in self.newest_first():
                if version.manifest.run == run:
                    return version
            if after and (newest := self.newest()) and newest.number != after:
                raise LakelocError(
                    f"Another job has made {newest} in the meantime. Run the command again, to build on it."
                )
            if self.lake.create(self.manifest_path(number), manifest.encoded()):
                return Version(self.name, number, manifest)


def all_versions(lake: Lake, kind: Kind[M]) -> list[Versions[M]]:
    return [Versions(lake, kind, name) for name in lake.children(f"{kind}s")]


def newest_of_each(lake: Lake, kind: Kind[M]) -> Iterator[Version[M]]:
    return filter(None, (versions.newest() for versions in all_versions(lake, kind)))


def find(lake: Lake, kind: Kind[M], reference: str) -> Version[M] | None:
    name, number = split_reference(reference)
    return Versions(lake, kind, name).get(number) if number else Versions(lake, kind, name).newest()


def require(lake: Lake, kind: Kind[M], reference: str, hint: str = "") -> Version[M]:
    if version := find(lake, kind, reference):
        return version
    known, remedy = short_list(newest_of_each(lake, kind)), f"Make it with `lakeloc {kind.made_by}`, or check --lake."
    raise InputError(f"{lake.root} has no {kind} {reference} (its {kind}s: {known}). {remedy}{hint}")
