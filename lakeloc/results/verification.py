"""`lakeloc verify`: reading everything that the lake stores, and saying what to redo about what is damaged."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lakeloc import storage
from lakeloc.errors import BrokenLink, Damaged, short_list
from lakeloc.lake.commits.tables import read_footer
from lakeloc.lake.models.stored import SPLITS, StoredModel
from lakeloc.lake.records.manifests import DatasetManifest, ModelManifest, Part
from lakeloc.lake.records.registry import all_formats
from lakeloc.lake.records.versions import DATASET, KINDS, Version, Versions, all_versions
from lakeloc.lake.root import Lake
from lakeloc.storage import parquet
from lakeloc.storage.checksums import read_checked, read_folder

Check = Callable[[], object]
"""A call that reads something from the lake, and raises `Damaged` if that is damaged."""


@dataclass
class Verification:
    """One pass over a lake. `counts` and `without_checksums` fill up while `problems` is iterated."""

    lake: Lake
    part_decoders: Mapping[str, Callable[[Lake, Any], None]]
    """Each family's check of a part that has no checksums, or is linked."""
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(["dataset", "model", "table"], 0))
    without_checksums: list[str] = field(default_factory=list)

    def problems(self) -> Iterator[str]:
        """Reads every version and every table, and yields a message with a remedy for each that is damaged."""
        for kind in KINDS:
            for versions in all_versions(self.lake, kind):
                for number in versions.numbers():
                    yield from self._version_problems(versions, number)

        for folder in ("tables", "history", "work"):
            for path in self.lake.files(folder):
                if path.endswith(".parquet"):
                    self.counts["table"] += 1
                    yield from self._table_problems(path)

    def _version_problems(self, versions: Versions[Any], number: int) -> Iterator[str]:
        """Yields a message if a version's manifest, or any of its data, is damaged."""
        kind = versions.kind
        manifest_path = versions.manifest_path(number)
        if not self.lake.read(manifest_path) or not _is_sound(partial(versions.get, number)):
            remedy = f"Restore it, or delete it and run `lakeloc {kind.made_by}` again."
            yield f"{self.lake.url(manifest_path)} is damaged. {remedy}"
            return
        version = versions.get(number)
        if not version:  # it was removed
            return

        self.counts[kind.name] += 1
        checks = self._dataset_checks(version) if kind is DATASET else self._model_checks(version)
        if kind is DATASET and not _is_superseded(version, versions):
            yield from self._link_problems(version)
        damaged = [path for path, check in checks.items() if not _is_sound(check)]
        if damaged:
            origin = short_list(version.manifest.sources, 3) if kind is DATASET else version.manifest.dataset
            yield (
                f"The {kind} {version} has {len(damaged):,} damaged or missing piece(s): {short_list(damaged, 3)}. "
                f"Restore them, or run `lakeloc rm {version} --kind {kind}` and then `lakeloc {kind.made_by}` on "
                f"{origin}."
            )

    def _link_problems(self, version: Version[DatasetManifest]) -> Iterator[str]:
        """Yields a message if a file that a dataset links to is not as it was. All its linked values are read."""
        manifest = version.manifest
        try:
            manifest.require_linked_files(self.lake)
            for part in manifest.parts:
                if part.is_linked:
                    self.part_decoders[manifest.family](self.lake, part)
        except BrokenLink as error:
            yield f"The dataset {version} cannot be used. {error}"
        except Damaged:  # in the lake itself, which gets a message of its own
            pass

    def _dataset_checks(self, version: Version[DatasetManifest]) -> dict[str, Check]:
        """Returns a check for each path of a dataset. A part that has no checksums can only be decoded."""
        parts = version.manifest.parts
        checks: dict[str, Check] = {}
        for part in parts:
            if not part.checksums:
                checks[part.path] = partial(self.part_decoders[version.manifest.family], self.lake, part)
            folders = tuple(f"{path}/" for path in part.checksums)
            for path in part.checksums:
                if not path.startswith(folders):  # else it is checked with its folder
                    checks[path] = partial(self._verify_checksum, part, path)

        for path in version.manifest.paths().difference(*(part.paths() for part in parts)):  # tables, such as its edits
            checks[path] = partial(parquet.read_required, self.lake.url(path))

        if not all(part.checksums for part in parts):
            self.without_checksums.append(f"the dataset {version}")
        return checks

    def _verify_checksum(self, part: Part, path: str) -> None:
        """Reads a file or a folder of a part, and raises `Damaged` if its checksum differs."""
        url = self.lake.url(path)
        is_file = [file.url for file in storage.files(url)] == [url]
        if is_file:
            read_checked(url, part.checksums[path])
        else:
            read_folder(url, part.checksums[path])

    def _model_checks(self, version: Version[ModelManifest]) -> dict[str, Check]:
        """Returns the one check of a model's folder, which reads its card, its weights and its tables."""

        def read_all() -> None:
            model = StoredModel.of(self.lake, version)
            model.arrays()
            for name in (*model.card.tables, SPLITS):
                model.table(name)
            if not model.card.checksums:
                self.without_checksums.append(f"the model {version}")

        return {version.manifest.folders[0]: read_all}

    def _table_problems(self, path: str) -> Iterator[str]:
        """Yields a message if a table's file is damaged, or if it holds current predictions whose run lacks a table."""
        area, table = path.split("/")[:2]
        url = self.lake.url(path)
        if not _is_sound(partial(_read_every_page, url)):
            yield f"{url} is damaged. {_table_remedy(area, table)}"
        elif area == "tables" and table in {formats.predictions.name for formats in all_formats()}:
            yield from self._companion_problems(path, table)

    def _companion_problems(self, path: str, table: str) -> Iterator[str]:
        """Yields a message for each table that the predictions' footer lists, if it is missing or of another run."""
        footer = read_footer(self.lake, path)
        if not footer:
            return
        for name in footer.tables:
            other_path = path.replace(table, name, 1)
            if not _is_sound(partial(read_footer, self.lake, other_path)):
                continue  # a damaged file gets a message of its own
            other_footer = read_footer(self.lake, other_path)
            if other_footer is None or other_footer.run != footer.run:
                yield f"{self.lake.url(other_path)} is missing, or is of another run. Annotate that dataset again."


def _is_superseded(version: Version[DatasetManifest], versions: Versions[DatasetManifest]) -> bool:
    """Whether a later version has all the same files. Ingesting again mends a link, though not the older version's."""
    try:
        newest = versions.newest() or version
    except Damaged:  # that manifest gets a message of its own
        return False
    return newest.number > version.number and version.manifest.files_read() <= newest.manifest.files_read()


def _table_remedy(area: str, table: str) -> str:
    """Says what to do about a damaged file of a table in tables/, history/ or work/."""
    if area == "work":
        return "Delete it; its job computes it again."
    if area == "history":
        return "Delete it, and run the job that made it again with --force."
    if table == "runs":
        return "Delete it."
    return "Run the job that made it again."


def _read_every_page(url: str) -> None:
    """Decodes a whole Parquet file, so that each page's checksum is verified."""
    with parquet.open_parquet(url) as file:
        for _ in file.iter_batches():
            pass


def _is_sound(check: Check) -> bool:
    """Runs a check, and tells whether it found no damage."""
    try:
        check()
    except Damaged:
        return False
    except FileNotFoundError:  # a job that is running has tidied it away
        pass
    return True
