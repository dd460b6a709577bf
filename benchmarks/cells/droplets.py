"""Real cells with simulated empty droplets and doublets among them."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse


def empty_droplets(counts, n_droplets, rng, depth=80):
    """Draws droplets of ambient RNA. Its profile is the cells' mean, with each gene somewhat stronger or weaker."""
    profile = np.ravel(counts.sum(0)).astype(float) * rng.lognormal(0, 0.3, counts.shape[1])
    totals = np.ceil(rng.lognormal(np.log(depth), 0.6, n_droplets)).astype(int)
    genes = rng.choice(len(profile), totals.sum(), p=profile / profile.sum())
    droplets = np.repeat(np.arange(n_droplets), totals)
    return sparse.csr_matrix((np.ones(len(genes), np.float32), (droplets, genes)), (n_droplets, len(profile)))


def thinned(counts, shares, rng):
    """Keeps that share of each cell's counts."""
    kept = sparse.csr_matrix(counts, copy=True)
    chances = np.repeat(np.broadcast_to(shares, kept.shape[0]), np.diff(kept.indptr))
    kept.data = rng.binomial(kept.data.astype(int), chances).astype(np.float32)
    kept.eliminate_zeros()
    return kept


def with_droplets(adata, seed=0, share_of_doublets=0.08, empties_per_cell=0.5):
    """Returns a study with `truth` and `parents` in obs. The cells that go into doublets are not in it on their own."""
    rng = np.random.default_rng(seed)
    counts = sparse.csr_matrix(adata.X)
    types = adata.obs["cell_type"].astype(str).to_numpy()
    n_doublets = round(share_of_doublets * adata.n_obs)
    spare, single = np.split(rng.permutation(adata.n_obs), [2 * n_doublets])

    pairs = rng.choice(spare, (50 * n_doublets, 2)) if n_doublets else np.zeros((0, 2), int)
    first, second = pairs[types[pairs[:, 0]] != types[pairs[:, 1]]][:n_doublets].T
    doublets = thinned(counts[first] + counts[second], rng.uniform(0.7, 1, n_doublets), rng)
    empties = empty_droplets(counts, round(empties_per_cell * len(single)), rng)

    truth = ["ok"] * len(single) + ["doublet"] * n_doublets + ["empty"] * empties.shape[0]
    parents = [*types[single], *(types[first] + " + " + types[second]), *[""] * empties.shape[0]]
    obs = pd.DataFrame({"truth": truth, "parents": parents}, [f"barcode{number}" for number in range(len(truth))])
    mixed = anndata.AnnData(sparse.vstack([counts[single], doublets, empties], "csr"), obs, adata.var[[]])
    return mixed[rng.permutation(mixed.n_obs)].copy()
