"""The commands that show and tidy what the lake holds."""

from typing import Annotated, Literal

import typer

from lakeloc import console
from lakeloc.cli.options import DryRun, LakeUri, OutputFormat

Kind = Literal["dataset", "model"]
Reference = Annotated[str, typer.Argument(metavar="NAME[@vN]", help="A dataset or a model, or the path of either.")]


def ls(output: OutputFormat = "table", lake: LakeUri = None) -> None:
    """List the datasets and models, at their newest versions.

    Example: lakeloc ls --lake s3://bucket/lake
    """
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.root import Lake
    from lakeloc.results.overview import listing

    opened = Lake.at(lake)
    table = listing(opened)
    if table.num_rows or output != "table":
        print_table(table, output)
    else:
        console.say(f"{opened.root} holds nothing yet. Try `lakeloc demo`.")


def models(output: OutputFormat = "table", lake: LakeUri = None) -> None:
    """List the models that ship with lakeloc, and the lake's own.

    Example: lakeloc models
    """
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.root import Lake
    from lakeloc.results.overview import models_table

    print_table(models_table(Lake.at(lake)), output)


def show(name: Reference, lake: LakeUri = None) -> None:
    """Tell where a dataset or model came from, and how good it is.

    Example: lakeloc show pancreas@v1
    """
    from lakeloc.lake import storage
    from lakeloc.lake.models import CARD, StoredModel
    from lakeloc.lake.names import is_path
    from lakeloc.lake.root import Lake
    from lakeloc.pipelines.naming import stored_name, typed_path
    from lakeloc.results import overview

    opened = Lake.at(lake)
    if not is_path(name):
        lines = overview.show(opened, name)
    elif storage.is_hub(url := opened.resolve(typed_path(opened, name))) or storage.exists(f"{url}/{CARD}"):
        lines = overview.show_exported(StoredModel.at(url))
    else:
        lines = overview.show(opened, stored_name(opened, name))
    for line in lines:
        print(line)


def rm(
    name: Reference,
    kind: Annotated[Kind | None, typer.Option(help="Needed if a dataset and a model share the name.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    lake: LakeUri = None,
) -> None:
    """Remove one version or all, with their tables and history.

    Example: lakeloc rm atlas@v2
    """
    from lakeloc.contracts import short_list
    from lakeloc.lake.names import is_path
    from lakeloc.lake.root import Lake
    from lakeloc.lake.upkeep import plan_removal
    from lakeloc.pipelines.naming import stored_name

    opened = Lake.at(lake)
    name, kind = (stored_name(opened, name), "dataset") if is_path(name) else (name, kind)
    removal = plan_removal(opened, name, kind)
    what = f"the {removal.out_of.kind} {short_list(reversed(removal.versions), 20)}"
    if not yes:
        typer.confirm(f"Remove {what}, with its tables and history? This cannot be undone", abort=True, err=True)
    removal.carry_out()
    print(f"Removed {what}. Left in place:", *removal.left, sep="\n  ")


def clean(dry_run: DryRun = False, lake: LakeUri = None) -> None:
    """Remove work that was abandoned more than a day ago.

    Example: lakeloc clean --dry-run
    """
    from lakeloc.lake.root import Lake
    from lakeloc.lake.upkeep import abandoned

    opened = Lake.at(lake)
    paths = abandoned(opened)
    for path in paths:
        if not dry_run:
            opened.remove(path)
        print(f"{'Would remove' if dry_run else 'Removed'} {path}")
    if not paths:
        console.say("Nothing to remove")


def verify(lake: LakeUri = None) -> None:
    """Read every dataset, model and table, and say what to redo about any that is damaged.

    Example: lakeloc verify --lake s3://bucket/lake
    """
    from lakeloc.contracts import LakelocError, short_list
    from lakeloc.lake.root import Lake
    from lakeloc.results.verification import Verification

    checked, n_problems = Verification(Lake.at(lake)), 0
    for problem in checked.problems():
        print(problem, flush=True)
        n_problems += 1
    if old := checked.without_checksums:
        console.warn(f"lakeloc 0.1 stored no checksums, so these could only be decoded: {short_list(old)}.")
    read = "{dataset:,} dataset version(s), {model:,} model version(s) and {table:,} file(s) of tables"
    if n_problems:
        raise LakelocError(f"{n_problems:,} problem(s) in {read.format(**checked.counts)}.")
    print(f"No damage in {read.format(**checked.counts)}")
