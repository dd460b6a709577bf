"""Runs a RayJob's pods as processes: `MANIFEST`. It needs a network of its own, since their ports are fixed.

The commands and the environments are those that KubeRay 1.7's operator derives from a manifest (its pod.go and job.go).
The autoscaler's container is left out, so the first worker group gets its one pod at once.
"""

import os
import secrets
import subprocess
import sys

import psutil
import yaml

HEAD, DASHBOARD = "127.0.0.1:6379", "http://127.0.0.1:8265"
MAY_JOIN = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}  # as it is by default on Linux
BYTES = {"Gi": 2**30, "Mi": 2**20}


def shell(command, environment):
    return subprocess.Popen(["/bin/bash", "-c", "--", command], env=os.environ | environment)


def start_pod(group, defaults, environment):
    container = group["template"]["spec"]["containers"][0]
    limits = container["resources"]["limits"]
    sizes = {"num-cpus": limits["cpu"], "memory": int(limits["memory"][:-2]) * BYTES[limits["memory"][-2:]]}
    parameters = defaults | sizes | {"block": "true"} | group["rayStartParams"]
    parameters["object-store-memory"] = 200 << 20  # a pod's own memory limit would keep it small
    flags = " ".join(f"--{key}" if value == "true" else f"--{key}={value}" for key, value in parameters.items())
    own = {variable["name"]: variable["value"] for variable in container.get("env", [])}
    return shell(f"ray start {flags}", environment | {"RAY_ADDRESS": HEAD, "RAY_PORT": "6379"} | own)


def main(manifest):
    assert {name for name, state in psutil.net_if_stats().items() if state.isup} == {"lo"}, "this network is not closed"
    job = yaml.safe_load(manifest)["spec"]
    cluster, token = job["rayClusterSpec"], {}
    if cluster.get("authOptions", {}).get("mode") == "token":
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    ports = {"metrics-export-port": 8080, "dashboard-agent-listen-port": 52365}
    on_head = ports | {"head": "true", "dashboard-host": "0.0.0.0", "no-monitor": "true"}
    head = start_pod(cluster["headGroupSpec"], on_head, token | {"RAY_enable_autoscaler_v2": "true"})
    while shell(f"ray health-check --address {HEAD} 2>/dev/null", token).wait():  # the worker's init container
        assert head.poll() is None, "the head did not start"
    beside_the_head = {key: port + 1 for key, port in ports.items()}
    start_pod(cluster["workerGroupSpecs"][0], beside_the_head | {"address": HEAD}, token | MAY_JOIN)
    healthy = f"python -c \"import urllib.request as u; u.urlopen('{DASHBOARD}/api/gcs_healthz', timeout=10)\""
    submitter = f"""
        until {healthy} >/dev/null 2>&1; do sleep 2; done
        if ! ray job status --address {DASHBOARD} the-job >/dev/null 2>&1; then
            ray job submit --address {DASHBOARD} --no-wait --submission-id the-job -- {job["entrypoint"]}
        fi
        ray job logs --address {DASHBOARD} --follow the-job"""
    return shell(submitter, token | {"RAY_DASHBOARD_ADDRESS": DASHBOARD.removeprefix("http://")}).wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
