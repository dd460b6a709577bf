"""DeePSLoc on real cores with two tissues held out, beside two baselines; and on synthetic images.

python -m benchmarks.images real | synthetic
python -m benchmarks.images select [KEY=VALUE,...]...    # the held-out tissues stay unread
"""

import sys
import tempfile
import time
from collections import defaultdict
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
from benchmarks.common import data_folder, markdown, publish
from benchmarks.training import trained
from lakeloc.evaluation.splits import TEST
from lakeloc.images.annotating.calls import BRANCHES
from lakeloc.images.annotating.predictor import ImagePredictor
from lakeloc.images.reading.fetching import fetch
from lakeloc.images.reading.synthetic import write_synthetic
from lakeloc.images.store import stain
from lakeloc.lake.root import Lake

HELD_OUT = ("Ovary", "Seminal vesicle")
SEEDS = (0, 1, 2)
STAIN_SHIFT = 0.5  # stronger than training's


def manifest():
    cores = pd.read_csv(data_folder() / "images/single_label.csv")
    return cores.assign(path=[str(data_folder() / "images" / path) for path in cores["path"]])


def ingest(lake, name, cores):
    cores.to_csv(path := lake.parent / f"{name}.csv", index=False)
    lakeloc.run({"kind": "ingest-images", "name": name, "sources": [str(path)]}, lake=lake)


def restained(cores, folder):
    rng, paths = np.random.default_rng(0), [str(folder / f"shifted-{number}.jpg") for number in range(len(cores))]
    for source, target in zip(cores["path"], paths, strict=True):
        Image.fromarray(stain.shift(np.asarray(Image.open(source)), STAIN_SHIFT, rng)).save(target, quality=90)
    return cores.assign(path=paths)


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


def real(lake):
    cores = manifest()
    held = cores["tissue"].isin(HELD_OUT)
    shifted = restained(cores[held], lake.parent)
    ingest(lake, "cores", cores)
    ingest(lake, "shifted", shifted)
    found, minutes = defaultdict(list), []
    for seed in SEEDS:
        minutes.append(train(lake, "cores", seed=seed, test_where=[f"tissue={','.join(HELD_OUT)}"]))
        lakeloc.run({"kind": "annotate", "dataset": "shifted", "model": "trial"}, lake=lake)
        plain, moved = scores(lake, "cores", "trial", "test"), scores(lake, "shifted", "trial", "all")
        for branch in plain:
            found[f"lakeloc, {branch.upper()}"].append((plain[branch], moved[branch]))
        print(seed, minutes[-1], plain, moved, flush=True)
    rows = [
        [name, *(f"{np.mean(each):.3f} ± {np.std(each, ddof=1):.3f}" for each in zip(*values, strict=True))]
        for name, values in found.items()
    ]
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    for name, features in (
        ("colour statistics", colour_statistics),
        ("frozen features", lambda path: frozen_features(path, backbone)),
    ):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        model.fit(list(map(features, cores["path"][~held])), cores["locations"][~held])
        results = (model.score(list(map(features, each["path"])), each["locations"]) for each in (cores[held], shifted))
        rows.append([f"logistic regression on {name}", *(f"{result:.3f}" for result in results)])
    table = markdown([f"accuracy on {held.sum()} cores", "as they are", "stain shifted"], rows)
    publish("images", f"{table}\n\nThe longest of the three training jobs took {max(minutes):.1f} minutes.")


def synthetic(lake):
    source = write_synthetic(lake.parent, proteins_per_set=5, images_per_protein=3, size=768, seed=1)
    lakeloc.run({"kind": "ingest-images", "name": "synthetic", "sources": [str(source)]}, lake=lake)
    train(lake, "synthetic", test_fraction=0.4, validation_fraction=0)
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


def select(lake, *trials):
    """Trains on one of the three remaining tissues, and scores the other two."""
    cores = manifest()
    cores = cores[~cores["tissue"].isin(HELD_OUT)]
    if not lake.exists():
        ingest(lake, "inner", cores)
    for text in trials or [""]:
        settings, started = dict(pair.split("=") for pair in text.split(",") if pair), time.process_time()
        keys = {"settings": settings, "test_where": ["tissue=Fallopian tube,Vagina"], "validation_fraction": 0}
        model, splits = trained(Lake.at(lake), "inner", **keys)
        held = cores[splits == TEST]
        calls = ImagePredictor(model, None, None, "cpu").calls([fetch(path) for path in held["path"]])
        truth = [model.card.labels.index(label) for label in held["locations"]]
        for branch in BRANCHES:
            found = np.array(calls[branch].to_pylist())
            right, likelihood = (found.argmax(1) == truth).mean(), found[range(len(truth)), truth].mean()
            print(f"{text} {branch}: accuracy {right:.2f}, score of the truth {likelihood:.2f}", flush=True)
        print(f"{time.process_time() - started:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"real": real, "synthetic": synthetic, "select": select}[sys.argv[1]](Path(folder, "lake"), *sys.argv[2:])
