"""A study's design: which samples are in which condition, and whether that can answer the question."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd

from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import column_key
from lakeloc.tabular.text import as_numbers, as_text

CONTROLS = {
    "control", "controls", "ctrl", "ctl", "healthy", "normal", "untreated", "unstimulated", "unstim", "uninfected",
    "wt", "wildtype", "baseline", "vehicle", "placebo", "mock", "sham", "dmso",
}  # fmt: skip
COUNTERPARTS = {"post": "pre", "after": "before", "late": "early", "old": "young", "aged": "young", "high": "low"}
"""The reference of a condition whose name starts so."""
NAMES_OF_CODES = re.compile(r"batch|run|lane|plate|pool|chip|library|site|centre|center|donor|patient|date|id|code")
NAMES_OF_MEASURES = re.compile(r"age|bmi|dose|time|hours?|days?|weeks?|months?|years?|weight|score")
SPREADSHEET_ERROR = r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!)"


@dataclass(frozen=True)
class StudyColumns:
    """What `compare` is asked: which columns hold the conditions, the samples, the pairing and the covariates.

    The columns are named as the dataset names them.
    """

    by: str
    sample: str
    reference: str | None
    paired_by: str | None
    covariates: Sequence[str]

    @property
    def columns(self) -> list[str]:
        """The columns that are needed, each once: the sample, the condition, any pairing, and the covariates."""
        pairing = [self.paired_by] if self.paired_by else []
        return list(dict.fromkeys([self.sample, self.by, *pairing, *self.covariates]))

    def levels(self, samples: pd.DataFrame) -> list[str]:
        """Returns the conditions, with the reference first.

        The reference is the one that was named, or else the one whose name says so, or else the first.
        """
        levels = sorted(set(samples[self.by]), key=_natural_order)
        named = self.reference and normalize("NFC", self.reference)
        for name in self.columns[1:]:
            _refuse_spoilt_values(samples[name])
        if len(levels) < 2:
            raise InputError(f"{self.by} has only one value ({short_list(levels)}), so nothing can be compared.")
        if named and named not in levels:
            raise InputError(f"{self.by} is never {self.reference!r}. Give --reference one of: {short_list(levels)}.")

        reference = named or _likely_reference(levels)
        return [reference, *(level for level in levels if level != reference)]

    def check_samples(self, samples: pd.DataFrame) -> None:
        """Refuses an unpaired sample that is in several conditions, and a covariate that varies within a sample.

        `samples` has the distinct combinations of the columns.
        """
        if self.by == self.sample:
            raise InputError(f"--by and --sample are both {self.by}. Give --sample the column of donors or animals.")

        conditions = samples.groupby(self.sample)[self.by].unique()
        if not self.paired_by:
            mixed = conditions[conditions.map(len) > 1]
            if len(mixed):
                cause = f"The {self.sample} {mixed.index[0]} is in several conditions ({short_list(mixed.iloc[0])})."
                raise InputError(f"{cause} If the same ones were measured in each, add --paired-by {self.sample}.")

        pairing_and_covariates = self.columns[2:]
        for name in pairing_and_covariates:
            n_values = samples.groupby([self.sample, self.by])[name].nunique()
            if n_values.max() > 1:
                cause = f"{name} varies within the {self.sample} {n_values.idxmax()[0]}."
                raise InputError(f"{cause} A covariate or a pairing needs one value for each sample.")


@dataclass(frozen=True)
class Design:
    """The design matrix of a linear model, and the conditions that it compares."""

    matrix: np.ndarray
    """Samples × terms. The last ones are the conditions, each against the reference."""
    levels: list[str]
    """The conditions, with the reference first."""

    @classmethod
    def of(cls, study: StudyColumns, samples: pd.DataFrame, levels: list[str], strata: str | None = None) -> "Design":
        """Builds the design matrix, and refuses a study that cannot answer the question.

        `strata` is a column within whose values samples are compared, such as the tissue.
        """
        _require_replicates(study, samples, levels)
        conditions = np.column_stack([samples[study.by] == level for level in levels[1:]]).astype(float)

        adjustments = np.ones((len(samples), 1))  # the intercept
        adjusted_for = filter(None, [strata, study.paired_by, *study.covariates])
        for name in dict.fromkeys(adjusted_for):
            terms = _encode_column(samples[name], may_be_numbers=name in study.covariates)
            adjustments = _orthonormal_basis(np.hstack([adjustments, terms]))
            matrix = np.hstack([adjustments, conditions])
            if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
                raise _confounding_error(study, name, strata)

        matrix = np.hstack([adjustments, conditions])
        if len(samples) <= matrix.shape[1]:
            cause = f"{len(samples)} samples leave nothing to tell the variation from, after {matrix.shape[1]} terms."
            raise InputError(f"{cause} Leave out a covariate, or add samples.")
        return cls(matrix, levels)

    @property
    def conditions(self) -> np.ndarray:
        """Each sample's condition."""
        numbers = np.arange(1, len(self.levels))
        return np.array(self.levels, object)[self.matrix[:, -len(numbers) :].astype(int) @ numbers]

    def of_samples(self, is_kept: np.ndarray) -> "Design | None":
        """Returns the design of some of the samples and their conditions, or None if they can answer nothing."""
        conditions = self.conditions[is_kept]
        levels = [level for level in self.levels if level in conditions]
        if len(levels) < 2 or levels[0] != self.levels[0]:
            return None
        adjustments = _orthonormal_basis(self.matrix[is_kept, : 1 - len(self.levels)])
        matrix = np.column_stack([adjustments, *(conditions == level for level in levels[1:])])
        can_answer = np.linalg.matrix_rank(matrix) == matrix.shape[1] < len(matrix)
        return Design(matrix, levels) if can_answer else None


def _words(text: str) -> list[str]:
    """Splits a name into its words and numbers, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+(?:\.\d+)?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _natural_order(level: str) -> tuple[list[tuple[float, str]], str]:
    """Returns the sort key under which day 2 comes before day 10."""
    return [(float(word), "") if word[0].isdecimal() else (np.inf, word) for word in _words(level)], level


def _likely_reference(levels: list[str]) -> str:
    """Returns the condition that is called a control, or is the `pre` of a `post` or the `non-x` of an `x`.

    Failing those, it is one with a word for a control in its name, or the first.
    """
    keys = {level: column_key(level) for level in levels}
    opposites = {prefix + key for key in keys.values() for prefix in ("un", "non", "no", "not")}
    for key in keys.values():
        opposites |= {first + key.removeprefix(last) for last, first in COUNTERPARTS.items() if key.startswith(last)}
    candidates = [
        *(level for level, key in keys.items() if key in CONTROLS),
        *(level for level, key in keys.items() if key in opposites),
        *(level for level in levels if {*CONTROLS, "pre", "before"}.intersection(_words(level))),
    ]
    return next(iter(candidates), levels[0])


def _refuse_spoilt_values(values: pd.Series) -> None:
    """Refuses a spreadsheet's error, and one value in two spellings. Either would be a category of its own."""
    spelling_of_key: dict[str, str] = {}
    for value in values.astype(str).unique():
        if re.fullmatch(SPREADSHEET_ERROR, value):
            remedy = "Correct that cell, or leave its sample out with --where."
            raise InputError(f"{values.name} holds {value!r}, which is a spreadsheet's error. {remedy}")
        other = spelling_of_key.setdefault(" ".join(normalize("NFKC", value).casefold().split()).rstrip("."), value)
        if other != value:
            cause = f"{values.name} holds {other!r} and {value!r}, which differ only in case, spaces or encoding."
            raise InputError(f"{cause} Spell them alike or, if they are two things, give them distinct names.")


def _require_replicates(study: StudyColumns, samples: pd.DataFrame, levels: list[str]) -> None:
    """Refuses a condition that has fewer than two samples."""
    for level in levels:
        n_samples = samples[study.sample][samples[study.by] == level].nunique()
        if n_samples < 2 and len(levels) > 2 and _as_numbers(pd.Series(levels)).notna().all():
            cause = f"--by takes groups and not numbers, and {study.by} holds numbers ({short_list(levels, 3)})."
            raise InputError(f"{cause} Add a column that puts them into groups, or give {study.by} to --covariates.")
        if n_samples < 2:
            how_many = "only one" if n_samples else "no"
            cause = f"{study.by}={level} has {how_many} {study.sample}"
            raise InputError(f"{cause}, so its variation cannot be told. Add samples, or leave it out with --where.")


def _confounding_error(study: StudyColumns, column: str, strata: str | None) -> InputError:
    """Returns the error for a column whose effect cannot be told from the condition's."""
    cause = f"{column} equals {study.by}, or decides it, so their effects cannot be told apart."
    if column == strata:
        remedy = ""
    elif column == study.paired_by:
        remedy = f"Pairing needs a {column} that is in several conditions."
    else:
        remedy = f"Leave {column} out of --covariates."
    return InputError(f"{cause} {remedy}".strip())


def _encode_column(values: pd.Series, may_be_numbers: bool) -> np.ndarray:
    """Turns a column of text into terms of the design: one standardised term for numbers, or one for each category."""
    if may_be_numbers and not _is_named_as_a_code(values):
        numbers = _as_numbers(values)
        _refuse_misspelt_numbers(values, numbers)
        if _is_continuous(numbers):
            standardised = (numbers - numbers.mean()) / (numbers.std() or 1)
            return standardised.to_numpy()[:, None]
    return pd.get_dummies(values).to_numpy(float)


def _as_numbers(values: pd.Series) -> pd.Series:
    """Returns text as floats, with NaN where it is no number. `pd.to_numeric` crashes on some hexadecimal ids."""
    texts = as_text(values.str.strip())
    numbers = np.asarray(as_numbers(texts))
    return pd.Series(numbers, values.index, name=values.name)


def _refuse_misspelt_numbers(values: pd.Series, numbers: pd.Series) -> None:
    """Refuses numbers that have decimal commas, or some text among them. As categories, each would be a term."""
    not_numbers = values[numbers.isna()]
    if not len(not_numbers):
        return
    with_points = _as_numbers(values.str.replace(",", "."))
    if with_points.notna().mean() > 0.5:
        remedy = "Write each as a number with a decimal point, or leave those samples out with --where."
        raise InputError(f"{values.name} holds numbers, and also {not_numbers.iloc[0]!r}. {remedy}")


def _is_named_as_a_code(values: pd.Series) -> bool:
    """Whether a column's name says that it numbers things, as `seq_batch` does and `donor_age` does not."""
    words = [word for word in _words(str(values.name)) if word not in ("no", "nr", "num", "number")]
    return bool(words and NAMES_OF_CODES.fullmatch(words[-1]))


def _is_continuous(numbers: pd.Series) -> bool:
    """Whether the values are measurements, and not whole numbers that count off categories, however many."""
    if not np.isfinite(numbers).all():
        return False
    is_counted_off = not (numbers % 1).any() and numbers.max() - numbers.min() + 1 == numbers.nunique()
    return not is_counted_off or any(map(NAMES_OF_MEASURES.fullmatch, _words(str(numbers.name))))


def _orthonormal_basis(matrix: np.ndarray) -> np.ndarray:
    """Returns a basis of the columns, so that what one term says of another, as a donor of its sex, counts once."""
    directions, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return directions[:, singular_values > 1e-8 * singular_values[0]]
