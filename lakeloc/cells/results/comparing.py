"""Which cell types differ between conditions: propeller (Phipson et al. 2022), with the sample as the replicate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lakeloc.cells.results.composition import count_types
from lakeloc.cells.results.counting import TypeCounter, group_columns
from lakeloc.cells.results.options import CellCompareOptions
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.effects import SIZE, Comparison, Measurements, effects_of, samples_of
from lakeloc.results.predictions import Predictions

FEW_CELLS = 100
FEWEST_EXPECTED = 2
"""The cells of a type that a typical sample of each condition must be large enough to hold, for it to be tested."""
GAP_TO_WARN = 0.05


def _transformed_proportions(counts: pd.DataFrame, totals: pd.Series, transform: str) -> pd.DataFrame:
    """Returns each type's proportion of each sample on the scale of the test: logit, or else arcsine square root."""
    if transform == "logit":
        padded = counts + 0.5  # so that no proportion is 0 or 1
        proportions = padded.div(padded.sum(axis=1), axis=0)
        return np.log2(proportions / (1 - proportions))
    return np.arcsin(counts.div(totals, axis=0) ** 0.5)


def _rare_types(counts: pd.DataFrame, conditions: pd.Series) -> list[str]:
    """Returns the types so rare that the added half cell, and so the samples' sizes, would decide their test."""
    totals = counts.sum(axis=1)
    smallest_typical_sample = totals.groupby(conditions.to_numpy()).median().min()
    expected = counts.div(totals, axis=0).mean() * smallest_typical_sample
    return list(expected.index[expected < FEWEST_EXPECTED])


def _warn_of_gap(what: str, shares: pd.Series, conditions: pd.Series, advice: str) -> list[str]:
    """Returns a warning if the conditions differ in a share of cells that could distort the others."""
    means = shares.groupby(conditions.to_numpy()).mean().sort_values()
    if means.iloc[-1] - means.iloc[0] < GAP_TO_WARN:
        return []
    extremes = f"{means.iloc[-1]:.0%} in {means.index[-1]}, and {means.iloc[0]:.0%} in {means.index[0]}"
    return [f"the share of {what} differs between the conditions: {extremes}. {advice}"]


def propeller(study: StudyColumns, samples: pd.DataFrame, counts: pd.DataFrame, transform: str = "logit") -> Comparison:
    """Tests whether each type's proportion differs between the conditions.

    `counts` has a row for each of the samples, and a column for each type.
    """
    study.check_samples(samples)
    design = Design.of(study, samples, study.levels(samples))
    totals = counts.sum(axis=1)
    present = counts.loc[:, counts.sum() > 0]
    if present.shape[1] < 2:
        raise InputError(f"Every cell is {present.columns[0]}, so no share can differ. Check the model, or --level.")

    proportions = counts.div(totals, axis=0)
    tested = _transformed_proportions(present, totals, transform)
    rare = _rare_types(present, samples[study.by])
    withheld = dict.fromkeys([*rare, *counts.columns.difference(present.columns)], "too few cells")
    measured = [Measurements(samples.assign(**{SIZE: totals}), design, proportions, tested, withheld=withheld)]
    effects = effects_of(study, measured, f"propeller, {transform}")

    warnings = []
    rare_types = [name for name in rare if name != UNKNOWN]
    if rare_types:
        warnings.append(f"These types have too few cells to be tested: {short_list(rare_types)}.")
    if UNKNOWN in proportions:
        advice = "A type may have changed beyond what the model knows, and that moves every other share."
        warnings += _warn_of_gap("unknown cells", proportions[UNKNOWN], samples[study.by], advice)
    small = samples[study.sample][totals < FEW_CELLS]
    if len(small):
        warnings.append(f"These samples have under {FEW_CELLS} cells, so their shares are rough: {short_list(small)}.")
    return Comparison(effects, samples_of(study, measured), warnings)


def compare(
    predictions: Predictions[CellManifest], study: StudyColumns, options: CellCompareOptions, where: Sequence[str]
) -> Comparison:
    """Counts each sample's cells of each type, and tests the proportions. Cells that lack a column are left out."""
    columns = group_columns(predictions, study.columns, "compare")
    counter = TypeCounter(predictions, options)
    all_counts = count_types(counter, columns, where)
    complete = {(group, label): n for (group, label), n in all_counts.items() if None not in group}
    if not complete:
        raise InputError(f"No cell of {predictions.dataset} has a value in each of {short_list(columns)}.")

    groups = sorted({group for group, _ in complete})
    labels = counter.in_order({label for _, label in complete})
    count_rows = []
    for group in groups:
        count_rows.append([complete.get((group, label), 0) for label in labels])
    samples = pd.DataFrame(groups, columns=columns)
    counts = pd.DataFrame(count_rows, columns=labels)
    result = propeller(study, samples, counts, options.transform)

    counter.leave_out_ungrouped(all_counts.total() - sum(complete.values()), columns)
    bad_cells = counter.left_out.count_by(columns)
    n_bad = pd.Series([bad_cells[group] for group in groups])
    advice = "The samples may have been prepared differently, which can change their composition too."
    warnings = _warn_of_gap("bad barcodes", n_bad / (n_bad + counts.sum(axis=1)), samples[study.by], advice)
    warnings += result.warnings + counter.all_warnings()
    return replace(result, warnings=warnings, notes=counter.notes(study.sample))
