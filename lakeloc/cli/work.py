"""The commands that do work. Each builds the content of a job file, and hands it on."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from lakeloc.cli import options
from lakeloc.cli.options import Hardware, HowToReadCells, HowToReadFiles, HowToRun, option, with_option_groups

Append = Annotated[bool, Option("--append", help="Add these to the dataset's newest version.")]
Fresh = Annotated[bool, Option("--fresh", help="Start anew, without the dataset's corrections and drops.")]
Drop = Annotated[list[str] | None, option("COND", "Take the cells that meet this out of the newest version.")]


def _launch(kind: str, how: HowToRun, keys: dict[str, Any]) -> None:
    from lakeloc.cli.launching import launch

    launch({"kind": kind}, f"lakeloc {kind.replace('-', ' ')}", keys, how)


def _typed_dataset(text: str, how: HowToRun) -> str:
    """Returns the dataset's name or the absolute path that an argument stands for."""
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines.naming import typed_dataset

    return typed_dataset(open_lake(how.lake), text)


def _data_keys(data: list[str], reading: HowToReadFiles, how: HowToRun) -> dict[str, Any]:
    """Returns the keys of a job that name its data, and say how to read it."""
    from lakeloc.lake.names import check_reading

    keys = {f"ingest.{key}": value for key, value in vars(reading).items() if value}
    if len(data) != 1:
        return keys | {"ingest.sources": data or None}
    changed = {text.partition("=")[0].removeprefix("ingest.") for text in how.sets or []}
    if reading.samples or changed & {"sources", "samples"}:
        return keys | {"dataset": data[0]}  # the name to store those under
    dataset = _typed_dataset(data[0], how)
    flags = [key.replace("ingest.", "--").replace("_", "-") for key in keys]
    check_reading(dataset, flags)
    return keys | {"dataset": dataset}


@with_option_groups
def ingest_cells(
    *,
    sources: Annotated[list[str] | None, Argument(metavar="SOURCE", help="Files, folders or s3:// paths.")] = None,
    name: options.NewName,
    where: options.Where = None,
    append: Append = False,
    drop: Drop = None,
    fresh: Fresh = False,
    reading: HowToReadCells,
    how: HowToRun,
) -> None:
    """Store expression files (h5ad, Zarr, 10x, loom, text) as one dataset.

    Example: lakeloc ingest cells reference.h5ad --name reference --label-column cell_type
    """
    keys = {"name": name, "sources": sources, "where": where, "append": append, "drop": drop, "fresh": fresh}
    _launch("ingest-cells", how, keys | vars(reading))


@with_option_groups
def ingest_images(
    *,
    sources: Annotated[list[str], Argument(metavar="SOURCE", help="A manifest, a folder of images, or HPA's XML.")],
    name: options.NewName,
    labels: Annotated[str | None, option("TABLE", "Locations by gene, from HPA or ImPLoc.")] = None,
    skip_bad: options.SkipBad = False,
    regions: options.Regions = None,
    cores: options.Cores = None,
    where: options.Where = None,
    append: Append = False,
    how: HowToRun,
) -> None:
    """Store stained tissue images as one dataset.

    Example: lakeloc ingest images cores/manifest.csv --name cores
    """
    keys = {"name": name, "sources": sources, "labels": labels, "skip_bad": skip_bad, "where": where, "append": append}
    _launch("ingest-images", how, keys | {"regions": regions, "cores": cores})


@with_option_groups
def train(
    *,
    data: options.DatasetOrPaths = None,
    model: Annotated[str, option("NAME", "The new model's name.")],
    to: options.To = None,
    preset: Annotated[str | None, option("NAME", "default, transformer, atlas, frozen, paper or tiny.")] = None,
    seed: Annotated[int | None, option("N", "For the split and the weights. [default: 0]")] = None,
    split_by: Annotated[str | None, option("COL", "Keep each value of this column on one side.")] = None,
    test_fraction: Annotated[float | None, option("F", "The share held out. [default: 0.2]")] = None,
    where: options.Where = None,
    from_model: Annotated[str | None, option("MODEL", "Fine-tune this model.", "--from")] = None,
    terms: Annotated[str | None, option("TABLE", "Each label's term, as `lakeloc terms` lists them.")] = None,
    reading: HowToReadFiles,
    hardware: Hardware,
    how: HowToRun,
) -> None:
    """Train a model on one or several labelled studies, and score it on held-out rows.

    Example: lakeloc train reference.h5ad --model pancreas --split-by donor
    """
    keys = {
        "model": model,
        "to": to,
        "preset": preset,
        "from": from_model,
        "terms": terms,
        "seed": seed,
        "split_by": split_by,
        "test_fraction": test_fraction,
        "where": where,
        **vars(hardware),
        **_data_keys(data or [], reading, how),
    }
    if len(data or []) > 1 and not (reading.labels or reading.samples):  # a table of labels is about one study
        keys["references"] = [_typed_dataset(source, how) for source in keys.pop("ingest.sources")]
    _launch("train", how, keys)


@with_option_groups
def annotate(
    *,
    data: options.DatasetOrPaths = None,
    model: Annotated[
        str,
        option(
            "MODEL", "As `lakeloc models` lists it, a path, hf://OWNER/NAME, celltypist://NAME, or auto.", "--model"
        ),
    ],
    to: options.To = None,
    where: options.Where = None,
    into: Annotated[str | None, option("MODEL", "Merge these finer calls into that model's result.")] = None,
    tissue: Annotated[str | None, option("ORGAN", "Their tissue, such as lung. [default: inferred]")] = None,
    tissue_table: Annotated[str | None, option("TABLE", "Your edit of `lakeloc tissues`.")] = None,
    vote_by: Annotated[str | None, option("COLS|auto", "Add the majority label of each cluster.")] = None,
    shared_clusters: Annotated[bool, Option("--shared-clusters", help="Vote over all files, not within each.")] = False,
    no_quality: Annotated[bool, Option("--no-quality", help="Look for no empty droplets or doublets.")] = False,
    group_by: Annotated[str | None, option("COLS", "What makes a protein's row. [default: protein]")] = None,
    cells: Annotated[bool, Option("--cells", help="Keep a row for each cell, in the table image_cells.")] = False,
    label_map: Annotated[str | None, option("TABLE", "Two columns: a name, and the name to score it as.")] = None,
    unknown_below: Annotated[float | None, option("P", "The confidence under which a call is unknown.")] = None,
    reading: HowToReadFiles,
    hardware: Hardware,
    how: HowToRun,
) -> None:
    """Label every cell or image of a dataset, or of your files.

    Example: lakeloc annotate atlas.h5ad --model human-blood --to labelled.h5ad
    """
    keys = {
        "model": model,
        "to": to,
        "where": where,
        "into": into,
        "tissue": tissue,
        "tissue_table": tissue_table,
        "vote_by": vote_by,
        "shared_clusters": shared_clusters or None,
        "group_by": group_by,
        "cells": cells or None,
        "label_map": label_map,
        "unknown_below": unknown_below,
        **options.quality_key(no_quality),
        **vars(hardware),
        **_data_keys(data or [], reading, how),
    }
    _launch("annotate", how, keys)


@with_option_groups
def relabel(
    *,
    dataset: options.DatasetName,
    labels: Annotated[str, option("TABLE", "Corrections or metadata, by cell or by cluster.", "--labels")],
    label_column: Annotated[str | None, option("COL", "The table's column with the new labels.")] = None,
    by: Annotated[str | None, option("COLS", "The columns to join on. [default: those that the dataset has]")] = None,
    how: HowToRun,
) -> None:
    """Apply corrections or new metadata to a dataset, and bring its results up to date.

    Example: lakeloc relabel atlas --labels review.csv
    """
    _launch("relabel", how, {"dataset": dataset, "labels": labels, "label_column": label_column, "by": by})


@with_option_groups
def submit(
    *,
    job: Annotated[str, Argument(metavar="JOB", help="A YAML file, or a shipped job's name, such as train-hcl.")],
    kuberay: Annotated[bool, Option("--kuberay", help="Print the job as a KubeRay RayJob.")] = False,
    how: HowToRun,
) -> None:
    """Run a job file, here or on a cluster.

    Example: lakeloc submit train-hcl --set per=tissue
    """
    from lakeloc.cli import launching
    from lakeloc.pipelines.jobfile import read_job

    content = read_job(job)
    content["engine"] = content.get("engine") or "ray"
    if kuberay:
        launching.print_ray_job(content, job, how)
    else:
        launching.launch(content, job, {}, how)


@with_option_groups
def demo(
    *,
    kind: Annotated[Literal["cells", "images"], Argument(metavar="KIND", help="cells (default) or images.")] = "cells",
    how: HowToRun,
) -> None:
    """Ingest, train, annotate and query, on data that needs no download.

    Example: lakeloc demo images
    """
    import shlex

    from lakeloc import console
    from lakeloc.cli.launching import launch
    from lakeloc.cli.results import query
    from lakeloc.families import family
    from lakeloc.lake.opening import open_lake

    prepared = family(kind).demo(open_lake(how.lake))
    console.say(prepared.about)
    launch(prepared.training_job | {"engine": "ray"}, "lakeloc demo", {}, how)
    if not (how.dry_run or how.no_wait):
        lake_flag = f"--lake {shlex.quote(how.lake)} " if how.lake else ""
        print(f'\n$ lakeloc query {lake_flag}"{prepared.query}"')
        query(prepared.query, lake=how.lake)
