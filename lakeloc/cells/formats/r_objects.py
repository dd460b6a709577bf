"""The objects in an R file, as the package rdata parses them. Its own conversion fails on Seurat's logged commands."""

import bz2
import gzip
import lzma
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata.parser import parse_data
from scipy import sparse

from lakeloc.cells.formats.archives import ALWAYS_ALLOWED_BYTES, MOST_TIMES_LARGER
from lakeloc.errors import InputError

MOST_BYTES = 32 << 30
BYTES_READ_UNCOUNTED = 256 << 20
OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
R_SIGNATURES = (b"X\n", b"A\n", b"A\r", b"B\n", b"RD")
LATIN_1 = 1 << 2  # among the flags of an R string


def read_r_file(path: Path) -> "RObject":
    """Unpacks and parses an `.rds` or `.rda` file in memory, and returns its top object.

    A large one is first only measured, so that a refusal takes no memory.
    """
    with open(path, "rb") as file:
        opener = OPENERS.get(file.read(2), open)
    most_bytes = min(MOST_BYTES, max(ALWAYS_ALLOWED_BYTES, MOST_TIMES_LARGER * path.stat().st_size))

    with opener(path, "rb") as file:
        if file.read(2) not in R_SIGNATURES:
            raise InputError("it is not what R's saveRDS writes with gzip, bzip2 or xz. Save it again with saveRDS.")
        file.seek(0)
        content = file.read(BYTES_READ_UNCOUNTED)
        n_bytes = len(content) if opener is not open else path.stat().st_size
        while opener is not open and n_bytes <= most_bytes and (chunk := file.read(1 << 20)):
            n_bytes += len(chunk)
        if n_bytes > most_bytes:
            raise InputError(
                f"it unpacks to over the limit for an R file: {MOST_BYTES >> 30} GiB, or {MOST_TIMES_LARGER} times its "
                "size. Keep only its sparse counts, with DietSeurat, or split it by sample."
            )
        if n_bytes > len(content):
            file.seek(0)
            content = file.read(n_bytes)

    with warnings.catch_warnings(action="ignore"):
        return RObject(parse_data(content).object)


class RObject:
    """One parsed R object, with conversions to numpy, scipy and pandas. `object[name]` gives an attribute or slot."""

    def __init__(self, node: Any) -> None:
        self.node = node.referenced_object if node.info.type.name == "REF" else node
        self.type = self.node.info.type.name

    @cached_property
    def attributes(self) -> dict[str, "RObject"]:
        """The attributes by name, without those that are NULL. An S4 object's slots are its attributes."""
        if not self.node.attributes:
            return {}
        attributes = RObject(self.node.attributes).as_dict()
        return {name: value for name, value in attributes.items() if value.type not in ("SYM", "NILVALUE")}

    def __getitem__(self, name: str) -> "RObject":
        return self.attributes[name]

    def strings(self, attribute: str) -> list[Any]:
        """Returns an attribute's strings, or an empty list if it is absent or holds something else."""
        value = self.attributes.get(attribute)
        return value.as_vector().tolist() if value and value.type == "STR" else []

    @property
    def class_name(self) -> str:
        """The object's first class. An object without one is a `matrix`, or goes by its type."""
        if classes := self.strings("class"):
            return classes[0]
        return "matrix" if "dim" in self.attributes else self.type.lower()

    def as_dict(self) -> dict[str, "RObject"]:
        """Returns the members of a named list, an environment or a pairlist, by name."""
        if self.type == "VEC":
            return dict(zip(self.strings("names"), map(RObject, self.node.value), strict=False))
        if self.type == "ENV":
            return self._environment_members()
        return self._pairlist_members()

    def _environment_members(self) -> dict[str, "RObject"]:
        """Returns an environment's variables, which lie in its frame or in the buckets of its hash table."""
        hash_table = RObject(self.node.value.hash_table)
        pairlists = [self.node.value.frame]
        if hash_table.type == "VEC":
            pairlists.extend(hash_table.node.value)

        members: dict[str, RObject] = {}
        for pairlist in pairlists:
            members |= RObject(pairlist).as_dict()
        return members

    def _pairlist_members(self) -> dict[str, "RObject"]:
        """Returns the values of a linked list by their tags. A value without a tag has the name ""."""
        members = {}
        link = self
        while link.type == "LIST":
            tag = link.node.tag
            name = _decode_string(RObject(tag).node.value) if tag else None
            members[name or ""] = RObject(link.node.value[0])
            link = RObject(link.node.value[1])
        return members

    def as_vector(self) -> Any:
        """Returns a vector as a numpy array, or as a pandas array if it is a factor or holds NA."""
        values = self.node.value
        if self.type == "STR":
            return np.array(list(map(_decode_string, values)), object)
        if "levels" in self.attributes:
            levels = np.array([None, *self.strings("levels")], object)  # a level may itself be NA
            labels = levels[np.ma.filled(values, 0)]
            return pd.Categorical(labels, pd.Index(levels).dropna().unique())
        if np.ma.is_masked(values):
            return pd.Series(pd.array(values.data)).mask(values.mask).array
        return np.asarray(values)

    @property
    def is_vector(self) -> bool:
        return self.type in ("STR", "INT", "REAL", "LGL") and "dim" not in self.attributes

    def as_array(self) -> np.ndarray:
        """Returns a dense matrix in its own shape, with NaN for NA."""
        values = self.node.value
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values).reshape(self["dim"].as_vector(), order="F")

    def dimnames(self) -> list[list[str]]:
        """Returns the rows' and the columns' names, which may be empty."""
        dimnames = self.attributes.get("Dimnames") or self.attributes.get("dimnames")
        axes = list(map(RObject, dimnames.node.value)) if dimnames else []
        if not axes:
            return [[], []]
        return [axis.as_vector().tolist() if axis.type == "STR" else [] for axis in axes]

    def as_cells_by_genes(self) -> sparse.csr_matrix:
        """Returns a dense or sparse matrix transposed, as CSR, since R has the genes in rows."""
        if "dim" in self.attributes and self.type in ("INT", "REAL"):
            return sparse.csr_matrix(self.as_array().T.astype(np.float32))

        class_name = self.class_name
        if class_name not in ("dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix"):
            remedy = 'Turn it into one that is, with as(x, "dgCMatrix"), and save the object again.'
            raise InputError(f"its matrix is a {class_name}, whose values are not in the file itself. {remedy}")

        shape = tuple(self["Dim"].as_vector()[::-1])
        values = self["x"].as_vector().astype(np.float32)
        if class_name == "dgeMatrix":
            return sparse.csr_matrix(values.reshape(shape))
        if class_name == "dgTMatrix":
            cells = self["j"].as_vector()
            genes = self["i"].as_vector()
            return sparse.csr_matrix((values, (cells, genes)), shape)

        if class_name == "dgCMatrix":
            matrix = sparse.csr_matrix((values, self["i"].as_vector(), self["p"].as_vector()), shape)
        else:
            matrix = sparse.csc_matrix((values, self["j"].as_vector(), self["p"].as_vector()), shape)
        matrix.check_format()
        return matrix.tocsr()

    def as_frame(self) -> pd.DataFrame:
        """Returns a data.frame or a Bioconductor DataFrame, without the columns that are themselves tables."""
        is_s4 = self.type == "S4"
        columns = self["listData"].as_dict() if is_s4 else self.as_dict()
        frame = pd.DataFrame({name: column.as_vector() for name, column in columns.items() if column.is_vector})

        row_names = self.strings("rownames" if is_s4 else "row.names")
        return with_row_names(frame, row_names) if row_names else frame


def with_row_names(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Returns a table indexed by these names. A table without columns has no rows yet, and gets one for each."""
    return frame.set_axis(names) if len(frame.columns) else pd.DataFrame(index=names)


def _decode_string(node: Any) -> str | None:
    """Returns the text of one R string, or None for NA."""
    if node.value is None:
        return None
    return node.value.decode("latin-1" if node.info.gp & LATIN_1 else "utf-8")
