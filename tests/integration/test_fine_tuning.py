"""Fine-tuning on one type of another study, with none of that study's other cells."""

import anndata
import pytest

import lakeloc

TYPES = {
    "B cells": {"B"},
    "CD4 T cells": {"Naive CD4 T", "Memory CD4 T", "CD4 T cells"},
    "CD8 T cells": {"CD8 T"},
    "CD14+ Monocytes": {"CD14+ Mono"},
    "FCGR3A+ Monocytes": {"FCGR3A+ Mono"},
}


@pytest.mark.filterwarnings("ignore")
def test_one_type_alone_costs_no_other_type_more_than_five_points(cli, data):
    kang = anndata.read_h5ad(data / "cells/pbmc_kang_1267genes.h5ad")
    truth = kang.obs["cell_type"]

    def recalls(model):
        calls = model.predict(kang, quality=False)["cell_type"]
        return {name: calls[truth == name].isin(right).mean() for name, right in TYPES.items()}

    reference = data / "cells/pbmc_10x_3k.h5ad"
    before = recalls(lakeloc.train(reference, model="old", label_column="cell_type_original", lake=cli.root))
    for taught in ("CD8 T cells", "CD4 T cells"):
        after = recalls(lakeloc.train(kang[truth == taught].copy(), model="new", from_model="old", lake=cli.root))
        assert after[taught] > before[taught]
        assert max(before[name] - after[name] for name in TYPES) <= 0.05


def test_a_new_kind_of_an_old_type_needs_other_cells_of_that_type(cli, islets):
    cells = islets[:30].copy()
    cells.obs["cell_type"] = "CD8 T cell"
    cells.var_names = cells.var_names.str.capitalize()
    with pytest.raises(lakeloc.InputError, match="is a kind of T cell"):
        lakeloc.train(cells, model="new", from_model="mouse-immune", lake=cli.root)
