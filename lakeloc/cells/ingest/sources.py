"""The matrices that an ingest names, by their paths or in a sample sheet, and those that lie in the inbox."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Protocol

from lakeloc import console, storage
from lakeloc.cells.formats import layouts
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.formats.opening import open_matrix
from lakeloc.cells.formats.pipeline_outputs import WORK_FOLDER, PipelineRun, find_runs
from lakeloc.cells.ingest.census.sources import SomaSource
from lakeloc.cells.ingest.messages import merge_messages
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.samples import real_path
from lakeloc.errors import InputError
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.root import Lake
from lakeloc.tabular.sheets import read_sheet


class Sources(Protocol):
    """Where the matrices of an ingest come from: files, or memory."""

    names: list[str]

    @property
    def inputs(self) -> list[storage.File]:
        """Every file that decides the result."""

    def matrices(self) -> AbstractContextManager[list[MatrixFile]]:
        """Lists the matrices, which can be opened until the context ends."""

    def open(self, item: MatrixFile) -> AbstractContextManager[Expression]:
        """Opens one of the matrices."""


def sources_of(lake: Lake, spec: IngestCells) -> Sources:
    """Returns the reader of a job's sources: a SOMA experiment, or files."""
    if any(_is_soma(lake.resolve(path)) for path in spec.sources):
        return SomaSource(lake, spec)
    if spec.census or spec.census_tissue or spec.cells_per_type:
        raise InputError("census, census_tissue and cells_per_type are for a source such as census://homo_sapiens.")
    return FileSources(lake, spec)


def _is_soma(url: str) -> bool:
    """Whether a source is the Census, or a folder with the mark of a TileDB group."""
    if storage.is_catalogue(url):
        return url.startswith("census://")
    if url.lower().endswith(layouts.MATRIX_SUFFIXES) or layouts.is_archive(url) or storage.is_web(url):
        return False
    storage.check_reachable(url)
    return bool(storage.files(f"{url}/__group"))


class FileSources:
    """The files and folders that a job names, directly or in its sample sheet."""

    def __init__(self, lake: Lake, spec: IngestCells) -> None:
        self.lake = lake
        self.spec = spec
        self.tables = [lake.resolve(path) for path in spec.tables()]
        self.unpacked: list[str] = []
        """While the matrices are listed, the temporary folder of each archive."""

        in_sample_sheet = _read_sample_sheet(lake.resolve(spec.samples)) if spec.samples else {}
        self.columns_by_source: dict[str, dict[str, str | None]] = {lake.resolve(path): {} for path in spec.sources}
        self.columns_by_source |= in_sample_sheet
        self.names = list(self.columns_by_source)
        if not self.names and not spec.drop:
            raise InputError("There is nothing to ingest. Name files or folders, or give --samples.")

        companions = [url for source in self.names for url in layouts.companions(source)]
        self.inputs = require_files(self.names, spec.if_missing) + require_files(self.tables + companions)

    @contextmanager
    def matrices(self) -> Iterator[list[MatrixFile]]:
        """Yields the matrices of all sources, with their columns from the sample sheet and their archives unpacked."""
        spec = self.spec
        items: dict[str, MatrixFile] = {}
        notes_by_source = {}
        self.unpacked = []
        with ExitStack() as archives:
            for url, columns in self.columns_by_source.items():
                discovery = archives.enter_context(layouts.discover(url, self.tables))
                self.unpacked += discovery.unpacked
                notes_by_source[url] = discovery.notes
                if not discovery.items:
                    remedy = spec.if_missing or "Give h5ad, Zarr, 10x, loom, rds or text files."
                    raise InputError(f"{url} holds no expression matrix. {remedy}")
                for item in discovery.items:
                    path = real_path(item.name)
                    if path in items and items[path].name != item.name:
                        raise InputError(f"{items[path].name} and {item.name} are one file. Give it once.")
                    items[path] = replace(item, columns=item.columns | columns)
            console.note(*merge_messages(notes_by_source))

            if spec.labels_by == "position" and len(items) > 1:
                raise InputError(f"Labels are joined by position to one file, and there are {len(items)}. Join by id.")
            has_several_samples = len(items) > 1 or spec.append
            yield [replace(item, one_of_many=item.one_of_many or has_several_samples) for item in items.values()]

    def open(self, item: MatrixFile) -> AbstractContextManager[Expression]:
        return open_matrix(item, self.spec.genes_in)


def _read_sample_sheet(url: str) -> dict[str, dict[str, str | None]]:
    """Returns the metadata of each source in a sample sheet, by the source's URL."""
    sheet = read_sheet(url, expect="path")
    paths = sheet.required_column("path")
    samples = sheet.required_column("sample")
    metadata = sheet.rows.drop(columns=[paths.name, samples.name]).filter(regex=r"^(?!unnamed_\d+$)")

    columns_by_source = {}
    for line, path in paths.items():
        source = storage.resolve(path.replace("\\", "/"), storage.parent(url))
        if source in columns_by_source:
            raise InputError(f"{url}, line {line}: {path} is listed twice. Keep one row.")
        columns_by_source[source] = {"sample": samples[line], **metadata.loc[line].to_dict()}
    return columns_by_source


def inbox_items(files: Mapping[str, storage.File], inbox: str) -> dict[str, list[storage.File]]:
    """Returns each thing in the inbox that can be ingested on its own, by its URL, with all its files."""
    matrices = layouts.matrix_locations(files, inbox)
    archives = [url for url in files if layouts.is_archive(url) and not storage.is_hidden(url, inbox)]
    archives = [url for url in archives if not WORK_FOLDER.search(url)]
    runs = find_runs(matrices, files)

    items = {}
    for candidate in matrices + archives:
        url = _inbox_item_url(candidate, inbox, runs, matrices)
        if url is None:
            continue
        contents = [files[url]] if url in files else [file for file in files.values() if file.url.startswith(f"{url}/")]
        companions = [files[companion] for companion in layouts.companions(url) if companion in files]
        items[url] = contents + companions
    return items


def _inbox_item_url(url: str, inbox: str, runs: list[PipelineRun], matrices: list[str]) -> str | None:
    """Returns the file or folder under which a matrix or archive is ingested, or None if its run has a better one.

    A run's folder is one item, with its tables, unless it holds other matrices too.
    """
    run = next((run for run in runs if run.owns(url)), None)
    if run:
        has_a_folder = run.prefix.endswith("/") and run.prefix != f"{inbox}/"
        if has_a_folder and not _holds_foreign_matrices(run, matrices):
            url = run.prefix.rstrip("/")
        elif url not in run.matrices:
            return None

    if storage.basename(url) in ("matrix.mtx", "matrix.mtx.gz") and storage.parent(url) != inbox:
        return storage.parent(url)
    return url


def _holds_foreign_matrices(run: PipelineRun, matrices: list[str]) -> bool:
    """Returns whether a run's folder holds a matrix that is no part of the run."""
    return any(url.startswith(run.prefix) and not run.owns(url) for url in matrices)
