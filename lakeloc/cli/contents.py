"""The commands that show and tidy what the lake holds."""

from typing import Annotated, Literal

import typer

from lakeloc import console
from lakeloc.cli.options import DryRun, LakeUri, OutputFormat, option

Kind = Literal["dataset", "model"]
Reference = Annotated[str, typer.Argument(metavar="NAME[@vN]", help="A dataset or a model, or the path of either.")]


def ls(output: OutputFormat = "table", lake: LakeUri = None) -> None:
    """List the datasets and models, at their newest versions.

    Example: lakeloc ls --lake s3://bucket/lake
    """
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.opening import open_lake
    from lakeloc.results.overview import listing

    opened = open_lake(lake)
    table = listing(opened)
    if table.num_rows or output != "table":
        print_table(table, output)
    else:
        console.say(f"{opened.root} holds nothing yet. Try `lakeloc demo`.")


def models(
    celltypist: Annotated[bool, typer.Option("--celltypist", help="List CellTypist's models instead.")] = False,
    output: OutputFormat = "table",
    lake: LakeUri = None,
) -> None:
    """List the models that ship with lakeloc, and the lake's own.

    Example: lakeloc models
    """
    from lakeloc.cells.celltypist import catalogue
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.opening import open_lake
    from lakeloc.results.overview import models_table

    print_table(catalogue.models_table() if celltypist else models_table(open_lake(lake)), output)


def show(name: Reference, lake: LakeUri = None) -> None:
    """Tell where a dataset or model came from, and how good it is.

    Example: lakeloc show pancreas@v1
    """
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines.contents import description

    for line in description(open_lake(lake), name):
        print(line)


def rm(
    name: Reference,
    kind: Annotated[Kind | None, option("dataset|model", "Needed if a dataset and a model share the name.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    lake: LakeUri = None,
) -> None:
    """Remove one version or all, with their tables and history.

    Example: lakeloc rm atlas@v2
    """
    from lakeloc.errors import short_list
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines.contents import plan_removal_of

    removal = plan_removal_of(open_lake(lake), name, kind)
    what = f"the {removal.out_of.kind} {short_list(reversed(removal.versions), 20)}"
    if not yes:
        typer.confirm(f"Remove {what}, with its tables and history? This cannot be undone", abort=True, err=True)
    removal.carry_out()
    print(f"Removed {what}. Left in place:", *removal.left_in_place, sep="\n  ")


def clean(
    keep_versions: Annotated[int | None, option("N", "Remove all but the newest N versions and results.")] = None,
    keep_days: Annotated[float | None, option("D", "Remove old versions and results, unless under D days old.")] = None,
    dry_run: DryRun = False,
    lake: LakeUri = None,
) -> None:
    """Remove work that was abandoned more than a day ago, and old versions if you say which to keep.

    Example: lakeloc clean --keep-versions 2 --keep-days 30 --dry-run
    """
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines import cleaning

    paths = cleaning.clean(open_lake(lake), keep_versions=keep_versions, keep_days=keep_days, dry_run=dry_run)
    for path in paths:
        print(f"Would remove {path}" if dry_run else f"Removed {path}")
    if not paths:
        console.say("Nothing to remove")


def verify(lake: LakeUri = None) -> None:
    """Read every dataset, model and table, and say what to redo about any that is damaged.

    Example: lakeloc verify --lake s3://bucket/lake
    """
    from lakeloc.errors import LakelocError, short_list
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines import contents

    verification = contents.verification(open_lake(lake))
    n_problems = 0
    for problem in verification.problems():
        print(problem, flush=True)
        n_problems += 1

    if verification.without_checksums:
        only_decoded = short_list(verification.without_checksums)
        console.warn(f"lakeloc 0.1 stored no checksums, so these could only be decoded: {only_decoded}.")

    counts = verification.counts
    checked = (
        f"{counts['dataset']:,} dataset version(s), {counts['model']:,} model version(s) "
        f"and {counts['table']:,} file(s) of tables"
    )
    if n_problems:
        raise LakelocError(f"{n_problems:,} problem(s) in {checked}.")
    print(f"No damage in {checked}")
