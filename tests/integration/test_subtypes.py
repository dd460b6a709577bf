"""The atlases' second stage, and cells that are of no organ."""

import anndata
import numpy as np
import pytest

import lakeloc
from lakeloc.cells.annotating.tissue import TissueFilter, Tissues
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.model.in_numpy import NumpyNetwork
from lakeloc.cells.model.second_stage import SecondStage
from lakeloc.cells.store.parts import Cells
from lakeloc.cells.store.stages import first_stage, splits_of
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.lake.models.stored import StoredModel, ready_made


@pytest.fixture(scope="module")
def atlas():
    return StoredModel.at(ready_made()["human-atlas"])


@pytest.fixture(scope="module")
def tumour(data):
    return anndata.read_h5ad(data / "fine-types/tumour_breast_wu.h5ad")


def calls(adata, model="auto", **options):
    bare = anndata.AnnData(adata.X, adata.obs[[]], adata.var[[]])
    return lakeloc.load_model(model, **options).predict(bare, quality=False, progress=False)


def test_auto_names_the_subtypes_of_studies_that_it_never_saw(data, tumour):
    named = calls(tumour)["cell_type"]
    assert (named[tumour.obs["fine_type"] == "Endothelial ACKR1"] == "vein endothelial cell").mean() > 0.6

    stroma = anndata.read_h5ad(data / "fine-types/tumour_stroma_headneck_puram.h5ad")
    is_regulatory = calls(stroma)["cell_type"].str.contains("regulatory T cell")
    assert is_regulatory[stroma.obs["cell_type"] == "reg. T cell"].mean() > 0.8
    assert is_regulatory[stroma.obs["cell_type"] == "CD8 T cell"].mean() < 0.1


def test_the_second_stage_moves_probability_only_within_a_lineage(atlas, tumour):
    card = atlas.card
    names = list(tumour.var_names)
    positions = card.positions_of(Genes(names, names), "human")
    values = Cells(tumour.X[::8].tocsr(), None).onto(positions, len(card.genes))
    measured = np.isin(np.arange(len(card.genes)), positions)
    before = NumpyNetwork(atlas.arrays(), card.settings).probabilities(values, measured, 1)
    after = SecondStage.of(splits_of(atlas), list(map(card.label_ids.get, card.labels)))(before, values, measured)

    roots = np.unique(card.tree.lineages)
    assert after.shape[1] >= 250 and after.min() >= 0 and after[:, before.shape[1] :].sum() > 10
    assert np.allclose(
        card.tree.summed(after)[:, roots], first_stage(atlas).card.tree.summed(before)[:, roots], atol=1e-5
    )


def test_a_fine_tuned_atlas_keeps_its_subtypes(cli, atlas, tumour, tmp_path):
    taught = tumour[tumour.obs["fine_type"] == "Plasmablasts"]
    obs = taught.obs[[]].assign(cell_type="clone A")
    anndata.AnnData(taught.X, obs, taught.var[[]]).write_h5ad(tmp_path / "a.h5ad")
    cli("train", tmp_path / "a.h5ad", "--model=mine", "--from=human-atlas", "--set=settings.steps=5")

    assert set(lakeloc.load_model("mine", lake=cli.root).labels) == {"clone A", *atlas.card.labels}
    veins = tumour[tumour.obs["fine_type"] == "Endothelial ACKR1"]
    assert calls(veins, "mine", lake=cli.root)["cell_type"].mode().item() == "vein endothelial cell"


@pytest.mark.parametrize("name", ["embryo_human_yan", "lines_pollen"])
def test_one_type_is_no_evidence_of_an_organ_that_has_several(data, name):
    frame = calls(anndata.read_h5ad(data / f"fine-types/{name}.h5ad"))
    assert "was not clear" in frame.attrs["tissue"]
    assert not frame["cell_type"].str.contains("oocyte|trophoblast").any()


def test_a_tissue_does_not_make_a_cell_unknown_for_being_like_another_organs_epithelium(atlas):
    tree = atlas.card.tree
    probabilities = 0.7 * (np.array([tree.types]) == "luminal cell of prostate epithelium").astype(np.float32)
    in_breast = tree.calls(TissueFilter(tree, TissueTable.read(), Tissues(("breast",)))(probabilities), 0.6)
    assert tree.types[in_breast.best[0]] == "epithelial cell" and not in_breast.is_unknown[0]
