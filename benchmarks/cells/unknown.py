"""When to doubt a label: calibration, and types that are left out, of another tissue, or added by fine-tuning."""

import tempfile
from collections import defaultdict

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cells.judging import Judge, true_terms
from benchmarks.cells.studies import SEEDS, by_query, calibration_error, pairs, predict, stored, study
from benchmarks.common import markdown, publish
from benchmarks.training import trained
from lakeloc.cells.taxonomy import ontology
from lakeloc.evaluation.splits import TEST
from lakeloc.lake.opening import open_lake

PANCREAS, BLOOD = "pancreas_baron_human", "pbmc_10x_3k"
LEFT_OUT = ("alpha", "beta", "delta", "gamma", "ductal", "acinar")
MYELOID = ("macrophage", "monocyte", "dendritic cell")


def other_studies(lake):
    found = defaultdict(lambda: defaultdict(list))
    for reference, truths in pairs().items():
        for seed in SEEDS:
            model, _ = trained(lake, stored(lake, reference), seed=seed, test_fraction=0)
            for query, truth in truths.items():
                known = np.isin(truth, study(reference).obs["cell_type"])
                frame = predict(model, study(query))[known]
                found["calibration error"][query].append(calibration_error(truth[known], frame))
                found["known cells flagged unknown"][query].append(frame["is_unknown"].mean())
                judge = Judge(model.card, truth[known])
                right, finest = judge.resolved(frame)
                found["resolved to the true type or an ancestor"][query].append(right)
                found["resolved to the true type itself"][query].append(finest)
                found["resolved to a wrong type"][query].append(frame["resolved_type"].notna().mean() - right)
    return by_query("", found)


def left_out_types(lake):
    adata, dataset, rows = study(PANCREAS), stored(lake, PANCREAS), []
    terms = true_terms(truth := adata.obs["cell_type"].to_numpy())
    for label in LEFT_OUT:
        model, splits = trained(lake, dataset, where=[f"cell_type!={label}"])
        frame, known, novel = predict(model, adata), splits == TEST, truth == label
        auroc = roc_auc_score(novel[known | novel], -frame["confidence"][known | novel])
        # The hardest case for memory: the new cells are of the new type alone.
        tuned, tuned_splits = trained(lake, dataset, where=[f"cell_type={label}"], **{"from": model.folder})
        before, after = (frame["best_guess"] == truth), predict(tuned, adata)["best_guess"] == truth
        flagged = frame["is_unknown"]
        rows.append(
            [
                auroc,
                (flagged | frame["resolved_type_id"].isin(ontology.ancestry(terms[label])))[novel].mean(),
                flagged[known].mean(),
                before[known].mean(),
                after[known].mean(),
                after[tuned_splits == TEST].mean(),
            ]
        )
        print(label, np.round(rows[-1], 3), flush=True)
    table = [
        [label, *(f"{value:.3f}" for value in row)]
        for label, row in zip([*LEFT_OUT, "mean"], [*rows, np.mean(rows, 0)], strict=True)
    ]
    header = [
        "left out",
        "AUROC",
        "caught",
        "held-out known cells flagged",
        "old types' accuracy",
        "after fine-tuning",
        "new type's recall",
    ]
    return markdown(header, table)


def foreign_tissues(lake):
    rows = []
    for reference, query in ((BLOOD, PANCREAS), (PANCREAS, BLOOD)):
        model, _ = trained(lake, stored(lake, reference), test_fraction=0)
        labels = study(query).obs["cell_type"]
        foreign = labels != "T cell"
        flagged = predict(model, study(query))["is_unknown"]
        shares = flagged.mean(), flagged[foreign].mean(), flagged[foreign & ~labels.isin(MYELOID)].mean()
        rows.append([reference, query, *(f"{share:.3f}" for share in shares)])
    return markdown(["model", "query", "all cells flagged", "T cells aside", "myeloid cells aside too"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        publish("foreign", foreign_tissues(open_lake(folder)))
        publish("trust", other_studies(open_lake(folder)))
        publish("left-out", left_out_types(open_lake(folder)))
