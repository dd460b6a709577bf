"""Immutable versions of datasets and models. The commit is the creation of `vN.json`; there are no locks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from lakeloc import __version__
from lakeloc.contracts import InputError, some
from lakeloc.lake.names import split_reference
from lakeloc.lake.root import FORMAT_VERSION, Lake, check_format

Kind = Literal["dataset", "model"]
KINDS: tuple[Kind, ...] = ("dataset", "model")


@dataclass(frozen=True)
class Version:
    kind: Kind
    name: str
    number: int
    manifest: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}@v{self.number}"

    @property
    def removed(self) -> bool:
        return self.manifest.get("removed", False)


@dataclass(frozen=True)
class Shelf:
    """All versions of one dataset or model."""

    lake: Lake
    kind: Kind
    name: str

    @property
    def path(self) -> str:
        return f"{self.kind}s/{self.name}"

    def data_folder(self, attempt: str) -> str:
        return f"{self.path}/data/{attempt}"

    def numbers(self) -> list[int]:
        matches = (re.fullmatch(r"v(\d+)\.json", name) for name in self.lake.children(self.path))
        return sorted(int(match[1]) for match in matches if match)

    def get(self, number: int) -> Version | None:
        manifest = self.lake.read_json(f"{self.path}/v{number}.json")
        if manifest is None:
            return None
        check_format(manifest["format_version"], f"The {self.kind} {self.name}@v{number}")
        return Version(self.kind, self.name, number, manifest)

    def newest_first(self, *, with_removed: bool = False) -> Iterator[Version]:
        for number in reversed(self.numbers()):
            if (version := self.get(number)) and (with_removed or not version.removed):
                yield version

    def made_from(self, fingerprint: str) -> Version | None:
        return next(
            (version for version in self.newest_first() if version.manifest["fingerprint"] == fingerprint), None
        )

    def require_family(self, family: str) -> None:
        if (newest := next(self.newest_first(), None)) and newest.manifest["family"] != family:
            raise InputError(
                f"The {self.kind} {newest} is of {newest.manifest['family']}, not {family}. Choose another name."
            )

    def superseded(self, version: Version) -> list[str]:
        """A warning, if the bare name means another version."""
        newest = next(self.newest_first())
        return (
            []
            if newest == version
            else [f"{self.name} alone means {newest}. Write {version}, or add --force to make it the newest."]
        )

    def commit(self, manifest: dict[str, Any]) -> Version:
        """Publishes a version, or adopts the one that another attempt at the same run has published."""
        created = datetime.now(UTC).isoformat()
        manifest = {"format_version": FORMAT_VERSION, "lakeloc_version": __version__, "created_at": created, **manifest}
        while True:
            number = max(self.numbers(), default=0) + 1
            for version in self.newest_first():
                if version.manifest["run"] == manifest["run"]:
                    return version
            if self.lake.create_json(f"{self.path}/v{number}.json", manifest):
                return Version(self.kind, self.name, number, manifest)

    def withdraw(self, version: Version) -> None:
        """Leaves a marker in the version's place, so that its number is never used again."""
        marker = {"format_version": FORMAT_VERSION, "removed": True, "fingerprint": version.manifest["fingerprint"]}
        self.lake.write_json(f"{self.path}/v{version.number}.json", marker)


def shelves(lake: Lake, kind: Kind) -> list[Shelf]:
    return [Shelf(lake, kind, name) for name in lake.children(f"{kind}s")]


def find(lake: Lake, kind: Kind, reference: str) -> Version | None:
    name, number = split_reference(reference)
    shelf = Shelf(lake, kind, name)
    version = shelf.get(number) if number else next(shelf.newest_first(), None)
    return None if version is None or version.removed else version


def require(lake: Lake, kind: Kind, reference: str) -> Version:
    if version := find(lake, kind, reference):
        return version
    newest = (next(shelf.newest_first(), None) for shelf in shelves(lake, kind))
    raise InputError(
        f"{lake.root} has no {kind} {reference} (its {kind}s: {some(filter(None, newest))}). "
        f"Make it with `lakeloc {'ingest' if kind == 'dataset' else 'train'}`, or check --lake."
    )
