"""Training pictures as another laboratory might have stained and scanned them."""

import io

import numpy as np
from PIL import Image, ImageFilter

from lakeloc.images.measuring import stain
from lakeloc.images.model.settings import ImageSettings

COARSE_SHARE = 0.2  # of the pictures that are scanned anew


def augment(pixels: np.ndarray, settings: ImageSettings, rng: np.random.Generator) -> np.ndarray:
    """Returns the picture randomly rotated, flipped, shifted in its stain, and perhaps scanned anew."""
    angle = rng.uniform(-settings.rotation, settings.rotation)
    rotated = Image.fromarray(pixels).rotate(angle, Image.Resampling.BILINEAR, fillcolor="white")

    row_step = rng.choice([1, -1])
    column_step = rng.choice([1, -1])
    pixels = np.asarray(rotated)[::row_step, ::column_step]

    if settings.stain_shift:
        pixels = stain.shift(pixels, settings.stain_shift, rng)
    if settings.rescanning and rng.random() < settings.rescanning:
        pixels = _with_other_optics(_with_other_contrast(pixels, rng), rng)
    return pixels


def _with_other_contrast(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds the errors that normalising leaves: each dye has another curve, and shows a little as the other."""
    density = stain.DENSITY.take(pixels)
    amounts = stain.dye_amounts(pixels).clip(0)
    bent = amounts ** np.exp(rng.uniform(-0.3, 0.3, 2)).astype(np.float32)

    counterstain_gain = np.exp(rng.uniform(-0.7, 0.3))  # many laboratories counterstain faintly
    blue_as_brown, brown_as_blue = rng.uniform(-0.15, 0.2, 2)
    mixing = np.array([[counterstain_gain, blue_as_brown], [brown_as_blue, 1]], np.float32)
    glass = rng.uniform(-0.04, 0.06, 2).astype(np.float32)
    return stain.as_pixels(density + (bent @ mixing + glass - amounts) @ stain.STAINS[:2])


def _with_other_optics(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blurs or sharpens the picture, and compresses it. Some pictures are scanned at a lower magnification."""
    picture = Image.fromarray(pixels)
    size = picture.size
    is_coarse = rng.random() < COARSE_SHARE
    if is_coarse:
        side = round(picture.width / rng.uniform(1.5, 3.5))
        picture = picture.resize((side, side), Image.Resampling.BICUBIC)
    elif rng.random() < 0.5:
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.9)))
    else:
        picture = picture.filter(ImageFilter.UnsharpMask(rng.uniform(0.7, 2), int(rng.integers(100)), 0))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=int(rng.integers(45, 98)), subsampling=int(rng.choice([0, 2])))
    return np.asarray(Image.open(file).resize(size, Image.Resampling.LANCZOS))
