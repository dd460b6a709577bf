"""Training again and again with varied settings and seeds. Only the scores' means and spreads are kept."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, cast

import pyarrow as pa

from lakeloc import console
from lakeloc.contracts import InputError
from lakeloc.engine.inference import predict_parts
from lakeloc.evaluation.splits import TEST
from lakeloc.families import family
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.drafts import require_files, stamps
from lakeloc.lake.formats import Record
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import Attempt, RunRow, digest
from lakeloc.lake.schemas import result_tables
from lakeloc.lake.tables import Publication
from lakeloc.pipelines.annotate import prepare
from lakeloc.pipelines.inputs import ingest_first
from lakeloc.pipelines.train import per_value
from lakeloc.pipelines.training_setup import TrainingSetup
from lakeloc.spec import Annotate, Sweep, Train, parse_spec, with_value


class TrialScores(Record):
    """Kept, so that a sweep resumes."""

    scores: list[tuple[dict[str, str], str, float]]
    """Where each overall metric was measured, its name and its value."""


def sweep(lake: Lake, spec: Sweep) -> list[RunRow]:
    ingested, base = ingest_first(lake, spec.train.with_keys(**spec.placement()))
    dataset = Dataset.open(lake, base.dataset)
    names = {"dataset": dataset.name, "dataset_version": dataset.number, "model": spec.name}
    with Attempt(lake, spec.kind, spec.as_json(), None, **names) as attempt:
        planned = list(_trials(spec, dataset))  # every combination is checked before the first is trained
        tests = [ingest_first(lake, base.with_keys(dataset=other, ingest=None)) for other in spec.test_on]
        others = [Dataset.open(lake, test.dataset) for _, test in tests]
        label_map = stamps(require_files([lake.resolve(spec.label_map)] if spec.label_map else []))
        identities = [(varied, setup.identity()) for varied, setup in planned]
        attempt.identify(identities, [other.manifest.run for other in others], label_map, force=spec.force)
        publication = Publication(lake, attempt.run, dataset.name, dataset.number, spec.name, None)
        if (footer := publication.footer("sweeps")) is None:
            attempt.begin_work()
            values = defaultdict(list)
            for number, (varied, setup) in enumerate(planned, start=1):
                console.say(f"Trial {number} of {len(planned)}: {json.dumps(varied)}, seed {setup.spec.seed}")
                for where, metric, value in _scores(attempt, spec, setup, others).scores:
                    values[tuple((varied | where).items()), metric].append(value)
            rows = [
                {"settings": list(settings), "metric": metric, "mean": statistics.mean(found), "n": len(found)}
                | {"sd": statistics.stdev(found) if len(found) > 1 else None}
                for (settings, metric), found in values.items()
            ]
            if not rows:
                remedy = "Give it a test_fraction above 0, or labelled test_on datasets."
                raise InputError(f"The sweep {spec.name} scored nothing. {remedy}")
            footer = publication.stage("sweeps", [pa.Table.from_pylist(rows, result_tables()["sweeps"].schema)])
        own = publication.commit("sweeps", footer, attempt, n_rows=len(planned))
        return [*ingested, *(row for rows, _ in tests for row in rows), own]


def _trials(spec: Sweep, dataset: Dataset[Any]) -> Iterator[tuple[dict[str, str], TrainingSetup]]:
    base = (
        spec.train.model_dump(by_alias=True, exclude={"ingest", "references"})
        | spec.placement()
        | {"dataset": str(dataset)}
    )
    for combination in product(*spec.vary.values()):
        varied, given = dict(zip(spec.vary, combination, strict=True)), base
        for key, value in varied.items():
            given = with_value(given, key, value)
        train = cast(Train, parse_spec(given, f"The sweep {spec.name}"))
        named = {key.removeprefix("settings."): str(value) for key, value in varied.items()}
        subsets = per_value(train, dataset) if train.per else {"": train}
        for (subset, own), seed in product(subsets.items(), spec.seeds):
            where = named | ({train.per: subset} if train.per else {})
            yield where, TrainingSetup.of(own.with_keys(seed=seed), dataset)


def _scores(attempt: Attempt, spec: Sweep, setup: TrainingSetup, others: list[Dataset[Any]]) -> TrialScores:
    lake, dataset, work = attempt.lake, setup.dataset, f"{attempt.work}/{digest(*setup.identity())}"
    if kept := lake.read_record(f"{work}-scores.json", TrialScores):
        return kept
    try:
        plan = setup.plan()
    except InputError as error:
        if not spec.train.per:
            raise
        attempt.warn([f"a trial is left out: {error}"])
        return TrialScores(scores=[])
    model = setup.fit(plan, attempt.run, work, f"{work}/model")
    options = Annotate(dataset=str(dataset), model=model.folder, label_map=spec.label_map, **setup.spec.placement())
    annotations = {other.name: prepare(options, other, model)[0] for other in others}
    if len(held_out := plan.rows(TEST)):
        splits = dataset.codes(held_out, TEST)
        annotations["held-out rows"] = family(model.card.family).annotation(dataset, model, options, splits)
    scores = []
    for number, (name, annotation) in enumerate(annotations.items()):
        list(predict_parts(lake, f"{work}/parts-{number}", annotation, options))
        for row in annotation.summarise().tables["metrics"].to_pylist():
            if row["label"] is None:
                where = {"tested_on": name} | {key: row[key] for key in ("level", "branch") if row.get(key)}
                scores.append((where, row["metric"], row["value"]))
                scores += [(where, "n_scored", row["support"])] if row["metric"] == "macro_f1" else []
    lake.write(f"{work}-scores.json", (found := TrialScores(scores=scores)).encoded())
    lake.tidy(work)
    return found
