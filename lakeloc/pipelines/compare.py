"""What differs between conditions, from a result that is published already."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lakeloc import console
from lakeloc.errors import InputError
from lakeloc.families import family
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.commits.tables import Publication
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.schemas import COMPARED_SAMPLES, Table
from lakeloc.lake.root import Lake
from lakeloc.pipelines.kinds import refuse_foreign_options
from lakeloc.pipelines.naming import stored_name
from lakeloc.pipelines.refreshing import open_result
from lakeloc.pipelines.reporting import write_report
from lakeloc.results.comparisons import table_of
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.outputs import check_output
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Compare

if TYPE_CHECKING:
    from lakeloc.evaluation.effects import Comparison


def compare(lake: Lake, spec: Compare) -> RunRow:
    """Runs a comparison, publishes its tables, and writes its report if the job asks for one."""
    predictions = _open_result(lake, spec)
    if spec.measure and spec.measure == family(predictions.dataset.manifest.family).measures[0]:
        spec = spec.with_keys(measure=None)  # to name the default makes no other run
    main = table_of(spec.measure).name
    annotated = predictions.publication
    names = {
        "dataset": annotated.dataset,
        "dataset_version": annotated.dataset_version,
        "model": annotated.model,
        "model_version": annotated.model_version,
    }
    with Attempt(lake, spec.kind, spec.as_json(), None, **names) as attempt:
        attempt.identify(annotated.run, spec.result_options(), force=spec.force)
        attempt.note(parent_run=annotated.run)
        publication = replace(annotated, run=attempt.run, weights_sha256=predictions.footer.weights_sha256)
        footer = publication.footer(main)
        if not footer:
            comparison = _test(predictions, spec)
            attempt.begin_work()
            footer = _stage(publication, comparison, spec, annotated.run)
        for note in footer.notes.values():
            console.say(note)
        attempt.warn(footer.warnings)
        row = publication.commit(main, footer, attempt, n_rows=predictions.footer.row.n_rows)
    if spec.to:
        write_report(lake, spec.model, str(predictions.dataset), lake.resolve(spec.to))
    return row


def check_comparison(lake: Lake, spec: Compare) -> None:
    """Refuses a comparison that the study's design cannot answer. Nothing is written."""
    _test(_open_result(lake, spec, may_write=False), spec.with_keys(engine="local"))


def _open_result(lake: Lake, spec: Compare, *, may_write: bool = True) -> Predictions[Any]:
    """Checks the job's target and options, and opens the annotation that it compares."""
    if spec.to:
        if not spec.to.lower().endswith(REPORT_SUFFIXES):
            remedy = "give --to a name that ends in .html, or for the figures in .pdf"
            raise InputError(f"{spec.to}: {remedy}. For the table, use --format csv.")
        check_output(lake, lake.resolve(spec.to))
    dataset = stored_name(lake, spec.dataset)
    predictions = (
        open_result(lake, dataset, spec.model, spec) if may_write else Predictions.open(lake, dataset, spec.model)
    )
    refuse_foreign_options(spec, predictions.dataset)
    holds = family(predictions.dataset.manifest.family)
    if spec.measure and spec.measure not in holds.measures:
        cause = f"{predictions.dataset} holds {holds.name}, which have no measure {spec.measure!r}."
        raise InputError(f"{cause} Give --measure one of: {', '.join(holds.measures)}.")
    return predictions


def _test(predictions: Predictions[Any], spec: Compare) -> "Comparison":
    """Has the family test the differences between the job's conditions."""
    from lakeloc.evaluation.design import StudyColumns  # scipy's statistics take half a second to load

    study = StudyColumns(
        by=predictions.column(spec.by, "--by"),
        sample=predictions.column(spec.sample, "--sample"),
        reference=spec.reference,
        paired_by=predictions.column(spec.paired_by, "--paired-by") if spec.paired_by else None,
        covariates=[predictions.column(name, "--covariates") for name in spec.covariates],
    )
    return family(predictions.dataset.manifest.family).compare(predictions, study, spec)


def _stage(publication: Publication, comparison: "Comparison", spec: Compare, annotation_run: str) -> Footer:
    """Writes a comparison's tables, ready to be published, and returns the main one's footer."""
    other_tables = []
    if comparison.samples is not None:
        publication.stage(COMPARED_SAMPLES.name, [_as_table(comparison.samples, COMPARED_SAMPLES)])
        other_tables.append(COMPARED_SAMPLES.name)
    in_footer = {
        "tables": other_tables,
        "warnings": comparison.warnings,
        "notes": comparison.notes,
        "follows": annotation_run,
        "spec": spec.as_json(),
    }
    main = table_of(spec.measure)
    return publication.stage(main.name, [_as_table(comparison.effects, main)], lambda: in_footer)


def _as_table(frame: Any, table: Table) -> pa.Table:
    """Converts a data frame to those of a table's columns that it has."""
    fields = [field for field in table.schema if field.name in frame]
    return pa.table({field.name: pa.array(frame[field.name], field.type, from_pandas=True) for field in fields})
