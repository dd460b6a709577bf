"""The genes of a whole dataset, whose files may each have other ones, as every export names them."""

from functools import cached_property, reduce

import numpy as np
import pandas as pd
from scipy import sparse

from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import CellManifest, CellPart
from lakeloc.lake.records.datasets import Dataset


class GeneLists:
    """The union of a dataset's lists of genes, and where each list's genes lie in that union."""

    def __init__(self, dataset: Dataset[CellManifest]) -> None:
        self.lake = dataset.lake
        self.part_of_list = {part.gene_list: part for part in dataset.manifest.parts}
        lists = {key: store.read_genes(self.lake, part) for key, part in self.part_of_list.items()}
        first = next(iter(lists.values()))

        self.are_alike = all(genes == first for genes in lists.values())
        if self.are_alike:
            self.genes = first
            self.positions = dict.fromkeys(lists, np.arange(len(first)))
        else:
            self.genes = reduce(Genes.union, lists.values(), Genes([], []))
            self.positions = {key: genes.positions_in(self.genes) for key, genes in lists.items()}

    @cached_property
    def var(self) -> pd.DataFrame:
        """An AnnData's `var`, with each gene's symbol and any Ensembl id.

        Its index has the files' own names if all files have the same genes, and else the symbols. No name repeats.
        """
        from anndata.utils import make_index_unique

        names = self.genes.symbols
        ids = np.full(len(self.genes), None, object)
        for key, part in reversed(self.part_of_list.items()):  # so that the first file has the last word
            names_in_file, ids_in_file = store.read_gene_names(self.lake, part)
            has_id = pd.notna(ids_in_file) & (self.positions[key] >= 0)
            ids[self.positions[key][has_id]] = np.array(ids_in_file, object)[has_id]
            if self.are_alike:
                names = names_in_file

        var = pd.DataFrame({"symbol": self.genes.symbols}, make_index_unique(pd.Index(names)))
        if pd.notna(ids).any():
            var["ensembl_id"] = pd.Categorical(ids)
        return var

    def on_all_genes(self, part: CellPart, cells: store.Cells) -> sparse.csr_matrix:
        """Returns cells of that part as a matrix with a column for each gene of the union."""
        return cells.onto(self.positions[part.gene_list], len(self.genes))

    def measured(self) -> pd.DataFrame:
        """Returns a boolean table of genes × lists of genes, which says whether the list has the gene."""
        all_genes = np.arange(len(self.genes))
        return pd.DataFrame({key: np.isin(all_genes, positions) for key, positions in self.positions.items()})
