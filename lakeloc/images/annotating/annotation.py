"""Annotating a stored dataset of images: what the workers read, and the tables that their parts add up to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.contracts import Annotation, InputError, Summary, short_list
from lakeloc.evaluation.splits import NAMES
from lakeloc.images.annotating.calls import BRANCHES, named
from lakeloc.images.annotating.scoring import Group, Scorer, Slide
from lakeloc.images.store.parts import StoredImage, in_batches, stored_images
from lakeloc.images.store.records import (
    BOX,
    IMAGE_ID,
    PROTEINS,
    REGION,
    SEPARATOR,
    SLIDE,
    SLIDES,
    ImageCard,
    ImageManifest,
    ImagePart,
)
from lakeloc.lake.datasets import LABEL, Dataset, PartRows, rows_by_part
from lakeloc.lake.models import StoredModel
from lakeloc.lake.records import RunFacts
from lakeloc.lake.root import Lake
from lakeloc.spec import Annotate
from lakeloc.tabular.sheets import read_map
from lakeloc.tabular.text import as_map

OWN_COLUMNS = (IMAGE_ID, "protein", "tissue")
EXAMPLES_FOR_INT8 = 16


def _read(lake: Lake, meta_columns: list[str], own: PartRows[ImagePart]) -> pa.Table:
    index = own.index(lake, [*OWN_COLUMNS, LABEL, SLIDE, BOX, *meta_columns])
    boxes = (box and dict(zip(REGION.names, map(int, box.split(",")), strict=True)) for box in index[BOX].to_pylist())
    return pa.table({
        "image": pa.array([vars(image.load()) for image in stored_images(lake, own)]),
        "row": own.first_row + own.rows.astype(np.int64),
        "split": pa.array(NAMES).take(own.codes),
        "true_locations": pc.split_pattern(index[LABEL], SEPARATOR),
        "slide": index[SLIDE],
        "region": pa.array(boxes, REGION),
        "meta": as_map(index, meta_columns),
        **{name: index[name] for name in OWN_COLUMNS},
    })  # fmt: skip


def _spread(items: Sequence[Any]) -> list[Any]:
    return [items[n] for n in np.linspace(0, len(items) - 1, min(len(items), EXAMPLES_FOR_INT8)).astype(int)]


def _load(
    model: StoredModel[ImageCard], spec: Annotate, examples: list[StoredImage], device: str
) -> Callable[[pa.Table], pa.Table]:
    from lakeloc.images.annotating.predictor import ImagePredictor  # a driver on Ray never needs torch

    predictor = ImagePredictor(model, spec.unknown_below, spec.batch_size, device)
    if examples and device == "cpu":
        predictor.use_int8([image.load() for image in examples])
    return predictor


def scale_warnings(model: StoredModel[ImageCard], dataset: Dataset[ImageManifest]) -> list[str]:
    manifest, mpp = dataset.manifest, model.card.settings.mpp
    if manifest.run == model.card.dataset.run:
        return []
    if not mpp:
        remedy = "Check that the magnifications agree, or train with an mpp column."
        return [f"the scale that {model} was trained at is not known, so images are read as they are. {remedy}"]
    cause = f"the scale of {manifest.n_rows - manifest.n_with_mpp:,} images is not known"
    remedy = "If that is wrong, give the manifest an mpp column, or --set mpp=NUMBER."
    return [f"{cause}, so they are taken to have {mpp:g} microns a pixel. {remedy}"] * (
        manifest.n_with_mpp < manifest.n_rows
    )


class ImageAnnotation(Annotation):
    def __init__(
        self, dataset: Dataset[ImageManifest], model: StoredModel[ImageCard], spec: Annotate, splits: np.ndarray
    ) -> None:
        if spec.vote_by or spec.gene_map:
            raise InputError(f"--vote-by and gene_map are for cells, and {dataset} holds images. Try --group-by.")
        self.model, self.ranges = (
            model,
            [batch for own in rows_by_part(dataset.manifest.parts, splits) for batch in in_batches(own)],
        )
        self.label_map = read_map(dataset.lake.resolve(spec.label_map)) if spec.label_map else {}
        grouping = (dataset.column(name, "--group-by") for name in spec.group_by)
        self.group_by = [name for name in dict.fromkeys(grouping) if name != "protein"]
        self.read = partial(_read, dataset.lake, [name for name in dataset.manifest.columns if name not in OWN_COLUMNS])
        sampled = _spread(self.ranges) if spec.int8 else []
        examples = _spread([image for own in sampled for image in stored_images(dataset.lake, own)])
        self.load = partial(_load, model, spec, examples)
        self.facts, self.warnings = RunFacts(), scale_warnings(model, dataset)
        self.tally = methodcaller(
            "select",
            [
                *OWN_COLUMNS,
                *BRANCHES,
                "split",
                "true_locations",
                "meta",
                "is_unknown",
                "unknown_reason",
                "slide",
                "locations",
            ],
        )
        self.scorer = Scorer(model.card.labels, bool(model.card.settings.multi_label), self.label_map)
        self.groups: dict[tuple[Any, ...], Group] = defaultdict(Group)
        self.slides: dict[str, Slide] = defaultdict(Slide)
        self.n_rows, self.n_unknown, self.refused = 0, 0, defaultdict[str, list[str]](list)

    def add(self, sums: pa.Table) -> None:
        for row in sums.to_pylist():
            scores = np.array([row[branch] for branch in BRANCHES]) if row["d"] else None
            self.n_rows, self.n_unknown = self.n_rows + 1, self.n_unknown + row["is_unknown"]
            if scores is None:
                self.refused[row["unknown_reason"]].append(row[IMAGE_ID])
            if row["slide"]:
                self.slides[row["slide"]].add(
                    None if scores is None or row["is_unknown"] else scores[-1], row["locations"]
                )
            self.scorer.add(row["split"], "image", scores, row["true_locations"] or [])
            if row["protein"]:
                columns = dict(row["meta"]) | {name: row[name] for name in OWN_COLUMNS}
                key = row["protein"], tuple((name, columns[name]) for name in self.group_by), row["split"]
                self.groups[key].add(scores, row["true_locations"] or [])

    def summarise(self) -> Summary:
        labels, multi_label = self.model.card.labels, bool(self.model.card.settings.multi_label)
        scorer, groups = self.scorer, self.groups
        proteins = []
        for (protein, meta, split), group in groups.items():
            scorer.add(split, "protein", group.scores, sorted(group.truth))
            own = {"protein": protein, "meta": list(meta), "split": split, "n_images": group.n_images}
            fused = None if group.scores is None else group.scores[-1]
            proteins.append(own | named(fused, labels, multi_label) | {"true_locations": sorted(group.truth) or None})
        warnings = [
            f"{len(ids):,} images get no location ({reason}): {short_list(ids, 3)}."
            for reason, ids in self.refused.items()
        ]
        if scorer.left_out:
            warnings.append(
                f"The metrics leave out {scorer.left_out.total():,} labelled images, whose locations {self.model} "
                f"does not have by that name ({short_list(scorer.left_out, 5)}). --label-map translates names."
            )
        tables = {name: pa.Table.from_pylist(list(scorer.rows(name))) for name in ("metrics", "confusion")}
        tables[PROTEINS.name] = pa.Table.from_pylist(proteins, PROTEINS.schema)
        if self.slides:
            slides = [{"slide": name} | slide.summary(labels, multi_label) for name, slide in self.slides.items()]
            tables[SLIDES.name] = pa.Table.from_pylist(slides, SLIDES.schema)
        return Summary(tables, RunFacts(n_rows=self.n_rows, unknown_fraction=self.n_unknown / self.n_rows), warnings)
