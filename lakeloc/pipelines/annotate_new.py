"""The scheduled job: ingest and annotate whatever is new in the inbox. A receipt in seen/ marks what is not."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from fsspec.utils import glob_translate

from lakeloc import console
from lakeloc.contracts import InputError, LakelocError, some
from lakeloc.lake.models import StoredModel
from lakeloc.lake.names import LONGEST, slug
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, digest
from lakeloc.lake.versions import Shelf
from lakeloc.pipelines.annotate import annotate
from lakeloc.pipelines.inbox import Arrival, arrivals
from lakeloc.pipelines.ingest import ingest
from lakeloc.pipelines.ingesting import Withdrawn, stamps
from lakeloc.spec import Annotate, AnnotateNew, IngestCells, IngestImages, Job, Route

FILE_SUFFIXES = re.compile(r"(\.(gz|tar|tgz|zip|zarr|h5ad|h5|loom|mtx|csv|tsv|txt|xlsx))+$", re.IGNORECASE)


@dataclass(frozen=True)
class Pending:
    item: Arrival
    route: Route | None
    done: str
    refused: str
    """The two receipts. A refusal holds only until the item, its route or the route's model changes."""


def pending(lake: Lake, spec: AnnotateNew) -> list[Pending]:
    seen = set() if spec.force else set(lake.files("seen"))
    model_runs: dict[str, str | None] = dict.fromkeys(route.model for route in spec.routes)
    for reference in model_runs:
        with suppress(InputError):
            model_runs[reference] = StoredModel.open(lake, reference).card["run"]
    found = []
    for item in arrivals(lake.resolve(spec.inbox)):
        route = next((route for route in spec.routes if re.match(glob_translate(route.match), item.path)), None)
        name, run = (route.model.partition("@")[0], model_runs[route.model]) if route else (None, None)
        content = stamps(item.files)
        done = f"seen/{digest('done', content, name, spec.reannotate and run)}.json"
        refused = f"seen/{digest('refused', content, route and route.model_dump(exclude_defaults=True), run)}.json"
        if done in seen or refused in seen:
            continue
        if time.time() - item.changed < spec.settle_seconds:
            console.say(
                f"{item.path} changed within the last {spec.settle_seconds:.0f} s, and is left for the next run"
            )
        else:
            found.append(Pending(item, route, done, refused))
    return found


def annotate_new(lake: Lake, spec: AnnotateNew) -> list[Attempt]:
    attempts, failures = [], []
    for work in pending(lake, spec):
        path = work.item.path
        try:
            attempts += _take(lake, spec, work)
        except Withdrawn as removal:
            console.say(f"{path} is left alone: {removal}")
        except InputError as error:
            console.warn(f"{path}: {error}")
            if (lake.create_json(work.refused, {"path": path, "at": time.time()}) or spec.force) and work.route:
                failures.append(path)
            continue
        except Exception as error:  # perhaps not the item's fault, so the next run tries it again
            console.warn(f"{path}: {error!r}")
            failures.append(path)
            continue
        lake.write_json(work.done, {"path": path})
    if failures:
        raise LakelocError(f"{len(failures)} item(s) failed: {some(failures)}. The runs table has each one's cause.")
    return attempts


def _take(lake: Lake, spec: AnnotateNew, work: Pending) -> list[Attempt]:
    item, route = work.item, work.route
    source = f"{lake.resolve(spec.inbox)}/{item.path}"
    with Attempt(lake, spec.kind, spec.as_json(), source=source) as attempt:
        attempt.identify(work.done)
        if route is None:
            raise InputError("no route matches it, so it is left. Add one to the job's routes.")
        model = StoredModel.open(lake, route.model)
        model.require_family(item.family, item.path)
        name, job = _dataset_name(lake, source, item.path), spec.model_dump(include=set(Job.model_fields) - {"force"})
        attempt.row |= {"dataset": name, "model": model.name, "model_version": model.number}
        reading: IngestCells | IngestImages
        if item.family == "cells":
            reading = IngestCells(name=name, sources=[source], **route.ingest.model_dump(), **job)
        else:
            reading = IngestImages(
                name=name, sources=[source], skip_bad=route.skip_bad, where=route.ingest.where, **job
            )
        ingested = ingest(lake, reading, attempt, revive=False)
        attempt.row["dataset_version"] = number = ingested.row["dataset_version"]
        options = route.model_dump(exclude={"match", "skip_bad", "ingest"})
        annotated = annotate(lake, Annotate(dataset=f"{name}@v{number}", force=spec.force, **options, **job), attempt)
    return [ingested, annotated]


def _dataset_name(lake: Lake, source: str, path: str) -> str:
    """The item's path as a name. If another item or a user's own dataset has that name, a hash sets it apart."""
    name = slug(FILE_SUFFIXES.sub("", path))
    claim = f"seen/names/{name}.json"
    if all(source in version.manifest["sources"] for version in Shelf(lake, "dataset", name).newest_first()):
        lake.create_json(claim, source)
    return name if lake.read_json(claim) == source else f"{name[: LONGEST - 7]}-{digest(path)[:6]}"
