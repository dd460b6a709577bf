"""One `fit()` of Ray Train around the training loop."""

import os
import tempfile
import uuid
from contextlib import ExitStack
from threading import Event, Thread
from typing import Any

import ray
import ray.train
import torch.distributed
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.execution.callback import WorkerGroupCallback

from lakeloc import console
from lakeloc.contracts import LakelocError
from lakeloc.engine import session
from lakeloc.engine.loop import Fit, run_worker
from lakeloc.engine.resources import Placement
from lakeloc.lake import storage

RESTARTS = 3


class _FileRendezvous(Backend):
    """Workers on one machine meet through a file, because torch's TCP rendezvous listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        meeting = f"file://{os.path.join(tempfile.gettempdir(), f'lakeloc-{uuid.uuid4().hex}')}"
        size = len(worker_group)
        ray.get(
            [worker_group.execute_single_async(i, _join, backend_config.backend, meeting, i, size) for i in range(size)]
        )


def _join(backend: str, meeting: str, rank: int, size: int) -> None:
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


def _loop(config: dict[str, Any]) -> None:
    fit: Fit = ray.get(config["fit"])
    try:
        run_worker(fit, on_gpu=config["on_gpu"])
    except LakelocError as error:  # a restart would not help
        fit.lake.write_json(fit.status, {"error": str(error)})


def train(fit: Fit, placement: Placement) -> None:
    """Trains until the model is in `fit.folder`, from the checkpoint if there is one."""
    session.divert_logs()
    if fit.lake.exists(fit.checkpoint):
        console.say("Resuming from the checkpoint")
    fit.lake.remove(fit.status)
    fit.lake.remove(fit.stop)
    remote = not storage.is_local(fit.lake.root)
    trainer = _Trainer(
        _loop,
        train_loop_config={"fit": ray.put(fit), "on_gpu": placement.gpu},
        torch_config=(_OneMachineConfig if session.session.embedded else TorchConfig)(
            "nccl" if placement.gpu else "gloo"
        ),
        scaling_config=ray.train.ScalingConfig(num_workers=placement.workers, use_gpu=placement.gpu),
        run_config=ray.train.RunConfig(
            name=f"ray-{uuid.uuid4().hex[:8]}",
            storage_path=fit.lake.url(fit.work).removeprefix("s3://"),
            storage_filesystem=PyFileSystem(FSSpecHandler(storage.filesystem(fit.lake.root))) if remote else None,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
        ),
    )
    # Ray stays on this thread: another one that waited on it past an interruption would crash its shutdown.
    ended = Event()
    follower = Thread(target=_follow, args=(fit, ended), daemon=True)
    follower.start()
    try:
        trainer.fit()
    except KeyboardInterrupt:
        fit.lake.write(fit.stop, b"")
        raise
    except ray.train.TrainingFailedError:
        _raise_the_workers_error(fit)
        raise
    finally:
        ended.set()
        follower.join()
    _raise_the_workers_error(fit)


def _raise_the_workers_error(fit: Fit) -> None:
    if error := (fit.lake.read_json(fit.status) or {}).get("error"):
        raise LakelocError(error)


def _follow(fit: Fit, ended: Event) -> None:
    stage, finished = None, False
    with ExitStack() as bars:
        while not finished:
            finished = ended.wait(0.25)
            if "stage" in (status := fit.lake.read_json(fit.status) or {}):
                if status["stage"] != stage:
                    bars.close()
                    stage = status["stage"]
                    update = bars.enter_context(console.progress(f"Training {fit.card['name']} ({stage})"))
                update(status["step"], status["steps"])
