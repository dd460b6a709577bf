"""Charts and pictures as data URLs. Users' text enters them only as plain text."""

import base64
import io
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#c4c9d0"
DARK_THEN_LIGHT = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
PALETTE = [matplotlib.colors.to_hex(colour) for colour in DARK_THEN_LIGHT if len(set(colour[:3])) > 1]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _png(figure: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return data_url(file.getvalue(), "png")


def _panels(n: int, width: float = 4.2, height: float = 2.8) -> tuple[Figure, list["matplotlib.axes.Axes"]]:
    figure = Figure((width * n, height), layout="constrained")
    panels = list(figure.subplots(1, n, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def learning_curves(curves: pd.DataFrame) -> str:
    figure, panels = _panels(curves["metric"].nunique())
    for panel, (metric, rows) in zip(panels, curves.groupby("metric", sort=False), strict=True):
        for (stage, split), line in rows.groupby(["stage", "split"], sort=False):
            name = split if curves["stage"].nunique() == 1 else f"{str(stage).upper()}, {split}"
            dashes, colour = "--" if stage == "d" else "-", BLUE if split == "train" else ORANGE
            panel.plot(line["step"], line["value"], dashes, color=colour, label=name)
        panel.set(xlabel="step", ylabel=str(metric).replace("_", " "))
        panel.legend(frameon=False)
    return _png(figure)


def reliability(confidence: np.ndarray, accuracy: np.ndarray, sizes: np.ndarray) -> str:
    figure, (panel,) = _panels(1, 3.4, 3.2)
    panel.plot([0, 1], [0, 1], color=GREY, zorder=0)
    panel.scatter(confidence, accuracy, 12 + 200 * np.sqrt(sizes / sizes.sum()), BLUE, clip_on=False)
    panel.set(xlabel="confidence", ylabel="share right", xlim=(0, 1), ylim=(0, 1))
    return _png(figure)


def histogram(counts: np.ndarray, unknown: np.ndarray) -> str:
    figure, (panel,) = _panels(1)
    edges = np.linspace(0, 1, len(counts) + 1)
    panel.stairs(counts, edges, fill=True, color=BLUE, label="known")
    panel.stairs(unknown, edges, fill=True, color=ORANGE, label="unknown")
    panel.set(xlabel="confidence", ylabel="cells", xlim=(0, 1))
    panel.legend(frameon=False, loc="upper left")
    return _png(figure)


def cell_map(points: np.ndarray, colours: Sequence[str]) -> str:
    figure, (panel,) = _panels(1, 5.2, 4.4)
    panel.scatter(points[:, 0], points[:, 1], s=np.clip(9000 / len(points), 3, 25), c=colours, linewidths=0)
    panel.set_axis_off()
    return _png(figure)


def confusion_picture(shares: np.ndarray) -> str:
    figure, (panel,) = _panels(1, 6, 5.4)
    picture = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(picture, label="share of the true class")
    panel.set(xlabel="predicted, in alphabetical order", ylabel="true, in alphabetical order")
    return _png(figure)
