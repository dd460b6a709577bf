"""Ready-made labels in any tissue: the choice of `auto`, the tissue, and the table of which types occur where."""

import json
import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lakeloc
from lakeloc.cells.annotating.tissue import TissueFilter, Tissues
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.lake.models.stored import StoredModel, ready_made

ATLAS = "--model=human-atlas"


def unlabelled(adata):
    return anndata.AnnData(adata.X, adata.obs[[]], adata.var[[]])


@pytest.fixture(scope="module")
def kupffer_cells(data, tmp_path_factory):
    """A file of cells drawn from a profile of Kupffer cells. Nothing else in it tells the organ."""
    profiles = anndata.read_h5ad(data / "profiles/hpa_single_cell_types.h5ad")
    profile = profiles[profiles.obs["cell_type"].str.contains("upffer")].to_df().to_numpy(float)[0]
    counts = np.random.default_rng(0).multinomial(2000, profile / profile.sum(), 50)
    path = tmp_path_factory.mktemp("liver") / "macrophages.h5ad"
    anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32), var=profiles.var[[]]).write_h5ad(path)
    return path


def commonest_call(cli, **filters):
    return cli.table("cell_predictions", **filters)["cell_type"].mode().item()


def test_an_organs_own_type_is_named_only_where_the_organ_is_known(cli, kupffer_cells):
    assert "was not clear from the cells" in cli("annotate", kupffer_cells, ATLAS).err
    assert commonest_call(cli) == "macrophage"

    cli("annotate", kupffer_cells, ATLAS, "--tissue=Liver")
    assert commonest_call(cli) == "Kupffer cell"
    assert "The tissue was given as liver" in " ".join(cli("methods", "macrophages", ATLAS).out.split())

    cli("annotate", kupffer_cells, ATLAS, "--tissue=lung")
    assert "Kupffer cell" not in set(cli.table("cell_predictions")["cell_type"])
    assert "Did you mean liver?" in cli.refuses("annotate", kupffer_cells, ATLAS, "--tissue=livr")


def test_the_organ_is_inferred_from_its_own_types(cli, data, tmp_path):
    unlabelled(anndata.read_h5ad(data / "tissues/liver_mouse_tms_726genes.h5ad")).write_h5ad(tmp_path / "a.h5ad")
    assert "inferred from the cells as liver" in cli("annotate", tmp_path / "a.h5ad", "--model=auto").err
    assert {"hepatocyte", "endothelial cell of hepatic sinusoid"} <= set(cli.table("cell_predictions")["cell_type"])


def test_a_sheet_a_route_and_predict_take_a_tissue_too(cli, kupffer_cells, tmp_path):
    cells = anndata.read_h5ad(kupffer_cells)
    cells[::2].copy().write_h5ad(tmp_path / "a.h5ad")
    cells[1::2].copy().write_h5ad(tmp_path / "b.h5ad")
    (tmp_path / "samples.csv").write_text("path,sample,Tissue\na.h5ad,a,liver\nb.h5ad,b,spleen\n")
    cli("annotate", "study", "--samples", tmp_path / "samples.csv", ATLAS)
    rows = cli.table("cell_predictions")
    assert set(rows.loc[rows["cell_type"] == "Kupffer cell", "obs"].str.get("sample")) == {"a"}

    (tmp_path / "lake/inbox").mkdir()
    shutil.copyfile(kupffer_cells, tmp_path / "lake/inbox/night.h5ad")
    route = {"match": "**", "model": "human-atlas", "tissue": "liver"}
    lakeloc.run({"kind": "annotate-new", "settle_seconds": 0, "routes": [route]}, lake=cli.root)
    predicted = lakeloc.load_model("human-atlas", lake=cli.root).predict(cells, tissue="liver")
    assert list(predicted["cell_type"]) == list(cli.table("cell_predictions", dataset="night")["cell_type"])
    assert commonest_call(cli, dataset="night") == "Kupffer cell"


def test_an_edited_table_of_tissues_changes_the_names(cli, kupffer_cells, tmp_path):
    path = tmp_path / "tissues.csv"
    cli("tissues", "--to", path)
    assert TissueTable.read(str(path)) == TissueTable.read()

    table = pd.read_csv(path)
    table.loc[table["term"] == "Kupffer cell", "tissues"] = "liver; organoid"
    table.to_csv(path, index=False)
    assert "unknown tissue" in cli.refuses("annotate", kupffer_cells, ATLAS, "--tissue=organoid")
    cli("annotate", kupffer_cells, ATLAS, "--tissue=organoid", "--tissue-table", path)
    assert commonest_call(cli) == "Kupffer cell"


@pytest.mark.parametrize(
    ("file", "model", "label", "name", "least_share"),
    [
        # Few of these shallow cells show FOXP3.
        ("cells/pbmc_zheng_sorted_9types", "human-atlas", "regulatoryt", "regulatory T cell", 0.3),
        ("cells/pancreas_xin_980genes", "human-atlas", "delta", "pancreatic D cell", 0.5),
        ("cells/pancreas_baron_mouse", "mouse-atlas", "beta", "type B pancreatic cell", 0.5),
    ],
)
def test_auto_takes_the_species_atlas_for_its_fine_names(cli, data, tmp_path, file, model, label, name, least_share):
    adata = anndata.read_h5ad(data / f"{file}.h5ad")
    unlabelled(adata).write_h5ad(tmp_path / "a.h5ad")
    said = cli("annotate", tmp_path / "a.h5ad", "--model=auto", "--to", tmp_path / "labelled.h5ad")
    assert f"The cells are {model.split('-')[0]}, and {model} is chosen: " in said.err
    labelled = anndata.read_h5ad(tmp_path / "labelled.h5ad")
    assert labelled.uns["lakeloc"]["model"] == model
    is_named = labelled.obs["lakeloc_cell_type"].str.contains(name, na=False)
    assert adata.obs["cell_type"][is_named].mode().item() == label
    assert is_named[adata.obs["cell_type"] == label].mean() > least_share


def test_auto_names_a_few_cells_of_another_tissue_among_blood_cells(data):
    blood = anndata.read_h5ad(data / "cells/immune_tabula_muris_10x.h5ad")[::2]
    islets = anndata.read_h5ad(data / "cells/pancreas_baron_mouse.h5ad")
    strays = islets[islets.obs["cell_type"] == "endothelial"][:10]
    cells = anndata.concat([unlabelled(strays), unlabelled(blood)])
    calls = lakeloc.load_model("auto").predict(cells, quality=False, progress=False)
    assert set(calls["broad_type"][:10]) == {"endothelial"}


def test_the_tissue_heeds_where_and_not_empty_barcodes_and_later_commands_know_auto(cli, baron, data, tmp_path):
    blood = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted_9types.h5ad")
    cells = anndata.concat({"islets": unlabelled(baron[::8]), "blood": unlabelled(blood[::8])}, label="origin")
    soup = np.ravel(cells[cells.obs["origin"] == "islets"].X.sum(0)).astype(float)
    counts = np.random.default_rng(0).multinomial(8, soup / soup.sum(), 2000)
    obs = pd.DataFrame({"origin": "blood"}, [f"empty{number}" for number in range(len(counts))])
    empty = anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32), obs, cells.var)
    anndata.concat([cells, empty]).write_h5ad(tmp_path / "a.h5ad")

    assert "inferred from the cells as pancreas" in cli("annotate", tmp_path / "a.h5ad", "--model=auto").err
    assert "was not clear" in cli("annotate", "a", "--model=auto", "--where=origin=blood").err
    assert "The model, human-atlas " in " ".join(cli("methods", "a", "--model=auto").out.split())
    assert json.loads(cli("composition", "a", "--model=auto", "--format=json").out)
    assert lakeloc.load_model("auto", lake=cli.root).card["name"] == "human-atlas"


@pytest.mark.parametrize("left_out", ["neuro", "astro|oligo"])
def test_a_cortex_is_told_by_its_neurons_or_by_its_glia(data, left_out):
    cortex = anndata.read_h5ad(data / "tissues/brain_darmanis.h5ad")
    kept = cortex[~cortex.obs["cell_type"].str.match(left_out)]
    calls = lakeloc.load_model("auto").predict(unlabelled(kept), quality=False, malignant=False, progress=False)
    assert "inferred from the cells as brain" in calls.attrs["tissue"]


@pytest.mark.parametrize("tissue", ["breast", "intestine", "brain"])
def test_a_tissue_changes_no_cells_lineage_and_makes_none_unknown(tissue):
    tree = StoredModel.at(ready_made()["human-atlas"]).card.tree
    probabilities = 0.7 * np.eye(len(tree.types), dtype=np.float32)
    calls = tree.calls(TissueFilter(tree, TissueTable.read(), Tissues((tissue,)))(probabilities), 0.6)
    assert not calls.is_unknown.any()
    np.testing.assert_array_equal(tree.lineages[calls.best], tree.lineages)


def test_a_mixture_of_organs_has_the_types_of_each(data):
    gut = anndata.read_h5ad(data / "cells/mca_stomach_intestine.h5ad")[::3]
    calls = lakeloc.load_model("auto").predict(unlabelled(gut), quality=False, malignant=False, progress=False)
    assert "intestine and stomach" in calls.attrs["tissue"]
    assert {"parietal cell", "paneth cell"} <= set(calls["cell_type"])


def test_a_panel_that_no_model_has_seen_is_labelled_by_lineage_and_its_sections_are_drawn(cli, data, tmp_path):
    path = data / "tissues/spatial_cosmx_lung_cancer.h5ad"
    cli("annotate", path, "--model=human-atlas", "--to", tmp_path / "report.html")
    named = cli.table("cell_predictions").query("not is_unknown")
    for truth, lineage in (("endothelial", "endothelial cell"), ("plasma", "lymphocyte")):
        lineages = named.loc[named["true_type"].str.contains(truth, case=False), "lineage"]
        assert np.mean([lineage in terms for terms in lineages]) > 0.7

    report = (tmp_path / "report.html").read_text()
    assert 'id="sections"' in report
    assert "Malignant cells were not looked for in" in report and "has the name of its nearest normal type" in report


def test_an_atlas_names_only_the_types_that_two_studies_have(cli, islets, tmp_path):
    for number in range(3):
        study = islets[number::4].copy()
        names = {"ductal": "pancreatic ductal cell", "alpha": "pancreatic A cell", "beta": "type B pancreatic cell"}
        names["delta"] = "pancreatic D cell" if number == 0 else None
        study.obs["cell_type"] = study.obs["cell_type"].astype(str).map(names)
        study.write_h5ad(tmp_path / f"s{number}.h5ad")
    studies = sorted(tmp_path.glob("s?.h5ad"))
    options = ["--model=body", "--preset=atlas", "--set=settings.steps=150", "--set=settings.genes=256"]
    assert "3 studies or more" in cli.refuses("train", *studies[:2], *options)

    cli("train", *studies, *options)
    model = lakeloc.load_model("body", lake=cli.root)
    assert "pancreatic D cell" not in model.labels
    query = islets[3::4]
    calls = model.predict(query, tissue="pancreas")["cell_type"]
    assert calls[query.obs["cell_type"] == "beta"].mode().item() == "type B pancreatic cell"
    assert "endocrine" in calls[query.obs["cell_type"] == "delta"].mode().item()
