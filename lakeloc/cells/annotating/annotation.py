"""Annotating a stored dataset of cells: what the workers read, and the tables that their parts add up to."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc.cells.annotating import compatibility, grouping, scoring
from lakeloc.cells.annotating.predictor import CellPredictor, resolved_columns, with_resolved
from lakeloc.cells.annotating.stored import EarlierCalls, Pack, PackReader, number_columns, packs
from lakeloc.cells.annotating.voting import CLUSTER, Ballots
from lakeloc.cells.store.parts import read_genes
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.contracts import Annotation, InputError, Summary
from lakeloc.evaluation.calibration import confidence_bin
from lakeloc.lake.datasets import Dataset, match_column, rows_by_part
from lakeloc.lake.models import StoredModel
from lakeloc.lake.records import RunFacts
from lakeloc.results.predictions import Predictions
from lakeloc.spec import AUTO, Annotate
from lakeloc.tabular.sheets import read_map, unused_map


def _tally(votes: bool, rows: pa.Table) -> pa.Table:
    bins = confidence_bin(rows["confidence"].fill_null(0).to_numpy())
    keys = ["split", "true_type", "cell_type", "is_unknown", "bin", *([CLUSTER, "source"] if votes else [])]
    sums = rows.append_column("bin", [bins]).group_by(keys, False).aggregate([([], "count_all"), ("confidence", "sum")])
    return sums.rename_columns({"count_all": "n"})


def _read_in_groups(read: Callable[[Any], pa.Table], groups: grouping.Groups, own: Pack) -> pa.Table:
    return (block := read(own)).append_column(CLUSTER, groups(block))


class CellAnnotation(Annotation):
    def __init__(
        self, dataset: Dataset[CellManifest], model: StoredModel[CellCard], spec: Annotate, splits: np.ndarray
    ) -> None:
        if spec.group_by:
            raise InputError(f"--group-by groups images into proteins, and {dataset} holds cells. Try --vote-by.")
        if spec.int8:
            raise InputError(f"int8 is for images, and {dataset} holds cells. Leave it out.")
        lake, manifest, width = dataset.lake, dataset.manifest, len(model.card.genes)
        self.dataset, self.model, self.ranges = dataset, model, packs(rows_by_part(manifest.parts, splits))
        self.label_map = read_map(lake.resolve(spec.label_map)) if spec.label_map else {}
        gene_map = read_map(lake.resolve(spec.gene_map)) if spec.gene_map else {}
        species, positions, self.warnings = {file.source: file.species for file in manifest.files}, {}, []
        for path, part in {pack[0].part.gene_list: pack[0].part for pack in self.ranges}.items():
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
        columns = dataset.columns(spec.vote_by, "--vote-by") if spec.vote_by and not own_groups else []
        numbers = number_columns(dataset)
        obs = [name for name in manifest.columns if name in {*manifest.map_columns, *numbers}]
        self.reader = PackReader(lake, positions, width, obs, numbers, columns)
        self.read: Callable[[Pack], pa.Table] = self.reader
        self.may_reuse = not (own_groups or spec.where)
        shares = {compatibility.count_found(each) / width for each in positions.values()}
        self.thresholds = sorted({model.card.calibration.threshold(share, spec.unknown_below) for share in shares})
        if own_groups:
            sample = dataset.sample(grouping.CELLS_SAMPLED, np.flatnonzero(splits >= 0))
            self.read = partial(_read_in_groups, self.read, grouping.Groups.of(self.reader([own]) for own in sample))
        self.load = partial(CellPredictor, model, spec.unknown_below, spec.batch_size)
        self.tally, self.scorer = partial(_tally, self.votes), scoring.Scorer(model, manifest, self.label_map)
        self.counts, self.ballots, self.waits_for_all = Counter[str](), Ballots(self.vote_within), self.votes
        self.nodes = resolved_columns(model.card.tree)

    def reuse(self, earlier: Predictions[CellManifest]) -> int:
        if not self.may_reuse:
            return 0
        parts = earlier.dataset.manifest.parts
        first_rows = dict(
            zip((part.path for part in parts), accumulate((part.n_rows for part in parts), initial=0), strict=False)
        )
        url = self.dataset.lake.url(earlier.publication.history_path(earlier.table.name))
        runs = groupby((own for pack in self.ranges for own in pack), lambda own: own.part.path in first_rows)
        self.ranges = [pack for _, run in runs for pack in packs(run)]
        self.read = self.reader = replace(self.reader, earlier=EarlierCalls(url, first_rows, self.nodes))
        return sum(len(own.rows) for pack in self.ranges if self.reader.is_done(pack) for own in pack)

    def add(self, sums: pa.Table) -> None:
        for name, rows in (("all", None), ("empty", sums["cell_type"].is_null()), ("unknown", sums["is_unknown"])):
            self.counts[name] += pc.sum(sums["n"] if rows is None else sums["n"].filter(rows), min_count=0).as_py()
        self.scorer.add(sums)
        if self.votes:
            self.ballots.add(sums)

    def completed(self, rows: pa.Table) -> pa.Table:
        return with_resolved(self.ballots.voted(rows) if self.votes else rows, self.nodes)

    def summarise(self) -> Summary:
        n_rows, n_empty = self.counts["all"], self.counts["empty"]
        fraction, (tables, left_out) = (
            (self.counts["unknown"] - n_empty) / max(1, n_rows - n_empty),
            self.scorer.tables(),
        )
        warnings = compatibility.check_unknown(self.model, str(self.dataset), fraction) + left_out
        return Summary(
            tables,
            self.facts.model_copy(update={"n_rows": n_rows, "unknown_fraction": fraction}),
            warnings,
            self.thresholds,
        )
