"""Does the transformer help a whole-body model? Studies of blood, pancreas and lung are left out whole.

None of them is in tissues/, so the choice between the two takes nothing from that benchmark.

python -m benchmarks.cells.atlas_transformer [human|mouse]
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.cells.atlases import called_terms, lake_with_public_data, percentages, train_without, usable_and_wrong
from benchmarks.cells.judging import Judge, true_terms
from benchmarks.cells.studies import predict, study
from benchmarks.common import markdown, publish
from lakeloc.cells.taxonomy import ontology

TRANSFORMER = {"depth": 2, "patch_size": 64}  # 128 patches, as the transformer preset has
LEFT_OUT = {
    "human": [
        *("pbmc-3k-cells", "zheng-cells", "ding-cells", "kang-cells", "zilionis"),
        *("baron", "segerstolpe-cells", "enge-cells", "xin-cells"),
    ],
    "mouse": ["baron", "tabula-muris", "zilionis"],
}
BLOOD = (
    "pbmc_10x_3k",
    "pbmc_zheng_sorted",
    "pbmc_ding_dropseq_2000genes",
    "pbmc_ding_indrops_2000genes",
    "pbmc_10x_3chemistries_1767genes",
)
PANCREAS = ("pancreas_baron_human", "pancreas_segerstolpe_2000genes", "pancreas_enge", "pancreas_xin_980genes")
QUERIES = {
    "human": {"blood": BLOOD, "pancreas": PANCREAS, "lung": ("lung_zilionis_human",)},
    "mouse": {"pancreas": ("pancreas_baron_mouse",), "lung": ("immune_tabula_muris_10x", "immune_zilionis_mouse_lung")},
}
TITLES = {("mouse", "lung"): "immune cells"}
LINEAGES = (
    "lymphocyte",
    "myeloid cell",
    "hematopoietic precursor cell",
    "endocrine cell",
    "epithelial cell of exocrine pancreas",
    "endothelial cell",
    "connective tissue cell",
    "glial cell",
)


def narrow_lineage(term):
    """Returns the lineage of a term, or None. Dendritic cells count as myeloid, which the ontology leaves open."""
    names = set(map(ontology.name_of, ontology.ancestry(term))) if isinstance(term, str) else set()
    if "dendritic cell" in names:
        names.add("myeloid cell")
    return min(names.intersection(LINEAGES), default=None)


def scores_on(model, file, tissue):
    """Returns the share of best guesses in the right lineage, macro-F1, and the usable and wrong shares."""
    adata = study(file)
    labels = adata.obs["cell_type"]
    frame = predict(model, adata)
    terms = true_terms(labels)
    truths = [narrow_lineage(terms.get(label)) for label in labels]
    guesses = map(narrow_lineage, frame["best_guess_id"])
    right_lineage = np.mean([truth == guess for truth, guess in zip(truths, guesses, strict=True) if truth])
    macro_f1 = Judge(model.card, labels).macro_f1(frame["best_guess"])
    return [right_lineage, macro_f1, *usable_and_wrong(labels, called_terms(frame), tissue)]


def rows_of(species):
    with lake_with_public_data() as lake:
        both_paths = train_without(lake, f"{species}-atlas", LEFT_OUT[species], **TRANSFORMER)
        never_unsure = replace(both_paths.card.settings, sure_above=0)
        linear_path = replace(both_paths, card=both_paths.card.model_copy(update={"settings": never_unsure}))
        for tissue, files in QUERIES[species].items():
            for name, model in (("linear path", linear_path), ("with the transformer", both_paths)):
                lineage, macro_f1, *verdicts = np.mean([scores_on(model, file, tissue) for file in files], axis=0)
                title = f"{species} {TITLES.get((species, tissue), tissue)} ({len(files)})"
                row = [title, name, f"{lineage:.3f}", f"{macro_f1:.3f}", percentages(verdicts)]
                print(*row, sep=" | ", flush=True)
                yield row


def main(all_species):
    rows = [row for species in all_species for row in rows_of(species)]
    header = ["left out (files)", "model", "right lineage", "macro-F1", "% usable / % confidently wrong"]
    publish("atlas-transformer", markdown(header, rows))


if __name__ == "__main__":
    main(sys.argv[1:] or list(LEFT_OUT))
