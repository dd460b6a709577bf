"""What fine-tuning on one type of a study costs the other types of that same study.

python -m benchmarks.cells.fine_tuning
"""

import tempfile

import numpy as np

import lakeloc
from benchmarks.cells.judging import true_terms
from benchmarks.cells.studies import predict, study
from benchmarks.common import markdown, publish
from lakeloc.cells.taxonomy import ontology
from lakeloc.lake.models.stored import StoredModel, ready_made
from lakeloc.lake.opening import open_lake

CASES = (
    ("Zheng", "pbmc_10x_3k", "pbmc_zheng_sorted", "cell_type_original"),
    ("Zheng", "human-blood", "pbmc_zheng_sorted", "cell_type_original"),
    ("Kang", "pbmc_10x_3k", "pbmc_kang_1267genes", "cell_type_original"),
    ("Segerstolpe", "pancreas_baron_human", "pancreas_segerstolpe_2000genes", "cell_type"),
)
"""A title, the reference or the ready-made model, the study that is fine-tuned on and scored, and their labels."""
FEWEST_CELLS = 20


def true_types(card, labels):
    """Returns each cell's finest true type among the model's, or None."""
    name_of_term = {term: name for name, term in card.label_ids.items()}
    type_of_label = {}
    for label, term in true_terms(labels).items():
        names = [name_of_term[broader] for broader in ontology.lineage(term) if broader in name_of_term]
        type_of_label[label] = next(iter(names), None)
    return np.array([type_of_label.get(label) for label in labels], object)


def recalls(model, adata):
    truths = adata.obs["truth"].to_numpy()
    calls = predict(model, adata)["best_guess"].to_numpy()
    names = [name for name in model.card.labels if (truths == name).sum() >= FEWEST_CELLS]
    return {name: (calls[truths == name] == name).mean() for name in names}


def fine_tuned(lake, old, adata, name):
    """Fine-tunes on cells of which only those of one type have a label."""
    cells = adata.copy()
    cells.obs = adata.obs[[]].assign(cell_type=np.where(adata.obs["truth"] == name, name, None))
    lakeloc.train(cells, model="new", lake=lake.root, from_model=old, test_fraction=0)
    return StoredModel.open(lake, "new")


def outcome(name, before, after):
    """Returns the table's cells on the taught type's recall, and on the largest loss of another type."""
    losses = {other: 100 * (before[other] - after[other]) for other in before if other != name}
    worst = max(losses, key=losses.get)
    loss = f"{losses[worst]:.1f} of {worst}" if losses[worst] > 0 else "0.0"
    return [f"{before[name]:.2f} → {after[name]:.2f}", loss]


def trials(lake, reference, query, column):
    old_name = reference if reference in ready_made() else "old"
    if old_name == "old":
        lakeloc.train(study(reference), model="old", lake=lake.root, label_column=column, test_fraction=0)
    old = StoredModel.open(lake, old_name)
    adata = study(query).copy()
    adata.obs["truth"] = true_types(old.card, adata.obs.get(column, adata.obs["cell_type"]))
    is_given = np.random.default_rng(0).random(adata.n_obs) < 0.5
    given = adata[is_given]
    scored = adata[~is_given].copy()

    before = recalls(old, scored)
    for name in before:
        in_the_study = recalls(fine_tuned(lake, old_name, given, name), scored)
        alone = recalls(fine_tuned(lake, old_name, given[given.obs["truth"] == name], name), scored)
        yield [name, *outcome(name, before, in_the_study), *outcome(name, before, alone)]


def main():
    rows = []
    for title, reference, query, column in CASES:
        with tempfile.TemporaryDirectory() as folder:
            for row in trials(open_lake(folder), reference, query, column):
                rows.append([f"{title}, `{reference}`", *row])
                print(*rows[-1], sep=" | ", flush=True)
    header = ["study, model", "taught type", "its recall", "largest loss", "alone: its recall", "alone: largest loss"]
    publish("fine-tuning", markdown(header, rows))


if __name__ == "__main__":
    main()
