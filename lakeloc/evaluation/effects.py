"""A linear model for each label, with moderated t and F tests: the rows of the `comparisons` table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.evaluation.moderation import moderate_variances

SIZE = "lakeloc:size"
"""The column of `Measurements.samples` with the number of cells or images."""


@dataclass(frozen=True)
class Measurements:
    """The values of some labels in the same samples, with the design under which they are tested."""

    samples: pd.DataFrame
    design: Design
    observed: pd.DataFrame
    """Samples × labels: the proportions or the scores, as they are reported."""
    tested: pd.DataFrame
    """The same on the scale of the test. A label that is missing here is not tested."""
    protein: str | None = None
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Why some labels get no result. They still help to moderate the variances, as they do in limma."""
    includes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each label that is a sum, the labels in it."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: the rows of its main table, any of `comparison_samples`, and the warnings."""

    effects: pd.DataFrame
    samples: pd.DataFrame | None
    warnings: list[str]
    notes: dict[str, str] = field(default_factory=dict)
    """Sentences on what was counted, by their subject. The report and the methods repeat them."""


class _Fit(NamedTuple):
    """The least-squares fit of every tested label of one `Measurements`."""

    coefficients: np.ndarray
    """Conditions × labels: each condition against the reference."""
    covariance: np.ndarray
    """Conditions × conditions, before it is scaled by a label's variance."""
    variances: np.ndarray
    """The residual variance of each label."""
    df: int
    """The residual degrees of freedom."""


class _Estimate(NamedTuple):
    """One label's effect in each condition, with its moderated variance and degrees of freedom."""

    effects: np.ndarray
    variance: float
    df: float


def _fit_linear_model(measured: Measurements) -> _Fit:
    """Fits all tested labels by least squares, and keeps the terms of the conditions."""
    x = measured.design.matrix
    y = measured.tested.to_numpy(float)
    inverse = np.linalg.inv(x.T @ x)
    coefficients = inverse @ x.T @ y

    df = len(x) - x.shape[1]
    residuals = y - x @ coefficients
    variances = (residuals**2).sum(0) / df

    n_conditions = len(measured.design.levels) - 1
    return _Fit(coefficients[-n_conditions:], inverse[-n_conditions:, -n_conditions:], variances, df)


def _t_test(estimate: _Estimate, covariance: np.ndarray, condition: int) -> dict[str, float]:
    """Returns one condition's effect against the reference, with its 95% interval and its p-value."""
    effect = estimate.effects[condition]
    standard_error = (estimate.variance * covariance[condition, condition]) ** 0.5
    half_width = stats.t.isf(0.025, estimate.df) * standard_error
    return {
        "effect": effect,
        "effect_low": effect - half_width,
        "effect_high": effect + half_width,
        "p_value": 2 * stats.t.sf(abs(effect) / standard_error, estimate.df),
    }


def _f_test(estimate: _Estimate, covariance: np.ndarray) -> float:
    """Returns the p-value of the test of whether any of the conditions differs."""
    effects = estimate.effects
    f_ratio = effects @ np.linalg.solve(covariance, effects) / len(effects) / estimate.variance
    return stats.f.sf(f_ratio, len(effects), estimate.df)


def _label_rows(
    study: StudyColumns, measured: Measurements, estimates: dict[str, _Estimate], covariance: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Yields a row for each label and condition. With several conditions, a tested label gets one for them all, too."""
    reference, *levels = measured.design.levels
    conditions = measured.samples[study.by].to_numpy()
    means = measured.observed.groupby(conditions).mean()
    n_samples = measured.samples.groupby(study.by)[study.sample].nunique()

    for label in measured.observed.columns:
        common = {
            "by": study.by,
            "reference_level": reference,
            "protein": measured.protein,
            "label": label,
            "includes": measured.includes.get(label),
            "not_tested": measured.withheld.get(label),
            "reference_mean": means[label][reference],
            "n_reference_samples": n_samples[reference],
        }
        for number, level in enumerate(levels):
            row = common | {"level": level, "mean": means[label][level], "n_samples": n_samples[level]}
            if label in estimates:
                row |= _t_test(estimates[label], covariance, number)
            yield row
        if len(levels) > 1 and label in estimates:
            yield common | {"n_samples": n_samples[levels].sum(), "p_value": _f_test(estimates[label], covariance)}


def _effect_rows(study: StudyColumns, measurements: Sequence[Measurements]) -> Iterator[dict[str, Any]]:
    """Fits every label, moderates all their variances together, and yields the rows of `comparisons`."""
    fits = [_fit_linear_model(measured) for measured in measurements]
    variances = np.concatenate([fit.variances for fit in fits])
    df = np.concatenate([np.full(len(fit.variances), fit.df) for fit in fits])
    moderated = zip(*moderate_variances(variances, df), strict=True)

    for measured, fit in zip(measurements, fits, strict=True):
        estimates = {}
        for number, label in enumerate(measured.tested.columns):
            moderated_variance, moderated_df = next(moderated)
            if label not in measured.withheld:
                estimates[label] = _Estimate(fit.coefficients[:, number], moderated_variance, moderated_df)
        yield from _label_rows(study, measured, estimates, fit.covariance)


def effects_of(study: StudyColumns, measured: Sequence[Measurements], method: str) -> pd.DataFrame:
    """Tests every label, and returns the rows of `comparisons`: by condition, and the surest first.

    The false discovery rate is Benjamini and Hochberg's, within each condition.
    """
    rows = pd.DataFrame(_effect_rows(study, measured)).assign(method=method)
    if "p_value" not in rows:
        rows = rows.assign(effect=np.nan, effect_low=np.nan, effect_high=np.nan, p_value=np.nan)
    tested = rows.dropna(subset="p_value")
    p_values_by_level = tested.groupby(tested["level"].fillna(""))["p_value"]
    rows["fdr"] = p_values_by_level.transform(stats.false_discovery_control)
    return rows.sort_values(["level", "p_value", "label"], na_position="last", ignore_index=True)


def samples_of(study: StudyColumns, measured: Sequence[Measurements]) -> pd.DataFrame:
    """Returns the rows of `comparison_samples`: what each sample gave to the test."""
    frames = []
    for group in measured:
        sample_columns = {
            "sample": group.samples[study.sample],
            "level": group.samples[study.by],
            "n": group.samples[SIZE],
        }
        for label, values in group.observed.items():
            frame = pd.DataFrame(sample_columns | {"value": values.to_numpy()})
            frames.append(frame.assign(label=label, protein=group.protein))
    return pd.concat(frames, ignore_index=True).assign(by=study.by)
