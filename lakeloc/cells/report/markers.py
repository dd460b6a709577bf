"""Marker genes in the cells of the map: which to show, their levels, and the dot plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from lakeloc.cells.analysis.gene_lists import GeneLists
from lakeloc.cells.biology.gene_tables import ensembl_id
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.blocks import cell_columns, sparse_matrix
from lakeloc.cells.store.records import CellManifest
from lakeloc.errors import InputError, short_list
from lakeloc.lake.records.datasets import Dataset, dataset_rows, rows_by_part
from lakeloc.reports import figures

UNIT = "log(1 + counts per 10,000)"
CANDIDATES = 8
MARKERS_IN_DOTS = 3
MOST_MARKERS = 90
FULL_DOT = 90  # the area of a dot that stands for all of a type's cells


@dataclass(frozen=True)
class Markers:
    """The levels of the genes that a report shows."""

    levels: pd.DataFrame
    """Cells × genes, in UNIT. The user's genes come first, and then the others of the dot plot."""
    n_asked_for: int
    n_in_dots: int

    @classmethod
    def read(
        cls,
        dataset: Dataset[CellManifest],
        types: pd.Series,
        users_genes: Sequence[str],
        of_types: Mapping[str, list[str]],
        others: Sequence[str],
    ) -> "Markers":
        """Reads the user's genes, the first markers of each type that its cells express at all, and some others.

        `types` has the type of each cell, by its row.
        """
        lists = GeneLists(dataset)

        def find(names: Sequence[str]) -> np.ndarray:
            return Genes.named(list(map(ensembl_id, names)), names).positions_in(lists.genes)

        asked_for = find(users_genes)
        if missing := [name for name, position in zip(users_genes, asked_for, strict=True) if position < 0]:
            raise InputError(f"{dataset} has no gene {short_list(missing)}. Give --genes symbols or Ensembl ids.")
        symbols = [gene for genes in of_types.values() for gene in genes[:CANDIDATES]] + [*others[:MOST_MARKERS]]
        positions = {gene: position for gene, position in zip(symbols, find(symbols), strict=True) if position >= 0}
        levels = _read_levels(dataset, types.index.to_numpy(), lists, [*asked_for, *positions.values()])

        in_dots = list(asked_for)
        for name, genes in of_types.items():
            is_expressed = levels[types == name].any()
            present = (positions[gene] for gene in genes[:CANDIDATES] if gene in positions)
            in_dots += [gene for gene in present if is_expressed[gene]][:MARKERS_IN_DOTS]
        more = [positions[gene] for gene in others if gene in positions]
        shown = list(dict.fromkeys(in_dots + more))[: len(asked_for) + MOST_MARKERS]
        levels = levels[shown].set_axis(lists.genes.take(shown).symbols, axis=1)
        return cls(levels, len(set(asked_for)), len(set(in_dots)))

    def dot_plot(self, types: pd.Series, order: Sequence[str]) -> Figure | None:
        """Draws types × genes. A dot's size is the share of cells with the gene, and its colour the gene's mean."""
        levels = self.levels.iloc[:, : self.n_in_dots]
        order = [name for name in order if (types == name).any()]
        if levels.empty:
            return None
        detected = (levels > 0).groupby(types).mean().loc[order]
        mean = levels.groupby(types).mean().loc[order]
        n_types, n_genes = detected.shape
        figure, (panel,) = figures.panels(1, 4.2 + 0.15 * n_genes, max(3, 1.2 + 0.22 * n_types))
        y, x = np.indices(detected.shape).reshape(2, -1)
        shades = (mean / mean.max()).fillna(0).to_numpy().ravel()
        dots = panel.scatter(x, y, FULL_DOT * detected.to_numpy().ravel(), shades, cmap="Reds", vmin=-0.1, vmax=1)
        figure.colorbar(dots, label="scaled mean", ticks=[0, 0.5, 1], fraction=0.02, pad=0.01)
        sizes = [panel.scatter([], [], FULL_DOT * share, "grey", label=f"{share:.0%}") for share in (0.1, 0.5, 1)]
        figure.legend(handles=sizes, title="cells with it", loc="outside right center", frameon=False)
        panel.set_xticks(range(n_genes), [figures.shorten(gene) for gene in detected.columns], rotation=90, fontsize=8)
        panel.set_yticks(range(n_types), [figures.shorten(name) for name in detected.index], fontsize=8)
        panel.set(ylim=(n_types - 0.4, -0.6), xlim=(-0.7, n_genes - 0.3))
        return figure


def _read_levels(dataset: Dataset[CellManifest], rows: np.ndarray, lists: GeneLists, wanted: list[int]) -> pd.DataFrame:
    """Returns the levels in UNIT of some of the dataset's genes, by their positions, in the cells of these rows."""
    positions = pd.Index(wanted, dtype=int).unique()
    frames = []
    for chosen in rows_by_part(dataset.manifest.parts, dataset.codes(rows)):
        cells = store.read_cells(dataset.lake, chosen.part, chosen.rows)
        places = positions.get_indexer(lists.positions[chosen.part.gene_list])
        values = sparse_matrix(pa.table(cell_columns(cells, places, len(positions), per_10k=True))).toarray()
        frames.append(pd.DataFrame(np.log1p(values.clip(0)), dataset_rows([chosen]), positions))
    return pd.concat(frames).loc[rows]
