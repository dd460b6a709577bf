"""From what a notebook holds (paths, AnnData and data frames) to what a job takes."""

import hashlib
import os
from itertools import chain, count
from typing import Any, TypeAlias, cast

import pandas as pd

from lakeloc import storage
from lakeloc.cells.api import is_anndata
from lakeloc.cells.store.sample_names import RUN_COLUMNS, sample_columns
from lakeloc.errors import InputError
from lakeloc.lake.addresses import stamps
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.names import slug, split_reference
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import STATE, Lake
from lakeloc.lake.upkeep.removal import FRAMES
from lakeloc.pipelines import jobs, refreshing
from lakeloc.pipelines.ingest import ingest
from lakeloc.pipelines.kinds import parse_spec
from lakeloc.pipelines.naming import claim_name, stored_name, typed_dataset, typed_model
from lakeloc.pipelines.typed_keys import with_whole_paths
from lakeloc.results.model import Location, Model
from lakeloc.results.predictions import Outdated, Predictions
from lakeloc.spec import Job

ANNDATA_NAMES = f"{STATE}/anndata"
"""The folder with the dataset's name for each AnnData's title."""
Table: TypeAlias = Location | pd.DataFrame
"""A table's path, or the table itself."""
ModelArgument = Location | Model[Any]
"""A model's name, its path, or what `load_model` or `train` has returned."""


def job(lake: Lake, kind: str, **keys: Any) -> Job:
    """Returns the spec of a job whose keys were given as arguments. None stands for one that was not given."""
    given = {key: with_whole_paths(lake, key, value) for key, value in keys.items() if value is not None}
    return parse_spec({"kind": kind} | given, f"lakeloc.{kind.partition('-')[0]}")


def model_reference(lake: Lake, model: ModelArgument) -> str:
    """Returns a model as `--model` would name it."""
    if isinstance(model, Model):
        return model.reference
    return os.path.abspath(model) if isinstance(model, os.PathLike) else typed_model(lake, model)


def table_path(lake: Lake, table: Table | None, dataset: str | None = None) -> str | None:
    """Returns a table's path. A data frame is kept in the lake as a file, so that a job can name it.

    One that is about a stored dataset goes when that is removed, even if its job has failed.
    """
    if not isinstance(table, pd.DataFrame):
        return with_whole_paths(lake, "labels", table)
    has_plain_numbers = table.index.name is None and table.index.dtype.kind in "iu"
    content = table.to_csv(index=not has_plain_numbers, index_label=table.index.name or "cell").encode()
    folder = f"{FRAMES}/{split_reference(dataset)[0]}" if dataset else FRAMES
    path = f"{folder}/{hashlib.sha256(content).hexdigest()[:20]}.csv"
    lake.create(path, content)
    return lake.url(path)


def ingest_anndata(lake: Lake, adata: Any, name: str, title: str, **keys: Any) -> RunRow:
    """Ingests an AnnData under a name. `title` stands for it wherever a file's path would."""
    spec = job(lake, "ingest-cells", name=name, **keys).with_keys(sources=[title])
    row = ingest(lake, cast(Any, spec), in_memory=adata)
    refreshing.refresh_results(lake, name, spec)
    return row


def content_title(lake: Lake, adata: Any, **keys: Any) -> str:
    """Returns what an AnnData is known by: a hash of its cells. Its metadata and its scale play no part."""
    from lakeloc.cells.ingest.in_memory import InMemorySource

    spec = job(lake, "ingest-cells", name="any", **keys).with_keys(sources=["adata"])
    source = InMemorySource(lake, cast(Any, spec), adata)
    name = f"anndata-{digest(source.hash_of_cells(), keys.get('where'))[:10]}"
    if find(lake, DATASET, name) or lake.exists(f"{ANNDATA_NAMES}/{name}"):
        return name
    # Format 3 named it after all its content, and that dataset may hold corrections.
    former_name = f"anndata-{digest(stamps(source.inputs), spec.result_options())[:10]}"
    return former_name if find(lake, DATASET, former_name) else name


def _known_name(lake: Lake, title: str) -> str | None:
    """Returns the name of the dataset that was made of the cells with this title. Earlier releases used the title."""
    name = (lake.read(f"{ANNDATA_NAMES}/{title}") or b"").decode()
    stored = find(lake, DATASET, name or title)
    is_replaced = stored and name and name not in map(storage.basename, stored.manifest.sources)
    return stored.name if stored and not is_replaced else None


def _new_name(lake: Lake, adata: Any, title: str) -> str:
    """Claims a name for an AnnData: its title, its file's or its one sample's, and else `adata`, `adata-2`, ..."""
    samples = [adata.obs[column].dropna().unique() for column in sample_columns(map(str, adata.obs), RUN_COLUMNS)]
    candidates = [adata.uns.get("title"), adata.isbacked and adata.filename.stem]
    candidates += [values[0] for values in samples if len(values) == 1]
    stem = slug(next((text for text in candidates if isinstance(text, str) and text.strip()), "adata"))[:50]
    names = chain([stem.rstrip("-")], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if claim_name(lake, name, title))


def dataset_of_anndata(lake: Lake, adata: Any, name: str | None, **keys: Any) -> str:
    """Stores an AnnData under this name, or the one that its cells had before, or a new one. Returns that name."""
    title = content_title(lake, adata, **keys)
    known = _known_name(lake, title)
    name = name or known or _new_name(lake, adata, title)
    ingest_anndata(lake, adata, name, name, **keys)
    if name != known:
        lake.write(f"{ANNDATA_NAMES}/{title}", name.encode())
    return name


def dataset_or_path(lake: Lake, data: Any, **keys: Any) -> str:
    """Returns a dataset's name, or the whole path of files. An AnnData is stored first, under a name of its own."""
    if is_anndata(data):
        return dataset_of_anndata(lake, data, None, **keys)
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"The data is a {type(data).__name__}. Give an AnnData, a path or a dataset's name.")
    return os.path.abspath(data) if isinstance(data, os.PathLike) else typed_dataset(lake, data)


def stored_dataset(lake: Lake, dataset: Any) -> str:
    """Returns the stored dataset that a name, a path or an AnnData means. An AnnData need not be stored yet."""
    keys = {}
    name = _known_name(lake, content_title(lake, dataset)) if is_anndata(dataset) else None
    if name and (stored := find(lake, DATASET, name)):
        keys = stored.manifest.origin_options or {}  # it is read as it was when it was annotated
    return stored_name(lake, dataset_or_path(lake, dataset, **keys))


def annotated_dataset(lake: Lake, dataset: Any, model: str) -> str:
    """Returns the stored dataset that has a result of the model. An AnnData is annotated, unless it has one."""
    name = stored_dataset(lake, dataset)
    if is_anndata(dataset):
        try:
            Predictions.open(lake, name, model)
        except Outdated:
            pass
        except InputError:
            jobs.run(lake, job(lake, "annotate", dataset=name, model=model))
    return name


def open_result(lake: Lake, dataset: Any, model: ModelArgument) -> Predictions[Any]:
    """Opens a model's current result on a dataset."""
    reference = model_reference(lake, model)
    return refreshing.open_result(lake, annotated_dataset(lake, dataset, reference), reference)
