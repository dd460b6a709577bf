"""Which matrix of a file to read, and what kind of values it holds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.reading.expression import Slot
from lakeloc.cells.reading.features import gene_positions
from lakeloc.cells.reading.matrices import Matrix
from lakeloc.contracts import InputError, short_list

SAMPLED_RUNS, CELLS_PER_RUN = 25, 8
LARGEST_LOG = 25
LARGEST_NATURAL_LOG = 13.83  # log1p of a million
BASES = {"log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Values:
    kind: str
    """counts, linear, scaled, or a key of BASES."""
    warning: str | None = None

    @property
    def log_base(self) -> float | None:
        return BASES.get(self.kind)


@dataclass(frozen=True)
class ChosenMatrix:
    slot: Slot
    values: Values
    sample: sparse.csr_matrix


def choose_slot(slots: list[Slot], layer: str | None, stated: str | None) -> ChosenMatrix:
    """The usable matrix with the most genes, and among those counts before anything else."""
    if layer:
        named = [slot for slot in slots if layer in (slot.name, slot.name.removesuffix(".X"), f"layers/{slot.name}")]
        if not named:
            raise InputError(f"it has no layer {layer!r}. Give --layer one of: {short_list(slots)}.")
        slots = named
    if stated:  # the user describes the matrix that they think of: the one named, or X
        slots = slots[:1]
    # Other layers, such as `unspliced`, are counts of something else, and so a last resort.
    main = [slot for slot in slots if slot.name in ("X", "raw.X") or _named_as_counts(slot.name)]
    for candidates in (main, [slot for slot in slots if slot.name not in {other.name for other in main}]):
        usable: list[ChosenMatrix] = []
        for slot in sorted(candidates, key=lambda slot: -len(slot.var)):
            if usable and (usable[-1].values.kind == "counts" or len(slot.var) < len(usable[0].slot.var)):
                break
            sample = sample_cells(slot.open())
            values = detect_values(sample[:, gene_positions(slot.var)], stated)
            if values.kind != "scaled":
                usable.append(ChosenMatrix(slot, values, sample))
        if usable:
            return usable[-1] if usable[-1].values.kind == "counts" else usable[0]
    raise InputError(
        f"{short_list(slots)} holds negative values, as scaled data does, and expression cannot be recovered from "
        "those. Save the file with counts or log-normalised values in X, raw or a layer."
    )


def _named_as_counts(name: str) -> bool:
    return name.lower().replace("_", "") in ("counts", "count", "rawcounts", "raw", "umi", "umis", "umicounts")


def sample_cells(matrix: Matrix) -> sparse.csr_matrix:
    """Short runs of cells from the first row to the last."""
    n_cells = matrix.shape[0]
    if n_cells <= SAMPLED_RUNS * CELLS_PER_RUN:
        return matrix.rows(0, n_cells)
    starts = np.linspace(0, n_cells - CELLS_PER_RUN, SAMPLED_RUNS).astype(int)
    return sparse.vstack([matrix.rows(start, start + CELLS_PER_RUN) for start in starts.tolist()], "csr")


def check_values(matrix: sparse.csr_matrix, values: Values) -> None:
    if not matrix.nnz:
        return
    low, high = matrix.data.min(), matrix.data.max()
    if not np.isfinite(low) or not np.isfinite(high):
        raise InputError("it holds NaN or infinite values. Replace them, with 0 where nothing was measured.")
    if low < 0 and values.kind != "scaled":
        raise InputError(f"it holds negative values ({low:g}). Give counts or log-normalised values.")
    if values.log_base and high * math.log(values.log_base) > 2 * LARGEST_LOG:
        raise InputError(f"it is read as {values.kind} values, but holds {high:g}. Correct --values, or the file.")


def detect_values(sample: sparse.csr_matrix, stated: str | None = None) -> Values:
    check_values(sample, Values("scaled"))
    if sample.nnz and sample.data.min() < 0:
        return Values("scaled")
    if stated and stated != "log":
        return Values(stated if stated in ("counts", *BASES) else "linear")
    cells = [row[row > 0].astype(np.float64) for row in np.split(sample.data, sample.indptr[1:-1])]
    cells = [cell for cell in cells if len(cell)]
    whole = [bool((cell == np.round(cell)).all()) for cell in cells]
    if not stated and all(whole):
        return Values("counts")
    largest = max((cell.max() for cell in cells), default=0)
    telling = [(is_whole, cell) for is_whole, cell in zip(whole, cells, strict=True) if len(cell) >= 50]
    fractional = [cell for is_whole, cell in telling if not is_whole]
    if not stated and 0 < len(fractional) < len(telling) and max(map(np.max, fractional)) <= LARGEST_LOG:
        raise InputError(
            "some of its cells hold counts and others log values, as when files are joined before they are "
            "normalised alike. Ingest the original files together, or state the kind with --values."
        )
    if not stated and largest > LARGEST_LOG:
        return Values("linear")
    kinds = list(BASES) if stated else ["linear", *BASES]
    if kind := _by_equal_totals(cells, kinds) or _by_smallest_values(cells, kinds):
        return Values(kind)
    kind = "log2" if largest > LARGEST_NATURAL_LOG else "log1p"
    return Values(kind, f"the base of its logarithms cannot be told; they are read as {kind}. --values states it.")


def _linear(cell: np.ndarray, kind: str) -> np.ndarray:
    return np.expm1(np.minimum(cell * math.log(BASES[kind]), 200)) if kind in BASES else cell


def _by_equal_totals(cells: list[np.ndarray], kinds: list[str]) -> str | None:
    """Normalised cells sum to the same total."""
    if len(cells) < 5:
        return None
    totals = {kind: np.array([_linear(cell, kind).sum() for cell in cells]) for kind in kinds}
    spread = {kind: np.quantile(np.abs(total / np.median(total) - 1), 0.9) for kind, total in totals.items()}
    best = min(kinds, key=spread.__getitem__)
    return best if spread[best] < 0.005 and sorted(spread.values())[1] > 2 * spread[best] else None


def _by_smallest_values(cells: list[np.ndarray], kinds: list[str]) -> str | None:
    """A cell's two smallest values were once one count and two, even if genes were dropped since."""
    pairs = np.array([distinct[:2] for cell in cells if len(distinct := np.unique(cell)) > 1]).reshape(-1, 2)
    if not len(pairs):
        return None
    miss = {kind: np.median(np.abs(_linear(pairs[:, 1], kind) / _linear(pairs[:, 0], kind) - 2)) for kind in kinds}
    best = min(kinds, key=miss.__getitem__)
    return best if miss[best] < 0.03 and sorted(miss.values())[1] > 2 * miss[best] else None
