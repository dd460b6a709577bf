"""From a file to its reader."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import h5py

from lakeloc import storage
from lakeloc.cells.formats.anndata_file import read_anndata
from lakeloc.cells.formats.archives import gunzip
from lakeloc.cells.formats.delimited import read_delimited
from lakeloc.cells.formats.expression import Expression, MatrixFile
from lakeloc.cells.formats.loom import read_loom
from lakeloc.cells.formats.matrix_market import companion_names, read_matrix_market
from lakeloc.cells.formats.mudata import read_mudata
from lakeloc.cells.formats.soma import SomaCells, open_soma
from lakeloc.cells.formats.tenx import genome_groups, read_10x_h5
from lakeloc.cells.formats.zarr_chunks import require_all_chunks
from lakeloc.cells.store.in_place import open_hdf5, open_zarr
from lakeloc.cells.store.linked_files import HDF5_SIGNATURE
from lakeloc.errors import InputError
from lakeloc.tabular.errors import errors_naming

HDF5_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".hdf5", ".loom")
R_SUFFIXES = (".rds", ".rda", ".rdata")
REMEDIES_FOR_UNSUPPORTED = {
    ".h5seurat": "Load it in R, and save it with saveRDS.",
    ".qs": "Load it in R with qs::qread, and save it with saveRDS.",
    ".qs2": "Load it in R with qs2::qs_read, and save it with saveRDS.",
    ".xlsx": "Save it as CSV.",
    ".xls": "Save it as CSV.",
    ".rar": "Unpack it.",
    ".7z": "Unpack it.",
}
GZIPPED_BINARY_SUFFIXES = tuple(f"{suffix}.gz" for suffix in (*HDF5_SUFFIXES, *R_SUFFIXES))
BINARY_SUFFIXES = (*HDF5_SUFFIXES, *R_SUFFIXES, *GZIPPED_BINARY_SUFFIXES, ".h5seurat", ".qs", ".qs2", ".zarr.zip")
MATRIX_MARKET_SUFFIXES = (".mtx", ".mtx.gz")
TEXT_SUFFIXES = tuple(f"{suffix}{gz}" for suffix in (".csv", ".tsv", ".txt", ".tab") for gz in ("", ".gz"))
ZARR_MARKERS = ("zarr.json", ".zgroup")


def open_matrix(item: MatrixFile, genes_in: str | None = None) -> AbstractContextManager[Expression]:
    """Opens one matrix of an ingest: a file, or chosen cells of a SOMA experiment."""
    return open_soma(item) if isinstance(item, SomaCells) else open_expression(item.url, item.name, genes_in)


@contextmanager
def open_expression(url: str, name: str, genes_in: str | None = None) -> Iterator[Expression]:
    """Opens an expression file of any format, in a folder or on S3. `name` is what messages call the file."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lakeloc-")))
        if storage.is_s3(url):
            with errors_naming(name):
                expression = _read_by_ranges(url, scratch, stack)
            if expression:
                yield expression
                return

        path = stack.enter_context(storage.local_copy(url))
        if path.name.lower().endswith(MATRIX_MARKET_SUFFIXES) and not storage.is_local(url):
            _download_companions(url, path)
        with errors_naming(name):
            if path.name.lower().endswith(GZIPPED_BINARY_SUFFIXES):
                path = gunzip(path, scratch)
            expression = _read_local(path, scratch, stack, genes_in)
        yield expression


def _download_companions(url: str, local_copy: Path) -> None:
    """Puts a remote Matrix Market file's lists of cells and genes beside its local copy."""
    folder = storage.parent(url)
    for name in set(companion_names(local_copy.name)) & set(storage.children(folder)):
        local_copy.with_name(name).write_bytes(storage.read(f"{folder}/{name}"))


def _read_by_ranges(url: str, scratch: Path, stack: ExitStack) -> Expression | None:
    """Opens a Zarr store or an HDF5 file on S3, to be fetched by ranges of bytes.

    Returns None for a format that is read from start to end, and so is copied first.
    """
    is_folder = [file.url for file in storage.files(url)] != [url]
    if is_folder:
        return _read_zarr_folder(url, scratch)

    if not url.lower().endswith(HDF5_SUFFIXES) or storage.read(url, 0, len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
        return None
    return _read_hdf5(open_hdf5(url, stack), scratch)


def _read_local(path: Path, scratch: Path, stack: ExitStack, genes_in: str | None) -> Expression:
    """Reads a local file or folder with the reader that its name or its first bytes call for."""
    name = path.name.lower()
    if path.is_dir():
        return _read_zarr_folder(str(path), scratch)
    if remedy := REMEDIES_FOR_UNSUPPORTED.get(path.suffix.lower()):
        raise InputError(f"this kind of file is not read as a matrix. {remedy}")
    if name.endswith(R_SUFFIXES):
        from lakeloc.cells.formats.rds import read_rds  # its parser takes half a second to load

        return read_rds(path)
    if name.endswith(".zarr.zip"):
        return _read_zipped_zarr(path, scratch, stack)
    if name.endswith(MATRIX_MARKET_SUFFIXES):
        return read_matrix_market(path, scratch)
    if h5py.is_hdf5(path):
        return _read_hdf5(open_hdf5(str(path), stack), scratch)
    if name.endswith(HDF5_SUFFIXES):
        raise InputError(
            "it is not an HDF5 file, though its name says so. A download may have saved a web page instead."
        )
    return read_delimited(path, scratch, genes_in)


def _read_zarr_folder(url: str, scratch: Path) -> Expression:
    root = open_zarr(url)
    require_all_chunks(root, {file.url.removeprefix(f"{url}/") for file in storage.files(url)})
    return read_anndata(root, "AnnData Zarr", scratch)


def _read_zipped_zarr(path: Path, scratch: Path, stack: ExitStack) -> Expression:
    """Reads the AnnData in a zip file, whose root is the outermost Zarr group there."""
    import zarr

    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    markers = [member for member in members if storage.basename(member) in ZARR_MARKERS]
    store = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
    root = zarr.open_group(store, mode="r", path=storage.parent(min(markers, key=len, default="")))
    require_all_chunks(root, set(members))
    return read_anndata(root, "AnnData Zarr", scratch)


def _read_hdf5(file: h5py.File, scratch: Path) -> Expression:
    """Reads an HDF5 file as loom, MuData, 10x or AnnData, according to the groups in it."""
    if isinstance(file.get("matrix"), h5py.Dataset):
        return read_loom(file, scratch)
    if "mod" in file:
        return read_mudata(file, scratch)
    if "obs" not in file and genome_groups(file):
        return read_10x_h5(file)
    return read_anndata(file, "h5ad", scratch)
