"""Which rows of a dataset a training run learns from, validates on and tests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np

from lakeloc.contracts import InputError, short_list
from lakeloc.evaluation.splits import OTHER, TEST, TRAIN, VALIDATION, grouped, stratified
from lakeloc.lake.datasets import LABEL, Dataset, M
from lakeloc.lake.models import Card, StoredModel
from lakeloc.spec import Train
from lakeloc.tabular import conditions
from lakeloc.tabular.text import codes

NOT_ASKED_FOR = -2
MOST_VALIDATION_SHARE = 0.35  # beyond it, whole groups cost training more than they tell


@dataclass(frozen=True)
class Vocabulary:
    """What a dataset's labels become in a model."""

    names: Mapping[str, str | None] = field(default_factory=dict)
    """A label that is not here keeps its name, and None leaves it out."""
    ids: Mapping[str, str] = field(default_factory=dict)
    """The ontology's term for each of the new names that has one."""
    nested: bool = False
    """Whether a coarse label may stand for any of its descendants."""


@dataclass(frozen=True)
class SplitPlan:
    splits: np.ndarray
    labels: np.ndarray
    """Each row's position in `names`, or -1."""
    names: list[str]
    warnings: list[str]
    vocabulary: Vocabulary

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.splits == split)


@dataclass(frozen=True)
class TrainingInputs(Generic[M, Card]):
    """What a family trains from."""

    dataset: Dataset[M]
    plan: SplitPlan
    settings: Any
    seed: int
    parent: StoredModel[Card] | None


@dataclass(frozen=True)
class FamilyRules:
    how_to_label: str
    default_group: str | None = None
    """A column that groups the split when the user names none, and that may not cost the model a label."""
    fewest_of_a_label: int = 1
    unusable: str | None = None
    """An index column that is filled for rows with nothing to learn from."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def plan_splits(dataset: Dataset[Any], spec: Train, rules: FamilyRules) -> SplitPlan:
    where, test_where = (conditions.parse(texts, dataset.column) for texts in (spec.where, spec.test_where))
    group_column = dataset.column(spec.split_by, "--split-by") if spec.split_by else rules.default_group
    extra = [group_column, rules.unusable, *(condition.column for condition in where + test_where)]
    table = dataset.categories([LABEL, *filter(None, extra)])
    warnings = conditions.review(where, table, dataset) + conditions.review(test_where, table, dataset)
    labels, names = _renamed(*codes(table[LABEL]), rules.vocabulary.names)
    blank = table[rules.unusable].is_valid().to_numpy() if rules.unusable else False
    rows, left_out = _usable_rows(
        dataset, np.where(conditions.select(where, table), labels, NOT_ASKED_FOR), blank, names, rules
    )

    groups = None
    if group_column:
        groups, _ = codes(table[group_column])
        groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)  # a row without a value stands alone
    rng = np.random.default_rng(spec.seed)
    if test_where:
        test = conditions.select(test_where, table)[rows]
    elif groups is None:
        test = stratified(labels[rows], spec.test_fraction, rng)
    else:
        test = grouped(labels[rows], groups[rows], spec.test_fraction, rng, may_lose_labels=bool(spec.split_by))
        if spec.test_fraction and not test.any():
            remedy = f"Give --split-by another column ({short_list(dataset.manifest.columns)}), or --test-fraction 0."
            cause = f"no {group_column} can be held out for testing without taking a whole label out of training."
            raise InputError(f"{dataset}: {cause} {remedy}")
    splits = np.full(len(labels), OTHER, np.int8)
    splits[rows] = np.where(test, TEST, TRAIN)
    rows = rows[~test]
    if len(np.unique(labels[rows])) < (1 if spec.from_model else 2):
        raise InputError(f"{dataset}: fewer than two labels are left to train on. Hold out less, or add labelled data.")

    validation = None if groups is None else grouped(labels[rows], groups[rows], spec.validation_fraction, rng)
    if validation is None or not 0 < validation.mean() <= max(MOST_VALIDATION_SHARE, spec.validation_fraction):
        validation = stratified(labels[rows], spec.validation_fraction, rng)
    splits[rows[validation]] = VALIDATION
    return SplitPlan(splits, labels, names, warnings + left_out, rules.vocabulary)


def _renamed(labels: np.ndarray, names: list[str], renames: Mapping[str, str | None]) -> tuple[np.ndarray, list[str]]:
    new = [renames.get(name, name) for name in names]
    position = {name: number for number, name in enumerate(sorted(set(filter(None, new))))}
    recode = [NOT_ASKED_FOR if name is None else position[name] for name in new]
    return np.array([*recode, -1], np.int32)[labels], list(position)


def _usable_rows(
    dataset: Dataset[Any], labels: np.ndarray, blank: np.ndarray | bool, names: list[str], rules: FamilyRules
) -> tuple[np.ndarray, list[str]]:
    """The rows to learn from, and warnings about the others."""
    noun, usable, warnings = dataset.manifest.family, labels >= 0, []
    if not usable.any():
        raise InputError(f"{dataset} has no labelled {noun} to train on. Ingest it with {rules.how_to_label}.")
    if n_unlabelled := (labels == -1).sum():
        warnings.append(f"{n_unlabelled:,} {noun} without a label are left out of training.")
    if n_blank := (usable & blank).sum():
        warnings.append(f"{n_blank:,} {noun} that show nothing are left out of training.")
        usable &= ~np.asarray(blank)
    counts = np.bincount(labels[usable], minlength=len(names))
    if len(rare := np.flatnonzero((counts > 0) & (counts < rules.fewest_of_a_label))):
        few = f"{counts[rare].sum():,} {noun} of types with fewer than {rules.fewest_of_a_label}"
        warnings.append(f"{few} are left out of training: {short_list(names[label] for label in rare)}.")
        usable &= ~np.isin(labels, rare)
    if not usable.any():
        raise InputError(" ".join([f"{dataset} has nothing left to train on.", *warnings, "Add labelled data."]))
    return np.flatnonzero(usable), warnings
