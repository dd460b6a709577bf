"""The one training loop. It runs in every Ray Train worker, for either model."""

import io
import json
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import ray.train
import torch
from safetensors.torch import save
from torch.nn.parallel import DistributedDataParallel

from lakeloc.contracts import LakelocError, Stage, TrainingTask, Worker
from lakeloc.devices import accelerate
from lakeloc.engine.session import cores
from lakeloc.engine.steps import seed_stage, take_steps
from lakeloc.engine.streaming import stream
from lakeloc.lake import storage
from lakeloc.lake.models import CARD, WEIGHTS
from lakeloc.lake.root import Lake, parquet_bytes

POINTS_ON_A_CURVE = 10
SECONDS_BETWEEN_PROGRESS = 1
READ_TASKS_A_WORKER = 2
MOST_THREADS = 16
WEIGHTS_WORTH_THREADS = 2_000_000  # below it, threads spend longer waiting for each other than they save


@dataclass(frozen=True)
class Fit:
    task: TrainingTask
    lake: Lake
    work: str
    folder: str
    """Where the finished model goes."""
    card: dict[str, Any]
    seed: int
    checkpoint_seconds: float

    @property
    def checkpoint(self) -> str:
        return f"{self.work}/checkpoint.pt"

    @property
    def status(self) -> str:
        return f"{self.work}/status.json"

    @property
    def stop(self) -> str:
        """Written on an interruption, since a notebook's Ray outlives it."""
        return f"{self.work}/stop-{storage.basename(self.folder)}"


@dataclass
class Position:
    """How far training has come; with the weights, it is the checkpoint."""

    stage: int = 0
    step: int = 0
    optimiser: dict[str, Any] | None = None
    curves: list[dict[str, Any]] = field(default_factory=list)


def run_worker(fit: Fit, *, on_gpu: bool) -> None:
    if fit.lake.exists(fit.stop):
        return
    context = ray.train.get_context()
    if on_gpu and not torch.cuda.is_available():
        raise LakelocError("The cluster declares GPUs, but torch finds none. Use the GPU image, or --device cpu.")
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    # Readers ask for no CPU, or workers that hold every CPU would wait for them for ever.
    read = partial(stream, most_tasks=READ_TASKS_A_WORKER * (4 if on_gpu else 1), num_cpus=0)
    worker = Worker(context.get_world_rank(), context.get_world_size(), device, read)

    torch.manual_seed(fit.seed)
    network = fit.task.build().to(device)
    position = _resume(fit, network)
    for index, stage in enumerate(fit.task.stages(network, worker)):
        if index == position.stage:
            _run_stage(fit, network, stage, worker, position)
            position = Position(index + 1, curves=position.curves)
            if worker.rank == 0:
                _save(fit, network, position)
    if worker.rank == 0:
        learned, tables = fit.task.finish(network.eval(), worker)
        tables["curves"] = pa.Table.from_pylist(position.curves)
        files = {f"{name}.parquet": parquet_bytes(table) for name, table in tables.items()}
        files[WEIGHTS] = save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})
        files[CARD] = json.dumps(fit.card | learned | {"tables": list(tables)}).encode()
        fit.lake.write_new({f"{fit.folder}/{name}": content for name, content in files.items()})


def _run_stage(fit: Fit, network: torch.nn.Module, stage: Stage, worker: Worker, position: Position) -> None:
    objective: torch.nn.Module = stage.objective
    small = sum(weight.numel() for weight in objective.parameters()) < WEIGHTS_WORTH_THREADS
    share = cores() // ray.train.get_context().get_local_world_size()
    torch.set_num_threads(1 if small else max(1, min(MOST_THREADS, share)))
    accelerate(objective, worker.device)
    optimiser = stage.optimiser()
    if position.optimiser:
        optimiser.load_state_dict(position.optimiser)
    if worker.world_size > 1:
        objective = DistributedDataParallel(objective)
    seed_stage(fit.seed, position.stage, position.step, worker.rank)
    losses: list[torch.Tensor] = []
    last_checkpoint, last_status = time.monotonic(), 0.0
    for step_loss in take_steps(stage, objective, optimiser, position.step, worker.device):
        losses.append(step_loss)
        position.step += 1
        if position.step % -(-stage.steps // POINTS_ON_A_CURVE) == 0 or position.step == stage.steps:
            loss, losses = torch.stack(losses).mean(), []
            if not loss.isfinite():
                raise LakelocError(f"The loss became {loss} in stage {stage.name}. Lower settings.learning_rate.")
            if worker.rank == 0:
                objective.eval()
                scores = [("train", "loss", float(loss)), *(("validation", *item) for item in stage.validate().items())]
                objective.train()
                position.curves += [
                    {"stage": stage.name, "step": position.step, "split": split, "metric": metric, "value": value}
                    for split, metric, value in scores
                ]
        if worker.rank == 0 and time.monotonic() - last_checkpoint > fit.checkpoint_seconds:
            position.optimiser = optimiser.state_dict()
            _save(fit, network, position)
            last_checkpoint = time.monotonic()
        if worker.rank == 0 and (
            time.monotonic() - last_status > SECONDS_BETWEEN_PROGRESS or position.step == stage.steps
        ):
            fit.lake.write_json(fit.status, {"stage": stage.name, "step": position.step, "steps": stage.steps})
            last_status = time.monotonic()
            if fit.lake.exists(fit.stop):
                raise InterruptedError  # Ray Train then restarts every rank, and each returns at once


def _save(fit: Fit, network: torch.nn.Module, position: Position) -> None:
    with fit.lake.replacing(fit.checkpoint) as draft:
        torch.save({"weights": network.state_dict(), "position": vars(position)}, draft)


def _resume(fit: Fit, network: torch.nn.Module) -> Position:
    # Rank 0 decides, since another attempt at the same run may replace the file between two ranks' reads.
    content: list[bytes | None] = [None]
    if torch.distributed.get_rank() == 0 and fit.lake.exists(fit.checkpoint):
        content[0] = storage.read(fit.lake.url(fit.checkpoint))
    torch.distributed.broadcast_object_list(content)
    if content[0] is None:
        return Position()
    saved = torch.load(io.BytesIO(content[0]), map_location="cpu", weights_only=True)
    network.load_state_dict(saved["weights"])
    return Position(**saved["position"])
