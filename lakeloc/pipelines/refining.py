"""`annotate --into`: a finer model labels some rows of a result, and the two become one.

The merged result records its steps, so that it can be made again when the dataset changes.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.errors import InputError
from lakeloc.families import family
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.commits.tables import Publication
from lakeloc.lake.records.footers import Footer
from lakeloc.pipelines.annotate import annotate
from lakeloc.results.predictions import REFINED_BY, Predictions
from lakeloc.spec import Annotate

SCORES = ("metrics", "confusion")
Step = dict[str, Any]
"""The keys of the annotation by a finer model."""


def refine(study: Predictions[Any], spec: Annotate, job_of: Callable[[Step], Annotate]) -> RunRow:
    """Adds a step to a result. It replaces an earlier one with the same conditions."""
    dataset = study.dataset
    if not family(dataset.manifest.family).merge_calls:
        raise InputError(f"{dataset} holds {dataset.manifest.family}, whose results are not merged. Leave out --into.")
    earlier = [job_of(step) for step in study.options().get(REFINED_BY, []) if step["where"] != spec.where]
    return apply_steps(study.unrefined, [*earlier, spec.with_keys(into=None)], n_earlier=len(earlier))


def apply_steps(result: Predictions[Any], jobs: list[Annotate], n_earlier: int) -> RunRow:
    """Runs the finer annotations in turn, each on what the last has left. Only the last merge becomes current.

    One of the first `n_earlier` may find that its rows are gone, and then stays on record for when they come back.
    """
    lake = result.dataset.lake
    for number, job in enumerate(jobs, 1):
        finer = None
        if number > n_earlier or _has_rows(result, job):
            finer = Predictions.of_run(lake, annotate(lake, job, basis=result, as_current=False))
        row = _merge(result, finer, job, as_current=number == len(jobs))
        result = Predictions.of_run(lake, row)
    return row


def _has_rows(result: Predictions[Any], job: Annotate) -> bool:
    try:
        return not job.where or bool(result.rows_meeting(job.where).any())
    except InputError as error:
        console.warn(f"{job.model} refines nothing. {error}")
        return False


def _merge(result: Predictions[Any], finer: Predictions[Any] | None, job: Annotate, *, as_current: bool) -> RunRow:
    """Publishes a result with a finer model's calls, under its own model's name."""
    dataset = result.dataset
    old = result.publication
    names = {"dataset": old.dataset, "dataset_version": old.dataset_version}
    names |= {"model": old.model, "model_version": old.model_version}
    with Attempt(dataset.lake, job.kind, job.with_keys(into=old.model).as_json(), None, **names) as attempt:
        attempt.identify(old.run, finer.footer.run if finer else job.result_options())
        publication = replace(old, run=attempt.run)
        footer = publication.footer(result.table.name)
        if not footer:
            attempt.begin_work()
            footer = _stage(publication, result, finer, job)
        return publication.commit(result.table.name, footer, attempt, as_current=as_current, **dict(footer.row))


def _stage(publication: Publication, result: Predictions[Any], finer: Predictions[Any] | None, job: Annotate) -> Footer:
    """Writes the merged tables. The scores are left empty, since they are of neither model now."""
    data_family = family(result.dataset.manifest.family)
    for table in result.footer.tables:
        publication.stage(table, [] if table in SCORES else [result.read(table)])

    n_called = n_unknown = 0

    def rows() -> Iterator[pa.Table]:
        nonlocal n_called, n_unknown
        assert data_family.merge_calls
        for batch in data_family.merge_calls(result, finer) if finer else result.batches():
            flags = batch["is_unknown"].filter(batch[data_family.formats.call_column].is_valid())
            n_called += len(flags)
            n_unknown += pc.sum(flags, min_count=0).as_py()
            yield batch

    def footer_fields() -> dict[str, Any]:
        options = result.options()
        step = finer.options() | {"model": str(finer.model())} if finer else json.loads(job.as_json())
        kept = result.footer.model_dump(include={"tables", "warnings", "unknown_below", "notes", "recipe"})
        return kept | {
            "row": result.footer.row.model_copy(update={"unknown_fraction": n_unknown / max(n_called, 1)}),
            "spec": json.dumps(options | {REFINED_BY: [*options.get(REFINED_BY, []), {"where": []} | step]}),
            "follows": result.footer.follows or result.footer.run,
        }

    return publication.stage(result.table.name, rows(), footer_fields)
