"""The report's section on malignant cells, with the heat map of each tumour's chromosomes."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from lakeloc.cells.copy_number.clones import Survey
from lakeloc.cells.copy_number.samples import genome_of
from lakeloc.cells.quality.samples import SampleJudge, samples_among
from lakeloc.cells.store.parts import read_genes
from lakeloc.cells.store.records import MALIGNANT_LIMITS_NOTE, MALIGNANT_NOTE, CellManifest
from lakeloc.lake.records.datasets import rows_by_part
from lakeloc.reports import figures
from lakeloc.results.predictions import Predictions

MOST_MAPS = 8
LARGEST_CHANGE = 1  # in log2: the loss of one copy in two


def copy_number_section(predictions: Predictions[CellManifest]) -> dict[str, Any]:
    """Returns the sentences on malignant cells, and a heat map for each of the samples that have the most."""
    dataset = predictions.dataset
    notes = predictions.footer.notes
    calls = predictions.read(columns=["row", "is_malignant"])
    verdicts = dataset.codes(calls["row"].to_numpy(), calls["is_malignant"].cast(pa.int8()).fill_null(-1).to_numpy())
    annotated = rows_by_part(dataset.manifest.parts, dataset.codes(calls["row"].to_numpy()))
    samples = samples_among(dataset, annotated) if (verdicts > 0).any() else []
    tumours = [sample for sample in samples if (verdicts[sample.rows] > 0).any()]
    tumours.sort(key=lambda sample: -np.sum(verdicts[sample.rows] > 0))

    drawn = tumours[:MOST_MAPS]
    judge = SampleJudge(dataset.lake, drawn)
    maps = []
    for sample in drawn:
        of_sample = verdicts[sample.rows]
        read = partial(judge.read_counts, sample)
        genome = genome_of(read_genes(dataset.lake, sample.pieces[0].part))
        assert genome
        picture = _heat_map(Survey.of(read, np.flatnonzero(of_sample >= 0), genome), of_sample > 0)
        maps.append({"name": sample.name, "n_malignant": int(np.sum(of_sample > 0)), "picture": picture})
    return {
        "sentences": [notes[subject] for subject in (MALIGNANT_NOTE, MALIGNANT_LIMITS_NOTE) if subject in notes],
        "maps": maps,
        "n_more": len(tumours) - len(maps),
    }


def _heat_map(survey: Survey, is_malignant: np.ndarray) -> Figure:
    """Draws groups × arms, each as large as its cells and its genes are many, with the mostly malignant ones on top."""
    sizes = np.bincount(survey.groups)
    is_mostly_malignant = np.bincount(survey.groups, is_malignant[survey.cells]) > sizes / 2
    order = np.argsort(is_mostly_malignant, kind="stable")
    row_edges = np.append(0, np.cumsum(sizes[order]))
    genome = survey.genome
    arm_edges = np.append(0, np.cumsum(np.bincount(genome.arms, minlength=len(genome.arm_names))))

    figure = Figure((10, 3), layout="constrained")
    panel = figure.subplots()
    changes = survey.changes[order] / np.log(2)
    mesh = panel.pcolormesh(arm_edges, row_edges, changes, cmap="RdBu_r", vmin=-LARGEST_CHANGE, vmax=LARGEST_CHANGE)
    mesh.set_rasterized(True)
    figure.colorbar(mesh, label="log2 ratio", pad=0.01)

    chromosomes, first_arms = np.unique([int(name.rstrip("pq")) for name in genome.arm_names], return_index=True)
    edges = np.append(arm_edges[first_arms], arm_edges[-1])
    panel.vlines(edges[1:-1], 0, sizes.sum(), figures.GREY, linewidth=0.6)
    panel.set_xticks((edges[:-1] + edges[1:]) / 2, chromosomes, fontsize=7)
    n_others = sizes[~is_mostly_malignant].sum()
    panel.axhline(n_others, color="black", linewidth=0.8)
    panel.set_yticks([n_others / 2, (n_others + sizes.sum()) / 2], ["others", "malignant"])
    panel.tick_params(length=0)
    panel.set_xlabel("chromosome")
    return figure
