"""A model of cells in a notebook."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeloc.cells.reading.options import IngestCells, ValueKind
from lakeloc.cells.store.records import CellCard
from lakeloc.lake.datasets import require_column
from lakeloc.results.model import Model, as_frame, warn

CELLS_AT_ONCE = 2048


class CellModel(Model[CellCard]):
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
    ) -> pd.DataFrame:
        """One row a cell, indexed as `adata.obs`, with the prediction columns of `cell_predictions`."""
        from lakeloc.cells.annotating import compatibility, predictor, voting
        from lakeloc.cells.reading import in_memory, layouts, one_file, opening
        from lakeloc.cells.store.blocks import cell_columns

        model, tables, scores = self._stored, [], []
        columns = [require_column(vote_by, list(adata.obs.columns), "adata.obs", "vote_by")] if vote_by else []
        predict = predictor.CellPredictor(model, unknown_below, None, self._device)
        spec = IngestCells(name="query", layer=layer, values=values, part_cells=CELLS_AT_ONCE)
        with opening.errors_naming("adata"):
            expression = in_memory.expression_of(adata, columns)
        file = one_file.FileReader(layouts.MatrixFile("adata", ""), expression, spec, None, dict(gene_map or {}))
        positions, few = compatibility.match_genes(model, "adata", file.genes, min_genes)
        for span in file.spans():
            cells, _, _, index, _ = file.read(*span)
            block = pa.table(cell_columns(cells, positions, len(model.card.genes)))
            block = block.append_column(voting.CLUSTER, index[columns[0]] if columns else pa.nulls(len(block), "str"))
            scores.append(predict.probabilities(block))
            tables.append(predict.rows(block, scores[-1]))
        rows = voting.voted(voting.majority_types(tables), pa.concat_tables(tables))
        frame = as_frame(rows.drop_columns(voting.CLUSTER))
        unknown = frame["is_unknown"][frame["cell_type"].notna()]
        warn(file.warnings + compatibility.check_species(model, "adata", file.features.species, allowed=True) + few)
        warn(compatibility.check_unknown(model, "adata", unknown.sum() / max(1, len(unknown))))
        # Users join this onto `obs`, and AnnData cannot save a text column that is all None.
        frame = frame.astype({name: "category" for name in frame.select_dtypes(object) if frame[name].isna().all()})
        if probabilities:
            frame = frame.join(pd.DataFrame(np.concatenate(scores), columns=[f"p_{label}" for label in self.labels]))
        return frame.set_axis(adata.obs_names)
