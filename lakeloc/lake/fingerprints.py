"""The hashes by which a job's inputs are known again."""

import hashlib
import json
import re
from typing import Any

REVISIONS = {"ingest-cells": 3, "ingest-images": 4, "annotate": 4, "compare": 3}
"""The revision of each kind of job, or else 1. A release that corrects a result raises it, so reruns compute afresh."""
READ_AS_A_NUMBER = re.compile(r"\d+(e\d|$)")
"""Only digits, which get rounded, or digits and an exponent: pandas 2 crashes on 37e71571343106c19d81."""


def digest(*inputs: Any) -> str:
    """Returns a short hash of any values that JSON can hold."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:20]


def fingerprints(kind: str, *inputs: Any) -> list[str]:
    """Returns the hash that this release gives to a job's inputs, and then those that earlier releases gave."""
    return [digest(kind, revision, inputs) for revision in range(REVISIONS.get(kind, 1), 0, -1)]


def run_id(hashed: str) -> str:
    """Returns a hash as a run's id, with a letter for its first digit if a reader of CSV could take it for a number."""
    return f"a{hashed[1:]}" if READ_AS_A_NUMBER.match(hashed) else hashed
