"""Charts as matplotlib figures. Users' text enters them only as plain text."""

import base64
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

BLUE = "#2b6cb0"
ORANGE = "#dd6b20"
GREY = "#c4c9d0"
ABBREVIATIONS = {
    "-positive": "+",
    "-negative": "−",
    ", alpha-beta": "",
    "thymus-derived ": "",
    "natural killer": "NK",
    ", human": "",
}
DARK_THEN_LIGHT = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
PALETTE = [matplotlib.colors.to_hex(colour) for colour in DARK_THEN_LIGHT if len(set(colour[:3])) > 1]  # no greys


def data_url(content: bytes, kind: str, media: str = "image") -> str:
    """Returns a file of that kind, such as jpeg, as a URL that holds it."""
    return f"data:{media}/{kind};base64,{base64.b64encode(content).decode()}"


def panels(n: int, width: float = 4.2, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    """Returns a new figure with one row of `n` panels, each of that size in inches."""
    figure = Figure((width * n, height), layout="constrained")
    axes = list(figure.subplots(1, n, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def grid(n: int, most_columns: int, width: float = 2.6, height: float = 2.1) -> tuple[Figure, list[Axes]]:
    """Returns a new figure with `n` small panels, in as many rows as they need."""
    n_rows = math.ceil(n / most_columns)
    n_columns = min(n, most_columns)
    figure = Figure((width * n_columns, height * n_rows), layout="constrained")
    axes = [figure.add_subplot(n_rows, n_columns, number + 1) for number in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def cut(text: str, most: int) -> str:
    """Cuts a user's name for something to fit a chart. The ontology's long words go first."""
    if len(text) > most:
        for word, short in ABBREVIATIONS.items():
            text = text.replace(word, short)
    return f"{text[: most - 1]}…" if len(text) > most else text


def shorten(text: str, most: int = 40) -> str:
    """Cuts a user's name for something, and keeps matplotlib from reading it as mathematics."""
    printable = "".join(letter if letter.isprintable() else " " for letter in cut(text, most))  # SVG allows no other
    return printable.replace("$", r"\$")


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names so that s2 comes before s10."""
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name))


def add_legend(figure: Figure, colours: Mapping[str, str], sizes: Any, place: Any, n_columns: int, most: int) -> None:
    """Names the colours, in their order. Of more than `most`, it names the first and those of the largest `sizes`."""
    kept = {0, *(1 + np.argsort(-np.asarray(sizes)[1:], kind="stable")[: most - 1])}
    named = [name for number, name in enumerate(colours) if number in kept]
    patches = [Patch(color=colours[name], label=shorten(name)) for name in named]
    if len(named) < len(colours):
        patches.append(Patch(color="none", label=f"and {len(colours) - len(named)} rarer ones"))
    spacing: Any = {"handlelength": 0.9, "handletextpad": 0.5, "labelspacing": 0.25, "columnspacing": 1}
    figure.legend(handles=patches, loc=place, ncols=n_columns, fontsize=8, frameon=False, **spacing)


def learning_curves(curves: pd.DataFrame) -> Figure:
    """Draws a panel for each metric of the `curves` table, with a line for each stage and split."""
    has_one_stage = curves["stage"].nunique() == 1
    figure, axes = panels(curves["metric"].nunique())
    for panel, (metric, rows) in zip(axes, curves.groupby("metric", sort=False), strict=True):
        for (stage, split), line in rows.groupby(["stage", "split"], sort=False):
            name = split if has_one_stage else f"{str(stage).upper()}, {split}"
            dashes = "--" if stage == "d" else "-"
            colour = BLUE if split == "train" else ORANGE
            panel.plot(line["step"], line["value"], dashes, color=colour, label=name)
        panel.set(xlabel="step", ylabel=str(metric).replace("_", " "))
        panel.legend(frameon=False)
    return figure


def reliability(confidence: np.ndarray, accuracy: np.ndarray, sizes: np.ndarray) -> Figure:
    """Draws a reliability diagram: each bin's accuracy against its confidence, as a dot that grows with its size."""
    figure, (panel,) = panels(1, 3.4, 3.2)
    panel.plot([0, 1], [0, 1], color=GREY, zorder=0)
    dot_areas = 12 + 200 * np.sqrt(sizes / sizes.sum())
    panel.scatter(confidence, accuracy, dot_areas, BLUE, clip_on=False)
    panel.set(xlabel="confidence", ylabel="share right", xlim=(0, 1), ylim=(0, 1))
    return figure


def confusion_picture(proportions: np.ndarray) -> Figure:
    """Draws a confusion matrix of true × predicted classes, whose rows are proportions, as a heat map."""
    figure, (panel,) = panels(1, 5, 4.2)
    picture = panel.imshow(proportions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(picture, label="share of the true class")
    panel.set(xlabel="predicted, in alphabetical order", ylabel="true, in alphabetical order")
    return figure
