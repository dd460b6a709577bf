"""From a job's content to its result: on this machine, on a cluster, or only in words."""

import os
import sys
import uuid
from pathlib import Path
from typing import Any

import yaml

from lakeloc import console
from lakeloc.cli.cluster import cluster_address, show_log_line
from lakeloc.cli.options import HowToRun
from lakeloc.cli.printing import outcome_lines
from lakeloc.contracts import InputError
from lakeloc.lake import storage
from lakeloc.lake.names import is_location
from lakeloc.lake.root import SCRATCH, Lake
from lakeloc.pipelines import jobs
from lakeloc.pipelines.jobfile import parse_yaml
from lakeloc.spec import Job, parse_spec, with_value

PATH_KEYS = ("sources", "samples", "labels", "label_map", "gene_map", "location_map", "inbox")
MODEL_KEYS = ("model", "from", "from_model")


def launch(content: dict[str, Any], origin: str, keys: dict[str, Any], how: HowToRun) -> None:
    """`keys` were typed as flags, and change the content as `--set` does. None stands for a flag that was not given."""
    lake = Lake.at(how.lake)
    spec = _build_spec(content, origin, keys, how, lake)
    if how.dry_run:
        for line in jobs.dry_run(lake, spec):
            print(line)
    elif address := cluster_address(how.address):
        _submit(lake, spec, address, origin, wait=not how.no_wait)
    elif how.no_wait:
        raise InputError("--no-wait needs a cluster to leave the job with. Add --address.")
    else:
        for line in outcome_lines(lake, jobs.run(lake, spec)):
            print(line)


def print_ray_job(content: dict[str, Any], origin: str, how: HowToRun) -> None:
    from lakeloc.engine.ray.kuberay import ray_job
    from lakeloc.engine.ray.submission import entry_point

    root, spec = Lake.locate(how.lake), _build_spec(content, origin, {}, how, None)
    if storage.is_local(root):
        console.warn(f"the lake is the folder {root}. Mount it in every pod, or give --lake an s3:// prefix.")
    manifest = ray_job(Path(origin).stem, entry_point(root, spec.as_json()), device=spec.device, workers=spec.workers)
    print(yaml.safe_dump(manifest, sort_keys=False, width=float("inf")), end="")


def _build_spec(content: dict[str, Any], origin: str, keys: dict[str, Any], how: HowToRun, lake: Lake | None) -> Job:
    keys = keys | {"force": how.force or None}
    changes = [(key, value) for key, value in keys.items() if value is not None]
    for text in how.sets or []:
        key, equals, typed = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {text!r} has no value. Write KEY=VALUE.")
        structured = typed.startswith(("[", "{")) or typed in ("", "null")
        changes.append((key, parse_yaml(typed, f"--set {key}") if structured else typed))
    for key, value in changes:
        name = key.rpartition(".")[2].replace("-", "_")
        if lake and (name in PATH_KEYS or (name in MODEL_KEYS and is_location(str(value)))):
            value = [typed_path(path, lake) for path in value] if isinstance(value, list) else typed_path(value, lake)
        content = with_value(content, key, value)
    return parse_spec(content, origin)


def typed_path(path: Any, lake: Lake) -> Any:
    """A path on the command line starts at the working folder. If nothing is there, it may start at the lake."""
    if not isinstance(path, str) or not storage.is_local(path) or path == "hpa18":
        return path
    here = storage.resolve(path, os.getcwd())
    return path if not os.path.exists(here) and storage.exists(lake.resolve(path)) else here


def _submit(lake: Lake, spec: Job, address: str, title: str, *, wait: bool) -> None:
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
        if status := cluster.follow(job, show_log_line):
            sys.exit(status)
    except KeyboardInterrupt:
        cluster.stop(job)
        raise
