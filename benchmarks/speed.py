"""Time and memory on real cells, repeated to 100,000 and 1,000,000, beside CellTypist. It needs 25 GB of disk."""

import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import anndata
import h5py
import numpy as np
from anndata.io import sparse_dataset, write_elem

import lakeloc
from benchmarks.cells import for_peers, macro_f1, study
from benchmarks.common import celltypist_command, hardware, markdown, publish
from benchmarks.measuring import LAKELOC, measure
from lakeloc.cells.store.parts import read_cells
from lakeloc.evaluation.splits import stratified
from lakeloc.lake import storage
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.root import Lake
from tests.servers import S3Server, free_port, s3_settings

STUDY, SIZES, CHUNK = "pancreas_baron_human", (100_000, 1_000_000), 10_000


def repeated(adata, n_cells):
    rows = np.resize(np.arange(adata.n_obs), n_cells)
    return anndata.AnnData(adata.X[rows], adata.obs.iloc[rows].set_axis(np.arange(n_cells).astype(str)), adata.var)


def write_repeated(adata, n_cells, path):
    block = repeated(adata, min(n_cells, CHUNK))
    with h5py.File(path, "w") as file:
        write_elem(file, "X", block.X.astype(np.float32), dataset_kwargs={"indptr_dtype": "int64"})
        for _ in range(n_cells // CHUNK - 1):
            sparse_dataset(file["X"]).append(block.X.astype(np.float32))
        write_elem(
            file, "obs", block.obs.iloc[np.arange(n_cells) % len(block)].set_axis(np.arange(n_cells).astype(str))
        )
        write_elem(file, "var", adata.var)
    return path


def _read(lake, part):
    return read_cells(lake, part, np.arange(part.n_rows)).matrix.shape[0]


def reading_ceiling(lake, name):
    """Cells a second when every core does nothing but read and decompress."""
    with ProcessPoolExecutor() as processes:
        started = time.perf_counter()
        return sum(processes.map(partial(_read, lake), Dataset.open(lake, name).manifest.parts)) / (
            time.perf_counter() - started
        )


def row(title, n_cells, found, note=""):
    return [
        title,
        f"{n_cells:,}",
        f"{found.seconds:.1f}",
        f"{n_cells / found.seconds:,.0f}",
        f"{found.gigabytes:.2f}",
        note,
    ]


def training_beside_celltypist(folder, run):
    """The held-out cells are set aside before the others are repeated."""
    adata = study(STUDY)
    held = stratified(adata.obs["cell_type"].cat.codes.to_numpy(), 0.2, np.random.default_rng(0))
    reference, truth = repeated(adata[~held], 50_000), adata.obs["cell_type"][held]
    reference.write_h5ad(folder / "reference.h5ad")
    for_peers(reference).write_h5ad(folder / "peer.h5ad")
    for_peers(adata[held]).write_h5ad(folder / "held.h5ad")
    own = run("train", folder / "reference.h5ad", "--model", "m", "--test-fraction", "0")
    peer = measure(*celltypist_command("train", folder / "peer.h5ad", folder / "model.pkl", "selection", 0))
    measure(*celltypist_command("predict", folder / "model.pkl", folder / "held.h5ad", folder / "labels.txt"))
    own_score = macro_f1(truth, lakeloc.load_model("m", lake=folder / "lake").predict(adata[held])["cell_type"])
    peer_score = macro_f1(truth, (folder / "labels.txt").read_text().splitlines())
    yield row("ingest, train and annotate", 50_000, own, f"held-out macro-F1 {own_score:.3f}")
    yield row("*CellTypist*, train", 50_000, peer, f"held-out macro-F1 {peer_score:.3f}")


def at_size(folder, run, n_cells):
    name, lake = f"cells-{n_cells}", Lake.at(folder / "lake")
    source = write_repeated(study(STUDY), n_cells, folder / "atlas.h5ad")
    ingested = run("ingest", "cells", source, "--name", name)
    source.unlink()
    stored = storage.files(lake.url(f"datasets/{name}"))
    yield row("ingest", n_cells, ingested, f"{sum(file.size for file in stored) / 1e9:.2f} GB stored")
    yield row("train and annotate", n_cells, run("train", name, "--model", name))
    own = run("annotate", name, "--model", "m", "--engine", "local")
    ceiling = reading_ceiling(lake, name)
    yield row(
        "**annotate**",
        n_cells,
        own,
        f"{n_cells / own.seconds / ceiling:.0%} of the {ceiling:,.0f} cells/s of reading alone",
    )
    yield row("annotate on Ray", n_cells, run("annotate", name, "--model", "m", "--engine", "ray", "--force"))
    peer = measure(
        *celltypist_command(
            "predict", folder / "model.pkl", folder / "chunk.h5ad", folder / "labels.txt", n_cells // CHUNK
        )
    )
    yield row("*CellTypist*, annotate", n_cells, peer, f"{peer.seconds / own.seconds:.1f} times lakeloc's time")
    for file in stored + storage.files(lake.url("models/m")):
        storage.filesystem("s3://").put_file(file.url, file.url.replace(lake.root, "s3://bucket/lake"))
    yield row(
        "annotate on S3", n_cells, measure(LAKELOC, "annotate", name, "--model", "m", "--lake", "s3://bucket/lake")
    )
    shutil.rmtree(lake.url(f"datasets/{name}"))


def main():
    os.environ.update(s3_settings(port := free_port()))
    with tempfile.TemporaryDirectory() as scratch, S3Server(port, Path(scratch, "s3")) as server:
        folder = Path(scratch)
        storage.filesystem("s3://").mkdir("bucket")

        def run(*arguments):
            return measure(LAKELOC, *arguments, "--lake", folder / "lake")

        rows = list(training_beside_celltypist(folder, run))
        for_peers(repeated(study(STUDY), CHUNK)).write_h5ad(folder / "chunk.h5ad")
        for n_cells in SIZES:
            rows += at_size(folder, run, n_cells)
        helping = np.median([measure(LAKELOC, "--help").seconds for _ in range(5)])
    table = markdown(["step", "cells", "seconds", "cells/s", "peak GB", ""], rows)
    store = "MinIO" if server.is_minio else "moto"
    publish("speed", f"{table}\n\nOn {hardware()}, which {store} shares. `lakeloc --help` takes {helping:.2f} s.")


if __name__ == "__main__":
    main()
