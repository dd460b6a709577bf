"""A model labels a dataset, and the result becomes the current one."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from lakeloc import console
from lakeloc.engine.inference import finished_pieces, predict_parts
from lakeloc.engine.tasks import Annotation
from lakeloc.errors import Damaged, InputError, short_list
from lakeloc.evaluation.known_rows import splits_of
from lakeloc.families import family
from lakeloc.family import AnnotationInputs
from lakeloc.lake.addresses import portable_stamps, relative
from lakeloc.lake.commits.drafts import require_files
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.commits.tables import Publication, current_path, read_footer
from lakeloc.lake.fingerprints import fingerprints
from lakeloc.lake.models import auto_choices
from lakeloc.lake.models.copies import keep_copy
from lakeloc.lake.models.names import published_name
from lakeloc.lake.models.stored import StoredModel, candidates_for_auto
from lakeloc.lake.records.datasets import Dataset
from lakeloc.lake.records.footers import Footer
from lakeloc.lake.records.registry import formats_of, result_tables
from lakeloc.lake.records.versions import DATASET, MODEL, Kind, Versions, find
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep.removal import remove_orphaned_results
from lakeloc.pipelines.kinds import refuse_foreign_options, table_paths_of
from lakeloc.results.delta import write_delta
from lakeloc.results.predictions import REFINED_BY, Predictions
from lakeloc.spec import Annotate
from lakeloc.tabular import conditions


def annotate(
    lake: Lake,
    spec: Annotate,
    parent: Attempt | None = None,
    *,
    basis: Predictions[Any] | None = None,
    as_current: bool = True,
) -> RunRow:
    """Runs an annotation of a stored dataset, and remembers the model if lakeloc chose it.

    `basis` is the result whose columns the job's conditions may name.
    """
    chosen = with_chosen_model(lake, spec, basis)
    row = _annotate(lake, chosen, parent, basis, as_current)
    if chosen is not spec and as_current:
        auto_choices.record_choice(lake, str(row.dataset), str(row.model))
    return row


def _wanted_rows(spec: Annotate, dataset: Dataset[Any], basis: Predictions[Any] | None) -> tuple[np.ndarray, list[str]]:
    """Returns whether each row meets the job's conditions, and the warnings that are not printed yet."""
    if basis and spec.where:
        return basis.rows_meeting(spec.where), []
    return conditions.rows_meeting(spec.where, dataset)


def with_chosen_model(lake: Lake, spec: Annotate, basis: Predictions[Any] | None = None) -> Annotate:
    """Returns the job with the model that fits its dataset best, if it leaves the choice to lakeloc."""
    if not auto_choices.means_auto(lake, spec.model):
        return spec
    dataset = Dataset.open(lake, spec.dataset)
    data_family = family(dataset.manifest.family)
    if not data_family.choose_model:
        raise InputError(f"No model of {data_family.name} ships with lakeloc, so --model auto has no choice. Name one.")

    candidates = candidates_for_auto(lake, data_family.name)
    is_wanted, _ = _wanted_rows(spec, dataset, basis)
    chosen, reason = data_family.choose_model(dataset, is_wanted, spec, candidates)
    console.say(reason)
    return chosen


def plan_annotation(
    spec: Annotate,
    dataset: Dataset[Any],
    model: StoredModel[Any],
    basis: Predictions[Any] | None = None,
    earlier: Predictions[Any] | None = None,
    published_name: str = "",
) -> tuple[Annotation, list[str]]:
    """Checks the model against the dataset before any work. Returns the planned work, and the warnings."""
    model.require_family(dataset.manifest.family, dataset)
    refuse_foreign_options(spec, dataset)
    splits = splits_of(dataset, model)
    is_wanted, warnings = _wanted_rows(spec, dataset, basis)
    splits[~is_wanted] = -1
    annotation = family(model.card.family).annotation(
        AnnotationInputs(dataset, model, spec, splits, earlier, published_name)
    )
    return annotation, annotation.warnings + warnings


def _annotate(
    lake: Lake, spec: Annotate, parent: Attempt | None, basis: Predictions[Any] | None, as_current: bool
) -> RunRow:
    """Computes a result or finds it finished, and makes it the current one unless that is better."""
    names = {"dataset": spec.dataset.partition("@")[0], "model": spec.model.partition("@")[0]}
    with Attempt(lake, spec.kind, spec.as_json(), parent, **names) as attempt:
        dataset = Dataset.open(lake, spec.dataset)
        model = StoredModel.open(lake, spec.model)
        versions = {"dataset_version": dataset.number, "model_version": model.number}
        attempt.note(model=model.card.name, **versions)
        model.require_family(dataset.manifest.family, dataset)
        dataset.manifest.require_linked_files(lake)

        tables = portable_stamps(lake, require_files(map(lake.resolve, table_paths_of(spec))))
        options = relative(lake, spec.result_options())
        if basis:
            options |= {"basis": basis.footer.run}
        attempt.identify(dataset.manifest.run, model.identity, versions, options, tables, force=spec.force)
        recipe = fingerprints(spec.kind, model.identity, options, tables)[0]
        publication = _publication(attempt, dataset, model)

        current = _current_result(dataset, publication.model)
        stays = "" if parent or not current or not as_current else _why_it_stays(current, spec, dataset)
        as_current = as_current and not stays
        if current and as_current and current.footer.run != attempt.run:
            _warn_of_losses(attempt, spec, dataset, current, basis)
        earlier = current.unrefined if current and current.footer.recipe == recipe and not spec.force else None

        main_table = formats_of(dataset.manifest.family).predictions.name
        footer = publication.footer(main_table)
        if footer:
            console.say(f"{dataset} is annotated with {model} already")
        else:
            try:
                footer = _compute(attempt, spec, dataset, model, publication, recipe, basis, earlier)
            except (FileNotFoundError, Damaged):
                _require_still_stored(dataset, model)
                # Another attempt at the same run has finished first, and cleared the parts away.
                footer = publication.footer(main_table)
                if not footer:
                    raise
        attempt.warn(footer.warnings)
        _require_still_stored(dataset, model)
        row = publication.commit(main_table, footer, attempt, as_current=as_current, **dict(footer.row))
        _require_still_stored(dataset, model)
    if stays:
        console.say(f"The current result stays, since it {stays}. This one is in history, as the run {row.run}")
    elif spec.delta and as_current:
        write_delta(Predictions.of_footer(lake, dataset.name, publication.model, footer), lake.resolve(spec.delta))
    return row


def _publication(attempt: Attempt, dataset: Dataset[Any], model: StoredModel[Any]) -> Publication:
    """Settles the name under which the model's results are published."""
    name = published_name(dataset.lake, model)
    attempt.note(model=name)
    if name != model.card.name:
        attempt.warn([f"another model is called {model.card.name}, so this one's results are under {name}."])
    keep_copy(dataset.lake, model)
    weights = None if model.number else model.weights_sha256
    return Publication(dataset.lake, attempt.run, dataset.name, dataset.number, name, model.number, weights)


def _require_still_stored(dataset: Dataset[Any], model: StoredModel[Any]) -> None:
    """Fails if `rm` has taken the dataset or the model away in the meantime, and leaves no result of it behind."""
    lake = dataset.lake
    references: dict[Kind[Any], str] = {DATASET: str(dataset)}
    if model.number:
        references[MODEL] = str(model)
    for kind, reference in references.items():
        if not find(lake, kind, reference):
            remove_orphaned_results(Versions(lake, kind, reference.partition("@")[0]))
            raise InputError(f"{lake.root} has no {kind} {reference} any more: it was removed while this job ran.")


def _current_result(dataset: Dataset[Any], model_name: str) -> Predictions[Any] | None:
    """Opens the result that this run will replace, if there is one that can be read."""
    table = formats_of(dataset.manifest.family).predictions.name
    with suppress(InputError):  # its version may have been removed, or the file be damaged
        footer = read_footer(dataset.lake, current_path(table, dataset.name, model_name))
        if footer:
            return Predictions.of_footer(dataset.lake, dataset.name, model_name, footer)
    return None


def _why_it_stays(current: Predictions[Any], spec: Annotate, dataset: Dataset[Any]) -> str:
    """Says why a job's result would be a poorer one than the current, or returns "" if it may replace that."""
    if current.dataset.number > dataset.number:
        return f"is of the later version {current.dataset}"
    is_whole = current.footer.row.n_rows == current.dataset.manifest.n_rows
    return f"has all rows of {current.dataset}" if spec.where and is_whole else ""


def _warn_of_losses(
    attempt: Attempt, spec: Annotate, dataset: Dataset[Any], current: Predictions[Any], basis: Predictions[Any] | None
) -> None:
    """Warns if the current result is replaced with one that lacks its finer calls, or has fewer rows."""
    if models := [step["model"] for step in current.options().get(REFINED_BY, [])]:
        cause = f"this result replaces one that had the finer calls of {short_list(models)}."
        attempt.warn([f"{cause} To bring them back, annotate with --into {current.publication.model} again."])
    if not spec.where:
        return
    is_wanted, _ = _wanted_rows(spec, dataset, basis)
    n_rows = is_wanted.sum()
    n_before = current.footer.row.n_rows or 0
    if n_rows < n_before:
        cause = f"with --where, a result of {n_rows:,} rows replaces the current one of {n_before:,}."
        attempt.warn([f"{cause} `lakeloc annotate {dataset.name} --model {spec.model}` brings all rows back."])


def _compute(
    attempt: Attempt,
    spec: Annotate,
    dataset: Dataset[Any],
    model: StoredModel[Any],
    publication: Publication,
    recipe: str,
    basis: Predictions[Any] | None,
    earlier: Predictions[Any] | None,
) -> Footer:
    """Predicts every row, and stages all the run's tables. Returns the footer of the main one."""
    annotation, warnings = plan_annotation(spec, dataset, model, basis, earlier, publication.model)
    attempt.note(**dict(annotation.facts))
    attempt.warn(warnings)
    attempt.begin_work()

    # Taking over earlier calls cuts the ranges otherwise, so other attempts' parts do not fit.
    folder = f"{attempt.work}/parts-after-{earlier.footer.run}" if earlier else f"{attempt.work}/parts"
    part_urls = list(predict_parts(attempt.lake, folder, annotation, spec))

    def stage_other_tables() -> dict[str, Any]:
        summary = annotation.summarise()
        tables = dict(summary.tables)
        if model.number and model.card.dataset.name == dataset.name:  # its curves, and the like
            tables |= {name: model.table(name) for name in model.card.tables if name in result_tables()}
        pieces = {**{name: [table] for name, table in tables.items()}, **annotation.long_tables(part_urls)}
        for name, of_table in pieces.items():
            publication.stage(name, of_table)
        return {
            "tables": list(pieces),
            "row": summary.facts,
            "warnings": warnings + summary.warnings,
            "unknown_below": summary.unknown_below,
            "notes": summary.notes,
            "spec": json.dumps(relative(attempt.lake, json.loads(spec.as_json()))),
            "recipe": recipe,
        }

    # The main table is finished last, and so marks the run as finished.
    main_table = formats_of(model.card.family).predictions.name
    return publication.stage(main_table, finished_pieces(part_urls, annotation, spec), stage_other_tables)
