"""A model of cells in a notebook."""

import io
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import pandas as pd

from lakeloc import storage
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.ingest.options import IngestCells, ValueKind
from lakeloc.cells.store.records import CellCard
from lakeloc.errors import InputError
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.results.model import Location, Model, warn
from lakeloc.spec import AUTO, Annotate, parse_as
from lakeloc.spec.keys import FamilyKeys


def is_anndata(data: object) -> bool:
    return all(hasattr(type(data), name) for name in ("obs", "var", "layers"))


def joinable(frame: pd.DataFrame, adata: Any) -> pd.DataFrame:
    """Returns predictions without a column `sample` that an AnnData has itself, so that they can be joined onto it."""
    return frame.drop(columns="sample") if "sample" in adata.obs else frame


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
        quality: bool = True,
        max_pct_mt: float | None = None,
        doublet_rate: float | None = None,
        malignant: bool = True,
        allow_other_species: bool = False,
    ) -> pd.DataFrame:
        """Labels cells in this process, exactly as `lakeloc annotate` would, and keeps nothing.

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
            progress: Show the progress, and say which model and tissue were chosen.
            shared_clusters: If a folder holds several matrices, vote over all of them, and not within each.
            tissue: The cells' tissue, such as "lung". It rules out the types of other organs. Without it, a whole-body
                model reads `obs["tissue"]`, or else infers the tissue.
            tissue_table: The path of an edited copy of the table that `lakeloc tissues` writes.
            quality: Look for empty droplets, cells of low quality and doublets. Their `cell_type` is missing.
            max_pct_mt: The percentage of mitochondrial counts above which a cell is of low quality. By default, a cell
                is judged against its own kind.
            doublet_rate: The largest share of a run's cells that may be taken for doublets. By default, its size tells.
            malignant: Look for malignant cells in each sample, by their changes of copy number.
            allow_other_species: Label cells of another species than the model's, such as mouse cells by a human model.

        Returns:
            A row for each cell, indexed by its name, with the columns of `cell_predictions` that are about the call:
            `cell_type`, `broad_type`, `best_guess`, `confidence`, `quality` and others. If a folder holds several
            matrices, `source` tells them apart. `attrs` says which model and which tissue were used.
        """
        from lakeloc.cells.annotating.in_process import label_in_process

        if not is_anndata(adata) and not isinstance(adata, str | os.PathLike):
            raise InputError(f"adata is a {type(adata).__name__}. Give an AnnData, or the path of a file or folder.")
        in_memory = adata if is_anndata(adata) else None
        source = storage.resolve(os.fspath(adata), os.getcwd()) if in_memory is None else "adata"
        placement = {"engine": "local", "device": "cpu" if self._device == "cpu" else "gpu"}
        reading = {"name": "query", "sources": [source], "layer": layer, "values": values}
        labelling = {
            "dataset": "query",
            "model": AUTO,
            "vote_by": vote_by,
            "unknown_below": unknown_below,
            "min_genes": min_genes,
            "shared_clusters": shared_clusters,
            "tissue": tissue,
            "tissue_table": tissue_table and storage.resolve(os.fspath(tissue_table), os.getcwd()),
            "quality": quality,
            "max_pct_mt": max_pct_mt,
            "doublet_rate": doublet_rate,
            "malignant": malignant,
            "allow_other_species": allow_other_species,
        }
        ingest = parse_as(IngestCells, reading | placement, "predict")
        annotate = parse_as(
            Annotate, labelling | placement, "predict", FamilyKeys({}, {"annotate": [CellAnnotateOptions]})
        )

        models = self.candidates or self._stored
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(sys.stderr if progress else io.StringIO()):
            labelled = label_in_process(
                Lake(folder), ingest, annotate, models, in_memory, dict(gene_map or {}), probabilities
            )
        super().__init__(labelled.model, self._device)
        warn(labelled.warnings)

        frame = labelled.frame
        frame.attrs = {"model": self.name, "tissue": labelled.tissue}
        return frame if in_memory is None else joinable(frame.set_axis(adata.obs_names), adata)
