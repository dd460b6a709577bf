"""The formats in which predictions of cells are exported. Each one's code is loaded only when it is used."""

from pathlib import Path

from lakeloc import console
from lakeloc.cells.store.records import CellManifest
from lakeloc.results.export import ExportOptions, Writer, write_rows_as_csv
from lakeloc.results.predictions import Predictions


def _write_h5ad(predictions: Predictions[CellManifest], path: Path, options: ExportOptions) -> None:
    from lakeloc.cells.export import h5ad, labelled_copy

    if options.onto:
        labelled_copy.write_labelled_copy(predictions, options.onto, path)
    else:
        h5ad.write_dataset(predictions, path, options.one_scale)


def _write_rds(predictions: Predictions[CellManifest], path: Path, options: ExportOptions) -> None:
    from lakeloc.cells.export import for_r

    for_r.write_table(predictions, path)
    _print_number_corrected(predictions)


def _write_csv(predictions: Predictions[CellManifest], path: Path, options: ExportOptions) -> None:
    from lakeloc.cells.analysis.study_map import StudyMap
    from lakeloc.cells.export.calls import csv_rows

    write_rows_as_csv(csv_rows(predictions, StudyMap(predictions)), path, options)
    _print_number_corrected(predictions)


def _print_number_corrected(predictions: Predictions[CellManifest]) -> None:
    from lakeloc.cells.analysis.counting import count_corrected

    n_corrected = count_corrected(predictions)
    if n_corrected:
        console.say(f"The column final_type has the corrections of {n_corrected:,} cells")


WRITERS = {
    ".h5ad": Writer(_write_h5ad, holds_the_data=True),
    ".rds": Writer(_write_rds),
    ".csv": Writer(_write_csv),
}
