"""Empty droplets, damaged cells and doublets are marked, and left out of every count."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lakeloc
from benchmarks.cells.droplets import thinned, with_droplets
from tests.simulated import simulated_islets

MODEL = "--model=pancreas"


def write_study(folder):
    """Writes four samples, of which the two cases have empty droplets. Returns the truth of every barcode."""
    truths = []
    for number in range(4):
        is_case = number > 1
        mixed = with_droplets(simulated_islets(300, number), number, empties_per_cell=0.5 * is_case)
        mixed.obs["condition"] = "case" if is_case else "control"
        mixed.write_h5ad(folder / f"s{number}.h5ad")
        truths.append(mixed.obs)
    return pd.concat(truths, ignore_index=True)


@pytest.fixture
def study(cli, exported, tmp_path):
    truth = write_study(tmp_path)
    cli.ingest(*sorted(tmp_path.glob("s?.h5ad")), name="study")
    cli.said = cli("annotate", "study", "--model", exported, "--vote-by=condition")
    return truth


def judged(cli, adata, model):
    return lakeloc.annotate(adata, model=model, lake=cli.root)["quality"].to_numpy()


def test_each_barcode_gets_its_quality_and_a_doublet_its_types(cli, study):
    cells = cli.table("cell_predictions")
    found = pd.crosstab(study["truth"], cells["quality"], normalize="index")
    assert found.loc["empty", "empty"] >= 0.98
    assert found.loc["doublet", "doublet"] >= 0.6
    assert found.loc["ok", "ok"] >= 0.95
    assert cells.loc[cells["quality"] == "empty", "is_unknown"].all()

    is_doublet = (cells["quality"] == "doublet") & (study["truth"] == "doublet")
    true_types = [sorted(text.split(" + ")) for text in study.loc[is_doublet, "parents"]]
    assert np.mean([list(types) for types in cells.loc[is_doublet, "doublet_types"]] == np.array(true_types)) > 0.85
    assert cells.loc[cells["quality"] != "doublet", "doublet_types"].isna().all()

    assert "samples s2, s3 looks unfiltered" in cli.said.err
    assert "may not fit this tissue" not in cli.said.err
    assert "(doublet)" in cli.said.out


def test_counts_leave_bad_cells_out_and_say_so_and_exports_keep_them(cli, study, tmp_path):
    cells = cli.table("cell_predictions")
    n_bad = (cells["quality"] != "ok").groupby(cells["obs"].str.get("sample")).sum()
    design = ["--by=condition", "--sample=sample"]
    for command in (
        ["composition"],
        ["pseudobulk", "--by=sample", "--to", tmp_path / "sums.h5ad"],
        ["compare", *design],
    ):
        said = cli(*command, "study", MODEL).err
        assert all(f"{n} in {sample}" in said for sample, n in n_bad.items())
    assert "the share of bad barcodes differs between the conditions" in said
    assert cli.table("comparisons")["fdr"].min() > 0.05
    assert anndata.read_h5ad(tmp_path / "sums.h5ad").obs["n_cells"].sum() == len(cells) - n_bad.sum()
    assert "the share of unknown cells differs" in cli("compare", "study", MODEL, *design, "--no-quality").err

    def n_counted(**keys):
        return lakeloc.composition("study", model="pancreas", lake=cli.root, **keys)["n"].sum()

    is_ok = cells["quality"] == "ok"
    assert n_counted(quality=False) == cells["cell_type"].count()
    assert n_counted(where="quality=doublet") == (cells["quality"] == "doublet").sum()
    is_deep = cells["obs_numbers"].str.get("total_counts") > 2500
    assert n_counted(where=["is_unknown=false", "total_counts>2500"]) == (is_ok & ~cells["is_unknown"] & is_deep).sum()

    exported = lakeloc.export("study", model="pancreas", lake=cli.root).obs
    assert list(exported["lakeloc_quality"]) == list(cells["quality"])
    assert exported["lakeloc_doublet_types"].dropna().str.contains(" + ", regex=False).all()
    assert "Lun ATL" in cli("methods", "study", MODEL).out
    cli("report", "pancreas", "--dataset=study", "--to", tmp_path / "report.html")
    assert 'id="barcode-ranks"' in (tmp_path / "report.html").read_text()


def test_an_append_keeps_the_verdicts_that_a_fresh_run_gives(cli, exported, tmp_path):
    write_study(tmp_path)
    cli.ingest(tmp_path / "s1.h5ad", tmp_path / "s2.h5ad")
    cli("annotate", "cells", "--model", exported)
    cli.ingest(tmp_path / "s3.h5ad", "--append")
    cli.ingest("--drop=sample=s1")
    assert "rows keep the calls" in cli("annotate", "cells", "--model", exported).err
    columns = "SELECT quality, doublet_score, doublet_types, is_unknown FROM cell_predictions ORDER BY row"
    reused = cli.sql(columns)
    cli("annotate", "cells", "--model", exported, "--force")
    assert cli.sql(columns) == reused

    cli("annotate", "cells", "--model", exported, "--no-quality")
    assert cli.table("cell_predictions")["quality"].isna().all()


def test_empty_droplets_have_no_vote(cli, exported, tmp_path):
    mixed = with_droplets(simulated_islets(300, 1), empties_per_cell=3)
    mixed.obs["leiden"] = mixed.obs["parents"].replace("", "ductal")
    mixed.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--vote-by=leiden")
    assert set(cli.table("cell_predictions").query("cluster == 'ductal'")["voted_type"]) == {"ductal"}


@pytest.mark.parametrize("logged", [False, True])
def test_the_metrics_are_scanpys_and_a_leaky_cell_is_of_low_quality(cli, exported, tmp_path, logged):
    import scanpy

    adata = simulated_islets(150, 1)
    adata.var_names = [*adata.var_names[:-2], "MT-CO1", "MT-ND1"]
    counts = adata.X.toarray()
    counts[:5] = np.random.default_rng(0).binomial(counts[:5].astype(int), 0.2)
    counts[:5, -1] = 400
    adata.X = sparse.csr_matrix(counts)
    adata.var["mt"] = adata.var_names.str.startswith("MT-")
    expected, _ = scanpy.pp.calculate_qc_metrics(adata, qc_vars=["mt"], percent_top=None)
    if logged:
        scanpy.pp.normalize_total(adata, target_sum=1e4)
        scanpy.pp.log1p(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")

    said = cli("annotate", tmp_path / "a.h5ad", "--model", exported).err
    assert ("does not hold counts" if logged else "too few to search for doublets") in said
    cells = cli.table("cell_predictions")
    numbers = pd.DataFrame(list(cells["obs_numbers"]))
    assert list(numbers["n_genes"]) == list(expected["n_genes_by_counts"])
    assert np.allclose(numbers["pct_mt"], expected["pct_counts_mt"], atol=0.01)
    assert numbers["total_counts"].isna().all() if logged else np.allclose(numbers["total_counts"], counts.sum(1))
    assert list(cells["quality"]) == ["low quality"] * 5 + ["ok"] * 145

    assert cli.ingest(tmp_path / "a.h5ad", "--where=pct_mt<20").manifest.n_rows == 145
    assert cli.ingest("--drop=pct_mt>20", name="a").manifest.n_rows == 145


def test_a_files_own_metric_wins(cli, exported, tmp_path):
    adata = simulated_islets(20, 1)
    adata.obs["n_genes"] = 7
    adata.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--where=n_genes<8")
    assert set(cli.table("cell_predictions")["obs_numbers"].str.get("n_genes")) == {7}


def test_each_sample_of_a_file_is_judged_by_itself(cli, exported):
    shallow = simulated_islets(100, 1)
    shallow.X = thinned(shallow.X, 0.04, np.random.default_rng(0))
    deep = with_droplets(simulated_islets(300, 2))
    both = anndata.concat({"shallow": shallow, "deep": deep}, label="sample")
    both = both[np.random.default_rng(0).permutation(both.n_obs)].copy()
    is_empty = judged(cli, both, exported) == "empty"
    assert not is_empty[both.obs["sample"] == "shallow"].any()
    assert is_empty.sum() == pytest.approx((deep.obs["truth"] == "empty").sum(), abs=3)


@pytest.mark.parametrize("depth", [80, 300])
def test_a_type_with_little_rna_is_no_empty_droplet(cli, data, depth):
    blood = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted.h5ad")[::3].copy()
    is_small = (blood.obs["cell_type"] == "monocyte").to_numpy()
    shares = np.where(is_small, np.minimum(1, depth / np.ravel(blood.X.sum(1))), 1)
    blood.X = thinned(blood.X, shares, np.random.default_rng(0))
    assert np.mean(judged(cli, blood, "human-blood")[is_small] == "ok") > 0.9


@pytest.mark.parametrize("name", ["breast_gtex_nuclei", "spatial_cosmx_lung_cancer", "lymphoid_tissue_kleshchevnikov"])
def test_nuclei_a_panel_and_filtered_cells_keep_their_cells(cli, data, name):
    assert np.mean(judged(cli, data / f"tissues/{name}.h5ad", "human-atlas") == "ok") > 0.92


def test_real_unfiltered_microwells_agree_with_their_authors_rule(cli, data):
    said = cli("annotate", data / "cell-formats/hcl/FetalThymus2_dge.txt.gz", "--model=human-blood")
    assert "looks unfiltered" in said.err
    cells = cli.table("cell_predictions")
    assert np.mean((cells["quality"] == "ok") == (cells["obs_numbers"].str.get("total_counts") >= 500)) > 0.9
