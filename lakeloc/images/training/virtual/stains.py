"""Painting DAB on virtual cells, in place of a section's real stain. Lengths are in microns."""

import numpy as np
from scipy import ndimage

from lakeloc.images.measuring import stain
from lakeloc.images.measuring.normalising import STANDARD_GLASS
from lakeloc.images.model.settings import CYTOPLASMIC, MEMBRANOUS, NUCLEAR
from lakeloc.images.training.virtual.cells import Cells, drawn_cells, grown_cells
from lakeloc.images.training.virtual.textures import Canvas

Pattern = tuple[str, ...]
"""The compartments that are stained. With none, the tissue has only a brown background."""

GROWN_SHARE = 0.35
THINNEST_RIM = 0.6  # around a lymphocyte's nucleus
THINNEST_CYTOPLASM = 2.8  # a thinner one looks the same as a membrane
WIDEST_LYMPHOCYTE = 11
WIDEST_CELL = 28
SECTION_THICKNESS = 4
LYMPHOCYTE_SHARE = 0.4  # of the membranous stains
PUNCTATE_SHARE = 0.4  # of the cytoplasmic stains
FAINTEST = 0.7
STRONGEST = 3.2
STRONGEST_OF_TWO = 1.5  # a cell that is dark all over passes for a nucleus
DARKEST_DAB = 1.2, 2.4


def paint(pixels: np.ndarray, pattern: Pattern, mpp: float, rng: np.random.Generator) -> np.ndarray:
    """Returns a square picture without its own DAB, and with some cells stained in the pattern."""
    canvas = Canvas(len(pixels), mpp, rng)
    haematoxylin, real_dab = np.moveaxis(stain.dye_amounts(pixels).clip(0), -1, 0)
    haematoxylin = (haematoxylin - STANDARD_GLASS).clip(0) / (1 + real_dab)  # strong DAB passes for some of it

    is_punctate = pattern == (CYTOPLASMIC,) and canvas.chance(PUNCTATE_SHARE)
    rim = THINNEST_CYTOPLASM if CYTOPLASMIC in pattern and not is_punctate else THINNEST_RIM
    cells = _cells_for(pattern, rim, haematoxylin, canvas)

    specific = np.zeros_like(haematoxylin)
    for compartment in pattern:
        is_lesser = compartment == CYTOPLASMIC and len(pattern) > 1  # or it would hide the other
        painted = (_organelles if is_punctate else PAINTERS[compartment])(cells, canvas)
        share = canvas.between(0.35, 0.85) if is_lesser else 1
        specific = specific + painted * share
    strength = canvas.log_uniform(FAINTEST, STRONGEST_OF_TWO if len(pattern) > 1 else STRONGEST)
    dab = strength * specific * _levels_of_cells(cells, canvas) * _real_texture(real_dab, canvas)
    dab += _background(cells, 0.15 * min(1, strength) if pattern else 0.3, canvas)

    amounts = _scanned_amounts(cells.haematoxylin, dab * canvas.grain(0.3, canvas.between(0, 0.3)), canvas)
    return stain.as_pixels(amounts @ stain.STAINS[:2] + STANDARD_GLASS + 0.012 * canvas.noise(0.2)[..., None])


def _cells_for(pattern: Pattern, rim: float, haematoxylin: np.ndarray, canvas: Canvas) -> Cells:
    """Returns cells on which the pattern can be told, with at least such a rim around their nuclei."""
    are_lymphocytes = pattern == (MEMBRANOUS,) and canvas.chance(LYMPHOCYTE_SHARE)
    widest = WIDEST_LYMPHOCYTE if are_lymphocytes else WIDEST_CELL
    cells = grown_cells(haematoxylin, rim, widest, canvas) if canvas.chance(GROWN_SHARE) else None
    return cells or drawn_cells(haematoxylin, rim, widest, canvas)


def _real_texture(real_dab: np.ndarray, canvas: Canvas) -> np.ndarray:
    """Returns the fine detail of the real stain as factors, so that smoothness does not give a virtual one away."""
    deposit = real_dab + 0.1
    detail = deposit / ndimage.gaussian_filter(deposit, 1 / canvas.mpp)
    return detail ** canvas.between(0, 1.2)


def _scanned_amounts(haematoxylin: np.ndarray, dab: np.ndarray, canvas: Canvas) -> np.ndarray:
    """Returns the amounts of both dyes that a scanner would find. Thick DAB scatters light, and so turns grey."""
    counterstain = haematoxylin / (1 + canvas.between(0, 3) * dab)  # DAB keeps the other dye out
    darkest = canvas.between(*DARKEST_DAB)
    brown = darkest * np.tanh(dab / darkest)
    grey = canvas.between(0, 1) * (canvas.between(0, 0.4) * brown + canvas.between(0, 1.4) * np.tanh(dab / 2) ** 2)
    amounts = np.stack([counterstain + grey, brown], -1)
    return ndimage.gaussian_filter(amounts, canvas.log_uniform(0.1, 0.8) / canvas.mpp, axes=(0, 1))


def _levels_of_cells(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Returns how strongly each pixel's cell is stained. All may be, or a few, and one always is."""
    n_cells = cells.number.max() + 1
    is_positive = canvas.rng.random(n_cells) < 2 * canvas.between(0.1, 1) ** 1.5
    middle = np.hanning(canvas.side)
    in_full_view = (cells.nucleus + 0.3 * canvas.inside(cells.depth)) * np.outer(middle, middle)
    is_positive[cells.number.flat[in_full_view.argmax()]] = True
    levels = is_positive * np.exp(canvas.rng.normal(0, canvas.between(0.1, 0.45), n_cells))
    return ndimage.gaussian_filter(levels[cells.number], 0.5 / canvas.mpp)


def _background(cells: Cells, most: float, canvas: Canvas) -> np.ndarray:
    """Returns the faint brown that an antibody leaves on any tissue."""
    tissue = np.tanh(8 * ndimage.gaussian_filter(cells.haematoxylin, 1.5 / canvas.mpp))
    return most * canvas.between(0, 1) * tissue * canvas.grain(canvas.between(0.5, 6), 0.3)


def _nuclear(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Paints even or speckled nuclei, some of which leak a little into their cells."""
    speckles = canvas.grain(canvas.between(0.4, 1.2), canvas.between(0.05, 0.45))
    halo = ndimage.gaussian_filter(cells.nucleus, 1.5 / canvas.mpp)
    return cells.nucleus * speckles + canvas.between(0, 0.2) * halo


def _cytoplasmic(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Paints even or granular cytoplasm, which may lie to one side of the cell, and may stop short of its border."""
    granules = canvas.grain(canvas.between(0.3, 1.1), canvas.between(0.1, 0.7))
    sides = canvas.grain(canvas.between(2, 5), canvas.between(0.05, 0.6))
    body = canvas.inside((cells.depth - canvas.between(-1.5, 0.7)) / canvas.between(1, 3))
    return body * granules * sides * (1 - canvas.between(0.75, 1) * cells.nucleus)


def _organelles(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Paints dots in the cytoplasm, as of mitochondria or the Golgi apparatus. They tell even a thin one."""
    dots = (canvas.noise(canvas.between(0.4, 1.2)) - canvas.between(0, 1.1)).clip(0, 1)
    return _cytoplasmic(cells, canvas) * (canvas.between(0, 0.5) + 1.5 * dots)


def _membranous(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Paints whole or broken membranes, which are wider where they are cut at a slant, and tint the cytoplasm."""
    borders = _borders(cells.depth, canvas)
    deeper_depth = ndimage.shift(cells.depth, canvas.rng.normal(0, 2 / canvas.mpp, 2).round(), order=0, mode="nearest")
    deeper_borders = canvas.between(0, 0.5) * _borders(deeper_depth, canvas) * canvas.inside(cells.depth + 1)

    wrinkles = np.exp(-((canvas.noise(canvas.between(1, 2.5)) / 0.4) ** 2))
    tint = canvas.grain(1, 0.4) + canvas.between(0, 1) * wrinkles
    blush = canvas.between(0, 0.35) * canvas.inside(cells.depth) * tint

    around_nuclei = (borders + deeper_borders + blush) * (1 - canvas.between(0.6, 0.95) * cells.nucleus)
    beads = canvas.grain(0.5, canvas.between(0.1, 0.5))
    return 1.15 * (around_nuclei + _membrane_caps(cells, canvas)) * beads


def _borders(depth: np.ndarray, canvas: Canvas) -> np.ndarray:
    """Returns ruffled lines where the depth is 0, of uneven width and with gaps."""
    width = canvas.between(0.4, 1.7) * canvas.grain(2, canvas.between(0.1, 0.6))
    ruffled = depth + canvas.between(0, 0.55) * canvas.noise(0.6)
    line = np.exp(-(np.abs(ruffled / width) ** canvas.between(1, 2)))
    return line * canvas.grain(canvas.between(1.5, 4), canvas.between(0.15, 0.8))


def _membrane_caps(cells: Cells, canvas: Canvas) -> np.ndarray:
    """Paints the membrane above and below a cell. A section holds much of a small cell's, which tints its nucleus."""
    radius = max(cells.depth.max(), 1)
    in_the_section = min(1, (SECTION_THICKNESS / radius) ** 2)
    return canvas.between(0, 0.35) * in_the_section * canvas.inside(cells.depth) * canvas.grain(1.2, 0.35)


PAINTERS = {NUCLEAR: _nuclear, CYTOPLASMIC: _cytoplasmic, MEMBRANOUS: _membranous}
