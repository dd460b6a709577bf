"""The commands that take a result on to the study's question."""

import os
from typing import Annotated, Any

from typer import Option

from lakeloc.cli import options
from lakeloc.cli.options import HowToRun, option, with_option_groups
from lakeloc.cli.results import open_result

Columns = Annotated[str, Option("--by", metavar="COLS", help="Metadata columns, separated by commas.")]


def _split(columns: str) -> list[str]:
    return [name.strip() for name in columns.split(",") if name.strip()]


def composition(
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Columns = "",
    level: options.Level = None,
    count: options.Count = "cell_type",
    where: options.Where = None,
    output: options.OutputFormat = "table",
    verbatim: options.Verbatim = False,
    lake: options.LakeUri = None,
) -> None:
    """Count each cell type in each sample or condition.

    Example: lakeloc composition atlas --model pancreas --by sample,condition
    """
    from lakeloc.cells.results.composition import composition as table_of
    from lakeloc.cli.printing import print_table

    table = table_of(open_result(lake, dataset, model), _split(by), level or [], count, where or [])
    print_table(table, output, verbatim=verbatim)


@with_option_groups
def compare(
    *,
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Annotated[str, option("COL", "The column with the conditions.")],
    sample: Annotated[str, option("COL", "The column with the replicates: donors, animals or patients.", "--sample")],
    reference: Annotated[str | None, option("LEVEL", "The condition that the others are set against.")] = None,
    paired_by: Annotated[
        str | None, option("COL", "What was measured in several conditions, such as the donor.")
    ] = None,
    covariates: Annotated[str | None, option("COLS", "Columns to adjust for, such as sex,age.")] = None,
    level: options.Level = None,
    count: options.Count = "cell_type",
    transform: Annotated[str | None, option("logit|arcsin", "The scale on which shares are tested.")] = None,
    where: options.Where = None,
    to: Annotated[str | None, option("FILE.html", "Write the report, with its figures.", "--to")] = None,
    output: options.OutputFormat = "table",
    verbatim: options.Verbatim = False,
    how: HowToRun,
) -> None:
    """Test which cell types grow or shrink, or which proteins move, between conditions.

    Example: lakeloc compare atlas --model human-blood --by condition --sample donor
    """
    from lakeloc.cli.launching import launch
    from lakeloc.cli.printing import print_table
    from lakeloc.results.comparisons import effects_of_run

    def as_data(lake: Any, rows: list[Any]) -> None:
        print_table(effects_of_run(lake, rows[-1]), output, verbatim=verbatim)

    keys: dict[str, Any] = {"dataset": dataset, "model": model, "by": by, "sample": sample, "reference": reference}
    keys |= {"paired_by": paired_by, "covariates": covariates, "level": level, "count": count, "transform": transform}
    launch(
        {"kind": "compare"},
        "lakeloc compare",
        keys | {"where": where, "to": to},
        how,
        None if output == "table" else as_data,
    )


def pseudobulk(
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Columns,
    to: Annotated[str, option("FILE.h5ad", "A row for each sample and type.", "--to")],
    level: options.Level = None,
    count: options.Count = "cell_type",
    where: options.Where = None,
    lake: options.LakeUri = None,
) -> None:
    """Sum the counts of each sample and cell type, for PyDESeq2 or edgeR.

    Example: lakeloc pseudobulk atlas --model human-blood --by sample --to sums.h5ad
    """
    from lakeloc.cells.results.composition import TypeNames
    from lakeloc.cells.results.pseudobulk import write_pseudobulk
    from lakeloc.lake import storage

    predictions, target = open_result(lake, dataset, model), storage.resolve(to, os.getcwd())
    predictions.require_family("cells", "A pseudobulk")
    write_pseudobulk(predictions, _split(by), TypeNames(predictions, level or [], count), where or [], target)
    print(target)


def methods(dataset: options.DatasetName, model: options.ModelName, lake: options.LakeUri = None) -> None:
    """Print a paragraph for a paper's methods, with versions, settings and citations.

    Example: lakeloc methods atlas --model human-blood
    """
    from lakeloc.results.methods import methods_text

    predictions = open_result(lake, dataset, model)
    print(methods_text(predictions, predictions.model()))
