"""Drawn stand-ins for stained cores. Their locations differ in pattern; a protein's colour says nothing about them."""

import csv
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from lakeloc.images.measuring.stain import DAB, HAEMATOXYLIN
from lakeloc.images.store.records import SEPARATOR

LOCATIONS = ("Microtubules", "Nucleus", "Plasma membrane", "Vesicles")
LOCATION_SETS = [*combinations(LOCATIONS, 1), *list(combinations(LOCATIONS, 2))[1:5]]
CELL_PITCH = 44


def draw_core(locations: Sequence[str], size: int, strength: float, rng: np.random.Generator) -> Image.Image:
    """Draws a round core of cells, of which a random fraction is stained at the locations with this strength of DAB."""
    counterstain = Image.new("L", (size, size))
    stain = Image.new("L", (size, size))
    blue = ImageDraw.Draw(counterstain)
    brown = ImageDraw.Draw(stain)
    blue.circle((size / 2, size / 2), size * 0.48, fill=70)

    stained_fraction = rng.uniform(0.4, 0.9)
    for centre in _cell_centres(size, rng):
        if np.hypot(*(centre - size / 2)) > size * 0.44:
            continue
        blue.circle(tuple(centre), 7, fill=200)
        if rng.random() < stained_fraction:
            for location in locations:
                _draw_pattern(brown, location, centre, rng)

    noise = rng.normal(0.03, 0.015, (size, size, 1))
    density = _dye_amounts(counterstain) * HAEMATOXYLIN + strength * _dye_amounts(stain) * DAB + noise
    return Image.fromarray((255 * np.exp(-density)).clip(0, 255).astype(np.uint8))


def _cell_centres(size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the points of a jittered grid over a square, as cells × (x, y)."""
    steps = np.arange(CELL_PITCH / 2, size, CELL_PITCH)
    grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    return grid + rng.normal(0, 4, grid.shape)


def _draw_pattern(brown: ImageDraw.ImageDraw, location: str, centre: np.ndarray, rng: np.random.Generator) -> None:
    """Stains one cell in a location's pattern: a disc, a ring, spots, or for any other location, fibres."""
    if location == "Nucleus":
        brown.circle(tuple(centre), 8, fill=255)
    elif location == "Plasma membrane":
        brown.circle(tuple(centre), rng.uniform(17, 21), outline=255, width=2)
    elif location == "Vesicles":
        for spot in centre + rng.uniform(-17, 17, (9, 2)):
            brown.circle(tuple(spot), 2, fill=255)
    else:
        for angle in rng.uniform(0, np.pi) + rng.normal(0, 0.2, 3):
            middle = centre + rng.uniform(-12, 12, 2)
            half_fibre = 17 * np.array([np.cos(angle), np.sin(angle)])
            brown.line([tuple(middle - half_fibre), tuple(middle + half_fibre)], fill=255, width=2)


def _dye_amounts(layer: Image.Image) -> np.ndarray:
    """Returns a drawn layer, slightly blurred, as amounts from 0 to 1 of height × width × 1."""
    blurred = layer.filter(ImageFilter.GaussianBlur(0.7))
    return np.asarray(blurred)[..., None] / 255


def write_synthetic(folder: Path, *, proteins_per_set: int, images_per_protein: int, size: int, seed: int = 0) -> Path:
    """Writes drawn cores and their manifest into a folder, and returns the manifest's path."""
    rng = np.random.default_rng(seed)
    manifest = folder / "manifest.csv"
    with open(manifest, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "protein", "tissue", "locations"])
        for number, locations in enumerate(LOCATION_SETS * proteins_per_set, start=1):
            protein = f"synthetic-{number:02}"
            strength = rng.uniform(0.9, 2)
            for image_number in range(images_per_protein):
                name = f"{protein}-{image_number}.jpg"
                draw_core(locations, size, strength, rng).save(folder / name, quality=90)
                writer.writerow([name, protein, "synthetic", SEPARATOR.join(locations)])
    return manifest
