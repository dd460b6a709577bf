"""The atlases' second stage, and cells that are of no organ."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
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


def on_genes_of(card, adata):
    names = list(adata.var_names)
    positions = card.positions_of(Genes(names, names), "human")
    values = Cells(adata.X.tocsr(), None).onto(positions, len(card.genes))
    return values, np.isin(np.arange(len(card.genes)), positions)


def second_stage(atlas):
    return SecondStage.of(splits_of(atlas), list(map(atlas.card.label_ids.get, atlas.card.labels)))


def test_the_atlas_reads_the_markers_that_only_one_organ_expresses(atlas):
    assert {"INS", "GCG", "ALB", "PRSS1", "SFTPC", "UMOD", "PRM1"} <= set(atlas.card.genes)


def test_auto_names_the_subtypes_of_studies_that_it_never_saw(data, tumour):
    named = calls(tumour)["cell_type"]
    assert (named[tumour.obs["fine_type"] == "Endothelial ACKR1"] == "vein endothelial cell").mean() > 0.6

    stroma = anndata.read_h5ad(data / "fine-types/tumour_stroma_headneck_puram.h5ad")
    is_regulatory = calls(stroma)["cell_type"].str.contains("regulatory T cell")
    assert is_regulatory[stroma.obs["cell_type"] == "reg. T cell"].mean() > 0.8
    assert is_regulatory[stroma.obs["cell_type"] == "CD8 T cell"].mean() < 0.1


def test_subtypes_are_named_from_a_part_of_the_genes(data):
    interneurons = anndata.read_h5ad(data / "fine-types/mouse_interneurons_tasic.h5ad")
    named = calls(interneurons)["cell_type"]
    for label in ("Pvalb", "Sst"):
        assert (named[interneurons.obs["cell_type"] == label] == f"{label.lower()} GABAergic interneuron").mean() > 0.7


def test_the_second_stage_moves_probability_only_within_a_lineage(atlas, tumour):
    card = atlas.card
    values, measured = on_genes_of(card, tumour[::8])
    before = NumpyNetwork(atlas.arrays(), card.settings).probabilities(values, measured, 1)
    after = second_stage(atlas)(before, values, measured)

    assert after.shape[1] >= 250 and after.min() >= 0 and after[:, before.shape[1] :].sum() > 10

    sums = pd.DataFrame(card.tree.summed(after), columns=card.labels)
    first_tree = first_stage(atlas).card.tree
    roots = np.unique(first_tree.lineages)
    assert np.allclose(sums.iloc[:, roots], first_tree.summed(before)[:, roots], atol=1e-5)


def test_stem_cells_and_embryos_are_told_from_the_adult_types_that_they_are_like(data, tumour):
    cultures = anndata.read_h5ad(data / "fine-types/lines_pollen.h5ad")
    named = calls(cultures)["cell_type"].groupby(cultures.obs["cell_type"], observed=True).agg(set)
    assert named["iPS"] - {"unknown"} == {"pluripotent stem cell"}
    assert named["NPC"] - {"unknown"} == {"neural progenitor cell"}
    assert named["2338"] == {"epithelial cell"}

    embryos = anndata.read_h5ad(data / "fine-types/embryo_human_yan.h5ad")
    morulae = calls(embryos)["cell_type"][embryos.obs["cell_type"] == "16cell"]
    assert morulae.str.startswith("early embryonic cell").mean() > 0.7

    assert not calls(tumour)["best_guess"].str.contains("pluripotent|neural progenitor|embryonic").any()


def test_an_endocrine_cell_gets_its_kind_but_an_epithelial_one_does_not_come_to_tell_an_organ(data, atlas):
    nuclei = anndata.read_h5ad(data / "fine-types/pancreas_nuclei_tosti.h5ad")

    def shared_out(label, broad_type):
        values, measured = on_genes_of(atlas.card, nuclei[nuclei.obs["cell_type"] == label])
        first = np.tile(np.equal(first_stage(atlas).card.labels, broad_type), (values.shape[0], 1))
        return pd.Series(second_stage(atlas)(first.astype(np.float32), values, measured).mean(0), atlas.card.labels)

    assert shared_out("Beta", "pancreatic endocrine cell")["type B pancreatic cell"] > 0.7
    of_acini = shared_out("Acinar-s", "epithelial cell")
    assert of_acini["pancreatic acinar cell"] == 0 and of_acini["epithelial cell"] > 0.7
    assert of_acini.sum() == pytest.approx(1, abs=1e-4)


def test_a_type_of_one_study_needs_curated_markers_that_stand_out_in_it(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from add_subtypes import unconfirmed
    from fit_splits import Family

    outcomes = ["confirmed", "contradicted", "twice", "twice", "unlisted"]
    rows = pd.DataFrame({"study": list("aaaba"), "outcome": outcomes, "is_consensus": False})
    rows["path"] = [[outcome] for outcome in outcomes]
    is_high = pd.get_dummies(outcomes).to_numpy().repeat(5, axis=1)
    values = np.pad(1 + 50 * is_high, ((0, 0), (0, 180)), constant_values=1).astype(np.float32)
    values /= values.sum(1, keepdims=True)
    is_listed = pd.DataFrame(False, sorted(set(outcomes)), range(200))
    is_listed.loc[["confirmed", "contradicted"], :4] = True

    family = Family.of(rows, values, np.full_like(values, 1 / 200))
    assert list(unconfirmed(family, is_listed)) == ["contradicted", "unlisted"]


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


@pytest.mark.parametrize(("tissue", "name"), [("liver", "Kupffer cell"), ("breast", "macrophage")])
def test_an_organs_own_type_is_likelier_there_than_in_the_whole_body(atlas, tissue, name):
    tree = atlas.card.tree
    probabilities = 0.6 * np.equal([tree.types], "macrophage") + 0.4 * np.equal([tree.types], "Kupffer cell")
    in_tissue = TissueFilter(tree, TissueTable.read(), Tissues((tissue,)))(probabilities.astype(np.float32))
    assert tree.types[tree.calls(in_tissue, 0.6).best[0]] == name
