"""The Ray Jobs API, from outside the cluster."""

import base64
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from lakeloc.errors import InputError, LakelocError
from lakeloc.storage import SECRET_IN_URL
from lakeloc.version import __version__

ENTRY_MODULE = "lakeloc.cli.entry"
CHECKS_PASSED = "The cluster has lakeloc, and sees the lake and the sources"
ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
SECONDS_TO_CONNECT = 10
SECONDS_BETWEEN_POLLS = 0.5


def entry_point(lake: str, spec: str, probe: str | None = None) -> str:
    """Returns the command that a cluster runs for the job. A shell runs it, so the users' text in it is encoded."""
    order = {"version": __version__, "lake": lake, "spec": json.loads(spec), "probe": probe}
    encoded = base64.urlsafe_b64encode(json.dumps(order).encode()).decode()
    return f"python -m {ENTRY_MODULE} {encoded}"


def decode_job(encoded: str) -> dict[str, Any]:
    """Returns the version, lake, spec and probe that `entry_point` encoded into its command."""
    return json.loads(base64.urlsafe_b64decode(encoded))


class Cluster:
    """A client of a cluster's Jobs API, whose failures become lakeloc's errors."""

    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")) or SECRET_IN_URL.search(address):
            raise InputError("--address takes a dashboard with no credentials in it, such as http://127.0.0.1:8265.")
        import requests
        from ray.job_submission import JobSubmissionClient

        self.address = address.rstrip("/")
        with self._translating_errors(), patch.dict(os.environ):
            requests.get(f"{self.address}/api/version", timeout=SECONDS_TO_CONNECT)  # Ray's client would wait for ever
            for name in ADDRESS_VARIABLES:  # they would override the argument
                os.environ.pop(name, None)
            self.client = JobSubmissionClient(self.address)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turns the errors of a request to the cluster into messages with a remedy."""
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"{self.address} refused the request. If it asks for a token, set RAY_AUTH_MODE=token, and give the "
                "token as RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH. If it runs without tokens, set RAY_AUTH_MODE=disabled."
            ) from None
        except OSError as error:
            cause = f"The cluster at {self.address} cannot be reached ({type(error).__name__})."
            raise LakelocError(f"{cause} Check the address, and that it and any port forward are up.") from None
        except RuntimeError as error:
            is_unknown_job = "status code 404" in str(error)
            error_class = InputError if is_unknown_job else LakelocError
            raise error_class(f"{self.address}: {error}") from None

    def submit(self, command: str, title: str) -> str:
        """Submits a command as a job, and returns the job's id."""
        with self._translating_errors():
            return self.client.submit_job(entrypoint=command, metadata={"lakeloc": title})

    def jobs(self) -> list[Any]:
        """Returns the cluster's jobs that lakeloc submitted."""
        with self._translating_errors():
            return [job for job in self.client.list_jobs() if "lakeloc" in (job.metadata or {})]

    def info(self, job: str) -> Any:
        """Returns Ray's details of a job, with its status and exit code."""
        with self._translating_errors():
            return self.client.get_job_info(job)

    def logs(self, job: str) -> str:
        """Returns all that a job has printed so far."""
        with self._translating_errors():
            return self.client.get_job_logs(job)

    def stop(self, job: str) -> None:
        with self._translating_errors():
            self.client.stop_job(job)

    def wait_for_checks(self, job: str) -> bool:
        """Waits until the job has passed its checks or ended, and returns whether it passed them."""
        while True:
            has_ended = self.info(job).status.is_terminal()
            has_passed = CHECKS_PASSED in self.logs(job)
            if has_passed or has_ended:
                return has_passed
            time.sleep(SECONDS_BETWEEN_POLLS)

    def follow(self, job: str, show: Callable[[str], None]) -> int:
        """Hands the job's log to `show` as it grows, and returns the job's exit status."""
        n_characters_shown = 0
        while True:
            info = self.info(job)
            log = self.logs(job)
            has_ended = info.status.is_terminal()

            end_of_whole_lines = len(log) if has_ended else log.rfind("\n") + 1
            for line in log[n_characters_shown:end_of_whole_lines].splitlines():
                show(line)
            n_characters_shown = max(n_characters_shown, end_of_whole_lines)

            if has_ended:
                return self._exit_status(job, info, log)
            time.sleep(SECONDS_BETWEEN_POLLS)

    def _exit_status(self, job: str, info: Any, log: str) -> int:
        """Returns an ended job's exit status if it is one of lakeloc's own, and else raises what went wrong."""
        lacks_lakeloc = "No module named 'lakeloc" in log or "No module named lakeloc" in log
        if lacks_lakeloc and CHECKS_PASSED not in log:
            remedy = f"Install lakeloc {__version__} on its nodes; infra/Dockerfile builds an image."
            raise InputError(f"The cluster at {self.address} does not have lakeloc. {remedy}")

        if info.status == "SUCCEEDED" or info.driver_exit_code in (1, 2):
            return info.driver_exit_code or 0

        cause = (info.message or "").partition(", last available logs")[0]
        raise LakelocError(f"The job {job} ended as {info.status}: {cause}")
