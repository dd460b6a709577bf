"""Genes under other names."""

import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.reading.features import read_features
from lakeloc.cells.store.genes import Genes


def test_an_old_symbol_matches_through_its_id_or_a_gene_map():
    model = Genes(["SEPT7", "INS"], ["SEPT7", "INS"])
    with_id = read_features(pd.DataFrame({"id": ["ENSG00000122545"]}, ["SEPT7"])).genes
    assert with_id.symbols == ["SEPTIN7"] and with_id.positions_in(model).tolist() == [0]
    assert Genes(["Ins2"], ["Ins2"]).renamed({"ins2": "INS"}).positions_in(model).tolist() == [1]


def test_excels_dates_are_reported_and_numbered_genes_refused():
    assert "2-Sep" in read_features(pd.DataFrame(index=["INS", "2-Sep", "1-Mar"])).warnings[0]
    with pytest.raises(lakeloc.InputError, match="only by number"):
        read_features(pd.DataFrame(index=["0", "1", "2"]))
