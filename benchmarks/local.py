"""lakeloc's own task, steps and predictor in one process, for benchmarks that train hundreds of small models.

Only Ray is left out; a test shows that the weights equal those of a job with one worker.
"""

import json
import uuid
from pathlib import Path

import torch
from lakeloc.engine.steps import seed_stage, take_steps
from safetensors.torch import save_file

from lakeloc.contracts import Worker
from lakeloc.families import family
from lakeloc.lake.datasets import Dataset
from lakeloc.lake.models import CARD, WEIGHTS, StoredModel
from lakeloc.lake.root import parquet_bytes
from lakeloc.pipelines.train import Recipe
from lakeloc.spec import Train


def read_in_turn(source):
    return map(source.read, source.ranges())


def train_here(lake, dataset, **keys):
    """Returns the model, in a folder of the lake's, and its split."""
    spec = Train(dataset=dataset, model="trial", **keys)
    recipe = Recipe.of(spec, Dataset.open(lake, dataset))
    plan, worker = recipe.plan(), Worker(0, 1, torch.device("cpu"), read_in_turn)
    task = family(recipe.dataset.family).task(recipe.dataset, plan, recipe.settings, spec.seed, recipe.parent)
    task.prepare(read_in_turn)
    torch.manual_seed(spec.seed)
    network = task.build()
    for number, stage in enumerate(task.stages(network, worker)):
        seed_stage(spec.seed, number, 0, 0)
        for _ in take_steps(stage, stage.objective, stage.optimiser(), 0, worker.device):
            pass
    learned, tables = task.finish(network.eval(), worker)
    folder = Path(lake.url(f"trials/{uuid.uuid4().hex}"))
    folder.mkdir(parents=True)
    save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, folder / WEIGHTS)
    card = {
        "format_version": 1,
        "name": spec.model,
        "family": recipe.dataset.family,
        "run": folder.name,
        "ancestors": [],
    }
    (folder / CARD).write_text(json.dumps(card | learned | {"tables": list(tables)}))
    for name, table in tables.items():
        (folder / f"{name}.parquet").write_bytes(parquet_bytes(table))
    return StoredModel.at(str(folder)), plan
