"""Data frames in R's serialisation format, version 2.

rdata's writer takes a minute for a million strings, and gives a factor's missing values a code that R calls malformed.
"""

import gzip
import struct
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

HEADER = b"X\n" + struct.pack(">3i", 2, 0x030600, 0x020300)
SYMBOL = 1
PAIR = 2
STRING = 9
LOGICAL = 10
INTEGER = 13
REAL = 14
CHARACTER = 16
LIST = 19
NULL = 254
HAS_ATTRIBUTES = 1 << 9
HAS_CLASS = 1 << 8 | HAS_ATTRIBUTES
HAS_TAG = 1 << 10
IS_UTF8 = 1 << 15
NA_INTEGER = -(2**31)
NA_REAL = 0x7FF00000000007A2


def write_frame(frame: pd.DataFrame, path: Path, not_factors: Iterable[str] = ()) -> None:
    """Writes a data.frame, with the index as its row names. Categories become factors, but for `not_factors`."""
    _write(_frame(frame, set(not_factors)), path)


def write_frames(frames: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Writes a named list of data.frames."""
    start = _integers(LIST | HAS_ATTRIBUTES, len(frames))
    end = _attributes({"names": _texts(list(frames))})
    _write(chain([start], *map(_frame, frames.values()), [end]), path)


def _write(pieces: Iterable[bytes], path: Path) -> None:
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(HEADER)
        file.writelines(pieces)


def _frame(frame: pd.DataFrame, not_factors: Container[str] = ()) -> Iterator[bytes]:
    yield _integers(LIST | HAS_CLASS, frame.shape[1])
    for name, column in frame.items():
        is_factor = isinstance(column.dtype, pd.CategoricalDtype) and name not in not_factors
        yield _factor(column.array) if is_factor else _vector(column)
    attributes = {"names": _texts(frame.columns), "class": _texts(["data.frame"]), "row.names": _texts(frame.index)}
    yield _attributes(attributes)


def _integers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)


def _string(value: object) -> bytes:
    content = str(value).encode()
    return _integers(STRING | IS_UTF8, len(content)) + content


def _texts(values: pd.Series | pd.Index | list[str]) -> bytes:
    codes, distinct = pd.factorize(pd.Series(values))
    strings = np.array([*map(_string, distinct), _integers(STRING, -1)], object)
    return _integers(CHARACTER, len(codes)) + b"".join(strings[codes])


def _attributes(values: Mapping[str, bytes]) -> bytes:
    pairs = (_integers(PAIR | HAS_TAG, SYMBOL) + _string(name) + value for name, value in values.items())
    return b"".join(pairs) + _integers(NULL)


def _factor(column: pd.Categorical) -> bytes:
    codes = np.where(column.codes < 0, np.int32(NA_INTEGER), column.codes.astype(np.int32) + 1).astype(">i4")
    classes = ["ordered", "factor"] if column.ordered else ["factor"]
    attributes = _attributes({"levels": _texts(column.categories), "class": _texts(classes)})
    return _integers(INTEGER | HAS_CLASS, len(codes)) + codes.tobytes() + attributes


def _vector(column: pd.Series) -> bytes:
    """Returns a column as logical, integer, real or character. R's integers have only 32 bits."""
    kind = column.dtype.kind
    if kind not in "biuf":
        return _texts(column)
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    is_missing = np.isnan(numbers)
    if kind == "f" or (np.abs(numbers) >= 2**31).any():
        bits = np.where(is_missing, NA_REAL, numbers.view(np.int64))
        return _integers(REAL, len(column)) + bits.astype(">i8").tobytes()
    whole = np.where(is_missing, NA_INTEGER, numbers).astype(">i4")
    return _integers(LOGICAL if kind == "b" else INTEGER, len(column)) + whole.tobytes()
