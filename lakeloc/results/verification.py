"""`lakeloc verify`: reading everything that the lake stores, and saying what to redo about what is damaged."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lakeloc.contracts import Damaged, short_list
from lakeloc.families import families, family
from lakeloc.lake import parquet, storage
from lakeloc.lake.checksums import read_checked, read_folder
from lakeloc.lake.models import SPLITS, StoredModel
from lakeloc.lake.records import DatasetManifest, ModelManifest, Part
from lakeloc.lake.root import Lake
from lakeloc.lake.tables import read_footer
from lakeloc.lake.versions import DATASET, KINDS, Version, Versions, all_versions


@dataclass
class Verification:
    lake: Lake
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(["dataset", "model", "table"], 0))
    without_checksums: list[str] = field(default_factory=list)

    def problems(self) -> Iterator[str]:
        for kind in KINDS:
            for versions in all_versions(self.lake, kind):
                for number in versions.numbers():
                    yield from self._version(versions, number)
        for path in (path for folder in ("tables", "history", "work") for path in self.lake.files(folder)):
            if path.endswith(".parquet"):
                self.counts["table"] += 1
                yield from self._table(path)

    def _version(self, versions: Versions[Any], number: int) -> Iterator[str]:
        kind, path = versions.kind, versions.manifest_path(number)
        if not (self.lake.read(path) and _is_sound(partial(versions.get, number))):
            yield f"{self.lake.url(path)} is damaged. Restore it, or delete it and run `lakeloc {kind.made_by}` again."
            return
        if not (version := versions.get(number)):
            return
        self.counts[kind.name] += 1
        checks = self._dataset_checks(version) if kind is DATASET else self._model_checks(version)
        if bad := [path for path, check in checks.items() if not _is_sound(check)]:
            origin = short_list(version.manifest.sources, 3) if kind is DATASET else version.manifest.dataset
            yield (
                f"The {kind} {version} has {len(bad):,} damaged or missing piece(s): {short_list(bad, 3)}. Restore "
                f"them, or run `lakeloc rm {version} --kind {kind}` and then `lakeloc {kind.made_by}` on {origin}."
            )

    def _dataset_checks(self, version: Version[DatasetManifest]) -> dict[str, Callable[[], object]]:
        parts, checks = version.manifest.parts, dict[str, Callable[[], object]]()
        for part in parts:
            if not part.checksums:
                checks[part.path] = partial(family(version.manifest.family).read_part, self.lake, part)
            checks |= {path: partial(self._compare, part, path) for path in _outermost(part.checksums)}
        if not all(part.checksums for part in parts):
            self.without_checksums.append(f"the dataset {version}")
        return checks

    def _compare(self, part: Part, path: str) -> None:
        url = self.lake.url(path)
        is_file = [file.url for file in storage.files(url)] == [url]
        (read_checked if is_file else read_folder)(url, part.checksums[path])

    def _model_checks(self, version: Version[ModelManifest]) -> dict[str, Callable[[], object]]:
        def read_all() -> None:
            model = StoredModel.of(self.lake, version)
            model.arrays()
            for name in (*model.card.tables, SPLITS):
                model.table(name)
            if not model.card.checksums:
                self.without_checksums.append(f"the model {version}")

        return {version.manifest.folders[0]: read_all}

    def _table(self, path: str) -> Iterator[str]:
        area, table = path.split("/")[:2]
        if not _is_sound(partial(_read_every_page, self.lake.url(path))):
            remedy = {
                "tables": "Delete it." if table == "runs" else "Run the job that made it again.",
                "history": "Delete it, and run the job that made it again with --force.",
                "work": "Delete it; its job computes it again.",
            }
            yield f"{self.lake.url(path)} is damaged. {remedy[area]}"
        elif area == "tables" and table in {each.predictions.name for each in families()}:
            footer = read_footer(self.lake, path)
            for other in (path.replace(table, name, 1) for name in (footer.tables if footer else [])):
                if _is_sound(partial(read_footer, self.lake, other)):
                    found = read_footer(self.lake, other)
                    if footer and (found is None or found.run != footer.run):
                        yield f"{self.lake.url(other)} is missing, or is of another run. Annotate that dataset again."


def _outermost(paths: dict[str, int]) -> list[str]:
    return [path for path in paths if not any(path.startswith(f"{other}/") for other in paths)]


def _read_every_page(url: str) -> None:
    with parquet.open_parquet(url) as file:
        for _ in file.iter_batches():
            pass


def _is_sound(check: Callable[[], object]) -> bool:
    try:
        check()
    except Damaged:
        return False
    except FileNotFoundError:  # a job that is running has tidied it away
        pass
    return True
