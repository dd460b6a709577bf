"""A job as a KubeRay RayJob: a cluster that starts with the job, scales from zero, and goes when the job ends."""

import os
import re
from importlib.metadata import version
from typing import Any

from lakeloc import __version__
from lakeloc.engine.ray.resources import STATED_MAXIMUM

NAME_LENGTH = 47  # KubeRay adds suffixes, within Kubernetes' 63
MOST_WORKERS, CPUS_OF_A_WORKER = 4, 8


def ray_job(name: str, command: str, *, device: str, workers: int | None) -> dict[str, Any]:
    """Credentials are never in it: pods get them from the service account, or from the secret `lakeloc-aws`."""
    image, n_nodes = os.environ.get("LAKELOC_IMAGE", f"lakeloc:{__version__}"), max(MOST_WORKERS, workers or 0)

    def pod(container: str, cpus: int, memory: str, gpus: int = 0) -> dict[str, Any]:
        amounts: dict[str, Any] = {"cpu": cpus, "memory": memory} | ({"nvidia.com/gpu": gpus} if gpus else {})
        return {
            "serviceAccountName": "lakeloc",
            "containers": [{
                "name": container,
                "image": f"{image}-gpu" if gpus else image,
                "envFrom": [{"secretRef": {"name": "lakeloc-aws", "optional": True}}],
                "resources": {"requests": dict(amounts), "limits": dict(amounts)},
            }],
        }  # fmt: skip

    def group(kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        sizes = {"replicas": 0, "minReplicas": 0, "maxReplicas": n_nodes}
        return {"groupName": kind, **sizes, "rayStartParams": {}, "template": {"spec": spec}}

    groups = [group("cpu", pod("worker", CPUS_OF_A_WORKER, "16Gi"))]
    if device != "cpu":
        tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
        groups.append(group("gpu", pod("worker", CPUS_OF_A_WORKER, "32Gi", gpus=1) | {"tolerations": tolerations}))
    head = pod("head", 4, "16Gi")
    most = {"CPU": CPUS_OF_A_WORKER * n_nodes * len(groups), "GPU": 0 if device == "cpu" else n_nodes}
    head["containers"][0]["env"] = [{"name": STATED_MAXIMUM[name], "value": str(n)} for name, n in most.items()]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": re.sub(r"[^a-z0-9]+", "-", f"lakeloc-{name}".lower())[:NAME_LENGTH].rstrip("-")},
        "spec": {
            "entrypoint": command,
            "shutdownAfterJobFinishes": True,
            "ttlSecondsAfterFinished": 60,
            "rayClusterSpec": {
                "rayVersion": version("ray"),
                "enableInTreeAutoscaling": True,
                "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": 120},
                "authOptions": {"mode": "token"},  # Ray asks for a token, and only then does KubeRay hand one out
                # The head's own cores are for the job's driver, which reads the files and writes the tables.
                "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": {"spec": head}},
                "workerGroupSpecs": groups,
            },
        },
    }
