"""Linked cells, whose values stay in the user's file. A checksum of each part's values shows any change to them."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import sparse

from lakeloc.cells.store.dense import Dense
from lakeloc.cells.store.in_place import open_hdf5, open_vector, open_zarr
from lakeloc.cells.store.linked_files import Link, LinkedFile, broken_link, checksum_of_metadata
from lakeloc.cells.store.matrices import Compressed, Matrix
from lakeloc.errors import StorageError
from lakeloc.storage.checksums import checksum
from lakeloc.tabular.errors import raise_if_machine_fault


def place_of(matrix: Matrix) -> dict[str, Any] | None:
    """Returns the fields of a link that find a matrix in its file again, or None if it is not read in place."""
    if isinstance(matrix, Dense):
        array = matrix.array
        layout = "genes by cells" if matrix.genes_in_rows else "cells by genes"
    elif isinstance(matrix, Compressed):
        array = matrix.data
        layout = "csr"
    else:
        return None
    if isinstance(array, np.ndarray):
        return None
    path = array.name.rpartition("/")[0] if layout == "csr" else array.name
    return {"is_zarr": not hasattr(array, "id"), "matrix": path.strip("/"), "layout": layout, "shape": matrix.shape}


def checksum_of_span(span: sparse.csr_matrix) -> int:
    """Returns the checksum of some rows just as a matrix gave them."""
    return checksum(repr([checksum(vector) for vector in (span.data, span.indices, span.indptr)]).encode())


def require_same_content(source: str, linked: LinkedFile, links: Iterable[Link]) -> None:
    """Refuses a file whose cells, genes or values are not those that were linked. All of those are read."""
    if linked.metadata is None or linked.metadata != checksum_of_metadata(source):
        raise broken_link(source, "has changed")
    for link in links:
        read_span(source, link)


def read_span(source: str, link: Link) -> sparse.csr_matrix:
    """Reads the rows of the file that a part's cells are among, as clean as an ingest would have stored them."""
    try:
        with ExitStack() as stack:
            root = open_zarr(source) if link.is_zarr else open_hdf5(source, stack)
            span = _matrix_at(root[link.matrix], link).rows(link.start, link.stop)
    except (StorageError, PermissionError):
        raise
    except FileNotFoundError:
        raise broken_link(source, "has gone") from None
    except Exception as error:  # each library has its own for a file that is not as it was
        raise_if_machine_fault(error, source)
        raise broken_link(source, "has changed") from None
    if checksum_of_span(span) != link.checksum:
        raise broken_link(source, "has changed")

    if not span.data.min(initial=1) > 0:
        span.data[np.isnan(span.data)] = 0
        span.eliminate_zeros()
    span.sort_indices()
    return span


def _matrix_at(node: Any, link: Link) -> Matrix:
    if link.layout == "csr":
        return Compressed(open_vector(node, "data"), open_vector(node, "indices"), node["indptr"], link.shape)
    return Dense(node, genes_in_rows=link.layout == "genes by cells")
