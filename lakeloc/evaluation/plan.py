"""Which rows of a dataset a training run learns from, validates on and tests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
import pyarrow as pa

from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.splits import OTHER, TEST, TRAIN, VALIDATION, grouped, stratified
from lakeloc.lake.models.stored import Card, StoredModel
from lakeloc.lake.records.datasets import LABEL, Dataset, M
from lakeloc.spec import Train
from lakeloc.tabular import conditions
from lakeloc.tabular.text import factorize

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
    """Each row's split and label in one training."""

    splits: np.ndarray
    labels: np.ndarray
    """Each row's position in `names`, or -1."""
    names: list[str]
    warnings: list[str]
    vocabulary: Vocabulary

    def rows(self, split: int) -> np.ndarray:
        """Returns the numbers of the rows in one split."""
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
    """What a family adds to the rules by which a dataset is split."""

    how_to_label: str
    """The options that give a dataset labels, for the message that it has none."""
    default_group: str | None = None
    """A column that groups the split when the user names none, and that may not cost the model a label."""
    fewest_of_a_label: int = 1
    unusable: str | None = None
    """An index column that is filled for rows with nothing to learn from."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def plan_splits(dataset: Dataset[Any], spec: Train, rules: FamilyRules) -> SplitPlan:
    """Chooses the rows that a job can learn from, and holds some out for testing and some for validation."""
    where = conditions.parse(spec.where, dataset.column)
    test_where = conditions.parse(spec.test_where, dataset.column)
    group_column = dataset.column(spec.split_by, "--split-by") if spec.split_by else rules.default_group
    columns = [LABEL, group_column, rules.unusable, *(condition.column for condition in where + test_where)]
    table = dataset.categories(list(filter(None, columns)))
    warnings = conditions.check_conditions(where, table, dataset)
    warnings += conditions.check_conditions(test_where, table, dataset)

    labels, names = _renamed(*factorize(table[LABEL]), rules.vocabulary.names)
    wanted_labels = np.where(conditions.row_mask(where, table), labels, NOT_ASKED_FOR)
    is_blank = table[rules.unusable].is_valid().to_numpy() if rules.unusable else np.zeros(len(labels), bool)
    rows, left_out = _usable_rows(dataset, wanted_labels, is_blank, names, rules)
    groups = _groups(table[group_column]) if group_column else None

    rng = np.random.default_rng(spec.seed)
    if test_where:
        is_test = conditions.row_mask(test_where, table)[rows]
    elif groups is None:
        is_test = stratified(labels[rows], spec.test_fraction, rng)
    else:
        is_test = grouped(labels[rows], groups[rows], spec.test_fraction, rng, may_lose_labels=bool(spec.split_by))
        if spec.test_fraction and not is_test.any():
            cause = f"no {group_column} can be held out for testing without taking a whole label out of training."
            remedy = f"Give --split-by another column ({short_list(dataset.manifest.columns)}), or --test-fraction 0."
            raise InputError(f"{dataset}: {cause} {remedy}")
    splits = np.full(len(labels), OTHER, np.int8)
    splits[rows] = np.where(is_test, TEST, TRAIN)

    rows = rows[~is_test]
    fewest_labels = 1 if spec.from_model else 2
    if len(np.unique(labels[rows])) < fewest_labels:
        raise InputError(f"{dataset}: fewer than two labels are left to train on. Hold out less, or add labelled data.")
    groups_of_rows = None if groups is None else groups[rows]
    splits[rows[_validation_mask(labels[rows], groups_of_rows, spec.validation_fraction, rng)]] = VALIDATION
    return SplitPlan(splits, labels, names, warnings + left_out, rules.vocabulary)


def _groups(column: pa.ChunkedArray) -> np.ndarray:
    """Numbers the groups in a column. A row without a value is a group of its own."""
    groups, _ = factorize(column)
    return np.where(groups < 0, -1 - np.arange(len(groups)), groups)


def _validation_mask(
    labels: np.ndarray, groups: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Holds out whole groups if that leaves enough to train on, and else some rows of each label."""
    if groups is not None:
        mask = grouped(labels, groups, fraction, rng)
        if 0 < mask.mean() <= max(MOST_VALIDATION_SHARE, fraction):
            return mask
    return stratified(labels, fraction, rng)


def _renamed(labels: np.ndarray, names: list[str], renames: Mapping[str, str | None]) -> tuple[np.ndarray, list[str]]:
    """Returns each row's position among the labels' new names, and those names."""
    new_names = [renames.get(name, name) for name in names]
    position_of_name = {name: number for number, name in enumerate(sorted(set(filter(None, new_names))))}
    new_positions = [NOT_ASKED_FOR if name is None else position_of_name[name] for name in new_names]
    return np.array([*new_positions, -1], np.int32)[labels], list(position_of_name)


def _usable_rows(
    dataset: Dataset[Any], labels: np.ndarray, is_blank: np.ndarray, names: list[str], rules: FamilyRules
) -> tuple[np.ndarray, list[str]]:
    """Returns the rows to learn from, and warnings about the others."""
    noun = dataset.manifest.family
    is_usable = labels >= 0
    if not is_usable.any():
        raise InputError(f"{dataset} has no labelled {noun} to train on. Ingest it with {rules.how_to_label}.")

    warnings = []
    n_unlabelled = (labels == -1).sum()
    if n_unlabelled:
        warnings.append(f"{n_unlabelled:,} {noun} without a label are left out of training.")
    n_blank = (is_usable & is_blank).sum()
    if n_blank:
        warnings.append(f"{n_blank:,} {noun} that show nothing are left out of training.")
        is_usable &= ~is_blank

    counts = np.bincount(labels[is_usable], minlength=len(names))
    rare = np.flatnonzero((counts > 0) & (counts < rules.fewest_of_a_label))
    if len(rare):
        few = f"{counts[rare].sum():,} {noun} of types with fewer than {rules.fewest_of_a_label}"
        warnings.append(f"{few} are left out of training: {short_list(names[label] for label in rare)}.")
        is_usable &= ~np.isin(labels, rare)
    if not is_usable.any():
        raise InputError(" ".join([f"{dataset} has nothing left to train on.", *warnings, "Add labelled data."]))
    return np.flatnonzero(is_usable), warnings
