"""Makes the ready-made model ihc-compartments, and scores it on proteins that it was not trained on.

python -m benchmarks.images.compartments [FOLDER]

FOLDER keeps the trained models for the next run.
"""

import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cells.atlases import train_job
from benchmarks.common import data_folder, markdown, on_each_core, publish
from benchmarks.images.other_labs import images_of_other_labs
from lakeloc import families  # noqa: F401  # registers the formats
from lakeloc.images.annotating.calls import call_columns
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.family import COMPARTMENTS_MODEL, READY_MADE
from lakeloc.images.ingest.fetching import fetch
from lakeloc.images.model.settings import CYTOPLASMIC, CYTOPLASMIC_OR_MEMBRANOUS, MEMBRANOUS, NUCLEAR, ImageSettings
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.opening import open_lake
from lakeloc.pipelines.jobfile import read_job
from lakeloc.results.export import export_model

SEEDS = (0, 1, 2)
TRAINED_ON = ("MS4A1", "HBsAg (viral)", "CALB2")
METHOD = """It was tested on only {n_proteins} proteins, in {n_images} images from other laboratories.
Most of those proteins come from one slide, and their expected compartments are model-labelled.
No protein was scored by a model that had trained on it. An answer is exact if it names just the expected compartments.
Where the model cannot tell the cytoplasm from the membrane, it gives the coarser answer "Cytoplasmic or membranous".
These images and their scores were in view while the model was designed, so expect less on yours.
Each figure is a mean over the proteins. Training seeds: {n_seeds}."""


def trained(folder, seed, with_crops):
    """Returns the job's model, or without the crops one that has seen only the atlas's five proteins."""
    job = read_job(f"train-{COMPARTMENTS_MODEL}") | {"seed": seed}
    if not with_crops:
        job |= {"references": job["references"][:1], "where": []}
    lake = open_lake(folder / f"{seed}-{with_crops}")
    if not Path(lake.root).exists():
        Path(lake.root).mkdir(parents=True)
        Path(lake.root, "raw").symlink_to(data_folder())
        return train_job(lake, job)
    return StoredModel.open(lake, COMPARTMENTS_MODEL)


def calls_of_left_out(folder, seed, with_crops):
    predictor = ImagePredictor(trained(folder, seed, with_crops), None, None, "cpu")
    images = images_of_other_labs()
    images = images[images["protein"].isin(TRAINED_ON) != with_crops]
    records = [fetch(image.path, image.mpp) for image in images.itertuples()]
    calls = pd.concat([predictor.calls([record], with_nuclei=False).to_pandas() for record in records])
    return images.assign(
        seed=seed, **{name: calls[name].to_numpy() for name in ("locations", "scores", "unknown_reason")}
    )


def verdict(locations, expected):
    if not len(locations):
        return "none"
    if set(locations) == expected:
        return "exact"
    coarser = {CYTOPLASMIC_OR_MEMBRANOUS if name in (CYTOPLASMIC, MEMBRANOUS) else name for name in expected}
    return "coarser" if set(locations) == coarser else "wrong"


def best_guess(scores):
    """The call that the scores would give if the model never answered more coarsely."""
    if not len(scores):
        return set()
    labels, values = zip(*scores, strict=True)
    return set(call_columns(np.array(values), labels, ImageSettings(multi_label=True, clear_lead=1))["locations"])


def table_of(calls):
    verdicts = pd.Series(map(verdict, calls["locations"], calls["compartments"]))
    shares = pd.DataFrame({name: verdicts == name for name in ("exact", "coarser", "none", "wrong")})
    shares["exact if made to choose"] = calls["scores"].map(best_guess) == calls["compartments"]
    by_protein = shares.groupby(calls["protein"]).mean()
    expected = calls.groupby("protein")["compartments"].first()

    def row(title, proteins):
        return [title, *(f"{share:.2f}" for share in by_protein.loc[proteins].mean())]

    rows = [row(f"**All {len(expected)} proteins**", expected.index)]
    for compartment in (NUCLEAR, CYTOPLASMIC, MEMBRANOUS):
        proteins = [protein for protein, each in expected.items() if compartment in each]
        rows.append(row(f"{compartment}: {', '.join(proteins)}", proteins))
    print(by_protein.round(2))
    return markdown(["", *by_protein.columns], rows)


def main(folder):
    results = on_each_core(calls_of_left_out, list(product([folder], SEEDS, (True, False))))
    calls = pd.concat(results, ignore_index=True)
    table = table_of(calls)
    publish("compartments", table)

    method = METHOD.format(n_proteins=calls["protein"].nunique(), n_images=calls["path"].nunique(), n_seeds=len(SEEDS))
    shutil.rmtree(READY_MADE / COMPARTMENTS_MODEL, ignore_errors=True)
    export_model(trained(folder, SEEDS[0], True), str(READY_MADE / COMPARTMENTS_MODEL), f"{method}\n\n{table}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
