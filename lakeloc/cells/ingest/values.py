"""What kind of values a matrix holds: counts, linear ones, or logs of some base."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lakeloc.errors import InputError

LARGEST_LOG = 25
LARGEST_NATURAL_LOG = 13.83  # log1p of a million
BASES = {"log1p": math.e, "log2": 2.0, "log10": 10.0}
FEWEST_VALUES_TO_JUDGE = 50
LONG_TAIL = 6  # times a cell's median value. Logs stay under 5, and linear values reach tens or hundreds
SHORT_TAIL = 3.5  # no cell's linear values end so soon, however shallow it is
FEWEST_CELLS_TO_JUDGE = 20
EXACT = 1e-3
NO_WAY_BACK = "Save the file with its counts, or with their logarithms, in X, raw or a layer."
LOGGED_TWICE = f"its values were logged twice, as by a second `sc.pp.log1p`. {NO_WAY_BACK}"
SCALED_BY_GENE = f"each of its genes was scaled to a standard deviation of 1, as by `sc.pp.scale`. {NO_WAY_BACK}"
MOST_OF_A_CELL = 0.6  # what one gene can make up, in the typical cell


@dataclass(frozen=True)
class Values:
    """The kind of a matrix's values, with a warning if that is a guess."""

    kind: str
    """counts, linear, scaled, or a key of BASES."""
    warning: str | None = None
    is_sure: bool = False
    """Whether the values bear the kind out, by equal totals or by steps of one count."""

    @property
    def log_base(self) -> float | None:
        return BASES.get(self.kind)


def check_values(matrix: sparse.csr_matrix, values: Values) -> float | None:
    """Refuses values that cannot be of this kind. Returns the smallest value that is stored, if any is."""
    if not matrix.nnz:
        return None
    smallest = matrix.data.min()
    largest = matrix.data.max()
    if not np.isfinite(smallest) or not np.isfinite(largest):
        raise InputError("it holds infinite values. Replace them.")
    if smallest < 0 and values.kind != "scaled":
        raise InputError(f"it holds negative values ({smallest:g}). Give counts or log-normalised values.")
    if values.log_base and largest * math.log(values.log_base) > 2 * LARGEST_LOG:
        raise InputError(f"it is read as {values.kind} values, but holds {largest:g}. Correct --values, or the file.")
    return smallest


def detect_values(sample: sparse.csr_matrix, stated: str | None = None, known: np.ndarray | None = None) -> Values:
    """Returns the kind of values in a sample of cells. `stated` is what `--values` says; `log` leaves the base open.

    The kind is judged on the columns `known`, since features that are no genes may be on another scale.
    """
    check_values(sample, Values("scaled"))
    judged = sample if known is None else sample[:, known]
    if judged.data.min(initial=0) < 0:
        return Values("scaled")
    if stated and stated != "log":
        return Values(stated if stated in ("counts", *BASES) else "linear")

    may_be_linear = not stated
    if may_be_linear and _are_integers(judged.data):
        return Values("counts")
    cells = _nonzeros_by_cell(judged)
    largest = max((cell.max() for cell in cells), default=0)
    if may_be_linear:
        _refuse_counts_mixed_with_logs(cells)
        _refuse_logs_mixed_with_linear(cells)
    if _steps_show_two_logs(cells):
        raise InputError(LOGGED_TWICE)
    if may_be_linear and largest > LARGEST_LOG:
        return _linear_values(sample, cells)

    kinds = ["linear", *BASES] if may_be_linear else list(BASES)
    by_smallest_values = _kind_by_smallest_values(cells, kinds)
    if kind := _kind_by_equal_totals(_nonzeros_by_cell(sample), kinds) or by_smallest_values:
        values = Values(kind, is_sure=True)
    elif _is_scaled_by_gene(sample):
        raise InputError(SCALED_BY_GENE)
    elif may_be_linear and _are_corrected_counts(cells):
        return Values("linear")
    else:
        values = _guess_by_distribution(cells, largest, may_be_linear=may_be_linear)
    if not by_smallest_values and _are_logs_once_undone(cells, values.kind):
        raise InputError(LOGGED_TWICE)
    return values


def _nonzeros_by_cell(sample: sparse.csr_matrix) -> list[np.ndarray]:
    """Returns the values other than zero of each cell that has any."""
    rows = np.split(sample.data, sample.indptr[1:-1])
    cells = (row[row != 0].astype(np.float64) for row in rows)
    return [cell for cell in cells if len(cell)]


def _are_integers(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _refuse_counts_mixed_with_logs(cells: list[np.ndarray]) -> None:
    """Refuses a sample in which some cells hold whole numbers, and the others what look like logs."""
    large_cells = [cell for cell in cells if len(cell) >= FEWEST_VALUES_TO_JUDGE]
    fractional_cells = [cell for cell in large_cells if not _are_integers(cell)]
    if not 0 < len(fractional_cells) < len(large_cells):
        return
    if max(map(np.max, fractional_cells)) <= LARGEST_LOG and not _are_corrected_counts(fractional_cells):
        raise InputError(
            "some of its cells hold counts and others log values, as when files are joined before they are "
            "normalised alike. Ingest the original files together, or state the kind with --values."
        )


def _refuse_logs_mixed_with_linear(cells: list[np.ndarray]) -> None:
    """Refuses a sample in which some cells hold what look like logs, and others values that no log reaches."""
    large_cells = [cell for cell in cells if len(cell) >= FEWEST_VALUES_TO_JUDGE]
    logged = [cell for cell in large_cells if cell.max() <= LARGEST_NATURAL_LOG and not _has_long_tail([cell])]
    n_linear = sum(cell.max() > 10 * LARGEST_LOG for cell in large_cells)
    if n_linear and len(logged) >= 3 and _kind_by_smallest_values(logged, ["linear", *BASES]) != "linear":
        if _are_corrected_counts(logged):
            return
        raise InputError(
            "some of its cells hold log values and others linear ones, as when files are joined before they are "
            "normalised alike. Ingest the original files together, or state the kind with --values."
        )


def _linear_values(sample: sparse.csr_matrix, cells: list[np.ndarray]) -> Values:
    """Judges values that are too large to be logs."""
    kinds = ["linear", *BASES]
    if "linear" in (_kind_by_equal_totals(_nonzeros_by_cell(sample), kinds), _kind_by_smallest_values(cells, kinds)):
        return Values("linear", is_sure=True)
    if _is_scaled_by_gene(sample):
        raise InputError(SCALED_BY_GENE)
    return Values("linear")


def _steps_show_two_logs(cells: list[np.ndarray]) -> bool:
    """Returns whether a cell's three smallest values, with one logarithm undone, are logarithms of 1, 2 and 3 counts.

    That holds for any genes and any depth. The first two values give the size of a count, which predicts the third.
    """
    distinct_by_cell = (np.unique(cell) for cell in cells)
    triples = np.array([distinct[:3] for distinct in distinct_by_cell if len(distinct) >= 3])
    if len(triples) < 5:
        return False
    # The curve of the third value against the second, in units of the first, for all sizes of a count.
    curve = np.log1p(np.outer([1, 2, 3], np.geomspace(1e5, 1e-5, 500)))
    errors_if_once = []
    errors_if_twice = []
    for kind in ("linear", *BASES):
        first, second, third = _to_linear(triples, kind).T
        step = np.maximum(second - first, 1e-12)
        errors_if_once.append(np.median(np.abs(second / first - 2)))
        if kind in BASES:
            expected = first * np.interp(second / first, curve[1] / curve[0], curve[2] / curve[0])
            errors_if_twice.append(np.median(np.abs(third - expected) / step))
    return bool(min(errors_if_twice) < EXACT < min(errors_if_once) / 5)


def _are_logs_once_undone(cells: list[np.ndarray], kind: str) -> bool:
    """Returns whether cells still lack the long tail of expression once their logarithm is undone."""
    undone = [_to_linear(cell, kind) for cell in cells if len(cell) >= FEWEST_VALUES_TO_JUDGE]
    if kind not in BASES or not undone:
        return False
    # The logs of a deep cell reach down to nearly 0, so only the top tenth of its values shows the missing tail.
    low, middle, high, top = np.transpose([np.quantile(cell, [0.1, 0.5, 0.9, 1]) for cell in undone])
    is_deep = np.median(high / low) > LONG_TAIL
    return bool(np.median(top / (high if is_deep else middle)) < SHORT_TAIL)


def _is_scaled_by_gene(sample: sparse.csr_matrix) -> bool:
    """Returns whether rare and common genes alike vary by about 1. In expression, the rare ones vary far less."""
    is_seen = sample.getnnz(0) >= 3
    if sample.shape[0] < FEWEST_CELLS_TO_JUDGE or is_seen.sum() < FEWEST_VALUES_TO_JUDGE:
        return False
    seen = sample[:, is_seen].astype(np.float64)
    deviations = np.sqrt(np.maximum(seen.power(2).mean(0).A1 - seen.mean(0).A1 ** 2, 0))
    low, high = np.quantile(deviations, [0.1, 0.9])
    return bool(low > 0.75 and high < 1.35)


def _to_linear(values: np.ndarray, kind: str) -> np.ndarray:
    """Returns values with the logarithm undone, if their kind is one."""
    if kind not in BASES:
        return values
    natural_logs = values * math.log(BASES[kind])
    return np.expm1(np.minimum(natural_logs, 200))  # the cap prevents an overflow


def _clear_winner(errors: dict[str, float], tolerance: float) -> str | None:
    """Returns the kind with the smallest error, if that is within the tolerance and under half of the next."""
    best = min(errors, key=errors.__getitem__)
    runner_up_error = sorted(errors.values())[1]
    if errors[best] < tolerance and runner_up_error > 2 * errors[best]:
        return best
    return None


def _kind_by_equal_totals(cells: list[np.ndarray], kinds: list[str]) -> str | None:
    """Returns the kind under which the cells sum to the same total, as normalised cells do."""
    if len(cells) < 5:
        return None
    errors = {}
    for kind in kinds:
        totals = np.array([_to_linear(cell, kind).sum() for cell in cells])
        deviations = np.abs(totals / np.median(totals) - 1)
        errors[kind] = np.quantile(deviations, 0.9)
    return _clear_winner(errors, tolerance=0.005)


def _kind_by_smallest_values(cells: list[np.ndarray], kinds: list[str]) -> str | None:
    """Returns the kind under which a cell's second smallest value is twice its smallest.

    The two were once one count and two, even if genes were dropped since.
    """
    distinct_by_cell = (np.unique(cell) for cell in cells)
    pairs = np.array([distinct[:2] for distinct in distinct_by_cell if len(distinct) > 1])
    if not len(pairs) or any(_are_steps_of_rounding(pairs, decimals) for decimals in (1, 2, 3)):
        return None
    errors = {}
    for kind in kinds:
        ratios = _to_linear(pairs[:, 1], kind) / _to_linear(pairs[:, 0], kind)
        errors[kind] = np.median(np.abs(ratios - 2))
    return _clear_winner(errors, tolerance=0.03)


def _are_steps_of_rounding(values: np.ndarray, decimals: int) -> bool:
    """Returns whether the values have only so many decimals, and only one digit that counts, as 0.02 and 0.04 do."""
    in_last_places = values * 10**decimals
    return bool(np.allclose(in_last_places, in_last_places.round()) and np.median(in_last_places) < 10)


def _are_corrected_counts(cells: list[np.ndarray]) -> bool:
    """Returns whether the values gather just under 1 and just under 2.

    An ambient correction takes a little off each count.
    """
    values = np.concatenate(cells)
    up_to_one = values[values <= 1]
    up_to_two = values[(values > 1) & (values <= 2)]
    return _gather_under_an_integer(up_to_one) and _gather_under_an_integer(up_to_two)


def _gather_under_an_integer(values: np.ndarray) -> bool:
    """Returns whether there are enough values to judge, and most are at or a little under a whole number."""
    is_near = np.ceil(values) - values < 0.4
    return len(values) >= FEWEST_VALUES_TO_JUDGE and bool(is_near.mean() > 0.75)


def _has_long_tail(cells: list[np.ndarray]) -> bool:
    """Returns whether the typical cell's largest value is further above its median than logs would be."""
    if not cells:
        return False
    ratios = [cell.max() / np.median(cell) for cell in cells]
    return bool(np.median(ratios) >= LONG_TAIL)


def _guess_by_distribution(cells: list[np.ndarray], largest: float, *, may_be_linear: bool) -> Values:
    """Returns, as the last resort, the kind under which the cells look like cells. Refuses values that fit two."""
    log_kind = "log2" if largest > LARGEST_NATURAL_LOG else "log1p"
    if not (may_be_linear and _has_long_tail(cells)):
        warning = f"the base of its logarithms cannot be told; they are read as {log_kind}. --values states it."
        return Values(log_kind, warning)

    linear_cells = (_to_linear(cell, log_kind) for cell in cells)
    top_gene_fractions = [cell.max() / cell.sum() for cell in linear_cells]
    if np.median(top_gene_fractions) > MOST_OF_A_CELL:  # read as logs, they would be no cells
        return Values("linear")
    raise InputError(
        f"its values, which reach {largest:.3g}, fit both logarithms and linear values such as corrected counts. "
        "State the kind with --values, for example --values log1p or --values linear."
    )
