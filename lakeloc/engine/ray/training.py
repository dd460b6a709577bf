"""One `fit()` of Ray Train around the training loop."""

import os
import tempfile
import uuid
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from typing import Any
from unittest.mock import patch

import ray
import ray.train
import torch.distributed
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.constants import WORKER_GROUP_START_TIMEOUT_S_ENV_VAR
from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError, WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.callback import WorkerGroupCallback

from lakeloc import storage
from lakeloc.contracts import Map, Worker
from lakeloc.engine.executor import Placement, cpu_count
from lakeloc.engine.loop import Report, TrainingRun, run_worker
from lakeloc.engine.ray import session
from lakeloc.engine.ray.streaming import map_ranges, release_freed_memory
from lakeloc.errors import LakelocError
from lakeloc.lake.formats import Record
from lakeloc.lake.root import Lake
from lakeloc.threads import map_in_threads

READ_TASKS_PER_CPU_WORKER = 2
READ_TASKS_PER_GPU_WORKER = 8
RESTARTS = 3
FEWEST_SECONDS_TO_WAIT = 10  # even free resources take a moment to be handed out
SECONDS_BETWEEN_POLLS = 0.25


class _FileRendezvous(Backend):
    """A backend whose workers meet through a file on one machine: torch's TCP rendezvous listens on all interfaces."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """Joins all the workers into one process group."""
        path = os.path.join(tempfile.gettempdir(), f"lakeloc-{uuid.uuid4().hex}")
        world_size = len(worker_group)
        arguments = backend_config.backend, f"file://{path}", world_size
        joining = [
            worker_group.execute_single_async(rank, _join_process_group, *arguments, rank) for rank in range(world_size)
        ]
        ray.get(joining)


def _join_process_group(backend: str, rendezvous_url: str, world_size: int, rank: int) -> None:
    torch.distributed.init_process_group(backend, rendezvous_url, world_size=world_size, rank=rank)


class _OneMachineConfig(TorchConfig):
    """Ray Train's settings for torch, with the rendezvous through a file."""

    backend_cls = _FileRendezvous


class _NoShards(WorkerGroupCallback):
    """A stand-in for Ray Train's callback for datasets, which gives no worker a shard."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Trainer(TorchTrainer):
    """A TorchTrainer without two helper actors that cost seconds and serve nothing here.

    Each worker opens its own Ray Data streams, so no shards are dealt out. An embedded cluster ends with the job, so
    nothing is left to clean up, and the cleaner would wait twelve seconds for a dashboard that is not there.
    """

    def _create_default_callbacks(self) -> list[Any]:
        """Returns Ray Train's callbacks, less those that start the helper actors."""
        unwanted = {"DatasetsCallback"}
        if session.session.embedded:
            unwanted.add("PlacementGroupCleanerCallback")

        defaults = super()._create_default_callbacks()
        kept = [callback for callback in defaults if type(callback).__name__ not in unwanted]
        return [*kept, _NoShards()]

    def _register_sigint_handler(self, controller: Any) -> None:
        """Registers nothing, since Ray Train's handler would turn Ctrl-C into exit status 0."""


class _Status(Record):
    """How the workers tell the driver of their progress, or of a user's error."""

    stage: str = ""
    step: int = 0
    steps: int = 0
    error: str | None = None


def _status_path(run: TrainingRun) -> str:
    return f"{run.work}/status.json"


def _stop_path(run: TrainingRun) -> str:
    """Returns the path of the file that stops the workers, since a notebook's Ray outlives an interruption."""
    return f"{run.work}/stop-{storage.basename(run.folder)}"


def _map_in_own_threads(function: Any, ranges: Any, **_: Any) -> Any:
    """The `Map` of a worker that reads for itself."""
    return map_in_threads(function, ranges, READ_TASKS_PER_CPU_WORKER)


def _this_worker(on_gpu: bool, is_embedded: bool) -> Worker:
    """Returns this process's rank, device, cores and readers in the training run."""
    if on_gpu and not torch.cuda.is_available():
        raise LakelocError("The cluster declares GPUs, but torch finds none. Use the GPU image, or --device cpu.")
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")

    # Readers ask for no CPU, or workers that hold every CPU would wait for them for ever.
    n_readers = READ_TASKS_PER_GPU_WORKER if on_gpu else READ_TASKS_PER_CPU_WORKER
    read: Map = partial(map_ranges, most_tasks=n_readers, num_cpus=0)
    if is_embedded and not on_gpu:  # tasks would share the same cores, and each needs a process
        read = _map_in_own_threads

    context = ray.train.get_context()
    n_cores = cpu_count() // context.get_local_world_size()
    return Worker(context.get_world_rank(), context.get_world_size(), device, n_cores, read)


def _train_in_worker(config: dict[str, Any]) -> None:
    """Runs the training loop in one of Ray Train's workers. Progress and a user's error go into the status file."""
    run = ray.get(config["run"])
    status_path = _status_path(run)
    stop_path = _stop_path(run)

    def report(stage: str, step: int, steps: int) -> None:
        run.lake.write(status_path, _Status(stage=stage, step=step, steps=steps).encoded())
        if run.lake.exists(stop_path):
            raise InterruptedError  # Ray Train then restarts every rank, and each returns at once

    if run.lake.exists(stop_path):
        return
    try:
        run_worker(run, _this_worker(config["on_gpu"], config["is_embedded"]), report)
    except LakelocError as error:  # a restart would not help
        run.lake.write(status_path, _Status(error=str(error)).encoded())


def _make_trainer(run: TrainingRun, placement: Placement) -> _Trainer:
    """Returns a trainer that runs the loop on the placement's workers, and keeps its files in the run's work folder."""
    lake = run.lake
    config_class = _OneMachineConfig if session.session.embedded else TorchConfig
    filesystem = None
    if not storage.is_local(lake.root):
        filesystem = PyFileSystem(FSSpecHandler(storage.filesystem(lake.root)))

    return _Trainer(
        _train_in_worker,
        train_loop_config={"run": ray.put(run), "on_gpu": placement.gpu, "is_embedded": session.session.embedded},
        torch_config=config_class("nccl" if placement.gpu else "gloo"),
        scaling_config=ray.train.ScalingConfig(num_workers=placement.workers, use_gpu=placement.gpu),
        run_config=ray.train.RunConfig(
            name=f"ray-{uuid.uuid4().hex[:8]}",
            storage_path=lake.url(run.work).removeprefix("s3://"),
            storage_filesystem=filesystem,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS, controller_failure_limit=0),
        ),
    )


def _relay_progress(lake: Lake, status_path: str, report: Report, training_ended: Event) -> None:
    """Passes the progress in the status file to `report` until training ends, and once more after that."""
    has_ended = False
    while not has_ended:
        has_ended = training_ended.wait(SECONDS_BETWEEN_POLLS)
        with suppress(OSError):  # only a bar is lost
            status = lake.read_record(status_path, _Status)
            if status and status.stage:
                report(status.stage, status.step, status.steps)


def _fit(run: TrainingRun, placement: Placement, seconds_to_wait: float) -> None:
    """Runs Ray Train, which waits so long for nodes at the start, and again after each one that it loses.

    It has one limit for waits that ran out and for workers that failed to start, so the second kind is retried here.
    """
    for restarts_left in reversed(range(RESTARTS + 1)):
        try:
            with patch.dict(os.environ, {WORKER_GROUP_START_TIMEOUT_S_ENV_VAR: str(seconds_to_wait)}):
                _make_trainer(run, placement).fit()
            return
        except ray.train.ControllerError as error:
            if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise LakelocError(
                    f"No nodes for {placement.workers} training worker(s) came within {seconds_to_wait:.0f} s. "
                    "Check the autoscaler and your quota, or raise wait_for_nodes_seconds. "
                    "The same command resumes the training."
                ) from None
            if not restarts_left or not isinstance(error.controller_failure, WorkerGroupStartupFailedError):
                raise


def train(run: TrainingRun, placement: Placement, report: Report, seconds_to_wait: float) -> None:
    """Trains on Ray Train's workers, reports their progress, and raises a user's error that they met."""
    session.divert_logs()
    lake = run.lake
    status_path = _status_path(run)
    stop_path = _stop_path(run)
    lake.remove(status_path)
    lake.remove(stop_path)
    release_freed_memory()

    # Ray stays on this thread: another one that waited on it past an interruption would crash its shutdown.
    training_ended = Event()
    relay = Thread(target=_relay_progress, args=(lake, status_path, report, training_ended), daemon=True)
    relay.start()
    try:
        _fit(run, placement, max(FEWEST_SECONDS_TO_WAIT, seconds_to_wait))
    except KeyboardInterrupt:
        lake.write(stop_path, b"")
        raise
    finally:
        training_ended.set()
        relay.join()
        status = lake.read_record(status_path, _Status)
        if status and status.error:
            raise LakelocError(status.error)
