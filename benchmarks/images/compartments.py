"""Makes the ready-made model ihc-compartments, and scores each laboratory's images with a model fitted without it.

python -m benchmarks.images.compartments [FOLDER]    # an empty one, to keep the models
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
from safetensors.torch import save_file

import lakeloc
from benchmarks.common import data_folder, markdown, publish
from benchmarks.images.other_labs import images_with_compartments
from lakeloc import families  # noqa: F401  # registers the formats
from lakeloc.devices import on_device, train_step
from lakeloc.images.family import COMPARTMENTS_MODEL, READY_MADE
from lakeloc.images.model.network import DeePSLoc
from lakeloc.images.model.objective import StainObjective
from lakeloc.images.model.settings import CYTOPLASMIC, MEMBRANOUS, NUCLEAR
from lakeloc.images.training.stain_stage import StainStage, Tiles
from lakeloc.images.training.task import ImageTask
from lakeloc.lake.models.stored import CARD, WEIGHTS, StoredModel
from lakeloc.lake.opening import open_lake
from lakeloc.pipelines.jobfile import read_job
from lakeloc.results.export import export_model

METHOD = """It was tested on only {n_proteins} proteins, in {n_images} images from {n_labs} laboratories.
Each image was scored by a model that had seen none of its laboratory's. Ki-67 and HER2 come from several laboratories.
Most proteins come from one slide, and their expected compartments are model-labelled.
An answer is exact if it names just the expected compartments. Each figure is a mean over the proteins.
These images and their scores were in view while the model was designed, so expect less on yours."""


def trained(folder):
    """Returns the job's model, and the stage that fitted it."""
    (folder / "lake").mkdir(parents=True)
    (folder / "lake/raw").symlink_to(data_folder())
    job = read_job(f"train-{COMPARTMENTS_MODEL}") | {"engine": "local", "device": "cpu"}
    with (
        patch.object(ImageTask, "finish", autospec=True, side_effect=ImageTask.finish) as finish,
        patch("lakeloc.pipelines.train.annotate"),
    ):
        lakeloc.run(job, lake=folder / "lake")
    return StoredModel.open(open_lake(folder / "lake"), COMPARTMENTS_MODEL), finish.call_args.args[1]


def fitted_without(laboratory, model, stage, folder):
    """Fits the model anew on the job's tiles, less the real and virtual ones of a laboratory. Returns its folder."""
    network = DeePSLoc(len(model.card.labels), model.card.settings, stage.objective.branch.sets.numpy())
    again = StainStage(StainObjective(network.s), stage.images, is_fresh=True)
    is_kept = (stage.tiles.origins["study"] != laboratory).to_numpy()
    again.tiles = Tiles(*(each[is_kept] for each in stage.tiles))
    optimiser = again.optimiser()
    for step, batch in zip(range(again.steps), on_device(again.batches(0), torch.device("cpu")), strict=False):
        optimiser.param_groups[0]["lr"] = again.learning_rate(step)
        train_step(again.objective, optimiser, batch)

    (folder := folder / f"without-{laboratory}").mkdir()
    save_file(network.state_dict(), folder / WEIGHTS)
    card = model.card.model_copy(update={"checksums": {}, "weights_sha256": None, "tables": []})
    (folder / CARD).write_bytes(card.encoded())
    return folder


def with_calls(images, model_folder):
    manifest = model_folder.with_suffix(".csv")
    images[["path", "mpp"]].to_csv(manifest, index=False)
    calls = lakeloc.load_model(model_folder).predict(manifest, progress=False)
    return images.assign(locations=calls["locations"].to_numpy())


def table_of(calls):
    called = calls["locations"].map(set)
    pairs = list(zip(calls["locations"], calls["compartments"], strict=True))
    shares = pd.DataFrame({
        "exact": called == calls["compartments"],
        "best is right": [len(found) > 0 and found[0] in expected for found, expected in pairs],
        "no answer": called == set(),
    })  # fmt: skip
    kinds = calls["compartments"].map(lambda expected: min(expected) if len(expected) == 1 else "Two compartments")
    print(shares.groupby([kinds, calls["protein"], calls["laboratory"]]).mean().round(2).to_string())

    def row(title, is_chosen):
        by_protein = shares[is_chosen].groupby(calls["protein"]).mean()
        return [title, str(len(by_protein)), *(f"{share:.2f}" for share in by_protein.mean())]

    rows = [row(kind, kinds == kind) for kind in (NUCLEAR, CYTOPLASMIC, MEMBRANOUS, "Two compartments")]
    return markdown(["", "proteins", *shares], [row("**All**", kinds.notna()), *rows])


def move_of_beta_catenin(images, model_folder):
    """Compares the slide's three crops of tumour with its three of acini."""
    manifest = model_folder.with_name("beta-catenin.csv")
    crops = images.query("protein == 'CTNNB1'")
    crops.assign(crop=range(len(crops)))[["path", "protein", "tissue", "crop"]].to_csv(manifest, index=False)
    lake = model_folder.with_name("lake")
    names = {"dataset": "beta-catenin", "model": str(model_folder)}
    lakeloc.run({"kind": "annotate", **names, "ingest": {"sources": [str(manifest)]}}, lake=lake)
    lakeloc.run({"kind": "compare", **names, "by": "tissue", "sample": "crop"}, lake=lake)
    effects = lakeloc.read_table("comparisons", lake=lake)
    changes = (f"{row.label} {row.effect:+.2f} (FDR {row.fdr:.1g})" for row in effects.itertuples())
    return f"From β-catenin's acini to its tumour, `compare` finds {', '.join(changes)}."


def main(folder):
    model, stage = trained(folder)
    images = images_with_compartments()
    studies = stage.tiles.origins["study"].unique()
    models = {study: fitted_without(study, model, stage, folder) for study in [*studies, "none"]}
    left_out = images["laboratory"].where(images["laboratory"].isin(studies), "none")
    calls = pd.concat([with_calls(group, models[study]) for study, group in images.groupby(left_out)])

    table = table_of(calls)
    counts = {"n_proteins": calls["protein"].nunique(), "n_labs": calls["laboratory"].nunique()}
    method = METHOD.format(n_images=len(calls), **counts)
    shutil.rmtree(READY_MADE / COMPARTMENTS_MODEL, ignore_errors=True)
    export_model(model, str(READY_MADE / COMPARTMENTS_MODEL), f"{method}\n\n{table}")
    publish("compartments", f"{table}\n\n{move_of_beta_catenin(images, models['pbpath'])}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
