"""The functions that train and open models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

from lakeloc import storage
from lakeloc.api import arguments
from lakeloc.api.arguments import ModelArgument, Table
from lakeloc.cells.api import CellModel, is_anndata
from lakeloc.cells.ingest.options import ValueKind
from lakeloc.families import family
from lakeloc.images.api import ImageModel
from lakeloc.lake.models import auto_choices
from lakeloc.lake.models.stored import StoredModel, candidates_for_auto, ready_made
from lakeloc.lake.names import check_reading, is_location
from lakeloc.lake.opening import open_lake
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.naming import name_for
from lakeloc.results.model import Location


def train(
    data: Any,
    *,
    model: str,
    lake: Location | None = None,
    label_column: str | None = None,
    labels: Table | None = None,
    layer: str | None = None,
    values: ValueKind | None = None,
    profiles: bool = False,
    skip_bad: bool = False,
    terms: Table | None = None,
    where: str | Sequence[str] = (),
    split_by: str | None = None,
    test_fraction: float = 0.2,
    preset: Literal["default", "transformer", "atlas", "frozen", "paper", "tiny"] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    from_model: ModelArgument | None = None,
    engine: Literal["auto", "local", "ray"] = "auto",
    device: Literal["auto", "cpu", "gpu"] = "auto",
    workers: int | None = None,
    force: bool = False,
) -> CellModel | ImageModel:
    """Trains a model on labelled cells or images, stores it in the lake, and returns it.

    It shows its progress, and scores the model on held-out rows; the scores go to the `metrics` table. Called again
    with the same data and arguments, it returns the stored model at once.

    Args:
        data: An AnnData, in memory or backed; the path of a file or folder; or the name of a stored dataset. A
            list of these trains one model on several studies, which the column `study` then tells apart.
        model: The new model's name, of lower-case letters, digits, - and _.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        label_column: The column that holds the cell types. The default is the first with a usual name for them.
        labels: A table of labels, as a data frame or a path. It is joined by cell id, or for images by gene.
        layer: "X", "raw" or a layer's name. The default is the matrix with the most genes, and counts before logs.
        values: What the matrix holds, such as "counts" or "log1p". By default, the values themselves tell.
        profiles: Each row is the mean of a cluster, and training draws cells from it.
        skip_bad: Leave out images that cannot be read, and go on.
        terms: A table that gives each label's term in the Cell Ontology, as `terms` returns it, or its path.
        where: Conditions on the metadata, such as "tissue=lung". Only rows that meet them all are used.
        split_by: A column, such as the donor. All rows with one of its values are either trained on or tested on.
        test_fraction: The share of the rows that is held out for the score.
        preset: The settings to start from: "default", "transformer" (for cells: it adds a small one), "atlas" (for
            cells of many studies), "frozen" (for images: regressions alone), "paper" (the published network, for a
            GPU) or "tiny".
        settings: Changes to the preset, such as {"steps": 2000}.
        seed: Decides the split and the first weights.
        from_model: A model to fine-tune: its name, an exported one's path, or what `load_model` has returned.
        engine: "local" trains in this process, and "ray" on Ray. "auto" takes Ray only where it helps.
        device: "cpu" or "gpu". "auto" takes a GPU if torch can use one, and the work gains from it.
        workers: How many processes train together. More than one needs Ray.
        force: Train again, even if the same model is stored.

    Raises:
        InputError: The data or an argument cannot be used. The message says what to change.
    """
    opened = open_lake(lake)
    reading = {
        "label_column": label_column,
        "labels": arguments.table_path(opened, labels),
        "layer": layer,
        "values": values,
        "skip_bad": skip_bad,
        "profiles": profiles,
    }
    reading = {key: value for key, value in reading.items() if value}
    keys = {
        "model": model,
        "where": where,
        "split_by": split_by,
        "seed": seed,
        "test_fraction": test_fraction,
        "preset": preset,
        "settings": settings,
        "from": arguments.model_reference(opened, from_model) if from_model else None,
        "terms": arguments.table_path(opened, terms),
        "engine": engine,
        "device": device,
        "workers": workers,
        "force": force,
    }
    arguments.job(opened, "train", dataset="unnamed", **keys)  # checks them before anything is stored
    spec = arguments.job(opened, "train", **keys, **_data_keys(opened, data, model, reading))
    version = jobs.run(opened, spec).runs[-1].model_version
    return load_model(f"{model}@v{version}", lake=opened.root)


def _data_keys(lake: Lake, data: Any, model: str, reading: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys of a training job that name its data, and say how to read it."""
    if isinstance(data, list | tuple) and data:
        titles = (f"AnnData {number} for {model}" for number in range(1, len(data) + 1))
        references = [_reference(lake, item, title, reading) for item, title in zip(data, titles, strict=True)]
        return {"references": references, "ingest": reading or None}

    dataset = _reference(lake, data, f"AnnData for {model}", reading)
    if is_anndata(data):
        return {"dataset": dataset}
    check_reading(dataset, list(reading))
    return {"dataset": dataset, "ingest": reading or None}


def _reference(lake: Lake, data: Any, title: str, reading: dict[str, Any]) -> str:
    """Returns a dataset's name or a path. An AnnData is stored first, under a name that is made from the title."""
    if not is_anndata(data):
        return arguments.dataset_or_path(lake, data)
    name = name_for(lake, [title], claim=True)
    return arguments.ingest_anndata(lake, data, name, title, **reading).dataset_reference


def load_model(name: Location, *, lake: Location | None = None, device: str = "cpu") -> CellModel | ImageModel:
    """Opens a trained model.

    Args:
        name: `NAME` for the newest version in the lake, `NAME@vN` for another, a ready-made model's name, or an
            exported model's path, URL or hf:// address. "auto" opens the model of cells that `--model auto` chose
            last in the lake, and its `predict` chooses anew for the cells that it is given.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        device: Where `predict` runs: "cpu", or a device of torch's such as "cuda".
    """
    if name == auto_choices.AUTO and auto_choices.means_auto(open_lake(lake), auto_choices.AUTO):
        return _auto_model(open_lake(lake), device)
    if isinstance(name, os.PathLike) or is_location(name):
        opened = None
        stored = StoredModel.at(storage.resolve(os.fspath(name), os.getcwd()))
    else:
        opened = open_lake(lake)
        stored = StoredModel.open(opened, name)
    model = family(stored.card.family).python_model(stored, device)
    model.lake = opened
    return cast(CellModel | ImageModel, model)


def _auto_model(lake: Lake, device: str) -> CellModel:
    """Returns the model that was chosen last, or else the whole-body one, with all candidates to choose from."""
    candidates = candidates_for_auto(lake, "cells")
    shipped = ready_made().keys() & {model.card.name for model in candidates}
    earlier = [choice.model for choice in auto_choices.choices(lake) if choice.model in shipped]
    model = cast(CellModel, load_model(earlier[-1] if earlier else "human-atlas", lake=lake.root, device=device))
    model.candidates = candidates
    return model
