"""Training again and again with varied settings and seeds. Only the scores' means and spreads are kept."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import cast

import numpy as np
import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import InputError
from lakeloc.evaluation.splits import TEST
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, digest
from lakeloc.lake.schemas import RESULTS
from lakeloc.lake.tables import Publication
from lakeloc.pipelines.annotate import predict, prepare
from lakeloc.pipelines.families import family
from lakeloc.pipelines.ingesting import require_files, stamps
from lakeloc.pipelines.train import Recipe, dataset_of, per_value
from lakeloc.spec import Annotate, Sweep, Train, parse_spec, with_value

Trial = tuple[dict[str, str], Recipe]


def sweep(lake: Lake, spec: Sweep) -> list[Attempt]:
    attempts, dataset = dataset_of(lake, spec.train)
    names = {"dataset": dataset.version.name, "dataset_version": dataset.version.number, "model": spec.name}
    with Attempt(lake, spec.kind, spec.as_json(), parent=None, **names) as attempt:
        planned = list(trials(spec, dataset))  # every combination is checked before the first is trained
        others = [Dataset.open(lake, name) for name in spec.test_on]
        label_map = stamps(require_files([lake.resolve(spec.label_map)] if spec.label_map else []))
        inputs = (
            [(varied, recipe.identity()) for varied, recipe in planned],
            [other.manifest["run"] for other in others],
        )
        attempt.identify(*inputs, label_map, force=spec.force)
        publication = Publication(lake, attempt.run, dataset.version.name, dataset.version.number, spec.name, None)
        if publication.facts("sweeps") is None:
            attempt.begin_work()
            values = defaultdict(list)
            for number, (varied, recipe) in enumerate(planned, start=1):
                console.say(f"Trial {number} of {len(planned)}: {json.dumps(varied)}, seed {recipe.spec.seed}")
                for where, metric, value in _scores(attempt, spec, recipe, others):
                    values[tuple((varied | where).items()), metric].append(value)
            rows = [
                {"settings": list(settings), "metric": metric, "mean": statistics.mean(found), "n": len(found)}
                | {"sd": statistics.stdev(found) if len(found) > 1 else None}
                for (settings, metric), found in values.items()
            ]
            if not rows:
                raise InputError(
                    f"The sweep {spec.name} scored nothing. Give it a test_fraction above 0, "
                    "or labelled test_on datasets."
                )
            publication.write("sweeps", [pa.Table.from_pylist(rows, RESULTS["sweeps"])])
        publication.make_current("sweeps")
        lake.remove(attempt.work)
        attempt.row["n_rows"] = len(planned)
    return [*attempts, attempt]


def trials(spec: Sweep, dataset: Dataset) -> Iterator[Trial]:
    placement = spec.model_dump(include={"workers", "device", "wait_for_nodes_seconds"}, exclude_defaults=True)
    base = spec.train.model_dump(by_alias=True, exclude={"ingest"}) | placement
    for combination in product(*spec.vary.values()):
        varied = dict(zip(spec.vary, combination, strict=True))
        given = base
        for key, value in varied.items():
            given = with_value(given, key, value)
        train = cast(Train, parse_spec(given, f"The sweep {spec.name}"))
        named = {key.removeprefix("settings."): str(value) for key, value in varied.items()}
        each = (
            [({train.per: value}, own) for value, own, _ in per_value(train, dataset)] if train.per else [({}, train)]
        )
        for (subset, own), seed in product(each, spec.seeds):
            yield named | subset, Recipe.of(own.model_copy(update={"seed": seed}), dataset)


def _scores(
    attempt: Attempt, spec: Sweep, recipe: Recipe, others: list[Dataset]
) -> list[tuple[dict[str, str], str, float]]:
    """One trial's overall metrics, each with where it was measured. They are kept, so that a sweep resumes."""
    lake, work = attempt.lake, f"{attempt.work}/{digest(*recipe.identity())}"
    if (scores := lake.read_json(f"{work}.json")) is not None:
        return scores
    try:
        plan = recipe.plan()
    except InputError as error:
        if not spec.train.per:
            raise
        attempt.warn([f"a trial is left out: {error}"])
        return []
    model = recipe.fit(plan, attempt.run, work, f"{work}/model")
    options = Annotate(dataset=str(recipe.dataset), model=model.folder, label_map=spec.label_map)
    annotations = {other.version.name: prepare(options, other, model) for other in others}
    if len(plan.rows(TEST)):
        held_out = np.where(plan.splits == TEST, TEST, -1).astype(np.int8)
        annotations["held-out rows"] = family(recipe.dataset.family).Annotation(
            recipe.dataset, model, options, held_out
        )
    scores = []
    for number, (name, annotation) in enumerate(annotations.items()):
        summary = annotation.summarise(predict(annotation, recipe.spec, attempt, f"{work}/parts-{number}"))
        for row in summary.tables["metrics"].to_pylist():
            if row["label"] is None:
                where = {"tested_on": name} | {key: row[key] for key in ("level", "branch") if row.get(key)}
                scores.append((where, row["metric"], row["value"]))
    lake.write_json(f"{work}.json", scores)
    lake.remove(work)
    return scores
