"""The real cores as another laboratory might have stained, scanned or mounted them."""

import io

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.common import data_folder
from lakeloc.images.ingest.options import SHIPPED_MAPS
from lakeloc.images.measuring import stain
from lakeloc.tabular.sheets import read_map

STAIN_SHIFT = 0.5  # stronger than training's
HPA_MPP = 0.5  # the files do not tell; the atlas scans at 20×
MANIFESTS = ["images/single_label.csv"] + [
    f"images-{name}/manifest.csv" for name in ("new-proteins", "more-proteins", "other-labs")
]
LABORATORIES = {
    "ENSG": "hpa", "hpa_": "hpa", "pathologyatlas": "pathology-atlas", "pbpath": "pbpath", "bozek": "bozek",
    "scikit-image": "scikit-image", "immunopy": "immunopy", "openslide": "openslide", "kather": "kather",
    "kobayashi": "kobayashi", "her2_": "ezeher", "bcdata": "bcdata", "shidc": "shidc", "mist": "mist",
}  # fmt: skip
"""Each laboratory by a part of its images' paths, under the name that the ready-made model's job gives it."""


def restained(image, rng):
    return Image.fromarray(stain.shift(np.asarray(image), STAIN_SHIFT, rng))


def rescanned(image, rng):
    """A tone curve, a colour cast, other saturation, sharpening and coarse JPEG."""
    levels, bend = np.arange(256) / 255, rng.uniform(0.3, 0.6) * rng.choice([-1, 1])
    curve = levels - bend * np.sin(2 * np.pi * levels) / (2 * np.pi)
    image = image.point(np.outer(255 * rng.uniform(0.9, 1, 3), curve).round().astype(int).ravel().tolist())
    image = ImageEnhance.Color(image).enhance(rng.uniform(0.7, 1.6)).filter(ImageFilter.UnsharpMask(1.5, 80))
    image.save(file := io.BytesIO(), "JPEG", quality=45)
    return Image.open(file)


def enlarged(image, rng):
    return image.resize((2 * image.width, 2 * image.height), Image.Resampling.BICUBIC)


def changed(cores, change, folder):
    """A manifest of changed copies."""
    rng, paths = np.random.default_rng(0), [str(folder / f"{change.__name__}-{n}.jpg") for n in range(len(cores))]
    for source, target in zip(cores["path"], paths, strict=True):
        change(Image.open(source), rng).save(target, quality=90)
    return cores.assign(path=paths, mpp=cores["mpp"] / (2 if change is enlarged else 1))


def images_with_compartments():
    """Every stained image, with its `laboratory` and with its `compartments` as a set."""
    compartment_of = read_map(SHIPPED_MAPS["compartments"])
    frames = []
    for manifest in (data_folder() / name for name in MANIFESTS):
        images = pd.read_csv(manifest)
        column = "compartment" if "compartment" in images else "locations"
        images = images.dropna(subset=column)
        found = [{compartment_of.get(name, name.title()) for name in names.split(";")} for names in images[column]]
        sources = images["path"].str.extract(f"({'|'.join(LABORATORIES)})")[0].map(LABORATORIES)
        paths = [str(manifest.parent / path) for path in images["path"]]
        frames.append(images.assign(path=paths, compartments=found, laboratory=sources))
    images = pd.concat(frames, ignore_index=True)[["path", "protein", "tissue", "mpp", "compartments", "laboratory"]]
    images.loc[images["laboratory"] == "hpa", "mpp"] = HPA_MPP
    return images.astype(object).where(images.notna(), None)
