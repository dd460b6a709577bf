"""A study's design: which samples are in which condition, and whether that can answer the question."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeloc.contracts import InputError, short_list
from lakeloc.lake.datasets import column_key

CONTROLS = ("control", "ctrl", "healthy", "normal", "untreated", "wt", "wildtype", "baseline", "vehicle")
MOST_CODES = 5  # so few whole numbers are names, as batches 1, 2 and 3 are


@dataclass(frozen=True)
class Question:
    """Its columns are named as the dataset names them."""

    by: str
    sample: str
    reference: str | None
    paired_by: str | None
    covariates: Sequence[str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([self.sample, self.by, *filter(None, [self.paired_by]), *self.covariates]))

    def levels(self, samples: pd.DataFrame) -> list[str]:
        """The reference first: the one named, or else one that is called a control, or else the first."""
        found = sorted(set(samples[self.by]))
        if len(found) < 2:
            raise InputError(f"{self.by} has only one value ({short_list(found)}), so nothing can be compared.")
        if self.reference and self.reference not in found:
            raise InputError(f"{self.by} is never {self.reference!r}. Give --reference one of: {short_list(found)}.")
        first = self.reference or next((level for level in found if column_key(level) in CONTROLS), found[0])
        return [first, *(level for level in found if level != first)]

    def check_samples(self, samples: pd.DataFrame) -> None:
        """`samples` has the distinct combinations of the columns."""
        if self.by == self.sample:
            raise InputError(f"--by and --sample are both {self.by}. Give --sample the column of donors or animals.")
        conditions = samples.groupby(self.sample)[self.by].unique()
        if not self.paired_by and len(shared := conditions[conditions.map(len) > 1]):
            cause = f"The {self.sample} {shared.index[0]} is in several conditions ({short_list(shared.iloc[0])})."
            raise InputError(f"{cause} If the same ones were measured in each, add --paired-by {self.sample}.")
        for name in self.columns[2:]:
            if (n_values := samples.groupby([self.sample, self.by])[name].nunique()).max() > 1:
                cause = f"{name} varies within the {self.sample} {n_values.idxmax()[0]}."
                raise InputError(f"{cause} A covariate or a pairing needs one value for each sample.")


@dataclass(frozen=True)
class Design:
    matrix: np.ndarray
    """Samples × terms. The last ones are the conditions, each against the reference."""
    levels: list[str]

    @classmethod
    def of(cls, question: Question, samples: pd.DataFrame, levels: list[str], strata: str | None = None) -> "Design":
        """`strata` is a column within whose values samples are compared, such as the tissue."""
        for level in levels:
            if (n := samples[question.sample][samples[question.by] == level].nunique()) < 2:
                cause = f"{question.by}={level} has {'only one' if n else 'no'} {question.sample}"
                raise InputError(
                    f"{cause}, so its variation cannot be told. Add samples, or leave it out with --where."
                )
        conditions = np.column_stack([samples[question.by] == level for level in levels[1:]]).astype(float)
        others = np.ones((len(samples), 1))
        for name in dict.fromkeys(filter(None, [strata, question.paired_by, *question.covariates])):
            others = _basis(np.hstack([others, _terms(samples[name], name in question.covariates)]))
            if np.linalg.matrix_rank(np.hstack([others, conditions])) < others.shape[1] + conditions.shape[1]:
                cause = f"{name} equals {question.by}, or decides it, so their effects cannot be told apart."
                remedies = {question.paired_by: f"Pairing needs a {name} that is in several conditions.", strata: ""}
                raise InputError(f"{cause} {remedies.get(name, f'Leave {name} out of --covariates.')}".strip())
        if len(samples) <= (matrix := np.hstack([others, conditions])).shape[1]:
            cause = f"{len(samples)} samples leave nothing to tell the variation from, after {matrix.shape[1]} terms."
            raise InputError(f"{cause} Leave out a covariate, or add samples.")
        return cls(matrix, levels)


def _terms(values: pd.Series, may_be_numbers: bool) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce")
    if may_be_numbers and len(odd := values[numbers.isna()]):
        with_points = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
        if with_points.notna().all() or with_points.nunique() > MOST_CODES:  # as names, each would be a term
            remedy = "Write each as a number with a decimal point, or leave those samples out with --where."
            raise InputError(f"{values.name} holds numbers, and also {odd.iloc[0]!r}. {remedy}")
    if may_be_numbers and np.isfinite(numbers).all() and (numbers.nunique() > MOST_CODES or (numbers % 1).any()):
        return ((numbers - numbers.mean()) / (numbers.std() or 1)).to_numpy()[:, None]
    return pd.get_dummies(values).to_numpy(float)


def _basis(matrix: np.ndarray) -> np.ndarray:
    """What one term says of another, such as a donor of its sex, is counted once."""
    directions, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return directions[:, sizes > 1e-8 * sizes[0]]
