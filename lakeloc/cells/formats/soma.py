"""Cells of a TileDB-SOMA experiment, on a disk or on S3. Only the chosen cells are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from lakeloc import storage
from lakeloc.cells.formats.expression import Expression, MatrixFile, Slot, check_size
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.errors import InputError, StorageError, require_extra, short_list

JOIN_ID = "soma_joinid"
PRESENCE = "feature_dataset_presence_matrix"
BUFFER_BYTES = 32 << 20


@dataclass(frozen=True)
class SomaStore:
    """The address of a SOMA object."""

    url: str
    public_region: str | None = None
    """For the public Census, which lies on Amazon's S3 whatever store the lake is on."""

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yields the open object."""
        soma = require_extra("tiledbsoma", "census", "A TileDB-SOMA experiment")
        with self.translating_errors():
            opened = soma.open(self.url, context=_context(tuple(self._config().items())))
        with opened:
            yield opened

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Raises TileDB's failures as faults of the store, so that an ingest keeps its finished parts."""
        soma = require_extra("tiledbsoma", "census", "A TileDB-SOMA experiment")
        try:
            yield
        except (soma.SOMAError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise StorageError(
                f"{self.url} could not be read ({cause}). Check it, and run the command again."
            ) from error

    def _config(self) -> dict[str, str]:
        """Returns TileDB's settings. It has an S3 client of its own, which is given what lakeloc's would use."""
        config = {"soma.init_buffer_bytes": str(BUFFER_BYTES)}
        if not storage.is_s3(self.url):
            return config
        connection = storage.load_s3().connection(self.url, self.public_region)
        config["vfs.s3.region"] = connection.region
        if connection.endpoint_url:
            scheme, _, host = connection.endpoint_url.partition("://")
            config["vfs.s3.scheme"] = scheme
            config["vfs.s3.endpoint_override"] = host
            config["vfs.s3.use_virtual_addressing"] = str(host.endswith("amazonaws.com")).lower()
        if not connection.credentials:
            return config | {"vfs.s3.no_sign_request": "true"}
        return config | {
            "vfs.s3.aws_access_key_id": connection.credentials.access_key,
            "vfs.s3.aws_secret_access_key": connection.credentials.secret_key,
            "vfs.s3.aws_session_token": connection.credentials.token or "",
            "vfs.s3.requester_pays": str(connection.requester_pays).lower(),
        }


@lru_cache(2)
def _context(config: tuple[tuple[str, str], ...]) -> Any:
    import tiledbsoma

    return tiledbsoma.SOMATileDBContext(tiledb_config=dict(config))


@dataclass(frozen=True, eq=False, kw_only=True)
class SomaCells(MatrixFile):
    """Chosen cells of an experiment. In the Census, they are of one dataset."""

    store: SomaStore
    runs: np.ndarray = field(repr=False)
    """The start and the stop of each run of consecutive join ids."""
    dataset_row: int | None = None
    """The dataset's row in the Census's presence matrix."""
    values_per_cell: float | None = None

    @property
    def n_cells(self) -> int:
        return int(np.diff(self.runs).sum())

    def join_ids(self) -> np.ndarray:
        lengths = np.diff(self.runs).ravel()
        cells_before = np.cumsum(lengths) - lengths
        return np.arange(lengths.sum()) + np.repeat(self.runs[:, 0] - cells_before, lengths)


def _coordinates(join_ids: np.ndarray) -> tuple[Any]:
    """Returns sorted join ids as TileDB reads them fastest. Its slices include their ends."""
    first = int(join_ids[0])
    last = int(join_ids[-1])
    return (slice(first, last),) if last - first + 1 == len(join_ids) else (pa.array(join_ids),)


@dataclass
class _SomaMatrix:
    """The chosen cells and the measured genes of a sparse array."""

    store: SomaStore
    array: Any
    cell_ids: np.ndarray
    gene_ids: np.ndarray

    def __post_init__(self) -> None:
        self.shape = (len(self.cell_ids), len(self.gene_ids))
        self.column_of_id = np.full(self.gene_ids[-1] + 2, -1, np.int32)
        self.column_of_id[self.gene_ids] = np.arange(len(self.gene_ids))

    def rows(self, start: int, stop: int) -> sparse.csr_matrix:
        cell_ids = self.cell_ids[start:stop]
        batches = [(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        with self.store.translating_errors():
            for entries in self.array.read(_coordinates(cell_ids)).tables():
                rows = np.searchsorted(cell_ids, entries["soma_dim_0"].to_numpy()).astype(np.int32)
                columns = self.column_of_id.take(entries["soma_dim_1"].to_numpy(), mode="clip")
                values = entries["soma_data"].to_numpy().astype(np.float32, copy=False)
                is_measured = columns >= 0
                batches.append((values[is_measured], rows[is_measured], columns[is_measured]))
        values, rows, columns = map(np.concatenate, zip(*batches, strict=True))
        return sparse.csr_matrix((values, (rows, columns)), (len(cell_ids), len(self.gene_ids)))


@contextmanager
def open_soma(cells: SomaCells) -> Iterator[Expression]:
    """Opens the chosen cells as if they were a file."""
    store = cells.store
    join_ids = cells.join_ids()
    with store.open() as experiment:
        with store.translating_errors():
            if cells.dataset_row is None:
                slots = _slots_of_experiment(store, experiment, join_ids)
            else:
                slots = [_slot_of_census(store, experiment.ms["RNA"], join_ids, cells.dataset_row)]
        check_size(len(join_ids), len(slots[0].var))
        read_obs = partial(_read_obs, cells, experiment, join_ids)
        yield Expression("TileDB-SOMA", len(join_ids), slots, read_obs, counts_per_cell=cells.values_per_cell)


def _read_obs(cells: SomaCells, experiment: Any, join_ids: np.ndarray, start: int, stop: int) -> pd.DataFrame:
    with cells.store.translating_errors():
        obs = experiment.obs.read(_coordinates(join_ids[start:stop])).concat().sort_by(JOIN_ID).to_pandas()
    if cells.dataset_row is not None:  # the Census's donors have names that are unique only within their dataset
        obs[SAMPLE] = obs["donor_id"].astype(str) + " of " + obs["dataset_id"].astype(str)
    if "obs_id" in obs:
        return obs.drop(columns=JOIN_ID).set_index("obs_id").rename_axis(None)
    return obs.set_axis(obs[JOIN_ID].astype(str).to_numpy())


def _read_var(measurement: Any) -> pd.DataFrame:
    """Reads the table of features, indexed by their names."""
    var = measurement.var.read().concat().sort_by(JOIN_ID).to_pandas()
    texts = list(var.select_dtypes(exclude=["number", "bool"]))
    name_column = next((name for name in ("var_id", "feature_id", *texts) if name in var), JOIN_ID)
    return var.set_axis(var[name_column].astype(str).to_numpy())


def _slot_of_census(store: SomaStore, measurement: Any, join_ids: np.ndarray, dataset_row: int) -> Slot:
    """Returns a dataset's raw counts, on the genes that it has measured."""
    presence = measurement[PRESENCE].read((dataset_row,)).tables().concat()
    measured = presence["soma_dim_1"].to_numpy()[presence["soma_data"].to_numpy().astype(bool)]
    var = _read_var(measurement)
    var = var[var[JOIN_ID].isin(measured)]
    open_matrix = partial(_SomaMatrix, store, measurement.X["raw"], join_ids, var[JOIN_ID].to_numpy())
    return Slot("raw", var[["feature_name"]], cache(open_matrix))


def _slots_of_experiment(store: SomaStore, experiment: Any, join_ids: np.ndarray) -> list[Slot]:
    """Returns each sparse layer of the RNA, and of the measurement in which tiledbsoma keeps an AnnData's `raw`."""
    names = sorted(set(experiment.ms) - {"raw"})
    if "RNA" not in names and len(names) != 1:
        raise InputError(f"{store.url} has no measurement RNA, only {short_list(names)}. Call that of the genes RNA.")
    main = "RNA" if "RNA" in names else names[0]

    slots = []
    for name in [main, *({"raw"} & set(experiment.ms))]:
        measurement = experiment.ms[name]
        var = _read_var(measurement)
        for layer in sorted(measurement.X, key=lambda layer: (layer != "data", layer)):
            array = measurement.X[layer]
            if array.is_sparse:
                open_matrix = partial(_SomaMatrix, store, array, join_ids, var[JOIN_ID].to_numpy())
                slots.append(Slot(layer if name == main else "raw.X", var.drop(columns=JOIN_ID), cache(open_matrix)))
    if not slots:
        raise InputError(f"{store.url} has no sparse matrix in X. Write it with tiledbsoma's default, a SparseNDArray.")
    return slots
