"""Metrics against scikit-learn, calibration, and splits."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

from lakeloc.evaluation import metrics, splits
from lakeloc.evaluation.calibration import fit_temperature

SEEDS = st.integers(0, 1000)


def overall(rows):
    return {row["metric"]: row["value"] for row in rows if row["label"] is None}


@given(SEEDS)
def test_single_label_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, calls = rng.choice(list("abcd"), 40), rng.choice(list("abce"), 40)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        truth, calls, labels=np.unique(truth), zero_division=0
    )
    rows = metrics.single_label(Counter(zip(truth, calls, strict=True)))
    expected = {"macro_precision": precision.mean(), "macro_recall": recall.mean(), "macro_f1": f1.mean()}
    assert overall(rows) == pytest.approx(
        expected | {"accuracy": (truth == calls).mean(), "mcc": sk.matthews_corrcoef(truth, calls)}
    )
    assert [row["value"] for row in rows if row["metric"] == "f1"] == pytest.approx(f1)


@given(SEEDS)
def test_multi_label_metrics_agree_with_scikit_learn(seed):
    truth, calls = np.random.default_rng(seed).random((2, 30, 4)) < 0.4
    truth[np.arange(30), np.arange(30) % 4], calls[:, 3] = True, False
    by_example = sk.precision_recall_fscore_support(truth, calls, average="samples", zero_division=0)[:2]
    by_label = sk.precision_recall_fscore_support(truth, calls, average="macro", zero_division=0)[:3]
    expected = {
        "subset_accuracy": sk.accuracy_score(truth, calls),
        "example_accuracy": sk.jaccard_score(truth, calls, average="samples"),
        **dict(zip(("example_precision", "example_recall"), by_example, strict=True)),
        "example_f1": 2 / sum(1 / value for value in by_example),
        "label_accuracy": 1 - sk.hamming_loss(truth, calls),
        **dict(zip(("label_precision", "label_recall", "label_f1"), by_label, strict=True)),
        "label_f1_of_means": 2 / sum(1 / value for value in by_label[:2]),
        "hamming_loss": sk.hamming_loss(truth, calls),
        "hamming_count": 4 * sk.hamming_loss(truth, calls),
    }
    assert overall(metrics.multi_label(truth, calls, "abcd")) == pytest.approx(expected)


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 4))
    labels = np.array([rng.choice(4, p=row) for row in softmax(logits, 1)])
    assert fit_temperature(logits * 2.5, np.eye(logits.shape[1])[labels]) == pytest.approx(2.5, rel=0.1)


@given(SEEDS)
def test_a_stratified_split_takes_its_share_of_each_label_and_never_the_last(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [100, 10, 1]))
    assert np.bincount(labels[splits.stratified(labels, 0.2, np.random.default_rng(seed))]).tolist() == [20, 2]


@given(SEEDS)
def test_a_grouped_split_keeps_groups_whole_and_every_label_in_training(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 12, 200)
    labels = groups % 3
    held = splits.grouped(labels, groups, 0.25, rng)
    assert held.any() and not set(groups[held]) & set(groups[~held]) and set(labels[~held]) == set(labels)


def test_a_capped_sample_keeps_rare_labels_whole():
    labels = np.repeat([0, 1, 2], [1000, 500, 10])
    assert np.bincount(
        labels[splits.capped_sample(np.arange(1510), labels, 110, np.random.default_rng(0))]
    ).tolist() == [50, 50, 10]
