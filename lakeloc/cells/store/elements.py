"""AnnData's elements as the files of Zarr v3: the usual ones directly, and any other through anndata.

shards.py gives the measured reason.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.store.shards import Files, array_files, group_files


def encoding(kind: str, version: str = "0.2.0") -> dict[str, Any]:
    """Returns the attributes by which anndata knows an element."""
    return {"encoding-type": kind, "encoding-version": version}


def element_files(path: str, element: Any) -> Files:
    """Returns the files of a data frame, a column, an array, a scalar, or a mapping of those."""
    if isinstance(element, Mapping):
        return group_files(path, encoding("dict", "0.1.0")) | _members(path, element)
    if isinstance(element, pd.DataFrame):
        attributes = encoding("dataframe") | {"_index": "_index", "column-order": list(element.columns)}
        columns = {name: column.values for name, column in element.items()}
        return group_files(path, attributes) | _members(path, columns | {"_index": element.index.to_numpy(object)})
    if isinstance(element, pd.Categorical):
        members = {"codes": element.codes, "categories": element.categories.to_numpy()}
        return group_files(path, encoding("categorical") | {"ordered": bool(element.ordered)}) | _members(path, members)
    if isinstance(element, str):
        return array_files(path, np.array(element, object), encoding("string"))
    if isinstance(element, int | float):
        return array_files(path, np.array(element), encoding("numeric-scalar"))
    if isinstance(element, np.ndarray) and element.dtype.isnative:
        if element.dtype.kind in "biuf":
            return array_files(path, element, encoding("array"))
        if element.dtype == object and pd.api.types.infer_dtype(element, skipna=False) in ("string", "empty"):
            return array_files(path, element, encoding("string-array"))
    return _through_anndata(path, element)


def _members(path: str, members: Mapping[Any, Any]) -> Files:
    files: Files = {}
    for name, member in members.items():
        files |= element_files(f"{path}/{name}", member)
    return files


def _through_anndata(path: str, element: Any) -> Files:
    import anndata
    import zarr

    written: dict[str, Any] = {}
    root = zarr.create_group(zarr.storage.MemoryStore(written), zarr_format=3)
    with warnings.catch_warnings(action="ignore"):  # of Zarr's defaults to come
        anndata.io.write_elem(root, "element", element)
    own = [key for key in written if key.startswith("element/")]
    return {path + key.removeprefix("element"): written[key].to_bytes() for key in own}
