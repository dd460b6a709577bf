"""Training scTransSort: choose genes, fit, then calibrate and explain."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lakeloc.cells import finishing
from lakeloc.cells.genes.naming import Genes
from lakeloc.cells.network import ScTransSort
from lakeloc.cells.objective import CellObjective, make_optimiser
from lakeloc.cells.pool import Pool, PoolSource, SumsSource
from lakeloc.cells.profiles import Profiles, Sums, imagined_cells
from lakeloc.cells.settings import CellSettings
from lakeloc.cells.store import Cells, read_genes
from lakeloc.contracts import Arrays, InputError, Stream, Worker
from lakeloc.evaluation.plan import SplitPlan
from lakeloc.evaluation.splits import TRAIN, VALIDATION, capped_sample, share_of_rank
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import PROFILES, StoredModel
from lakeloc.lake.root import read_parquet

FEWEST_STEPS, STEPS_A_TYPE, MOST_STEPS = 1000, 50, 8000
MOST_VALIDATION_CELLS = 5000
GENES_FOR_A_NEW_TYPE = 64
FINE_TUNING_SHARE = 1 / 3  # of the steps and the rate; with more, imagined cells overwrite what real ones taught


class CellTask:
    def __init__(
        self, dataset: Dataset, plan: SplitPlan, settings: CellSettings, seed: int, parent: StoredModel | None
    ) -> None:
        self.dataset, self.settings, self.seed, self.parent = dataset, settings, seed, parent
        self.train_rows = plan.rows(TRAIN)
        trained = [plan.names[label] for label in np.unique(plan.labels[self.train_rows])]
        self.types = list(dict.fromkeys([*(parent.card["labels"] if parent else []), *trained]))
        recode = np.array(
            [*(self.types.index(name) if name in self.types else -1 for name in plan.names), -1], np.int16
        )
        self.labels = recode[plan.labels]
        self.validation_rows = self.sample(plan.rows(VALIDATION), MOST_VALIDATION_CELLS, 0)

    def sample(self, rows: np.ndarray, most: int, draw: int) -> np.ndarray:
        return capped_sample(rows, self.labels, most, np.random.default_rng([self.seed, draw]))

    def source(self, rows: np.ndarray, genes: Genes) -> PoolSource:
        tags = np.full_like(self.labels, -1)
        tags[rows] = self.labels[rows]
        return PoolSource(self.dataset.lake, self.dataset.pieces(tags), genes)

    def prepare(self, stream: Stream) -> None:
        gene_files = dict.fromkeys(self.dataset.lake.url(part["genes"]) for part in self.dataset.parts)
        known, old = Genes([], []), None
        if self.parent:
            known = Genes(self.parent.card["genes"], self.parent.card["aliases"])
            old = imagined_cells(read_parquet(f"{self.parent.folder}/{PROFILES}"), self.seed)
        everything = reduce(Genes.union, [*([old[2]] if old else []), *map(read_genes, gene_files)], known)
        profiles = Profiles(len(self.types), len(everything))
        rows = self.sample(self.train_rows, self.settings.cells_in_memory, 0)
        for sums in stream(SumsSource(self.source(rows, everything), len(self.types))):
            profiles.add(sums)
        if old:
            pool = Pool.of(Cells(old[0], None), old[2].positions_in(everything), len(everything), old[1])
            profiles.add(Sums.of(pool.values, pool.labels, pool.panels[0], len(self.types)))
        chosen = self._choose_genes(profiles, len(known))
        self.genes = everything.take(chosen)
        self.is_sentinel = self._sentinels(profiles, chosen)
        shares = profiles.mean_share()[:, chosen]
        self.shares = shares / np.maximum(shares.sum(1, keepdims=True), 1e-12)
        self.profile_table = profiles.as_table(everything)
        self.rehearsal = old and Pool.of(Cells(old[0], None), old[2].positions_in(self.genes), len(chosen), old[1])

    def _choose_genes(self, profiles: Profiles, n_known: int) -> np.ndarray:
        settings, n_genes = self.settings, profiles.share.shape[1]
        if self.parent:
            new_types = np.arange(len(self.parent.card["labels"]), len(self.types))
            if settings.square or not len(new_types):  # in a square, more genes would move all the others
                return np.arange(n_known)
            wanted = profiles.markers(GENES_FOR_A_NEW_TYPE * len(new_types), new_types)
            return np.concatenate([np.arange(n_known), wanted[wanted >= n_known]])
        chosen = np.arange(n_genes)
        if settings.genes:
            markers, sentinels = (
                profiles.markers(round(settings.genes * (1 - settings.sentinel_share))),
                profiles.sentinels(),
            )
            chosen = np.concatenate([markers, sentinels[~np.isin(sentinels, markers)]])[: settings.genes]
        if not len(chosen):
            raise InputError(f"{self.dataset} has no expressed gene to train on. Check the files that it came from.")
        return np.random.default_rng(self.seed).permutation(chosen) if settings.shuffle_genes else chosen

    def _sentinels(self, profiles: Profiles, chosen: np.ndarray) -> np.ndarray:
        """The chosen genes that are bursty, and mark no known type."""
        n_markers = round(len(chosen) * (1 - self.settings.sentinel_share))
        bursty = profiles.sentinels()[: len(chosen)]
        return np.isin(chosen, bursty) & ~np.isin(chosen, profiles.markers(n_markers))

    def build(self) -> ScTransSort:
        network = ScTransSort(len(self.genes), len(self.types), self.settings)
        if self.parent:
            self.parent.load_into(network)
        network.centre.copy_(torch.from_numpy(np.sqrt(self.shares).mean(0)))
        return network

    def stages(self, network: ScTransSort, worker: Worker) -> Iterator["CellStage"]:
        self.stage = CellStage(
            self, CellObjective(network, torch.from_numpy(self.shares), torch.from_numpy(self.is_sentinel)), worker
        )
        yield self.stage

    def finish(self, network: ScTransSort, worker: Worker) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        seen = self.stage.pool or self.stage.load_pool(0)
        calibration = finishing.calibrate(self.stage.objective, self.stage.validation or seen, self.seed)
        manifest, inherited = self.dataset.manifest, self.parent.card["label_ids"] if self.parent else {}
        card = {
            "settings": asdict(self.settings),
            "labels": self.types,
            "label_ids": {
                name: id_ for name, id_ in (inherited | manifest["ontology_ids"]).items() if name in self.types
            },
            "genes": self.genes.symbols,
            "aliases": self.genes.aliases,
            "species": manifest["species"],
            "calibration": calibration,
        }
        markers = finishing.markers(network, seen, self.types, self.genes.symbols)
        return card, {"markers": markers, PROFILES.removesuffix(".parquet"): self.profile_table}


@dataclass
class CellStage:
    """Draws from a pool that is a fresh random sample of the whole dataset, so the files' order does not matter."""

    task: CellTask
    objective: CellObjective
    worker: Worker
    name: str = "cells"
    pool: Pool | None = None

    def __post_init__(self) -> None:
        task, settings = self.task, self.task.settings
        cells_a_step = settings.batch_size * self.worker.world_size
        self.effort = FINE_TUNING_SHARE if task.parent else 1
        by_types = round(self.effort * min(MOST_STEPS, max(FEWEST_STEPS, STEPS_A_TYPE * len(task.types))))
        self.steps = settings.steps or math.ceil(settings.epochs * len(task.train_rows) / cells_a_step) or by_types
        self.rows = share_of_rank(task.train_rows, task.labels, self.worker.rank, self.worker.world_size)
        # A pool serves until each of its cells was drawn about twice.
        fits = len(self.rows) <= settings.cells_in_memory
        self.steps_a_pool = self.steps if fits else math.ceil(2 * settings.cells_in_memory / settings.batch_size)

    def optimiser(self) -> torch.optim.Optimizer:
        return make_optimiser(self.objective, self.task.settings)

    def learning_rate(self, step: int) -> float:
        settings, progress = self.task.settings, (step + 0.5) / self.steps
        peak = self.effort * settings.learning_rate
        if progress < settings.warmup:
            return peak * progress / settings.warmup
        cosine = (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup))) / 2
        return settings.final_learning_rate + (peak - settings.final_learning_rate) * cosine

    def load_pool(self, number: int) -> Pool:
        task = self.task
        rows = task.sample(self.rows, task.settings.cells_in_memory, number)
        return Pool.join([*self.worker.stream(task.source(rows, task.genes)), *filter(None, [task.rehearsal])])

    def batches(self, first_step: int) -> Iterator[Arrays]:
        task, size = self.task, self.task.settings.batch_size
        sizes = np.bincount(task.labels[task.train_rows], minlength=len(task.types))
        if task.rehearsal:
            sizes[task.rehearsal.labels] = sizes.max()  # or a large new type would draw in its neighbours
        first_pool, skipped = divmod(first_step, self.steps_a_pool)
        for number in range(first_pool, math.ceil(self.steps / self.steps_a_pool)):
            self.pool = None  # freed before the next one is read
            self.pool = self.load_pool(number)
            rng = np.random.default_rng([task.seed, number, self.worker.rank])
            drawn = self.pool.draw(sizes ** (1 - task.settings.balance), self.steps_a_pool * size, rng)
            yield from map(self.pool.batch, drawn.reshape(-1, size)[skipped if number == first_pool else 0 :])

    @cached_property
    def validation(self) -> Pool | None:
        task = self.task
        rows = task.validation_rows[task.labels[task.validation_rows] >= 0]
        return Pool.join(self.worker.stream(task.source(rows, task.genes))) if len(rows) else None

    def validate(self) -> dict[str, float]:
        return finishing.scores(self.objective.network, self.validation) if self.validation else {}
