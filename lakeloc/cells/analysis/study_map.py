"""A result's map and clusters. The report, the exports and the sheet to review all take them from here."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from lakeloc.cells.analysis.clusters import MOST_CLUSTERS, Clusters, clusters_in_columns
from lakeloc.cells.ingest.cluster_keys import SOURCE_FILE
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.labels import is_good_cell
from lakeloc.cells.store.records import CellManifest
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.records.cache import Cache
from lakeloc.lake.records.datasets import match_column, read_index
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AUTO
from lakeloc.storage.checksums import checksum

CLUSTER_COLUMNS = ("leiden", "seurat_clusters", "louvain", "cluster", "clusters")
OWN_MAPS = ("X_umap", "X_tsne")
CELLS_LAID_OUT = 10_000
CELLS_DRAWN = 50_000


class StudyMap:
    """A point and a cluster for each good cell: the user's own, or else ours, which are made once they are needed."""

    def __init__(self, predictions: Predictions[CellManifest]) -> None:
        self.predictions = predictions.whole
        self.dataset = predictions.dataset
        self._cache = Cache(self.dataset.lake, self.dataset.name)

    @cached_property
    def rows(self) -> np.ndarray:
        """The good cells' rows in the dataset, ascending."""
        calls = self.predictions.read(columns=["row", "final_type"])
        return np.sort(calls.filter(is_good_cell(calls))["row"].to_numpy())

    @cached_property
    def drawn(self) -> np.ndarray:
        """The positions in `rows` of as many cells as a figure can show, ascending."""
        return np.sort(np.random.default_rng(0).permutation(len(self.rows))[:CELLS_DRAWN])

    @cached_property
    def own_map(self) -> str | None:
        """The key of the user's own map in `obsm`. Those of several files do not share their axes."""
        manifest = self.dataset.manifest
        if len(manifest.files) > 1:
            return None
        return next((key for key in OWN_MAPS if store.has_embedding(self.dataset.lake, manifest.parts[0], key)), None)

    @property
    def method(self) -> str:
        """The words for where the points come from."""
        return f"the file's own {self.own_map}" if self.own_map else "UMAP of the most variable genes"

    @cached_property
    def points(self) -> np.ndarray:
        """Two coordinates for each of `rows`. The user's own may hold NaN."""
        if not self.own_map:
            return np.column_stack([self._layout["x"], self._layout["y"]])
        parts = self.dataset.manifest.parts
        pieces = [store.read_embedding(self.dataset.lake, part, self.own_map)[:, :2] for part in parts]
        return np.concatenate(pieces)[self.rows]

    @cached_property
    def clusters(self) -> Clusters:
        """The clusters that the user has, or has voted by, or else Leiden's."""
        if self.given_clusters:
            return self.given_clusters
        numbers = self._layout["cluster"].to_numpy()
        # Another machine may find other clusters for the same run, and a sheet must not correct those.
        tag = f"{self.predictions.footer.run[:8]}{checksum(numbers.tobytes()) % 0x10000:04x}"
        return Clusters.numbered(numbers, self.rows, tag, "Leiden's method")

    @cached_property
    def given_clusters(self) -> Clusters | None:
        """The clusters that the annotation voted by, or else those in a column with a usual name, if any will do."""
        columns = self.dataset.manifest.columns
        voted_by = self.predictions.options().get("vote_by")
        if voted_by == AUTO and not match_column(AUTO, columns):
            calls = self.predictions.read(columns=["row", "final_type", "cluster"]).drop_null()
            if len(calls):  # format 2 did not keep them
                numbers = calls["cluster"].cast(pa.int32()).to_numpy()
                return Clusters.numbered(numbers, calls["row"].to_numpy(), self.predictions.footer.run[:8], "k-means")
            voted_by = None

        named = voted_by or next(filter(None, (match_column(name, columns) for name in CLUSTER_COLUMNS)), None)
        if not named:
            return None
        keys = self.dataset.columns(named, "--by")
        # A table that `relabel` has laid over the whole study is one file too.
        if not all(set(keys) <= set(part.amended) for part in self.dataset.manifest.parts):
            keys = [*self._file_columns(), *keys]
        clusters = clusters_in_columns(self.dataset, list(dict.fromkeys(keys)), self.rows)
        return clusters if 0 < len(clusters.keys) <= MOST_CLUSTERS else None

    def _file_columns(self) -> list[str]:
        """Returns the column that tells the files apart, since cluster 0 of one is seldom cluster 0 of the next."""
        manifest = self.dataset.manifest
        column = manifest.run_column
        if len(manifest.files) == 1 or self.predictions.options().get("shared_clusters") or not column:
            return []
        pairs = set()
        for part in manifest.parts:
            samples = read_index(self.dataset.lake, part, [column])[column].unique().to_pylist()
            pairs |= {(part.source, sample) for sample in samples}
        return [column] if len(pairs) <= len(manifest.files) else [SOURCE_FILE]

    @property
    def is_ready(self) -> bool:
        """Whether the points and the clusters are the user's own or in the lake already, and so cost no wait."""
        return bool(self.own_map and self.given_clusters) or self.is_laid_out

    @property
    def is_laid_out(self) -> bool:
        """Whether a report, an export or a sheet has had the UMAP and Leiden's clusters made."""
        return self._cache.has_any("map") and self._cache.has("map", self._inputs)

    @cached_property
    def _sample(self) -> np.ndarray:
        """The rows that are laid out. Half are drawn evenly from each call, so that a rare population has its island.

        Corrections and finer models play no part, so the clusters stay as they are while they are reviewed.
        """
        calls = self.predictions.unrefined.read(columns=["row", "cell_type", "best_guess"]).drop_null().sort_by("row")
        rows = calls["row"].to_numpy() if len(calls) else self.rows
        if len(rows) <= CELLS_LAID_OUT:
            return rows
        rng = np.random.default_rng(0)
        kinds = calls.to_pandas(strings_to_categorical=True).groupby(["cell_type", "best_guess"], observed=True)
        rare = capped_sample(rows, self.dataset.codes(rows, kinds.ngroup().to_numpy()), CELLS_LAID_OUT // 2, rng)
        return np.union1d(rare, rng.choice(np.setdiff1d(rows, rare), CELLS_LAID_OUT - len(rare), replace=False))

    @cached_property
    def _inputs(self) -> object:
        paths = [part.path for part in self.dataset.manifest.parts]
        return paths, checksum(self.rows.tobytes()), checksum(self._sample.tobytes())

    @cached_property
    def _layout(self) -> pa.Table:
        from lakeloc.cells.analysis.layout import lay_out  # a CSV does not wait for it

        if not len(self.rows):
            return pa.table({"x": np.zeros(0), "y": np.zeros(0), "cluster": np.zeros(0, int)})
        return self._cache.table("map", self._inputs, lambda: lay_out(self.dataset, self._sample, self.rows))
