"""Which rows of a dataset a training run learns from, validates on and tests on."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakeloc.contracts import InputError, some
from lakeloc.evaluation.splits import OTHER, TEST, TRAIN, VALIDATION, grouped, stratified
from lakeloc.lake.datasets import LABEL, Dataset
from lakeloc.tabular import conditions
from lakeloc.tabular.text import codes

MOST_VALIDATION_SHARE = 0.35  # beyond it, whole groups cost training more than they tell


@dataclass(frozen=True)
class SplitPlan:
    splits: np.ndarray
    labels: np.ndarray
    """Each row's position in `names`, or -1."""
    names: list[str]
    warnings: list[str]

    def rows(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.splits == split)


@dataclass(frozen=True, kw_only=True)
class SplitRules:
    where: list[str]
    test_where: list[str]
    test_fraction: float
    validation_fraction: float
    seed: int
    split_by: str | None
    default_group: str | None = None
    """A column that groups the split when the user names none, and that may not cost the model a label."""
    fewest_of_a_label: int = 1
    fewest_labels: int = 2
    unusable: str | None = None
    """An index column that is filled for rows with nothing to learn from."""


def plan_splits(dataset: Dataset, rules: SplitRules) -> SplitPlan:
    where, test_where = (conditions.parse(texts, dataset.column) for texts in (rules.where, rules.test_where))
    group_column = dataset.column(rules.split_by, "--split-by") if rules.split_by else rules.default_group
    extra = [group_column, rules.unusable, *(condition.column for condition in where + test_where)]
    table = dataset.categories([LABEL, *filter(None, extra)])
    warnings = conditions.review(where, table, dataset) + conditions.review(test_where, table, dataset)
    labels, names = codes(table[LABEL])
    rows = _usable_rows(dataset, table, conditions.select(where, table), labels, names, rules, warnings)

    groups = None
    if group_column:
        groups, _ = codes(table[group_column])
        groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)  # a row without a value stands alone
    rng = np.random.default_rng(rules.seed)
    if test_where:
        test = conditions.select(test_where, table)[rows]
    elif groups is None:
        test = stratified(labels[rows], rules.test_fraction, rng)
    else:
        test = grouped(labels[rows], groups[rows], rules.test_fraction, rng, may_lose_labels=bool(rules.split_by))
        if rules.test_fraction and not test.any():
            raise InputError(
                f"{dataset}: no {group_column} can be held out for testing without taking a whole label out of "
                f"training. Give --split-by another column ({some(dataset.manifest['columns'])}), or --test-fraction 0."
            )
    splits = np.full(len(labels), OTHER, np.int8)
    splits[rows] = np.where(test, TEST, TRAIN)
    rows = rows[~test]
    if len(np.unique(labels[rows])) < rules.fewest_labels:
        raise InputError(f"{dataset}: fewer than two labels are left to train on. Hold out less, or add labelled data.")

    validation = None if groups is None else grouped(labels[rows], groups[rows], rules.validation_fraction, rng)
    if validation is None or not 0 < validation.mean() <= max(MOST_VALIDATION_SHARE, rules.validation_fraction):
        validation = stratified(labels[rows], rules.validation_fraction, rng)
    splits[rows[validation]] = VALIDATION
    return SplitPlan(splits, labels, names, warnings)


def _usable_rows(
    dataset: Dataset,
    table: pa.Table,
    chosen: np.ndarray,
    labels: np.ndarray,
    names: list[str],
    rules: SplitRules,
    warnings: list[str],
) -> np.ndarray:
    noun = dataset.family
    if not (chosen & (labels >= 0)).any():
        remedy = "--label-column or --labels" if noun == "cells" else "a locations column or --labels"
        raise InputError(f"{dataset} has no labelled {noun} to train on. Ingest it with {remedy}.")
    if unlabelled := int((chosen & (labels < 0)).sum()):
        warnings.append(f"{unlabelled:,} {noun} without a label are left out of training.")
    usable = chosen & (labels >= 0)
    if rules.unusable and (blank := usable & table[rules.unusable].is_valid().to_numpy()).any():
        warnings.append(f"{blank.sum():,} {noun} that show nothing are left out of training.")
        usable &= ~blank
    counts = np.bincount(labels[usable], minlength=len(names))
    if len(rare := np.flatnonzero((counts > 0) & (counts < rules.fewest_of_a_label))):
        warnings.append(
            f"{counts[rare].sum():,} {noun} of types with fewer than {rules.fewest_of_a_label} are left out of "
            f"training: {some(names[label] for label in rare)}."
        )
        usable &= ~np.isin(labels, rare)
    if not usable.any():
        raise InputError(" ".join([f"{dataset} has nothing left to train on.", *warnings, "Add labelled data."]))
    return np.flatnonzero(usable)
