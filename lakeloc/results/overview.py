"""What is in the lake, where it came from and how good it is."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.lake.commits.catalogue import Catalogue
from lakeloc.lake.commits.runs import RunRow
from lakeloc.lake.commits.tables import history_path
from lakeloc.lake.models import auto_choices
from lakeloc.lake.models.stored import StoredModel, ready_made
from lakeloc.lake.records.cards import ModelCard
from lakeloc.lake.records.footers import RunFacts
from lakeloc.lake.records.manifests import DatasetManifest, ModelManifest
from lakeloc.lake.records.registry import formats_of
from lakeloc.lake.records.versions import DATASET, KINDS, MODEL, Kind, Version, Versions, find, newest_of_each
from lakeloc.lake.root import Lake
from lakeloc.results import tables
from lakeloc.results.finding import results_of_version
from lakeloc.results.model_card import scores_in_readme
from lakeloc.results.summaries import headline
from lakeloc.storage.parquet import read_parquet

ANNOTATIONS_SHOWN = 20


def _scores_of_version(lake: Lake, model: Version[ModelManifest]) -> str:
    """Returns the headline of a model version's scores on the dataset that it was trained on."""
    trained_on = model.manifest.dataset
    metrics = tables.read(
        lake,
        "metrics",
        history=True,
        model=model.name,
        model_version=model.number,
        dataset=trained_on.name,
        dataset_version=trained_on.version,
    )
    return headline(metrics)


def training_scores(lake: Lake, model: StoredModel[Any]) -> str:
    """Returns the headline of a model's scores on the dataset that it was trained on, or "" for an exported one."""
    if not model.number:
        return ""
    version = find(lake, MODEL, str(model))
    return _scores_of_version(lake, version) if version else ""


def models_table(lake: Lake) -> pa.Table:
    """Returns the table of `lakeloc models`: the lake's models, and then the ready-made ones with other names."""
    in_lake = {version.name: StoredModel.of(lake, version) for version in newest_of_each(lake, MODEL)}
    shipped = [StoredModel.open(lake, name) for name in ready_made() if name not in in_lake]
    models = [*in_lake.values(), *shipped]
    columns = {
        "name": [str(model) for model in models],
        "from": ["your lake" if model.number else "lakeloc" for model in models],
        "for": [model.card.intended_data() for model in models],
        "labels": [len(model.card.labels) for model in models],
        "about": [model.card.about.summary or training_scores(lake, model) for model in models],
    }
    return pa.table(columns)


def listing(lake: Lake) -> pa.Table:
    """Returns the table of `lakeloc ls`: the newest version of each dataset and model."""
    catalogue = Catalogue.stored(lake)
    rows = []
    for kind in KINDS:
        for name, entry in catalogue.of_kind(kind).items():
            row = {
                "kind": kind.name,
                "name": f"{name}@v{entry.number}",
                "for": entry.family,
                "created": entry.created_at[:10],
                "about": entry.about or _newest_scores(catalogue, Versions(lake, MODEL, name)),
                "from": storage.moved_url(entry.origin, ".", lake.root),
            }
            rows.append(row)
    catalogue.save_if_worthwhile()
    columns = ("kind", "name", "for", "created", "about", "from")
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(columns, pa.string())))


def _newest_scores(catalogue: Catalogue, versions: Versions[ModelManifest]) -> str:
    """Reads the scores of a model's newest version, and keeps them in the catalogue."""
    newest = versions.newest()
    scores = _scores_of_version(versions.lake, newest) if newest else ""
    if scores:
        catalogue.note_scores(versions, scores)
    return scores


def show(lake: Lake, reference: str) -> Iterator[str]:
    """Yields the lines of `lakeloc show` for the dataset and the model that have this name."""
    if auto_choices.means_auto(lake, reference) and not find(lake, DATASET, reference):
        reference = auto_choices.only_choice(lake)
    matches = {}
    for kind in KINDS:
        version = find(lake, kind, reference)
        if version:
            matches[kind] = version

    if MODEL not in matches and reference in ready_made():
        yield from show_exported(StoredModel.open(lake, reference))
    elif not matches:
        raise InputError(f"{lake.root} has no dataset or model {reference}. `lakeloc ls` lists what it has.")
    for kind, version in matches.items():
        yield from _show_version(lake, kind, version)


def _show_version(lake: Lake, kind: Kind[Any], version: Version[Any]) -> Iterator[str]:
    """Yields the lines of `lakeloc show` for one version of a dataset or model in the lake."""
    manifest = version.manifest
    newest_first = list(Versions(lake, kind, version.name).newest_first())
    yield f"{kind} {version} ({manifest.family})"

    if kind is DATASET:
        facts = _dataset_facts(manifest)
        scores = None
    else:
        facts = model_facts(StoredModel.open(lake, str(version)).card)
        scores = _scores_of_version(lake, version)
    facts |= {
        "created": f"{manifest.created_at[:19]} UTC, by lakeloc {manifest.lakeloc_version}",
        "versions": short_list((f"v{other.number}" for other in reversed(newest_first)), 20),
        "scores": scores,
        "annotations": list(_annotation_lines(lake, kind, version)),
    }
    yield from _fact_lines(facts)


def show_exported(model: StoredModel[Any]) -> Iterator[str]:
    """Yields the lines of `lakeloc show` for a model that is outside the lake."""
    yield f"model {model} ({model.card.family})"
    yield from _fact_lines(model_facts(model.card) | {"scores": scores_in_readme(model)})


def _fact_lines(facts: dict[str, Any]) -> Iterator[str]:
    """Yields the facts in two columns. A list takes a line for each item, and an empty value takes none."""
    for key, value in facts.items():
        if not value:
            continue
        lines = value if isinstance(value, list) else [value]
        for position, line in enumerate(lines):
            heading = key if position == 0 else ""
            yield f"  {heading:<12} {line}"


def _dataset_facts(manifest: DatasetManifest) -> dict[str, Any]:
    """Returns what `lakeloc show` says of a dataset, by heading."""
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
    """Returns what `lakeloc show` and the report say of a model, by heading."""
    labels = []
    for name in card.labels:
        n_rows = card.n_of_label.get(name)
        labels.append(f"{name} ({n_rows:,})" if n_rows else name)
    facts = {
        "about": card.about.summary,
        "sources": _first_lines(card.about.sources),
        "licence": card.about.licence,
        "not for": card.about.not_for,
        "trained on": f"{card.dataset}, with {card.trained_on} and seed {card.seed}",
        "starts from": card.parent and card.parent.model,
        "rows": ", ".join(f"{n:,} {split}" for split, n in card.n_rows.items()),
        "files": [str(source) for source in card.sources[:20]],
        "labels": f"{len(card.labels):,}: {short_list(labels, 30)}",
        **card.details(),
        "settings": ", ".join(f"{key}={value}" for key, value in asdict(card.settings).items()),
        "run": card.run,
        "warnings": card.warnings,
    }
    if card.other_tool:
        facts |= {"trained on": f"data that lakeloc has not seen, by {card.other_tool}", "settings": None}
    return facts


def _first_lines(lines: list[str], most: int = 100) -> list[str]:
    """Cuts a list that would fill many screens."""
    return lines if len(lines) <= most else [*lines[:most], "and more, which an exported model's README.md lists"]


def _annotation_lines(lake: Lake, kind: Kind[Any], version: Version[Any]) -> Iterator[str]:
    """Yields a line on the latest annotation by each model of a dataset, or on the last few by a model."""
    if kind is DATASET:
        table = formats_of(version.manifest.family).predictions.name
        for model, footer in results_of_version(lake, table, version.name, version.number).items():
            yield _annotation_line(lake, str(version), model, footer.model_version, footer.run, footer.row)
        return

    runs = tables.read(
        lake, "runs", kind="annotate", status="succeeded", model=version.name, model_version=version.number
    )
    latest: dict[str, RunRow] = {}
    for row in reversed(runs.sort_by("finished_at").to_pylist()):
        latest.setdefault(row["dataset"], RunRow(**row))
    for run in list(latest.values())[:ANNOTATIONS_SHOWN]:
        yield _annotation_line(lake, run.dataset_reference, version.name, version.number, run.run, run)
    if len(latest) > ANNOTATIONS_SHOWN:
        yield f"and {len(latest) - ANNOTATIONS_SHOWN:,} earlier ones, which the table runs lists"


def _annotation_line(lake: Lake, dataset: str, model: str, number: int | None, run: str, facts: RunFacts) -> str:
    outcome = f"{facts.unknown_fraction:.0%} unknown"
    with suppress(FileNotFoundError):  # the result may have been removed since
        metrics = read_parquet(lake.url(history_path("metrics", dataset.partition("@")[0], model, run)))
        if scores := headline(metrics):
            outcome += f"; {scores}"
    model_title = f"{model}@v{number}" if number else f"{model} (exported)"
    return f"{dataset} by {model_title}: {outcome}"
