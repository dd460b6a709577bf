"""What the report shows of a result on cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeloc.cells.analysis.composition import composition
from lakeloc.cells.analysis.counting import TypeCounter, group_keys
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.report.by_sample import read_sample_metrics, samples_section
from lakeloc.cells.report.cell_map import map_section
from lakeloc.cells.report.colours import UNKNOWN_COLOUR, type_colours
from lakeloc.cells.report.copy_number_section import copy_number_section
from lakeloc.cells.report.quality_section import quality_section
from lakeloc.cells.report.sample_figures import composition_figure, distributions_figure
from lakeloc.cells.report.spatial import section_pictures
from lakeloc.cells.store.labels import UNKNOWN, is_good_cell
from lakeloc.cells.store.records import TISSUE_NOTE, CellCard, CellManifest
from lakeloc.cells.store.sample_names import SAMPLE
from lakeloc.reports import figures
from lakeloc.results.predictions import Predictions

CONFIDENCE_BINS = 40


def study_sections(
    predictions: Predictions[CellManifest], card: CellCard, markers: Mapping[str, list[str]], genes: Sequence[str]
) -> dict[str, Any]:
    """Returns all that `page.html` shows of a result. `markers` are the model's, and `genes` the user's."""
    counter = TypeCounter(predictions)
    types = {row["cell_type"]: row for row in composition(counter, []).to_pylist()}
    colours = type_colours({name: row["fraction"] for name, row in types.items()}, counter.terms)
    study = {
        "types": [types[name] for name in colours if name in types],
        "colours": colours,
        "count_notes": [*counter.notes().values(), *counter.all_warnings()],
        "tissue": predictions.footer.notes.get(TISSUE_NOTE),
        "quality": quality_section(predictions),
        "copy_number": copy_number_section(predictions),
    }
    calls = _read_calls(predictions)
    if calls.empty:
        return study

    dataset = predictions.dataset
    counts = calls.groupby([SAMPLE, "final_type"], observed=True).size().unstack(fill_value=0)
    counts = counts.reindex(index=figures.in_natural_order(counts.index), columns=list(colours), fill_value=0)
    metrics = read_sample_metrics(dataset, calls[SAMPLE], Genes(card.genes, card.aliases))
    return study | {
        "map": map_section(predictions, calls, colours, markers, genes),
        "composition": composition_figure(counts, colours) if len(counts) else None,
        "sample_column": dataset.manifest.sample_column or SAMPLE,
        "samples": samples_section(counts, metrics),
        "distributions": distributions_figure(metrics),
        "confidence": _confidence_figure(calls),
        "confidence_note": card.details().get("confidence"),
        "sections": section_pictures(dataset, calls["final_type"], colours),
    }


def _read_calls(predictions: Predictions[CellManifest]) -> pd.DataFrame:
    """Returns each good cell's sample, final type and confidence, by its row."""
    rows = predictions.read(columns=["row", "final_type", "confidence", SAMPLE])
    rows = rows.filter(is_good_cell(rows))
    calls = rows.drop_columns(SAMPLE).append_column(SAMPLE, *group_keys(rows, [SAMPLE]))
    return calls.to_pandas(strings_to_categorical=True).set_index("row").fillna({"confidence": 0})


def _confidence_figure(calls: pd.DataFrame) -> Figure:
    """Draws the number of cells in each bin of confidence, with the unknown ones in front."""
    figure, (panel,) = figures.panels(1, 3.8, 2.8)
    unknown = calls[calls["final_type"] == UNKNOWN]
    for cells, colour, name in ((calls, figures.BLUE, "labelled"), (unknown, UNKNOWN_COLOUR, UNKNOWN)):
        panel.stairs(*np.histogram(cells["confidence"], CONFIDENCE_BINS, (0, 1)), fill=True, color=colour, label=name)
    panel.set(xlabel="confidence", ylabel="cells", xlim=(0, 1))
    panel.legend(frameon=False, loc="upper left")
    return figure
