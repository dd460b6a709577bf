"""Annotating a stored dataset of cells: what the workers read, and the tables that their parts add up to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating import compatibility, grouping, scoring
from lakeloc.cells.annotating.predictor import CellPredictor
from lakeloc.cells.annotating.voting import CLUSTER, majority_types, voted
from lakeloc.cells.store.blocks import cell_columns
from lakeloc.cells.store.parts import read_cells, read_genes
from lakeloc.cells.store.records import CELL_ID, CellCard, CellManifest, CellPart
from lakeloc.contracts import Annotation, InputError, ReadParts, Summary
from lakeloc.evaluation.splits import NAMES
from lakeloc.lake.datasets import LABEL, Dataset, PartRows, match_column, rows_by_part
from lakeloc.lake.models import StoredModel
from lakeloc.lake.records import RunFacts
from lakeloc.lake.root import Lake
from lakeloc.spec import AUTO, Annotate
from lakeloc.tabular.sheets import read_map, unused_map
from lakeloc.tabular.text import as_map

Positions = dict[str, np.ndarray]  # of each file's genes among the model's


def _read(
    lake: Lake, positions: Positions, width: int, obs: list[str], vote_by: str | None, own: PartRows[CellPart]
) -> pa.Table:
    index = own.index(lake, [CELL_ID, LABEL, *obs, *filter(None, [vote_by])])
    passed_on = {
        "row": own.first_row + own.rows.astype(np.int64),
        "cell_id": index[CELL_ID],
        "source": pa.repeat(own.part.source, index.num_rows),
        "split": pa.array(NAMES).take(own.codes),
        "true_type": index[LABEL],
        "obs": as_map(index, obs),
        **({CLUSTER: index[vote_by]} if vote_by else {}),
    }
    return pa.table(passed_on | cell_columns(read_cells(lake, own.part, own.rows), positions[own.part.genes], width))


def _read_in_groups(read: Callable[[Any], pa.Table], groups: grouping.Groups, own: PartRows[CellPart]) -> pa.Table:
    return (block := read(own)).append_column(CLUSTER, groups(block))


class CellAnnotation(Annotation):
    def __init__(
        self, dataset: Dataset[CellManifest], model: StoredModel[CellCard], spec: Annotate, splits: np.ndarray
    ) -> None:
        if spec.group_by:
            raise InputError(f"--group-by groups images into proteins, and {dataset} holds cells. Try --vote-by.")
        lake, manifest, width = dataset.lake, dataset.manifest, len(model.card.genes)
        self.dataset, self.model, self.ranges = dataset, model, rows_by_part(manifest.parts, splits)
        self.label_map = read_map(lake.resolve(spec.label_map)) if spec.label_map else {}
        gene_map = read_map(lake.resolve(spec.gene_map)) if spec.gene_map else {}
        species, positions, self.warnings = {file.source: file.species for file in manifest.files}, {}, []
        for path, part in {own.part.genes: own.part for own in self.ranges}.items():
            genes, query = read_genes(lake, part), part.source if len(species) > 1 else str(dataset)
            renamed = genes.renamed(gene_map) if gene_map else genes
            self.warnings += unused_map(spec.gene_map, gene_map, renamed != genes)
            self.warnings += compatibility.check_species(model, query, species[part.source], spec.allow_other_species)
            positions[path], few = compatibility.match_genes(
                model, query, renamed, species[part.source], spec.min_genes
            )
            self.warnings += few
        names = {*manifest.labels, *model.card.labels}
        self.warnings += unused_map(spec.label_map, self.label_map, not names.isdisjoint(self.label_map))
        found = min(map(compatibility.count_found, positions.values()))
        self.facts = RunFacts(species=manifest.species, genes_found=found, genes_expected=width)
        own_groups = spec.vote_by == AUTO and not match_column(AUTO, manifest.columns)
        self.votes, self.vote_within = bool(spec.vote_by), [] if spec.shared_clusters or own_groups else ["source"]
        column = dataset.column(spec.vote_by, "--vote-by") if spec.vote_by and not own_groups else None
        self.read = partial(_read, lake, positions, width, manifest.map_columns, column)
        if own_groups:
            sample = dataset.sample(grouping.CELLS_SAMPLED, np.flatnonzero(splits >= 0))
            self.read = partial(_read_in_groups, self.read, grouping.Groups.of(map(self.read, sample)))
        self.load = partial(CellPredictor, model, spec.unknown_below, spec.batch_size)

    def summarise(self, read_parts: ReadParts) -> Summary:
        scorer, n_rows, n_empty, n_unknown = scoring.Scorer(self.model, self.dataset.manifest, self.label_map), 0, 0, 0
        for part in read_parts(["split", "true_type", "cell_type", "confidence", "is_unknown"]):
            n_rows, n_empty = n_rows + part.num_rows, n_empty + part["cell_type"].null_count
            n_unknown += pc.sum(part["is_unknown"]).as_py()
            scorer.add(part)
        fraction, rows = (n_unknown - n_empty) / max(1, n_rows - n_empty), read_parts(None)
        if self.votes:
            winners = majority_types(read_parts([CLUSTER, "cell_type", *self.vote_within]), self.vote_within)
            rows = map(partial(voted, winners, self.vote_within), rows)
        tables, left_out = scorer.tables()
        warnings = compatibility.check_unknown(self.model, str(self.dataset), fraction) + left_out
        facts = self.facts.model_copy(update={"n_rows": n_rows, "unknown_fraction": fraction})
        return Summary(rows, tables, facts, warnings)
