"""The commands that do work. Each builds the content of a job file, and hands it on."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from lakeloc.cli.options import (
    Address,
    DatasetName,
    Device,
    DryRun,
    Force,
    LakeUri,
    ModelName,
    NewName,
    NoWait,
    Sets,
    Where,
    Workers,
)


class DemoKind(StrEnum):
    cells = "cells"
    images = "images"


def _launch(kind: str, flags: dict[str, Any]) -> None:
    """`flags` holds a command's parameters. Those that do not say how to run the job are its keys."""
    from lakeloc.cli.launching import HOW_TO_RUN, launch

    keys = {key: value for key, value in flags.items() if key not in HOW_TO_RUN and value is not None}
    launch({"kind": kind}, f"lakeloc {kind.replace('-', ' ')}", keys, **{key: flags[key] for key in HOW_TO_RUN})


def ingest_cells(
    name: NewName,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="Files, folders or s3:// addresses.")
    ] = None,
    samples: Annotated[
        str | None, Option(metavar="SHEET", help="A table with path, sample and any other columns.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="TABLE", help="A table of labels, joined by cell id.")] = None,
    label_column: Annotated[str | None, Option(metavar="COL", help="The column with the cell types.")] = None,
    where: Where = None,
    layer: Annotated[str | None, Option(metavar="L", help="X, raw or a layer's name. [default: the best one]")] = None,
    values: Annotated[
        str | None, Option(metavar="KIND", help="counts, cpm, tpm, linear, log, log1p, log2 or log10.")
    ] = None,
    dry_run: DryRun = False,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
    no_wait: NoWait = False,
) -> None:
    """Store expression files (h5ad, Zarr, 10x, loom, text) as one dataset.

    Example: lakeloc ingest cells reference.h5ad --name reference --label-column cell_type
    """
    _launch("ingest-cells", locals())


def ingest_images(
    sources: Annotated[list[str], Argument(metavar="SOURCE", help="A manifest, a folder of images, or HPA's XML.")],
    name: NewName,
    labels: Annotated[str | None, Option(metavar="TABLE", help="Locations by gene, from HPA or ImPLoc.")] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Record unreadable images, and go on.")] = False,
    where: Where = None,
    dry_run: DryRun = False,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
    no_wait: NoWait = False,
) -> None:
    """Store stained tissue images as one dataset.

    Example: lakeloc ingest images cores/manifest.csv --name cores
    """
    _launch("ingest-images", locals())


def train(
    dataset: DatasetName,
    model: Annotated[str, Option(metavar="NAME", help="The new model's name.")],
    preset: Annotated[str | None, Option(metavar="default|paper|tiny", help="The settings to start from.")] = None,
    workers: Workers = None,
    device: Device = None,
    seed: Annotated[int | None, Option(metavar="N", help="For the split and the weights. [default: 0]")] = None,
    split_by: Annotated[str | None, Option(metavar="COL", help="Keep each value of this column on one side.")] = None,
    test_fraction: Annotated[float | None, Option(metavar="F", help="The share held out. [default: 0.2]")] = None,
    where: Where = None,
    from_model: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune this model.")] = None,
    dry_run: DryRun = False,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
    no_wait: NoWait = False,
) -> None:
    """Train a model on a labelled dataset, and score it on held-out rows.

    Example: lakeloc train reference --model pancreas --split-by donor
    """
    _launch("train", locals())


def annotate(
    dataset: DatasetName,
    model: ModelName,
    where: Where = None,
    vote_by: Annotated[str | None, Option(metavar="COL", help="Cells: add the majority label of each cluster.")] = None,
    group_by: Annotated[
        str | None, Option(metavar="COLS", help="Images: what makes one protein's row. [default: protein]")
    ] = None,
    label_map: Annotated[
        str | None, Option(metavar="TABLE", help="Two columns: a name, and the name to score it as.")
    ] = None,
    unknown_below: Annotated[
        float | None, Option(metavar="P", help="The confidence under which a call is unknown.")
    ] = None,
    workers: Workers = None,
    device: Device = None,
    dry_run: DryRun = False,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
    no_wait: NoWait = False,
) -> None:
    """Label every cell or image of a dataset.

    Example: lakeloc annotate atlas --model pancreas --vote-by leiden
    """
    _launch("annotate", locals())


def submit(
    job: Annotated[str, Argument(metavar="JOB", help="A YAML file, or a shipped job's name, such as train-hcl.")],
    kuberay: Annotated[bool, Option("--kuberay", help="Print the job as a KubeRay RayJob.")] = False,
    dry_run: DryRun = False,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
    no_wait: NoWait = False,
) -> None:
    """Run a job file, here or on a cluster.

    Example: lakeloc submit train-hcl --set per=tissue
    """
    from lakeloc.cli import launching
    from lakeloc.pipelines.jobfile import read_job

    keys = {"force": True} if force else {}
    if kuberay:
        launching.print_ray_job(read_job(job), job, keys, sets, lake)
    else:
        launching.launch(
            read_job(job), job, keys, sets=sets, lake=lake, address=address, no_wait=no_wait, dry_run=dry_run
        )


def demo(
    kind: Annotated[DemoKind, Argument(metavar="[cells|images]")] = DemoKind.cells,
    force: Force = False,
    sets: Sets = None,
    lake: LakeUri = None,
    address: Address = None,
) -> None:
    """Ingest, train, annotate and query, on data that needs no download.

    Example: lakeloc demo images
    """
    import shlex

    from lakeloc import console
    from lakeloc.cli.launching import launch
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.root import Lake
    from lakeloc.pipelines.demo import DEMOS
    from lakeloc.results.tables import query

    shown = DEMOS[kind](Lake.at(lake))
    console.say(shown.about)
    launch(shown.job.model_dump(by_alias=True), "lakeloc demo", {"force": force}, sets=sets, lake=lake, address=address)
    print(f'\n$ lakeloc query {f"--lake {shlex.quote(lake)} " if lake else ""}"{shown.query}"')
    print_table(query(Lake.at(lake), shown.query))
