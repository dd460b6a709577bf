"""Makes the ready-made models from their jobs, and scores each on studies that it never saw. The scores go in its card.

Run benchmarks.cells.tissues, .fine_types and .blood_fine first, if the models that they score have changed.

python -m benchmarks.cells.ready_made [NAME ...]
"""

import shutil
import sys
from collections import defaultdict

import anndata
import numpy as np

from benchmarks.cells.atlases import add_subtypes, lake_with_public_data, train_job
from benchmarks.cells.judging import Judge
from benchmarks.cells.peers import peer_calls
from benchmarks.cells.studies import predict, study
from benchmarks.common import data_folder, markdown, published
from lakeloc.cells.family import READY_MADE
from lakeloc.pipelines.jobfile import read_job
from lakeloc.results.export import export_model

NAMES = (
    "human-atlas",
    "mouse-atlas",
    "human-blood-fine",
    "human-blood",
    "human-pancreas",
    "mouse-immune",
    "mouse-pancreas",
)
HUMAN_PANCREAS = ("pancreas_segerstolpe_2000genes", "pancreas_enge", "pancreas_xin_980genes")
ATLAS_METHOD = """Each study was labelled, with no `--tissue`, by an atlas trained without it and several others.
A call is usable if it is not flagged, lies in the true lineage, and names no type of another organ.
It is confidently wrong if it is not flagged, and is neither usable nor a true but coarser term.
These studies were in view while the model was designed, so expect less on others."""
SUBTYPES_METHOD = """The next figures are of both atlases, against the authors' own types.
A call is exact if it is the authors' term or under it, coarser if it is above it, and else wrong or flagged."""
BLOOD_FINE_METHOD = """Each study was left out in turn, and labelled by a model of the others.
A call that is coarser than the true label is a miss. The studies with a star were in view when a setting was chosen."""


def files_of(reference):
    return [anndata.read_h5ad(data_folder() / source.removeprefix("raw/")) for source in reference["sources"]]


def as_trained(adata, column, card):
    """With the model's names for the labels, and without the rows that it left out."""
    adata.obs["cell_type"] = [card.spellings.get(label, label) for label in adata.obs[column]]
    return adata[adata.obs["cell_type"].isin(card.labels)]


def table(title, columns, scores):
    rows = [[name, *(f"{value:.3f}" for value in (*each, np.mean(each)))] for name, each in scores.items()]
    return markdown([title, *columns, "mean"], rows)


def leaving_each_study_out(lake, job):
    scores = defaultdict(list)
    for held in job["references"]:
        others = [each for each in job["references"] if each is not held]
        model = train_job(lake, job | {"model": "trial", "references": others})
        train = [
            as_trained(file, each.get("label_column", "cell_type"), model.card)
            for each in others
            for file in files_of(each)
        ]
        found = defaultdict(list)
        for query in files_of(held):
            judge = Judge(model.card, query.obs["cell_type"])
            for name, calls in (
                {"**lakeloc**": predict(model, query)["best_guess"]} | peer_calls(train, query)
            ).items():
                found[name].append(judge.macro_f1(calls))
        for name, each in found.items():
            scores[name].append(np.mean(each))
        print(held["name"], {name: round(each[-1], 3) for name, each in scores.items()}, flush=True)
    method = "Each study was left out in turn, and labelled by a model of the others."
    method += "\nOnly the types that those have are scored."
    return f"{method}\n\n{table('macro-F1', [each['name'] for each in job['references']], scores)}"


def on_human_cells(model):
    """No second study of the mouse pancreas is at hand."""
    names = HUMAN_PANCREAS
    scores = {
        "**lakeloc**": [
            Judge(model.card, study(n).obs["cell_type"]).macro_f1(predict(model, study(n))["best_guess"]) for n in names
        ]
    }
    train = [as_trained(study("pancreas_baron_mouse").copy(), "cell_type", model.card)]
    for name in names:
        for peer, calls in peer_calls(train, study(name)).items():
            scores.setdefault(peer, []).append(Judge(model.card, study(name).obs["cell_type"]).macro_f1(calls))
    method = "It has not been tested on a second study of mice."
    method += "\nThese studies are human, and their genes were matched as orthologs."
    return f"{method}\n\n{table('macro-F1', [name.split('_')[1] for name in names], scores)}"


def scores_for_card(lake, job, model):
    """Returns the text for a card's scores. The larger models take theirs from their own benchmarks' tables."""
    name = job["model"]
    if name.endswith("-atlas"):
        lines = published("tissues")
        own_rows = [line for line in lines[2:] if f"`{name}`" in line]
        return "\n".join([ATLAS_METHOD, "", *lines[:2], *own_rows, "", SUBTYPES_METHOD, "", *published("fine-types")])
    if name == "human-blood-fine":
        return "\n".join([BLOOD_FINE_METHOD, "", *published("blood-fine")])
    if len(job["references"]) > 1:
        return leaving_each_study_out(lake, job)
    return on_human_cells(model)


def main(names):
    with lake_with_public_data() as lake:
        for name in names:
            job = read_job(f"train-{name}")
            model = train_job(lake, job)
            scores = scores_for_card(lake, job, model)
            print(f"{name}\n{scores}\n", flush=True)
            shutil.rmtree(READY_MADE / name, ignore_errors=True)
            export_model(model, str(READY_MADE / name), scores)
            if name.endswith("-atlas"):
                add_subtypes(READY_MADE / name)


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
