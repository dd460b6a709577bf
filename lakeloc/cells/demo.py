"""`lakeloc demo`: real blood cells that need no download. scripts/make_demo_cells.py gives their source."""

from importlib.resources import files

from lakeloc.family import Demo
from lakeloc.lake.root import Lake

SOURCE = "raw/demo/pbmc68k_reduced.h5ad"
QUERY = (
    "SELECT true_type, count(*) AS cells, round(avg((best_guess = true_type)::int), 2) AS accuracy "
    "FROM cell_predictions WHERE dataset = 'demo-pbmc' AND model = 'demo-pbmc' AND split = 'test' "
    "GROUP BY ALL ORDER BY cells DESC, true_type"
)


def prepare_demo(lake: Lake) -> Demo:
    """Puts the example cells into the lake, and returns the job that trains on them."""
    if not lake.exists(SOURCE):
        lake.write(SOURCE, (files(__package__) / "demo_cells.h5ad").read_bytes())
    ingest = {"sources": [SOURCE], "label_column": "bulk_labels"}
    job = {"kind": "train", "dataset": "demo-pbmc", "model": "demo-pbmc", "ingest": ingest}
    return Demo("700 real blood cells from 10x Genomics (Zheng et al. 2017), as scanpy chose them.", job, QUERY)
