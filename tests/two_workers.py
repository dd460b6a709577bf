"""Trains on two workers of Ray Train, with a task that also writes down what each worker saw and ended with."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from lakeloc.engine.ray import session
from lakeloc.families import family


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def samples(batch):
    """Each cell or image, in a form that a flip does not change."""
    if "pixels" in batch:
        return [np.sort(image.ravel()) for image in batch["pixels"]]
    cells = np.maximum.accumulate(batch["positions"] // batch["measured"].shape[1])
    return np.split(batch["values"], np.searchsorted(cells, range(1, len(batch["labels"]))))


@dataclass
class Watched:
    task: object
    folder: Path

    def build(self):
        return self.task.build()

    def finish(self, last_stage, provenance):
        return self.task.finish(last_stage, provenance)

    def stages(self, network, worker):
        seen = set()

        def weights():
            return digest(weight.detach().numpy() for weight in network.parameters())

        def recording(batches):
            def recorded(first_step):
                for batch in batches(first_step):
                    seen.update(digest([sample]) for sample in samples(batch))
                    yield batch

            return recorded

        initial = weights()
        for stage in self.task.stages(network, worker):
            if stage.name != "p":  # its patches are cut at random, and so would differ even in the same image
                stage.batches = recording(stage.batches)
            yield stage
        record = {"initial_weights": initial, "weights": weights(), "seen": sorted(seen)}
        (self.folder / f"{worker.rank}.json").write_text(json.dumps(record))


def train_on_two_workers(cli, kind, source, *arguments):
    """What each worker wrote down."""
    session.start().cloudpickle.register_pickle_by_value(sys.modules[__name__])
    make, folder = family(kind).training_task, Path(cli.root).parent
    with patch.object(family(kind), "training_task", lambda *given: Watched(make(*given), folder)):
        cli("train", source, "--model=two", "--preset=tiny", "--workers=2", *arguments)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
