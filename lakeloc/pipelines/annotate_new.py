"""The scheduled job: ingest and annotate whatever is new in the inbox."""

import time

from lakeloc import console
from lakeloc.errors import Damaged, InputError, LakelocError, MissingExtra, StorageError, short_list
from lakeloc.families import family
from lakeloc.lake.commits.runs import Attempt, RunRow
from lakeloc.lake.formats import Record
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.lake.upkeep import compaction
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.inbox import Inbox, InboxItem, ItemState, readable
from lakeloc.pipelines.ingest import RemovedByUser, ingest
from lakeloc.pipelines.naming import name_for
from lakeloc.pipelines.refreshing import refresh_results
from lakeloc.spec import AUTO, Annotate, AnnotateNew, Ingest, Route


class Refusal(Record):
    """The record that an item of the inbox was refused."""

    path: str
    at: float
    """Two jobs that refuse one item thus write different bytes, and only one of them fails."""


def annotate_new(lake: Lake, spec: AnnotateNew) -> list[RunRow]:
    """Ingests and annotates each pending item. One that fails does not stop the others, and fails the job."""
    inbox = Inbox(lake, spec)
    inbox.save_finished()  # at once, so that a replaced file is not taken for finished if it is put back
    rows = []
    failures = []
    for item in inbox.unfinished:
        state = None
        try:
            state = inbox.state(item)
            rows += _deal_with(inbox, item, state)
        except Exception as error:
            console.warn(f"{item.path}: {error if isinstance(error, LakelocError | OSError) else repr(error)}")
            if not state or _record_failure(inbox, item, state, error):
                failures.append(item.path)
    inbox.save_finished()
    if rows or failures:
        compaction.compact_in_passing(lake, with_backlog=True)
    if failures:
        listed = short_list(failures)
        raise LakelocError(f"{len(failures)} item(s) failed: {listed}. The runs table has each one's cause.")
    return rows


def _deal_with(inbox: Inbox, item: InboxItem, state: ItemState) -> list[RunRow]:
    """Does what an item still needs, if anything, and records that."""
    rows = []
    inbox.save_state(item, state)
    if inbox.needs_work(item, state):
        try:
            rows = _ingest_and_annotate(inbox.lake, inbox.spec, item, state)
        except RemovedByUser as removal:
            console.say(f"{item.path} is left alone: {removal}")
        state = state.model_copy(update={"done": sorted({*state.done, item.work_key}), "renamed_from": None})
        inbox.save_state(item, state)
        inbox.save_content(item, state)
    if not state.renamed_from:  # a renamed item is looked at again, since its former name may come back
        inbox.mark_finished(item)
    return rows


def _record_failure(inbox: Inbox, item: InboxItem, state: ItemState, error: Exception) -> bool:
    """Marks a bad item as refused, and tells whether the failure is to fail the job. A bad item does so only once."""
    is_bad_item = isinstance(error, InputError) and not isinstance(error, StorageError | Damaged | MissingExtra)
    if not is_bad_item:  # so the next run tries it again
        return True
    is_first = inbox.lake.create(inbox.refusal_path(item, state), Refusal(path=item.path, at=time.time()).encoded())
    inbox.mark_finished(item)
    return (is_first or inbox.spec.force) and item.route is not None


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
        keys = route.model_dump(exclude={"match", "skip_bad", "ingest"}) | spec.placement()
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
