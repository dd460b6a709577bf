"""Annotating a stored dataset of images: what the workers read, and the tables that their parts add up to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.engine.tasks import Annotation, Summary
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.splits import NAMES
from lakeloc.images.annotating.calls import BRANCHES, call_columns, scored_branches
from lakeloc.images.annotating.options import ImageAnnotateOptions
from lakeloc.images.annotating.preparing import PreparedImage, packed, prepare
from lakeloc.images.annotating.scoring import ImageGroup, Scorer, SlideTally
from lakeloc.images.store.parts import EncodedImage, StoredImage, split_into_batches, stored_images
from lakeloc.images.store.records import (
    BOX,
    CELL,
    CELLS,
    CORE,
    DIRECT_COLUMNS,
    IMAGE_ID,
    PROTEINS,
    REGION,
    REGION_CLASS,
    SEPARATOR,
    SLIDE,
    SLIDES,
    ImageCard,
    ImageManifest,
    ImagePart,
)
from lakeloc.images.store.standard import describe_unknown_scale
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import LABEL, Dataset, PartRows, rows_by_part
from lakeloc.lake.records.footers import RunFacts
from lakeloc.lake.root import Lake
from lakeloc.spec import Annotate
from lakeloc.storage.parquet import read_parquet
from lakeloc.tabular.sampling import evenly_spaced
from lakeloc.tabular.sheets import read_map
from lakeloc.tabular.text import as_map

TALLIED_COLUMNS = [
    *DIRECT_COLUMNS, *BRANCHES, "split", "true_locations", "meta", "is_unknown", "unknown_reason", "slide", "locations",
    REGION_CLASS, "n_by_intensity",
]  # fmt: skip
"""The columns of a part's predictions that the driver adds up."""
EXAMPLES_FOR_INT8 = 16


def _parse_region(box: str | None) -> dict[str, int] | None:
    """Returns the fields of a slide's region from the index's "x,y,width,height"; None for a plain image."""
    if not box:
        return None
    return dict(zip(REGION.names, map(int, box.split(",")), strict=True))


def _read_block(
    lake: Lake,
    meta_columns: list[str],
    prepare_image: Callable[[EncodedImage], PreparedImage],
    part_rows: PartRows[ImagePart],
) -> pa.Table:
    """Returns a row for each image: its input to the model, and the columns that its prediction will carry."""
    index = part_rows.index(lake, [*DIRECT_COLUMNS, LABEL, SLIDE, BOX, *meta_columns])
    places = part_rows.index(lake, [CORE, REGION_CLASS])
    regions = [_parse_region(box) for box in index[BOX].to_pylist()]
    return pa.table({
        "image": packed(prepare_image(image.load()) for image in stored_images(lake, part_rows)),
        "row": part_rows.first_row + part_rows.rows.astype(np.int64),
        "split": pa.array(NAMES).take(part_rows.codes),
        "true_locations": pc.split_pattern(index[LABEL], SEPARATOR),
        "slide": index[SLIDE],
        "region": pa.array(regions, REGION),
        "meta": as_map(index, meta_columns),
        **{name: index[name] for name in DIRECT_COLUMNS},
        **{name: places[name] for name in places.column_names},
    })  # fmt: skip


def _cell_rows(part_url: str) -> pa.Table:
    """Returns a row for each cell of a part's images. A region's cells get their places on the slide."""
    images = read_parquet(part_url, ["row", IMAGE_ID, "slide", "region", "cells"]).combine_chunks()
    rows = images.drop_columns("cells").take(pc.list_parent_indices(images["cells"]))
    cells = pc.list_flatten(images["cells"])
    for name in CELL.names:
        values = pc.struct_field(cells, name)
        if name in REGION.names:
            values = pc.add(values, pc.struct_field(rows["region"], name).fill_null(0))
        rows = rows.append_column(name, values)
    return rows


def _calibration_images(lake: Lake, batches: Sequence[PartRows[ImagePart]]) -> list[StoredImage]:
    """Returns a few images from all over the dataset, on which int8 measures its ranges."""
    sampled_batches = evenly_spaced(batches, EXAMPLES_FOR_INT8)
    images = [image for batch in sampled_batches for image in stored_images(lake, batch)]
    return evenly_spaced(images, EXAMPLES_FOR_INT8)


def _load_predictor(
    model: StoredModel[ImageCard], spec: Annotate, int8_examples: list[StoredImage], device: str
) -> Callable[[pa.Table], pa.Table]:
    """Returns the model's predictor on a device. On a CPU it is quantised, if there are examples for that."""
    from lakeloc.images.annotating.predictor import ImagePredictor  # a driver on Ray never needs torch

    predictor = ImagePredictor(model, spec.unknown_below, spec.batch_size, device, spec.options(ImageAnnotateOptions))
    if int8_examples and device == "cpu":
        predictor.use_int8([image.load() for image in int8_examples])
    return predictor


def scale_warnings(model: StoredModel[ImageCard], dataset: Dataset[ImageManifest]) -> list[str]:
    """Returns a warning if the scale of the model or of some images is not known, unless it was trained on them."""
    manifest = dataset.manifest
    if manifest.run == model.card.dataset.run:
        return []

    if not model.card.settings.mpp:
        remedy = "Check that the magnifications agree, or train with an mpp column."
        return [f"the scale that {model} was trained at is not known, so images are read as they are. {remedy}"]

    n_without_mpp = manifest.n_rows - manifest.n_with_mpp
    if n_without_mpp > 0:
        remedy = "If you know it, give the manifest an mpp column, or --set mpp=NUMBER."
        return [f"the {describe_unknown_scale(n_without_mpp, model.card.settings)}. {remedy}"]
    return []


class ImageAnnotation(Annotation):
    """A model of images applied to a dataset: the work for the tasks, and the driver's sums of their predictions."""

    def __init__(
        self, dataset: Dataset[ImageManifest], model: StoredModel[ImageCard], spec: Annotate, splits: np.ndarray
    ) -> None:
        options = spec.options(ImageAnnotateOptions)
        if options.int8 and "p" not in model.card.settings.branches:
            raise InputError(f"int8 speeds up branch P, which {model} does not have. Leave it out.")
        lake = dataset.lake
        self.model = model
        self.labels = model.card.labels
        self.settings = model.card.settings
        self.branches = scored_branches(self.settings)

        selected = rows_by_part(dataset.manifest.parts, splits)
        self.ranges = [batch for part_rows in selected for batch in split_into_batches(part_rows)]
        self.label_map = read_map(lake.resolve(spec.label_map)) if spec.label_map else {}
        group_columns = dict.fromkeys(dataset.column(name, "--group-by") for name in options.group_by)
        self.group_by = [name for name in group_columns if name != "protein"]

        # What the tasks run.
        meta_columns = [name for name in dataset.manifest.columns if name not in DIRECT_COLUMNS]
        int8_examples = _calibration_images(lake, self.ranges) if options.int8 else []
        prepare_image = partial(prepare, settings=self.settings, with_nuclei=options.nuclei)
        self.read = partial(_read_block, lake, meta_columns, prepare_image)
        self.read_for_gpu = partial(_read_block, lake, meta_columns, partial(prepare_image, for_gpu=True))
        self.load = partial(_load_predictor, model, spec, int8_examples)
        n_images = 0 if options.int8 else np.count_nonzero(splits >= 0)  # int8 is for CPUs
        self.operations = n_images * self.settings.operations_per_image
        self.tally = methodcaller("select", TALLIED_COLUMNS)

        self.facts = RunFacts()
        self.warnings = model.card.caveats() + scale_warnings(model, dataset)

        # What the driver adds up.
        self.scorer = Scorer(self.labels, bool(self.settings.multi_label), self.label_map, self.branches)
        self.protein_groups: dict[tuple[Any, ...], ImageGroup] = defaultdict(ImageGroup)
        self.slides: dict[tuple[str, str | None], SlideTally] = defaultdict(SlideTally)
        self.refused_by_reason: dict[str, list[str]] = defaultdict(list)
        self.n_rows = 0
        self.n_unknown = 0
        self.with_cells = options.cells

    def add(self, sums: pa.Table) -> None:
        """Adds one part's predictions to the sums of the metrics, the proteins and the slides."""
        for row in sums.to_pylist():
            self._add_image(row)

    def _add_image(self, row: dict[str, Any]) -> None:
        """Adds one image's prediction. A refused image has no scores; one with a low score has them, and is unknown."""
        self.n_rows += 1
        self.n_unknown += row["is_unknown"]

        scores = np.array([row[branch] for branch in self.branches]) if row["d+p"] else None
        truth = row["true_locations"] or []
        if scores is None:
            self.refused_by_reason[row["unknown_reason"]].append(row[IMAGE_ID])

        if row["slide"]:
            called_scores = None if row["is_unknown"] else _fused(scores)
            slide = self.slides[row["slide"], row[REGION_CLASS]]
            slide.add(called_scores, row["locations"])
            slide.n_by_intensity += row["n_by_intensity"] or 0

        self.scorer.add(row["split"], "image", scores, truth)

        if row["protein"]:
            columns = dict(row["meta"]) | {name: row[name] for name in DIRECT_COLUMNS}
            group_values = tuple((name, columns[name]) for name in self.group_by)
            self.protein_groups[row["protein"], group_values, row["split"]].add(scores, truth)

    def long_tables(self, part_urls: Sequence[str]) -> dict[str, Iterable[pa.Table]]:
        """Returns the table of cells, if the job asks for it."""
        return {CELLS.name: map(_cell_rows, part_urls)} if self.with_cells else {}

    def summarise(self) -> Summary:
        """Scores the proteins, and returns the run's tables, facts and warnings."""
        for (_, _, split), group in self.protein_groups.items():
            self.scorer.add(split, "protein", group.mean_scores, sorted(group.truth))

        tables = {
            "metrics": pa.Table.from_pylist(list(self.scorer.metric_rows())),
            "confusion": pa.Table.from_pylist(list(self.scorer.confusion_rows())),
            PROTEINS.name: self._protein_table(),
        }
        if self.slides:
            tables[SLIDES.name] = self._slide_table()

        facts = RunFacts(n_rows=self.n_rows, unknown_fraction=self.n_unknown / self.n_rows)
        return Summary(tables, facts, self._result_warnings())

    def _protein_table(self) -> pa.Table:
        """Returns a row for each protein, group and split, with the call from its images' mean scores."""
        rows = []
        for (protein, group_values, split), group in self.protein_groups.items():
            row = {
                "protein": protein,
                "meta": list(group_values),
                "split": split,
                "n_images": group.n_images,
                **call_columns(_fused(group.mean_scores), self.labels, self.settings),
                "true_locations": sorted(group.truth) or None,
            }
            rows.append(row)
        return pa.Table.from_pylist(rows, PROTEINS.schema)

    def _slide_table(self) -> pa.Table:
        """Returns a row for each slide and class of regions, with the call from its regions' mean scores."""
        rows = [
            {"slide": name, REGION_CLASS: region_class} | slide.summary(self.labels, self.settings)
            for (name, region_class), slide in self.slides.items()
        ]
        return pa.Table.from_pylist(rows, SLIDES.schema)

    def _result_warnings(self) -> list[str]:
        """Returns the warnings about images that were refused, and about those that the metrics leave out."""
        warnings = [
            f"{len(ids):,} images get no location ({reason}): {short_list(ids, 3)}."
            for reason, ids in self.refused_by_reason.items()
        ]
        left_out = self.scorer.left_out
        if left_out:
            warnings.append(
                f"The metrics leave out {left_out.total():,} labelled images, whose locations {self.model} "
                f"does not have by that name ({short_list(left_out, 5)}). --label-map translates names."
            )
        return warnings


def _fused(scores: np.ndarray | None) -> np.ndarray | None:
    """Returns the row of D+P from scores of branches × labels, if there are any."""
    return None if scores is None else scores[-1]
