"""The report's map: a sample of cells in two dimensions, and what the reader can colour them by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.analysis.clusters import Clusters
from lakeloc.cells.annotating.clustering import Clusterer
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.blocks import read_block, sparse_matrix
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset, PartRows, dataset_rows
from lakeloc.reports import figures

CELLS_ON_THE_MAP = 3000
FEWEST_CELLS_FOR_TSNE = 100
MOST_AUTOMATIC_CLUSTERS = 24
MOST_VALUES_OF_A_CONDITION = 40
MOST_COLUMNS = 30


@dataclass(frozen=True)
class MappedCells:
    """The cells that the map shows."""

    dataset: Dataset[CellManifest]
    by_part: list[PartRows[CellPart]]
    model_genes: Genes

    @classmethod
    def sampled(cls, dataset: Dataset[CellManifest], rows: np.ndarray, model_genes: Genes) -> "MappedCells":
        return cls(dataset, dataset.sample(CELLS_ON_THE_MAP, rows), model_genes)

    @cached_property
    def rows(self) -> np.ndarray:
        """The cells' rows in the dataset."""
        return dataset_rows(self.by_part)

    def read(self, genes: Genes) -> np.ndarray:
        """Returns cells × genes of linear values."""
        blocks = (read_block(self.dataset.lake, genes, chosen) for chosen in self.by_part)
        return np.concatenate([sparse_matrix(block).toarray() for block in blocks])

    @cached_property
    def values(self) -> np.ndarray:
        """Cells × the model's genes."""
        return self.read(self.model_genes)

    def roots(self, values: np.ndarray) -> np.ndarray:
        """Returns the square root of each value's share of what its cell has of the model's genes."""
        return np.sqrt(values / np.maximum(self.values.sum(1, keepdims=True), 1e-9))

    @cached_property
    def _clusterer(self) -> Clusterer:
        cells_in_a_cluster = 2 * np.sqrt(len(self.rows))
        return Clusterer.fit(sparse.csr_matrix(self.values), cells_in_a_cluster, MOST_AUTOMATIC_CLUSTERS)

    @cached_property
    def components(self) -> np.ndarray:
        """The principal components of the model's genes."""
        return self._clusterer.components(sparse.csr_matrix(self.values))

    def points(self) -> tuple[np.ndarray, str]:
        """Returns two coordinates for each cell, and the words for how they were found."""
        lake = self.dataset.lake
        if len(self.dataset.manifest.files) == 1:  # several files' own maps do not share their axes
            for key in ("X_umap", "X_tsne"):
                if store.has_embedding(lake, self.by_part[0].part, key):
                    pieces = [store.read_embedding(lake, chosen.part, key)[chosen.rows, :2] for chosen in self.by_part]
                    return np.concatenate(pieces), f"the file's own {key}"
        if len(self.rows) < FEWEST_CELLS_FOR_TSNE:
            return self.components[:, :2], "principal components of the model's genes"

        from sklearn.manifold import TSNE

        return TSNE(max_iter=500, random_state=0).fit_transform(self.components), "t-SNE of the model's genes"

    def metadata(self) -> dict[str, Sequence[str | None]]:
        """Returns the column of samples, and those that have few enough values to be conditions."""
        manifest = self.dataset.manifest
        columns = list(dict.fromkeys(filter(None, [manifest.sample_column, *manifest.map_columns])))
        if not columns:
            return {}
        table = pd.concat(chosen.index(self.dataset.lake, columns).to_pandas() for chosen in self.by_part)
        n_values = table.nunique()
        is_condition = n_values.between(2, MOST_VALUES_OF_A_CONDITION)
        kept = [name for name in columns if is_condition[name] or name == manifest.sample_column]
        return {
            name: table[name].astype(object).where(table[name].notna(), None).tolist() for name in kept[:MOST_COLUMNS]
        }


def _colouring(title: str, values: Sequence[str | None], colours: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Returns one way to colour the map, as the page's script takes it. The commonest value comes first."""
    filled = pd.Series(values, dtype=object).fillna("(none)")
    names = list(filled.value_counts().index)
    if colours is None:
        colours = {name: figures.PALETTE[number % len(figures.PALETTE)] for number, name in enumerate(names)}
    return {
        "title": title,
        "names": names,
        "colours": [colours.get(name, figures.GREY) for name in names],
        "codes": pd.Index(names).get_indexer(filled).tolist(),
    }


def _confidence_colouring(confidence: np.ndarray) -> dict[str, Any]:
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return {
        "title": "confidence",
        "names": [f"{tenth / 10:.1f} to {(tenth + 1) / 10:.1f}" for tenth in range(10)],
        "colours": figures.gradient(10),
        "codes": tenths.tolist(),
    }


def map_data(
    cells: MappedCells, calls: pd.DataFrame, type_colours: Mapping[str, str], clusters: Clusters
) -> dict[str, Any]:
    """Returns all that the page's script draws. `calls` has each cell's `name` and `confidence`, by its row."""
    points, method = cells.points()
    points = np.nan_to_num(points.astype(float))
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    cluster_names = pd.Series(np.array(clusters.names, object)[clusters.numbers], clusters.rows)
    of_cells = calls.loc[cells.rows]
    colourings = [
        _colouring("type", list(of_cells["name"]), type_colours),
        _colouring("cluster", list(cluster_names.reindex(cells.rows))),
        _confidence_colouring(of_cells["confidence"].to_numpy()),
        *(_colouring(name, values) for name, values in cells.metadata().items() if name != "cluster"),
    ]
    return {"method": method, "points": points.round(3).tolist(), "colourings": colourings}
