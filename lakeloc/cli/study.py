"""The commands that take a result on to the study's question."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from lakeloc.cli import options
from lakeloc.cli.options import HowToRun, option, with_option_groups
from lakeloc.cli.results import open_result

Columns = Annotated[str, Option("--by", metavar="COLS", help="Metadata columns, separated by commas.")]
PairedBy = Annotated[str | None, option("COL", "What was measured in several conditions, such as the donor.")]
MEASURES = "Of cells: shares or expression. Of images: locations, positive_fraction, intensity or h_score."


def _here_unless_told(how: HowToRun) -> HowToRun:
    """Keeps a count in this process unless a flag says otherwise, even if the environment names a cluster."""
    return how if how.engine or how.address else replace(how, engine="local")


@with_option_groups
def composition(
    *,
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Columns = "",
    level: options.Level = None,
    count: options.Count = "final_type",
    no_quality: options.NoQuality = False,
    where: options.Where = None,
    to: Annotated[str | None, option("FILE.csv", "Write the table to a file too.", "--to")] = None,
    output: options.OutputFormat = "table",
    verbatim: options.Verbatim = False,
    how: HowToRun,
) -> None:
    """Count each cell type in each sample or condition.

    Example: lakeloc composition atlas --model pancreas --by sample,condition
    """
    from lakeloc.cli.launching import launch
    from lakeloc.cli.printing import print_table

    def show(_: Any, outcome: Any) -> None:
        print_table(outcome.table, output, verbatim=verbatim)

    keys = {"dataset": dataset, "model": model, "by": by, "level": level, "count": count, "where": where, "to": to}
    keys |= options.quality_key(no_quality)
    launch({"kind": "composition"}, "lakeloc composition", keys, _here_unless_told(how), show)


@with_option_groups
def compare(
    *,
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Annotated[str, option("COL", "The column with the conditions.")],
    sample: Annotated[str, option("COL", "The column with the replicates: donors, animals or patients.", "--sample")],
    measure: Annotated[str | None, option("NAME", MEASURES, "--measure")] = None,
    reference: Annotated[str | None, option("LEVEL", "The condition that the others are set against.")] = None,
    paired_by: PairedBy = None,
    covariates: Annotated[str | None, option("COLS", "Columns to adjust for, such as sex,age.")] = None,
    level: options.Level = None,
    count: options.Count = "final_type",
    no_quality: options.NoQuality = False,
    transform: Annotated[str | None, option("logit|arcsin", "The scale on which shares are tested.")] = None,
    where: options.Where = None,
    to: Annotated[str | None, option("FILE.html", "Write the report, with its figures.", "--to")] = None,
    output: options.OutputFormat = "table",
    verbatim: options.Verbatim = False,
    how: HowToRun,
) -> None:
    """Test which cell types grow or shrink, which genes change, or which proteins move.

    Example: lakeloc compare atlas --model human-blood --by condition --sample donor
    """
    from lakeloc.cli.launching import launch
    from lakeloc.cli.printing import print_table
    from lakeloc.results.comparisons import effects_of_run

    def show_as_data(lake: Any, outcome: Any) -> None:
        print_table(effects_of_run(lake, outcome.runs[-1]), output, verbatim=verbatim)

    keys = {
        "dataset": dataset,
        "model": model,
        "by": by,
        "sample": sample,
        "reference": reference,
        "paired_by": paired_by,
        "covariates": covariates,
        "level": level,
        "count": count,
        "transform": transform,
        "measure": measure,
        "where": where,
        "to": to,
        **options.quality_key(no_quality),
    }
    launch({"kind": "compare"}, "lakeloc compare", keys, how, None if output == "table" else show_as_data)


@with_option_groups
def pseudobulk(
    *,
    dataset: options.DatasetName,
    model: options.ModelName,
    by: Columns,
    to: Annotated[str, option("FILE", "An .h5ad, or for edgeR an .rds or a .csv.", "--to")],
    level: options.Level = None,
    count: options.Count = "final_type",
    no_quality: options.NoQuality = False,
    where: options.Where = None,
    how: HowToRun,
) -> None:
    """Sum the counts of each sample and cell type, for PyDESeq2 or edgeR.

    Example: lakeloc pseudobulk atlas --model human-blood --by sample --to sums.h5ad
    """
    from lakeloc.cli.launching import launch

    keys = {"dataset": dataset, "model": model, "by": by, "level": level, "count": count, "where": where, "to": to}
    keys |= options.quality_key(no_quality)
    launch({"kind": "pseudobulk"}, "lakeloc pseudobulk", keys, _here_unless_told(how))


def methods(dataset: options.DatasetName, model: options.ModelName, lake: options.LakeUri = None) -> None:
    """Print a paragraph for a paper's methods, with versions, settings and citations.

    Example: lakeloc methods atlas --model human-blood
    """
    from lakeloc.pipelines.reporting import methods_text

    print(methods_text(open_result(lake, dataset, model)))
