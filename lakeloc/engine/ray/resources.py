"""What the cluster can give, and waiting until it does."""

import os
import time

from lakeloc import console
from lakeloc.contracts import InputError, LakelocError
from lakeloc.engine.executor import Placement
from lakeloc.engine.ray import session
from lakeloc.spec import Job

SHARE_IT = "Use s3://, or a folder that every node mounts at the same path."
STATED_MAXIMUM = {"CPU": "LAKELOC_MAX_CPUS", "GPU": "LAKELOC_MAX_GPUS"}


def maximum() -> dict[str, float]:
    """The most that the cluster can have. No autoscaler tells Ray that, so the head's environment states it."""
    present, most = session.start().cluster_resources(), {}
    for name, variable in STATED_MAXIMUM.items():
        stated = "0" if session.session.embedded else os.environ.get(variable, "0")
        if not stated.isdecimal():
            raise InputError(f"{variable} is {stated!r} on the cluster's head. Give it a whole number.")
        most[name] = max(present.get(name, 0), int(stated))
    return most


def choose(job: Job) -> Placement:
    """The device and the number of workers, if the cluster can ever have them."""
    most = maximum()
    gpu = job.device == "gpu" or (job.device == "auto" and most["GPU"] > 0)
    resource = "GPU" if gpu else "CPU"
    present = session.start().cluster_resources().get("GPU", 0)
    workers = job.workers or (max(1, int(present)) if gpu else 1)
    if workers > most[resource]:
        where = "This machine has" if session.session.embedded else "The cluster can have at most"
        scaling = "" if session.session.embedded else f" If it can grow, set {STATED_MAXIMUM[resource]} on its head."
        raise InputError(
            f"The job needs {workers} {resource}(s). {where} {most[resource]:.0f}. "
            f"Lower --workers{', use --device cpu' if gpu else ''}, or use a larger cluster.{scaling}"
        )
    return Placement(gpu, workers)


def place(job: Job) -> Placement:
    """Returns once the cluster has what `choose` settled on."""
    placement = choose(job)
    _wait_for({"CPU": 1, "GPU" if placement.gpu else "CPU": placement.workers}, job.wait_for_nodes_seconds)
    if placement.gpu:
        _try_a_gpu()
    return placement


def _try_a_gpu() -> None:
    """Here, because the driver hears nothing of what a worker warns of."""
    ray = session.start()

    @ray.remote(num_cpus=0, num_gpus=1, max_calls=1)
    def problems() -> tuple[str | None, str | None]:
        from lakeloc.devices import usable_gpus, why_no_compiling, why_no_gpu

        return (None, why_no_compiling("cuda")) if usable_gpus() else (why_no_gpu(), None)

    unusable, slow = ray.get(problems.remote())
    if unusable:
        remedy = "Use the GPU image on machines with a driver that fits it, or --device cpu."
        raise LakelocError(f"The cluster's GPU cannot be used: {unusable}. {remedy}")
    if slow:
        console.warn(slow)


def _wait_for(needed: dict[str, int], seconds: float) -> None:
    ray = session.start()

    def missing() -> list[str]:
        return [f"{n} {name}(s)" for name, n in needed.items() if ray.cluster_resources().get(name, 0) < n]

    if not missing():
        return
    from ray.autoscaler.sdk import request_resources

    console.say(f"Waiting up to {seconds:.0f} s for nodes with {' and '.join(missing())}")
    deadline = time.monotonic() + seconds
    request_resources(bundles=[{name: 1} for name, n in needed.items() for _ in range(n)])
    try:
        while lacking := missing():
            if time.monotonic() > deadline:
                raise LakelocError(
                    f"No nodes with {' and '.join(lacking)} came within {seconds:.0f} s. "
                    "Check the autoscaler and your quota, raise wait_for_nodes_seconds, or change --device."
                )
            time.sleep(1)
    finally:
        request_resources(bundles=[])  # the job's own tasks hold the nodes from here on


def require_visible(urls: list[str]) -> None:
    """Checks that every node that could run a task sees these folders."""
    ray = session.start()
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0)
    def unseen() -> list[str]:
        return [url for url in urls if not os.path.exists(url)]

    for node in ray.nodes() if urls else []:
        if node["Alive"] and node["Resources"].get("CPU"):
            on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            if lacking := ray.get(unseen.options(scheduling_strategy=on_node).remote()):
                raise InputError(f"The cluster's node {node['NodeManagerAddress']} cannot see {lacking[0]}. {SHARE_IT}")
