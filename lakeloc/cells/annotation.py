"""Annotating a stored dataset of cells: what the workers read, and the tables that their parts add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells import fit
from lakeloc.cells.genes.naming import Genes
from lakeloc.cells.store import CELL_ID, Cells, read_cells, read_genes
from lakeloc.cells.voting import CLUSTER, Vote
from lakeloc.contracts import InputError, ReadParts, Summary, some
from lakeloc.evaluation import calibration, metrics
from lakeloc.evaluation.splits import NAMES
from lakeloc.lake.datasets import LABEL, Dataset, Piece
from lakeloc.lake.models import StoredModel
from lakeloc.lake.root import Lake
from lakeloc.spec import Annotate
from lakeloc.tabular.sheets import read_map, unused_map
from lakeloc.tabular.text import as_map

if TYPE_CHECKING:
    from lakeloc.cells.predictor import CellPredictor

CellBatch = tuple[Cells, np.ndarray, pa.Table]
"""Cells, the position of each of their genes among the model's, and columns to pass on."""


@dataclass(frozen=True)
class CellSource:
    lake: Lake
    pieces: list[Piece]
    positions: dict[str, np.ndarray]
    obs_columns: list[str]
    vote_by: str | None

    def ranges(self) -> list[Piece]:
        return self.pieces

    def read(self, piece: Piece) -> CellBatch:
        index = piece.index(self.lake, [CELL_ID, LABEL, *self.obs_columns, *filter(None, [self.vote_by])])
        rows = {
            "row": piece.first_row + piece.rows,
            "cell_id": index[CELL_ID],
            "source": pa.repeat(piece.part["source"], index.num_rows),
            "split": pa.array(NAMES).take(piece.tags[piece.rows]),
            "true_type": index[LABEL],
            "obs": as_map(index, self.obs_columns),
        }
        if self.vote_by:
            rows[CLUSTER] = index[self.vote_by]
        return read_cells(self.lake, piece.part, piece.rows), self.positions[piece.part["genes"]], pa.table(rows)


def _load(model: StoredModel, unknown_below: float | None, batch_size: int | None, device: str) -> "CellPredictor":
    from lakeloc.cells.predictor import CellPredictor  # the driver never needs torch

    return CellPredictor(model, unknown_below, batch_size, device)


class CellAnnotation:
    table = "cell_predictions"

    def __init__(self, dataset: Dataset, model: StoredModel, spec: Annotate, splits: np.ndarray) -> None:
        if spec.group_by:
            raise InputError(f"--group-by groups images into proteins, and {dataset} holds cells. Try --vote-by.")
        lake, pieces = dataset.lake, dataset.pieces(splits)
        self.dataset, self.model, self.vote = dataset, model, Vote() if spec.vote_by else None
        self.label_map = read_map(lake.resolve(spec.label_map)) if spec.label_map else {}
        gene_map = read_map(lake.resolve(spec.gene_map)) if spec.gene_map else {}
        wanted = Genes(model.card["genes"], model.card["aliases"])
        species = {file["source"]: file["species"] for file in dataset.manifest["files"]}
        positions, found, self.warnings = {}, [], []
        for path, source in {piece.part["genes"]: piece.part["source"] for piece in pieces}.items():
            genes = read_genes(lake.url(path))
            query = source if len(species) > 1 else str(dataset)
            renamed = genes.renamed(gene_map) if gene_map else genes
            self.warnings += unused_map(spec.gene_map, gene_map, renamed != genes)
            positions[path] = renamed.positions_in(wanted)
            found.append(len(set(positions[path].tolist()) - {-1}))
            self.warnings += fit.check_species(model, query, species[source], spec.allow_other_species)
            self.warnings += fit.check_overlap(model, query, found[-1], genes.symbols, spec.min_genes)
        names = {*dataset.manifest["labels"], *model.card["labels"]}
        self.warnings += unused_map(spec.label_map, self.label_map, not names.isdisjoint(self.label_map))
        self.facts = {"species": dataset.manifest["species"], "genes_found": min(found), "genes_expected": len(wanted)}
        vote_by = dataset.column(spec.vote_by, "--vote-by") if spec.vote_by else None
        self.source = CellSource(lake, pieces, positions, dataset.manifest["map_columns"], vote_by)
        self.load = partial(_load, model, spec.unknown_below, spec.batch_size)

    def summarise(self, read_parts: ReadParts) -> Summary:
        known = {self.label_map.get(label, label) for label in self.model.card["labels"]}
        confusions: dict[str, Counter[tuple[str, str | None]]] = defaultdict(Counter)
        gaps: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(calibration.BINS))
        n_rows = n_empty = n_unknown = 0
        for part in read_parts(["split", "true_type", "cell_type", "confidence", "is_unknown", CLUSTER]):
            n_rows, n_empty = n_rows + part.num_rows, n_empty + part["cell_type"].null_count
            n_unknown += pc.sum(part["is_unknown"]).as_py()
            if self.vote:
                self.vote.count(part)
            labelled = part.filter(part["true_type"].is_valid())
            confidence = labelled["confidence"].fill_null(0).to_numpy()
            labelled = labelled.append_column("bin", [calibration.confidence_bin(confidence)])
            groups = labelled.group_by(["split", "true_type", "cell_type", "bin"], use_threads=False)
            for row in groups.aggregate([([], "count_all"), ("confidence", "sum")]).to_pylist():
                truth, call = (self.label_map.get(row[name], row[name]) for name in ("true_type", "cell_type"))
                confusions[row["split"]][truth, call] += row["count_all"]
                if truth in known or row["split"] != "all":
                    gaps[row["split"]][row["bin"]] += (row["confidence_sum"] or 0) - (truth == call) * row["count_all"]
        fraction = (n_unknown - n_empty) / max(1, n_rows - n_empty)
        warnings = fit.check_unknown(self.model, str(self.dataset), fraction)
        tables = self._score(confusions, gaps, known, warnings)
        return Summary(tables, {"n_rows": n_rows, "unknown_fraction": fraction}, warnings)

    def _score(
        self,
        confusions: dict[str, Counter[tuple[str, str | None]]],
        gaps: dict[str, np.ndarray],
        known: set[str],
        warnings: list[str],
    ) -> dict[str, pa.Table]:
        scores: list[dict[str, Any]] = []
        confusion_rows: list[dict[str, Any]] = []
        n_labelled = sum(confusion.total() for confusion in confusions.values())
        for split, confusion in sorted(confusions.items()):
            # A type that a held-out donor alone has is a miss; another study's name for a type is not.
            shared = Counter({pair: n for pair, n in confusion.items() if pair[0] in known or split != "all"})
            rows = metrics.single_label(shared)
            if shared:
                ece = calibration.expected_calibration_error(gaps[split], shared.total())
                rows.append({"label": None, "metric": "ece", "value": ece, "support": shared.total()})
            if left_out := confusion.total() - shared.total():
                names = sorted({truth for truth, _ in confusion} - known)
                rows.append(
                    {"label": None, "metric": "left_out", "value": left_out / confusion.total(), "support": left_out}
                )
                warnings.append(
                    f"The metrics leave out {left_out:,} of {n_labelled:,} labelled cells, whose types "
                    f"{self.model} does not have by that name ({some(names, 5)}). --label-map translates names."
                )
            scores += [{"split": split, "level": "cell", **row} for row in rows]
            confusion_rows += [{"split": split, "level": "cell", **row} for row in metrics.confusion_rows(confusion)]
        return {"metrics": pa.Table.from_pylist(scores), "confusion": pa.Table.from_pylist(confusion_rows)}

    def rows(self, read_parts: ReadParts) -> Iterator[pa.Table]:
        for part in read_parts(None):
            yield part.append_column("voted_type", self.vote.winners(part[CLUSTER])) if self.vote else part
