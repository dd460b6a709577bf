"""Names of datasets and models. They become folder names and Hive partition values."""

import re

from anyascii import anyascii

from lakeloc.errors import InputError

LONGEST = 63
MISREAD = {"inf", "infinity", "epoch", "null"}  # DuckDB takes them for dates, or for null, in a partition column


def is_name(text: str) -> bool:
    """Whether the text is a valid name of a dataset or a model."""
    return bool(re.fullmatch(r"[a-z][a-z0-9_-]*", text)) and len(text) <= LONGEST and text not in MISREAD


def slug(text: str) -> str:
    """Returns the valid name that is nearest to the text. Other scripts are transliterated."""
    plain = anyascii(text).lower()
    name = re.sub(r"[^a-z0-9_]+", "-", plain).strip("-_")[:LONGEST]
    if is_name(name):
        return name
    return f"data-{name}"[:LONGEST].rstrip("-")


def with_hash_suffix(name: str, hashed: str) -> str:
    """Returns the name with the start of a hash added, for the second thing that wants that name."""
    return f"{name[: LONGEST - 7]}-{hashed[:6]}"


def check_name(text: str) -> str:
    """Returns the text if it is a valid name, and else raises an error that suggests one."""
    if not is_name(text):
        raise InputError(
            f"{text!r} cannot be a name: use up to {LONGEST} lower-case letters, digits, - and _, starting with a "
            f"letter (and not inf, infinity, epoch or null). Try {slug(text)}."
        )
    return text


def split_reference(reference: str) -> tuple[str, int | None]:
    """Splits `NAME@vN` into (name, N), and a bare name into (name, None)."""
    name, at, version = reference.partition("@")
    if at and not re.fullmatch(r"v[1-9]\d*", version):
        raise InputError(f"{reference!r}: write a version as {slug(name)}@v1.")
    check_name(name)
    number = int(version[1:]) if at else None
    return name, number


def is_path(dataset: str) -> bool:
    """Whether a DATASET is the path or URL of files. A name has no dot and no slash."""
    return "." in dataset or "/" in dataset


def check_reading(dataset: str, options: list[str]) -> None:
    """Refuses options that tell how to read files if the DATASET is a stored one, on which they have no effect."""
    if options and not is_path(dataset):
        raise InputError(f"{options[0]} tells how to read files, and {dataset} names a dataset. Give the files' path.")


def is_location(reference: str) -> bool:
    """Whether a MODEL is the path or URL of an exported one, or of another tool's pickle."""
    return "/" in reference or reference.lower().endswith(".pkl")
