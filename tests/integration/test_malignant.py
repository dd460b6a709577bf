"""Malignant cells, told by their changes of copy number."""

import anndata
import numpy as np
import pandas as pd
import pytest
import rdata
from scipy import sparse

import lakeloc
from lakeloc.cells.biology.genes import Genes
from lakeloc.cells.copy_number.arms import IN_A_CLONE, ArmChanges
from lakeloc.cells.copy_number.clones import CELLS_AT_ONCE, EVIDENCE_OF_A_CLONE, find_malignant
from lakeloc.cells.copy_number.genome import Genome

MODEL = "--model=human-atlas"
MALIGNANT = "malignant cell"
LOST_ARMS = ("1p", "3p", "5q", "8p", "9q", "17p")


@pytest.fixture(scope="module")
def tumour(data):
    """Half of one breast tumour's cells."""
    adata = anndata.read_h5ad(data / "fine-types/tumour_breast_wu.h5ad")[::2]
    return anndata.AnnData(adata.X.copy(), adata.obs[["malignant"]], adata.var[[]])


@pytest.fixture(scope="module")
def donor(baron):
    return baron[baron.obs["donor"] == "human3"].copy()


def genome_of(adata):
    genes = Genes(list(adata.var_names), list(adata.var_names))
    return Genome.of(genes, genes.species)


def marked(adata):
    values = sparse.csr_matrix(adata.X, dtype=np.float32)
    return find_malignant(values.__getitem__, np.arange(adata.n_obs), genome_of(adata))[0]


def with_fewer_counts(adata, cells, share_of_gene):
    counts = adata.X.toarray().astype(int)
    counts[cells] = np.random.default_rng(0).binomial(counts[cells], share_of_gene)
    return anndata.AnnData(sparse.csr_matrix(counts), adata.obs, adata.var)


def halving(adata, arms):
    genome = genome_of(adata)
    is_lost = np.isin(genome.arm_names, arms)[genome.arms][genome.positions] & (genome.positions >= 0)
    return np.where(is_lost, 0.5, 1)


def test_lost_arms_make_a_clone_and_as_many_scattered_genes_do_not(donor):
    is_ductal = (donor.obs["cell_type"] == "ductal").to_numpy()
    shares = halving(donor, LOST_ARMS)
    is_marked = marked(with_fewer_counts(donor, is_ductal, shares))
    assert is_marked[is_ductal].mean() > 0.9 and is_marked[~is_ductal].mean() < 0.02
    assert not marked(with_fewer_counts(donor, is_ductal, np.random.default_rng(0).permutation(shares))).any()


def test_a_change_in_the_reference_or_in_all_cells_marks_no_cell(donor):
    is_reference = genome_of(donor).is_reference(sparse.csr_matrix(donor.X))
    for cells in (is_reference, slice(None)):
        assert not marked(with_fewer_counts(donor, cells, halving(donor, LOST_ARMS))).any()


@pytest.mark.parametrize(
    "name", ["tissues/brain_darmanis", "fine-types/pancreas_nuclei_tosti", "cells/mca_stomach_intestine"]
)
def test_no_healthy_cell_is_marked(data, name):
    assert not marked(anndata.read_h5ad(data / f"{name}.h5ad")).any()


def test_a_shallow_healthy_sample_has_no_clone(donor):
    assert not marked(with_fewer_counts(donor, slice(None), 0.1)).any()


def test_a_clone_is_found_if_all_other_cells_are_of_blood_and_fill_a_whole_chunk(tumour):
    is_reference = genome_of(tumour).is_reference(sparse.csr_matrix(tumour.X))
    malignant = np.flatnonzero(tumour.obs["malignant"] & ~is_reference)
    rows = np.append(np.resize(np.flatnonzero(is_reference), CELLS_AT_ONCE), malignant)
    is_marked = marked(anndata.AnnData(tumour.X[rows], var=tumour.var))
    assert is_marked[CELLS_AT_ONCE:].mean() > 0.9 and not is_marked[:CELLS_AT_ONCE].any()


def test_a_faint_change_is_a_clone_only_beside_a_clone_that_shares_it():
    changes = np.zeros((3, 39))
    changes[0, :6] = -0.5
    changes[1, :3] = changes[2, -3:] = -0.35
    groups = ArmChanges(changes, np.full(changes.shape, 0.08), np.zeros(39), IN_A_CLONE)
    is_clone = groups.evidence() > EVIDENCE_OF_A_CLONE
    assert list(is_clone) == [True, False, False]
    assert list(groups.akin_to(groups, is_clone).evidence() > EVIDENCE_OF_A_CLONE) == [True, True, False]


def test_a_tumour_s_cells_are_named_counted_exported_and_drawn(cli, tumour, tmp_path):
    without_reference = tumour[tumour.obs["malignant"]][:30]
    without_reference.write_h5ad(tmp_path / "sorted.h5ad")
    tumour.write_h5ad(tmp_path / "whole.h5ad")
    cli.ingest(tmp_path / "whole.h5ad", "--set=part_cells=100", name="study")
    cli("annotate", "study", MODEL)
    cells = cli.table("cell_predictions")
    is_marked = cells["is_malignant"].eq(True).to_numpy()
    truth = tumour.obs["malignant"].to_numpy()
    assert is_marked[truth].mean() > 0.85 and is_marked[~truth].mean() < 0.02
    answers = cells.loc[is_marked, ["cell_type", "cell_type_id", "final_type", "broad_type"]].drop_duplicates()
    assert answers.to_numpy().tolist() == [[MALIGNANT, "CL:0001064", MALIGNANT, MALIGNANT]]
    assert MALIGNANT not in set(cells["best_guess"])

    in_one_part = lakeloc.load_model("human-atlas").predict(tumour, progress=False)
    np.testing.assert_array_equal(in_one_part["cnv_score"], cells["cnv_score"])
    anndata.AnnData(obs=tumour.obs.join(in_one_part)).write_h5ad(tmp_path / "joined.h5ad")

    said = cli("ingest", "cells", tmp_path / "sorted.h5ad", "--name=study", "--append").err
    assert "rows keep the calls" in said and "not looked for in sorted: that takes 10 immune" in " ".join(said.split())
    grown = cli.table("cell_predictions")
    assert grown["cnv_score"][: len(cells)].equals(cells["cnv_score"])
    assert grown["is_malignant"][len(cells) :].isna().all()

    counted = lakeloc.composition("study", model="human-atlas", lake=cli.root, level=["neoplastic cell"])
    assert counted.set_index("cell_type")["n"]["neoplastic cell"] == is_marked.sum()
    methods = " ".join(cli("methods", "study", MODEL).out.split())
    assert f"marked {is_marked.sum()} of" in methods and "Patel AP" in methods
    for name in ("labels.h5ad", "labels.rds"):
        cli("export", "study", MODEL, "--to", tmp_path / name)
    for table in (anndata.read_h5ad(tmp_path / "labels.h5ad").obs, rdata.read_rds(tmp_path / "labels.rds")):
        assert table["lakeloc_is_malignant"].sum() == is_marked.sum() and table["lakeloc_is_malignant"].hasnans
    cli("report", "human-atlas", "--dataset=study", "--to", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('class="chromosomes"') == 1


def test_a_correction_wins_and_the_search_can_be_turned_off(cli, tumour, tmp_path):
    tumour.write_h5ad(tmp_path / "study.h5ad")
    cli("annotate", tmp_path / "study.h5ad", MODEL, "--no-quality")
    first = cli.table("cell_predictions").query("cell_type == @MALIGNANT").iloc[0]
    pd.DataFrame({"cell_id": [first["cell_id"]], "new_label": "epithelial cell"}).to_csv(tmp_path / "fix.csv")
    cli("relabel", "study", "--labels", tmp_path / "fix.csv")
    corrected = cli.table("cell_predictions").iloc[first["row"]]
    assert list(corrected[["cell_type", "final_type", "broad_type"]]) == [MALIGNANT, "epithelial cell", "epithelial"]

    calls = lakeloc.load_model("human-atlas").predict(tumour, progress=False, malignant=False)
    assert calls["is_malignant"].isna().all() and MALIGNANT not in set(calls["cell_type"])


def test_a_panel_is_not_judged_and_a_sentence_says_so(cli, islets, exported, tmp_path):
    islets[:200].write_h5ad(tmp_path / "panel.h5ad")
    said = cli("annotate", tmp_path / "panel.h5ad", "--model", exported).err
    assert "not looked for in panel: that takes 2,000 commonly expressed genes" in " ".join(said.split())
    assert cli.table("cell_predictions")[["is_malignant", "cnv_score"]].isna().all(axis=None)
