"""The positions of an array's cores: A1 at the top left, with a letter for each row and a number for each column."""

import re
from string import ascii_uppercase

import numpy as np
from scipy.sparse import csgraph

FEWEST_CORES = 3
WIDEST_TURN = np.radians(30)
LONGEST_STEP = 1.4  # times the shorter steps. A longer one passes over a missing core
FARTHEST_OFF = 0.35  # steps from its place, beyond which a piece of tissue is no core of the grid
LEAST_ON_THE_GRID = 0.75
COST_OF_A_STEP = 0.1


def _step_along(offsets: np.ndarray, axis: int) -> np.ndarray | None:
    """Returns the usual offset from a core to the next along an axis, or None if no two lie so."""
    is_ahead = np.tan(WIDEST_TURN) * offsets[..., axis] > np.abs(offsets[..., 1 - axis])
    distances = np.where(is_ahead, np.linalg.norm(offsets, axis=2), np.inf)
    steps = offsets[np.arange(len(offsets)), distances.argmin(1)][is_ahead.any(1)]
    if not len(steps):
        return None
    lengths = np.linalg.norm(steps, axis=1)
    return np.median(steps[lengths <= LONGEST_STEP * np.quantile(lengths, 0.25, method="lower")], 0)


def _position_name(row: int, column: int) -> str:
    """Returns a name such as B12. After Z, the rows are AA, AB and so on."""
    first, last = divmod(row, len(ascii_uppercase))
    return f"{ascii_uppercase[first - 1] if first else ''}{ascii_uppercase[last]}{column + 1}"


def grid_positions(centres: np.ndarray) -> list[str | None]:
    """Returns the position of each of some centres, or None for one that is off the grid, and for all if there is none.

    Steps are counted from neighbour to neighbour, so that a grid may be turned, sheared and a little bent.
    """
    no_grid: list[str | None] = [None] * len(centres)
    if len(centres) < FEWEST_CORES:
        return no_grid
    offsets = centres[None] - centres[:, None]
    right = _step_along(offsets, 0)
    down = _step_along(offsets, 1)
    if right is None:
        if down is None:
            return no_grid
        right = down[::-1] * [1, -1]
    if down is None:
        down = right[::-1] * [-1, 1]

    steps = offsets @ np.linalg.inv([right, down])
    misfits = np.abs(steps - steps.round()).max(2)
    tree = csgraph.minimum_spanning_tree(misfits + COST_OF_A_STEP * np.abs(steps).sum(2))
    order, parents = csgraph.breadth_first_order(tree, np.median(misfits, 1).argmin(), directed=False)

    places = np.zeros((len(centres), 2), int)
    is_on_grid = np.ones(len(centres), bool)
    for core in order[1:]:
        parent = parents[core]
        places[core] = places[parent] + steps[parent, core].round()
        is_on_grid[core] = is_on_grid[parent] and misfits[parent, core] < FARTHEST_OFF
    if is_on_grid.mean() < LEAST_ON_THE_GRID:
        return no_grid

    columns, rows = (places - places[is_on_grid].min(0)).T.tolist()
    return [
        _position_name(row, column) if fits else None
        for row, column, fits in zip(rows, columns, is_on_grid, strict=True)
    ]


def parse_position(text: str) -> tuple[str, int] | None:
    """Returns the row and the column of a position such as B2, b02 or QuPath's B-2; None for any other text."""
    match = re.fullmatch(r"([A-Z]{1,2})[-_ ]?(\d{1,3})", text.upper())
    return (match[1], int(match[2])) if match else None
