"""The functions that store, label and correct a study."""

from collections.abc import Sequence
from typing import Any, Literal, cast

import pandas as pd

from lakeloc.api import arguments
from lakeloc.api.arguments import ModelArgument, Table
from lakeloc.cells.api import is_anndata, joinable
from lakeloc.errors import InputError
from lakeloc.lake.commits.runs import runs_table
from lakeloc.lake.names import check_reading, is_path
from lakeloc.lake.opening import open_lake
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.typed_keys import with_whole_paths
from lakeloc.results.model import Location, as_frame
from lakeloc.results.predictions import Predictions


def ingest(
    data: Any = None,
    *,
    name: str,
    lake: Location | None = None,
    kind: Literal["cells", "images"] = "cells",
    append: bool = False,
    drop: str | Sequence[str] = (),
    sample: str | None = None,
    labels: Table | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Stores cells or images as a dataset, or adds them to one, and returns the job's row of `runs`.

    Args:
        data: An AnnData, the path of a file or folder, or a list of paths. Leave it out with `samples` or `drop`.
        name: The dataset's name, of lower-case letters, digits, - and _.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        kind: What the files hold.
        append: Add the data to the dataset's newest version.
        drop: Conditions, such as "sample=P7". The cells that meet them all are taken out of the newest version.
        sample: For an AnnData with no column `sample`: the name of its sample.
        labels: A table of labels, as a data frame or a path, which is joined by cell id.
        **keys: Any other key of an ingest, such as `samples`, `label_column`, `layer` or `where`.
    """
    opened = open_lake(lake)
    keys |= {"append": append, "drop": drop, "labels": arguments.table_path(opened, labels)}
    if is_anndata(data):
        title = sample or arguments.content_title(opened, data, layer=keys.get("layer"))
        rows = [arguments.ingest_anndata(opened, data, name, title, **keys)]
    elif sample:
        raise InputError("sample names the cells of an AnnData. To name files' samples, give a sheet as `samples`.")
    else:
        sources = data if data is None or isinstance(data, list | tuple) else [data]
        rows = jobs.run(opened, arguments.job(opened, f"ingest-{kind}", name=name, sources=sources, **keys)).runs
    return as_frame(runs_table(rows))


def annotate(
    data: Any,
    *,
    model: ModelArgument,
    lake: Location | None = None,
    to: Location | None = None,
    tissue: str | None = None,
    vote_by: str | None = None,
    where: str | Sequence[str] = (),
    into: ModelArgument | None = None,
    name: str | None = None,
    regions: Location | None = None,
    cores: Table | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Labels every cell or image, keeps the result in the lake, and returns its predictions.

    An AnnData also gets them in its `obs`, as `lakeloc_final_type` and so on. The frame is indexed by the cells' names,
    and its `attrs` name the dataset and the model, as the other functions take them.

    Args:
        data: An AnnData, the path of a file or folder, or the name of a stored dataset.
        model: A model's name, its path, "auto", or what `load_model` or `train` has returned.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        to: A file to write the result to, as `export` does.
        tissue: The cells' tissue, such as "lung". By default, a whole-body model infers it.
        vote_by: A column of clusters, or "auto". `voted_type` is then the commonest type in each.
        where: Conditions on the metadata or on a result, such as "broad_type=T cell". Only those rows are labelled.
        into: The model whose result these finer calls are merged into. That result is then returned.
        name: The dataset's name for an AnnData or a path. The default is from its title, its file or its sample.
        regions: For images: QuPath's annotations, as a GeoJSON file or a folder of them. Only those are scored.
        cores: For a tissue microarray: a data frame or a path, with the column `core` (A1, B2) and any others.
        **keys: Any other key of the job, such as `quality=False`, `unknown_below`, or `ingest={"layer": "counts"}`.
    """
    opened = open_lake(lake)
    guides = {"regions": regions, "cores": arguments.table_path(opened, cores)}
    guides = {key: path for key, path in guides.items() if path}
    reading = (keys.pop("ingest", None) or {}) | guides
    keys |= _data_keys(opened, data, name, reading)
    keys |= {"to": to, "tissue": tissue, "vote_by": vote_by, "where": where}
    keys["model"] = arguments.model_reference(opened, model)
    keys["into"] = into and arguments.model_reference(opened, into)
    annotated = jobs.run(opened, arguments.job(opened, "annotate", **keys)).runs[-1]

    predictions = Predictions.of_run(opened, annotated)
    frame = _predictions_frame(predictions)
    frame.attrs = {"dataset": annotated.dataset, "model": annotated.model}
    if not is_anndata(data):
        return frame
    from lakeloc.cells.export.in_memory import add_to_obs

    add_to_obs(data, cast(Any, predictions))
    return joinable(frame, data)


def _data_keys(lake: Lake, data: Any, name: str | None, reading: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys of an annotation that name its data, and say how to read it. An AnnData is stored first."""
    if is_anndata(data):
        return {"dataset": arguments.dataset_of_anndata(lake, data, name, **reading)}

    dataset = arguments.dataset_or_path(lake, data)
    check_reading(dataset, list(reading))
    if name and not is_path(dataset):
        raise InputError(f"{dataset} is a stored dataset, and keeps its name. Leave out name.")
    reading = {key: with_whole_paths(lake, key, value) for key, value in reading.items()}
    if name:
        return {"dataset": name, "ingest": reading | {"sources": [dataset]}}
    return {"dataset": dataset, "ingest": reading or None}


def _predictions_frame(predictions: Predictions[Any]) -> pd.DataFrame:
    if predictions.dataset.manifest.family != "cells":
        return as_frame(predictions.read())
    from lakeloc.cells.export.calls import predictions_frame

    return predictions_frame(predictions)


def relabel(
    dataset: Any,
    labels: Table,
    *,
    lake: Location | None = None,
    label_column: str | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Applies corrections or new metadata, brings the dataset's results up to date, and returns the rows of `runs`.

    Args:
        dataset: A stored dataset's name, or the path or the AnnData that it was made from.
        labels: A data frame or a path, with a row for each cell or cluster, such as the sheet that `review` returns.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        label_column: The table's column with the new labels. The default is `new_label`.
        by: The columns to join on. The default is the cells' names, or else the columns that the dataset has too.
    """
    opened = open_lake(lake)
    stored = arguments.stored_dataset(opened, dataset)
    keys = {"dataset": stored, "labels": arguments.table_path(opened, labels, stored)}
    spec = arguments.job(opened, "relabel", label_column=label_column, by=by, **keys)
    return as_frame(runs_table(jobs.run(opened, spec).runs))
