"""What both kinds of ingest share: one version for one set of inputs, built from parts that survive a crash."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lakeloc import console
from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt
from lakeloc.lake.versions import Shelf, Version
from lakeloc.spec import IngestCells, IngestImages


class MissingDownload(InputError):
    """A job's sources are absent, and the job says where to get them."""


class Withdrawn(Exception):
    """These very inputs made a version that a user has removed."""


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


@dataclass(frozen=True)
class Draft:
    """A version in the making."""

    lake: Lake
    folder: str
    work: str

    def finished(self, key: str) -> Any:
        """What this attempt or an earlier one recorded on finishing a step, if its files are still there."""
        receipt = self.lake.read_json(f"{self.work}/{key}.json")
        return receipt if receipt and all(map(self.lake.exists, receipt["needs"])) else None

    def record(self, key: str, parts: list[dict[str, Any]], /, **more: Any) -> dict[str, Any]:
        parts = [part for part in parts if part["n_rows"]]
        receipt = {"parts": parts, "needs": [part["index"] for part in parts], **more}
        self.lake.write_json(f"{self.work}/{key}.json", receipt)
        return receipt


def make_version(
    attempt: Attempt,
    spec: IngestCells | IngestImages,
    inputs: list[storage.File],
    build: Callable[[Draft], dict[str, Any]],
    *,
    revive: bool,
) -> Version:
    """`build` writes the parts and returns the manifest. It is not called if these inputs are stored already."""
    lake, shelf = attempt.lake, Shelf(attempt.lake, "dataset", spec.name)
    shelf.require_family(spec.kind.removeprefix("ingest-"))
    attempt.identify(spec.deciding("if_missing", "connections"), stamps(inputs), force=spec.force)
    version = None if spec.force else shelf.made_from(attempt.fingerprint)
    if version:
        console.say(f"These files are stored already, as {version}")
        attempt.warn(shelf.superseded(version))
    elif not revive and any(
        old.manifest["fingerprint"] == attempt.fingerprint for old in shelf.newest_first(with_removed=True)
    ):
        raise Withdrawn(f"{spec.name} was removed from the lake")
    else:
        attempt.begin_work()
        draft = Draft(lake, shelf.data_folder(attempt.id), attempt.work)
        try:
            manifest = build(draft)
        except InputError:
            lake.remove(draft.work)
            lake.remove(draft.folder)
            raise
        folders = sorted(
            {storage.parent(part[key]) for part in manifest["parts"] for key in ("index", "genes") if key in part}
        )
        version = shelf.commit({"run": attempt.run, "fingerprint": attempt.fingerprint, "folders": folders, **manifest})
        lake.remove(draft.work)
        if draft.folder not in version.manifest["folders"]:
            lake.remove(draft.folder)
    attempt.warn(version.manifest["warnings"])
    attempt.row |= {
        "dataset_version": version.number,
        **{key: version.manifest.get(key) for key in ("n_rows", "species")},
    }
    return version
