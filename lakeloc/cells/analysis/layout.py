"""A UMAP and Leiden clusters of any number of cells. A sample is laid out, and the rest go beside their neighbours."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from threadpoolctl import threadpool_limits

from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.quality.embedding import Embedding, nearest, select
from lakeloc.cells.store.blocks import read_block, sparse_matrix
from lakeloc.cells.store.records import CellManifest
from lakeloc.lake.records.datasets import Dataset, rows_by_part

GENES = 1500
COMPONENTS = 30
NEIGHBOURS = 15
NEIGHBOURS_TO_PLACE = 5
UMAP: dict[str, Any] = {
    "min_dist": 0.3,
    "num_epochs": 100,
    "negative_sample_rate": 3,
    "repulsion_strength": 3,
    "learning_rate": 0.5,
}
"""The usual 200 epochs with five weaker repulsions take over twice as long, and keep 1% more of the neighbours."""
START_RADIUS = 10
CELLS_AT_ONCE = 4096


def lay_out(dataset: Dataset[CellManifest], sample: np.ndarray, rows: np.ndarray) -> pa.Table:
    """Returns `x`, `y` and `cluster` for each of the rows, of which `sample` is a part. Both are ascending.

    The clusters are numbered from 1, the largest first.
    """
    with threadpool_limits(1):  # the last digits of a sum, and so the whole layout, depend on the number of threads
        embedding, selected = Embedding.of(sparse.vstack(list(_blocks(dataset, sample)), "csr"), GENES, COMPONENTS)
        components = embedding.place(selected)
        pieces = [_umap_and_clusters(components)]
        others = np.setdiff1d(rows, sample)
        for values in _blocks(dataset, others):
            pieces.append(_place(embedding.place(select(values, embedding.genes)), components, *pieces[0]))

    order = np.argsort(np.concatenate([sample, others]))
    points, clusters = (np.concatenate(arrays)[order] for arrays in zip(*pieces, strict=True))
    ranks = np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))
    x, y = points.astype(np.float32).T
    return pa.table({"x": x, "y": y, "cluster": (ranks[clusters] + 1).astype(np.int32)})


def _blocks(dataset: Dataset[CellManifest], rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
    """Yields the values of the genes that most files have. A gene that one file lacks would set its cells apart."""
    lists = GeneLists(dataset)
    n_lists = lists.measured().sum(axis=1).to_numpy()
    genes = lists.genes.take(np.flatnonzero(n_lists == n_lists.max()))
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(rows)):
        values = sparse_matrix(read_block(dataset.lake, genes, chosen))
        for start in range(0, values.shape[0], CELLS_AT_ONCE):
            yield values[start : start + CELLS_AT_ONCE]


def _umap_and_clusters(components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each cell's point and cluster. Too few cells for a UMAP are one cluster, on their first components."""
    start = np.zeros((len(components), 2))
    start[:, : components.shape[1]] = components[:, ::-1][:, :2]  # the largest come last
    start *= START_RADIUS / max(np.abs(start).max(), 1e-12)
    if len(components) <= NEIGHBOURS:
        return start, np.zeros(len(components), int)

    import knncolle
    import scranpy

    positions, distances = _neighbours(components, components, NEIGHBOURS + 1)
    is_itself = positions == np.arange(len(positions))[:, None]
    others = np.argsort(is_itself, kind="stable")[:, :NEIGHBOURS]
    graph = knncolle.FindKnnResults(
        np.take_along_axis(positions, others, 1).astype(np.uint32),
        np.take_along_axis(distances, others, 1).astype(float),
    )
    points = scranpy.run_umap(graph, initialize_method="none", initial_coordinates=start, **UMAP)
    shared_neighbours = scranpy.build_snn_graph(graph, weight_scheme="jaccard")  # ranks would swallow rare types
    clusters = scranpy.cluster_graph(shared_neighbours, method="leiden")["membership"]
    return points, np.asarray(clusters, int)


def _neighbours(cells: np.ndarray, reference: np.ndarray, n_neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of each cell's nearest cells of the reference, nearest first, and their distances."""
    positions = nearest(cells, reference, n_neighbours)
    distances = np.linalg.norm(reference[positions] - cells[:, None], axis=2)
    order = np.argsort(distances, kind="stable")
    return np.take_along_axis(positions, order, 1), np.take_along_axis(distances, order, 1)


def _place(
    cells: np.ndarray, reference: np.ndarray, points: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each cell the commonest cluster of its neighbours, and a point among those that are in it.

    The mean of all its neighbours could lie between two islands.
    """
    positions, _ = _neighbours(cells, reference, min(NEIGHBOURS_TO_PLACE, len(reference)))
    theirs = clusters[positions]
    n_alike = (theirs[:, :, None] == theirs[:, None]).sum(2)
    own = np.take_along_axis(theirs, n_alike.argmax(1)[:, None], 1)
    weights = (theirs == own) / np.arange(1, positions.shape[1] + 1)
    return (points[positions] * weights[..., None]).sum(1) / weights.sum(1, keepdims=True), own[:, 0]
