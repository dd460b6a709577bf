"""Finding the matrices among a user's files: 10x folders, archives, and the downloads of HCL, MCA and scDeepSort."""

import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from lakeloc.cells.reading.opening import HDF5, MATRIX_MARKET, OF_R, TEXT, ZARR_MARKERS
from lakeloc.cells.reading.tenx import companion_names
from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.datasets import column_key
from lakeloc.lake.storage import basename, is_hidden, parent
from lakeloc.tabular.sheets import reading

ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
MATRICES = (*HDF5, *MATRIX_MARKET, *TEXT, *OF_R, ".zarr.zip", "_data.gz")
NOT_A_MATRIX = re.compile(
    r"(barcodes|features|genes)\.tsv|readme|licen[cs]e|md5|metadata|molecule_info|metrics_summary|"
    r"^(samples?|labels?|annotations?|manifest)[._]|_celltype\.csv|anno\.csv|cellassignments|cell_info",
    re.IGNORECASE,
)
DGE = re.compile(r"(.+?)[._]?(rm\.?batch)?[._]?dge\.txt(\.gz)?", re.IGNORECASE)
DGE_LABELS = re.compile(r"(.+?)[._]?(rm\.?batch)?[._]?anno\.csv", re.IGNORECASE)
SCDEEPSORT = re.compile(r"((?:human|mouse)_(.+?)\d+)_data(\.csv|\.gz|\.csv\.gz)")
HCL_ATLAS, HCL_SHEET, MCA_TABLE = "hcl_fig1_adata.h5ad", "hcl_fig1_cell_info.xlsx", "mca_cellassignments.csv"


@dataclass(frozen=True)
class MatrixFile:
    """One matrix."""

    name: str
    """Where the user has it."""
    url: str
    """Where it can be read: elsewhere, if it came out of an archive."""
    columns: dict[str, str | None] = field(default_factory=dict)
    """Metadata of all its cells."""
    labels: str | None = None
    labels_by_position: bool = False
    known_layout: bool = False
    one_of_many: bool = False

    @property
    def stem(self) -> str:
        """What a person would call the sample."""
        generic = r"[._]?((sample_)?(filtered|raw)_\w+_bc_matri\w+|matrix|outs|count)(\..*)?$|\.[a-z].*$"
        parts = re.sub(r"(_matrices)/[^/]+/", r"\1/", self.name).split("/")
        names = (re.sub(generic, "", part) for part in reversed(parts))
        return next(filter(None, names), "sample")


def is_archive(url: str) -> bool:
    return url.lower().endswith(ARCHIVES) and not url.lower().endswith(".zarr.zip")


def is_binary_matrix(url: str) -> bool:
    """A text file could as well be a table of anything else."""
    return basename(url) in ZARR_MARKERS or (url.lower().endswith(MATRICES) and not url.lower().endswith(TEXT))


def tissue_of(sample: str) -> str:
    """`AdultLung1` is Lung. Fetal and neonatal tissues stay apart, as in both atlases."""
    return re.sub(r"^adult[-_ ]?|[-_ ]?\d+$", "", sample, flags=re.IGNORECASE) or sample


def matrix_locations(urls: Sequence[str], root: str) -> list[str]:
    """The matrices among the files under `root`; a Zarr store counts as one."""
    stores: list[str] = []
    for folder in sorted({parent(url) for url in urls if basename(url) in ZARR_MARKERS}, key=len):
        if not folder.startswith(tuple(f"{store}/" for store in stores)):
            stores.append(folder)
    inside = tuple(f"{store}/" for store in stores)
    loose = (url for url in urls if not url.startswith(inside) and not is_hidden(url, root))
    others = {url for url in urls if url.lower().endswith((*TEXT, ".h5")) and NOT_A_MATRIX.search(basename(url))}
    named = (url for url in loose if url.lower().endswith(MATRICES) and url not in others)
    return sorted([*stores, *named])


def cell_ranger_run(url: str) -> str | None:
    """For one of Cell Ranger's filtered matrices, what the paths of its run's other files start with."""
    match = re.match(r"(.*?)(sample_)?filtered_(feature_bc_matrix|gene_bc_matrices)", url)
    return match[1] if match else None


def companions(url: str) -> list[str]:
    """The files that belong to a matrix which is named on its own: its 10x lists, or its layout's labels."""
    folder, name = parent(url), basename(url)
    if name.lower().endswith(MATRIX_MARKET):
        beside = (f"{folder}/{each}" for names in companion_names(name).values() for each in names)
        return list(filter(storage.exists, beside))
    if not _with_layout(MatrixFile(url, url), {}).known_layout:
        return []
    tables = {each.lower(): f"{folder}/{each}" for each in storage.children(folder)}
    labels = _with_layout(MatrixFile(url, url), tables).labels
    return [labels] if labels else []


@contextmanager
def discover(source: str, ignored: Sequence[str]) -> Iterator[tuple[list[MatrixFile], list[str]]]:
    """The matrices at a path, with the labels that their layouts put beside them, and notes on what is left out."""
    urls = [file.url for file in storage.files(source) if file.url not in ignored or file.url == source]
    with ExitStack() as stack:
        found = {url: url for url in urls if not is_archive(url)}
        for archive in (url for url in urls if is_archive(url) and not is_hidden(url, source)):
            folder = stack.enter_context(_unpacked(archive))
            found |= {archive + file.url.removeprefix(folder): file.url for file in storage.files(folder)}
        names = [source] if source in found else matrix_locations(list(found), source)
        names, notes = _without_second_copies(names)
        found |= {url: url for url in companions(source)}
        tables = {basename(name).lower(): url for name, url in found.items() if not is_hidden(name, parent(source))}
        items = (MatrixFile(name, found.get(name) or _store_url(name, found)) for name in names)
        yield [_with_layout(item, tables) for item in items], notes


def _store_url(store: str, found: dict[str, str]) -> str:
    return parent(next(found[f"{store}/{marker}"] for marker in ZARR_MARKERS if f"{store}/{marker}" in found))


@contextmanager
def _unpacked(url: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="lakeloc-") as folder:
        with storage.local_copy(url) as path, reading(url):
            try:
                if url.lower().endswith(".zip"):
                    shutil.unpack_archive(path, folder, "zip")
                else:
                    with tarfile.open(path) as archive:
                        archive.extractall(folder, filter="data")
            except (tarfile.TarError, shutil.ReadError) as error:
                raise EOFError(error) from error
        yield folder


def _without_second_copies(names: list[str]) -> tuple[list[str], list[str]]:
    notes = []
    if atlas := [name for name in names if basename(name).lower() == HCL_ATLAS]:
        if len(names) > 1:
            notes.append(f"{atlas[0]} holds the whole atlas, so the {len(names) - 1} other matrices are left out")
        return atlas[:1], notes
    for run in sorted({run for name in names if (run := cell_ranger_run(name)) is not None}):
        filtered = [name for name in names if cell_ranger_run(name) == run]
        in_outs = run.endswith(("/outs/", "/count/"))
        others = (run,) if in_outs else (f"{run}raw_", f"{run}analysis/", f"{run}filtered_")
        chosen = next((name for name in filtered if name.endswith(".h5")), None)
        if chosen is None and len(filtered) > 1:
            raise InputError(f"{run} has a matrix for each of several genomes. Give the folder of one: {filtered[0]}.")
        chosen = chosen or filtered[0]
        if left_out := {name for name in names if name.startswith(others) and name != chosen}:
            notes.append(f"of Cell Ranger's output, the filtered matrix is read: {chosen}")
            names = [name for name in names if name not in left_out]
    matches = {name: DGE.fullmatch(basename(name)) for name in names}
    cleaned = {column_key(match[1]) for match in matches.values() if match and match[2]}
    if raw := [name for name, match in matches.items() if match and not match[2] and column_key(match[1]) in cleaned]:
        notes.append(f"{len(raw)} dge files are left out, because their rmbatch versions are here too")
    return [name for name in names if name not in raw], notes


def _with_layout(item: MatrixFile, tables: dict[str, str]) -> MatrixFile:
    name = basename(item.name)
    if name.lower() == HCL_ATLAS:
        # The sheet's ids differ from the file's in case and spelling, but its rows are in the same order.
        return replace(item, labels=tables.get(HCL_SHEET), labels_by_position=True, known_layout=True)
    if match := SCDEEPSORT.fullmatch(name):
        labels = tables.get(f"{match[1]}_celltype.csv".lower())
        return replace(item, labels=labels, columns={"sample": match[1], "tissue": match[2]}, known_layout=True)
    if match := DGE.fullmatch(name):
        annotated = ((DGE_LABELS.fullmatch(table), url) for table, url in tables.items())
        own = (url for sample, url in annotated if sample and column_key(sample[1]) == column_key(match[1]))
        columns: dict[str, str | None] = {"sample": match[1], "tissue": tissue_of(match[1])}
        return replace(item, labels=next(own, tables.get(MCA_TABLE)), columns=columns, known_layout=True)
    return item
