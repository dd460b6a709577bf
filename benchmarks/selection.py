"""Compares settings inside the references alone: no query's labels are read.

    python -m benchmarks.selection [KEY=VALUE,KEY=VALUE ...]

Held-out cells are scored as they are, and again as other studies might have measured them.
"""

import sys
import tempfile

import anndata
import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.cells import for_peers, linear_values, macro_f1, predict, stored, study
from benchmarks.common import markdown, publish
from benchmarks.training import trained
from lakeloc.evaluation.splits import TEST, TRAIN
from lakeloc.lake.root import Lake

REFERENCES = (
    "pancreas_baron_human", "pancreas_baron_mouse", "pbmc_10x_3k", "pbmc_zheng_sorted", "immune_tabula_muris_10x",
    "mca_stomach_intestine",
)  # fmt: skip
SHIFTS = ("as they are", "a fifth of the depth", "another platform", "a panel of 1,500 genes")
PUBLISHED = {
    "as chosen": {},
    "log inputs": {"inputs": "log"},
    "no augmentation": dict.fromkeys(("ambient", "jitter", "thinning", "gene_drop", "panel_share"), 0),
}


def shifted(adata, shift):
    rng = np.random.default_rng(0)
    counts = linear_values(adata).toarray()
    counts /= np.where(counts > 0, counts, np.inf).min(1, keepdims=True)
    genes = np.arange(adata.n_vars)
    if shift == SHIFTS[1]:
        counts = rng.poisson(counts / 5)
    elif shift != SHIFTS[0]:
        soup = counts.sum(0) / counts.sum()
        counts = rng.poisson((counts + 0.1 * counts.sum(1, keepdims=True) * soup) * rng.lognormal(-1, 0.8, len(genes)))
        if shift == SHIFTS[3]:
            dispersion = counts.var(0) / (counts.mean(0) + 0.01)
            genes = np.sort(rng.choice(np.argsort(-dispersion)[:4000], 1500, replace=False))
    return anndata.AnnData(sparse.csr_matrix(counts[:, genes], dtype=np.float32), adata.obs, adata.var.iloc[genes])


def logistic_regression(train, query):
    train, query = for_peers(train), for_peers(query)
    model = LogisticRegression(max_iter=300).fit(train.X, train.obs["cell_type"])
    weights = model.coef_[:, train.var_names.get_indexer(query.var_names)]
    return model.classes_[(query.X @ weights.T + model.intercept_).argmax(1)]


def main(arguments):
    trials = {text: dict(pair.split("=") for pair in text.split(",") if pair) for text in arguments} or PUBLISHED
    rows, queries, peer = [], {}, []
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake.at(folder)
        datasets = {name: stored(lake, name) for name in REFERENCES}
        for title, settings in trials.items():
            scores = []
            for name, dataset in datasets.items():
                model, splits = trained(lake, dataset, preset="transformer", settings=settings, test_fraction=0.3)
                if name not in queries:
                    queries[name] = [shifted(study(name)[splits == TEST], shift) for shift in SHIFTS]
                for query in queries[name]:
                    truth, frame = query.obs["cell_type"].to_numpy(), predict(model, query)
                    scores.append(macro_f1(truth, frame["cell_type"]))
                    if not arguments and not rows:
                        peer.append(macro_f1(truth, logistic_regression(study(name)[splits == TRAIN], query)))
            rows.append([title, *_means(scores)])
            print(*rows[-1], flush=True)
    if not arguments:
        rows.append(["logistic regression", *_means(peer)])
        publish("selection", markdown(["macro-F1", *SHIFTS, "mean"], rows))


def _means(scores):
    return [f"{mean:.3f}" for mean in (*np.reshape(scores, (-1, len(SHIFTS))).mean(0), np.mean(scores))]


if __name__ == "__main__":
    main(sys.argv[1:])
