"""What differs between conditions, from a result that is published already."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from lakeloc.contracts import InputError
from lakeloc.families import family
from lakeloc.lake import storage
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow
from lakeloc.lake.schemas import COMPARED_SAMPLES, COMPARISONS, Table
from lakeloc.pipelines.naming import stored_name
from lakeloc.results.export import REPORT_SUFFIXES
from lakeloc.results.predictions import Predictions
from lakeloc.spec import Compare


def _as_table(frame: Any, table: Table) -> pa.Table:
    columns = [field for field in table.schema if field.name in frame]
    return pa.table({field.name: pa.array(frame[field.name], field.type, from_pandas=True) for field in columns})


def compare(lake: Lake, spec: Compare, *, dry_run: bool = False) -> list[RunRow]:
    from lakeloc.evaluation.design import Question  # scipy's statistics take half a second to load

    if spec.to and not spec.to.lower().endswith(REPORT_SUFFIXES):
        raise InputError(f"{spec.to}: give --to a name that ends in .html. For the table, use --format csv.")
    predictions = Predictions.open(lake, stored_name(lake, spec.dataset), spec.model)
    dataset, annotated = predictions.dataset, predictions.publication
    by, sample = dataset.column(spec.by, "--by"), dataset.column(spec.sample, "--sample")
    covariates = [dataset.column(name, "--covariates") for name in spec.covariates]
    question = Question(
        by, sample, spec.reference, spec.paired_by and dataset.column(spec.paired_by, "--paired-by"), covariates
    )
    kind = family(dataset.manifest.family)
    if dry_run:
        kind.compare(predictions, question, spec)
        return []
    names = {"dataset": dataset.name, "dataset_version": dataset.number, "model": annotated.model}
    with Attempt(lake, spec.kind, spec.as_json(), None, **names, model_version=annotated.model_version) as attempt:
        attempt.identify(annotated.run, spec.result_options(), force=spec.force)
        attempt.note(parent_run=annotated.run)
        publication = replace(annotated, run=attempt.run, weights_sha256=predictions.footer.weights_sha256)
        if not (footer := publication.footer(COMPARISONS.name)):
            found = kind.compare(predictions, question, spec)
            attempt.begin_work()
            publication.stage(COMPARED_SAMPLES.name, [_as_table(found.samples, COMPARED_SAMPLES)])
            more = {
                "tables": [COMPARED_SAMPLES.name],
                "warnings": found.warnings,
                "follows": annotated.run,
                "spec": spec.as_json(),
            }
            footer = publication.stage(COMPARISONS.name, [_as_table(found.effects, COMPARISONS)], lambda: more)
        attempt.warn(footer.warnings)
        row = publication.commit(COMPARISONS.name, footer, attempt, n_rows=predictions.footer.row.n_rows)
    if spec.to:
        from lakeloc.report.page import write_report

        storage.check_reachable(target := lake.resolve(spec.to))
        write_report(lake, spec.model, str(dataset), target)
    return [row]
