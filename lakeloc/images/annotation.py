"""Annotating a stored dataset of images: what the workers read, and the tables that their parts add up to."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.contracts import InputError, ReadParts, Summary, some
from lakeloc.evaluation.splits import NAMES
from lakeloc.images.calls import BRANCHES, named
from lakeloc.images.manifest import SEPARATOR
from lakeloc.images.scoring import Group, Scorer
from lakeloc.images.store import IMAGE_ID, Record, places
from lakeloc.lake.datasets import LABEL, Dataset, Piece
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.lake.schemas import RESULTS
from lakeloc.spec import Annotate
from lakeloc.tabular.sheets import read_map
from lakeloc.tabular.text import as_map

if TYPE_CHECKING:
    from lakeloc.images.predictor import ImagePredictor

OWN_COLUMNS = (IMAGE_ID, "protein", "tissue")


@dataclass(frozen=True)
class ImageSource:
    lake: Lake
    pieces: list[Piece]
    meta_columns: list[str]

    def ranges(self) -> list[Piece]:
        return self.pieces

    def read(self, piece: Piece) -> tuple[list[Record], pa.Table]:
        index = piece.index(self.lake, [*OWN_COLUMNS, LABEL, *self.meta_columns])
        rows = {
            "row": piece.first_row + piece.rows,
            "split": pa.array(NAMES).take(piece.tags[piece.rows]),
            "true_locations": pc.split_pattern(index[LABEL], SEPARATOR),
            "meta": as_map(index, self.meta_columns),
        }
        return [place.load() for place in places(self.lake, piece)], pa.table(
            rows | {name: index[name] for name in OWN_COLUMNS}
        )


def _load(model: StoredModel, unknown_below: float | None, batch_size: int | None, device: str) -> "ImagePredictor":
    from lakeloc.images.predictor import ImagePredictor  # the driver never needs torch

    return ImagePredictor(model, unknown_below, batch_size, device)


class ImageAnnotation:
    table = "image_predictions"

    def __init__(self, dataset: Dataset, model: StoredModel, spec: Annotate, splits: np.ndarray) -> None:
        if spec.vote_by or spec.gene_map:
            raise InputError(f"--vote-by and gene_map are for cells, and {dataset} holds images. Try --group-by.")
        self.model = model
        self.label_map = read_map(dataset.lake.resolve(spec.label_map)) if spec.label_map else {}
        grouping = (dataset.column(name, "--group-by") for name in spec.group_by)
        self.group_by = [name for name in dict.fromkeys(grouping) if name != "protein"]
        meta_columns = [name for name in dataset.manifest["columns"] if name not in OWN_COLUMNS]
        self.source = ImageSource(dataset.lake, dataset.pieces(splits), meta_columns)
        self.load = partial(_load, model, spec.unknown_below, spec.batch_size)
        self.facts: dict[str, Any] = {}
        self.warnings: list[str] = []

    def summarise(self, read_parts: ReadParts) -> Summary:
        labels, multi_label = self.model.card["labels"], self.model.card["settings"]["multi_label"]
        scorer = Scorer(labels, multi_label, self.label_map)
        groups: dict[tuple[Any, ...], Group] = defaultdict(Group)
        n_rows, n_unknown, blank = 0, 0, []
        for part in read_parts([*OWN_COLUMNS, *BRANCHES, "split", "true_locations", "meta", "is_unknown"]):
            for row in part.to_pylist():
                scores = np.array([row[branch] for branch in BRANCHES]) if row["d"] else None
                n_rows, n_unknown = n_rows + 1, n_unknown + row["is_unknown"]
                blank += [row[IMAGE_ID]] if scores is None else []
                scorer.add(row["split"], "image", scores, row["true_locations"] or [])
                if row["protein"]:
                    columns = dict(row["meta"]) | {name: row[name] for name in OWN_COLUMNS}
                    key = row["protein"], tuple((name, columns[name]) for name in self.group_by), row["split"]
                    groups[key].add(scores, row["true_locations"] or [])
        proteins = []
        for (protein, meta, split), group in groups.items():
            scorer.add(split, "protein", group.scores, sorted(group.truth))
            own = {"protein": protein, "meta": list(meta), "split": split, "n_images": group.n_images}
            fused = None if group.scores is None else group.scores[-1]
            proteins.append(own | named(fused, labels, multi_label) | {"true_locations": sorted(group.truth) or None})
        warnings = (
            [f"{len(blank):,} images show no tissue or no stain, and get no location: {some(blank, 3)}."]
            if blank
            else []
        )
        if scorer.left_out:
            warnings.append(
                f"The metrics leave out {scorer.left_out.total():,} labelled images, "
                f"whose locations {self.model} does not "
                f"have by that name ({some(scorer.left_out, 5)}). --label-map translates names."
            )
        tables = {
            name: pa.Table.from_pylist(list(scorer.rows(name)), RESULTS[name]) for name in ("metrics", "confusion")
        }
        tables["protein_predictions"] = pa.Table.from_pylist(proteins, RESULTS["protein_predictions"])
        return Summary(tables, {"n_rows": n_rows, "unknown_fraction": n_unknown / n_rows}, warnings)

    def rows(self, read_parts: ReadParts) -> Iterator[pa.Table]:
        return read_parts(None)
