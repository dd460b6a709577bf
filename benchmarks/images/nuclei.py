"""The share of positive nuclei, against the counts that were published with six Ki-67 images.

python -m benchmarks.images.nuclei
"""

import numpy as np
import pandas as pd

from benchmarks.common import data_folder, markdown, publish
from lakeloc.images.ingest.fetching import fetch
from lakeloc.images.store.scale import find_nuclei


def main():
    folder = data_folder() / "images-new-proteins"
    rows = []
    errors = []
    for image in pd.read_csv(folder / "manifest.csv").dropna(subset="percent_positive").itertuples():
        is_positive = find_nuclei(fetch(str(folder / image.path)).open()).is_positive
        percent = 100 * is_positive.mean()
        errors.append(abs(percent - image.percent_positive))
        name = image.path.removeprefix("ki67-counted_")
        published = f"{image.positive + image.negative:.0f}", image.percent_positive
        rows.append([f"`{name}`", *published, len(is_positive), f"{percent:.1f}"])
    table = markdown(["image", "tumour cells, as published", "% positive", "nuclei found", "% positive"], rows)
    publish("nuclei", f"{table}\n\nThe mean error is {np.mean(errors):.1f} points.")


if __name__ == "__main__":
    main()
