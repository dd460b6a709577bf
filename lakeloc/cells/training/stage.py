"""The steps of scTransSort's training. They draw from a random sample of all cells, so files' order does not matter."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.objective import CellObjective
from lakeloc.cells.model.optimiser import learning_rate_at, make_optimiser
from lakeloc.cells.training import finishing
from lakeloc.cells.training.pool import LabelledCells, Pool
from lakeloc.contracts import Arrays, Batch, Worker
from lakeloc.evaluation.splits import rows_of_rank

FEWEST_STEPS = 1000
STEPS_PER_TYPE = 50
MOST_STEPS = 8000
MOST_VALIDATION_CELLS = 5000
FINE_TUNING_SHARE = 1 / 3  # of the steps and the rate; with more, simulated cells overwrite what real ones taught


class CellStage:
    """The batches, the rates and the validation of one worker's training."""

    name = "cells"

    def __init__(
        self, objective: CellObjective, cells: LabelledCells, genes: Genes, rehearsal: list[pa.Table], worker: Worker
    ) -> None:
        """In fine-tuning, `rehearsal` has cells of the old types: simulated ones, and the study's other cells."""
        settings = objective.settings
        self.objective = objective
        self.cells = cells
        self.rehearsal = rehearsal
        self.worker = worker
        self.settings = settings
        self.read = partial(worker.map, cells.reader(genes, settings.cells_in_memory))
        self.n_types = len(objective.specificity)

        self.effort = FINE_TUNING_SHARE if rehearsal else 1
        by_types = round(self.effort * min(MOST_STEPS, max(FEWEST_STEPS, STEPS_PER_TYPE * self.n_types)))
        by_epochs = math.ceil(settings.epochs * len(cells.train_rows) / (settings.batch_size * worker.world_size))
        self.steps = settings.steps or by_epochs or by_types

        self.rows = rows_of_rank(cells.train_rows, cells.labels, worker.rank, worker.world_size)
        # A pool serves until each of its cells was drawn about twice.
        fits = len(self.rows) <= settings.cells_in_memory
        self.steps_per_pool = self.steps if fits else math.ceil(2 * settings.cells_in_memory / settings.batch_size)
        self.n_pools = math.ceil(self.steps / self.steps_per_pool)
        self._in_memory: dict[int, Pool] = {}

    def prepare(self, batch: Batch) -> Batch:
        return self.objective.augment(batch)

    def optimiser(self) -> torch.optim.Optimizer:
        return make_optimiser(self.objective, self.settings)

    def learning_rate(self, step: int) -> float:
        return learning_rate_at((step + 0.5) / self.steps, self.effort * self.settings.learning_rate, self.settings)

    def pool(self, number: int) -> Pool:
        """Returns the sample of cells with this number, which replaces the one in memory."""
        if number not in self._in_memory:
            self._in_memory.clear()
            blocks = self.read(self.cells.sample(self.rows, self.settings.cells_in_memory, number))
            self._in_memory[number] = Pool.of([*blocks, *self.rehearsal])
        return self._in_memory[number]

    def batches(self, first_step: int) -> Iterator[Arrays]:
        batch_size = self.settings.batch_size
        type_sizes = np.bincount(self.cells.labels[self.cells.train_rows], minlength=self.n_types)
        for block in self.rehearsal:
            type_sizes[block["label"].to_numpy()] = type_sizes.max()  # or a large new type would draw in its neighbours
        type_weights = type_sizes ** (1 - self.settings.balance)

        first_pool, steps_done = divmod(first_step, self.steps_per_pool)
        for number in range(first_pool, self.n_pools):
            rng = np.random.default_rng([self.cells.seed, number, self.worker.rank])
            rows = self.pool(number).draw(type_weights, self.steps_per_pool * batch_size, rng)
            first = steps_done if number == first_pool else 0
            yield from map(self.pool(number).batch, rows.reshape(-1, batch_size)[first:])

    @cached_property
    def validation(self) -> Pool | None:
        """A sample of the validation cells, or None if there are none."""
        sample = self.cells.sample(self.cells.validation_rows, MOST_VALIDATION_CELLS, 0)
        return Pool.of(list(self.read(sample))) if sample else None

    def validate(self) -> dict[str, float]:
        return finishing.scores(self.objective, self.validation) if self.validation else {}
