"""The demos: data that needs no download, and the jobs and query that show the whole flow on it."""

import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lakeloc.lake.root import Lake
from lakeloc.spec import IngestCells, IngestImages, Train


@dataclass(frozen=True)
class Demo:
    about: str
    job: Train
    query: str


def cells_demo(lake: Lake) -> Demo:
    scanpy = find_spec("scanpy")  # found, not imported: that would take seconds
    assert scanpy and scanpy.origin
    source = "raw/demo/pbmc68k_reduced.h5ad"
    if not lake.exists(source):
        lake.write(source, (Path(scanpy.origin).parent / "datasets/10x_pbmc68k_reduced.h5ad").read_bytes())
    ingest = IngestCells(name="demo-pbmc", sources=[source], label_column="bulk_labels")
    return Demo(
        "700 real blood cells (Zheng et al. 2017), as scanpy ships them.",
        Train(dataset=ingest.name, model=ingest.name, ingest=ingest),
        "SELECT true_type, count(*) AS cells, round(avg((cell_type = true_type)::int), "
        "2) AS accuracy FROM cell_predictions "
        "WHERE dataset = 'demo-pbmc' AND model = 'demo-pbmc' AND split = 'test' GROUP BY ALL ORDER BY cells DESC, "
        "true_type",
    )


def images_demo(lake: Lake) -> Demo:
    from lakeloc.images.synthetic import write_synthetic

    folder = "raw/demo/synthetic"
    if not lake.exists(f"{folder}/manifest.csv"):
        with tempfile.TemporaryDirectory() as scratch:
            manifest = write_synthetic(Path(scratch), proteins_a_set=5, images_a_protein=3, size=384)
            lake.write_new({f"{folder}/{path.name}": path.read_bytes() for path in Path(scratch).glob("*.jpg")})
            lake.write(f"{folder}/manifest.csv", manifest.read_bytes())
    ingest = IngestImages(name="demo-synthetic", sources=[f"{folder}/manifest.csv"])
    return Demo(
        "Synthetic images, drawn by lakeloc: they show the flow, and say nothing about real tissue.",
        Train(
            dataset=ingest.name,
            model=ingest.name,
            ingest=ingest,
            preset="tiny",
            settings={"d_steps": 150, "p_steps": 300},
        ),
        "SELECT protein, n_images, list_sort(locations) AS locations, true_locations FROM protein_predictions "
        "WHERE dataset = 'demo-synthetic' AND model = 'demo-synthetic' AND split = 'test' ORDER BY protein",
    )


DEMOS = {"cells": cells_demo, "images": images_demo}
