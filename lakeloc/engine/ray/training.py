"""One `fit()` of Ray Train around the training loop."""

import os
import tempfile
import uuid
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from typing import Any

import ray
import ray.train
import torch.distributed
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.execution.callback import WorkerGroupCallback

from lakeloc.contracts import LakelocError, Worker
from lakeloc.engine.executor import Placement, cores
from lakeloc.engine.loop import Report, TrainingRun, run_worker
from lakeloc.engine.ray import session
from lakeloc.engine.ray.streaming import map_ranges
from lakeloc.lake import storage
from lakeloc.lake.formats import Record

READ_TASKS_PER_WORKER = 2
RESTARTS = 3


class _FileRendezvous(Backend):
    """Workers on one machine meet through a file, because torch's TCP rendezvous listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        meeting = f"file://{os.path.join(tempfile.gettempdir(), f'lakeloc-{uuid.uuid4().hex}')}"
        size = len(worker_group)
        arguments = backend_config.backend, meeting, size
        ray.get([worker_group.execute_single_async(rank, _join, *arguments, rank) for rank in range(size)])


def _join(backend: str, meeting: str, size: int, rank: int) -> None:
    torch.distributed.init_process_group(backend, meeting, world_size=size, rank=rank)


class _OneMachineConfig(TorchConfig):
    backend_cls = _FileRendezvous


class _NoShards(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Trainer(TorchTrainer):
    """Without two helper actors that cost seconds and serve nothing here.

    Each worker opens its own Ray Data streams, so no shards are dealt out. An embedded cluster ends with the job, so
    nothing is left to clean up, and the cleaner would wait twelve seconds for a dashboard that is not there.
    """

    def _create_default_callbacks(self) -> list[Any]:
        unwanted = {"DatasetsCallback", *(["PlacementGroupCleanerCallback"] if session.session.embedded else [])}
        callbacks = super()._create_default_callbacks()
        return [*(callback for callback in callbacks if type(callback).__name__ not in unwanted), _NoShards()]

    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray Train's own would turn Ctrl-C into exit status 0."""


class _Status(Record):
    """How the workers tell the driver of their progress, or of a user's error."""

    stage: str = ""
    step: int = 0
    steps: int = 0
    error: str | None = None


def _files(run: TrainingRun) -> tuple[str, str]:
    """The status, and the file that stops the workers: a notebook's Ray outlives an interruption."""
    return f"{run.work}/status.json", f"{run.work}/stop-{storage.basename(run.folder)}"


def _loop(config: dict[str, Any]) -> None:
    run, on_gpu, context = ray.get(config["run"]), config["on_gpu"], ray.train.get_context()
    status, stop = _files(run)

    def report(stage: str, step: int, steps: int) -> None:
        run.lake.write(status, _Status(stage=stage, step=step, steps=steps).encoded())
        if run.lake.exists(stop):
            raise InterruptedError  # Ray Train then restarts every rank, and each returns at once

    if run.lake.exists(stop):
        return
    try:
        if on_gpu and not torch.cuda.is_available():
            raise LakelocError("The cluster declares GPUs, but torch finds none. Use the GPU image, or --device cpu.")
        device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        # Readers ask for no CPU, or workers that hold every CPU would wait for them for ever.
        read = partial(map_ranges, most_tasks=READ_TASKS_PER_WORKER * (4 if on_gpu else 1), num_cpus=0)
        share = cores() // context.get_local_world_size()
        run_worker(run, Worker(context.get_world_rank(), context.get_world_size(), device, share, read), report)
    except LakelocError as error:  # a restart would not help
        run.lake.write(status, _Status(error=str(error)).encoded())


def train(run: TrainingRun, placement: Placement, show: Report) -> None:
    session.divert_logs()
    lake, (status, stop) = run.lake, _files(run)
    lake.remove(status)
    lake.remove(stop)
    remote = not storage.is_local(lake.root)
    torch_config = _OneMachineConfig if session.session.embedded else TorchConfig
    trainer = _Trainer(
        _loop,
        train_loop_config={"run": ray.put(run), "on_gpu": placement.gpu},
        torch_config=torch_config("nccl" if placement.gpu else "gloo"),
        scaling_config=ray.train.ScalingConfig(num_workers=placement.workers, use_gpu=placement.gpu),
        run_config=ray.train.RunConfig(
            name=f"ray-{uuid.uuid4().hex[:8]}",
            storage_path=lake.url(run.work).removeprefix("s3://"),
            storage_filesystem=PyFileSystem(FSSpecHandler(storage.filesystem(lake.root))) if remote else None,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
        ),
    )

    def follow() -> None:
        finished = False
        while not finished:
            finished = ended.wait(0.25)
            with suppress(OSError):  # only a bar is lost
                if (found := lake.read_record(status, _Status)) and found.stage:
                    show(found.stage, found.step, found.steps)

    # Ray stays on this thread: another one that waited on it past an interruption would crash its shutdown.
    ended, follower = Event(), Thread(target=follow, daemon=True)
    follower.start()
    try:
        trainer.fit()
    except KeyboardInterrupt:
        lake.write(stop, b"")
        raise
    finally:
        ended.set()
        follower.join()
        if (found := lake.read_record(status, _Status)) and found.error:
            raise LakelocError(found.error)
