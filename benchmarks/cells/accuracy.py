"""Train on one study, test on another: six pairs, three seeds, lakeloc beside its peers.

python -m benchmarks.cells.accuracy [own]    # `own` keeps the peers' rows as they are, which saves most of the time
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks.cells.studies import SEEDS, by_query, for_peers, macro_f1, pairs, predict, stored, study
from benchmarks.common import celltypist_command, publish, published
from benchmarks.training import trained
from lakeloc.lake.opening import open_lake


def on_genes(query, genes):
    """The query's matrix with the reference's columns; a gene that it lacks is zero."""
    found = genes.get_indexer(query.var_names)
    shared = np.flatnonzero(found >= 0)
    return query.X @ sparse.csr_matrix((np.ones(len(shared)), (shared, found[shared])), (query.n_vars, len(genes)))


def linear_peers(reference, queries, seed):
    train = for_peers(study(reference))
    for name, model in (
        ("logistic regression", LogisticRegression(max_iter=1000)),
        ("linear SVM", LinearSVC(random_state=seed)),
    ):
        model.fit(train.X, train.obs["cell_type"])
        yield name, [model.predict(on_genes(for_peers(study(query)), train.var_names)) for query in queries]


def celltypist(reference, queries, seed, folder):
    for name in (reference, *queries):
        for_peers(study(name)).write_h5ad(folder / f"{name}.h5ad")
    for variant, name in (("default", "CellTypist"), ("selection", "CellTypist, feature selection")):
        model, labels, calls = folder / "model.pkl", folder / "labels.txt", []
        subprocess.run(
            celltypist_command("train", folder / f"{reference}.h5ad", model, variant, seed),
            check=True,
            capture_output=True,
        )
        for query in queries:
            subprocess.run(
                celltypist_command("predict", model, folder / f"{query}.h5ad", labels), check=True, capture_output=True
            )
            calls.append(labels.read_text().splitlines())
        yield name, calls


def own_models(lake, reference, seed):
    model, _ = trained(lake, stored(lake, reference), seed=seed, test_fraction=0)
    yield "**lakeloc**", model


def main(with_peers):
    scores = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        lake = open_lake(f"{folder}/lake")
        for reference, truths in pairs().items():
            known = {query: np.isin(labels, study(reference).obs["cell_type"]) for query, labels in truths.items()}
            for seed in SEEDS:
                peers = chain(linear_peers(reference, truths, seed), celltypist(reference, truths, seed, Path(folder)))
                results = list(peers) if with_peers else []
                for position, (name, model) in enumerate(own_models(lake, reference, seed)):
                    frames = {query: predict(model, study(query)) for query in truths}
                    results.insert(position, (name, [frame["best_guess"] for frame in frames.values()]))
                for name, calls in results:
                    for query, call in zip(truths, calls, strict=True):
                        scores[name][query].append(
                            macro_f1(truths[query][known[query]], np.asarray(call)[known[query]])
                        )
                print(
                    reference,
                    seed,
                    {
                        name: np.round([found[query][-1] for query in truths], 3).tolist()
                        for name, found in scores.items()
                    },
                    flush=True,
                )
    kept = [] if with_peers else [row for row in published("accuracy")[2:] if "lakeloc" not in row]
    publish("accuracy", "\n".join([by_query("macro-F1", scores), *kept]))


if __name__ == "__main__":
    main(with_peers=sys.argv[1:] != ["own"])
