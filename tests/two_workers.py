"""Trains through the real engine, with a task that also writes down what each worker saw and ended with."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lakeloc.engine.ray import resources, session
from lakeloc.families import family
from lakeloc.lake.datasets import Dataset
from lakeloc.pipelines.train import Recipe
from lakeloc.spec import Train


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def samples(batch, key):
    if key == "pixels":
        return batch[key]
    starts = np.searchsorted(
        np.maximum.accumulate(batch["positions"] // batch["measured"].shape[1]), range(1, len(batch["labels"]))
    )
    return np.split(batch[key], starts)


@dataclass
class Watched:
    task: object
    folder: Path
    key: str

    def build(self):
        return self.task.build()

    def finish(self, network, worker):
        return self.task.finish(network, worker)

    def stages(self, network, worker):
        seen = set()

        def weights():
            return digest(weight.detach().numpy() for weight in network.parameters())

        def recording(batches):
            def recorded(first_step):
                for batch in batches(first_step):
                    seen.update(digest([sample]) for sample in samples(batch, self.key))
                    yield batch

            return recorded

        initial = weights()
        for stage in self.task.stages(network, worker):
            stage.batches = recording(stage.batches)
            yield stage
        record = {"initial_weights": initial, "weights": weights(), "seen": sorted(seen)}
        (self.folder / f"{worker.rank}.json").write_text(json.dumps(record))


def train_on_two_workers(lake, dataset, folder, key):
    session.start().cloudpickle.register_pickle_by_value(sys.modules[__name__])
    from lakeloc.engine.loop import Fit
    from lakeloc.engine.ray.streaming import stream
    from lakeloc.engine.ray.training import train

    recipe = Recipe.of(Train(dataset=dataset, model="two", preset="tiny"), Dataset.open(lake, dataset))
    task = family(recipe.dataset.family).task(recipe.dataset, recipe.plan(), recipe.settings, 0, None)
    task.prepare(stream)
    fit = Fit(Watched(task, folder, key), lake.at(folder), "work", "model", {"name": "two"}, 0, 60)
    train(fit, resources.place(resources.Request("cpu", 2)))
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
