"""Records what a release stored, so that every later one can be tested against it.

Run it with that release's lakeloc, from a checkout of its commit. Its imports are those of the newest recorded release.

    PYTHONPATH=CHECKOUT python tests/releases/record_release.py tests/releases/format-3

It writes NAME.tar.gz, a small lake of synthetic cells and images, with the counts that the release gave in raw/.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
from safetensors.torch import save
from scipy import sparse

import lakeloc
from lakeloc.images.ingest.synthetic import write_synthetic

GENES = ["INS", "GCG", "SST", "PPY", "KRT19", "PRSS1", "CD3E", "MS4A1", "HLA-DRA", "ACTB", "COL1A1", "PECAM1"]
TINY_CELLS = {"preset": "tiny", "settings": {"steps": 60}}
TINY_IMAGES = {
    "preset": "tiny",
    "settings": {"d_steps": 10, "p_steps": 10, "dropped_stages": 3},
    "split_by": "image_id",
}


def write_cells(path, n_cells, seed):
    rng = np.random.default_rng(seed)
    types = np.arange(n_cells) % 3
    counts = rng.poisson(2 + 12 * np.eye(3, len(GENES))[types]).astype(np.float32)
    obs = pd.DataFrame({"cell_type": np.array(["beta", "alpha", "delta"])[types], "donor": np.arange(n_cells) % 2})
    path.parent.mkdir(parents=True, exist_ok=True)
    anndata.AnnData(sparse.csr_matrix(counts), obs.rename(index="cell{}".format), pd.DataFrame(index=GENES)).write(path)


def save_small(weights):
    """Saves weights with zeros for the layers that only training uses, whose random numbers would take megabytes."""
    return save(
        {
            name: weight.new_zeros(weight.shape) if name.startswith("pairs.") else weight
            for name, weight in weights.items()
        }
    )


def fill(lake):
    def run(kind, **keys):
        lakeloc.run({"kind": kind, **keys}, lake=lake)

    write_cells(lake / "raw/reference.h5ad", 90, 0)
    write_cells(lake / "inbox/night/atlas.h5ad", 30, 1)
    run("ingest-cells", name="reference", sources="raw/reference.h5ad", part_cells=50)
    for seed in (1, 2, 0):
        run("train", dataset="reference", model="islets", seed=seed, **TINY_CELLS)
    subprocess.run([sys.executable, "-c", "from lakeloc.cli.main import main; main()", "rm", "islets@v2", "-y",
                    "--lake", lake], check=True, cwd=lake)  # fmt: skip
    run("annotate-new", settle_seconds=0, routes=[{"match": "**", "model": "islets", "vote_by": "donor"}])
    run("sweep", name="trial", train={"dataset": "reference", **TINY_CELLS}, seeds=[0])
    (folder := lake / "raw/cores").mkdir()
    write_synthetic(folder, proteins_per_set=1, images_per_protein=2, size=256)
    run("ingest-images", name="cores", sources="raw/cores/manifest.csv")
    run("train", dataset="cores", model="locations", **TINY_IMAGES)
    shutil.rmtree(folder)
    fill_with_a_study(lake, run)
    fill_with_a_linked_study(lake, run)


def fill_with_a_study(lake, run):
    """Adds a study that has grown, been corrected and compared, and a result of a ready-made model."""
    for number in range(4):
        write_cells(lake / f"raw/study/s{number}.h5ad", 30, 10 + number)
    run("ingest-cells", name="study", sources=[f"raw/study/s{number}.h5ad" for number in range(3)])
    run("ingest-cells", name="study", sources="raw/study/s3.h5ad", append=True)
    (lake / "raw/conditions.csv").write_text("sample,condition\ns0,control\ns1,control\ns2,case\ns3,case\n")
    (lake / "raw/corrections.csv").write_text("sample,cell,new_label\ns0,cell0,gamma\ns3,cell1,gamma\n")
    for table in ("conditions", "corrections"):
        run("relabel", dataset="study", labels=f"raw/{table}.csv")
    run("annotate", dataset="study", model="islets")
    run("compare", dataset="study", model="islets", by="condition", sample="sample")
    run("annotate", dataset="study", model="human-atlas", min_genes=5)


def fill_with_a_linked_study(lake, run):
    """Adds a linked file with an empty droplet, which has been corrected, has lost cells and has grown."""
    write_cells(path := lake / "raw/linked.h5ad", 30, 20)
    adata = anndata.read_h5ad(path)
    adata.X = sparse.csr_matrix(adata.X.toarray() * (np.arange(30) > 0)[:, None])
    adata.write(path)
    write_cells(lake / "raw/later.h5ad", 30, 21)
    (lake / "raw/clusters.csv").write_text("cell_type,new_label,site\nbeta,type B pancreatic cell,Oslo\n")
    run("ingest-cells", name="linked", sources="raw/linked.h5ad", link=True)
    run("relabel", dataset="linked", labels="raw/clusters.csv")
    run("ingest-cells", name="linked", drop="donor=1")
    run("ingest-cells", name="linked", sources="raw/later.h5ad", append=True)
    run("annotate", dataset="linked", model="islets")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="release") as scratch,
        tarfile.open(f"{sys.argv[1]}.tar.gz", "w:gz") as archive,
        patch("lakeloc.engine.loop.save", save_small),
    ):
        lake = Path(scratch, "lake")
        fill(lake)
        for dataset in ("study", "linked"):
            counts = lakeloc.composition(dataset, model="islets", by="sample", lake=lake)
            counts.to_csv(lake / f"raw/composition-{dataset}.csv", index=False)
        archive.add(lake, "lake")
