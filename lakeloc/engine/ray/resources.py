"""What the cluster can give, and waiting until it does."""

import os
import time

from lakeloc import console
from lakeloc.engine.executor import Placement, usable_gpu_count
from lakeloc.engine.ray import session
from lakeloc.errors import InputError, LakelocError
from lakeloc.spec import Job

SHARED_STORAGE_REMEDY = "Use s3://, or a folder that every node mounts at the same path."
STATED_MAXIMUM = {"CPU": "LAKELOC_MAX_CPUS", "GPU": "LAKELOC_MAX_GPUS"}
"""The environment variables that state how far a cluster can grow."""


def cluster_maximum() -> dict[str, float]:
    """Returns the most CPUs and GPUs that the cluster can have.

    No autoscaler tells Ray that, so the head's environment states it.
    """
    present = session.start().cluster_resources()
    maximum = {}
    for resource, variable in STATED_MAXIMUM.items():
        stated = "0" if session.session.embedded else os.environ.get(variable, "0")
        if not stated.isdecimal():
            raise InputError(f"{variable} is {stated!r} on the cluster's head. Give it a whole number.")
        maximum[resource] = max(present.get(resource, 0), int(stated))
    return maximum


def choose_placement(job: Job) -> Placement:
    """Returns the job's device and number of workers, and refuses a job that the cluster can never hold."""
    maximum = cluster_maximum()
    if session.session.embedded and job.device != "cpu" and maximum["GPU"] and not usable_gpu_count():
        maximum["GPU"] = 0  # Ray counts every card that it finds
    gpu = job.device == "gpu" or (job.device == "auto" and maximum["GPU"] > 0)
    resource = "GPU" if gpu else "CPU"

    present_gpus = session.start().cluster_resources().get("GPU", 0)
    default_workers = max(1, int(present_gpus)) if gpu else 1
    workers = job.workers or default_workers
    if workers > maximum[resource]:
        raise _too_many_workers(workers, resource, maximum[resource])
    return Placement(gpu, workers)


def require_room(job: Job) -> None:
    """Refuses a job that the cluster can never hold. With `--device auto`, room on either device will do."""
    lacks_gpus = (job.workers or 1) > cluster_maximum()["GPU"]
    choose_placement(job.with_keys(device="cpu") if job.device == "auto" and lacks_gpus else job)


def _too_many_workers(workers: int, resource: str, maximum: float) -> InputError:
    """Returns the error for a job that needs more CPUs or GPUs than there can be."""
    if session.session.embedded:
        limit = "This machine has"
        scaling_hint = ""
    else:
        limit = "The cluster can have at most"
        scaling_hint = f" If it can grow, set {STATED_MAXIMUM[resource]} on its head."

    cpu_hint = ", use --device cpu" if resource == "GPU" else ""
    return InputError(
        f"The job needs {workers} {resource}(s). {limit} {maximum:.0f}. "
        f"Lower --workers{cpu_hint}, or use a larger cluster.{scaling_hint}"
    )


def acquire(job: Job) -> Placement:
    """Returns the placement that `choose` settles on, once the cluster has the nodes for it."""
    placement = choose_placement(job)
    needed = {"CPU": 1, "GPU": placement.workers} if placement.gpu else {"CPU": placement.workers}
    _wait_for_nodes(needed, job.wait_for_nodes_seconds)
    if placement.gpu:
        _check_a_gpu()
    return placement


def _check_a_gpu() -> None:
    """Tries torch on one of the cluster's GPUs: fails if it cannot be used, and warns if compiling does not work.

    The driver asks for itself, because it hears nothing of what a worker warns of.
    """
    ray = session.start()

    @ray.remote(num_cpus=0, num_gpus=1, max_calls=1)
    def find_problems() -> tuple[str | None, str | None]:
        from lakeloc.devices import why_no_compiling, why_no_gpu

        problem = why_no_gpu()
        return problem, None if problem else why_no_compiling("cuda")

    gpu_problem, compiling_problem = ray.get(find_problems.remote())
    if gpu_problem:
        remedy = "Use the GPU image on machines with a driver that fits it, or --device cpu."
        raise LakelocError(f"The cluster's GPU cannot be used: {gpu_problem}. {remedy}")
    if compiling_problem:
        console.warn(compiling_problem)


def _wait_for_nodes(needed: dict[str, int], seconds: float) -> None:
    """Asks the autoscaler for the needed resources, and waits up to `seconds` until the cluster has them."""
    ray = session.start()

    def missing_resources() -> list[str]:
        return [f"{n} {name}(s)" for name, n in needed.items() if ray.cluster_resources().get(name, 0) < n]

    if not missing_resources():
        return
    console.say(f"Waiting up to {seconds:.0f} s for nodes with {' and '.join(missing_resources())}")
    deadline = time.monotonic() + seconds
    # Not `request_resources`: the cluster has one slot for that, which Ray Data overwrites every 20 s.
    request = ray.util.placement_group([{name: 1} for name, n in needed.items() for _ in range(n)])
    try:
        while missing := missing_resources():
            if time.monotonic() > deadline:
                raise LakelocError(
                    f"No nodes with {' and '.join(missing)} came within {seconds:.0f} s. "
                    "Check the autoscaler and your quota, raise wait_for_nodes_seconds, or change --device."
                )
            time.sleep(1)
    finally:
        ray.util.remove_placement_group(request)  # the job's own tasks hold the nodes from here on


def require_visible(urls: list[str]) -> None:
    """Checks that every node that could run a task sees these folders."""
    ray = session.start()
    if not urls:
        return
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0)
    def find_missing() -> list[str]:
        return [url for url in urls if not os.path.exists(url)]

    for node in ray.nodes():
        if not node["Alive"] or not node["Resources"].keys() & {"CPU", "GPU"}:
            continue
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        missing = ray.get(find_missing.options(scheduling_strategy=on_node).remote())
        if missing:
            raise InputError(
                f"The cluster's node {node['NodeManagerAddress']} cannot see {missing[0]}. {SHARED_STORAGE_REMEDY}"
            )
