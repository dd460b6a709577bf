"""The inbox's new items. They are known by their content, so that a move or a copy of the lake makes none new."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from fsspec.utils import glob_translate

from lakeloc import console, storage
from lakeloc.errors import InputError
from lakeloc.families import families
from lakeloc.lake.addresses import content_stamps, relative, stamps
from lakeloc.lake.fingerprints import digest
from lakeloc.lake.formats import Record, with_defaults
from lakeloc.lake.migrations.whole_addresses import has_inbox_receipt
from lakeloc.lake.models.auto_choices import means_auto
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.root import STATE, Lake
from lakeloc.pipelines.naming import name_for
from lakeloc.spec import AnnotateNew, Route


class ItemState(Record):
    """The content last found at one path of the inbox, and the work that has been done with it."""

    UPGRADES = (with_defaults,)

    path: str
    stamps: str
    """A hash of its files' sizes and times. While that stays, they need not be read."""
    content: str
    done: list[str] = []
    unnamed_content: str = ""
    """A hash of its files without their names."""
    renamed_from: str | None = None
    """The path at which that work was done, if the item has been renamed since."""
    delivered: dict[str, str] = {}
    """For each `to` of a route, the work whose result was last written there."""


class FinishedItems(Record):
    """The items that needed nothing at the end of the last run. It spares a request for the state of each."""

    keys: list[str]


@dataclass(frozen=True)
class InboxItem:
    """A file or folder in the inbox that becomes one dataset."""

    url: str
    path: str
    """The item's path within the inbox."""
    family: str
    files: list[storage.File]
    route: Route | None
    work_key: str
    """A hash of the annotation that the job wants of the item."""
    route_key: str
    """A hash of the route and its model. A refusal holds only until that, or the content, changes."""

    @property
    def targets(self) -> list[str]:
        """Where the item's result is to be delivered, with the placeholders unfilled."""
        return self.route.to if self.route else []


class Inbox:
    """The inbox as one run of the job finds it."""

    def __init__(self, lake: Lake, spec: AnnotateNew) -> None:
        self.lake = lake
        self.spec = spec
        self.url = lake.resolve(spec.inbox)
        self._finished_path = f"{STATE}/inbox/settled-{digest(relative(lake, self.url))}.json"
        self._saved = set((lake.read_record(self._finished_path, FinishedItems) or FinishedItems(keys=[])).keys)
        self._identities = _model_identities(lake, spec.routes)
        items = [self._item(url, *content) for url, content in sorted(_contents(self.url).items())]
        self._paths = {item.path for item in items}

        self._finished = set() if spec.force else {self._key(item) for item in items} & self._saved
        self.unfinished: list[InboxItem] = []
        self.arriving: list[InboxItem] = []
        for item in items:
            if self._key(item) not in self._finished:
                (self.unfinished if self._is_ready(item) else self.arriving).append(item)

    def _item(self, url: str, family: str, files: list[storage.File]) -> InboxItem:
        path = readable(url.removeprefix(f"{self.url}/"))
        route = next((route for route in self.spec.routes if re.match(glob_translate(route.match), path)), None)
        work_key = digest(relative(self.lake, self._wanted_work(route)))
        route_keys = route and relative(self.lake, route.model_dump(exclude_defaults=True))
        route_key = digest(route_keys, route and self._identities.get(route.model))
        return InboxItem(url, path, family, files, route, work_key, route_key)

    def _wanted_work(self, route: Route | None) -> list[object]:
        """Returns the route's model: by its name, and with `reannotate` by its identity too."""
        identity = self._identities.get(route.model) if route else None
        return [route.model.partition("@")[0] if route else None, self.spec.reannotate and identity]

    def _stamps(self, item: InboxItem) -> str:
        return digest(relative(self.lake, stamps(item.files)))

    def _key(self, item: InboxItem) -> str:
        return digest(self._stamps(item), item.work_key, item.route_key)

    def _is_ready(self, item: InboxItem) -> bool:
        seconds = self.spec.settle_seconds
        if time.time() - max(file.modified for file in item.files) >= seconds:
            return True
        console.say(f"{item.path} changed within the last {seconds:.0f} s, and is left for the next run")
        return False

    def _state_path(self, url: str) -> str:
        return f"{STATE}/inbox/items/{digest(relative(self.lake, url))}.json"

    def _content_path(self, item: InboxItem, state: ItemState) -> str:
        """Returns where the last work on this content, with these keys of a route, is recorded."""
        keys = item.route and item.route.model_dump(exclude={"match"}, exclude_defaults=True)
        return f"{STATE}/inbox/contents/{digest(state.unnamed_content, relative(self.lake, keys))}.json"

    def state(self, item: InboxItem) -> ItemState:
        """Returns an item's state now. Its files are read only if their sizes or times have changed."""
        stored = self.lake.read_record(self._state_path(item.url), ItemState)
        # What has come under the former name will replace the dataset, and a delivery must not bear that name.
        if stored and stored.renamed_from and (stored.renamed_from in self._paths or item.targets):
            stored = stored.model_copy(update={"done": [], "renamed_from": None})
        if stored and stored.stamps == self._stamps(item):
            return stored
        files = content_stamps(self.lake, item.files)
        unnamed_content = digest(sorted(sha256 for _, _, sha256 in files))
        state = ItemState(
            path=item.path, stamps=self._stamps(item), content=digest(files), unnamed_content=unnamed_content
        )
        if stored:
            return stored.model_copy(update={"stamps": state.stamps}) if stored.content == state.content else state

        dataset = name_for(self.lake, [item.url], claim=False, inbox=self.spec.inbox)
        if has_inbox_receipt(self.lake, dataset, item.url, item.files, self._wanted_work(item.route)):
            return state.model_copy(update={"done": [item.work_key]})
        if not item.targets and (former := self._former_state(item, state)):
            console.say(f"{item.path} is stored already, under its former name {former.path}")
            return state.model_copy(update={"done": former.done, "renamed_from": former.path})
        return state

    def _former_state(self, item: InboxItem, state: ItemState) -> ItemState | None:
        """Returns the state of the item that had this content and has gone. A link would have gone with it."""
        known = self.lake.read_record(self._content_path(item, state), ItemState)
        if not known or known.path in self._paths or (item.route and item.route.ingest.get("link")):
            return None
        former = self.lake.read_record(self._state_path(f"{self.url}/{known.path}"), ItemState)
        return former if former and former.unnamed_content == state.unnamed_content else None

    def save_content(self, item: InboxItem, state: ItemState) -> None:
        """Records that this content has been stored, so that it is known under another name."""
        self.lake.write(self._content_path(item, state), state.encoded())

    def refusal_path(self, item: InboxItem, state: ItemState) -> str:
        return f"{STATE}/inbox/refused/{digest(state.content, item.route_key)}.json"

    def needs_work(self, item: InboxItem, state: ItemState) -> bool:
        if self.spec.force:
            return True
        return item.work_key not in state.done and not self.lake.exists(self.refusal_path(item, state))

    def undelivered(self, item: InboxItem, state: ItemState) -> list[str]:
        """Returns those of an item's targets that lack its result."""
        targets = [to for to in item.targets if state.delivered.get(relative(self.lake, to)) != item.work_key]
        is_refused = targets and not self.spec.force and self.lake.exists(self.refusal_path(item, state))
        return [] if is_refused else targets

    def save_state(self, item: InboxItem, state: ItemState) -> None:
        self.lake.write(self._state_path(item.url), state.encoded())

    def mark_finished(self, item: InboxItem) -> None:
        """Notes that an item needs nothing more, until it or its route changes."""
        self._finished.add(self._key(item))

    def save_finished(self) -> None:
        if self._finished != self._saved:
            self.lake.write(self._finished_path, FinishedItems(keys=sorted(self._finished)).encoded())
            self._saved = set(self._finished)


def readable(path: str) -> str:
    """Returns a path with any byte that is not UTF-8 spelt out, so that it can be printed and stored."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def pending_items(lake: Lake, spec: AnnotateNew) -> list[InboxItem]:
    """Lists the items that a run would work on. Nothing is written."""
    inbox = Inbox(lake, spec)
    states = ((item, inbox.state(item)) for item in inbox.unfinished)
    return [item for item, state in states if inbox.needs_work(item, state) or inbox.undelivered(item, state)]


def _model_identities(lake: Lake, routes: list[Route]) -> dict[str, str]:
    """Returns the identity of each route's model, if that is a particular one and can be opened."""
    identities = {}
    for reference in {route.model for route in routes}:
        if not means_auto(lake, reference):
            with suppress(InputError):
                identities[reference] = StoredModel.open(lake, reference).identity
    return identities


def _contents(inbox: str) -> dict[str, tuple[str, list[storage.File]]]:
    """Returns the family and the files of each item, by its URL."""
    listing = {file.url: file for file in storage.files(inbox)}
    contents = {}
    for data_family in families():  # a later one has the last word: a manifest of images is text, as a matrix may be
        for url, files in data_family.inbox_items(listing, inbox).items():
            contents[url] = (data_family.name, files)
    return contents
