"""The tissue sections of a spatial dataset: where its cells lie, and a picture of each section by type."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeloc.cells.store import parts as store
from lakeloc.cells.store.coordinates import COORDINATE_COLUMNS, EMBEDDINGS
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset, PartRows, dataset_rows, match_column, rows_by_part
from lakeloc.reports import figures
from lakeloc.storage import basename
from lakeloc.tabular.text import as_numbers

SECTION_COLUMNS = ("section", "section_id", "slice", "slice_id", "slide", "slide_id", "library_id")
MOST_SECTIONS = 48
MOST_CELLS = 600_000
MOST_TYPES_NAMED = 11


def section_pictures(
    dataset: Dataset[CellManifest], types: pd.Series, colours: Mapping[str, str]
) -> dict[str, Any] | None:
    """Draws each section that has coordinates. `types` holds the name of each labelled cell, by its row."""
    rows = types.index.to_numpy()
    step = -(-len(rows) // MOST_CELLS)
    cells_of_section = defaultdict(list)
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(rows[::step])):
        points = _coordinates(dataset, chosen)
        if points is not None:
            cells = pd.DataFrame(points, dataset_rows([chosen]), ["x", "y"])
            cells = cells.assign(section=_section_names(dataset, chosen))
            for name, in_section in cells.dropna().groupby("section", sort=False):
                cells_of_section[chosen.part.source, name].append(in_section)
    if not cells_of_section:
        return None

    pictures = []
    for (_, name), pieces in list(cells_of_section.items())[:MOST_SECTIONS]:
        cells = pd.concat(pieces)
        picture = _draw(cells, types.loc[cells.index].astype(object), colours)
        pictures.append({"name": name, "n_cells": len(cells), "picture": picture})
    return {"pictures": pictures, "n_more": len(cells_of_section) - len(pictures), "step": step}


def _draw(cells: pd.DataFrame, types: pd.Series, colours: Mapping[str, str]) -> Figure:
    """Draws cells where they lie in a section, to scale, and with y running down as in a microscope's picture."""
    figure, (panel,) = figures.panels(1, 5.4, 6)
    dot_area = np.clip(40_000 / len(cells), 0.2, 25)
    panel.scatter(cells["x"], cells["y"], dot_area, list(types.map(colours)), linewidths=0, rasterized=True)
    panel.set_aspect("equal")
    panel.invert_yaxis()
    panel.set_axis_off()
    sizes = types.value_counts()
    present = {name: colour for name, colour in colours.items() if name in sizes}
    figures.add_legend(figure, present, sizes[list(present)], "outside lower center", 2, MOST_TYPES_NAMED)
    return figure


def _coordinates(dataset: Dataset[CellManifest], chosen: PartRows[CellPart]) -> np.ndarray | None:
    """Returns x and y of some rows, from the embedding or the columns in which their platform keeps them."""
    for key in EMBEDDINGS:
        if store.has_embedding(dataset.lake, chosen.part, key):
            points = store.read_embedding(dataset.lake, chosen.part, key)
            if points.ndim == 2 and points.shape[1] >= 2:
                return points[chosen.rows, :2].astype(float)
    for names in COORDINATE_COLUMNS:
        columns = _present(names, dataset.manifest.columns)
        if len(columns) == 2:
            index = chosen.index(dataset.lake, columns)
            return np.column_stack([as_numbers(index[column]).to_numpy() for column in columns])
    return None


def _section_names(dataset: Dataset[CellManifest], chosen: PartRows[CellPart]) -> np.ndarray | str:
    """Returns each row's section. One file may hold several, which then have a column of sections or of samples."""
    manifest = dataset.manifest
    column = next(iter(_present(SECTION_COLUMNS, manifest.columns)), manifest.sample_column)
    file_name = basename(chosen.part.source)
    if not column:
        return file_name
    return chosen.index(dataset.lake, [column])[column].fill_null(file_name).to_numpy()


def _present(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    matches = (match_column(name, columns) for name in names)
    return [column for column in matches if column]
