"""What fine-tuning on one type alone costs the other types, in a study that neither training saw.

python -m benchmarks.fine_tuning
"""

import tempfile

import lakeloc
from benchmarks.cells import predict, study
from benchmarks.common import markdown, publish
from benchmarks.judging import Judge
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake

CASES = {
    "blood": ("pbmc_10x_3k", "cell_type_original", "pbmc_zheng_sorted", "pbmc_10x_3chemistries_1767genes"),
    "pancreas": ("pancreas_baron_human", "cell_type", "pancreas_enge", "pancreas_segerstolpe_2000genes"),
}
"""The reference and its labels, the study whose cells are added, and the study that is scored."""
MOST_CELLS, FEWEST_CELLS_SCORED = 360, 20


def recalls(model, query):
    truth, calls = Judge(model.card, query.obs["cell_type"]).pairs(predict(model, query)["cell_type"])
    return {
        str(name): (calls[truth == name] == name).mean()
        for name in set(truth)
        if (truth == name).sum() >= FEWEST_CELLS_SCORED
    }


def cells_of_each_type(card, reference, column, other):
    """From the other study, where its labels say which they are; from the reference for the other types."""
    labels = study(other).obs[column]
    known = Judge(card, labels).same.label_ids
    for name in card.labels:
        theirs = labels.map(known).to_numpy() == card.label_ids.get(name, "none")
        cells = study(other)[theirs] if theirs.any() else study(reference)[study(reference).obs[column] == name]
        cells = cells[:MOST_CELLS].copy()
        cells.obs = cells.obs[[]].assign(cell_type=name)
        yield name, "another study" if theirs.any() else "the reference", cells


def trials(lake, reference, column, other, query, **settings):
    lakeloc.train(study(reference), model="old", lake=lake.root, label_column=column, test_fraction=0)
    old = StoredModel.open(lake, "old")
    before, same = recalls(old, study(query)), Judge(old.card, study(query).obs["cell_type"]).same
    for name, origin, cells in cells_of_each_type(old.card, reference, column, other):
        lakeloc.train(cells, model="new", lake=lake.root, from_model="old", test_fraction=0, settings=settings)
        after = recalls(StoredModel.open(lake, "new"), study(query))
        own = {same.pair(label, name)[1] for label in same.scored_as} & set(before)
        losses = {each: 100 * (before[each] - after[each]) for each in before if each not in own}
        worst = max(losses, key=losses.get)
        learned = [
            (predict(model, cells)["cell_type"] == name).mean() for model in (old, StoredModel.open(lake, "new"))
        ]
        yield [
            name,
            f"{cells.n_obs} of {origin}",
            "{:.2f} → {:.2f}".format(*learned),
            f"{max(0, losses[worst]):.1f}",
            worst if losses[worst] > 0 else "",
        ]


def main():
    rows = []
    for tissue, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            for row in trials(Lake.at(folder), *case):
                rows.append([tissue, *row])
                print(*rows[-1], sep=" | ", flush=True)
    publish(
        "fine-tuning",
        markdown(["", "fine-tuned on", "cells", "their recall", "largest loss of recall, in points", "of"], rows),
    )


if __name__ == "__main__":
    main()
