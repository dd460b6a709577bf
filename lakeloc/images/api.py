"""A model of images in a notebook."""

import os
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
from PIL.Image import Image

from lakeloc.contracts import InputError
from lakeloc.images.store.records import ImageCard
from lakeloc.results.model import Location, Model, as_frame


class ImageModel(Model[ImageCard]):
    def predict(
        self, images: Iterable[Location | Image] | Location, *, unknown_below: float | None = None
    ) -> pd.DataFrame:
        """One row an image, with the prediction columns of `image_predictions`. Give paths, URLs or PIL images."""
        from lakeloc.images.annotating.predictor import CALLS, ImagePredictor
        from lakeloc.images.reading.fetching import stored_form

        if not (listed := [images] if isinstance(images, str | os.PathLike) else list(images)):
            raise InputError("There is no image to predict. Give paths, URLs or PIL images.")
        predictor = ImagePredictor(self._stored, unknown_below, None, self._device)
        rows = pa.concat_tables(predictor.calls([stored_form(image)]) for image in listed).select(CALLS)
        ids = pa.array([None if isinstance(image, Image) else os.fspath(image) for image in listed], pa.string())
        return as_frame(rows.add_column(0, "image_id", ids))
