"""Other annotators, trained on the same rows as lakeloc. They get log1p of counts per 10,000, on the query's genes."""

import subprocess
import tempfile
from pathlib import Path

import anndata
from sklearn.linear_model import LogisticRegression

from benchmarks.cells.studies import for_peers
from benchmarks.common import celltypist_command


def peer_calls(references, query, *, singler=False):
    """By peer. A gene that one of the references lacks is zero in its cells."""
    query = for_peers(query)
    train = anndata.concat(list(map(for_peers, references)), join="outer", index_unique="-")
    genes = train.var_names.intersection(query.var_names)
    train, query = train[:, genes].copy(), query[:, genes].copy()
    calls = {
        "logistic regression": LogisticRegression(max_iter=1000).fit(train.X, train.obs["cell_type"]).predict(query.X)
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, adata in (("reference", train), ("query", query)):
            adata.write_h5ad(f"{folder}/{name}.h5ad")
        subprocess.run(celltypist_command("compare", folder, int(singler)), check=True, capture_output=True)
        return calls | {path.stem: path.read_text().splitlines() for path in sorted(Path(folder).glob("*.txt"))}
