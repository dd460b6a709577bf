"""One pass: an ingest applies the model to each part while that is in memory, and the annotation takes it from there.

The tissue and the quality are known only once all cells are stored, so what is kept is the probabilities before those.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

from lakeloc.cells.annotating.choosing import best_model
from lakeloc.cells.annotating.options import CellAnnotateOptions
from lakeloc.cells.annotating.predictor import PROBABILITIES, CellPredictor, PredictorOptions
from lakeloc.cells.annotating.sampling import SampledCells, choose_voters
from lakeloc.cells.annotating.tissue import Origin
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store.blocks import model_columns
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.store.records import CellCard, CellPart
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.engine.choosing import takes_gpus
from lakeloc.errors import InputError
from lakeloc.lake.drafts import early_calls_folder
from lakeloc.lake.models import StoredModel
from lakeloc.lake.parquet import quick_parquet_bytes, read_parquet
from lakeloc.lake.root import Lake
from lakeloc.lake.runs import digest
from lakeloc.spec import AUTO, Annotate

VALUES_WORTH_A_GUESS = 4_000_000
"""In a smaller part, guessing the choice of `auto` takes longer than reading the part again."""
_loading = Lock()


@dataclass(frozen=True)
class EarlyProbabilities:
    """The files that hold one model's probabilities for a dataset's newest parts."""

    lake: Lake
    folder: str

    @classmethod
    def of(cls, lake: Lake, dataset: str, model: StoredModel[CellCard]) -> "EarlyProbabilities":
        return cls(lake, f"{early_calls_folder(dataset)}/{digest(model.identity)}")

    def path(self, part: CellPart) -> str:
        return f"{self.folder}/{digest(part.path)}.parquet"

    def write(self, part: CellPart, probabilities: np.ndarray) -> None:
        np.save(content := io.BytesIO(), probabilities)
        self.lake.write(self.path(part), quick_parquet_bytes(pa.table({PROBABILITIES: [content.getvalue()]})))

    def read(self, part: CellPart, rows: np.ndarray) -> pa.Array:
        """Returns a list for each of some rows of a part. Raises FileNotFoundError if the part has none."""
        content = read_parquet(self.lake.url(self.path(part)))[PROBABILITIES][0].as_py()
        probabilities = np.load(io.BytesIO(content))[rows]
        return pa.FixedSizeListArray.from_arrays(probabilities.ravel(), probabilities.shape[1])


def can_use_early_probabilities(spec: Annotate) -> bool:
    """Whether the job needs nothing of the cells' values but what the model says of them under their own genes."""
    options = spec.options(CellAnnotateOptions)
    return not options.gene_map and options.vote_by != AUTO


@dataclass
class EarlyLabeller:
    """Writes each new part's probabilities. Of several models it takes the one that `auto` would for its first part."""

    lake: Lake
    dataset: str
    models: Sequence[StoredModel[CellCard]]
    batch_size: int | None
    _loaded: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, lake: Lake, dataset: str, spec: Annotate, models: Sequence[StoredModel[CellCard]]
    ) -> "EarlyLabeller | None":
        """Returns None if the annotation must read the cells anyway, or has a GPU for a transformer."""
        has_transformer = any(model.card.settings.depth for model in models)
        if not can_use_early_probabilities(spec) or spec.device == "gpu" or (has_transformer and takes_gpus(spec)):
            return None
        return cls(lake, dataset, models, spec.batch_size)

    def __call__(self, part: CellPart, cells: Cells, genes: Genes, species: str | None) -> None:
        with _loading:
            if "model" not in self._loaded:
                if len(self.models) > 1 and cells.matrix.nnz < VALUES_WORTH_A_GUESS:
                    return
                self._load(SampledCells(cells, genes, species))
            model = self._loaded["model"]
            if not model:
                return
            if self._loaded.get("gene list") != part.gene_list:
                self._loaded |= {"gene list": part.gene_list, "positions": model.card.positions_of(genes, species)}
            positions = self._loaded["positions"]

        block = pa.table(model_columns(cells, positions, model.card))
        probabilities = self._loaded["predictor"].unfiltered_probabilities(block)
        EarlyProbabilities.of(self.lake, self.dataset, model).write(part, probabilities)

    def _load(self, first_part: SampledCells) -> None:
        self._loaded["model"] = None
        with suppress(InputError):  # the annotation says what is wrong, once it has seen all the cells
            model = self.models[0] if len(self.models) == 1 else self._guess(first_part)
            self._loaded["predictor"] = CellPredictor(model, PredictorOptions(batch_size=self.batch_size))
            self._loaded["model"] = model

    def _guess(self, part: SampledCells) -> StoredModel[CellCard]:
        matrix = part.cells.matrix
        voters = matrix[choose_voters([np.diff(matrix.indptr)])[0]]
        sample = SampledCells(Cells(voters, part.cells.log_base), part.genes, part.species)
        return best_model([sample], self.models, TissueTable.read(), Origin(), self.dataset, is_quiet=True)[0]
