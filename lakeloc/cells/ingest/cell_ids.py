"""Matching two lists of cell ids that other tools may have spelled differently."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

BARCODE = re.compile(r"[ACGT]{8,}")

Spelling = Callable[[str], str]
"""Turns a cell's id into the form in which it is compared."""


def _unify_punctuation(cell_id: str) -> str:
    """Returns an id in capitals, with `-` for each run of punctuation."""
    return re.sub(r"[._:\- ]+", "-", cell_id.strip().upper())


def _strip_numeric_suffix(cell_id: str) -> str:
    """Returns an id with unified punctuation, and without the `-1` or `-1-0` after its barcode."""
    return re.sub(r"(?<=[ACGT]{6})(-\d+)+$", "", _unify_punctuation(cell_id))


def barcode_in(cell_id: str) -> str:
    """Returns the last barcode in an id, or the whole id if it holds none."""
    barcodes = BARCODE.findall(cell_id.upper())
    return barcodes[-1] if barcodes else cell_id


def sample_prefix(cell_id: str) -> str:
    """Returns the letters and digits that stand before an id's barcode, in capitals."""
    barcode = barcode_in(cell_id)
    if barcode == cell_id:
        return ""
    prefix = cell_id.upper().rpartition(barcode)[0]
    return "".join(filter(str.isalnum, prefix))


SPELLINGS: tuple[Spelling, ...] = (str.strip, _unify_punctuation, _strip_numeric_suffix, barcode_in)
"""Ever looser ways to compare ids: R rewrites punctuation, and merging adds prefixes and suffixes."""


class _Attempt(NamedTuple):
    """The result of matching under one spelling."""

    n_matched: int
    positions: np.ndarray
    spelling: Spelling


def match_ids(ids: Sequence[str], known: Sequence[str], sample: str | None = None) -> tuple[np.ndarray, Spelling]:
    """Returns each id's position among the known ones, or -1, and the spelling that matched them.

    That is the strictest spelling that finds about as many as any. The ids are also tried with `sample` before them.
    """
    prefixes = ("", f"{sample}_") if sample else ("",)
    attempts = []
    for spelling in SPELLINGS:
        lookup, n_keys = _unambiguous_positions(known, spelling)
        for prefix in prefixes:
            positions = lookup.reindex([spelling(prefix + cell_id) for cell_id in ids], fill_value=-1).to_numpy()
            n_matched = len(np.unique(positions[positions >= 0]))
            attempts.append(_Attempt(n_matched, positions, spelling))

        most_matched = max(attempt.n_matched for attempt in attempts)
        if most_matched == min(len(ids), n_keys):
            break

    strictest = next(attempt for attempt in attempts if 2 * attempt.n_matched > most_matched or not most_matched)
    return strictest.positions, strictest.spelling


def _unambiguous_positions(known: Sequence[str], spelling: Spelling) -> tuple[pd.Series, int]:
    """Returns the first position of each respelled id that is unambiguous, and the number of all distinct ones.

    A looser spelling must not make different ids alike. Exact repeats are the caller's to judge.
    """
    keys = pd.Index([spelling(cell_id) for cell_id in known])
    n_ids_by_key = pd.Series(list(known), keys).groupby(level=0).nunique()
    first_positions = pd.Series(np.arange(len(keys)), keys)[~keys.duplicated()]
    is_unambiguous = n_ids_by_key[first_positions.index] == 1
    return first_positions[is_unambiguous], len(n_ids_by_key)
