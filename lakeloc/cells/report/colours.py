"""The colours of cell types. Neighbours in the tree of types are neighbours in hue, and no two types share a colour."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex

from lakeloc.cells.store.labels import UNKNOWN
from lakeloc.cells.taxonomy.cell_types import broader_terms
from lakeloc.cells.taxonomy.lineages import broad_type

UNKNOWN_COLOUR = "#1a1a1a"
HUES = LinearSegmentedColormap.from_list(
    "hues", ["#2456c9", "#12b0cf", "#1fa546", "#c9c21a", "#f58a12", "#db2b2b", "#e356b4", "#8340c4"], 4096
)
TONES = [(0, 0.0), (1, 0.45), (0, 0.35)]
"""Types in a row are pure, pale and dark in turn: the grey that each hue is mixed with, and how much of it."""
GAP_AROUND_A_LINEAGE = 0.4
GOLDEN_STEP = 0.382


def type_colours(shares: Mapping[str, float], terms: Mapping[str, str | None]) -> dict[str, str]:
    """Returns a colour for each type, in the order of a legend: unknown, and then the largest lineage first."""
    lineages: dict[str, list[str]] = {}
    for name in sorted(set(shares) - {UNKNOWN}, key=lambda name: (_branch(terms.get(name)), name)):
        lineages.setdefault(broad_type(name, terms.get(name)), []).append(name)

    places = {}
    place = 0.0
    for names in sorted(lineages.values(), key=lambda names: -sum(shares[name] for name in names)):
        gap = GAP_AROUND_A_LINEAGE * np.log10(len(names))
        place += gap
        for name in names:
            room = 0.02 + np.sqrt(shares[name])  # the eye must tell the common types apart above all
            places[name] = place + room / 2
            place += room
        place += gap

    positions = np.array(list(places.values()))
    hues = (positions - positions[:1]) / max([1, *(positions - positions[:1])])
    colours = [_colour(hue, tone) for tone, hue in enumerate(hues)]
    return {UNKNOWN: UNKNOWN_COLOUR} | dict(zip(places, colours, strict=True))


def _branch(term_id: str | None) -> list[str]:
    """Returns the way from the root of the tree of types to a term."""
    return [*reversed(broader_terms(term_id)), term_id or ""]


def distinct_colours(n: int) -> list[str]:
    """Returns colours for groups that are not related, such as samples."""
    return [_colour(number * GOLDEN_STEP % 1, number // 5) for number in range(n)]


def _colour(hue: float, tone: int) -> str:
    grey, amount = TONES[tone % len(TONES)]
    return to_hex((1 - amount) * np.array(HUES(float(hue))[:3]) + amount * grey)
