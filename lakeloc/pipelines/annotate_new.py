"""The scheduled job: ingest, annotate and deliver whatever is new in the inbox, and sum that up on one page."""

import time
import uuid
from datetime import UTC, datetime
from typing import Any

from lakeloc import console
from lakeloc.errors import Damaged, InputError, LakelocError, MissingExtra, StorageError, short_list
from lakeloc.families import family
from lakeloc.lake.addresses import relative
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.formats import Record
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.names import is_location
from lakeloc.lake.records.versions import DATASET, find
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep import compaction
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.delivering import check_places, deliver, require_own_files, target_of
from lakeloc.pipelines.inbox import Inbox, InboxItem, ItemState, readable
from lakeloc.pipelines.ingest import RemovedByUser, ingest
from lakeloc.pipelines.naming import name_for
from lakeloc.pipelines.refreshing import open_result, refresh_results
from lakeloc.reports.night import ItemSummary, render_night
from lakeloc.results.outputs import writing_output
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AUTO, Annotate, AnnotateNew, Ingest, Route


class Refusal(Record):
    """The record that an item of the inbox was refused."""

    path: str
    at: float
    """Two jobs that refuse one item thus write different bytes, and only one of them fails."""


def annotate_new(lake: Lake, spec: AnnotateNew) -> list[RunRow]:
    """Deals with each pending item. One that fails does not stop the others, and fails the job."""
    started = datetime.now(UTC)
    check_places(lake, spec)
    inbox = Inbox(lake, spec)
    inbox.save_finished()  # at once, so that a replaced file is not taken for finished if it is put back
    summaries = [_deal_with(inbox, item) for item in inbox.unfinished]
    inbox.save_finished()

    eventful = [summary for summary in summaries if summary != ItemSummary(summary.path)]
    if eventful:
        arriving = [ItemSummary(item.path, waits_for="its files to stop changing") for item in inbox.arriving]
        _write_page(lake, spec, started, eventful + arriving)
    rows = [row for summary in summaries for row in summary.runs]
    failures = [summary.path for summary in summaries if summary.errors]
    if rows or failures:
        compaction.compact_in_passing(lake, with_backlog=True)
    if failures:
        listed = short_list(failures)
        raise LakelocError(f"{len(failures)} item(s) failed: {listed}. The runs table has each one's cause.")
    return rows


def _deal_with(inbox: Inbox, item: InboxItem) -> ItemSummary:
    """Does what an item still needs, if anything, and records that."""
    summary = ItemSummary(item.path)
    state = None
    try:
        state = inbox.state(item)
        inbox.save_state(item, state)
        if inbox.needs_work(item, state):
            state = _label(inbox, item, state, summary)
        if inbox.undelivered(item, state):
            _deliver(inbox, item, state, summary)
        # A renamed item is looked at again, since its former name may come back.
        if not state.renamed_from and not summary.errors:
            inbox.mark_finished(item)
    except Exception as error:
        _record_failure(inbox, item, state, error, summary)
    return summary


def _label(inbox: Inbox, item: InboxItem, state: ItemState, summary: ItemSummary) -> ItemState:
    """Ingests and annotates an item, and returns its new state."""
    try:
        summary.runs = _ingest_and_annotate(inbox.lake, inbox.spec, item, state)
    except RemovedByUser as removal:
        console.say(f"{item.path} is left alone: {removal}")
    done = sorted({*state.done, item.work_key})
    state = state.model_copy(update={"done": done, "renamed_from": None, "delivered": {}})
    inbox.save_state(item, state)
    inbox.save_content(item, state)
    if summary.runs:
        summary.describe(Predictions.of_run(inbox.lake, summary.runs[-1]))
    return state


def _deliver(inbox: Inbox, item: InboxItem, state: ItemState, summary: ItemSummary) -> None:
    """Writes each file that an item is owed. One that fails holds up no other, and the next run tries it again."""
    assert item.route
    lake = inbox.lake
    spec = inbox.spec
    name = name_for(lake, [item.url], claim=False, inbox=spec.inbox)
    if not find(lake, DATASET, name):  # a user has removed it
        return
    reading = _ingest_job(spec, item.route, item, name)
    with Attempt(lake, spec.kind, spec.as_json(), source=item.url, dataset=name):  # records a refusal
        require_own_files(lake, item, reading)

    for to in inbox.undelivered(item, state):
        target = target_of(lake, to, item, name)
        try:
            with Attempt(lake, spec.kind, spec.as_json(), source=item.url, dataset=name) as attempt:
                attempt.identify(state.content, item.work_key, relative(lake, target))
                predictions = _current_result(lake, spec, item.route, name)
                if not summary.dataset:
                    summary.describe(predictions)
                deliver(predictions, item, reading, target, inbox.url)
                attempt.succeed(dataset_version=predictions.dataset.number, model=predictions.publication.model)
        except Exception as error:
            summary.errors.append(f"{target} is not written, and the next run tries again: {_cause(error)}")
            console.warn(f"{item.path}: {summary.errors[-1]}")
        else:
            console.say(f"Wrote {target}")
            summary.files.append(target)
            state = state.model_copy(update={"delivered": state.delivered | {relative(lake, to): item.work_key}})
            inbox.save_state(item, state)


def _current_result(lake: Lake, spec: AnnotateNew, route: Route, dataset: str) -> Predictions[Any]:
    """Opens the result of a route's model, whichever version of it has labelled the item."""
    model = route.model if is_location(route.model) else route.model.partition("@")[0]
    return open_result(lake, dataset, model, spec)


def _cause(error: Exception) -> str:
    return readable(str(error) if isinstance(error, LakelocError | OSError) else repr(error))


def _record_failure(
    inbox: Inbox, item: InboxItem, state: ItemState | None, error: Exception, summary: ItemSummary
) -> None:
    """Marks a bad item as refused, so that it fails the job only once. The next run tries any other again."""
    console.warn(f"{item.path}: {_cause(error)}")
    is_bad_item = isinstance(error, InputError) and not isinstance(error, StorageError | Damaged | MissingExtra)
    if not state or not is_bad_item:
        summary.errors.append(f"The next run tries again: {_cause(error)}")
        return
    is_first = inbox.lake.create(inbox.refusal_path(item, state), Refusal(path=item.path, at=time.time()).encoded())
    inbox.mark_finished(item)
    if item.route is None:
        summary.waits_for = "a route"
    elif is_first or inbox.spec.force:
        summary.errors.append(f"Skipped until its file, route or model changes: {_cause(error)}")


def _write_page(lake: Lake, spec: AnnotateNew, started: datetime, items: list[ItemSummary]) -> None:
    """Writes the night's page. The labels and the deliveries stand without it."""
    stamp = f"{started:%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:4]}"  # two jobs may start at once
    target = lake.resolve(spec.page.replace("{time}", stamp))
    try:
        with writing_output(lake, target) as draft:
            draft.write_text(render_night(started, lake.resolve(spec.inbox), items), "utf-8")
    except (LakelocError, OSError) as error:
        console.warn(f"the night's page is not written: {error} The job's key `page` names its place.")
    else:
        console.say(f"The night is summed up in {target}")


def _ingest_and_annotate(lake: Lake, spec: AnnotateNew, item: InboxItem, state: ItemState) -> list[RunRow]:
    source = item.url
    route = item.route
    with Attempt(lake, spec.kind, spec.as_json(), source=readable(source)) as attempt:
        attempt.identify(state.content, item.work_key)
        if route is None:
            raise InputError("no route matches it, so it is left. Add one to the job's routes.")
        if misnamed := [readable(file.url) for file in item.files if readable(file.url) != file.url]:
            raise InputError(f"the name of {misnamed[0]} is not UTF-8, so the lake cannot record it. Rename it.")
        if route.model != AUTO:
            model = StoredModel.open(lake, route.model)
            model.require_family(item.family, item.path)
            attempt.note(model=model.card.name, model_version=model.number)

        name = name_for(lake, [source], claim=True, inbox=spec.inbox)
        attempt.note(dataset=name)
        keys = route.model_dump(exclude={"match", "skip_bad", "ingest", "to"}) | spec.placement()
        keys["delta"] = route.delta or spec.delta
        labelling = Annotate(dataset=name, force=spec.force, **keys)
        reading = _ingest_job(spec, route, item, name)
        ingested = ingest(lake, reading, attempt, from_inbox="unchanged" if state.done else "changed")
        attempt.note(dataset_version=ingested.dataset_version)

        annotated = annotate(lake, labelling.with_keys(dataset=ingested.dataset_reference), attempt)
        refresh_results(lake, name, spec)
        attempt.succeed(model=annotated.model)
    return [ingested, annotated]


def _ingest_job(spec: AnnotateNew, route: Route, item: InboxItem, name: str) -> Ingest:
    """Returns the ingest of one item, with those of the route's keys that its family has."""
    ingest_spec = family(item.family).ingest_spec
    keys = {"skip_bad": route.skip_bad, **route.ingest, **spec.placement(), "name": name}
    keys |= family(item.family).inbox_keys(item.url, item.files)
    return ingest_spec.model_validate({key: value for key, value in keys.items() if key in ingest_spec.model_fields})
