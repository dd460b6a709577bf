"""Saying once what an ingest has found in many files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from os.path import commonprefix

from lakeloc.errors import short_list

COUNT = re.compile(r"(?<!\S)(\d{1,3}(?:,\d{3})*)(?= )")


def merge_messages(messages_by_file: Mapping[str, Iterable[str]]) -> list[str]:
    """Returns each message once, after the names of its files. Counts that differ between files become ranges."""
    alike: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for file, messages in messages_by_file.items():
        for message in messages:
            pieces = COUNT.split(message)  # words and counts in turn
            alike[tuple(pieces[::2])][file] = pieces

    merged = []
    for pieces_by_file in alike.values():
        message = "".join(map(_as_range, zip(*pieces_by_file.values(), strict=True)))
        merged.append(f"{_list_files(list(pieces_by_file))}: {message}")
    return merged


def _as_range(versions: Sequence[str]) -> str:
    """Returns a piece of a message as all files have it, or else the range of its counts."""
    if len(set(versions)) == 1:
        return versions[0]
    counts = [int(text.replace(",", "")) for text in versions]
    return f"{min(counts):,}–{max(counts):,}"


def _list_files(paths: list[str]) -> str:
    """Names a file by its path, or several by their paths inside the folder that they share."""
    folder = commonprefix(paths).rpartition("/")[0]  # noqa: RUF071  (commonpath would spoil s3://)
    if len(paths) == 1 or not folder or folder.endswith(":/"):
        return short_list(paths)
    names = [path.removeprefix(f"{folder}/") for path in paths]
    return f"{short_list(names)} in {folder}"
