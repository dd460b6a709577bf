"""The one training loop. It runs in every worker, on either engine, for any family."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from safetensors.torch import save

from lakeloc.contracts import LakelocError, Stage, TrainingTask, Worker
from lakeloc.devices import accelerate, on_device, train_step
from lakeloc.engine.threads import in_threads
from lakeloc.lake.checksums import checksum
from lakeloc.lake.models import CARD, WEIGHTS, sha256
from lakeloc.lake.parquet import parquet_bytes
from lakeloc.lake.records import Provenance
from lakeloc.lake.root import Lake

POINTS_ON_A_CURVE = 10
SECONDS_BETWEEN_REPORTS = 1
MOST_THREADS = 16
WEIGHTS_WORTH_THREADS = 2_000_000  # below it, threads spend longer waiting for each other than they save
Report = Callable[[str, int, int], None]


@dataclass(frozen=True)
class TrainingRun:
    task: TrainingTask
    lake: Lake
    work: str
    folder: str
    """Where the finished model goes."""
    provenance: Provenance
    checkpoint_seconds: float

    @property
    def checkpoint(self) -> str:
        return f"{self.work}/checkpoint.pt"


@dataclass
class Position:
    """How far training has come; with the weights, it is the checkpoint."""

    stage: int = 0
    step: int = 0
    optimiser: dict[str, Any] | None = None
    curves: list[dict[str, Any]] = field(default_factory=list)


def run_worker(run: TrainingRun, worker: Worker, report: Report) -> None:
    """Trains until the model is in `run.folder`, from the checkpoint if there is one. Only rank 0 reports."""
    torch.manual_seed(run.provenance.seed)
    network = run.task.build().to(worker.device)
    position = _resume(run, network, worker)
    for index, stage in enumerate(run.task.stages(network, worker)):
        small = sum(weight.numel() for weight in stage.objective.parameters()) < WEIGHTS_WORTH_THREADS
        torch.set_num_threads(1 if small else max(1, min(MOST_THREADS, worker.cores)))
        accelerate(stage.objective, worker.device)
        if index == position.stage:
            position = _run_stage(run, network, stage, worker, position, report)
            if worker.rank == 0:
                _save(run, network, position)
    if worker.rank == 0:
        network.eval()
        card, tables = run.task.finish(stage, run.provenance)
        tables["curves"] = pa.Table.from_pylist(position.curves)
        files = {f"{name}.parquet": parquet_bytes(table) for name, table in tables.items()}
        files[WEIGHTS] = save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})
        checksums = {name: checksum(content) for name, content in files.items()}
        facts = {"tables": list(tables), "checksums": checksums, "weights_sha256": sha256(files[WEIGHTS])}
        files[CARD] = card.model_copy(update=facts).encoded()
        run.lake.write_new({f"{run.folder}/{name}": content for name, content in files.items()})


def _run_stage(
    run: TrainingRun, network: torch.nn.Module, stage: Stage, worker: Worker, start: Position, report: Report
) -> Position:
    objective, optimiser, curves = stage.objective.train(), stage.optimiser(), list(start.curves)
    if start.optimiser:
        optimiser.load_state_dict(start.optimiser)
    if worker.world_size > 1:
        objective = torch.nn.parallel.DistributedDataParallel(objective)
    torch.manual_seed(hash((run.provenance.seed, start.stage, start.step, worker.rank)))
    losses: list[torch.Tensor] = []
    last_checkpoint, last_report = time.monotonic(), 0.0
    batches = on_device(islice(stage.batches(start.step), stage.steps - start.step), worker.device)
    prepared = in_threads(stage.prepare, batches, 1) if worker.device.type == "cpu" else map(stage.prepare, batches)
    for step, batch in enumerate(prepared, start=start.step + 1):
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate(step - 1) * group.get("rate_scale", 1)
        losses.append(train_step(objective, optimiser, batch))
        if step % -(-stage.steps // POINTS_ON_A_CURVE) == 0 or step == stage.steps:
            loss, losses = torch.stack(losses).mean(), []
            if not loss.isfinite():
                raise LakelocError(f"The loss became {loss} in stage {stage.name}. Lower settings.learning_rate.")
            if worker.rank == 0:
                objective.eval()
                scores = [("train", "loss", float(loss)), *(("validation", *item) for item in stage.validate().items())]
                objective.train()
                point = {"stage": stage.name, "step": step}
                curves += [point | {"split": split, "metric": name, "value": value} for split, name, value in scores]
        if worker.rank == 0 and time.monotonic() - last_checkpoint > run.checkpoint_seconds:
            _save(run, network, Position(start.stage, step, optimiser.state_dict(), curves))
            last_checkpoint = time.monotonic()
        if worker.rank == 0 and (time.monotonic() - last_report > SECONDS_BETWEEN_REPORTS or step == stage.steps):
            report(stage.name, step, stage.steps)
            last_report = time.monotonic()
    return Position(start.stage + 1, curves=curves)


def _save(run: TrainingRun, network: torch.nn.Module, position: Position) -> None:
    with run.lake.replacing(run.checkpoint) as draft:
        torch.save({"weights": network.state_dict(), "position": vars(position)}, draft)


def _resume(run: TrainingRun, network: torch.nn.Module, worker: Worker) -> Position:
    # Rank 0 decides, since another attempt at the same run may replace the file between two ranks' reads.
    content = [run.lake.read(run.checkpoint) if worker.rank == 0 else None]
    if worker.world_size > 1:
        torch.distributed.broadcast_object_list(content)
    if content[0] is None:
        return Position()
    saved = torch.load(io.BytesIO(content[0]), map_location="cpu", weights_only=True)
    network.load_state_dict(saved["weights"])
    return Position(**saved["position"])
