"""Manifests: the records of the versions of datasets and models, as far as all families share them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import Field

from lakeloc.lake.formats import Fields, Record, Upgrade, with_defaults
from lakeloc.lake.records.registry import formats_of
from lakeloc.lake.root import Lake
from lakeloc.storage import moved_url
from lakeloc.version import __version__


class RemovedVersion(Record):
    """The marker that stands in a removed version's place, so that its number is never used again."""

    removed: bool = True
    fingerprint: str


class Manifest(Record):
    """A version of a dataset or a model. The commit fills in the run and its fingerprint."""

    UPGRADES: ClassVar[Sequence[Upgrade]] = (with_defaults,)
    HAS_CHECKSUM = True

    family: str
    folders: list[str]
    run: str = ""
    fingerprint: str = ""
    lakeloc_version: str = __version__
    created_at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat())

    @classmethod
    def class_for(cls, fields: Mapping[str, Any]) -> type[Any]:
        """Returns the marker's class for a removed version, and the family's own class for a dataset."""
        if fields.get("removed"):
            return RemovedVersion
        if cls is DatasetManifest and "family" in fields:
            return formats_of(fields["family"]).manifest
        return cls

    def with_root(self, old_root: str, new_root: str) -> Self:
        """Returns a copy in which the addresses under one root lie under another. They are stored under `.`."""
        return self


class Part(Fields):
    """Some rows of a dataset: their data, and an index with their metadata as text."""

    n_rows: int
    path: str
    index: str
    checksums: dict[str, int] = {}
    """The checksum of each file or folder, by its path in the lake."""
    constants: dict[str, str] = {}
    """Metadata of all its rows, for columns that the index lacks."""
    copied_columns: dict[str, str] = {}
    """The stored column that stands in for each column that the index lacks."""
    first_path: str | None = None
    """The part that its rows were first stored in, if it was written anew without some of them."""

    @property
    def is_linked(self) -> bool:
        """Whether its data stays in the user's file."""
        return False

    def paths(self) -> set[str]:
        """Returns every path in the lake that this part needs."""
        return {self.path, self.index}


class Source(Fields):
    """A file that a model learned from."""

    name: str
    checksum: str | None = None
    label_column: str | None = None

    def __str__(self) -> str:
        labels = f"labels in {self.label_column}" if self.label_column else None
        return "; ".join(filter(None, [self.name, labels, self.checksum]))


def _distinct_values(manifests: Iterable[Manifest], field: str) -> list[str]:
    """Joins the manifests' lists in that field, in order and without repeats."""
    values = []
    for manifest in manifests:
        values += getattr(manifest, field)
    return list(dict.fromkeys(values))


def with_origin_step(fields: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a dataset's manifest of format 3. A drop has cleared its steps, and its files are then read again."""
    return {"origin_step": next(iter(fields.get("steps", [])), fields.get("fingerprint", ""))} | fields


class DatasetManifest(Manifest):
    """A version of a dataset: its parts in order, and what they hold. Each family adds fields of its own."""

    UPGRADES: ClassVar[Sequence[Upgrade]] = (with_defaults, with_defaults, with_origin_step)

    sources: list[str]
    inputs: list[str] | None = None
    """Every file that it was read from, with sheets and tables. Format 3 is the first to record them."""
    n_rows: int
    labels: dict[str, int]
    columns: list[str]
    warnings: list[str]
    parts: Sequence[Part]
    species: str | None = None
    checksums: dict[str, str] = {}
    """The checksums of the labelled sources, by URL."""
    steps: list[str] = []
    """A hash of each ingest, drop or correction that led to it, so that a rerun of one changes nothing."""
    origin_step: str = ""
    """The hash of the ingest that later steps have built on. Repeating that ingest means this version."""
    origin_options: dict[str, Any] | None = None
    """That ingest's options, without its sources."""
    corrections: list[str] = []
    """The names of the tables that `relabel` has applied."""
    made_of: list[str] = []
    """The versions of other datasets, if it only shares their parts."""

    @classmethod
    def concatenate(cls, manifests: Sequence[Self]) -> Self:
        """Concatenates manifests: returns one that has all their parts, in order."""
        species = {manifest.species for manifest in manifests} - {None}
        labels = Counter[str]()
        parts: list[Part] = []
        checksums: dict[str, str] = {}
        for manifest in manifests:
            labels.update(manifest.labels)
            parts += manifest.parts
            checksums |= manifest.checksums

        list_fields = ("folders", "sources", "columns", "warnings", "steps", "corrections", "made_of")
        other_fields: dict[str, Any] = {field: _distinct_values(manifests, field) for field in list_fields}
        other_fields |= cls.concatenated_family_fields(manifests)
        return cls(
            family=manifests[0].family,
            n_rows=sum(manifest.n_rows for manifest in manifests),
            labels=dict(labels.most_common()),
            parts=parts,
            species=species.pop() if len(species) == 1 else None,
            checksums=checksums,
            inputs=sorted(set[str]().union(*(manifest.users_files() for manifest in manifests))),
            **other_fields,
        )

    def with_root(self, old_root: str, new_root: str) -> Self:
        """Returns a copy in which the addresses of the users' files under one root lie under another."""
        move = partial(moved_url, old_root=old_root, new_root=new_root)
        changes = {
            "sources": list(map(move, self.sources)),
            "inputs": self.inputs and list(map(move, self.inputs)),
            "checksums": {move(url): checksum for url, checksum in self.checksums.items()},
        }
        return self.model_copy(update=changes)

    def with_constant(self, column: str, value_of: Callable[[Any], str]) -> Self:
        """Returns a copy in which each part that lacks the column has `value_of(part)` in all its rows."""
        parts = []
        for part in self.parts:
            constants = {column: value_of(part)} | part.constants
            parts.append(part.model_copy(update={"constants": constants}))
        columns = list(dict.fromkeys([*self.columns, column]))
        return self.model_copy(update={"parts": parts, "columns": columns})

    @classmethod
    def concatenated_family_fields(cls, manifests: Sequence[Self]) -> dict[str, Any]:
        """Returns the values of a family's own fields when manifests are concatenated."""
        return {}

    @property
    def has_edits(self) -> bool:
        """Whether a user has corrected or dropped any of its rows."""
        return bool(self.corrections)

    @property
    def first_sources(self) -> list[str]:
        """Its sources, without those that were appended."""
        return self.sources

    def paths(self) -> set[str]:
        """Returns every path in the lake that this version needs."""
        return {path for part in self.parts for path in part.paths()}

    def origin(self) -> list[str]:
        """Returns the lines in `lakeloc show` on what was read."""
        return self.sources

    def computed_columns(self) -> list[str]:
        """Returns the columns that the ingest computed, and that the files do not have."""
        return []

    def files_read(self) -> set[str]:
        """Returns the URLs of the user's files whose rows the dataset holds."""
        return set(self.sources)

    def require_linked_files(self, lake: Lake) -> None:
        """Raises BrokenLink if a file which holds the dataset's data has changed or gone."""

    def users_files(self) -> set[str]:
        """Returns what no output may replace: the recorded inputs, or else the sources with all that lies in them."""
        return {*self.sources, *self.files_read()} if self.inputs is None else set(self.inputs)

    def details(self) -> dict[str, str]:
        """Returns the family's own lines in `lakeloc show`."""
        return {}

    def credits(self) -> list[str]:
        """Returns the published studies that the rows are from, as far as their source has named them."""
        return []

    def source_facts(self) -> list[Source]:
        """Returns the sources for a model's card: without their folders, which mean nothing to a colleague."""
        return [Source(name=url.rpartition("/")[2], checksum=self.checksums.get(url)) for url in self.sources]


class TrainedOn(Fields):
    """The version of a dataset that a model was trained on."""

    name: str
    version: int
    run: str

    def __str__(self) -> str:
        return f"{self.name}@v{self.version}"


class ModelManifest(Manifest):
    """A version of a model in the lake. The model's card is in the first of its folders."""

    ancestors: list[str]
    dataset: TrainedOn
    n_rows: dict[str, int]
    checksums: dict[str, int] = {}
    """The checksums of the files that are added after the card is written."""
