"""The commands that hand results out."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lakeloc.cli.options import DatasetName, Format, LakeUri, ModelName, OutputFormat, Verbatim, Where, option

if TYPE_CHECKING:
    from lakeloc.lake.root import Lake
    from lakeloc.results.predictions import Predictions


def open_result(lake: str | None, dataset: str, model: str) -> "Predictions[Any]":
    """Opens a result by the names or paths that the user typed."""
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines import refreshing
    from lakeloc.pipelines.naming import stored_name, typed_model

    opened = open_lake(lake)
    return refreshing.open_result(opened, stored_name(opened, dataset), typed_model(opened, model))


def _print_or_write_sheet(lake: "Lake", table: Any, to: str | None, output: Format) -> None:
    """Prints a table, or writes it as a sheet that the user will edit."""
    from lakeloc.cli.printing import print_table
    from lakeloc.pipelines.typed_keys import output_path
    from lakeloc.results.spreadsheet import write_new_csv

    if to:
        write_new_csv(lake, table, output_path(to))
        print(output_path(to))
    else:
        print_table(table, output)


def query(
    sql: Annotated[str, Argument(metavar="SQL", help="DuckDB's SQL, over the tables and history.TABLE.")],
    output: OutputFormat = "table",
    verbatim: Verbatim = False,
    lake: LakeUri = None,
) -> None:
    """Ask the lake's tables a question.

    Example: lakeloc query "SELECT final_type, count(final_type) FROM cell_predictions GROUP BY 1"
    """
    from lakeloc.cli.printing import print_table
    from lakeloc.lake.opening import open_lake
    from lakeloc.results import tables

    print_table(tables.query(open_lake(lake), sql), output, verbatim=verbatim)


def terms(
    dataset: DatasetName,
    to: Annotated[
        str | None, option("FILE.csv", "Write the table, to edit it and give it to `train --terms`.", "--to")
    ] = None,
    output: OutputFormat = "table",
    lake: LakeUri = None,
) -> None:
    """List each label of a dataset with its term in the Cell Ontology.

    Example: lakeloc terms reference --to terms.csv
    """
    from lakeloc.cells.store.vocabulary import terms_table
    from lakeloc.lake.opening import open_lake
    from lakeloc.lake.records.datasets import Dataset
    from lakeloc.pipelines.naming import stored_name

    opened = open_lake(lake)
    table = terms_table(Dataset.open(opened, stored_name(opened, dataset)))
    _print_or_write_sheet(opened, table, to, output)


def tissues(
    to: Annotated[
        str | None, option("FILE.csv", "Write the table, to edit it and give it to `annotate --tissue-table`.", "--to")
    ] = None,
    output: OutputFormat = "table",
    lake: LakeUri = None,
) -> None:
    """List which cell types occur in which tissues.

    Example: lakeloc tissues --to tissues.csv
    """
    from lakeloc.cells.taxonomy.cell_types import TissueTable
    from lakeloc.lake.root import Lake

    _print_or_write_sheet(Lake(Lake.locate(lake)), TissueTable.read().as_table(), to, output)


def export(
    model: ModelName,
    to: Annotated[str, Option(metavar="FILE", help="A .h5ad, .rds, .csv, .parquet, .delta; for a model, a folder.")],
    dataset: Annotated[str | None, Argument(metavar="DATASET", help="Leave it out to export the model.")] = None,
    where: Where = None,
    onto: Annotated[str | None, Option(metavar="MINE.h5ad", help="Add the labels to a copy of this file.")] = None,
    one_scale: Annotated[
        bool, Option("--one-scale", help="In h5ad, give every file log1p of counts per 10,000.")
    ] = False,
    verbatim: Verbatim = False,
    slide: Annotated[str | None, option("NAME", "For .geojson: which of the dataset's slides.", "--slide")] = None,
    review: Annotated[bool, Option("--review", help="Write a CSV of clusters to check, for `relabel`.")] = False,
    by: Annotated[str | None, option("COLS", "With --review: the clusters. [default: those of the report]")] = None,
    lake: LakeUri = None,
) -> None:
    """Write a dataset's predictions to a file, or a model to a folder.

    Example: lakeloc export atlas --model pancreas --to labelled.h5ad
    """
    from lakeloc.errors import InputError
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines.exporting import export_predictions, export_stored_model
    from lakeloc.pipelines.naming import typed_model
    from lakeloc.pipelines.typed_keys import output_path
    from lakeloc.results.export import ExportOptions

    if (by and not review) or (review and not dataset):
        command = "lakeloc export DATASET --model M --review --by COLS --to FILE.csv"
        raise InputError(f"Write a sheet to review so: {command}")
    if where and (review or not dataset):
        raise InputError("--where chooses the rows of a dataset's export, and not of a sheet or model. Leave it out.")
    if dataset and review:
        from lakeloc.cells.analysis.review import review_sheet

        predictions = open_result(lake, dataset, model)
        _print_or_write_sheet(predictions.dataset.lake, review_sheet(predictions, by), to, "csv")
        return

    if dataset:
        options = ExportOptions(output_path(onto) if onto else None, one_scale, verbatim, slide, where or ())
        export_predictions(open_result(lake, dataset, model), output_path(to), options)
    else:
        opened = open_lake(lake)
        export_stored_model(opened, typed_model(opened, model), output_path(to))
    print(output_path(to))


def athena(
    tables: Annotated[list[str] | None, Argument(metavar="TABLE", help="[default: every table]")] = None,
    lake: LakeUri = None,
) -> None:
    """Print the statements that define the lake's tables in Amazon Athena.

    Example: lakeloc athena cell_predictions --lake s3://bucket/lake
    """
    from lakeloc.lake.records.registry import all_tables
    from lakeloc.lake.root import Lake
    from lakeloc.results.athena import statements
    from lakeloc.spec import check_keys

    known = all_tables()
    check_keys(tables or [], list(known), "table")
    print(*(statements(known[name], Lake.locate(lake)) for name in tables or known), sep="\n\n")


def report(
    model: Annotated[str, Argument(metavar="MODEL", help="NAME, NAME@vN, or an exported model's path or URL.")],
    to: Annotated[str, Option(metavar="FILE", help="The page as .html, or its figures as .pdf or .svg.")],
    dataset: Annotated[str | None, option("DATASET", "The annotated dataset to report on.", "--dataset")] = None,
    genes: Annotated[str, option("GENES", "Add genes to the map and dot plot, such as CD4,FOXP3.", "--genes")] = "",
    lake: LakeUri = None,
) -> None:
    """Write a report, or its figures, on an annotated dataset or on a model.

    Example: lakeloc report pancreas --dataset atlas --to report.html
    """
    from lakeloc.lake.opening import open_lake
    from lakeloc.pipelines.naming import stored_name, typed_model
    from lakeloc.pipelines.reporting import write_report
    from lakeloc.pipelines.typed_keys import output_path

    opened = open_lake(lake)
    name = stored_name(opened, dataset) if dataset else None
    files = write_report(opened, typed_model(opened, model), name, output_path(to), genes.replace(",", " ").split())
    print(*files, sep="\n")
