"""`human-blood-fine` beside CellTypist, both trained on its sources less one study that has fine labels.

python -m benchmarks.cells.blood_fine
"""

from collections import defaultdict

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.cells.atlases import lake_with_public_data, study_of, train_without
from benchmarks.cells.peers import peer_calls
from benchmarks.cells.studies import linear_values, macro_f1, predict
from benchmarks.common import data_folder, markdown, publish
from lakeloc.cells.training.atlas.reading import linear_profiles
from lakeloc.cells.training.drawing import USUAL_DEPTH, draw_cells
from lakeloc.pipelines.jobfile import read_job

NAME = "human-blood-fine"
BLIND = {"ding-cells": "Ding", "monaco": "Monaco, drawn cells"}
IN_VIEW = {"zheng-cells": "Zheng*", "pbmc-3k-cells": "3k PBMCs*", "triana-cells": "Triana*"}  # of subtype_above
LEFT_OUT = BLIND | IN_VIEW
CELLS_OF_A_PROFILE = 20
MOST_CELLS_OF_A_TYPE = 150


def labelled_files(reference, card):
    """Yields a reference's files with the model's names for their labels, without the rows that it has no name for."""
    sources = reference["sources"]
    for source in [sources] if isinstance(sources, str) else sources:
        adata = anndata.read_h5ad(data_folder() / source.removeprefix("raw/"))
        if "where" in reference:
            column, _, values = reference["where"].partition("=")
            adata = adata[adata.obs[column].isin(values.split(","))].copy()
        labels = adata.obs[reference.get("label_column", "cell_type")]
        adata.obs["cell_type"] = [card.spellings.get(label, label) for label in labels]
        yield adata[adata.obs["cell_type"].isin(card.labels)].copy()


def cells_for_peers(reference, card):
    """Yields a reference's cells. The peers cannot learn from a mean profile, so cells are drawn from each one."""
    rng = np.random.default_rng(0)
    for adata in labelled_files(reference, card):
        if reference.get("profiles"):
            profiles = linear_profiles(linear_values(adata)).toarray()
            drawn = [draw_cells(USUAL_DEPTH * row / row.sum(), CELLS_OF_A_PROFILE, rng) for row in profiles]
            labels = np.repeat(adata.obs["cell_type"].to_numpy(), CELLS_OF_A_PROFILE)
            obs = pd.DataFrame({"cell_type": labels}, index=np.arange(len(labels)).astype(str))
            yield anndata.AnnData(sparse.vstack(drawn, "csr"), obs, adata.var)
        else:
            shuffled = adata.obs.sample(frac=1, random_state=0)
            yield adata[shuffled.groupby("cell_type").head(MOST_CELLS_OF_A_TYPE).index].copy()


def strict_macro_f1(tree, truths, calls):
    """A call that is finer than the true label counts as that label. One that is coarser is a miss."""
    position = {name: number for number, name in enumerate(tree.types)}
    scored_calls = []
    for truth, call in zip(truths, calls, strict=True):
        is_under_truth = call in position and tree.covers[position[truth], position[call]]
        scored_calls.append(truth if is_under_truth else call)
    return macro_f1(truths, scored_calls)


def scores_without(lake, left_out, references, full_card):
    """Returns each tool's macro-F1 on a study that is left out, as a mean over its files."""
    model = train_without(lake, NAME, [left_out])
    (held,) = [reference for reference in references if study_of(reference) == left_out]
    others = [reference for reference in references if reference is not held]
    training = [adata for reference in others for adata in cells_for_peers(reference, model.card)]
    queries = cells_for_peers(held, full_card) if held.get("profiles") else labelled_files(held, full_card)

    scores = defaultdict(list)
    for query in queries:
        query = query[query.obs["cell_type"].isin(model.card.labels)].copy()
        calls = {"**lakeloc**": predict(model, query)["best_guess"]} | peer_calls(training, query)
        for tool, called in calls.items():
            scores[tool].append(strict_macro_f1(model.card.tree, query.obs["cell_type"], called))
    return {tool: np.mean(values) for tool, values in scores.items()}


def main():
    references = read_job(f"train-{NAME}")["references"]
    scores = defaultdict(list)
    with lake_with_public_data() as lake:
        full_card = train_without(lake, NAME, []).card
        for left_out in LEFT_OUT:
            for tool, score in scores_without(lake, left_out, references, full_card).items():
                scores[tool].append(score)
            print(left_out, {tool: round(values[-1], 3) for tool, values in scores.items()}, flush=True)
    rows = [[tool, *(f"{value:.3f}" for value in (*values, np.mean(values)))] for tool, values in scores.items()]
    publish("blood-fine", markdown(["macro-F1", *LEFT_OUT.values(), "mean"], rows))


if __name__ == "__main__":
    main()
