"""A study on which a careless query gives other numbers than `composition`."""

import shutil

import numpy as np
import pandas as pd
from scipy import sparse

import lakeloc
from tests.simulated import simulated_islets
from tests.support import Cli


def awkward_study(pancreas, folder):
    """Returns a copy of the README's lake whose atlas has unknown cells, bad barcodes, corrections and two models."""
    cli = Cli(shutil.copytree(pancreas.root, folder / "lake"))
    adata = simulated_islets(150, seed=2)
    counts = adata.X.toarray()
    counts[:10] = 0
    counts[10:20] = np.random.default_rng(0).permuted(counts[10:20], axis=1)
    adata.X = sparse.csr_matrix(counts)
    adata.obs["leiden"] = np.resize(list("01234"), adata.n_obs)
    adata.obs = adata.obs.rename(columns={"donor": "sample"})
    adata.write_h5ad(folder / "awkward.h5ad")
    cli.ingest(folder / "awkward.h5ad", name="atlas")
    for model in ("pancreas", "human-pancreas"):
        cli("annotate", "atlas", "--model", model)
    lakeloc.relabel("atlas", pd.DataFrame({"leiden": ["0"], "new_label": ["beta"]}), lake=cli.root)

    cells = cli.table("cell_predictions", dataset="atlas", model="pancreas")
    assert (cells["final_type"] == "unknown").any() and (cells["quality"] != "ok").any()
    assert (cells["is_corrected"] & (cells["cell_type"] != "beta")).any()
    return cli


def composition(cli):
    return lakeloc.composition("atlas", model="pancreas", by="sample", lake=cli.root)


def counts_of_composition(cli):
    """The sorted rows of sample, type and count, without the zeros that `composition` fills in."""
    return sorted(composition(cli).query("n > 0")[["sample", "cell_type", "n"]].to_numpy().tolist())
