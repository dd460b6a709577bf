"""The report's section on each sample's quality."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from lakeloc.cells.quality.samples import metrics_of, samples_among
from lakeloc.cells.quality.verdicts import OK
from lakeloc.cells.store.records import QUALITIES, QUALITY_LIMITS_NOTE, CellManifest
from lakeloc.lake.records.datasets import rows_by_part
from lakeloc.reports import figures
from lakeloc.results.predictions import Predictions

MOST_ROWS = 200
MOST_CURVES = 24
POINTS_OF_A_CURVE = 150


def quality_section(predictions: Predictions[CellManifest]) -> dict[str, Any] | None:
    """Returns a row for each of the worst runs, and a barcode-rank curve for those with empty droplets."""
    dataset = predictions.dataset
    judged = predictions.read(columns=["row", "quality"]).drop_null()
    if not judged.num_rows:
        return None
    qualities = dataset.codes(judged["row"].to_numpy(), pc.index_in(judged["quality"], pa.array(QUALITIES)).to_numpy())
    samples = samples_among(dataset, rows_by_part(dataset.manifest.parts, qualities))
    samples.sort(key=lambda sample: np.mean(qualities[sample.rows] == OK))

    rows = []
    curves: list[tuple[str, np.ndarray, np.ndarray, np.ndarray]] = []
    for sample in samples[:MOST_ROWS]:
        of_sample = qualities[sample.rows]
        totals, _, pct_mt, _ = metrics_of(dataset.lake, sample)
        is_ok = of_sample == OK
        has_pct_mt = is_ok & ~np.isnan(pct_mt)
        counts = np.bincount(of_sample, minlength=len(QUALITIES)).tolist()
        rows.append(
            {
                "name": sample.name,
                "counts": counts,
                "pct_mt": np.median(pct_mt[has_pct_mt]) if has_pct_mt.any() else None,
            }
        )
        if counts[QUALITIES.index("empty")] and sample.are_counts and len(curves) < MOST_CURVES:
            curves.append((sample.name, *_rank_curve(totals, is_ok)))
    return {
        "qualities": QUALITIES,
        "rows": rows,
        "n_samples": len(samples),
        "curves": _barcode_ranks(curves) if curves else None,
        "limits": predictions.footer.notes.get(QUALITY_LIMITS_NOTE),
    }


def _rank_curve(totals: np.ndarray, is_ok: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns some ranks, the counts of the barcode at each, and the share of good cells from there to the next."""
    deepest_first = np.argsort(-totals, kind="stable")
    ranks = np.unique(np.geomspace(1, len(totals), POINTS_OF_A_CURVE).round().astype(int))
    share_ok = np.add.reduceat(is_ok[deepest_first], ranks - 1, dtype=int) / np.diff(ranks, append=len(totals) + 1)
    return ranks, np.maximum(totals[deepest_first[ranks - 1]], 1), share_ok


def _barcode_ranks(curves: list[tuple[str, np.ndarray, np.ndarray, np.ndarray]]) -> Figure:
    """Draws a panel for each run, from its name and its curve."""
    shades = LinearSegmentedColormap.from_list("good cells", [figures.GREY, figures.BLUE])
    figure, axes = figures.grid(len(curves), 4)
    for panel, (name, ranks, counts, share_ok) in zip(axes, curves, strict=True):
        panel.scatter(ranks, counts, 8, share_ok, cmap=shades, vmin=0, vmax=1)
        panel.set(xscale="log", yscale="log", xlabel="rank", ylabel="counts")
        panel.set_title(figures.shorten(name, 24), fontsize=10)
        panel.minorticks_off()
    return figure
