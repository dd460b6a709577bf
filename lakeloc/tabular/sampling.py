"""A sample of rows that is the same in every run."""

from typing import Any

import numpy as np


def evenly_spaced(items: Any, most: int) -> Any:
    """Returns up to `most` items, spread evenly from the first to the last: an array of an array, and else a list."""
    positions = np.linspace(0, len(items) - 1, min(len(items), most)).astype(int)
    if isinstance(items, np.ndarray):
        return items[positions]
    return [items[position] for position in positions.tolist()]
