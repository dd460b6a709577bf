"""The public Python names. Predicting happens in the caller's own process, without Ray."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.datasets import require_column
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import RUNS
from lakeloc.spec import Values, parse_spec
from lakeloc.tabular.text import as_text

if TYPE_CHECKING:
    from anndata import AnnData
    from PIL.Image import Image

Location = str | os.PathLike[str]


def _frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(maps_as_pydicts="lossy")


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


class Model:
    """A trained model. `labels` are its cell types or locations, and `card` is all that it records about itself."""

    def __init__(self, stored: StoredModel, device: str = "cpu") -> None:
        self._stored, self._device = stored, device
        self.name, self.card = str(stored), stored.card
        self.labels: list[str] = stored.card["labels"]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {len(self.labels)} labels>"

    def export(self, folder: Location) -> None:
        """Writes a folder that a colleague can give to `load_model` or to `--model`."""
        from lakeloc.results.export import export_model

        export_model(self._stored, storage.resolve(os.fspath(folder), os.getcwd()))


class CellModel(Model):
    def predict(
        self,
        adata: AnnData,
        *,
        probabilities: bool = False,
        vote_by: str | None = None,
        unknown_below: float | None = None,
        layer: str | None = None,
        values: Values | None = None,
        gene_map: Mapping[str, str] | None = None,
        min_genes: int = 50,
    ) -> pd.DataFrame:
        """One row a cell, indexed as `adata.obs`, with the prediction columns of `cell_predictions`.

        `probabilities` adds a column `p_<type>` for each type. `vote_by` names a column of `obs` with clusters.
        The other options are those of `ingest cells` and `annotate`. `adata` is not changed.
        """
        from lakeloc.cells import fit, in_memory
        from lakeloc.cells.predictor import CellPredictor
        from lakeloc.cells.voting import CLUSTER, Vote

        column = vote_by and require_column(vote_by, list(adata.obs.columns), "adata.obs", "vote_by")
        predictor = CellPredictor(self._stored, unknown_below, None, self._device)
        options = {"layer": layer, "values": values, "gene_map": dict(gene_map or {}), "min_genes": min_genes}
        try:
            scores, calls, found = in_memory.predict(adata, self._stored, predictor, **options)  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(f"adata: {error}") from None
        voted = pa.nulls(adata.n_obs, pa.string())
        if column:
            vote, clustered = Vote(), calls.append_column(CLUSTER, as_text(adata.obs[column]))
            vote.count(clustered)
            voted = vote.winners(clustered[CLUSTER])
        frame = _frame(calls.append_column("voted_type", voted))
        unknown = frame["is_unknown"][frame["cell_type"].notna()]
        _warn(found + fit.check_unknown(self._stored, in_memory.QUERY, unknown.sum() / max(1, len(unknown))))
        # Users join this onto `obs`, and AnnData cannot save a text column that is all None.
        frame = frame.astype({name: "category" for name in frame.select_dtypes(object) if frame[name].isna().all()})
        if probabilities:
            frame = frame.join(pd.DataFrame(scores, columns=[f"p_{label}" for label in self.labels]))
        return frame.set_axis(adata.obs_names)


class ImageModel(Model):
    def predict(
        self, images: Iterable[Location | Image] | Location, *, unknown_below: float | None = None
    ) -> pd.DataFrame:
        """One row an image, with the prediction columns of `image_predictions`. Give paths, URLs or PIL images."""
        from lakeloc.images.predictor import ImagePredictor
        from lakeloc.images.sources import stored_form

        listed = [images] if isinstance(images, str | os.PathLike) else list(images)
        if not listed:
            raise InputError("There is no image to predict. Give paths, URLs or PIL images.")
        predictor = ImagePredictor(self._stored, unknown_below, None, self._device)
        tables = [pa.table(predictor.calls([stored_form(image)])) for image in listed]
        frame = _frame(
            pa.concat_tables(tables).select(["locations", "scores", "stained_fraction", "is_unknown", "patches"])
        )
        frame.insert(
            0, "image_id", [os.fspath(image) if isinstance(image, str | os.PathLike) else None for image in listed]
        )
        return frame


def load_model(name: Location, *, lake: Location | None = None, device: str = "cpu") -> CellModel | ImageModel:
    """A model of the lake's by `NAME` or `NAME@vN`, or an exported one by path or URL."""
    if isinstance(name, os.PathLike) or is_location(name):
        stored = StoredModel.at(storage.resolve(os.fspath(name), os.getcwd()))
    else:
        stored = StoredModel.open(Lake.at(lake), name)
    return (CellModel if stored.family == "cells" else ImageModel)(stored, device)


def read_table(
    name: str,
    *,
    lake: Location | None = None,
    dataset: str | None = None,
    model: str | None = None,
    history: bool = False,
) -> pd.DataFrame:
    """A table's current rows, or with `history` those of every finished run. Maps become dicts."""
    from lakeloc.results import tables

    return _frame(tables.read(Lake.at(lake), name, history=history, dataset=dataset, model=model))


def run(spec: Mapping[str, Any] | Location, *, lake: Location | None = None) -> pd.DataFrame:
    """Runs a job, given as a job file's content, its path or a shipped job's name, and returns its rows of `runs`.

    It uses the Ray that the caller has started, or else starts one on this machine.
    """
    from lakeloc.pipelines import jobs
    from lakeloc.pipelines.jobfile import read_job

    content, origin = (spec, "the job") if isinstance(spec, Mapping) else (read_job(os.fspath(spec)), os.fspath(spec))
    attempts = jobs.run(Lake.at(lake), parse_spec(content, origin))
    return _frame(pa.Table.from_pylist([attempt.row for attempt in attempts], RUNS))
