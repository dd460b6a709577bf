"""propeller (Phipson et al. 2022): a test of each type's share between conditions, with the sample as the replicate."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.effects import SIZE, Comparison, Measurements, effects_of, samples_of

FEW_CELLS = 100
FEWEST_EXPECTED = 2
"""The cells of a type that a typical sample of each condition must be large enough to hold, for it to be tested."""
TOO_FEW = "too few cells"


def propeller(
    study: StudyColumns,
    samples: pd.DataFrame,
    counts: pd.DataFrame,
    transform: str = "logit",
    branches: Mapping[str, Sequence[str]] | None = None,
    withheld: Mapping[str, str] | None = None,
) -> Comparison:
    """Tests whether each type's proportion differs between the conditions.

    `counts` has a row for each of the samples, and a column for each type. With `branches`, those sums of types are
    tested instead. `withheld` says why some get no test.
    """
    study.check_samples(samples)
    design = Design.of(study, samples, study.levels(samples))
    totals = counts.sum(axis=1)
    present = counts.loc[:, counts.sum() > 0]
    if present.shape[1] < 2:
        raise InputError(f"Every cell is {present.columns[0]}, so no share can differ. Check the model, or --level.")

    branches = branches or {name: [name] for name in counts}
    proportions = _summed(counts, branches).div(totals, axis=0)
    varies = (proportions.mean() > 0) & (proportions.mean() < 1)
    if transform == "logit":
        padded = present + 0.5  # so that no proportion is 0 or 1
        shares = _summed(padded, branches).div(padded.sum(axis=1), axis=0).loc[:, varies]
        tested = np.log2(shares / (1 - shares))
    else:
        tested = np.arcsin(proportions.loc[:, varies] ** 0.5)

    # The added half cell, and so the samples' sizes, would decide the test of a share that is near 0 or 1.
    smallest_typical_sample = totals.groupby(samples[study.by].to_numpy()).median().min()
    reasons = {}
    for name, share in proportions.mean().items():
        if share * smallest_typical_sample < FEWEST_EXPECTED:
            reasons[name] = TOO_FEW
        elif (1 - share) * smallest_typical_sample < FEWEST_EXPECTED:
            reasons[name] = "too few other cells"
    if len(reasons) == len(branches):
        raise InputError("The samples are too small for any label to be tested. Check --sample, or use --level.")

    sums = {name: list(members) for name, members in branches.items() if len(members) > 1}
    sized = samples.assign(**{SIZE: totals})
    measured = Measurements(sized, design, proportions, tested, withheld={**(withheld or {}), **reasons}, includes=sums)

    warnings = []
    rare = [name for name in tested if reasons.get(name) == TOO_FEW and name != UNKNOWN]
    if rare:
        warnings.append(f"These types have too few cells to be tested: {short_list(rare)}.")
    small = samples[study.sample][totals < FEW_CELLS]
    if len(small):
        warnings.append(f"These samples have under {FEW_CELLS} cells, so their shares are rough: {short_list(small)}.")
    return Comparison(effects_of(study, [measured], f"propeller, {transform}"), samples_of(study, [measured]), warnings)


def _summed(counts: pd.DataFrame, branches: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Returns samples × branches: the sum of each branch's types."""
    return pd.DataFrame({name: counts.filter(members).sum(axis=1) for name, members in branches.items()})
