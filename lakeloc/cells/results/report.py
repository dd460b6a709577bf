"""The parts of a report that are about cells."""

from typing import Any

import numpy as np

from lakeloc.cells.results.composition import composition
from lakeloc.cells.results.levels import UNKNOWN
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.blocks import read_block, sparse_matrix
from lakeloc.cells.store.genes import Genes
from lakeloc.cells.store.records import CellCard, CellManifest, CellPart
from lakeloc.cells.store.same_type import SameType
from lakeloc.evaluation.calibration import BINS, confidence_bin
from lakeloc.lake.datasets import PartRows
from lakeloc.lake.models import StoredModel
from lakeloc.report import figures
from lakeloc.report.page import template
from lakeloc.results.predictions import Predictions

CELLS_ON_THE_MAP = 3000
CONFIDENCE_BINS, MARKERS_SHOWN = 40, 10


def sections(model: StoredModel[CellCard], predictions: Predictions[CellManifest] | None) -> tuple[str, str]:
    markers: dict[str, list[str]] = {}
    for row in model.table("markers").to_pylist():
        markers.setdefault(row["label"], []).extend([row["gene"]] if row["rank"] <= MARKERS_SHOWN else [])
    macros = template("cells/results/report.html").module
    return macros.on_model(markers), macros.on_predictions(_dataset_section(predictions, model)) if predictions else ""


def calibration_chart(model: StoredModel[CellCard], predictions: Predictions[CellManifest], split: str) -> str | None:
    sizes, confidence, right = np.zeros((3, BINS))
    scored = set(predictions.read("metrics", ["label"])["label"].to_pylist())
    same = SameType(model.card, predictions.dataset.manifest, {})
    for batch in predictions.batches(["split", "cell_type", "true_type", "confidence"]):
        rows = batch.drop_null().to_pandas()
        rows[["true_type", "cell_type"]] = np.reshape(
            list(map(same.pair, rows["true_type"], rows["cell_type"])), (-1, 2)
        )
        rows = rows[(rows["split"] == split) & rows["true_type"].isin(scored)]
        bins = confidence_bin(rows["confidence"].to_numpy())
        sizes += np.bincount(bins, minlength=BINS)
        confidence += np.bincount(bins, rows["confidence"], BINS)
        right += np.bincount(bins, rows["cell_type"] == rows["true_type"], BINS)
    if not len(filled := np.flatnonzero(sizes)):
        return None
    return figures.reliability(confidence[filled] / sizes[filled], right[filled] / sizes[filled], sizes[filled])


def _dataset_section(predictions: Predictions[CellManifest], model: StoredModel[CellCard]) -> dict[str, Any]:
    types = sorted(composition(predictions, []).to_pylist(), key=lambda row: (row["cell_type"] == UNKNOWN, -row["n"]))
    common = [row["cell_type"] for row in types if row["cell_type"] != UNKNOWN]
    colours = dict(zip(common, figures.PALETTE, strict=False)) | {UNKNOWN: "#222222"}
    calls = predictions.read(columns=["row", "cell_type", "confidence", "is_unknown"]).drop_null()
    calls = calls.to_pandas(strings_to_categorical=True).set_index("row")
    counts, _ = np.histogram(calls["confidence"], CONFIDENCE_BINS, (0, 1))
    unknown, _ = np.histogram(calls["confidence"][calls["is_unknown"]], CONFIDENCE_BINS, (0, 1))
    chart = figures.histogram(counts, unknown)
    section = {"types": types, "colours": colours, "grey": figures.GREY, "confidence": chart}
    if len(calls) < 3:
        return section
    chosen = predictions.dataset.sample(CELLS_ON_THE_MAP, calls.index.to_numpy())
    rows = np.concatenate([each.first_row + each.rows for each in chosen])
    points, method = _points(predictions, model, chosen)
    names = (UNKNOWN if cell.is_unknown else cell.cell_type for cell in calls.loc[rows].itertuples())
    shown = [colours.get(name, figures.GREY) for name in names]
    return section | {"map": figures.cell_map(points, shown), "map_method": method, "n_mapped": len(rows)}


def _points(
    predictions: Predictions[CellManifest], model: StoredModel[CellCard], chosen: list[PartRows[CellPart]]
) -> tuple[np.ndarray, str]:
    dataset = predictions.dataset
    if len(dataset.manifest.files) == 1:  # several files' own maps do not share their axes
        for key in ("X_umap", "X_tsne"):
            if dataset.lake.exists(f"{chosen[0].part.path}/obsm/{key}/zarr.json"):
                own = [store.read_embedding(dataset.lake, each.part, key)[each.rows, :2] for each in chosen]
                return np.concatenate(own), f"the file's own {key}"
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    genes = Genes(model.card.genes, model.card.aliases)
    values = np.concatenate([sparse_matrix(read_block(dataset.lake, genes, each)).toarray() for each in chosen])
    roots = np.sqrt(values / np.maximum(values.sum(1, keepdims=True), 1e-9))
    components = PCA(min(30, *roots.shape), random_state=0).fit_transform(roots)
    if len(roots) < 100:
        return components[:, :2], "principal components of the model's genes"
    return TSNE(max_iter=500, random_state=0).fit_transform(components), "t-SNE of the model's genes"
