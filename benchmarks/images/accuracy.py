"""DeePSLoc on real cores with two tissues held out, beside two baselines; and on synthetic images.

python -m benchmarks.images.accuracy real [FOLDER]    # an empty one, to keep the models for benchmarks.images.slides
python -m benchmarks.images.accuracy synthetic
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lakeloc
from benchmarks.common import data_folder, markdown, on_each_core, publish
from benchmarks.images.other_labs import HPA_MPP, changed, images_with_compartments, rescanned, restained
from benchmarks.training import PLAIN_IMAGES
from lakeloc.images.annotating.calls import BRANCHES, scored_branches
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.ingest.fetching import fetch
from lakeloc.images.ingest.options import SHIPPED_MAPS
from lakeloc.images.ingest.synthetic import write_synthetic
from lakeloc.images.measuring import stain
from lakeloc.images.model.settings import CYTOPLASMIC, MEMBRANOUS, NUCLEAR
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.opening import open_lake
from lakeloc.results.export import export_model
from lakeloc.tabular.sheets import read_map

HELD_OUT = ("Ovary", "Seminal vesicle")
SEEDS = (0, 1, 2)
TITLES = {"d": "D", "p": "P", "s": "S", "d+p": "all branches"}
OTHER_LABS = {
    NUCLEAR: "a nuclear protein is called Nucleus",
    CYTOPLASMIC: "a cytoplasmic protein gets one of the four organelles",
    MEMBRANOUS: "a membranous protein gets no location",
}


def manifest():
    cores = pd.read_csv(data_folder() / "images/single_label.csv")
    return cores.assign(path=[str(data_folder() / "images" / path) for path in cores["path"]], mpp=HPA_MPP)


def ingest(lake, name, cores):
    cores.to_csv(path := lake.parent / f"{name}.csv", index=False)
    lakeloc.run({"kind": "ingest-images", "name": name, "sources": [str(path)]}, lake=lake)


def records(cores):
    return [fetch(path, mpp) for path, mpp in zip(cores["path"], cores["mpp"], strict=True)]


def calls(model, images, **settings):
    """Each branch's call for each image, with those changes to the model's settings. A refusal is a wrong call."""
    card = model.card.model_copy(update={"settings": replace(model.card.settings, **settings)})
    predictor = ImagePredictor(replace(model, card=card), None, None, "cpu")
    found = [predictor.calls([image], with_nuclei=False).to_pylist()[0] for image in images]
    return {
        branch: np.array([card.labels[np.argmax(row[branch])] if row[branch] else "" for row in found])
        for branch in scored_branches(card.settings)
    }


def accuracy(model, images, truth, **settings):
    return {branch: (each == np.asarray(truth)).mean() for branch, each in calls(model, images, **settings).items()}


def spread(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def scores(lake, dataset, model, split, metric="accuracy", level="image"):
    rows = lakeloc.read_table("metrics", lake=lake, dataset=dataset, model=model)
    rows = rows[(rows["split"] == split) & (rows["level"] == level) & (rows["metric"] == metric) & rows["label"].isna()]
    return rows.set_index("branch")["value"][["d", "p", "d+p"]].to_dict()


def train(lake, dataset, **keys):
    started = time.monotonic()
    lakeloc.run({"kind": "train", "dataset": dataset, "model": "trial", **keys}, lake=lake)
    return (time.monotonic() - started) / 60


def colour_statistics(path):
    pixels = np.asarray(Image.open(path).reduce(4))
    tissue = pixels[stain.masks(Image.fromarray(pixels))[0]]
    channels = np.hstack([tissue, stain.DENSITY.take(tissue) @ np.linalg.inv(stain.STAINS)])
    return np.concatenate(
        [np.percentile(channels, [1, 5, 25, 50, 75, 95, 99], axis=0).ravel(), channels.mean(0), channels.std(0)]
    )


@torch.inference_mode()
def frozen_features(path, backbone):
    """The whole core and a grid of nine patches, through an ImageNet ResNet-18."""
    image = Image.open(path)
    patches = [image.crop((x, y, x + 256, y + 256)) for x in (870, 1370, 1870) for y in (870, 1370, 1870)]
    mean, spread = (torch.tensor(backbone.pretrained_cfg[key]) for key in ("mean", "std"))
    views = [[image.resize((512, 512), box=(400, 400, 2600, 2600))], patches]
    return torch.cat(
        [
            backbone(((torch.from_numpy(np.array(each)) / 255 - mean) / spread).permute(0, 3, 1, 2)).mean(0)
            for each in views
        ]
    ).numpy()


def baselines(training, tests):
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    for name, features in (
        ("colour statistics", colour_statistics),
        ("frozen features", partial(frozen_features, backbone=backbone)),
    ):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        model.fit(list(map(features, training["path"])), training["locations"])
        results = (model.score(list(map(features, each["path"])), each["locations"]) for each in tests)
        yield [f"logistic regression on {name}", *(f"{result:.3f}" for result in results)]


def on_other_labs(model):
    """The true and the called compartment of other laboratories' images. None stands for no answer."""
    compartment_of = read_map(SHIPPED_MAPS["compartments"])
    images = images_with_compartments()
    images = images[(images["compartments"].map(len) == 1) & (images["laboratory"] != "hpa")]
    found = calls(model, records(images))["d+p"]
    return images.assign(truth=images["compartments"].map(min), call=[compartment_of.get(name) for name in found])


def other_labs_scores(images):
    """Means over proteins. The model has no membranous location, so for those images no answer is the right one."""
    is_right = images["call"].fillna(MEMBRANOUS) == images["truth"]
    return is_right.groupby([images["truth"], images["protein"]]).mean().groupby("truth").mean()[list(OTHER_LABS)]


def one_seed(folder, seed, tests):
    """Returns each test's accuracy by branch, the scores on other laboratories, and the minutes of training."""
    lake = folder / f"lake-{seed}"
    ingest(lake, f"cores-{seed}", manifest())
    minutes = train(lake, f"cores-{seed}", seed=seed, test_where=[f"tissue={','.join(HELD_OUT)}"])
    model = StoredModel.open(open_lake(lake), "trial")
    export_model(model, str(folder / f"model-{seed}"))
    accuracies = {name: accuracy(model, records(cores), cores["locations"]) for name, cores in tests.items()}
    result = accuracies, other_labs_scores(on_other_labs(model)), minutes
    print(seed, *result, flush=True)
    return result


def real(folder):
    cores = manifest()
    held = cores[is_held := cores["tissue"].isin(HELD_OUT)]
    tests = {
        "as they are": held,
        "stain shifted": changed(held, restained, folder),
        "another scanner": changed(held, rescanned, folder),
    }
    found, other_labs, minutes = zip(*on_each_core(one_seed, [(folder, seed, tests) for seed in SEEDS]), strict=True)
    rows = [
        [f"lakeloc, {TITLES[branch]}", *(spread([each[name][branch] for each in found]) for name in tests)]
        for branch in BRANCHES
    ]
    table = markdown([f"accuracy on {len(held)} cores", *tests], [*rows, *baselines(cores[~is_held], tests.values())])
    publish("images", f"{table}\n\nThe longest training job took {max(minutes):.0f} minutes on one CPU.")
    rows = [[title, spread([each[truth] for each in other_labs])] for truth, title in OTHER_LABS.items()]
    publish("other-labs", markdown(["", "share of images, as a mean over proteins"], rows))


def synthetic(folder):
    lake = folder / "lake"
    source = write_synthetic(folder, proteins_per_set=5, images_per_protein=3, size=768, seed=1)
    lakeloc.run({"kind": "ingest-images", "name": "synthetic", "sources": [str(source)]}, lake=lake)
    train(lake, "synthetic", settings=PLAIN_IMAGES, test_fraction=0.4, validation_fraction=0)
    rows = [
        [
            level,
            *(
                f"{value:.3f}"
                for value in scores(lake, "synthetic", "trial", "test", "subset_accuracy", level).values()
            ),
        ]
        for level in ("image", "protein")
    ]
    publish("synthetic", markdown(["subset accuracy, synthetic", "D", "P", "D+P"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"real": real, "synthetic": synthetic}[sys.argv[1]](Path(sys.argv[2] if sys.argv[2:] else scratch))
