"""The search for neighbours, against scipy's exact one."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from lakeloc.cells.quality.embedding import nearest


def shares_found(points, reference, n_neighbours):
    exact = KDTree(reference).query(points, n_neighbours)[1]
    return (nearest(points, reference, n_neighbours)[:, :, None] == exact[:, None]).any(2).mean(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_cells_of_rare_types_find_their_neighbours_too(seed):
    rng = np.random.default_rng(seed)
    types = np.repeat(np.arange(8), [2500, 1500, 600, 300, 20, 20, 20, 20])
    noise = rng.normal(size=(len(types), 16)) / np.sqrt(np.arange(1, 17))
    points = (rng.normal(size=(8, 16))[types] + noise).astype(np.float32)
    found = shares_found(points, points, 15)
    assert found.mean() > 0.9
    assert found[types >= 4].mean() > 0.95


def test_few_points_are_searched_whole_and_equal_ones_are_named_once():
    points = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    assert shares_found(points[:50] + 0.1, points, 5).min() == 1
    assert nearest(points[:0], points, 5).shape == (0, 5)
    equal = np.ones((2000, 16), np.float32)
    assert {len(set(row)) for row in nearest(equal, equal, 30)} == {30}
