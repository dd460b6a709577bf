"""Which cell types differ between conditions: propeller (Phipson et al. 2022), with the sample as the replicate."""

import numpy as np
import pandas as pd

from lakeloc.cells.results.composition import TypeNames, count_types, group_columns
from lakeloc.cells.store.records import CellManifest
from lakeloc.contracts import InputError, short_list
from lakeloc.evaluation.design import Design, Question
from lakeloc.evaluation.effects import SIZE, Comparison, Measured, effects_of, samples_of
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Compare

FEW_CELLS = 100


def propeller(question: Question, samples: pd.DataFrame, counts: pd.DataFrame, transform: str = "logit") -> Comparison:
    """`counts` has a row for each of the samples, and a column for each type."""
    question.check_samples(samples)
    design, totals = Design.of(question, samples, question.levels(samples)), counts.sum(axis=1)
    if (present := counts.loc[:, counts.sum() > 0]).shape[1] < 2:
        raise InputError(f"Every cell is {present.columns[0]}, so no share can differ. Check the model, or --level.")
    if transform == "logit":
        shares = (present + 0.5).div((present + 0.5).sum(axis=1), axis=0)  # so that no share is 0 or 1
        tested = np.log2(shares / (1 - shares))
    else:
        tested = np.arcsin(present.div(totals, axis=0) ** 0.5)
    measured = [Measured(samples.assign(**{SIZE: totals}), design, counts.div(totals, axis=0), tested)]
    small = samples[question.sample][totals < FEW_CELLS]
    warnings = [f"These samples have under {FEW_CELLS} cells, so their shares are rough: {short_list(small)}."]
    effects = effects_of(question, measured, f"propeller, {transform}")
    return Comparison(effects, samples_of(question, measured), warnings if len(small) else [])


def compare(predictions: Predictions[CellManifest], question: Question, spec: Compare) -> Comparison:
    columns = group_columns(predictions, question.columns, "compare")
    names = TypeNames(predictions, spec.level, spec.count)
    found = count_types(predictions, columns, names, spec.where)
    whole = {(group, label): n for (group, label), n in found.items() if None not in group}
    if not whole:
        raise InputError(f"No cell of {predictions.dataset} has a value in each of {short_list(columns)}.")
    groups, labels = sorted({group for group, _ in whole}), names.in_order({label for _, label in whole})
    counts = pd.DataFrame([[whole.get((group, label), 0) for label in labels] for group in groups], columns=labels)
    result = propeller(question, pd.DataFrame(groups, columns=columns), counts, spec.transform)
    if n_left := found.total() - sum(whole.values()):
        result.warnings.append(f"{n_left:,} cells lack a value in one of {short_list(columns)}, and are left out.")
    return result
