"""What is in the lake, where it came from and how good it is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.contracts import InputError, short_list
from lakeloc.families import families, family
from lakeloc.lake.models import StoredModel, ready_made
from lakeloc.lake.records import DatasetManifest, ModelCard, ModelManifest
from lakeloc.lake.root import Lake
from lakeloc.lake.versions import DATASET, KINDS, MODEL, Version, Versions, find, newest_of_each
from lakeloc.results import tables
from lakeloc.results.model_card import scores_in_readme
from lakeloc.results.predictions import Predictions

SPLITS_HELD_OUT_FIRST = ("test", "validation", "all", "train")
HEADLINES = ("accuracy", "macro_f1", "subset_accuracy", "label_f1")
UNKNOWN, EMPTY, MOST_CALLS_LISTED = "(unknown)", "(empty)", 15


def main_scores(rows: pa.Table) -> list[dict[str, Any]]:
    """Of `metrics` or `confusion`: a family's main level and branch, on the rows that training saw least of."""
    wanted = {each.headline for each in families()}
    main = [row for row in rows.to_pylist() if (row["level"], row["branch"]) in wanted]
    split = min((row["split"] for row in main), key=SPLITS_HELD_OUT_FIRST.index, default=None)
    return [row for row in main if row["split"] == split]


def coverage(main: list[dict[str, Any]]) -> str:
    """How many rows the main scores are of, and of how many if some had no match in the model."""
    overall = [row for row in main if row["label"] is None]
    scored, left_out = (
        max((r["support"] for r in overall if (r["metric"] == "left_out") == out), default=0) for out in (False, True)
    )
    split, level = main[0]["split"], main[0]["level"]
    of_all = f" of {scored + left_out:,}" if left_out else ""
    return f"{scored:,}{of_all} {'labelled' if split == 'all' else split} {level}s"


def headline(metrics: pa.Table) -> str:
    if not (rows := [row for row in main_scores(metrics) if row["label"] is None and row["metric"] in HEADLINES]):
        return ""
    scores = ", ".join(f"{row['metric']} {row['value']:.3f}" for row in rows[:2])
    return f"{scores} on {coverage(main_scores(metrics))}"


def most_common_calls(predictions: Predictions[Any]) -> pa.Table:
    """How often each answer was given, in a table that fits a screen."""
    kind, counts = family(predictions.dataset.manifest.family), Counter[str]()
    for rows in predictions.batches([kind.call_column, "is_unknown"]):
        calls = rows[kind.call_column]
        if pa.types.is_list(calls.type):
            calls = pa.array(["; ".join(sorted(labels)) or None for labels in calls.to_pylist()], pa.string())
        calls = pc.if_else(calls.is_null(), EMPTY, pc.if_else(rows["is_unknown"], UNKNOWN, calls))
        counts.update({each["values"]: each["counts"] for each in pc.value_counts(calls).to_pylist()})
    total, no_answer = counts.total(), [(name, counts.pop(name)) for name in (UNKNOWN, EMPTY) if name in counts]
    listed = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    if len(rest := listed[MOST_CALLS_LISTED - 1 :]) > 1:
        listed[MOST_CALLS_LISTED - 1 :] = [(f"({len(rest):,} others)", sum(n for _, n in rest))]
    names, sizes = zip(*listed, *no_answer, strict=True)
    percent = [Decimal(f"{100 * n / total:.1f}") for n in sizes]
    return pa.table({kind.call_column: names, kind.name: sizes, "percent": percent})


def _own_scores(lake: Lake, model: Version[ModelManifest]) -> str:
    own = {"dataset": model.manifest.dataset.name, "dataset_version": model.manifest.dataset.version}
    return headline(tables.read(lake, "metrics", history=True, model=model.name, model_version=model.number, **own))


def own_scores(lake: Lake, model: StoredModel[Any]) -> str:
    version = find(lake, MODEL, str(model)) if model.number else None
    return _own_scores(lake, version) if version else ""


def models_table(lake: Lake) -> pa.Table:
    own = {version.name: StoredModel.of(lake, version) for version in newest_of_each(lake, MODEL)}
    models = [*own.values(), *(StoredModel.open(lake, name) for name in ready_made() if name not in own)]
    return pa.table({
        "name": [str(model) for model in models],
        "from": ["your lake" if model.number else "lakeloc" for model in models],
        "for": [" ".join(filter(None, [getattr(m.card, "species", None), m.card.family])) for m in models],
        "labels": [len(model.card.labels) for model in models],
        "about": [model.card.about.summary or own_scores(lake, model) for model in models],
    })  # fmt: skip


def listing(lake: Lake) -> pa.Table:
    rows = []
    for kind in KINDS:
        for version in newest_of_each(lake, kind):
            if isinstance(manifest := version.manifest, DatasetManifest):
                about = f"{manifest.n_rows:,} {manifest.family}, {len(manifest.labels):,} labels"
                origin = short_list(manifest.sources, 1)
            else:
                about, origin = _own_scores(lake, version), str(manifest.dataset)
            rows.append((kind.name, str(version), manifest.family, manifest.created_at[:10], about, origin))
    names = ("kind", "name", "for", "created", "about", "from")
    return pa.table({name: [row[position] for row in rows] for position, name in enumerate(names)})


def show(lake: Lake, reference: str) -> Iterator[str]:
    found = {kind: version for kind in KINDS if (version := find(lake, kind, reference))}
    if MODEL not in found and reference in ready_made():
        yield from show_exported(StoredModel.open(lake, reference))
    elif not found:
        raise InputError(f"{lake.root} has no dataset or model {reference}. `lakeloc ls` lists what it has.")
    for kind, version in found.items():
        manifest, all_of_it = version.manifest, list(Versions(lake, kind, version.name).newest_first())
        yield f"{kind} {version} ({manifest.family})"
        facts = _dataset_facts(manifest) if kind is DATASET else model_facts(StoredModel.open(lake, str(version)).card)
        facts |= {
            "created": f"{manifest.created_at[:19]} UTC, by lakeloc {manifest.lakeloc_version}",
            "versions": short_list((f"v{each.number}" for each in reversed(all_of_it)), 20),
            "scores": kind is MODEL and _own_scores(lake, version),
            "annotations": list(_annotations(lake, {kind.name: version.name, f"{kind}_version": version.number})),
        }
        yield from _fact_lines(facts)


def show_exported(model: StoredModel[Any]) -> Iterator[str]:
    yield f"model {model} ({model.card.family})"
    yield from _fact_lines(model_facts(model.card) | {"scores": scores_in_readme(model)})


def _fact_lines(facts: dict[str, Any]) -> Iterator[str]:
    for key, value in facts.items():
        for position, line in enumerate(value if isinstance(value, list) else filter(None, [value])):
            yield f"  {'' if position else key:<12} {line}"


def _dataset_facts(manifest: DatasetManifest) -> dict[str, Any]:
    return {
        manifest.family: f"{manifest.n_rows:,}",
        "species": manifest.species,
        "joins": short_list(manifest.made_of, 30) if manifest.made_of else None,
        "from": manifest.origin(),
        "labels": short_list((f"{label} ({n:,})" for label, n in manifest.labels.items()), 30),
        "columns": short_list(manifest.columns, 40),
        **manifest.details(),
        "warnings": manifest.warnings[:20],
    }


def model_facts(card: ModelCard) -> dict[str, Any]:
    counted = (f"{name} ({n:,})" if (n := card.n_of_label.get(name)) else name for name in card.labels)
    return {
        "about": card.about.summary,
        "sources": card.about.sources,
        "licence": card.about.licence,
        "not for": card.about.not_for,
        "trained on": f"{card.dataset}, with {card.trained_on} and seed {card.seed}",
        "starts from": card.parent and card.parent.model,
        "rows": ", ".join(f"{n:,} {split}" for split, n in card.n_rows.items()),
        "files": [str(source) for source in card.sources[:20]],
        "labels": f"{len(card.labels):,}: {short_list(counted, 30)}",
        **card.details(),
        "settings": ", ".join(f"{key}={value}" for key, value in asdict(card.settings).items()),
        "run": card.run,
        "warnings": card.warnings,
    }


def _annotations(lake: Lake, own: dict[str, Any]) -> Iterator[str]:
    runs = tables.read(lake, "runs", history=False, kind="annotate", status="succeeded", **own).sort_by("finished_at")
    for (dataset, model), run in {(run["dataset"], run["model"]): run for run in runs.to_pylist()}.items():
        scores = headline(tables.read(lake, "metrics", history=True, dataset=dataset, model=model, run=run["run"]))
        model += f"@v{run['model_version']}" if run["model_version"] else " (exported)"
        found = "; ".join(filter(None, [f"{run['unknown_fraction']:.0%} unknown", scores]))
        yield f"{dataset}@v{run['dataset_version']} by {model}: {found}"
