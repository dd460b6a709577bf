"""What every reader returns: matrices of cells × genes and the cells' metadata, all read a range of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.store.matrices import Matrix
from lakeloc.cells.store.records import CensusOrigin
from lakeloc.cells.store.sample_names import sample_name
from lakeloc.errors import InputError

MOST_CELLS = 500_000_000
MOST_FEATURES = 2_000_000


@dataclass(frozen=True)
class MatrixFile:
    """One matrix among a user's files."""

    name: str
    """Where the user has the matrix."""
    url: str
    """Where the matrix can be read: elsewhere, if it came out of an archive."""
    columns: dict[str, str | None] = field(default_factory=dict)
    """Metadata that holds for all its cells."""
    sample: str | None = None
    """The sample's name: as the pipeline's layout tells it, until an ingest has made it unique."""
    metadata: str | None = None
    """The URL of the pipeline's table about the cells."""
    labels: str | None = None
    """The URL of the table of labels."""
    tissue_labels: str | None = None
    """The URL of the Human Cell Landscape's archive of each tissue's own labels, which are finer than that table's."""
    labels_by_position: bool = False
    """Whether that table is joined by the order of its rows, and not by id."""
    labels_are_shared: bool = False
    """Whether that table may list other files' cells too."""
    is_atlas: bool = False
    """Whether the file is a download of one of the atlases whose layout `atlases` knows."""
    one_of_many: bool = False
    """Whether the dataset has other samples too, so that the cells need a column that names theirs."""
    met_conditions: tuple[str, ...] = ()
    """The job's conditions by which the source has chosen the cells already."""
    census: CensusOrigin | None = None
    credit: str | None = None

    @property
    def sample_name(self) -> str:
        """The sample that the layout names, or else the one that the file's name tells."""
        return self.sample or sample_name(self.name)


@dataclass(frozen=True)
class Slot:
    """One matrix of a file, such as X or a layer, opened only if it is looked at."""

    name: str
    var: pd.DataFrame
    open: Callable[[], Matrix]
    is_by_cell: bool = True
    """Whether a range of its cells can be read without going through the whole matrix."""

    def __str__(self) -> str:
        return self.name


@dataclass
class Expression:
    """An open expression file. `obs` and `obsm` read the metadata and the embeddings of a range of cells."""

    format: str
    n_cells: int
    slots: list[Slot]
    obs: Callable[[int, int], pd.DataFrame]
    obsm: Callable[[int, int], dict[str, np.ndarray]] = lambda start, stop: {}
    counts_per_cell: float | None = None
    """If the format vouches for raw counts of just the measured genes: how many values a cell has, on average."""


def check_size(n_cells: int, n_features: int) -> None:
    """Refuses a matrix that is empty, or over the limits for one file."""
    if n_cells > MOST_CELLS or n_features > MOST_FEATURES:
        cause = f"{n_cells:,} cells × {n_features:,} features is over the limit of {MOST_CELLS:,} × {MOST_FEATURES:,}"
        raise InputError(f"{cause} for one file. Split it by sample, and keep only genes.")
    if not n_cells or not n_features:
        raise InputError(f"it holds {n_cells} cells and {n_features} genes. Give a file with an expression matrix.")


def obs_from_ids(ids: Any) -> Callable[[int, int], pd.DataFrame]:
    """Returns the reader of `obs` for a file that has the cells' ids and no other metadata."""
    return lambda start, stop: pd.DataFrame(index=decode_array(ids[start:stop]))


def decode_array(values: Any) -> np.ndarray:
    """Returns an array from HDF5 or Zarr in native byte order, with any text in it as Python strings."""
    values = np.asarray(values)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind in "SOUT":
        return np.array([item.decode() if isinstance(item, bytes) else item for item in values.tolist()], object)
    return values
