"""Training an atlas: what is settled before the first step, the steps, and what the finished model records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch

from lakeloc.cells.copy_number.genome import relative_lengths
from lakeloc.cells.model.atlas_objective import AtlasNetwork, AtlasObjective
from lakeloc.cells.model.optimiser import learning_rate_at, make_optimiser
from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.store.records import CellCard, CellManifest
from lakeloc.cells.training import finishing
from lakeloc.cells.training.atlas.calibrating import calibrate
from lakeloc.cells.training.atlas.consensus import Consensus, sums_by_group
from lakeloc.cells.training.atlas.groups import Groups
from lakeloc.cells.training.atlas.reading import AtlasReader, main_species
from lakeloc.cells.training.drawing import USUAL_DEPTH
from lakeloc.cells.training.pool import Pool
from lakeloc.cells.training.profiles import PROFILES, profile_table
from lakeloc.contracts import Arrays, Batch, Map, Worker
from lakeloc.errors import InputError
from lakeloc.evaluation.plan import TrainingInputs
from lakeloc.evaluation.splits import capped_sample
from lakeloc.lake.records.cards import Provenance
from lakeloc.lake.records.datasets import rows_by_part

FEWEST_STEPS = 1000
STEPS_PER_TYPE = 18
MOST_ROWS_OF_A_GROUP = 200
ROWS_OF_A_FULL_GROUP = 4
GENES_OF_A_FULL_STUDY = 1000
LOWEST_PEAK = 2e-5
"""Added to a gene's highest share in any type, so that genes that are all but silent get no huge weight."""


class AtlasTask:
    """The training of a model with the setting `across_studies`."""

    def __init__(self, inputs: TrainingInputs[CellManifest, CellCard], map_ranges: Map) -> None:
        dataset = inputs.dataset
        self.settings: CellSettings = inputs.settings
        self.seed = inputs.seed
        self.species = self.settings.species or main_species(dataset)
        self.census = dataset.manifest.census
        self.groups = Groups.of(dataset, inputs.plan)
        self.tree = self.groups.tree
        self.label_names = inputs.plan.vocabulary.names
        if len(set(self.groups.types)) < 2:
            raise InputError(f"The studies of {dataset} share too few types for an atlas. Use another preset.")

        rows = self._sample_rows()
        self.sample = rows_by_part(dataset.manifest.parts, dataset.codes(rows, self.groups.of_row[rows]))
        reader = AtlasReader.of(dataset, self.species)
        sums = map_ranges(partial(sums_by_group, reader), self.sample)
        consensus = Consensus.of(self.groups, sums, len(reader.genes))

        markers = consensus.markers(self.settings.genes)
        self.reader = reader.narrowed(markers)
        self.profiles = consensus.profiles(markers)
        self.scales = consensus.weight_scales(markers)
        self.study_biases = consensus.study_biases(markers)

    def _sample_rows(self) -> np.ndarray:
        """Returns the rows that are held in memory: all of a small group, and as many of each large one."""
        of_row = self.groups.of_row
        rows = np.flatnonzero(of_row >= 0)
        n_wanted = np.minimum(np.bincount(of_row[rows]), MOST_ROWS_OF_A_GROUP).sum()
        most = min(n_wanted, self.settings.cells_in_memory)
        return capped_sample(rows, of_row, most, np.random.default_rng(self.seed))

    def build(self) -> AtlasNetwork:
        network = AtlasNetwork(torch.from_numpy(self.scales), self.settings)
        if network.gene_weights is not None:
            weights = (self.profiles.max(0) + LOWEST_PEAK) ** -self.settings.gene_weighting
            network.gene_weights.copy_(torch.from_numpy(weights / weights.mean()))
        network.set_centre(torch.from_numpy(self.profiles))
        return network

    def stages(self, network: AtlasNetwork, worker: Worker) -> Iterator["AtlasStage"]:
        arrays = {
            "profiles": self.profiles,
            "study_biases": self.study_biases,
            "log_lengths": relative_lengths(self.reader.genes, self.species),
            "type_of_group": self.groups.types.astype(np.int64),
            "fold_of_group": self.groups.folds(),
            "allowed": self.groups.allowed_types(),
        }
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        yield AtlasStage(AtlasObjective(network, tensors, torch.from_numpy(self.tree.covers)), self, worker)

    def finish(self, last_stage: "AtlasStage", provenance: Provenance) -> tuple[CellCard, dict[str, pa.Table]]:
        network = last_stage.objective.network
        pool = last_stage.pool
        genes = self.reader.genes
        types = list(self.tree.types)
        calibration = calibrate(last_stage.objective, self.tree, pool, last_stage.group_weights, self.seed)
        network.finish(last_stage.objective.profiles)

        type_of_label = self.groups.type_of_label
        n_of_type = Counter[str]()
        for label, n_rows in provenance.n_of_label.items():
            if label in type_of_label:
                n_of_type[type_of_label[label]] += n_rows
        spellings = {label: type_of_label[name] for label, name in self.label_names.items() if name in type_of_label}
        card = CellCard(
            **dict(provenance.model_copy(update={"n_of_label": dict(n_of_type)})),
            settings=self.settings,
            labels=types,
            label_ids=dict(self.tree.ids),
            nested=True,
            parents=self.tree.parents,
            spellings={label: name for label, name in spellings.items() if label != name},
            genes=genes.symbols,
            aliases=genes.aliases,
            species=self.species,
            census=self.census,
            calibration=calibration,
        )

        by_type = replace(pool, labels=self.groups.types[pool.labels])
        counts = (USUAL_DEPTH * self.profiles).astype(np.float16)  # three digits are enough, and take half the space
        tables = {"markers": finishing.markers(network, by_type, types, genes.symbols)}
        return card, tables | {PROFILES: profile_table(genes, counts)}


class AtlasStage:
    """The steps of an atlas's training. Every worker holds the same sample, and draws its own batches from it."""

    name = "cells"

    def __init__(self, objective: AtlasObjective, task: AtlasTask, worker: Worker) -> None:
        self.objective = objective
        self.task = task
        self.worker = worker
        self.settings = task.settings
        self.steps = self.settings.steps or max(FEWEST_STEPS, STEPS_PER_TYPE * len(task.tree.types))

    @cached_property
    def pool(self) -> Pool:
        return Pool.of(list(self.worker.map(self.task.reader, self.task.sample)))

    @cached_property
    def group_weights(self) -> np.ndarray:
        """How often each group is drawn. A type's studies count about alike, however many cells each one has."""
        groups = self.task.groups
        pool = self.pool
        n_groups = len(groups.types)
        n_rows = np.bincount(pool.labels, minlength=n_groups)
        genes_of_rows = pool.panels.sum(1)[pool.panel_of_cell]
        n_genes = np.bincount(pool.labels, genes_of_rows, n_groups) / np.maximum(n_rows, 1)

        pairs = np.unique([groups.studies, groups.types], axis=1, return_inverse=True)[1].ravel()
        rows_of_pair = np.maximum(np.bincount(pairs, n_rows), 1)[pairs]
        evidence = np.minimum(rows_of_pair, ROWS_OF_A_FULL_GROUP) * np.minimum(n_genes / GENES_OF_A_FULL_STUDY, 1)
        weights = np.sqrt(evidence) * n_rows / rows_of_pair
        type_totals = np.maximum(np.bincount(groups.types, weights), 1e-12)
        return weights / type_totals[groups.types] ** self.settings.balance

    def batches(self, first_step: int) -> Iterator[Arrays]:
        rng = np.random.default_rng([self.task.seed, self.worker.rank])
        rows = self.pool.draw(self.group_weights, self.steps * self.settings.batch_size, rng)
        return map(self.pool.batch, rows.reshape(self.steps, -1)[first_step:])

    def prepare(self, batch: Batch) -> Batch:
        return self.objective.augment(batch)

    def optimiser(self) -> torch.optim.Optimizer:
        return make_optimiser(self.objective, self.settings)

    def learning_rate(self, step: int) -> float:
        return learning_rate_at((step + 0.5) / self.steps, self.settings.learning_rate, self.settings)

    def validate(self) -> dict[str, float]:
        return {}
