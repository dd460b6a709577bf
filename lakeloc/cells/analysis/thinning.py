"""A result as it would be if all samples had one depth: their counts are thinned, and their cells labelled again.

A cell with fewer counts gets a broader name, or none. To share such cells among the finer types by their probabilities
would not do, since depth moves those too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeloc import console
from lakeloc.cells.analysis.depth import ComparedCells, Thinning, read_counts
from lakeloc.cells.annotating.labelling import Labelling
from lakeloc.cells.annotating.reading import MetadataReader
from lakeloc.cells.store.labels import is_ok
from lakeloc.cells.store.parts import Cells, with_columns
from lakeloc.cells.store.records import QUALITIES, CellManifest, CellPart
from lakeloc.engine.executor import cpu_count
from lakeloc.errors import InputError
from lakeloc.evaluation.splits import OTHER
from lakeloc.lake.records.datasets import PartRows, dataset_rows, rows_by_part
from lakeloc.results.predictions import Predictions, first_model
from lakeloc.spec import Annotate
from lakeloc.threads import map_in_threads

LABELS = (
    "best_guess", "best_guess_id", "confidence", "is_unknown", "second_type", "second_confidence", "resolved_type",
    "resolved_type_id", "resolved_confidence", "cell_type", "cell_type_id", "final_type", "final_type_id",
    "is_corrected", "broad_type",
)  # fmt: skip
"""The columns that follow from a cell's values."""


@dataclass(frozen=True)
class ThinnedResult(Predictions[CellManifest]):
    """Some rows of a published result, with other labels."""

    _: KW_ONLY
    labels: pa.Table
    place_of_row: np.ndarray
    """For each row of the dataset, its position in `labels`, or -1."""

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        names = list(columns or self.table.schema.names)
        for batch in super().batches(list({"row", *names})):
            places = self.place_of_row[batch["row"].to_numpy()]
            labels = self.labels.select([name for name in LABELS if name in names]).take(places[places >= 0])
            rows = with_columns(batch.filter(places >= 0), dict(zip(labels.column_names, labels.columns, strict=True)))
            yield self.table.conform(rows, names)


def thinned_result(predictions: Predictions[CellManifest], cells: ComparedCells, thinning: Thinning) -> ThinnedResult:
    """Labels the compared cells again, with the result's own model, tissue, verdicts and corrections."""
    dataset = predictions.dataset
    model = predictions.model()
    if not model.has_weights or not predictions.options():
        raise InputError("The result cannot be made again as it was. Annotate the dataset again.")
    stored = predictions.read(columns=["row", "quality", "is_malignant"])
    is_annotated = dataset.codes(stored["row"].to_numpy()) == 0
    labelling = Labelling.plan(dataset, model, Annotate.model_validate(predictions.options()), is_annotated)
    label = labelling.load("cpu")
    name = predictions.publication.model
    read_metadata = MetadataReader(
        lake=dataset.lake,
        obs=[],
        numbers=[],
        computed=[],
        sample_column=None,
        sample_of_source={file.source: file.sample for file in dataset.manifest.files},
        cluster_columns=[],
        tissue_column=labelling.tissue.column,
        model_name=name,
        is_first_model=not labelling.correction_ids or first_model(dataset) == name,
    )

    quality_codes = pc.index_in(stored["quality"], pa.array(QUALITIES)).fill_null(0).to_numpy()
    qualities = dataset.codes(stored["row"].to_numpy(), quality_codes)
    malignant_rows = stored["row"].filter(stored["is_malignant"]).to_numpy()
    is_malignant = dataset.codes(malignant_rows) == 0

    def label_part(chosen: PartRows[CellPart]) -> pa.Table:
        counts = read_counts(dataset.lake, chosen)
        rates = np.repeat(thinning.rates[chosen.codes], np.diff(counts.indptr))
        random = np.random.default_rng(chosen.first_row)
        counts.data = random.binomial(counts.data.astype(np.int64), rates).astype(np.float32)
        counts.eliminate_zeros()

        metadata = read_metadata(replace(chosen, codes=np.full(len(chosen.rows), OTHER)))
        metadata["quality"] = pa.array(QUALITIES).take(qualities[dataset_rows([chosen])])
        metadata["is_malignant"] = pa.array(is_malignant[dataset_rows([chosen])])
        rows = label(pa.table(metadata | labelling.values(chosen, Cells(counts, None))))
        is_kept = (thinning.fewest_counts <= counts.sum(1).A1) & (np.diff(counts.indptr) >= thinning.fewest_genes)
        return rows.select(["row", *LABELS]).filter(is_kept | ~is_ok(rows).to_numpy())

    parts = rows_by_part(dataset.manifest.parts, cells.sample_of_row)
    tables = []
    with console.progress("Labelling at one depth (parts)") as update:
        for table in map_in_threads(label_part, parts, cpu_count()):
            tables.append(table)
            update(len(tables), len(parts))

    labels = pa.concat_tables(tables).combine_chunks()
    place_of_row = np.full(dataset.manifest.n_rows, -1)
    place_of_row[labels["row"].to_numpy()] = np.arange(labels.num_rows)
    published = dataset, predictions.table, predictions.publication, predictions.footer
    return ThinnedResult(*published, labels=labels, place_of_row=place_of_row)
