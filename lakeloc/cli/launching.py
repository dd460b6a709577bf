"""From a job's content to its result: on this machine, on a cluster, or only in words."""

import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from lakeloc import console, storage
from lakeloc.cli.cluster import cluster_address, show_log_line
from lakeloc.cli.options import HowToRun
from lakeloc.cli.printing import outcome_lines
from lakeloc.errors import InputError
from lakeloc.family import Outcome
from lakeloc.lake.opening import open_lake
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.dry_run import dry_run
from lakeloc.pipelines.jobfile import parse_yaml
from lakeloc.pipelines.kinds import family_keys, ingest_kinds, job_kinds, parse_spec
from lakeloc.pipelines.typed_keys import with_whole_paths
from lakeloc.spec import Job, OnDataset, with_value

Show = Callable[[Lake, Outcome], None]
LOCAL_ON_A_CLUSTER = "The local engine runs in this process, and not on a cluster. Use --engine ray."


def launch(content: dict[str, Any], origin: str, keys: dict[str, Any], how: HowToRun, show: Show | None = None) -> None:
    """Runs a job, and prints its outcome or lets `show` do so.

    `keys` were typed as flags, and change the content as `--set` does. None stands for a flag that was not given.
    """
    lake = open_lake(how.lake)
    spec = _build_spec(content, origin, keys, how, lake)
    if how.dry_run:
        for line in dry_run(lake, spec):
            print(line)
        return

    if spec.engine == "local" and how.address:
        raise InputError(LOCAL_ON_A_CLUSTER)
    address = None if spec.engine == "local" else cluster_address(how.address)
    if address:
        _submit(lake, spec, address, origin, wait=not how.no_wait)
        return
    if how.no_wait:
        raise InputError("--no-wait needs a cluster to leave the job with. Add --address.")

    outcome = jobs.run(lake, spec)
    if show:
        show(lake, outcome)
    else:
        for line in outcome_lines(lake, spec, outcome):
            print(line)


def print_ray_job(content: dict[str, Any], origin: str, how: HowToRun) -> None:
    """Prints a job as the manifest of a KubeRay RayJob."""
    from lakeloc.engine.ray.kuberay import ray_job
    from lakeloc.engine.ray.submission import entry_point

    root = Lake.locate(how.lake)
    spec = _build_spec(content, origin, {}, how, None)
    if spec.engine == "local":
        raise InputError(LOCAL_ON_A_CLUSTER)
    if storage.is_local(root):
        console.warn(f"the lake is the folder {root}. Mount it in every pod, or give --lake an s3:// prefix.")
    manifest = ray_job(Path(origin).stem, entry_point(root, spec.as_json()), device=spec.device, workers=spec.workers)
    print(yaml.safe_dump(manifest, sort_keys=False, width=float("inf")), end="")


def _build_spec(content: dict[str, Any], origin: str, keys: dict[str, Any], how: HowToRun, lake: Lake | None) -> Job:
    """Applies the flags and each `--set` to a job's content. With a lake, typed paths are made whole."""
    keys = keys | {"force": how.force or None, "engine": how.engine}
    changes = [(key, value) for key, value in keys.items() if value is not None]
    changes += map(_parse_set, how.sets or [])
    for key, value in changes:
        if lake:
            value = with_whole_paths(lake, key, value)
        if key.replace("-", "_") in _keys_of_its_ingest(content):
            key = f"ingest.{key}"
        content = with_value(content, key, value)
    return parse_spec(content, origin)


def _parse_set(text: str) -> tuple[str, Any]:
    """Splits `KEY=VALUE`. The value stays text, unless it is a list, a mapping or nothing."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text!r} has no value. Write KEY=VALUE.")
    is_structured = value.startswith(("[", "{")) or value in ("", "null")
    return key, parse_yaml(value, f"--set {key}") if is_structured else value


def _keys_of_its_ingest(content: dict[str, Any]) -> set[str]:
    """Returns the keys that belong to a job's ingest, so that `--set genome=NAME` works wherever files are read."""
    kind = job_kinds().get(str(content.get("kind")))
    if kind is None or not issubclass(kind, OnDataset):
        return set()
    ingest_keys = {key for ingest in ingest_kinds().values() for key in ingest.model_fields}
    return ingest_keys - {"name", *kind.key_names(family_keys())}


def _submit(lake: Lake, spec: Job, address: str, title: str, *, wait: bool) -> None:
    """Submits a job to a cluster, and follows its log unless told not to wait."""
    from lakeloc.engine.ray.submission import Cluster, entry_point

    cluster = Cluster(address)
    probe = f"{SCRATCH}/probe-{uuid.uuid4().hex}"  # a cluster that finds it has this very lake
    lake.write(probe, b"")
    job = cluster.submit(entry_point(lake.root, spec.as_json(), probe), title)
    try:
        passed = cluster.wait_for_checks(job)
        lake.remove(probe)
        if passed and not wait:
            print(job)
            return
        console.say(f"Job {job} on {cluster.address}")
        exit_status = cluster.follow(job, show_log_line)
        if exit_status:
            sys.exit(exit_status)
    except KeyboardInterrupt:
        cluster.stop(job)
        raise
