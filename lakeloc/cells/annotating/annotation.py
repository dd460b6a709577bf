"""Annotating a dataset of cells: the tasks, and the tables that their rows add up to."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from lakeloc import console
from lakeloc.cells.annotating import clustering, compatibility, totals
from lakeloc.cells.annotating.batches import Batch, plan_batches
from lakeloc.cells.annotating.finishing import plan_pieces
from lakeloc.cells.annotating.judging import Judging
from lakeloc.cells.annotating.labelling import Labelling
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.reading import BatchReader, MetadataReader, number_columns
from lakeloc.cells.annotating.reusing import EarlierCalls
from lakeloc.cells.annotating.scoring import Scorer
from lakeloc.cells.annotating.voting import CLUSTER, ClusterVotes
from lakeloc.cells.quality.samples import good_cells
from lakeloc.cells.quality.single_cells import require_single_cells
from lakeloc.cells.store.blocks import sparse_matrix
from lakeloc.cells.store.records import (
    CORRECTIONS_NOTE,
    FALLBACK_NOTE,
    MALIGNANT_LIMITS_NOTE,
    MALIGNANT_NOTE,
    QUALITY_LIMITS_NOTE,
    QUALITY_NOTE,
    TISSUE_NOTE,
    CellCard,
    CellManifest,
)
from lakeloc.engine.tasks import Annotation, Summary
from lakeloc.evaluation.splits import TEST
from lakeloc.family import AnnotationInputs
from lakeloc.lake.records.datasets import match_column, rows_by_part
from lakeloc.lake.records.footers import RunFacts
from lakeloc.results.predictions import first_model
from lakeloc.spec import AUTO
from lakeloc.tabular.sheets import read_map, warn_if_map_unused


def _read_with_clusters(read: BatchReader, clusters: clustering.Clusterer, batch: Batch) -> pa.Table:
    block = read(batch)
    return block.append_column(CLUSTER, pa.array(clusters(sparse_matrix(block))).cast(pa.string()))


class CellAnnotation(Annotation):
    """One model of cells applied to one dataset, for a job and for `predict` alike."""

    tally = staticmethod(totals.tally)

    def __init__(self, inputs: AnnotationInputs[CellManifest, CellCard], *, with_probabilities: bool = False) -> None:
        self.inputs = inputs
        self.options = inputs.spec.options(CellAnnotateOptions)
        manifest = inputs.dataset.manifest
        card = inputs.model.card

        require_single_cells(inputs.dataset, rows_by_part(manifest.parts, inputs.splits))
        self.judging = Judging.of(self.options, inputs.dataset)

        scores_linear_path = card.settings.has_both_paths and bool((inputs.splits == TEST).any())
        labelling = Labelling.plan(inputs.dataset, inputs.model, inputs.spec, inputs.splits >= 0)
        self.labelling = labelling.with_options(
            with_linear_calls=scores_linear_path, with_probabilities=with_probabilities
        )
        self.load = self.labelling.load
        self.operations = card.settings.operations_per_cell * np.count_nonzero(inputs.splits >= 0)
        if labelling.tissue.sentence:
            console.say(labelling.tissue.sentence)

        label_map = read_map(inputs.dataset.lake.resolve(inputs.spec.label_map)) if inputs.spec.label_map else {}
        is_map_used = not {*manifest.labels, *card.labels}.isdisjoint(label_map)
        self.warnings = labelling.warnings + warn_if_map_unused(inputs.spec.label_map, label_map, is_map_used)
        gene_counts = {"genes_found": min(labelling.genes_found), "genes_expected": len(card.genes)}
        self.facts = RunFacts(species=manifest.species, **gene_counts)

        is_shared = self.options.shared_clusters or self._finds_clusters
        split_by = [] if is_shared else ["source"]
        votes = ClusterVotes(split_by) if self.options.vote_by else None
        self.totals = totals.Totals(Scorer(inputs.model, manifest, label_map), votes)

    @property
    def _finds_clusters(self) -> bool:
        return self.options.vote_by == AUTO and not match_column(AUTO, self.inputs.dataset.manifest.columns)

    @cached_property
    def _earlier(self) -> EarlierCalls | None:
        """The calls of an earlier version that hold for this one too."""
        inputs = self.inputs
        needs_values = self._finds_clusters or self.labelling.predictor_options.with_linear_calls
        if not inputs.earlier or needs_values or inputs.spec.where or self.options.fallback:
            return None
        return EarlierCalls.of(inputs.earlier, inputs.dataset.manifest, self.labelling.tissue, bool(self.judging))

    @cached_property
    def ranges(self) -> list[Batch]:  # type: ignore[override]
        """The tasks. Planning them judges any very large sample, which a dry run is spared."""
        inputs = self.inputs
        reused = self._earlier.first_rows if self._earlier else {}
        wanted = rows_by_part(inputs.dataset.manifest.parts, inputs.splits)
        labelled = [chosen for chosen in wanted if chosen.part.path in reused]
        new = [chosen for chosen in wanted if chosen.part.path not in reused]
        if inputs.earlier and labelled:
            n_reused = sum(len(chosen.rows) for chosen in labelled)
            console.say(f"{n_reused:,} rows keep the calls that they got in {inputs.earlier.dataset}")
        return plan_batches(inputs.dataset, new, labelled, inputs.spec, self.judging)

    @cached_property
    def read(self) -> Callable[[Batch], pa.Table]:  # type: ignore[override]
        """The reader of a batch, with the clusters of `--vote-by auto` if those are asked for."""
        dataset = self.inputs.dataset
        reader = BatchReader(self._metadata_reader, self.labelling.values, self.judging, self._earlier)
        if not self._finds_clusters:
            return reader
        keep = partial(good_cells, dataset) if self.options.quality else list
        sample = dataset.sample(clustering.CELLS_SAMPLED, np.flatnonzero(self.inputs.splits >= 0), keep)
        blocks = [sparse_matrix(pa.table(self.labelling.values(chosen))) for chosen in sample]
        return partial(_read_with_clusters, reader, clustering.Clusterer.for_voting(blocks))

    @cached_property
    def _metadata_reader(self) -> MetadataReader:
        dataset = self.inputs.dataset
        manifest = dataset.manifest
        vote_by = None if self._finds_clusters else self.options.vote_by
        numbers = number_columns(dataset)
        first = first_model(dataset) if self.labelling.correction_ids else None
        return MetadataReader(
            lake=dataset.lake,
            obs=[name for name in manifest.columns if name in {*manifest.map_columns, *numbers}],
            numbers=numbers,
            computed=manifest.computed_columns(),
            sample_column=manifest.sample_column,
            sample_of_source={file.source: file.sample for file in manifest.files},
            cluster_columns=dataset.columns(vote_by, "--vote-by") if vote_by else [],
            tissue_column=self.labelling.tissue_column,
            model_name=self.inputs.published_name,
            is_first_model=first in (None, self.inputs.published_name),
        )

    def add(self, sums: pa.Table) -> None:
        self.totals.add(sums)

    def pieces(self, part_urls: Sequence[str]) -> Iterator[Callable[[], pa.Table]]:
        return plan_pieces(self.ranges, part_urls, self._metadata_reader, self.labelling.lineages, self.totals.votes)

    def summarise(self) -> Summary:
        """Returns the run's tables of scores, its unknown fraction, its warnings and its notes."""
        model = self.inputs.model
        counts = self.totals.counts
        unknown_fraction = self.totals.unknown_fraction
        tables, of_scores = self.totals.scorer.tables()
        warnings = compatibility.check_unknown(model, str(self.inputs.dataset), unknown_fraction)
        warnings += self.totals.quality_warnings() + of_scores
        if counts["without a cluster"]:
            cause = f"{counts['without a cluster']:,} cells have no {self.options.vote_by}, and so no voted_type."
            warnings.append(f"{cause} `--count voted_type` counts them by their own calls.")

        notes = {
            TISSUE_NOTE: self.labelling.tissue.sentence,
            FALLBACK_NOTE: self.labelling.fallback_sentence,
            QUALITY_NOTE: self.totals.quality_summary(),
            MALIGNANT_NOTE: self.totals.malignant_summary(),
        }
        limits = {
            QUALITY_LIMITS_NOTE: self.totals.quality_limits(),
            MALIGNANT_LIMITS_NOTE: self.totals.malignant_limits(),
        }
        earlier_limits = self._earlier.limits if self._earlier else {}
        for subject, sentences in limits.items():
            for sentence in sentences:
                console.say(sentence)
            notes[subject] = " ".join([earlier_limits.get(subject, ""), *sentences]).strip()
        if counts["corrected"]:
            notes[CORRECTIONS_NOTE] = f"The labels of {counts['corrected']:,} cells were then corrected manually."

        gene_shares = [n_found / len(model.card.genes) for n_found in self.labelling.genes_found]
        thresholds = {model.card.calibration.threshold(share, self.inputs.spec.unknown_below) for share in gene_shares}
        return Summary(
            tables=tables,
            facts=self.facts.model_copy(update={"n_rows": counts["all"], "unknown_fraction": unknown_fraction}),
            warnings=warnings,
            unknown_below=sorted(thresholds),
            notes={subject: note for subject, note in notes.items() if note},
        )
