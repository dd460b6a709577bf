"""Names of datasets and models. They become folder names and Hive partition values."""

import re
import unicodedata

from lakeloc.contracts import InputError

LONGEST = 63
MISREAD = {"inf", "infinity", "epoch", "null"}  # DuckDB takes them for dates, or for null, in a partition column


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_-]*", text)) and len(text) <= LONGEST and text not in MISREAD


def slug(text: str) -> str:
    """The nearest valid name."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9_]+", "-", plain).strip("-_")[:LONGEST]
    return name if is_name(name) else f"data-{name}"[:LONGEST].rstrip("-")


def set_apart(name: str, hashed: str) -> str:
    """For the second thing that wants a name."""
    return f"{name[: LONGEST - 7]}-{hashed[:6]}"


def check_name(text: str) -> str:
    if not is_name(text):
        raise InputError(
            f"{text!r} cannot be a name: use up to {LONGEST} lower-case letters, digits, - and _, starting with a "
            f"letter (and not inf, infinity, epoch or null). Try {slug(text)}."
        )
    return text


def split_reference(reference: str) -> tuple[str, int | None]:
    """`NAME@vN` as (name, N), and a bare name as (name, None)."""
    name, at, version = reference.partition("@")
    if at and not re.fullmatch(r"v[1-9]\d*", version):
        raise InputError(f"{reference!r}: write a version as {slug(name)}@v1.")
    return check_name(name), int(version[1:]) if at else None


def is_path(dataset: str) -> bool:
    """Whether a DATASET is the path or URL of files. A name has no dot and no slash."""
    return "." in dataset or "/" in dataset


def is_location(reference: str) -> bool:
    """Whether a MODEL is the path or URL of an exported one."""
    return "/" in reference
