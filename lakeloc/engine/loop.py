"""The one training loop. It runs in every worker, on either engine, for any family."""

import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from safetensors.torch import save

from lakeloc.contracts import Batch, Stage, Worker
from lakeloc.devices import accelerate, on_device, train_step, uncompiled
from lakeloc.engine.tasks import TrainingTask
from lakeloc.errors import LakelocError
from lakeloc.lake.models.stored import CARD, WEIGHTS, sha256
from lakeloc.lake.records.cards import Provenance
from lakeloc.lake.root import Lake
from lakeloc.storage.checksums import checksum
from lakeloc.storage.parquet import parquet_bytes
from lakeloc.threads import map_in_threads

POINTS_ON_A_CURVE = 10
SECONDS_BETWEEN_REPORTS = 1
MOST_THREADS = 16
WEIGHTS_WORTH_THREADS = 2_000_000  # below it, threads spend longer waiting for each other than they save

Report = Callable[[str, int, int], None]
"""Takes the name of a stage, the steps that are done, and the steps that it has."""


@dataclass(frozen=True)
class TrainingRun:
    """What every worker needs to train a model: the task, and where its files go."""

    task: TrainingTask
    lake: Lake
    work: str
    """The folder for the checkpoint."""
    folder: str
    """Where the finished model goes."""
    provenance: Provenance
    checkpoint_seconds: float

    @property
    def checkpoint(self) -> str:
        """The checkpoint's path in the lake."""
        return f"{self.work}/checkpoint.pt"


@dataclass
class Position:
    """How far training has come; with the weights, it is the checkpoint."""

    stage: int = 0
    step: int = 0
    optimiser: dict[str, Any] | None = None
    curves: list[dict[str, Any]] = field(default_factory=list)
    steps: int = 0
    """The stage's length when `step` was counted. An epoch has fewer steps with more workers."""

    def step_of(self, stage: Stage) -> int:
        """Returns the step at which as much of the stage is done, however long it is now."""
        return self.step * stage.steps // (self.steps or stage.steps)


def run_worker(run: TrainingRun, worker: Worker, report: Report) -> None:
    """Trains until the model is in `run.folder`, from the checkpoint if there is one. Only rank 0 reports."""
    torch.manual_seed(run.provenance.seed)
    network = run.task.build().to(worker.device)
    position = _load_checkpoint(run, network, worker)

    for index, stage in enumerate(run.task.stages(network, worker)):
        torch.set_num_threads(_threads_for(stage, worker))
        accelerate(stage.objective, worker.device)
        if index == position.stage:
            position = _run_stage(run, network, stage, worker, position, report)
            if worker.rank == 0:
                _save_checkpoint(run, network, position)

    if worker.rank == 0:
        _write_model(run, network, stage, position.curves)


def _threads_for(stage: Stage, worker: Worker) -> int:
    """Returns the number of torch's threads that trains this stage fastest."""
    n_weights = sum(weight.numel() for weight in stage.objective.parameters())
    if n_weights < WEIGHTS_WORTH_THREADS:
        return 1
    return max(1, min(MOST_THREADS, worker.cores))


def _run_stage(
    run: TrainingRun, network: torch.nn.Module, stage: Stage, worker: Worker, start: Position, report: Report
) -> Position:
    """Takes the stage's steps from `start` on, and returns the position at which the next stage starts."""
    objective = stage.objective.train()
    optimiser = stage.optimiser()
    if start.optimiser:
        optimiser.load_state_dict(optimiser.state_dict() | start.optimiser)  # a checkpoint may lack the groups
    if worker.world_size > 1:
        objective = torch.nn.parallel.DistributedDataParallel(objective)
    first_step = start.step_of(stage)
    torch.manual_seed(hash((run.provenance.seed, start.stage, first_step, worker.rank)))

    curves = list(start.curves)
    steps_between_points = math.ceil(stage.steps / POINTS_ON_A_CURVE)
    losses: list[torch.Tensor] = []
    last_checkpoint_time = time.monotonic()
    last_report_time = 0.0

    for step, batch in enumerate(_prepared_batches(stage, first_step, worker.device), start=first_step + 1):
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate(step - 1) * group.get("rate_scale", 1)
        losses.append(train_step(objective, optimiser, batch))

        is_last_step = step == stage.steps
        if step % steps_between_points == 0 or is_last_step:
            loss = _finite_mean_loss(losses, stage)
            losses = []
            if worker.rank == 0:
                curves += _curve_points(stage, objective, step, loss)

        if worker.rank == 0 and time.monotonic() - last_checkpoint_time > run.checkpoint_seconds:
            _save_checkpoint(run, network, Position(start.stage, step, optimiser.state_dict(), curves, stage.steps))
            last_checkpoint_time = time.monotonic()

        if worker.rank == 0 and (time.monotonic() - last_report_time > SECONDS_BETWEEN_REPORTS or is_last_step):
            report(stage.name, step, stage.steps)
            last_report_time = time.monotonic()

    return Position(start.stage + 1, curves=curves)


def _prepared_batches(stage: Stage, first_step: int, device: torch.device) -> Iterator[Batch]:
    """Returns the stage's remaining batches, on the device. On a CPU, a thread prepares each one a step ahead."""
    arrays = islice(stage.batches(first_step), stage.steps - first_step)
    batches = on_device(arrays, device)
    if device.type == "cpu":
        return map_in_threads(stage.prepare, batches, 1)
    return map(stage.prepare, batches)


def _finite_mean_loss(losses: list[torch.Tensor], stage: Stage) -> float:
    """Returns the mean of the losses, and stops a run that has diverged."""
    loss = torch.stack(losses).mean()
    if not loss.isfinite():
        raise LakelocError(f"The loss became {loss} in stage {stage.name}. Lower settings.learning_rate.")
    return float(loss)


def _curve_points(stage: Stage, objective: torch.nn.Module, step: int, loss: float) -> list[dict[str, Any]]:
    """Validates the model, and returns this step's rows of the learning curves: the loss, then each metric."""
    objective.eval()
    with uncompiled():
        validation_metrics = stage.validate()
    objective.train()

    point = {"stage": stage.name, "step": step}
    rows = [point | {"split": "train", "metric": "loss", "value": loss}]
    for name, value in validation_metrics.items():
        rows.append(point | {"split": "validation", "metric": name, "value": value})
    return rows


def _write_model(run: TrainingRun, network: torch.nn.Module, last_stage: Stage, curves: list[dict[str, Any]]) -> None:
    """Writes the finished model's tables, weights and card into `run.folder`."""
    network.eval()
    with uncompiled():
        card, tables = run.task.finish(last_stage, run.provenance)
    tables["curves"] = pa.Table.from_pylist(curves)

    files = {f"{name}.parquet": parquet_bytes(table) for name, table in tables.items()}
    files[WEIGHTS] = save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})

    checksums = {name: checksum(content) for name, content in files.items()}
    file_fields = {"tables": list(tables), "checksums": checksums, "weights_sha256": sha256(files[WEIGHTS])}
    files[CARD] = card.model_copy(update=file_fields).encoded()
    run.lake.write_new({f"{run.folder}/{name}": content for name, content in files.items()})


def _save_checkpoint(run: TrainingRun, network: torch.nn.Module, position: Position) -> None:
    with run.lake.replacing(run.checkpoint) as draft:
        torch.save({"weights": network.state_dict(), "position": vars(position)}, draft)


def _load_checkpoint(run: TrainingRun, network: torch.nn.Module, worker: Worker) -> Position:
    """Loads the checkpoint's weights into the network, and returns its position; without a checkpoint, the start."""
    # Rank 0 decides, since another attempt at the same run may replace the file between two ranks' reads.
    broadcast = [run.lake.read(run.checkpoint) if worker.rank == 0 else None]
    if worker.world_size > 1:
        torch.distributed.broadcast_object_list(broadcast)
    content = broadcast[0]
    if content is None:
        return Position()

    saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    network.load_state_dict(saved["weights"])
    return Position(**saved["position"])
