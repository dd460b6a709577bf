"""The ways to colour the map of the cells, and the map as a figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import ndimage

from lakeloc.cells.report.colours import distinct_colours
from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.reports import figures

NO_VALUE = "(none)"
SCALE = [to_hex(colour) for colour in matplotlib.colormaps["plasma_r"](np.linspace(0.08, 1, 31))]
SCALE = ["#c4c9d066", *SCALE]  # cells with none of a gene must not hide those that have it
MARGIN = 0.05
"""The points lie between 0 and 1, and the map shows so much more."""
SQUARES = 30
SHARE_IN_AN_ISLAND = 0.15  # of a group's cells
SHARE_TO_NAME_TWICE = 0.005  # of all cells
MOST_NAMES = 40
MOST_STROKES = 50
LETTERS_IN_A_NAME = 30
LETTER = np.array([0.011, 0.036])
"""The width and height of a letter, as shares of the map's."""

Labels = dict[str, list]
"""The `x`, `y` and `text` of the names that are written on the map."""


@dataclass(frozen=True)
class Colouring:
    """A colour for each cell of the map: by its group if there are `names`, and else on a scale up to `highest`."""

    title: str
    codes: np.ndarray
    colours: Sequence[str]
    names: Sequence[str] = ()
    highest: float = 0
    unit: str = ""
    labels: Labels | None = None
    """With none of its own, the page keeps the names of the types."""

    @classmethod
    def of_groups(cls, title: str, groups: pd.Series, colours: Mapping[str, str] | None = None) -> "Colouring":
        """Colours cells by group."""
        filled = groups.astype(object).fillna(NO_VALUE)
        present = set(filled)
        names = [name for name in colours if name in present] if colours else figures.in_natural_order(present)
        palette = [colours[name] for name in names] if colours else distinct_colours(len(names))
        return cls(title, pd.Index(names).get_indexer(filled).astype(np.uint16), palette, names)

    @classmethod
    def of_levels(cls, title: str, levels: np.ndarray, unit: str) -> "Colouring":
        """Colours cells by a number that is zero or more."""
        highest = float(np.quantile(levels[levels > 0], 0.99)) if levels.any() else 1
        codes = np.ceil(np.minimum(levels / highest, 1) * (len(SCALE) - 1)).astype(np.uint8)
        return cls(title, codes, SCALE, highest=highest, unit=unit)


def _islands(points: np.ndarray, groups: pd.Series) -> list[tuple[str, np.ndarray]]:
    """Returns the name and the points of each patch of the map in which one group leads: unknown, then by size."""
    codes, names = pd.factorize(groups)
    x, y = np.minimum(points * SQUARES, SQUARES - 1).astype(int).T
    counts = np.zeros((len(names) + 1, SQUARES, SQUARES), np.int32)  # the last is for the cells in no group
    np.add.at(counts, (codes, x, y), 1)
    leader = np.where(counts.any(axis=0), counts.argmax(axis=0), -1)

    islands = []
    for code, name in enumerate(names):
        is_member = codes == code
        patches = ndimage.label(leader == code, np.ones((3, 3)))[0][x[is_member], y[is_member]]
        sizes = np.bincount(patches)[1:]
        fewest = max(3, len(patches) * SHARE_IN_AN_ISLAND, min(sizes.max(initial=0), len(points) * SHARE_TO_NAME_TWICE))
        islands += [(name, points[is_member][patches == patch]) for patch in 1 + np.flatnonzero(sizes >= fewest)]
    return sorted(islands, key=lambda island: (not island[0].startswith(UNKNOWN), -len(island[1])))


def place_names(points: np.ndarray, groups: pd.Series) -> Labels:
    """Writes each group's name on its islands, or beside one that it would hide. A name with no room is left out."""
    texts = []
    centres, sizes = np.empty((2, 0, 2))
    for name, members in _islands(points, groups)[:MOST_NAMES]:
        text = figures.cut(name, LETTERS_IN_A_NAME)
        size = LETTER * [len(text) + 1, 1]
        x, y = np.median(members, axis=0)
        bottom, top = np.quantile(members[:, 1], [0.05, 0.95])
        on_it = [y] if top - bottom > 2 * LETTER[1] else []
        for height in [*on_it, top + 0.8 * LETTER[1], bottom - 0.8 * LETTER[1]]:
            centre = np.clip([x, height], size / 2 - MARGIN, 1 + MARGIN - size / 2)
            if not (np.abs(centres - centre) < (sizes + size) / 2).all(axis=1).any():
                centres = np.vstack([centres, centre])
                sizes = np.vstack([sizes, size])
                texts.append(text)
                break
    return {"x": centres[:, 0].tolist(), "y": centres[:, 1].tolist(), "text": texts}


def dot_diameter(n_cells: int) -> float:
    """Returns the size of a cell on the map, in pixels."""
    return float(np.clip(200 / np.sqrt(n_cells), 2, 8))


def _draw(panel: Axes, points: np.ndarray, colouring: Colouring, scale: float) -> None:
    """Draws a colour at a time, which is fast, the rarest last. It does so in layers, so that none hides the others."""
    style: Any = {"markersize": scale * dot_diameter(len(points)), "markeredgewidth": 0, "rasterized": True}
    n_layers = max(1, MOST_STROKES // len(colouring.colours))
    for layer in range(n_layers):
        codes = pd.Series(colouring.codes[layer::n_layers])
        for code in codes.value_counts().index:
            panel.plot(*points[layer::n_layers][codes == code].T, "o", color=colouring.colours[code], **style)
    panel.set_axis_off()


def map_figure(points: np.ndarray, colouring: Colouring) -> Figure:
    """Draws the map by groups, with their names on it and in a legend."""
    figure, (panel,) = figures.panels(1, 8.4, 5.6)
    _draw(panel, points, colouring, 0.7)
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    for x, y, text in zip(*(colouring.labels or {}).values(), strict=True):
        panel.text(x, y, figures.shorten(text), ha="center", va="center", size=8, bbox=box)
    colours = dict(zip(colouring.names, colouring.colours, strict=True))
    figures.add_legend(figure, colours, np.bincount(colouring.codes), "outside right center", 1, 36)
    return figure


def gene_maps(points: np.ndarray, genes: Sequence[Colouring]) -> Figure:
    """Draws a small map for each gene."""
    figure, panels = figures.grid(len(genes), 3, 3.4, 2.8)
    for panel, gene in zip(panels, genes, strict=True):
        _draw(panel, points, gene, 0.4)
        panel.set_title(figures.shorten(gene.title))
        colours = matplotlib.colors.ListedColormap(list(gene.colours))
        scale = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, gene.highest), colours)
        figure.colorbar(scale, ax=panel, shrink=0.6, label=gene.unit)
    return figure
