"""Empty droplets and doublets: simulated among real cells, and real ones.

python -m benchmarks.cells.quality
"""

import subprocess
import tempfile
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

import lakeloc
from benchmarks.cells.droplets import empty_droplets, with_droplets
from benchmarks.common import data_folder, markdown, publish, scrublet_command

TISSUES = {
    "pancreas": "cells/pancreas_baron_human",
    "blood": "cells/pbmc_zheng_sorted",
    "mouse gut": "cells/mca_stomach_intestine",
}
FILTERED = ("cells", "tissues", "fine-types")
SEEDS = range(3)
NULL_RUNS = 30


def read(name):
    return anndata.read_h5ad(data_folder() / f"{name}.h5ad")


def judged(data, lake, **keys):
    return lakeloc.annotate(data, model="human-atlas", allow_other_species=True, lake=lake, **keys)


def scrublet(counts):
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(f"{folder}/counts.npz", sparse.csr_matrix(counts))
        command = scrublet_command(f"{folder}/counts.npz", f"{folder}/result.npz")
        subprocess.run(command, check=True, capture_output=True)
        return dict(np.load(f"{folder}/result.npz"))


def shares_marked(mixed, lake):
    """Returns the shares that lakeloc marks of the empties, doublets and cells; and Scrublet of the last two."""
    truth = mixed.obs["truth"].to_numpy()
    quality = judged(mixed, lake)["quality"].to_numpy()
    ours = [np.mean(quality[truth == kind] == kind) for kind in ("empty", "doublet")]
    ours.append(np.mean(quality[truth == "ok"] != "ok"))

    has_cell = truth != "empty"
    calls = scrublet(mixed.X[has_cell])["calls"]
    return [*ours, *(calls[truth[has_cell] == kind].mean() for kind in ("doublet", "ok"))]


def simulated(lake):
    rows = []
    for tissue, name in TISSUES.items():
        adata = read(name)
        shares = np.mean([shares_marked(with_droplets(adata, seed), lake) for seed in SEEDS], axis=0)
        rows.append([tissue, *(f"{100 * share:.1f}" for share in shares)])
    header = ["% marked", "empty droplets", "doublets", "real cells", "Scrublet: doublets", "Scrublet: real cells"]
    publish("quality-simulated", markdown(header, rows))


def filtered_studies(lake):
    """Counts the cells that are marked in each study whose authors have filtered it, where any is."""
    rows = []
    for path in sorted(path for folder in FILTERED for path in (data_folder() / folder).glob("*.h5ad")):
        adata = anndata.read_h5ad(path)
        if (sparse.csr_matrix(adata.X).data % 1).any() or "is_doublet" in adata.obs:
            continue
        is_marked = judged(adata, lake)["quality"] != "ok"
        of_types = is_marked.groupby(adata.obs["cell_type"], observed=True).agg(["mean", "size"])
        worst = of_types.loc[of_types["size"] >= 10, "mean"].max()
        if is_marked.any():
            rows.append([f"`{path.stem}`", f"{100 * is_marked.mean():.1f}", f"{100 * worst:.0f}"])
    publish("quality-filtered", markdown(["% marked", "all cells", "worst type of ten or more"], rows))


def real_doublets(lake):
    adata = read("tissues/doublets_hashing_cell_lines")
    is_doublet = adata.obs["is_doublet"].to_numpy(bool)
    ours = judged(anndata.AnnData(adata.X, adata.obs[[]], adata.var), lake)
    results = {
        "**lakeloc**": {"scores": ours["doublet_score"].fillna(0), "calls": (ours["quality"] == "doublet").to_numpy()},
        "Scrublet": scrublet(adata.X),
    }
    rows = []
    for tool, result in results.items():
        ranking = [score(is_doublet, result["scores"]) for score in (roc_auc_score, average_precision_score)]
        marked = [100 * result["calls"][cells].mean() for cells in (is_doublet, ~is_doublet)]
        rows.append([tool, *(f"{value:.3f}" for value in ranking), *(f"{value:.1f}" for value in marked)])
    header = ["", "AUROC", "average precision", "% of doublets marked", "% of single cells marked"]
    publish("quality-hashing", markdown(header, rows))


def real_empties(lake):
    judged(data_folder() / "cell-formats/hcl/FetalThymus2_dge.txt.gz", lake)
    cells = lakeloc.query(
        "SELECT quality, obs_numbers['total_counts'] >= 500 AS is_cell FROM cell_predictions "
        "WHERE dataset LIKE 'fetalthymus2%'",
        lake=lake,
    )
    rows = []
    for quality in ("ok", "doublet", "low quality", "empty"):
        is_cell = cells.loc[cells["quality"] == quality, "is_cell"]
        rows.append([quality, f"{is_cell.sum():,}", f"{(~is_cell).sum():,}"])
    agreement = np.mean((cells["quality"] == "ok") == cells["is_cell"])
    table = markdown(["lakeloc", "500 counts or more", "fewer"], rows)
    publish("quality-thymus", f"{table}\n\nThe two agree on whether a barcode is a good cell for {agreement:.1%}.")


def null_study(blood, rng, sizes, share_empty):
    """Deals the cells out to eight samples. The last four are the cases, and get that share of empty droplets."""
    counts = sparse.csr_matrix(blood.X)
    samples = {}
    for number, rows in enumerate(np.split(rng.permutation(blood.n_obs), np.cumsum(sizes))[:-1]):
        is_case = number >= 4
        blocks = [counts[rows]]
        if is_case and share_empty:
            blocks.append(empty_droplets(counts[rows], round(len(rows) * share_empty / (1 - share_empty)), rng))
        sample = anndata.AnnData(sparse.vstack(blocks, "csr"), var=blood.var[[]])
        sample.obs["condition"] = "case" if is_case else "control"
        samples[f"s{number}"] = sample
    return anndata.concat(samples, label="sample", index_unique="-")


def false_findings(lake):
    blood = read(TISSUES["blood"])
    designs = {
        "30% empty droplets in one condition": ([460] * 8, 0.3),
        "one condition a quarter the size": ([740] * 4 + [185] * 4, 0),
    }
    rows = []
    for title, design in designs.items():
        p_values = []
        for seed in range(NULL_RUNS):
            study = null_study(blood, np.random.default_rng(seed), *design)
            tests = lakeloc.compare(study, model="human-blood", by="condition", sample="sample", lake=lake)
            p_values += list(tests["p_value"].dropna())
        rows.append([title, len(p_values), f"{100 * np.mean(np.array(p_values) < 0.05):.1f}"])
    method = f"Blood cells are dealt at random to four controls and four cases, {NULL_RUNS} times, and compared."
    table = markdown(["no true change, and", "tests", "% under 0.05"], rows)
    publish("quality-null", f"{method}\n\n{table}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for measure in (simulated, filtered_studies, real_doublets, real_empties, false_findings):
            measure(Path(folder))


if __name__ == "__main__":
    main()
