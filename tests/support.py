"""Running the command in this process, and writing cells in every format."""

import gzip
import io
import json
import os
import re
import subprocess
import tarfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import anndata
import h5py
import numpy as np
import pandas as pd
import typer
from scipy import io as scipy_io
from scipy import sparse

import lakeloc
from lakeloc.cells.store import parts as store
from lakeloc.cli.main import main
from lakeloc.images.ingest.synthetic import draw_core
from lakeloc.lake.opening import open_lake
from lakeloc.lake.records.datasets import Dataset

ROOT = Path(__file__).parents[1]
COMMANDS_BUILT_ONCE = cache(typer.main.get_command)  # Typer would build all commands anew for each call
BARELY_TRAINED_ON_IMAGES = "--set=preset=tiny", "--set=settings.d_steps=2", "--set=settings.p_steps=2"


def blocks(page, language):
    """The code in a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def bucket_policy():
    return json.loads((ROOT / "infra/bucket-policy.json").read_text())["Statement"]


@dataclass
class Outcome:
    out: str
    err: str


class Cli:
    def __init__(self, root):
        self.root = str(root)

    @property
    def lake(self):
        return open_lake(self.root)

    def command(self, *arguments):
        return ["lakeloc", *map(str, arguments), "--lake", self.root]

    def __call__(self, *arguments, status=0, typed=""):
        out, err, found = io.StringIO(), io.StringIO(), None
        with (
            patch("sys.argv", self.command(*arguments)),
            patch("typer.main.get_command", COMMANDS_BUILT_ONCE),
            patch("sys.stdin", io.StringIO(typed)),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                main()
            except SystemExit as stop:
                found = stop.code
        assert found in (status if isinstance(status, tuple) else [status]), err.getvalue()
        return Outcome(out.getvalue(), err.getvalue())

    def refuses(self, *arguments):
        """The one message of a wrong call."""
        err = self(*arguments, status=2).err
        assert err.count("error:") == 1 and "Traceback" not in err
        return err.partition("error: ")[2]

    def start(self, *arguments, **environment):
        """In a process of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command(*arguments), env=os.environ | environment, **pipes)

    def sql(self, query):
        return json.loads(self("query", query, "--format", "json").out)

    def table(self, name, **filters):
        frame = lakeloc.read_table(name, lake=self.root, **filters)
        return frame.sort_values("row", kind="stable").reset_index(drop=True) if "row" in frame else frame

    def metric(self, name, split, **filters):
        rows = self.table("metrics", **filters)
        rows = rows[(rows["metric"] == name) & (rows["split"] == split) & rows["label"].isna()]
        return rows[(rows["level"] != "protein") & (rows["branch"].fillna("d+p") == "d+p")]["value"].item()

    def ingest(self, *arguments, name="cells"):
        self("ingest", "cells", *arguments, "--name", name)
        return Dataset.open(self.lake, name)


def released_lake(format_version, folder):
    """Unpacks the lake that the release of a format wrote."""
    with tarfile.open(ROOT / f"tests/releases/format-{format_version}.tar.gz") as archive:
        archive.extractall(folder / "old", filter="data")
    return Cli(folder / "old/lake")


def finished(process, status=0):
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    return Outcome(out, err)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


def stored_cells(dataset, *, each=False):
    parts = [store.read_anndata_part(dataset.lake, part) for part in dataset.manifest.parts]
    return parts if each else anndata.concat(parts)


def column(dataset, name):
    return dataset.categories([name])[name].to_pylist()


GENES = ["INS", "GCG", "SST", "PPY", "KRT19", "PRSS1", "CD3E", "MS4A1", "HLA-DRA", "ACTB", "COL1A1", "PECAM1"]


def small_cells(n_cells=20, n_genes=12, seed=0):
    rng = np.random.default_rng(seed)
    ids = ["".join(rng.choice(list("ACGT"), 16)) + "-1" for _ in range(n_cells)]
    obs = pd.DataFrame(
        {"cell_type": rng.choice(["alpha", "beta"], n_cells), "donor": rng.choice(["007", "P7"], n_cells)}, ids
    )
    counts = rng.poisson(rng.gamma(0.5, 4, (n_cells, n_genes))).astype(np.float32)
    counts[:, 0] += 1
    return anndata.AnnData(sparse.csr_matrix(counts), obs, pd.DataFrame(index=GENES[:n_genes]))


def drawn(locations=("Nucleus",), size=300, seed=0):
    return draw_core(locations, size, 1.5, np.random.default_rng(seed))


def _anndata(layout, method, name):
    def write(adata, folder):
        copy = anndata.AnnData(layout(adata.X), adata.obs.copy(), adata.var.copy())
        getattr(copy, method)(folder / name)
        return folder / name

    return write


def _text(name, transposed=True, **options):
    def write(adata, folder):
        (adata.to_df().T if transposed else adata.to_df()).to_csv(folder / name, **options)
        return folder / name

    return write


def write_mtx(adata, folder, name="filtered_feature_bc_matrix"):
    (folder := folder / name).mkdir(parents=True)
    with gzip.open(folder / "matrix.mtx.gz", "wb", compresslevel=1) as file:
        scipy_io.mmwrite(file, sparse.coo_matrix(adata.X.T), symmetry="general")
    features = pd.DataFrame({"id": adata.var_names, "name": adata.var_names, "type": "Gene Expression"})
    features.to_csv(folder / "features.tsv.gz", sep="\t", header=False, index=False)
    adata.obs[[]].to_csv(folder / "barcodes.tsv.gz", header=False)
    return folder


def write_10x_h5(adata, folder, name="cells.h5"):
    matrix, genes = sparse.csr_matrix(adata.X), adata.var_names.to_numpy("S")
    arrays = {
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "barcodes": adata.obs_names.to_numpy("S"),
    }
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / name, "w") as file:
        for key, array in (arrays | {"features/id": genes, "features/name": genes}).items():
            file[f"matrix/{key}"] = array
    return folder / name


def write_loom(adata, folder):
    with h5py.File(folder / "cells.loom", "w") as file:
        file["matrix"] = adata.X.T.toarray()
        file["row_attrs/whatever"] = adata.var_names.to_numpy("S")
        file["col_attrs/tag"] = adata.obs_names.to_numpy("S")
    return folder / "cells.loom"


WRITERS = {
    "h5ad csr": _anndata(sparse.csr_matrix, "write_h5ad", "cells.h5ad"),
    "h5ad csc": _anndata(sparse.csc_matrix, "write_h5ad", "cells.h5ad"),
    "h5ad dense": _anndata(lambda matrix: matrix.toarray(), "write_h5ad", "cells.h5ad"),
    "zarr": _anndata(sparse.csr_matrix, "write_zarr", "cells.zarr"),
    "mtx": write_mtx,
    "10x h5": write_10x_h5,
    "loom": write_loom,
    "pandas csv": _text("cells.csv", transposed=False),
    "r tsv": _text("cells.tsv.gz", sep="\t", index_label=False, compression={"method": "gzip", "compresslevel": 1}),
    "r spaces": _text("cells.txt", sep=" ", index_label=False, quoting=2),
    "german csv": _text("cells.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
}
