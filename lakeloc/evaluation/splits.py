"""Seeded splits into training, validation and test rows."""

import numpy as np

OTHER, TRAIN, VALIDATION, TEST = range(4)
NAMES = ("all", "train", "validation", "test")


def stratified(labels: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Marks that share of each label's rows, and never its last one."""
    held = np.zeros(len(labels), bool)
    for rows in rows_by_value(labels):
        held[rng.choice(rows, min(round(len(rows) * fraction), len(rows) - 1), replace=False)] = True
    return held


def grouped(
    labels: np.ndarray, groups: np.ndarray, fraction: float, rng: np.random.Generator, *, may_lose_labels: bool = False
) -> np.ndarray:
    """Marks whole groups, about that share of each label, and leaves every label on the other side.

    Nothing is marked where that is impossible, unless labels may be lost.
    """
    members = rows_by_value(groups)
    total = np.bincount(labels)

    def counts(group: int) -> np.ndarray:
        return np.bincount(labels[members[group]], minlength=len(total))

    taken = np.zeros_like(total)
    held = np.zeros(len(labels), bool)

    def distance(candidate: np.ndarray) -> float:
        return np.abs(candidate - fraction * total).sum()

    def keeps_labels(group: int) -> bool:
        return bool((taken + counts(group) < total)[total > 0].all())

    order = rng.permutation(len(members))
    for group in order:
        if keeps_labels(group) and distance(taken + counts(group)) < distance(taken):
            taken += counts(group)
            held[members[group]] = True
    if fraction and not held.any() and len(members) > 1:  # every group overshoots, or holds a label alone
        candidates = [group for group in order if keeps_labels(group)] or (list(order) if may_lose_labels else [])
        if candidates:
            held[members[min(candidates, key=lambda group: distance(counts(group)))]] = True
    return held


def rows_by_value(values: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(values) else []


def share_of_rank(rows: np.ndarray, labels: np.ndarray, rank: int, world_size: int) -> np.ndarray:
    """Deals rows out label by label, so that workers hold different rows and the same mix."""
    return np.sort(rows[np.argsort(labels[rows], kind="stable")][rank::world_size])


def capped_sample(rows: np.ndarray, labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` of the rows: rare labels whole, and common ones cut to one size."""
    if len(rows) <= most:
        return rows
    by_label = sorted(rows_by_value(labels[rows]), key=len)
    chosen = []
    for position, members in enumerate(by_label):
        size = min(len(members), max(1, most // (len(by_label) - position)))
        chosen.append(rng.choice(rows[members], size, replace=False))
        most -= size
    return np.sort(np.concatenate(chosen))
