"""The public Python names. Predicting happens in the caller's own process, without Ray."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from lakeloc.cells.api import CellModel
from lakeloc.images.api import ImageModel
from lakeloc.lake import storage
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import runs_table
from lakeloc.results.model import Location, Model, as_frame
from lakeloc.spec import parse_spec

__all__ = ["CellModel", "ImageModel", "Model", "load_model", "read_table", "run"]


def load_model(name: Location, *, lake: Location | None = None, device: str = "cpu") -> CellModel | ImageModel:
    """A model of the lake's by `NAME` or `NAME@vN`, or an exported one by path or URL."""
    if isinstance(name, os.PathLike) or is_location(name):
        stored: StoredModel[Any] = StoredModel.at(storage.resolve(os.fspath(name), os.getcwd()))
    else:
        stored = StoredModel.open(Lake.at(lake), name)
    return (CellModel if stored.card.family == "cells" else ImageModel)(stored, device)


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

    return as_frame(tables.read(Lake.at(lake), name, history=history, dataset=dataset, model=model))


def run(spec: Mapping[str, Any] | Location, *, lake: Location | None = None) -> pd.DataFrame:
    """Runs a job, given as a job file's content, its path or a shipped job's name, and returns its rows of `runs`.

    It uses the Ray that the caller has started, or else starts one on this machine.
    """
    from lakeloc.pipelines import jobs
    from lakeloc.pipelines.jobfile import read_job

    content, origin = (spec, "the job") if isinstance(spec, Mapping) else (read_job(os.fspath(spec)), os.fspath(spec))
    return as_frame(runs_table(jobs.run(Lake.at(lake), parse_spec(content, origin))))
