"""The part of a report on a dataset of cells."""

from typing import Any

import numpy as np
from scipy import sparse

from lakeloc.cells import store
from lakeloc.cells.genes.naming import Genes
from lakeloc.cells.pool import PoolSource
from lakeloc.lake.models import StoredModel
from lakeloc.report import figures
from lakeloc.results.composition import UNKNOWN, composition
from lakeloc.results.predictions import Predictions

CELLS_ON_THE_MAP, PARTS_ON_THE_MAP = 3000, 40
CONFIDENCE_BINS = 40


def dataset_section(predictions: Predictions, model: StoredModel) -> dict[str, Any]:
    types = sorted(composition(predictions, []).to_pylist(), key=lambda row: (row["cell_type"] == UNKNOWN, -row["n"]))
    common = [row["cell_type"] for row in types if row["cell_type"] != UNKNOWN]
    colours = dict(zip(common, figures.PALETTE, strict=False)) | {UNKNOWN: "#222222"}
    calls = predictions.read(columns=["row", "cell_type", "confidence", "is_unknown"]).drop_null()
    calls = calls.to_pandas(strings_to_categorical=True).set_index("row")
    counts, unknown = (
        np.histogram(rows["confidence"], CONFIDENCE_BINS, (0, 1))[0] for rows in (calls, calls[calls["is_unknown"]])
    )
    section = {
        "types": types,
        "colours": colours,
        "grey": figures.GREY,
        "confidence": figures.histogram(counts, unknown),
    }
    if len(calls) < 3:
        return section
    rows = _sample(predictions, calls.index.to_numpy())
    points, method = _points(predictions, model, rows)
    shown = [
        colours.get(UNKNOWN if cell.is_unknown else cell.cell_type, figures.GREY)
        for cell in calls.loc[rows].itertuples()
    ]
    return section | {"map": figures.cell_map(points, shown), "map_method": method, "n_mapped": len(rows)}


def _sample(predictions: Predictions, rows: np.ndarray) -> np.ndarray:
    """Cells of parts from all over the dataset; reading every part of a large one would take long."""
    rng = np.random.default_rng(0)
    part_of_row = np.searchsorted(predictions.dataset.offsets, rows, "right")
    rows = rows[np.isin(part_of_row, rng.permutation(np.unique(part_of_row))[:PARTS_ON_THE_MAP])]
    return np.sort(rng.permutation(rows)[:CELLS_ON_THE_MAP])


def _points(predictions: Predictions, model: StoredModel, rows: np.ndarray) -> tuple[np.ndarray, str]:
    dataset = predictions.dataset
    tags = np.full(dataset.offsets[-1], -1, np.int8)
    tags[rows] = 0
    pieces = dataset.pieces(tags)
    if len(dataset.manifest["files"]) == 1:  # several files' own maps do not share their axes
        for key in ("X_umap", "X_tsne"):
            if dataset.lake.exists(f"{pieces[0].part['path']}/obsm/{key}/zarr.json"):
                own = [store.read_embedding(dataset.lake, piece.part, key)[piece.rows, :2] for piece in pieces]
                return np.concatenate(own), f"the file's own {key}"
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    source = PoolSource(dataset.lake, pieces, Genes(model.card["genes"], model.card["aliases"]))
    values = sparse.vstack([source.read(piece).values for piece in pieces]).toarray()
    roots = np.sqrt(values / np.maximum(values.sum(1, keepdims=True), 1e-9))
    components = PCA(min(30, *roots.shape), random_state=0).fit_transform(roots)
    if len(rows) < 100:
        return components[:, :2], "principal components of the model's genes"
    return TSNE(max_iter=500, random_state=0).fit_transform(components), "t-SNE of the model's genes"
