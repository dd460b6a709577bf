"""Pairs of studies on which no choice was made, beside the peers.

python -m benchmarks.cells.generalising
"""

import tempfile
from collections import defaultdict

import numpy as np

from benchmarks.cells.judging import Judge
from benchmarks.cells.peers import peer_calls
from benchmarks.cells.studies import SEEDS, predict, stored, study
from benchmarks.common import markdown, publish
from benchmarks.training import trained
from lakeloc.lake.opening import open_lake

BLIND = {
    "3k → Triana": ("pbmc_10x_3k", "blood_marrow_triana_462genes"),
    "3k → Zilionis": ("pbmc_10x_3k", "lung_zilionis_human"),
    "Kang → Triana": ("pbmc_10x_3chemistries_1767genes", "blood_marrow_triana_462genes"),
    "Kang → Zilionis": ("pbmc_10x_3chemistries_1767genes", "lung_zilionis_human"),
    "Triana → Kang": ("blood_marrow_triana_462genes", "pbmc_10x_3chemistries_1767genes"),
    "Segerstolpe → Baron": ("pancreas_segerstolpe_2000genes", "pancreas_baron_human"),
}


def main():
    scores = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        lake = open_lake(folder)
        for reference, query in BLIND.values():
            models = [trained(lake, stored(lake, reference), seed=seed, test_fraction=0)[0] for seed in SEEDS]
            judge, own = Judge(models[0].card, study(query).obs["cell_type"]), study(reference)
            found = [judge.macro_f1(predict(model, study(query))["best_guess"]) for model in models]
            scores["**lakeloc**"].append(np.mean(found))
            for name, calls in peer_calls(
                [own[own.obs["cell_type"].isin(models[0].card.labels)]], study(query)
            ).items():
                scores[name].append(judge.macro_f1(calls))
            print(reference, query, {name: round(each[-1], 3) for name, each in scores.items()}, flush=True)
    rows = [[name, *(f"{value:.3f}" for value in (*each, np.mean(each)))] for name, each in scores.items()]
    publish("blind", markdown(["macro-F1", *BLIND, "mean"], rows))


if __name__ == "__main__":
    main()
