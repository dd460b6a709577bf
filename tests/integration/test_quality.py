"""Empty droplets, damaged cells and doublets are marked, and left out of every count."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lakeloc
from benchmarks.cells.droplets import thinned, with_droplets
from tests.simulated import simulated_islets
from tests.support import write_10x_h5

MODEL = "--model=pancreas"


def write_study(folder):
    """Writes four samples, of which the two cases have empty droplets. Returns the truth of every barcode."""
    truths = []
    for number in range(4):
        is_case = number > 1
        seed = number % 2  # the cases have the controls' cells, so that only the droplets differ
        mixed = with_droplets(simulated_islets(300, seed), seed, empties_per_cell=0.5 * is_case)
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
    assert f"{(cells['quality'] == 'doublet').sum()} doublet" in cli.said.out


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
    assert n_counted(quality=False) == cells["best_guess"].count()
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
    assert "rows keep the calls" in cli("ingest", "cells", "--name=cells", "--drop=sample=s1").err
    columns = "SELECT quality, doublet_score, doublet_types, is_unknown FROM cell_predictions ORDER BY row"
    reused = cli.sql(columns)
    cli.lake.remove("datasets/cells/cache")
    cli("annotate", "cells", "--model", exported, "--force")
    assert cli.sql(columns) == reused

    cli("annotate", "cells", "--model", exported, "--no-quality")
    assert cli.table("cell_predictions")["quality"].isna().all()


def test_empty_droplets_have_no_vote(cli, exported, tmp_path):
    mixed = with_droplets(simulated_islets(300, 1), empties_per_cell=3)
    mixed.obs["leiden"] = mixed.obs["parents"].replace("", "ductal")
    mixed.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--vote-by=leiden")
    cluster = cli.table("cell_predictions").query("cluster == 'ductal'")
    assert set(cluster.query("quality == 'ok'")["voted_type"]) == {"ductal"}
    assert cluster.query("quality != 'ok'")["voted_type"].isna().all()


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


def with_mitochondria(adata, shares, names=("MT-ND1", "MT-CO1", "MT-CYB")):
    counts = adata.X.toarray()
    means = counts[:, :-3].sum(1) * shares / (1 - shares) / 3
    counts[:, -3:] = np.random.default_rng(0).poisson(means[:, None], (adata.n_obs, 3))
    return anndata.AnnData(sparse.csr_matrix(counts), adata.obs, pd.DataFrame(index=[*adata.var_names[:-3], *names]))


@pytest.mark.parametrize("names", [("MT-ND1", "MT-CO1", "MT-CYB"), ("ND1", "COX1", "CYTB")])
def test_a_cell_is_judged_against_its_own_kind_unless_a_limit_is_set(exported, names):
    adata = simulated_islets(180, 1)
    is_rich = (adata.obs["cell_type"] == "delta").to_numpy()
    is_leaky = ~is_rich & (np.arange(adata.n_obs) < 20)
    adata.X = thinned(adata.X, np.where(is_rich | is_leaky, 0.3, 1), np.random.default_rng(0))
    adata = with_mitochondria(adata, np.where(is_rich | is_leaky, 0.4, 0.04), names)
    model = lakeloc.load_model(exported)
    assert list(model.predict(adata)["quality"] == "low quality") == list(is_leaky)
    limited = model.predict(adata, max_pct_mt=25)
    assert list(limited["quality"] == "low quality") == list(limited["pct_mt"] > 25) == list(is_rich | is_leaky)


def test_one_type_has_no_doublets_and_the_rate_limits_those_of_several(exported):
    model = lakeloc.load_model(exported)
    islets = simulated_islets(900, 1)
    assert set(model.predict(islets[islets.obs["cell_type"] == "alpha"].copy())["quality"]) == {"ok"}

    mixed = with_droplets(islets, empties_per_cell=0)
    found = model.predict(mixed, doublet_rate=0.03)["quality"] == "doublet"
    assert list(mixed.obs.loc[found, "truth"]) == ["doublet"] * round(0.03 * mixed.n_obs)


@pytest.mark.parametrize(
    ("column", "said"), [("batch", "the column batch"), ("library_id", "the column library_id"), (None, "or suffix")]
)
def test_merged_runs_are_told_apart_and_a_raw_pool_is_one_run(cli, exported, tmp_path, column, said):
    shallow = simulated_islets(100, 1)
    shallow.X = thinned(shallow.X, 0.04, np.random.default_rng(0))
    shallow.obs["sample"] = "s3"
    pool = with_droplets(simulated_islets(150, 2), share_of_doublets=0, empties_per_cell=2)
    pool.obs["sample"] = np.where(pool.obs["truth"] == "ok", np.resize(["s1", "s2"], pool.n_obs), None)
    both = anndata.concat({"1": shallow, "2": pool}, label=column, index_unique=None if column else "-")
    both.write_h5ad(tmp_path / "a.h5ad")

    assert said in cli("annotate", tmp_path / "a.h5ad", "--model", exported).err
    is_empty = cli.table("cell_predictions")["quality"] == "empty"
    assert not is_empty[both.obs["sample"].notna().to_numpy()].any()
    assert is_empty.sum() >= 0.98 * 300


@pytest.mark.parametrize("column", ["sample", "donor"])
def test_a_pools_tags_are_doublets_or_nothing_and_no_samples(cli, exported, tmp_path, column):
    adata = simulated_islets(240, 1)
    tags = np.resize(["h1", "h2", "h1", "h2", "Doublet", "Negative"], adata.n_obs)
    adata.obs = pd.DataFrame({column: tags}, adata.obs_names)
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert "too few" not in cli("annotate", tmp_path / "a.h5ad", "--model", exported).err
    assert list(cli.table("cell_predictions")["quality"] == "doublet") == list(tags == "Doublet")

    counts = lakeloc.composition("a", model="pancreas", by=column, lake=cli.root)
    assert counts.groupby(column)["n"].sum().to_dict() == {"h1": 80, "h2": 80}
    assert counts["n"].sum() == (160 if column == "sample" else 200)  # other columns list the cells without a value
    cli("pseudobulk", "a", MODEL, f"--by={column}", "--to", tmp_path / "sums.h5ad")
    assert set(anndata.read_h5ad(tmp_path / "sums.h5ad").obs[column]) == {"h1", "h2"}
    cli("report", "pancreas", "--dataset=a", "--to", tmp_path / "report.html")


def test_a_negative_fraction_beside_a_positive_one_is_a_sample(exported, tmp_path):
    adata = simulated_islets(40, 1)
    adata.obs["donor"] = ["Positive", "Negative"] * 20
    assert list(lakeloc.load_model(exported).predict(adata)["sample"]) == list(adata.obs["donor"])


def test_a_xenografts_mouse_cells_are_marked_and_the_exports_have_the_metrics(cli, exported, tmp_path):
    islets = simulated_islets(150, 1)
    is_mouse = np.arange(150) < 40
    rng = np.random.default_rng(0)
    shares = np.where(is_mouse, 0.03, 1), np.where(is_mouse, 1, 0.03)
    counts = sparse.hstack([thinned(islets.X, of_genome, rng) for of_genome in shares], "csr")
    names = [*("GRCh38_" + islets.var_names), *("mm10___" + islets.var_names.str.capitalize())]
    anndata.AnnData(counts, islets.obs[[]], pd.DataFrame(index=names)).write_h5ad(tmp_path / "a.h5ad")

    said = cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--to", tmp_path / "a.csv")
    assert "other species" in said.out
    cells = pd.read_csv(tmp_path / "a.csv")
    assert list(cells["quality"]) == ["other species"] * 40 + ["ok"] * 110
    assert list(cells["final_type"].isna()) == list(is_mouse)

    human = counts[:, : islets.n_vars]
    assert list(cells["total_counts"]) == list(human.sum(1).A1) and "pct_mt" in cells
    obs = lakeloc.export("a", model="pancreas", lake=cli.root).obs
    assert list(obs["lakeloc_n_genes"]) == list(cells["n_genes"]) == list(np.diff(human.indptr))


def test_spots_and_bulk_samples_are_refused_unless_they_are_profiles(cli, exported, tmp_path):
    islets = simulated_islets(30, 1)
    write_10x_h5(islets, tmp_path, "spots.h5")
    with h5py.File(tmp_path / "spots.h5", "a") as file:
        file.attrs["chemistry_description"] = "Spatial 3' v1"
    islets.obs["array_row"] = 1
    islets.write_h5ad(tmp_path / "spots.h5ad")
    for name in ("spots.h5", "spots.h5ad"):
        assert "spots, which are mixtures" in cli.refuses("annotate", tmp_path / name, "--model", exported)
    islets.obs_names = [f"s_008um_00001_{number:05}-1" for number in range(30)]
    assert len(lakeloc.load_model(exported).predict(islets)) == 30

    means = np.ravel(islets.X.mean(0)) * 2000 + 5
    bulk = pd.DataFrame(np.random.default_rng(0).poisson(means, (4, len(means))).T, islets.var_names, list("ABCD"))
    for name, values in (("counts", bulk), ("tpm", 1e6 * bulk / bulk.sum())):
        values.to_csv(tmp_path / f"{name}.csv")
        assert "looks like bulk" in cli.refuses("annotate", tmp_path / f"{name}.csv", "--model", exported)
    cli.ingest(tmp_path / "counts.csv", "--set=profiles=true")
    cli("annotate", "cells", "--model", exported)


@pytest.mark.parametrize(
    "name", ["fine-types/tumour_breast_wu", "fine-types/pancreas_nuclei_tosti", "cells/mca_stomach_intestine"]
)
def test_a_filtered_study_keeps_its_cells_and_each_of_its_types(data, name):
    adata = anndata.read_h5ad(data / f"{name}.h5ad")
    is_marked = lakeloc.load_model("auto").predict(adata)["quality"] != "ok"
    of_types = is_marked.groupby(adata.obs["cell_type"], observed=True).agg(["mean", "size"])
    assert is_marked.mean() <= 0.04
    assert of_types.query("size >= 10")["mean"].max() <= 0.2
