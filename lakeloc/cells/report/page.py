"""The parts of a report that are about cells."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lakeloc.cells.analysis import clusters
from lakeloc.cells.analysis.composition import composition
from lakeloc.cells.analysis.counting import TypeCounter
from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.analysis.study_map import StudyMap
from lakeloc.cells.biology.gene_tables import ensembl_id
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.report.by_sample import samples_section
from lakeloc.cells.report.cell_map import MappedCells, map_data
from lakeloc.cells.report.copy_number_section import copy_number_section
from lakeloc.cells.report.quality_section import quality_section
from lakeloc.cells.report.spatial import section_pictures
from lakeloc.cells.store.labels import UNKNOWN, is_good_cell
from lakeloc.cells.store.records import TISSUE_NOTE, CellCard, CellManifest
from lakeloc.cells.store.same_type import SameType
from lakeloc.errors import InputError, short_list
from lakeloc.evaluation.calibration import BINS, confidence_bin
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.reports import figures
from lakeloc.reports.sections import FamilySections, template
from lakeloc.results.predictions import Predictions

TYPES_IN_DOTS = 20
MARKERS_IN_DOTS = 3
CONFIDENCE_BINS = 40
MARKERS_SHOWN = 10
FEWEST_CELLS_TO_DRAW = 3
UNKNOWN_COLOUR = "#222222"


class CellSections(FamilySections):
    """The report's sections on a model of cells, and on a dataset that it has labelled."""

    def __init__(self, model: StoredModel[CellCard]) -> None:
        self.model = model
        self.macros = template("cells/report/page.html").module

    @cached_property
    def markers(self) -> dict[str, list[str]]:
        """Each type's marker genes, best first."""
        markers: dict[str, list[str]] = {}
        for row in self.model.table("markers").to_pylist():
            markers.setdefault(row["label"], []).append(row["gene"])
        return markers

    def on_model(self) -> str:
        return self.macros.on_model({name: genes[:MARKERS_SHOWN] for name, genes in self.markers.items()})

    def beside_scores(self, predictions: Predictions[CellManifest], split: str) -> str:
        chart = _calibration_chart(self.model, predictions, split)
        return self.macros.calibration(chart) if chart else ""

    def on_predictions(self, predictions: Predictions[CellManifest], genes: Sequence[str]) -> str:
        users_genes = _find_genes(predictions.dataset, genes)
        counter = TypeCounter(predictions)
        types = composition(counter, []).to_pylist()
        types.sort(key=lambda row: -row["n"])
        commonest_first = [row["cell_type"] for row in types if row["cell_type"] != UNKNOWN]
        n_of_lineage = Counter[str]()
        for row in types:
            n_of_lineage[row["broad_type"]] += row["n"]
        types.sort(key=lambda row: (row["cell_type"] == UNKNOWN, -n_of_lineage[row["broad_type"]], row["broad_type"]))
        colours = dict(zip(commonest_first, figures.PALETTE, strict=False)) | {UNKNOWN: UNKNOWN_COLOUR}

        calls = _read_calls(predictions)
        counts, _ = np.histogram(calls["confidence"], CONFIDENCE_BINS, (0, 1))
        unknown_counts, _ = np.histogram(calls["confidence"][calls["is_unknown"]], CONFIDENCE_BINS, (0, 1))
        section = {
            "types": types,
            "colours": colours,
            "grey": figures.GREY,
            "confidence": figures.histogram(counts, unknown_counts),
            "tissue": predictions.footer.notes.get(TISSUE_NOTE),
            "quality": quality_section(predictions),
            "copy_number": copy_number_section(predictions),
            "count_notes": [*counter.notes().values(), *counter.all_warnings()],
        }
        if len(calls) >= FEWEST_CELLS_TO_DRAW:
            model_genes = Genes(self.model.card.genes, self.model.card.aliases)
            cells = MappedCells.sampled(predictions.dataset, calls.index.to_numpy(), model_genes)
            section |= _clusters_and_map(predictions, cells, calls, colours)
            section |= {
                "sections": section_pictures(predictions.dataset, calls["name"], colours),
                "dots": self._dot_plot(cells, calls["name"], commonest_first, users_genes),
                "samples": samples_section(predictions, model_genes),
            }
        return self.macros.on_predictions(section)

    def _dot_plot(self, cells: MappedCells, names: pd.Series, types: list[str], users_genes: Genes) -> str | None:
        """Draws the user's genes, and the best markers of each type that the cells express at all."""
        names_of_cells = list(names.loc[cells.rows])
        on_model_genes = pd.DataFrame(cells.roots(cells.values), names_of_cells, cells.model_genes.symbols)
        expressed = on_model_genes.loc[:, on_model_genes.any() & ~on_model_genes.columns.duplicated()]
        types = [name for name in types if name in expressed.index][:TYPES_IN_DOTS]
        markers: list[str] = []
        for name in types:
            markers += [gene for gene in self.markers.get(name, []) if gene in expressed][:MARKERS_IN_DOTS]

        shown = expressed[[gene for gene in dict.fromkeys(markers) if gene not in users_genes.symbols]]
        if len(users_genes):
            values = np.column_stack([cells.roots(cells.read(users_genes)), shown])
            shown = pd.DataFrame(values, names_of_cells, [*users_genes.symbols, *shown.columns])
        if shown.columns.empty:
            return None

        order = [*types, UNKNOWN] if UNKNOWN in shown.index else types
        detected = (shown > 0).groupby(level=0).mean().loc[order]
        mean = shown.groupby(level=0).mean().loc[order]
        return figures.dot_plot(detected, (mean / mean.max()).fillna(0))


def _read_calls(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Returns each cell's final name, its confidence and its flag, by its row. Only good cells are listed."""
    rows = predictions.read(columns=["row", "final_type", "confidence", "is_unknown"])
    calls = rows.filter(is_good_cell(rows)).rename_columns({"final_type": "name"})
    return calls.to_pandas(strings_to_categorical=True).set_index("row").fillna({"confidence": 0})


def _find_genes(dataset: Dataset[CellManifest], names: Sequence[str]) -> Genes:
    """Finds the genes that a user has named among a dataset's, by symbol or Ensembl id."""
    if not names:
        return Genes([], [])
    all_genes = GeneLists(dataset).genes
    positions = Genes.named(list(map(ensembl_id, names)), names).positions_in(all_genes)
    missing = [name for name, position in zip(names, positions, strict=True) if position < 0]
    if missing:
        raise InputError(f"{dataset} has no gene {short_list(missing)}. Give --genes symbols or Ensembl ids.")
    return all_genes.take(list(dict.fromkeys(positions.tolist())))


def _clusters_and_map(
    predictions: Predictions[CellManifest], cells: MappedCells, calls: pd.DataFrame, colours: dict[str, str]
) -> dict[str, Any]:
    """Returns the table of the dataset's own clusters, or else of automatic ones; and the map."""
    groups = StudyMap(predictions).clusters
    return {
        "clusters": {
            "columns": groups.method,
            "are_of_the_sample": False,
            "rows": clusters.summarise(predictions, groups),
        },
        "map": map_data(cells, calls, colours, groups),
    }


def _calibration_chart(model: StoredModel[CellCard], predictions: Predictions[CellManifest], split: str) -> str | None:
    """Draws how often the calls of each confidence are right, on one split. Returns None if no cell is scored."""
    sizes, confidence, n_right = np.zeros((3, BINS))
    scored = set(predictions.read("metrics", ["label"])["label"].to_pylist())
    same = SameType(model.card, predictions.dataset.manifest, {})
    for batch in predictions.batches(["split", "best_guess", "true_type", "confidence", "is_corrected"]):
        rows = batch.to_pandas().dropna(subset=["best_guess", "true_type"])
        pairs = list(map(same.pair, rows["true_type"], rows["best_guess"]))
        rows[["true_type", "best_guess"]] = np.array(pairs, object).reshape(-1, 2)
        rows = rows[(rows["split"] == split) & rows["true_type"].isin(scored) & rows["is_corrected"].ne(True)]
        bins = confidence_bin(rows["confidence"].to_numpy())
        sizes += np.bincount(bins, minlength=BINS)
        confidence += np.bincount(bins, rows["confidence"], BINS)
        n_right += np.bincount(bins, rows["best_guess"] == rows["true_type"], BINS)
    filled = np.flatnonzero(sizes)
    if not len(filled):
        return None
    return figures.reliability(confidence[filled] / sizes[filled], n_right[filled] / sizes[filled], sizes[filled])
