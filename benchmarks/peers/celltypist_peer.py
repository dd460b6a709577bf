"""CellTypist, in its own environment. Files hold log1p of counts per 10,000, except COUNTS.

train REFERENCE.h5ad MODEL.pkl default|selection SEED
predict MODEL.pkl QUERY.h5ad LABELS.txt
stream MODEL.pkl COUNTS.h5ad LABELS.txt CELLS_PER_CHUNK [N_CELLS]
quality COUNTS.h5ad CELLS_OF_A_SAMPLE N_SAMPLES    # scanpy's metrics and Scrublet, for each sample
sgd COUNTS.h5ad TRAINING_LABELS.csv MODEL.pkl
label MODEL.pkl QUERY.h5ad LABELLED.h5ad
compare FOLDER 0|1    # from its reference.h5ad and query.h5ad to a file of labels for each peer; 1 is for
                      # profiles, and takes SingleR in place of CellTypist's default
singler FOLDER        # the same, for SingleR alone
"""

import sys
import time

import anndata
import celltypist
import h5py
import numpy as np
import pandas as pd
import scanpy

CELLS_PER_CHUNK = 10_000


def train(reference, model, variant, seed):
    adata = anndata.read_h5ad(reference)
    np.random.seed(int(seed))
    options = {"feature_selection": variant == "selection", "random_state": int(seed), "n_jobs": -1}
    options["top_genes"] = min(300, (adata.X.sum(0) > 0).sum() - 1)  # its default, unless a panel has fewer
    celltypist.train(adata, "cell_type", check_expression=False, **options).write(model)


def predict(model, query, labels):
    adata = anndata.read_h5ad(query)
    _write_labels(
        model,
        (adata[start : start + CELLS_PER_CHUNK].copy() for start in range(0, len(adata), CELLS_PER_CHUNK)),
        labels,
    )


def _write_labels(model, chunks, labels):
    loaded = celltypist.models.Model.load(model)
    started = time.perf_counter()
    with open(labels, "w") as file:
        for chunk in chunks:
            if not loaded.scaler.with_mean:  # with such a model it fails on a sparse matrix
                chunk.X = chunk.X.toarray()
            file.writelines(
                f"{label}\n" for label in celltypist.annotate(chunk, loaded).predicted_labels["predicted_labels"]
            )
    print(time.perf_counter() - started)


def _normalised(matrix, var):
    adata = anndata.AnnData(matrix, var=var)
    scanpy.pp.normalize_total(adata, target_sum=1e4)
    scanpy.pp.log1p(adata)
    return adata


def stream(model, counts, labels, cells_per_chunk, n_cells=None):
    """Labels a file of counts that is too large for memory, or its first cells."""
    with h5py.File(counts) as file:
        matrix = anndata.io.sparse_dataset(file["X"])
        var = anndata.io.read_elem(file["var"])
        size = int(cells_per_chunk)
        starts = range(0, int(n_cells or matrix.shape[0]), size)
        _write_labels(model, (_normalised(matrix[start : start + size], var) for start in starts), labels)


def quality(counts, cells_of_a_sample, n_samples):
    """Prints the seconds that the last of a file's first samples took. The first pays for imports."""
    size = int(cells_of_a_sample)
    with h5py.File(counts) as file:
        matrix = anndata.io.sparse_dataset(file["X"])
        for start in range(0, size * int(n_samples), size):
            adata = anndata.AnnData(matrix[start : start + size], var=anndata.io.read_elem(file["var"]))
            started = time.perf_counter()
            adata.var["mt"] = adata.var_names.str.startswith("MT-")
            scanpy.pp.calculate_qc_metrics(adata, qc_vars=["mt"], percent_top=None, inplace=True)
            scanpy.pp.scrublet(adata, use_approx_neighbors=False)  # the approximate search fails in scanpy 1.11
    print(time.perf_counter() - started)


def sgd(counts, training_labels, model):
    """Trains on the rows that the table lists."""
    labels = pd.read_csv(training_labels)
    whole = anndata.read_h5ad(counts)
    adata = _normalised(whole.X[labels["row"].to_numpy()], whole.var)
    del whole
    options = {"use_SGD": True, "mini_batch": True, "with_mean": False, "n_jobs": -1, "random_state": 0}
    celltypist.train(adata, labels["label"].to_numpy(), check_expression=False, **options).write(model)


def label(model, query, labelled):
    celltypist.annotate(query, model).to_adata().write_h5ad(labelled)


def compare(folder, with_singler):
    variants = {"selection": "CellTypist, feature selection"} | ({} if int(with_singler) else {"default": "CellTypist"})
    for variant, name in variants.items():
        train(f"{folder}/reference.h5ad", f"{folder}/model.pkl", variant, 0)
        predict(f"{folder}/model.pkl", f"{folder}/query.h5ad", f"{folder}/{name}.txt")
    if int(with_singler):
        run_singler(folder)


def run_singler(folder):
    import singler

    reference = anndata.read_h5ad(f"{folder}/reference.h5ad")
    query = anndata.read_h5ad(f"{folder}/query.h5ad")
    genes = list(query.var_names)
    labels = list(reference.obs["cell_type"])
    found = singler.annotate_single(
        query.X.T.toarray(), reference.X.T.toarray(), labels, test_features=genes, ref_features=genes
    )
    with open(f"{folder}/SingleR.txt", "w") as file:
        file.writelines(f"{label}\n" for label in found.column("best"))


if __name__ == "__main__":
    commands = {"train": train, "predict": predict, "label": label, "compare": compare, "singler": run_singler}
    commands |= {"stream": stream, "quality": quality, "sgd": sgd}
    commands[sys.argv[1]](*sys.argv[2:])
