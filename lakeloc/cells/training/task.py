"""Training scTransSort: what is settled before the first step, and what the finished model records."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import torch

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.network import ScTransSort
from lakeloc.cells.model.objective import CellObjective
from lakeloc.cells.model.second_stage import SPLITS
from lakeloc.cells.model.settings import CellSettings
from lakeloc.cells.store.parts import read_genes
from lakeloc.cells.store.records import Calibration, CellCard, CellManifest, CellPart, OldTypes
from lakeloc.cells.store.stages import first_stage, splits_of, with_subtypes
from lakeloc.cells.taxonomy.tree import TypeTree
from lakeloc.cells.training import finishing
from lakeloc.cells.training.old_types import OldTypeCheck, recall_warnings
from lakeloc.cells.training.pool import LabelledCells, Pool
from lakeloc.cells.training.profiles import (
    PROFILES,
    Profiles,
    SimulatedCells,
    coverages,
    profile_table,
    read_sums,
    sums_by_type,
)
from lakeloc.cells.training.replay import replayed_types
from lakeloc.cells.training.same_study import OtherCells, taught_types
from lakeloc.cells.training.stage import CellStage
from lakeloc.contracts import Map, Worker
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.plan import SplitPlan, TrainingInputs
from lakeloc.evaluation.splits import TRAIN, VALIDATION
from lakeloc.lake.records.cards import Provenance
from lakeloc.lake.records.datasets import PartRows
from lakeloc.tabular.sampling import evenly_spaced

GENES_PER_NEW_TYPE = 64
CELLS_TO_JUDGE_A_PANEL = 200
FEWEST_CELLS_OF_A_TYPE = 20


def _type_tree(plan: SplitPlan, parent: CellCard | None) -> TypeTree:
    """Returns the model's types: the parent's in their old order, and then those of the training rows."""
    trained = [plan.names[label] for label in np.unique(plan.labels[plan.rows(TRAIN)])]
    types = list(dict.fromkeys([*(parent.labels if parent else []), *trained]))
    known_ids = {**plan.vocabulary.ids, **(parent.label_ids if parent else {})}
    ids = {name: known_ids[name] for name in types if name in known_ids}
    if parent and parent.parents is not None:
        return TypeTree.of_atlas(types, ids)
    tree = TypeTree(types, ids, plan.vocabulary.nested)
    if not parent:
        return tree
    # A new name for several old types stands for them all. As their rival, it could only learn the study's batch.
    above_old_types = [broader for name in parent.labels for broader in tree.broader_types(name)]
    only_new_types_are_above = above_old_types and min(above_old_types) >= len(parent.labels)
    return replace(tree, nested=True) if only_new_types_are_above else tree


def _species_warnings(manifest: CellManifest) -> list[str]:
    """Returns a warning if the joined references are of several species."""
    species = sorted({file.species for file in manifest.files if file.species})
    if len(species) < 2 or not manifest.made_of:
        return []
    return [f"the references are of several species ({short_list(species)}), so genes are matched by name."]


class CellTask:
    """The training of a model on one reference or a few, or the fine-tuning of any model of cells."""

    def __init__(self, inputs: TrainingInputs[CellManifest, CellCard], map_ranges: Map) -> None:
        dataset = inputs.dataset
        plan = inputs.plan
        self.seed = inputs.seed
        self.parent = first_stage(inputs.parent) if inputs.parent else None
        self.splits = splits_of(inputs.parent) if inputs.parent else None
        self.settings: CellSettings = inputs.settings
        parent_card = self.parent.card if self.parent else None

        self.tree = _type_tree(plan, parent_card)
        self.types = list(self.tree.types)
        names = plan.vocabulary.names
        self.spellings = dict(parent_card.spellings) if parent_card else {}
        self.spellings |= {
            label: name for label, name in names.items() if name and name != label and name in self.types
        }
        positions = [self.types.index(name) if name in self.types else -1 for name in plan.names]
        labels = np.array([*positions, -1], np.int16)[plan.labels]
        self.cells = LabelledCells(dataset, labels, plan.rows(TRAIN), plan.rows(VALIDATION), self.seed)

        parent_genes = Genes(parent_card.genes, parent_card.aliases) if parent_card else Genes([], [])
        simulated = SimulatedCells.of(self.parent.table(PROFILES), self.seed) if self.parent else None
        parts = {part.gene_list: part for part in dataset.manifest.parts}.values()
        gene_lists = [read_genes(dataset.lake, part) for part in parts]
        if simulated:
            gene_lists.insert(0, simulated.genes)
        all_genes = reduce(Genes.union, gene_lists, parent_genes)
        self.has_panels = len(gene_lists) > 1

        profiles = self._profiles(all_genes, simulated, map_ranges)
        chosen = self._choose_genes(profiles, len(parent_genes))
        if not len(chosen):
            raise InputError(f"{dataset} has no expressed gene to train on. Check the files that it came from.")
        self.genes = all_genes.take(chosen)
        self.profile_table = profile_table(all_genes, profiles.expected_counts())

        # Sentinels are the chosen genes that are bursty, and mark no known type.
        markers = profiles.markers(round(len(chosen) * (1 - self.settings.sentinel_share)))
        self.is_sentinel = np.isin(chosen, profiles.sentinels()[: len(chosen)]) & ~np.isin(chosen, markers)
        shares = profiles.filled_share()[:, chosen]
        self.shares = shares / np.maximum(shares.sum(1, keepdims=True), 1e-12)
        self.is_taught = taught_types(self.tree, labels[plan.rows(TRAIN)])
        self.is_replayed = np.zeros(len(self.types), bool)
        self.rehearsal = []
        self.other_cells = None
        if self.parent and simulated:
            self.other_cells = OtherCells.of(dataset, plan, self.parent, self.is_taught, self.seed)
            self.rehearsal = [simulated.onto(self.genes), *self.other_cells.read_for_rehearsal(self.genes)]
            absent_types = self._absent_types()
            self._refuse_lone_subtype(absent_types)
            for block in replayed_types(self.cells, self.parent, self.genes, simulated, absent_types):
                self.rehearsal.append(block)
                self.is_replayed[block["label"].to_numpy()] = True

    def _absent_types(self) -> np.ndarray:
        """Returns the old types of which the study has too few cells to show how it measures them."""
        assert self.parent and self.other_cells
        n_old_types = len(self.parent.card.labels)
        n_cells = np.bincount(self.other_cells.types, minlength=n_old_types)
        return np.flatnonzero(~self.is_taught[:n_old_types] & (n_cells < FEWEST_CELLS_OF_A_TYPE))

    def _refuse_lone_subtype(self, absent_types: np.ndarray) -> None:
        """Refuses a new kind of an old type, if the study shows no other cell of that type to tell it from."""
        assert self.parent and self.other_cells
        given = {*self.cells.labels[self.cells.train_rows], *self.other_cells.types}
        for name in self.types[len(self.parent.card.labels) :]:
            broader = self.tree.broader_types(name)[:1]
            if not broader or broader[0] not in absent_types:
                continue
            kin = [other for other in given if broader[0] in (other, *self.tree.broader_types(self.types[other]))]
            if len(kin) < 2:
                old_name = self.types[broader[0]]
                raise InputError(
                    f"{name} is a kind of {old_name}, and {self.cells.dataset} has no other kind to tell it from. "
                    "The model would give the new name to all of the study's. Add its other cells, even without labels."
                )

    def _profiles(self, genes: Genes, simulated: SimulatedCells | None, map_ranges: Map) -> Profiles:
        """Averages each type over a sample of the training cells, and over the parent's simulated ones."""
        sample = self.cells.sample(self.cells.train_rows, self.settings.cells_in_memory, 0)
        read = self.cells.reader(genes, self.settings.cells_in_memory)
        old_blocks = {PROFILES: simulated.onto(genes)} if simulated else {}

        coverage_of_list = {}
        if self.has_panels:
            smallest_first = sorted(sample, key=lambda chosen: len(chosen.rows))
            largest_of_list = {chosen.part.gene_list: _rows_to_judge_a_panel(chosen) for chosen in smallest_first}
            blocks = dict(zip(largest_of_list, map_ranges(read, list(largest_of_list.values())), strict=True))
            coverage_of_list = coverages(blocks | old_blocks)

        profiles = Profiles(len(self.types), len(genes))
        for sums in map_ranges(partial(read_sums, read, len(self.types), coverage_of_list), sample):
            profiles.add(sums)
        for key, block in old_blocks.items():
            profiles.add(sums_by_type(block, len(self.types), coverage_of_list[key]))
        return profiles

    def _choose_genes(self, profiles: Profiles, n_parent_genes: int) -> np.ndarray:
        """Returns the positions of the genes that the model will read. A parent's genes come first, and stay."""
        settings = self.settings
        if self.parent:
            new_types = np.arange(len(self.parent.card.labels), len(self.types))
            if settings.square or not len(new_types):  # in a square, more genes would move all the others
                return np.arange(n_parent_genes)
            wanted = profiles.markers(GENES_PER_NEW_TYPE * len(new_types), new_types)
            return np.concatenate([np.arange(n_parent_genes), wanted[wanted >= n_parent_genes]])
        chosen = np.arange(profiles.share.shape[1])
        if settings.genes:
            markers = profiles.markers(round(settings.genes * (1 - settings.sentinel_share)))
            bursty = profiles.sentinels()
            chosen = np.concatenate([markers, bursty[~np.isin(bursty, markers)]])[: settings.genes]
        return np.random.default_rng(self.seed).permutation(chosen) if settings.shuffle_genes else chosen

    def build(self) -> ScTransSort:
        network = ScTransSort(len(self.genes), len(self.types), self.settings)
        network.set_centre(torch.from_numpy(self.shares))
        if self.parent:
            if network.linear:  # the new genes must not move the old types by chance
                network.linear.weight.data.zero_()
            self.parent.load_into(network)
        return network

    def stages(self, network: ScTransSort, worker: Worker) -> Iterator[CellStage]:
        objective = CellObjective(network, *map(torch.from_numpy, (self.shares, self.is_sentinel, self.tree.covers)))
        objective.fills_panels = self.has_panels and bool(self.settings.panel_share)
        if self.parent and network.linear:
            untaught, replayed = map(torch.from_numpy, (~self.is_taught, self.is_replayed))
            objective.remember(self.build().to(worker.device), len(self.parent.card.labels), untaught, replayed)
        yield CellStage(objective, self.cells, self.genes, self.rehearsal, worker)

    def finish(self, last_stage: CellStage, provenance: Provenance) -> tuple[CellCard, dict[str, pa.Table]]:
        dataset = self.cells.dataset
        network = last_stage.objective.network
        last_pool = last_stage.pool(last_stage.n_pools - 1)
        warnings = provenance.warnings + _species_warnings(dataset.manifest)
        old_types = None
        if self.parent:
            old_types = OldTypeCheck.of(dataset.lake, self.parent, self.genes, self.seed).result(network, self.tree)
            warnings += recall_warnings(old_types)
        other_cells = self._check_other_cells(network)
        if other_cells:
            warnings += recall_warnings(other_cells, f" in {dataset}")

        card = CellCard(
            **dict(provenance.model_copy(update={"warnings": warnings})),
            old_types=old_types,
            other_cells=other_cells,
            settings=self.settings,
            labels=self.types,
            label_ids=dict(self.tree.ids),
            nested=self.tree.nested,
            parents=self.tree.parents,
            spellings=self.spellings,
            genes=self.genes.symbols,
            aliases=self.genes.aliases,
            species=dataset.manifest.species,
            census=self.parent.card.census if self.parent else dataset.manifest.census,
            calibration=self._calibration(last_stage, last_pool),
        )
        markers = finishing.markers(network, last_pool, self.types, self.genes.symbols)
        tables = {"markers": markers, PROFILES: self.profile_table}
        if self.splits:  # the parent's genes come first, so its second stage holds as it is
            return with_subtypes(card, self.splits), tables | {SPLITS: self.splits}
        return card, tables

    def _calibration(self, last_stage: CellStage, last_pool: Pool) -> Calibration:
        """Keeps a parent's unless all types were taught: a threshold that is fitted on a few would flag the others."""
        if self.parent and not self.is_taught.all():
            return self.parent.card.calibration
        return finishing.calibrate(last_stage.objective, last_stage.validation or last_pool, self.seed)

    def _check_other_cells(self, network: ScTransSort) -> OldTypes | None:
        """Scores a fine-tuned network on the study's own other cells, if the dataset has any."""
        blocks = self.other_cells.read_for_check(self.genes) if self.other_cells else []
        if not self.parent or not blocks:
            return None
        origin = f"other cells of {self.cells.dataset}, with the old model's calls as their labels"
        return OldTypeCheck(self.parent, Pool.of(blocks), origin).result(network, self.tree)


def _rows_to_judge_a_panel(chosen: PartRows[CellPart]) -> PartRows[CellPart]:
    """Keeps as many of the rows as are needed to judge their panel."""
    kept = evenly_spaced(np.arange(len(chosen.rows)), CELLS_TO_JUDGE_A_PANEL)
    return replace(chosen, rows=chosen.rows[kept], codes=chosen.codes[kept])
