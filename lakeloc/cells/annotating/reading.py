"""What a task reads of a batch: its cells on the model's genes, their quality, and the columns that are passed on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import storage
from lakeloc.cells.annotating.batches import Batch
from lakeloc.cells.annotating.gaps import FALLBACK_VALUES
from lakeloc.cells.annotating.judging import Judging
from lakeloc.cells.annotating.predictor import TISSUE_TEXT
from lakeloc.cells.annotating.reusing import EarlierCalls
from lakeloc.cells.annotating.scoring import SCORED_TYPE
from lakeloc.cells.annotating.voting import CLUSTER, joined_names
from lakeloc.cells.quality.samples import SampleJudge
from lakeloc.cells.quality.verdicts import OK
from lakeloc.cells.store.answers import WAS_REVIEWED
from lakeloc.cells.store.blocks import cell_columns, stored_columns
from lakeloc.cells.store.labels import label_origins
from lakeloc.cells.store.parts import Cells, read_cells, read_whole_index, rows_of, with_columns
from lakeloc.cells.store.records import (
    CELL_ID,
    COPY_NUMBER,
    CORRECTED_BY_NAME,
    CORRECTION,
    FILE_LABEL,
    QUALITIES,
    REVIEWED_MODEL,
    CellManifest,
    CellPart,
)
from lakeloc.cells.store.sample_names import untagged_columns
from lakeloc.evaluation.splits import NAMES, OTHER
from lakeloc.lake.records.datasets import COMPUTED, LABEL, Dataset, PartRows, dataset_rows, read_index
from lakeloc.lake.records.schemas import NUMBER_MAP
from lakeloc.lake.root import Lake
from lakeloc.tabular.text import MOST_VALUES_IN_A_MAP, are_numbers, as_map, as_numbers


def number_columns(dataset: Dataset[CellManifest]) -> list[str]:
    """Returns the metadata columns that hold numbers. Format 1 did not record them, so its first rows tell."""
    manifest = dataset.manifest
    if manifest.number_columns is not None:
        return manifest.number_columns
    first = read_whole_index(dataset.lake, manifest.parts[0])[:MOST_VALUES_IN_A_MAP]
    return [name for name in manifest.columns if name in first.column_names and are_numbers(first[name].to_pylist())]


@dataclass(frozen=True)
class MetadataReader:
    """Reads the columns that go from a part's index into its predictions."""

    lake: Lake
    obs: list[str]
    numbers: list[str]
    computed: list[str]
    """The metrics that the files do not have themselves."""
    sample_column: str | None
    sample_of_source: Mapping[str, str]
    cluster_columns: list[str]
    tissue_column: str | None
    model_name: str
    is_first_model: bool
    """Whether the study was first labelled with this model, which a correction that names none was then made to."""

    def __call__(self, chosen: PartRows[CellPart]) -> dict[str, pa.Array]:
        part = chosen.part
        metrics = [COMPUTED + name for name in self.computed]
        wanted = [CELL_ID, LABEL, CORRECTED_BY_NAME, REVIEWED_MODEL, *metrics, *self.obs, *self.cluster_columns]
        wanted += filter(None, [self.sample_column, self.tissue_column])
        whole_index = read_index(self.lake, part, wanted)
        derived = label_origins(self.lake, part, whole_index) | untagged_columns(whole_index)
        index = with_columns(whole_index, derived).take(chosen.rows)

        samples = pa.repeat(self.sample_of_source[part.source], index.num_rows)
        if self.sample_column and whole_index[self.sample_column].null_count < part.n_rows:
            samples = index[self.sample_column]
        columns = {
            "row": dataset_rows([chosen]),
            "cell_id": index[CELL_ID],
            "sample": samples,
            "source": pa.repeat(part.source, index.num_rows),
            "split": pa.array(NAMES).take(chosen.codes),
            "true_type": index[LABEL],
            CORRECTION: index[CORRECTION],
            CORRECTED_BY_NAME: index[CORRECTED_BY_NAME],
            WAS_REVIEWED: pc.equal(index[REVIEWED_MODEL], self.model_name).fill_null(self.is_first_model),
            # A correction was made with the calls in view, so it is a truth only for a model that was trained on such.
            SCORED_TYPE: pc.if_else(chosen.codes == OTHER, index[FILE_LABEL], index[LABEL]),
            "metadata": index.select([CELL_ID, *self.obs, *metrics]).to_struct_array(),
        }
        if self.cluster_columns:
            columns[CLUSTER] = joined_names(index, self.cluster_columns)
        if self.tissue_column:
            columns[TISSUE_TEXT] = index[self.tissue_column].cast(pa.string())
        return columns

    def maps(self, rows: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Returns the two maps of some rows. They are made last, since they take several times their columns' room."""
        index = pa.Table.from_struct_array(rows["metadata"])
        numbers = {name: as_numbers(index[name]) for name in self.numbers}
        numbers |= {name: index[COMPUTED + name] for name in self.computed}
        obs_numbers = as_map(with_columns(index, numbers), list(numbers), NUMBER_MAP)
        return {"obs": as_map(index, self.obs), "obs_numbers": obs_numbers}


@dataclass(frozen=True)
class ValueReader:
    """Reads cells as a model takes them."""

    lake: Lake
    positions: Mapping[str, np.ndarray]
    """Of each list's genes among the model's."""
    n_genes: int
    per_10k: bool
    fallback: "ValueReader | None" = None

    def __call__(self, chosen: PartRows[CellPart], cells: Cells | None = None) -> dict[str, pa.Array]:
        """Returns the columns of values of some rows. `cells` has those rows, if they are read already."""
        columns = self._own_columns(chosen, cells)
        if self.fallback:
            columns[FALLBACK_VALUES] = pa.table(self.fallback(chosen, cells)).to_struct_array()
        return columns

    def _own_columns(self, chosen: PartRows[CellPart], cells: Cells | None) -> dict[str, pa.Array]:
        positions = self.positions[chosen.part.gene_list]
        if not cells and not self.per_10k:
            return stored_columns(self.lake, chosen, positions, self.n_genes)
        cells = cells or read_cells(self.lake, chosen.part, chosen.rows)
        return cell_columns(cells, positions, self.n_genes, per_10k=self.per_10k)


@dataclass(frozen=True)
class BatchReader:
    """Reads a batch as one block, and judges its samples on the way."""

    metadata: MetadataReader
    values: ValueReader
    judging: Judging
    earlier: EarlierCalls | None

    def __call__(self, batch: Batch) -> pa.Table:
        lake = self.metadata.lake
        judge = SampleJudge(lake, batch.samples)
        verdicts = pa.concat_tables([self.judging.verdicts(judge), *batch.verdicts])

        def read_content(chosen: PartRows[CellPart]) -> Mapping[str, pa.Array]:
            if self.earlier and batch.is_labelled:
                return self.earlier.read(chosen)
            cells = judge.cells_read.pop(chosen.part.path, None)
            is_whole = cells and cells.matrix.shape[0] == len(chosen.rows)
            return self.values(chosen, cells if is_whole else None)

        reads = [partial(read, chosen) for chosen in batch.pieces for read in (read_content, self.metadata)]
        results = storage.call_concurrently(lake.root, *reads)
        pairs = zip(results[::2], results[1::2], strict=True)
        block = pa.concat_tables(pa.table(metadata | content) for content, metadata in pairs)

        of_rows = rows_of(verdicts, block["row"].to_numpy())
        columns = {
            name: of_rows[name] for name in ("parents", "judged_sample", "remarks", "unjudged_sample", "obstacle")
        }
        if not batch.is_labelled:
            qualities = pa.array(QUALITIES if self.judging.limits else [None], pa.string())
            columns["quality"] = qualities.take(of_rows["quality_code"].fill_null(OK))
            columns["doublet_score"] = pc.round(of_rows["doublet_score"].cast(pa.float64()), 3)
            columns |= {name: of_rows[name] for name in COPY_NUMBER}
        return with_columns(block, columns)
