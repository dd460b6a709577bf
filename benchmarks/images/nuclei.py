"""Ki-67 indices and HER2 scores against the published ones, and the calls on images at a lower magnification.

python -m benchmarks.images.nuclei
"""

from collections import defaultdict

import numpy as np
import pandas as pd
from PIL import Image

import lakeloc
from benchmarks.common import data_folder, markdown, publish


def ki67(model, folder):
    rows = []
    errors = []
    for image in pd.read_csv(folder / "manifest.csv").dropna(subset="percent_positive").itertuples():
        [found] = model.predict(folder / image.path, progress=False).itertuples()
        percent = 100 * found.positive_fraction
        errors.append(abs(percent - image.percent_positive))
        name = image.path.removeprefix("ki67-counted_")
        published = f"{image.positive + image.negative:.0f}", image.percent_positive
        rows.append([f"`{name}`", *published, found.n_nuclei, f"{percent:.1f}"])
    table = markdown(["image", "tumour cells, as published", "% positive", "nuclei found", "% positive"], rows)
    return f"{table}\n\nThe mean error is {np.mean(errors):.1f} points."


def her2(model, folder):
    paths = sorted(folder.glob("her2_*.jpg"), key=lambda path: (path.stem[-1], path.stem))
    rows = []
    for name, compartment in (("as called", None), ("in the membrane", "membrane")):
        found = model.predict(paths, compartment=compartment, progress=False)
        rows.append([f"H-score, {name}", *found["h_score"].round().astype(int)])
    return markdown(["published HER2 score", *(path.stem[-1] for path in paths)], rows)


def shrunk(model, data):
    """Images that get a call, shrunk with no scale given: every third core, and all crops that stay large enough."""
    crops = [*data.glob("images-[nm]*/*.jpg"), *data.glob("images-other-labs/pathologyatlas/*.jpg")]
    outcomes = defaultdict(list)
    for path in sorted(data.glob("images/*/*.jpg"))[::3] + sorted(crops):
        call = set(model.predict(path, progress=False)["locations"].item())
        picture = Image.open(path)
        for times in (2, 4):
            if call and min(picture.size) >= 256 * times:
                small = picture.resize((picture.width // times, picture.height // times), Image.Resampling.LANCZOS)
                found = set(model.predict(small, progress=False)["locations"].item())
                outcomes[times].append("same" if found == call else "other" if found else "none")
    rows = [[times, *map(found.count, ("same", "none", "other"))] for times, found in outcomes.items()]
    return markdown(["times shrunk", "same call", "no call", "another call"], rows)


def main():
    folder = data_folder() / "images-new-proteins"
    model = lakeloc.load_model("ihc-compartments")
    publish("nuclei", f"{ki67(model, folder)}\n\n{her2(model, folder)}\n\n{shrunk(model, folder.parent)}")


if __name__ == "__main__":
    main()
