"""`lakeloc demo`: real blood cells that need no download."""

import tempfile
from pathlib import Path

from lakeloc.family import Demo
from lakeloc.lake.root import Lake

SOURCE = "raw/demo/pbmc68k_reduced.h5ad"
QUERY = (
    "SELECT true_type, count(*) AS cells, round(avg((best_guess = true_type)::int), 2) AS accuracy "
    "FROM cell_predictions WHERE dataset = 'demo-pbmc' AND model = 'demo-pbmc' AND split = 'test' "
    "GROUP BY ALL ORDER BY cells DESC, true_type"
)


def prepare_demo(lake: Lake) -> Demo:
    """Puts scanpy's example cells into the lake, and returns the job that trains on them."""
    if not lake.exists(SOURCE):
        lake.write(SOURCE, _example_h5ad())
    ingest = {"sources": [SOURCE], "label_column": "bulk_labels"}
    job = {"kind": "train", "dataset": "demo-pbmc", "model": "demo-pbmc", "ingest": ingest}
    return Demo("700 real blood cells (Zheng et al. 2017), as scanpy ships them.", job, QUERY)


def _example_h5ad() -> bytes:
    import anndata
    import scanpy

    with tempfile.TemporaryDirectory() as folder, anndata.settings.override(allow_write_nullable_strings=True):
        path = Path(folder, "example.h5ad")
        scanpy.datasets.pbmc68k_reduced().write_h5ad(path)
        return path.read_bytes()
