"""A linear model for each label, with moderated t and F tests: the rows of the `comparisons` table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lakeloc.evaluation.design import Design, Question
from lakeloc.evaluation.moderation import moderated

SIZE = "lakeloc:size"
"""The column of `Measured.samples` with the number of cells or images."""


@dataclass(frozen=True)
class Measured:
    """Some labels in the same samples."""

    samples: pd.DataFrame
    design: Design
    shown: pd.DataFrame
    """Samples × labels: the shares or the scores."""
    tested: pd.DataFrame
    """The same on the scale of the test. A label that is missing here is not tested."""
    protein: str | None = None


@dataclass(frozen=True)
class Comparison:
    effects: pd.DataFrame
    samples: pd.DataFrame
    warnings: list[str]


def _fit(each: Measured) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The conditions' coefficients, their unscaled covariance, the variances and their degrees of freedom."""
    x, y, k = each.design.matrix, each.tested.to_numpy(float), len(each.design.levels) - 1
    inverse = np.linalg.inv(x.T @ x)
    coefficients, df = inverse @ x.T @ y, len(x) - x.shape[1]
    return coefficients[-k:], inverse[-k:, -k:], ((y - x @ coefficients) ** 2).sum(0) / df, df


def _rows(question: Question, measured: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    fits = list(map(_fit, measured))
    own_df = np.concatenate([np.full(len(variances), df) for _, _, variances, df in fits])
    spreads = zip(*moderated(np.concatenate([fit[2] for fit in fits]), own_df), strict=True)
    for each, (coefficients, covariance, _, _) in zip(measured, fits, strict=True):
        (reference, *levels), conditions = each.design.levels, each.samples[question.by].to_numpy()
        means, sizes = (
            each.shown.groupby(conditions).mean(),
            each.samples.groupby(question.by)[question.sample].nunique(),
        )
        tests = {label: (coefficients[:, n], *next(spreads)) for n, label in enumerate(each.tested.columns)}
        for label in each.shown.columns:
            common = {"by": question.by, "reference_level": reference, "protein": each.protein, "label": label}
            common |= {"reference_mean": means[label][reference], "n_reference_samples": sizes[reference]}
            for number, level in enumerate(levels):
                row = common | {"level": level, "mean": means[label][level], "n_samples": sizes[level]}
                if label in tests:
                    effects, variance, df = tests[label]
                    effect, error = effects[number], (variance * covariance[number, number]) ** 0.5
                    reach = stats.t.isf(0.025, df) * error
                    row |= {"effect": effect, "effect_low": effect - reach, "effect_high": effect + reach}
                    row["p_value"] = 2 * stats.t.sf(abs(effect) / error, df)
                yield row
            if len(levels) > 1 and label in tests:  # whether any of the conditions differs
                effects, variance, df = tests[label]
                ratio = effects @ np.linalg.solve(covariance, effects) / len(levels) / variance
                yield common | {"n_samples": sizes[levels].sum(), "p_value": stats.f.sf(ratio, len(levels), df)}


def effects_of(question: Question, measured: Sequence[Measured], method: str) -> pd.DataFrame:
    """The false discovery rate is Benjamini and Hochberg's, within each condition. The surest rows come first."""
    rows = pd.DataFrame(_rows(question, measured)).assign(method=method)
    tested = rows.dropna(subset="p_value")
    rows["fdr"] = tested.groupby(tested["level"].fillna(""))["p_value"].transform(stats.false_discovery_control)
    return rows.sort_values(["level", "p_value", "label"], na_position="last", ignore_index=True)


def samples_of(question: Question, measured: Sequence[Measured]) -> pd.DataFrame:
    """The rows of `comparison_samples`: what each sample gave to the test."""
    frames = []
    for each in measured:
        own = {"sample": each.samples[question.sample], "level": each.samples[question.by], "n": each.samples[SIZE]}
        for label, values in each.shown.items():
            frames.append(pd.DataFrame(own | {"value": values.to_numpy()}).assign(label=label, protein=each.protein))
    return pd.concat(frames, ignore_index=True).assign(by=question.by)
