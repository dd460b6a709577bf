"""For CellTypist's own environment: trains models on a folder's reference.h5ad, and labels its queries.

python tests/real_celltypist.py FOLDER KIND...

Each `query-NAME.h5ad` gives `KIND-NAME.csv`, with CellTypist's label and that label's probability.
"""

import pickle
import sys
from pathlib import Path

import anndata
import celltypist
import pandas as pd
import scanpy
from scipy import sparse

OPTIONS = {
    "default": {},
    "selection": {"feature_selection": True, "top_genes": 40, "details": "Islets", "source": "Baron et al. 2016"},
    "sgd": {"use_SGD": True},
    "uncentred": {"use_SGD": True, "with_mean": False},
    "binary": {},
    "subset": {"use_SGD": True, "mini_batch": True, "batch_size": 100},
}


def normalised(path):
    adata = anndata.read_h5ad(path)
    if adata.X.max() > 20:
        scanpy.pp.normalize_total(adata, target_sum=1e4)
        scanpy.pp.log1p(adata)
    adata.X = adata.X.toarray() if sparse.issparse(adata.X) else adata.X  # an uncentred model fails on sparse ones
    return adata


def main(folder, kinds):
    reference = normalised(folder / "reference.h5ad")
    queries = {path.stem[len("query-") :]: normalised(path) for path in folder.glob("query-*.h5ad")}
    for kind in kinds:
        cells = reference[reference.obs["cell_type"].isin(["alpha", "beta"])].copy() if kind == "binary" else reference
        model = celltypist.train(cells, "cell_type", check_expression=False, random_state=0, **OPTIONS[kind])
        if kind == "subset":
            model.subset(exclude_cell_types="delta")
            content = {"Model": model.classifier, "Scaler_": model.scaler, "description": model.description}
            (folder / f"{kind}.pkl").write_bytes(pickle.dumps(content, protocol=5))  # as Python 3.14 writes it
        else:
            model.write(str(folder / f"{kind}.pkl"))

        for name, query in queries.items():
            result = celltypist.annotate(query, model)
            calls = {"label": result.predicted_labels["predicted_labels"], "p": result.probability_matrix.max(axis=1)}
            pd.DataFrame(calls).to_csv(folder / f"{kind}-{name}.csv", float_format="%.5f")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
