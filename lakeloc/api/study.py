"""The functions that take a result on to the study's question, and hand it out."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import pandas as pd

from lakeloc.api import arguments
from lakeloc.api.arguments import ModelArgument
from lakeloc.cells.analysis.options import Counted
from lakeloc.cells.jobs import Pseudobulk
from lakeloc.lake.opening import open_lake
from lakeloc.lake.root import Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.exporting import export_predictions
from lakeloc.pipelines.reporting import methods_text, report_figures, write_report
from lakeloc.pipelines.typed_keys import output_path
from lakeloc.results.comparisons import effects_of_run
from lakeloc.results.export import ExportOptions
from lakeloc.results.model import Location, as_frame
from lakeloc.spec import Job


def _job_on_result(lake: Lake, kind: str, dataset: Any, model: ModelArgument, **keys: Any) -> Job:
    reference = arguments.model_reference(lake, model)
    return arguments.job(
        lake, kind, dataset=arguments.annotated_dataset(lake, dataset, reference), model=reference, **keys
    )


def composition(
    dataset: Any,
    *,
    model: ModelArgument,
    by: str | Sequence[str] = (),
    lake: Location | None = None,
    level: str | Sequence[str] = (),
    count: Counted = "final_type",
    where: str | Sequence[str] = (),
    quality: bool = True,
) -> pd.DataFrame:
    """Returns the number and the fraction of each cell type in each sample or condition.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        by: The columns of the metadata to count by.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        level: Terms of the Cell Ontology to count the cells under, such as ["T cell", "monocyte"].
        count: The column of the predictions whose labels are counted. The default has your corrections.
        where: Conditions on the metadata, such as "donor!=P7". Only cells that meet them all count.
        quality: Leave out the empty droplets, the cells of low quality and the doublets.
    """
    opened = open_lake(lake)
    counting = {"level": level, "count": count, "where": where, "quality": quality}
    spec = _job_on_result(opened, "composition", dataset, model, by=by, **counting)
    return as_frame(jobs.run(opened, spec).table)


def compare(
    dataset: Any,
    *,
    model: ModelArgument,
    by: str,
    sample: str,
    lake: Location | None = None,
    measure: str | None = None,
    reference: str | None = None,
    paired_by: str | None = None,
    covariates: str | Sequence[str] = (),
    level: str | Sequence[str] = (),
    count: Counted = "final_type",
    transform: Literal["logit", "arcsin"] = "logit",
    where: str | Sequence[str] = (),
    quality: bool = True,
) -> pd.DataFrame:
    """Tests what differs between conditions, and returns the rows of `comparisons` or of `gene_comparisons`.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        by: The column of the metadata with the conditions.
        sample: The column with the replicates: donors, animals or patients.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        measure: Of cells, "shares" or each gene's "expression". Of images, "locations" or a grade such as "h_score".
        reference: The condition that the others are set against. The default is one with a name such as "control".
        paired_by: A column, such as the donor, whose values were each measured in several conditions.
        covariates: Columns to adjust for, such as ["sex", "age"].
        level: Terms of the Cell Ontology to count the cells under, such as ["T cell", "monocyte"].
        count: The column of the predictions whose labels are counted. The default has your corrections.
        transform: The scale on which the shares of cells are tested.
        where: Conditions on the metadata, such as "donor!=P7". Only rows that meet them all count.
        quality: Leave out the empty droplets, the cells of low quality and the doublets.

    Raises:
        InputError: The design cannot answer the question. The message says why.
    """
    opened = open_lake(lake)
    design = {"by": by, "sample": sample, "reference": reference, "paired_by": paired_by, "covariates": covariates}
    counting = {"level": level, "count": count, "transform": transform, "where": where, "quality": quality}
    spec = _job_on_result(opened, "compare", dataset, model, measure=measure, **design, **counting)
    return as_frame(effects_of_run(opened, jobs.run(opened, spec).runs[-1]))


def pseudobulk(
    dataset: Any,
    *,
    model: ModelArgument,
    by: str | Sequence[str],
    lake: Location | None = None,
    to: Location | None = None,
    level: str | Sequence[str] = (),
    count: Counted = "final_type",
    where: str | Sequence[str] = (),
    quality: bool = True,
) -> Any:
    """Returns an AnnData with the summed counts of each sample and cell type, as PyDESeq2 and edgeR take them.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        by: The column of samples, or several columns.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        to: An .h5ad, .rds or .csv file to write it to as well.
        level: Terms of the Cell Ontology to sum the cells under, such as ["T cell", "monocyte"].
        count: The column of the predictions whose labels are used. The default has your corrections.
        where: Conditions on the metadata, such as "donor!=P7". Only cells that meet them all count.
        quality: Leave out the empty droplets, the cells of low quality and the doublets.
    """
    opened = open_lake(lake)
    counting = {"level": level, "count": count, "where": where, "quality": quality}
    spec = _job_on_result(opened, "pseudobulk", dataset, model, by=by, to=to, **counting)
    return cast(Pseudobulk, spec).summed(opened)


def review(
    dataset: Any, *, model: ModelArgument, by: str | Sequence[str] = (), lake: Location | None = None
) -> pd.DataFrame:
    """Returns a row for each cluster, with its calls and markers. Fill in `new_label`, and give it to `relabel`.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        by: The columns with the clusters. The default is the report's: those of `vote_by`, your "leiden", or ours.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
    """
    from lakeloc.cells.analysis.review import review_sheet

    columns = by if isinstance(by, str) else ",".join(by)
    sheet = as_frame(review_sheet(arguments.open_result(open_lake(lake), dataset, model), columns))
    return sheet.astype({"new_label": object})


def export(
    dataset: Any,
    *,
    model: ModelArgument,
    to: Location | None = None,
    lake: Location | None = None,
    where: str | Sequence[str] = (),
    onto: Location | None = None,
    one_scale: bool = False,
    verbatim: bool = False,
    slide: str | None = None,
) -> Any:
    """Writes a dataset's predictions to a file and returns its path, or without `to` returns them in an AnnData.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        to: A .h5ad, .csv, .parquet, .rds, .geojson or .delta to write.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        where: Conditions on the metadata or the result, such as "broad_type=T cell". Only those rows are written.
        onto: Your own .h5ad file. The export is then a copy of it, with the labels added.
        one_scale: In an AnnData, give every file log1p of counts per 10,000.
        verbatim: In CSV, put no ' before text that looks like a formula.
        slide: For .geojson: which of the dataset's slides.
    """
    predictions = arguments.open_result(open_lake(lake), dataset, model)
    conditions = [where] if isinstance(where, str) else where
    options = ExportOptions(output_path(onto) if onto else None, one_scale, verbatim, slide, conditions)
    if to:
        export_predictions(predictions, output_path(to), options)
        return output_path(to)

    import anndata

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "export.h5ad")
        export_predictions(predictions, str(path), options)
        return anndata.read_h5ad(path)


def report(
    dataset: Any = None,
    *,
    model: ModelArgument,
    to: Location | None = None,
    lake: Location | None = None,
    genes: str | Sequence[str] = (),
) -> Any:
    """Writes the report on a result and returns its path, or without `to` returns its matplotlib figures by name.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData. Without one, the report is
            on the model alone.
        model: The model.
        to: The .html file to write, which needs no network. A .pdf has a page for each figure. NAME.svg writes each
            figure to NAME-FIGURE.svg, and returns the list of those.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
        genes: Genes to add to the map and the dot plot.
    """
    opened = open_lake(lake)
    reference = arguments.model_reference(opened, model)
    name = None if dataset is None else arguments.annotated_dataset(opened, dataset, reference)
    genes = [genes] if isinstance(genes, str) else genes
    if not to:
        return report_figures(opened, reference, name, genes)
    files = write_report(opened, reference, name, output_path(to), genes)
    return output_path(to) if files == [output_path(to)] else files


def methods(dataset: Any, *, model: ModelArgument, lake: Location | None = None) -> str:
    """Returns a paragraph for a paper's methods, with versions, settings and citations.

    Args:
        dataset: An annotated dataset's name, the path that it was read from, or an AnnData, which is annotated first.
        model: The model that annotated it.
        lake: A folder or an s3:// prefix. The default is LAKELOC_LAKE, and then ./lake.
    """
    return methods_text(arguments.open_result(open_lake(lake), dataset, model))
