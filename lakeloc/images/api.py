"""A model of images in a notebook."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from PIL.Image import Image

from lakeloc import console, storage
from lakeloc.errors import InputError
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.ingest.options import IngestImages
from lakeloc.images.store.records import ImageCard
from lakeloc.lake.root import Lake
from lakeloc.results.model import Location, Model, as_frame, warn
from lakeloc.spec import parse_as


class _Query(NamedTuple):
    """One image to predict, with the id and the microns a pixel that its source gives it."""

    image_id: str | None
    image: Location | Image
    mpp: float | None
    scene: int | None = None


class ImageModel(Model[ImageCard]):
    """A trained model that locates proteins in images of stained tissue, in this process."""

    def predict(
        self,
        images: Iterable[Location | Image] | Location | Image,
        *,
        unknown_below: float | None = None,
        progress: bool = True,
        mpp: float | None = None,
        compartment: str | None = None,
        intensity_limits: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Locates the protein in each image in this process, as `lakeloc annotate` would, and stores nothing.

        Args:
            images: An image's path or URL, a PIL image, a folder of images or a manifest; or a list of any of these.
            unknown_below: The score under which an image's best location counts as unknown. By default none does.
            progress: Show how many images are done.
            mpp: The images' microns a pixel. The default is a manifest's column, and then what each file tells.
            compartment: Where cells are graded: "nucleus", "cytoplasm" or "membrane". The default is the one called.
            intensity_limits: The three optical densities of DAB above which a cell has the intensity 1, 2 and 3.

        Returns:
            A row for each image, with `image_id`, `locations`, `scores`, `stained_fraction`, `is_unknown`,
            `patches`, `unknown_reason`, `n_nuclei`, `positive_fraction`, `intensity` and `h_score`. Whole slides,
            regions and the table of cells go through `lakeloc.annotate`.
        """
        from lakeloc.images.annotating.predictor import CALL_COLUMNS, ImagePredictor
        from lakeloc.images.ingest.fetching import record_as_stored
        from lakeloc.images.store.standard import describe_unknown_scale

        sources = [images] if isinstance(images, str | os.PathLike | Image) else images
        queries = [query for source in sources for query in _list_queries(source)]
        if not queries:
            raise InputError("There is no image to predict. Give paths, URLs or PIL images.")

        keys = {"compartment": compartment, "intensity_limits": intensity_limits}
        options = parse_as(ImageAnnotateOptions, keys, "predict")
        predictor = ImagePredictor(self._stored, unknown_below, None, self._device, options)
        rows = []
        n_without_mpp = 0
        with console.progress("Locating (images)", quiet=not progress) as update:
            for query in queries:
                record = record_as_stored(query.image, mpp or query.mpp, query.scene)
                rows.append(predictor.calls([record]).select(CALL_COLUMNS))
                if record.mpp is None:
                    n_without_mpp += 1
                update(len(rows), len(queries))

        card = self._stored.card
        warn(card.caveats())
        if n_without_mpp and card.settings.mpp:
            warn([f"The {describe_unknown_scale(n_without_mpp, card.settings)}."])

        ids = pa.array([query.image_id for query in queries], pa.string())
        return as_frame(pa.concat_tables(rows).add_column(0, "image_id", ids))


def _list_queries(source: Location | Image) -> Iterator[_Query]:
    """Yields the images that one argument stands for: all those of a folder or a manifest, or else just itself."""
    from lakeloc.images.formats.manifest import Entry, is_manifest
    from lakeloc.images.formats.slides import with_scenes
    from lakeloc.images.ingest.catalogue import build_catalogue

    if isinstance(source, Image):
        yield _Query(None, source, None)
        return

    url = storage.resolve(os.fspath(source), os.getcwd())
    files = [] if storage.is_web(url) else storage.files(url)
    is_folder_or_manifest = bool(files) and (files[0].url != url or is_manifest(files[0]))
    if is_folder_or_manifest:
        entries = build_catalogue(Lake(os.getcwd()), IngestImages(name="query", sources=[url])).entries
    else:
        entries = with_scenes(Entry(os.fspath(source), url, {}))
    for entry in entries:
        yield _Query(entry.id, entry.url, entry.mpp, entry.scene)
