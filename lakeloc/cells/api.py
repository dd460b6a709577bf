"""A model of cells in a notebook."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc import console
from lakeloc.cells.ingest.options import IngestCells, ValueKind
from lakeloc.cells.store.records import CELL_ID, CellCard
from lakeloc.errors import InputError
from lakeloc.lake.datasets import match_column, require_columns
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.results.model import Location, Model, as_frame, warn
from lakeloc.spec import AUTO, parse_as

if TYPE_CHECKING:
    from lakeloc.cells.annotating.origin import StatedTissues
    from lakeloc.cells.annotating.unstored import Files
    from lakeloc.cells.ingest.one_file import FileReader

CELLS_AT_ONCE = 2048


def is_anndata(data: object) -> bool:
    return all(hasattr(type(data), name) for name in ("obs", "var", "layers"))


class CellModel(Model[CellCard]):
    """A trained model of cell types."""

    candidates: Sequence[StoredModel[CellCard]] = ()
    """For `load_model("auto")`: the models among which `predict` chooses, anew for each query."""

    @property
    def reference(self) -> str:
        return AUTO if self.candidates else self.name

    def predict(
        self,
        adata: Any,
        *,
        probabilities: bool = False,
        vote_by: str | None = None,
        unknown_below: float | None = None,
        layer: str | None = None,
        values: ValueKind | None = None,
        gene_map: Mapping[str, str] | None = None,
        min_genes: int = 50,
        progress: bool = True,
        shared_clusters: bool = False,
        tissue: str | None = None,
        tissue_table: Location | None = None,
    ) -> pd.DataFrame:
        """Labels cells in this process, as `lakeloc annotate` would, and stores nothing.

        Args:
            adata: An AnnData, in memory or backed, or the path of any file or folder that lakeloc can ingest.
            probabilities: Add a column `p_<type>` with the probability of each type.
            vote_by: A column of clusters, or several with commas. `voted_type` is then the commonest type in each. With
                "auto", lakeloc groups similar cells itself.
            unknown_below: The confidence under which a cell is unknown. The default is the model's own threshold.
            layer: "X", "raw" or a layer's name. The default is the matrix with the most genes, and counts before logs.
            values: What the matrix holds, such as "counts" or "log1p". By default, the values themselves tell.
            gene_map: New names for genes, such as the human ortholog of each mouse gene.
            min_genes: Refuse data that has fewer of the model's genes than this.
            progress: Show how many cells are done, and say which model and tissue were chosen.
            shared_clusters: If a folder holds several matrices, vote over all of them, and not within each.
            tissue: The cells' tissue, such as "lung". It rules out the types of other organs. Without it, a whole-body
                model reads `obs["tissue"]`, or else infers the tissue.
            tissue_table: The path of an edited copy of the table that `lakeloc tissues` writes.

        Returns:
            A row for each cell, indexed by its name, with `cell_type`, `cell_type_id`, `confidence`, `is_unknown`,
            `second_type`, `second_confidence`, `resolved_type`, `resolved_type_id`, `resolved_confidence` and
            `voted_type`. If a folder holds several matrices, `source` tells them apart. `attrs` says which model and
            which tissue were used.
        """
        from lakeloc.cells.annotating import choosing, compatibility, grouping, origin, predictor, sampling, voting
        from lakeloc.cells.annotating.unstored import UnstoredCells

        files = partial(_open_files, adata, vote_by, {"layer": layer, "values": values}, dict(gene_map or {}))
        sample = cache(lambda: sampling.sample_files(files()))
        stated = self._stated_tissues(files, tissue, tissue_table)
        if self.candidates:
            chosen, reason = choosing.best_model(sample(), self.candidates, stated.table, stated.origin, "adata")
            super().__init__(chosen, self._device)
            if progress:
                console.say(reason)
        model = self._stored
        settled = origin.settle_tissue(model, stated, sample)
        if progress and settled.sentence and not tissue:
            console.say(settled.sentence)

        cells = UnstoredCells(model, files, min_genes)
        clusters = None
        if vote_by == AUTO and not cells.has_column(vote_by):
            clusters = grouping.AutomaticClusters.of(cells.sample(grouping.CELLS_SAMPLED))
            vote_by = None
            shared_clusters = True

        options = predictor.PredictorOptions(unknown_below, tissue_table=stated.table, origin=settled.origin)
        predict = predictor.CellPredictor(model, options, self._device)
        rows_of_blocks = []
        calls_of_blocks = []
        probabilities_of_blocks = []
        for rows, block in cells.blocks(vote_by, settled.column, progress=progress):
            if clusters:
                block = block.set_column(0, voting.CLUSTER, clusters(block))
            of_block = predict.probabilities(block)
            rows_of_blocks.append(rows)
            calls_of_blocks.append(predict.rows(block, of_block))
            if probabilities:
                probabilities_of_blocks.append(of_block)

        calls = pa.concat_tables(calls_of_blocks)
        votes = voting.ClusterVotes([] if shared_clusters else ["source"])
        votes.add(calls)
        nodes = predictor.resolved_columns(model.card.tree).drop_columns("lineage")
        frame = _as_frame(votes.voted(predictor.with_resolved(calls, nodes)).drop_columns(voting.CLUSTER))
        if probabilities:
            frame[[f"p_{label}" for label in self.labels]] = np.concatenate(probabilities_of_blocks)

        is_unknown = frame["is_unknown"][frame["cell_type"].notna()]
        unknown_fraction = is_unknown.sum() / max(1, len(is_unknown))
        warn(cells.warnings + compatibility.check_unknown(model, cells.name, unknown_fraction))
        frame = frame.iloc[np.argsort(np.concatenate(rows_of_blocks))]  # cells that lack the same genes came together
        frame.attrs = {"model": self.name, "tissue": settled.sentence}
        return frame.set_axis(adata.obs_names) if is_anndata(adata) else frame

    def _stated_tissues(self, files: Files, tissue: str | None, table_path: Location | None) -> StatedTissues:
        from lakeloc.cells.annotating.origin import StatedTissues
        from lakeloc.cells.annotating.tissue import TISSUE_COLUMN
        from lakeloc.cells.annotating.unstored import column_values
        from lakeloc.cells.taxonomy.cell_types import TissueTable
        from lakeloc.lake import storage

        table = TissueTable.read(storage.resolve(os.fspath(table_path), os.getcwd()) if table_path else None)
        if tissue:
            return StatedTissues(table, table.names.require(tissue))
        if self.candidates or self._stored.card.needs_a_tissue:
            return StatedTissues.in_values(table, TISSUE_COLUMN, column_values(files, TISSUE_COLUMN))
        return StatedTissues(table)


def _as_frame(calls: pa.Table) -> pd.DataFrame:
    """Returns the calls indexed by cell id, in a form that can be joined onto `obs` and saved."""
    frame = as_frame(calls).set_index(CELL_ID).rename_axis(None)
    if frame["source"].nunique() == 1:
        frame = frame.drop(columns="source")
    # AnnData cannot save a text column that is all None.
    empty = [name for name, column in frame.items() if column.dtype.kind == "O" and column.isna().all()]
    return frame.astype(dict.fromkeys(empty, "category"))


def _open_files(data: Any, vote_by: str | None, keys: dict[str, Any], gene_map: dict[str, str]) -> Iterator[FileReader]:
    """Reads an AnnData or a path by the rules of an ingest, and yields each of its matrices."""
    from lakeloc.cells.annotating.tissue import TISSUE_COLUMN
    from lakeloc.cells.ingest import in_memory, ingestion, sources

    if not is_anndata(data) and not isinstance(data, str | os.PathLike):
        raise InputError(f"adata is a {type(data).__name__}. Give an AnnData, or the path of a file or folder.")
    source = "adata" if is_anndata(data) else os.fspath(data)
    job = {"kind": "ingest-cells", "name": "query", "sources": [source], "part_cells": CELLS_AT_ONCE}
    spec = parse_as(IngestCells, job | keys, "predict")
    here = Lake(os.getcwd())
    if not is_anndata(data):
        return ingestion.CellIngestion(here, spec, sources.sources_of(here, spec), gene_map).readers()

    present = list(data.obs.columns)
    needed = [name for name in present if match_column(TISSUE_COLUMN, [str(name)])]
    if vote_by and (vote_by != AUTO or match_column(AUTO, present)):
        needed += require_columns(vote_by, present, "adata.obs", "vote_by")
    in_memory_source = in_memory.InMemorySource(here, spec, data, list(dict.fromkeys(needed)))
    return ingestion.CellIngestion(here, spec, in_memory_source, gene_map).readers()
