"""What is in the lake, where it came from and how good it is."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lakeloc.contracts import InputError, some
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.lake.versions import KINDS, Shelf, Version, find, shelves
from lakeloc.results import tables

SPLITS_BY_HONESTY = ("test", "validation", "all", "train")
HEADLINES = ("accuracy", "macro_f1", "subset_accuracy", "label_f1")


def headline(metrics: pa.Table) -> str:
    """The scores on the rows that training saw least of."""
    rows = [
        row
        for row in metrics.to_pylist()
        if row["label"] is None
        and row["metric"] in HEADLINES
        and row["level"] != "protein"
        and row["branch"] in (None, "d+p")
    ]
    split = next((split for split in SPLITS_BY_HONESTY if any(row["split"] == split for row in rows)), None)
    rows = [row for row in rows if row["split"] == split][:2]
    scores = ", ".join(f"{row['metric']} {row['value']:.3f}" for row in rows)
    return (
        f"{scores} on {rows[0]['support']:,} {'labelled' if split == 'all' else split} {rows[0]['level']}s"
        if rows
        else ""
    )


def _own_scores(lake: Lake, model: Version) -> str:
    trained_on = model.manifest["dataset"]
    own = {"dataset": trained_on["name"], "dataset_version": trained_on["version"], "model_version": model.number}
    return headline(tables.read(lake, "metrics", history=True, model=model.name, **own))


def listing(lake: Lake) -> pa.Table:
    rows = []
    for kind in KINDS:
        for version in filter(None, (next(shelf.newest_first(), None) for shelf in shelves(lake, kind))):
            manifest = version.manifest
            if kind == "dataset":
                origin, about = (
                    some(manifest["sources"], 1),
                    f"{manifest['n_rows']:,} {manifest['family']}, {len(manifest['labels']):,} labels",
                )
            else:
                origin, about = "{name}@v{version}".format(**manifest["dataset"]), _own_scores(lake, version)
            rows.append((kind, str(version), manifest["family"], manifest["created_at"][:10], about, origin))
    names = ("kind", "name", "for", "created", "about", "from")
    return pa.table({name: [row[position] for row in rows] for position, name in enumerate(names)})


def show(lake: Lake, reference: str) -> Iterator[str]:
    versions = list(filter(None, (find(lake, kind, reference) for kind in KINDS)))
    if not versions:
        raise InputError(f"{lake.root} has no dataset or model {reference}. `lakeloc ls` lists what it has.")
    for version in versions:
        yield f"{version.kind} {version} ({version.manifest['family']})"
        facts = (
            _dataset_facts(version) if version.kind == "dataset" else model_facts(StoredModel.open(lake, str(version)))
        )
        facts["created"] = (
            f"{version.manifest['created_at'][:19]} UTC, by lakeloc {version.manifest['lakeloc_version']}"
        )
        facts["versions"] = some(
            reversed([f"v{each.number}" for each in Shelf(lake, version.kind, version.name).newest_first()]), 20
        )
        if version.kind == "model":
            facts["scores"] = _own_scores(lake, version)
        facts["annotations"] = list(_annotations(lake, version))
        for key, value in facts.items():
            for position, line in enumerate(value if isinstance(value, list) else filter(None, [value])):
                yield f"  {'' if position else key:<12} {line}"


def _dataset_facts(version: Version) -> dict[str, Any]:
    manifest = version.manifest
    read = [
        f"{file['source']}: {file['values']} values in {file['slot']}, {file['n_genes']:,} genes"
        for file in manifest.get("files", [])
    ]
    return {
        manifest["family"]: f"{manifest['n_rows']:,}",
        "species": manifest.get("species"),
        "from": read[:20] or manifest["sources"],
        "labels": some((f"{label} ({n:,})" for label, n in manifest["labels"].items()), 30),
        "columns": some(manifest["columns"], 40),
        "warnings": manifest["warnings"][:20],
    }


def model_facts(model: StoredModel) -> dict[str, Any]:
    card = model.card
    return {
        "trained on": "{name}@v{version}".format(**card["dataset"])
        + f", with {card['trained_on']} and seed {card['seed']}",
        "starts from": card["parent"] and card["parent"]["model"],
        "rows": ", ".join(f"{n:,} {split}" for split, n in card["n_rows"].items()),
        "labels": f"{len(card['labels']):,}: {some(card['labels'], 30)}",
        "genes": card.get("genes") and f"{len(card['genes']):,} ({card['species'] or 'species not recognised'})",
        "unknown": card.get("calibration") and _thresholds(card["calibration"]),
        "settings": ", ".join(f"{key}={value}" for key, value in card["settings"].items()),
        "run": card["run"],
        "warnings": card["warnings"],
    }


def _thresholds(calibration: dict[str, list[float]]) -> str:
    pairs = zip(calibration["unknown_below"][::-1], calibration["gene_shares"][::-1], strict=True)
    return f"below a confidence of {', '.join(f'{limit:.2f} with {share:.0%}' for limit, share in pairs)} of its genes"


def _annotations(lake: Lake, version: Version) -> Iterator[str]:
    own = {version.kind: version.name, f"{version.kind}_version": version.number}
    runs = tables.read(lake, "runs", history=False, kind="annotate", status="succeeded", **own).sort_by("finished_at")
    for run in {(run["dataset"], run["model"]): run for run in runs.to_pylist()}.values():
        scores = headline(
            tables.read(lake, "metrics", history=True, dataset=run["dataset"], model=run["model"], run=run["run"])
        )
        model = f"{run['model']}@v{run['model_version']}" if run["model_version"] else f"{run['model']} (exported)"
        found = "; ".join(filter(None, [f"{run['unknown_fraction']:.0%} unknown", scores]))
        yield f"{run['dataset']}@v{run['dataset_version']} by {model}: {found}"
