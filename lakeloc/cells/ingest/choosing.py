"""Which of a file's matrices to read."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.cells.formats.expression import Expression, Slot
from lakeloc.cells.formats.gene_names import NAMES_JUDGED, recognised_fraction
from lakeloc.cells.ingest.features import Features, read_features
from lakeloc.cells.ingest.options import IngestCells
from lakeloc.cells.ingest.values import Values, detect_values
from lakeloc.cells.store.dense import Dense
from lakeloc.cells.store.matrices import Matrix, count_filled_rows
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key

SAMPLED_RUNS = 25
CELLS_SAMPLED = 200
SHARE_THAT_MAY_BE_EMPTY = 0.002
MAIN_NAMES = ("x", "rawx", "data", "logcounts", "counts", "count", "rawcounts", "raw", "umi", "umis", "umicounts")


@dataclass(frozen=True)
class ChosenMatrix:
    """A matrix of a file, with what a sample of its cells shows of its values and its features."""

    slot: Slot
    values: Values
    sample: sparse.csr_matrix | None
    """None if the format vouches for the values, so that no cell was read."""
    features: Features


def choose_matrix(expression: Expression, spec: IngestCells) -> ChosenMatrix:
    """Returns the matrix to read, and refuses a file that has its genes where the cells belong."""
    if expression.counts_per_cell:
        slot = _slots_named(spec.layer, expression.slots)[0] if spec.layer else expression.slots[0]
        return ChosenMatrix(slot, Values("counts"), None, read_features(slot.var))
    try:
        chosen = _choose_slot(expression.slots, spec)
    except InputError:
        _refuse_if_transposed(expression)
        raise
    if not chosen.features.species:
        _refuse_if_transposed(expression)
    return chosen


def _refuse_if_transposed(expression: Expression) -> None:
    """Refuses a file whose cells are named like genes, while its genes are not."""
    cell_names = list(expression.obs(0, min(NAMES_JUDGED, expression.n_cells)).index)
    gene_names = [str(name) for name in expression.slots[0].var.index[:NAMES_JUDGED]]
    if recognised_fraction(cell_names) > 0.5 > recognised_fraction(gene_names) and not cell_names[0].isdigit():
        cause = f"it is transposed: it has genes where the cells belong ({short_list(cell_names, 3)})."
        raise InputError(f"{cause} Save it the other way round, as with `adata.T.write_h5ad(...)`.")


def _choose_slot(slots: list[Slot], spec: IngestCells) -> ChosenMatrix:
    """Returns the usable matrix with the most genes: one with all the cells, and counts before anything else."""
    if spec.layer:
        slots = _slots_named(spec.layer, slots)
    if spec.values:  # the user describes the matrix that they think of: the one named, or X
        slots = slots[:1]

    # Other layers, such as `unspliced`, are counts of something else, and so a last resort.
    main_slots = [slot for slot in slots if column_key(slot.name) in MAIN_NAMES]
    other_slots = [slot for slot in slots if column_key(slot.name) not in MAIN_NAMES]
    chosen = _best_usable(main_slots, spec) or _best_usable(other_slots, spec)
    if chosen is None:
        raise InputError(
            f"{short_list(slots)} holds negative values, as scaled data does, and expression cannot be recovered from "
            "those. Save the file with counts or log-normalised values in X, raw or a layer."
        )
    return chosen


def _slots_named(layer: str, slots: list[Slot]) -> list[Slot]:
    """Returns the slots that `--layer` may mean, and refuses a name that fits none."""
    named = [slot for slot in slots if layer in (slot.name, slot.name.removesuffix(".X"), f"layers/{slot.name}")]
    if not named:
        raise InputError(f"it has no layer {layer!r}. Give --layer one of: {short_list(slots)}.")
    return named


def _best_usable(slots: list[Slot], spec: IngestCells) -> ChosenMatrix | None:
    """Returns the best of these matrices, or None if all hold scaled values.

    A matrix that cannot be judged raises its error only if no other is usable, since another may leave no doubt.
    """
    usable: list[ChosenMatrix] = []
    errors: list[InputError] = []
    for slot in sorted(slots, key=lambda slot: -len(slot.var)):
        if usable and len(slot.var) < len(usable[0].slot.var):
            break
        try:
            candidate = _inspect_slot(slot, spec)
        except InputError as error:
            errors.append(error)
            continue
        if candidate.values.kind == "counts" and _share_of_cells(candidate) == 1:
            return candidate
        if candidate.values.kind != "scaled":
            usable.append(candidate)

    if not usable and errors:
        raise errors[0]
    if len(usable) < 2:
        return next(iter(usable), None)
    shares = [_share_of_cells(candidate) for candidate in usable]
    enough = max(shares) - SHARE_THAT_MAY_BE_EMPTY
    whole = [candidate for candidate, share in zip(usable, shares, strict=True) if share >= enough]
    return max(whole, key=lambda candidate: (candidate.values.kind == "counts", candidate.values.is_sure))


def _share_of_cells(candidate: ChosenMatrix) -> float:
    """Returns the share of the cells that have any value. A join leaves a layer empty for the samples that lack it."""
    assert candidate.sample is not None
    matrix = candidate.slot.open()
    n_filled = count_filled_rows(matrix)
    if n_filled is None or not candidate.sample.data.all():  # stored zeros were NaN, and fill no row
        return float(np.mean(candidate.sample.max(1).toarray() > 0))
    return n_filled / matrix.shape[0]


def _inspect_slot(slot: Slot, spec: IngestCells) -> ChosenMatrix:
    """Opens a matrix, and judges its features and its values on a sample of its cells."""
    sample = sample_cells(slot.open())
    sample.data[np.isnan(sample.data)] = 0  # `unmeasured` judges those

    features = read_features(slot.var, sample, spec.genome)
    known_columns = np.searchsorted(features.kept, features.recognised)
    values = detect_values(sample[:, features.kept], spec.values, known_columns)
    return ChosenMatrix(slot, values, sample, features)


def sampled_spans(n_cells: int, n_sampled: int = CELLS_SAMPLED) -> list[tuple[int, int]]:
    """Returns short ranges of cells with so many in all, spread from the first row to the last."""
    if n_cells <= n_sampled:
        return [(0, n_cells)]
    length = n_sampled // SAMPLED_RUNS
    starts = np.linspace(0, n_cells - length, SAMPLED_RUNS).astype(int)
    return [(start, start + length) for start in starts.tolist()]


def sample_cells(matrix: Matrix) -> sparse.csr_matrix:
    """Returns a copy of some of a matrix's cells."""
    spans = sampled_spans(matrix.shape[0])
    if isinstance(matrix, Dense):  # one chunk may hold several of the spans
        return matrix.take(np.concatenate([np.arange(*span) for span in spans]))
    return sparse.vstack([matrix.rows(*span) for span in spans], "csr").copy()
