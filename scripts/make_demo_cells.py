"""Derives the cells of `lakeloc demo`: the logarithms, the labels and the UMAP of scanpy's `pbmc68k_reduced`.

python scripts/make_demo_cells.py

They are 700 of 10x Genomics' 68,000 blood cells (Zheng et al. 2017, Nature Communications 8:14049, CC BY 4.0), on the
765 genes that scanpy kept (Wolf et al. 2018, BSD 3-Clause).
"""

from pathlib import Path

import anndata
import scanpy

CREDIT = "10x Genomics (Zheng et al. 2017, CC BY 4.0), through scanpy's pbmc68k_reduced (BSD 3-Clause)"
TARGET = Path(__file__).parents[1] / "lakeloc/cells/demo_cells.h5ad"

if __name__ == "__main__":
    whole = scanpy.datasets.pbmc68k_reduced()
    cells = anndata.AnnData(whole.raw.X, whole.obs[["bulk_labels", "phase", "louvain"]], whole.raw.var)
    cells.obsm["X_umap"] = whole.obsm["X_umap"]
    cells.uns["source"] = CREDIT
    cells.write_h5ad(TARGET, compression="gzip")
