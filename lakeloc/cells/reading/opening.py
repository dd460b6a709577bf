"""From a file to its reader, and from a reader's failure to a message."""

import errno
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import zarr

from lakeloc.cells.reading.anndata_file import read_anndata
from lakeloc.cells.reading.delimited import read_delimited
from lakeloc.cells.reading.expression import Expression
from lakeloc.cells.reading.loom import read_loom
from lakeloc.cells.reading.tenx import companion_names, genome_groups, read_10x_h5, read_10x_mtx
from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.tabular.sheets import reading

CACHE_BYTES = 64 << 20
HDF5 = (".h5ad", ".h5", ".hdf5", ".loom")
MATRIX_MARKET = (".mtx", ".mtx.gz")
TEXT = tuple(f"{kind}{gz}" for kind in (".csv", ".tsv", ".txt", ".tab") for gz in ("", ".gz"))
OF_R = (".rds", ".rda", ".rdata", ".h5seurat", ".rds.gz")
ZARR_MARKERS = ("zarr.json", ".zgroup")
CONVERT_IN_R = """it is an R object. Convert it in R, and ingest the result:
  x <- readRDS("FILE.rds")
  if (inherits(x, "Seurat")) x <- Seurat::as.SingleCellExperiment(x)
  zellkonverter::writeH5AD(x, "FILE.h5ad", X_name = "counts")"""


@contextmanager
def errors_naming(name: str) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in reading it."""
    with reading(name):
        try:
            yield
        except InputError as error:
            raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None
        except (UnicodeDecodeError, FileNotFoundError):
            raise
        except (OSError, ValueError, KeyError, IndexError, RuntimeError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, and not the file's
                raise
            raise InputError(f"{name} is truncated or damaged ({error}). Copy or save it again.") from error


@contextmanager
def open_expression(url: str, name: str, genes_in: str | None = None) -> Iterator[Expression]:
    """`name` is what messages call the file."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lakeloc-")))
        path = stack.enter_context(storage.local_copy(url))
        if path.name.lower().endswith(MATRIX_MARKET) and not storage.is_local(url):
            for companion in (each for names in companion_names(path.name).values() for each in names):
                if storage.exists(beside := f"{storage.parent(url)}/{companion}"):
                    path.with_name(companion).write_bytes(storage.read(beside))
        with errors_naming(name):
            expression = _read(path, scratch, stack, genes_in)
        yield expression


def _read(path: Path, scratch: Path, stack: ExitStack, genes_in: str | None) -> Expression:
    name = path.name.lower()
    if name.endswith(OF_R):
        raise InputError(CONVERT_IN_R.replace("FILE", path.stem))
    if path.is_dir():
        return read_anndata(zarr.open_group(zarr.storage.LocalStore(path), mode="r"), "AnnData Zarr", scratch)
    if name.endswith(".zarr.zip"):
        with zipfile.ZipFile(path) as archive:
            markers = [member for member in archive.namelist() if storage.basename(member) in ZARR_MARKERS]
        store = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
        root = storage.parent(min(markers, key=len, default=""))
        return read_anndata(zarr.open_group(store, mode="r", path=root), "AnnData Zarr", scratch)
    if name.endswith(MATRIX_MARKET):
        return read_10x_mtx(path, scratch)
    if name.endswith(HDF5) or h5py.is_hdf5(path):
        try:
            file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES, locking=False))
        except OSError:  # if a backed AnnData has it open, HDF5 insists on the same locking
            file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES))
        if isinstance(file.get("matrix"), h5py.Dataset):
            return read_loom(file)
        return read_10x_h5(file) if "obs" not in file and genome_groups(file) else read_anndata(file, "h5ad", scratch)
    if name.endswith((".xlsx", ".xls", ".rar", ".7z", ".h5ad.gz", ".loom.gz")):
        raise InputError("this kind of file is not read as a matrix. Unpack it, or save it as CSV or h5ad.")
    return read_delimited(path, scratch, genes_in)
