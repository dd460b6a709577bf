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


def png(figure: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format="png", dpi=130)
    return data_url(file.getvalue(), "png")


def panels(n: int, width: float = 4.2, height: float = 2.8) -> tuple[Figure, list["matplotlib.axes.Axes"]]:
    figure = Figure((width * n, height), layout="constrained")
    row = list(figure.subplots(1, n, squeeze=False)[0])
    for panel in row:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, row


def grid(n: int, across: int) -> tuple[Figure, list["matplotlib.axes.Axes"]]:
    down = -(-n // across)
    figure = Figure((2.4 * min(n, across), 2.1 * down), layout="constrained")
    each = [figure.add_subplot(down, min(n, across), number + 1) for number in range(n)]
    for panel in each:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, each


def short(text: str, most: int = 34) -> str:
    """A user's name for something, which matplotlib must not read as mathematics."""
    return (text if len(text) <= most else f"{text[: most - 1]}…").replace("$", r"\$")


def learning_curves(curves: pd.DataFrame) -> str:
    figure, row = panels(curves["metric"].nunique())
    for panel, (metric, rows) in zip(row, curves.groupby("metric", sort=False), strict=True):
        for (stage, split), line in rows.groupby(["stage", "split"], sort=False):
            name = split if curves["stage"].nunique() == 1 else f"{str(stage).upper()}, {split}"
            dashes, colour = "--" if stage == "d" else "-", BLUE if split == "train" else ORANGE
            panel.plot(line["step"], line["value"], dashes, color=colour, label=name)
        panel.set(xlabel="step", ylabel=str(metric).replace("_", " "))
        panel.legend(frameon=False)
    return png(figure)


def reliability(confidence: np.ndarray, accuracy: np.ndarray, sizes: np.ndarray) -> str:
    figure, (panel,) = panels(1, 3.4, 3.2)
    panel.plot([0, 1], [0, 1], color=GREY, zorder=0)
    panel.scatter(confidence, accuracy, 12 + 200 * np.sqrt(sizes / sizes.sum()), BLUE, clip_on=False)
    panel.set(xlabel="confidence", ylabel="share right", xlim=(0, 1), ylim=(0, 1))
    return png(figure)


def histogram(counts: np.ndarray, unknown: np.ndarray) -> str:
    figure, (panel,) = panels(1)
    edges = np.linspace(0, 1, len(counts) + 1)
    panel.stairs(counts, edges, fill=True, color=BLUE, label="known")
    panel.stairs(unknown, edges, fill=True, color=ORANGE, label="unknown")
    panel.set(xlabel="confidence", ylabel="cells", xlim=(0, 1))
    panel.legend(frameon=False, loc="upper left")
    return png(figure)


def cell_map(points: np.ndarray, colours: Sequence[str]) -> str:
    figure, (panel,) = panels(1, 5.2, 4.4)
    panel.scatter(points[:, 0], points[:, 1], s=np.clip(9000 / len(points), 3, 25), c=colours, linewidths=0)
    panel.set_axis_off()
    return png(figure)


def confusion_picture(shares: np.ndarray) -> str:
    figure, (panel,) = panels(1, 6, 5.4)
    picture = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(picture, label="share of the true class")
    panel.set(xlabel="predicted, in alphabetical order", ylabel="true, in alphabetical order")
    return png(figure)


def dot_plot(share: pd.DataFrame, level: pd.DataFrame) -> str:
    """Of types × genes: in what share of the cells a gene is found, and how high it is beside the other types."""
    figure, (panel,) = panels(1, 3 + 0.2 * share.shape[1], 1.4 + 0.26 * len(share))
    y, x = np.indices(share.shape).reshape(2, -1)
    panel.scatter(x, y, 110 * share.to_numpy().ravel(), level.to_numpy().ravel(), cmap="Reds", vmin=-0.1, vmax=1)
    panel.set_xticks(range(share.shape[1]), list(map(short, share.columns)), rotation=90, fontsize=8)
    panel.set_yticks(range(len(share)), list(map(short, share.index)), fontsize=8)
    panel.set(ylim=(len(share) - 0.4, -0.6), xlim=(-0.7, share.shape[1] - 0.3))
    return png(figure)
