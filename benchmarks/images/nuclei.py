"""The share of positive nuclei in six Ki-67 images, and the H-score of six HER2 images, against what was published.

python -m benchmarks.images.nuclei
"""

import numpy as np
import pandas as pd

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


def main():
    folder = data_folder() / "images-new-proteins"
    model = lakeloc.load_model("ihc-compartments")
    publish("nuclei", f"{ki67(model, folder)}\n\n{her2(model, folder)}")


if __name__ == "__main__":
    main()
