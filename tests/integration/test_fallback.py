"""A narrow model whose gaps are left to an atlas."""

import anndata
import pytest

from tests.support import Cli


@pytest.fixture(scope="module")
def islets_and_blood(data, tmp_path_factory):
    """A lake with the study `mixed`, whose B cells are of a type that the model of the pancreas lacks."""
    folder = tmp_path_factory.mktemp("fallback")
    islets = anndata.read_h5ad(data / "cells/pancreas_baron_human.h5ad")[::6]
    blood = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted.h5ad")
    blood.var_names = blood.var["feature_name"].astype(str).to_numpy()
    blood = blood[blood.obs["cell_type"] == "B cell", ~blood.var_names.duplicated()][:40]
    anndata.concat([islets, blood]).write_h5ad(folder / "mixed.h5ad")
    cli = Cli(folder / "lake")
    cli("ingest", "cells", folder / "mixed.h5ad", "--name=mixed")
    return cli


def calls_by(cli, *options):
    cli("annotate", "mixed", "--model=human-pancreas", "--no-quality", *options)
    return cli.table("cell_predictions").sort_values("row").reset_index()


def test_the_atlas_names_only_the_cells_that_the_model_cannot(islets_and_blood, tmp_path):
    cli = islets_and_blood
    alone = calls_by(cli)
    filled = calls_by(cli, "--set=fallback=human-atlas")

    is_b_cell = filled["true_type"] == "B cell"
    assert not alone["cell_type"][is_b_cell].str.contains("B cell").any()
    assert filled["cell_type"][is_b_cell].str.contains("B cell").mean() > 0.9
    assert filled["lineage"][is_b_cell].map(lambda names: "lymphocyte" in names).mean() > 0.9

    is_known_islet = filled["true_type"].isin(["alpha", "beta", "delta"]) & ~alone["is_unknown"]
    columns = ["cell_type", "confidence"]
    assert filled.loc[is_known_islet, columns].equals(alone.loc[is_known_islet, columns])

    assert "were left to human-atlas" in " ".join(cli("methods", "mixed", "--model=human-pancreas").out.split())
    cli("report", "human-pancreas", "--dataset=mixed", "--to", tmp_path / "report.html")
    assert "B cell" in (tmp_path / "report.html").read_text()
