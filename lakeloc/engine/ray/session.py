"""Starting Ray: embedded and silent on the network, or attached to the cluster that runs the job."""

import atexit
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lakeloc import console

OBJECT_STORE_BYTES = 1 << 30
EMBEDDED_DEFAULTS = {
    "GOMP_SPINCOUNT": "10000",  # torch's threads share their cores with the readers, and must not spin while those work
    "MALLOC_ARENA_MAX": "2",  # each of Ray's many threads would keep a heap of its own
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process, for warnings that only a cloud's autoscaler gives
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how soon the end of training is noticed
}
RAY_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune", "py.warnings")


@dataclass
class Session:
    """What this process knows of its connection to Ray."""

    embedded: bool = False
    """Whether lakeloc started this Ray, on this machine."""
    log: Path | None = None
    """The file that Ray's loggers write to."""


session = Session()


def inside_a_job() -> bool:
    """Returns whether the Ray Jobs API started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_provided() -> bool:
    """Returns whether a cluster runs this process, or the caller has started a Ray of its own."""
    if inside_a_job():
        return True
    return "ray" in sys.modules and sys.modules["ray"].is_initialized() and not session.embedded


def start() -> Any:
    """Returns the `ray` module, connected. Ray starts once a process; a caller's own `ray.init` is respected."""
    if not inside_a_job() and "ray" not in sys.modules:
        _keep_to_loopback()
    import ray

    if not ray.is_initialized():
        _connect(ray)
        import ray.data

        # A fixed name would be another user's file on a shared machine.
        _, log_path = tempfile.mkstemp(prefix="lakeloc-ray-", suffix=".log")
        session.log = Path(log_path)
        divert_logs()
    return ray


def _connect(ray: Any) -> None:
    """Attaches to the job's cluster or starts an embedded Ray, and keeps this process's handler of SIGTERM."""
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    sigterm_handler = signal.getsignal(signal.SIGTERM)

    if inside_a_job():
        ray.init(address="auto", **quiet)
    else:
        _start_embedded(ray, quiet)

    if sigterm_handler and signal.getsignal(signal.SIGTERM) is not sigterm_handler:
        signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's own would exit without stopping the workers


def divert_logs() -> None:
    """Sends Ray's chatter to a file. Each of its libraries adds a console handler when it is first imported."""
    if session.log:
        logging.captureWarnings(True)
        handler = logging.FileHandler(session.log, delay=True)
        for name in RAY_LOGGERS:
            logging.getLogger(name).handlers = [handler]
            logging.getLogger(name).propagate = False


def _keep_to_loopback() -> None:
    """Sets the environment so that Ray and torch use only the loopback interface, and report no usage."""
    loopback = socket.if_indextoname(1)
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # else Ray finds "its" address by way of a public one; read on import
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
    )


def _ensure_auth_token() -> None:
    """Gives Ray a random token if the user has none, or Ray would leave one in the user's home."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return
    if not Path("~/.ray/auth_token").expanduser().exists():
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


def _start_embedded(ray: Any, options: dict[str, Any]) -> None:
    """Starts a Ray on this machine, which stays off the network and ends with this process."""
    from unittest.mock import patch

    console.say("Starting Ray on this machine")
    _keep_to_loopback()
    for name, value in EMBEDDED_DEFAULTS.items():
        os.environ.setdefault(name, value)
    _ensure_auth_token()

    with (
        # Even without a dashboard, this process starts, and asks cloud metadata addresses where it runs.
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.node.Node.start_log_monitor"),  # it would only relay the logs that the driver declines
        # For a caller that imported Ray before the environment was set.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(address="local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES, **options)

    session.embedded = True
    atexit.register(ray.shutdown)
