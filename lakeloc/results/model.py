"""What every family's model offers in Python."""

import json
import os
import warnings
from collections.abc import Iterable
from typing import Any, Generic

import pandas as pd
import pyarrow as pa

from lakeloc import storage
from lakeloc.lake.models.stored import Card, StoredModel
from lakeloc.lake.root import Lake
from lakeloc.results.export import export_model
from lakeloc.results.overview import training_scores

Location = str | os.PathLike[str]


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Converts an Arrow table to pandas, with maps as dicts."""
    return table.to_pandas(maps_as_pydicts="lossy")


def warn(messages: Iterable[str]) -> None:
    """Issues Python warnings that point at the user's line which called the API."""
    for message in messages:
        warnings.warn(message, stacklevel=3)


class Model(Generic[Card]):
    """A trained model. `labels` are its cell types or locations, and `card` is all that it records about itself."""

    lake: Lake | None = None
    """Where its scores are, if it was opened by name."""

    def __init__(self, stored: StoredModel[Card], device: str = "cpu") -> None:
        self._stored = stored
        self._device = device
        self.name = str(stored)
        self.labels = list(stored.card.labels)
        self.card: dict[str, Any] = json.loads(stored.card.encoded())

    @property
    def reference(self) -> str:
        """What a job's key `model` calls this model."""
        return self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {len(self.labels)} labels>"

    def export(self, folder: Location) -> None:
        """Writes the model to a folder, which a colleague can give to `load_model` or to `--model`.

        Args:
            folder: A path or an s3:// prefix that is new or empty.
        """
        scores = training_scores(self.lake, self._stored) if self.lake else ""
        export_model(self._stored, storage.resolve(os.fspath(folder), os.getcwd()), scores)
