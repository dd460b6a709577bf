"""The identities of rows, which tell the same cell or image in two versions or two datasets.

A row is known by the part that it was first stored in, and its position there. Appending, relabelling and joining share
parts, and a part that is written anew without some rows records where the others came from.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.lake.records.datasets import Dataset, read_index
from lakeloc.lake.records.manifests import Part
from lakeloc.lake.root import Lake

FIRST_ROW = "lakeloc:first_row"
"""The index column of a rewritten part with each row's position in its first part."""


def first_rows(lake: Lake, part: Part) -> np.ndarray:
    """Returns the position that each row of a part had in the part that it was first stored in."""
    if part.first_path:
        return read_index(lake, part, [FIRST_ROW])[FIRST_ROW].to_numpy()
    return np.arange(part.n_rows, dtype=np.int32)


def row_identities(dataset: Dataset[Any]) -> pa.Table:
    """Returns the columns `part` and `part_row`, which tell each of a dataset's rows from all others in the lake."""
    parts = dataset.manifest.parts
    part_of_row = np.repeat(np.arange(len(parts), dtype=np.int32), [part.n_rows for part in parts])
    paths = pa.DictionaryArray.from_arrays(part_of_row, [part.first_path or part.path for part in parts])
    rows = np.concatenate([first_rows(dataset.lake, part) for part in parts])
    return pa.table({"part": paths, "part_row": rows})


def values_of_same_rows(known: pa.Table, values: np.ndarray, dataset: Dataset[Any], default: int) -> np.ndarray:
    """Carries values over to a dataset's rows. `known` has the identities of the rows that the values are of."""
    paths = known["part"].dictionary_encode().combine_chunks()
    code_of_path = {path: code for code, path in enumerate(paths.dictionary.to_pylist())}
    order = np.argsort(paths.indices.to_numpy(), kind="stable")
    bounds = np.searchsorted(paths.indices.to_numpy()[order], np.arange(len(code_of_path) + 1))
    known_part_rows = known["part_row"].to_numpy()

    carried = np.full(dataset.manifest.n_rows, default, values.dtype)
    start = 0
    for part in dataset.manifest.parts:
        code = code_of_path.get(part.first_path or part.path)
        if code is not None:
            members = order[bounds[code] : bounds[code + 1]]
            wanted = first_rows(dataset.lake, part)
            by_part_row = np.full(1 + max(wanted.max(), known_part_rows[members].max()), default, values.dtype)
            by_part_row[known_part_rows[members]] = values[members]
            carried[start : start + part.n_rows] = by_part_row[wanted]
        start += part.n_rows
    return carried
