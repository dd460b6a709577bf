"""However the values are scaled and the genes are named, the labels are the same."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lakeloc
from benchmarks.training import trained
from lakeloc.api import CellModel
from lakeloc.cells.biology.gene_tables import orthologs, symbols_by_id
from lakeloc.cells.ingest.values import detect_values
from tests.simulated import as_mouse
from tests.support import WRITERS, small_cells


def scaled_to(counts, total):
    return sparse.csr_matrix(sparse.diags(total / counts.sum(1).A1) @ counts, dtype=np.float32)


KINDS = {
    "counts": (lambda x: x, "counts"),
    "cpm": (lambda x: scaled_to(x, 1e6), "linear"),
    "proportions": (lambda x: scaled_to(x, 1), "linear"),
    "log1p of 10,000": (lambda x: scaled_to(x, 1e4).log1p(), "log1p"),
    "log1p of counts": (lambda x: x.log1p(), "log1p"),
    "log2 of cpm": (lambda x: scaled_to(x, 1e6).log1p() / np.log(2), "log2"),
    "log10 of 1,000": (lambda x: scaled_to(x, 1e3).log1p() / np.log(10), "log10"),
}


@pytest.fixture(scope="module")
def query(islets):
    return islets[::16].copy()


@pytest.fixture(scope="module")
def expected(query, exported):
    return lakeloc.load_model(exported).predict(query)["cell_type"].to_numpy()


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_of_values_is_told_even_from_some_genes(baron, kind):
    query = baron[::16]
    values = sparse.csr_matrix(KINDS[kind][0](query.X.astype(np.float32)), dtype=np.float32)
    assert detect_values(values).kind == KINDS[kind][1]
    assert detect_values(values[:, ::7]).kind == KINDS[kind][1]


@pytest.mark.filterwarnings("ignore")
def test_every_format_and_kind_of_values_gives_the_same_labels(cli, query, expected, exported, tmp_path):
    combinations = [*zip(WRITERS, list(KINDS) * 2, strict=False), *(("h5ad csr", kind) for kind in KINDS)]
    for number, (writer, kind) in enumerate(combinations):
        (folder := tmp_path / f"files/{number:02}").mkdir(parents=True)
        values = sparse.csr_matrix(KINDS[kind][0](query.X.astype(np.float32)), dtype=np.float32)
        WRITERS[writer](anndata.AnnData(values, query.obs[[]], query.var[[]]), folder)
    cli.ingest(tmp_path / "files")
    cli("annotate", "cells", "--model", exported)
    calls = cli.table("cell_predictions")["cell_type"].to_numpy().reshape(len(combinations), -1)
    assert (calls == expected).mean(1).min() >= 0.99


@pytest.mark.parametrize("spelling", ["ids", "versioned ids", "lower case", "shuffled", "in a column"])
def test_genes_match_under_other_names(query, expected, exported, spelling):
    ids = {symbol: gene_id for gene_id, symbol in symbols_by_id("human").items()}
    adata = query[:, np.random.default_rng(0).permutation(query.n_vars)].copy()
    if spelling.endswith("ids"):
        adata = adata[:, adata.var_names.isin(ids)].copy()
        adata.var_names = [ids[name] + (".12" if spelling != "ids" else "") for name in adata.var_names]
    elif spelling == "lower case":
        adata.var_names = adata.var_names.str.lower()
    elif spelling == "in a column":
        adata.var = pd.DataFrame({"anything": adata.var_names}, map(str, range(adata.n_vars)))
    assert (lakeloc.load_model(exported).predict(adata)["cell_type"] == expected).mean() >= 0.98


@pytest.mark.filterwarnings("ignore")
def test_a_model_trained_on_ids_alone_labels_a_study_of_symbols(cli, data, tmp_path):
    reference, study = (anndata.read_h5ad(data / f"cells/{name}.h5ad") for name in ("pbmc_zheng_sorted", "pbmc_10x_3k"))
    reference.var = reference.var[[]]
    reference.write_h5ad(tmp_path / "ids.h5ad")
    cli.ingest(tmp_path / "ids.h5ad")
    model, _ = trained(cli.lake, "cells", test_fraction=0)
    study = study[study.obs["cell_type"].isin(model.card.labels)]
    assert (CellModel(model).predict(study)["cell_type"] == study.obs["cell_type"].astype(str)).mean() >= 0.9


def test_duplicate_genes_are_summed(query, exported):
    halves = sparse.hstack([query.X / 2, query.X / 2], "csr")
    with warnings.catch_warnings(action="ignore"):
        doubled = anndata.AnnData(halves, query.obs, pd.DataFrame(index=[*query.var_names] * 2))
    model = lakeloc.load_model(exported)
    assert np.allclose(model.predict(doubled)["confidence"], model.predict(query)["confidence"], atol=1e-4)


def test_a_gene_map_the_wrong_way_round_is_reported(cli, tmp_path):
    small_cells().write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "map.csv").write_text("mouse,human\nIns2,INS\n")
    dataset = cli.ingest(tmp_path / "a.h5ad", "--set", f"gene_map={tmp_path}/map.csv")
    assert "renames nothing" in dataset.manifest.warnings[0]


def test_counts_are_preferred_scaled_values_refused_and_flags_obeyed(cli, tmp_path):
    adata = small_cells()
    adata.layers["counts"], adata.layers["norm"], adata.X = adata.X, adata.X.log1p(), adata.X.toarray() - 1
    adata.write_h5ad(path := tmp_path / "a.h5ad")
    assert cli.ingest(path).manifest.files[0].slot == "counts"
    assert cli.ingest(path, "--layer", "norm", "--values", "log2").manifest.parts[0].log_base == 2
    assert "scaled" in cli.refuses("ingest", "cells", path, "--name", "x", "--layer", "X")


def test_values_are_judged_throughout_the_file(cli, query, tmp_path):
    logged = query.copy()
    logged.X = scaled_to(query.X, 1e4).log1p()
    anndata.concat([query, query, logged], index_unique="-").write_h5ad(tmp_path / "mixed.h5ad")
    assert "counts and others log values" in cli.refuses("ingest", "cells", tmp_path / "mixed.h5ad", "--name", "x")


def test_a_base_that_cannot_be_told_gets_a_warning():
    values = sparse.random(50, 200, 0.5, "csr", rng=0)
    values.data = np.log1p(5 / values.data)
    assert "cannot be told" in detect_values(values).warning


def test_few_genes_warn_and_too_few_are_refused_unless_overridden(cli, query, exported, tmp_path):
    genes = lakeloc.load_model(exported).card["aliases"]
    for n_genes in (300, 30):
        query[:, genes[:n_genes]].write_h5ad(tmp_path / f"{n_genes}.h5ad")
        cli.ingest(tmp_path / f"{n_genes}.h5ad", name=f"has{n_genes}")
    assert "has 300 of the 2,048 genes" in cli("annotate", "has300", "--model", exported).err
    run = cli.table("runs").query("kind == 'annotate'").iloc[0]
    assert (run["genes_found"], run["genes_expected"]) == (300, 2048) and "fewer than 500" in run["warnings"][0]
    assert "min_genes=30" in cli.refuses("annotate", "has30", "--model", exported)
    assert "30 of 2,048 genes found" in cli("annotate", "has30", "--model", exported, "--set", "min_genes=30").out


def test_no_gene_in_common_is_refused(cli, data, exported):
    cli.ingest(data / "cell-formats/anndata/v0.7.8.h5ad")
    assert "no gene in common" in cli.refuses("annotate", "cells", "--model", exported)
    assert cli.lake.files("tables/cell_predictions") == []


def test_another_species_is_refused_unless_it_is_allowed(cli, query, exported, tmp_path):
    as_mouse(query).write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    assert "is mouse, and" in cli.refuses("annotate", "cells", "--model", exported)
    with pytest.raises(lakeloc.InputError, match="is mouse, and"):
        lakeloc.load_model(exported).predict(as_mouse(query))
    assert "is mouse, and" in cli("annotate", "cells", "--model", exported, "--set=allow_other_species=true").err
    assert cli.table("runs").query("kind == 'annotate' and status != 'failed'")["species"].item() == "mouse"


def test_a_mouse_study_finds_more_of_a_human_models_genes_than_by_spelling(cli, query, exported, tmp_path):
    mouse = {own: other[0].capitalize() for own, other in orthologs("human").items()}
    query = query[:, query.var_names.isin(mouse)].copy()
    n_respelt = sum(mouse[name].upper() != name for name in query.var_names)
    n_shared = query.var_names.isin(lakeloc.load_model(exported).card["genes"]).sum()
    query.var_names = query.var_names.map(mouse)
    query.write_h5ad(tmp_path / "a.h5ad")
    said = cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--set=allow_other_species=true")
    assert "through their orthologs" in said.err
    assert cli.table("runs")["genes_found"].max() >= n_shared - 0.1 * n_respelt and n_respelt > 50
    assert cli.metric("accuracy", "all") == 1


def test_shallow_counts_that_a_correction_made_fractional_are_linear(query):
    rng, counts = np.random.default_rng(0), query.X[:, query.X.max(0).toarray().ravel() < 80]
    counts.data = rng.binomial(counts.data.astype(int), 0.15).astype(np.float32)
    counts.eliminate_zeros()
    counts.data *= rng.uniform(0.8, 1, counts.nnz).astype(np.float32)
    assert counts.max() < 25 and detect_values(counts).kind == "linear"
    assert detect_values(scaled_to(counts, 1e4).log1p()[:, ::2]).kind == "log1p"


def test_values_that_fit_two_readings_ask_for_the_flag():
    values = sparse.random(50, 4000, 0.5, "csr", rng=0)
    values.data = np.minimum(0.5 / values.data**0.5, 6)
    with pytest.raises(lakeloc.InputError, match=r"fit both.*--values"):
        detect_values(values)
    assert detect_values(values, "linear").kind == "linear"


def test_features_that_are_no_genes_do_not_decide_the_kind(cli, query, tmp_path):
    for name, level in (("counted", 900), ("centred", -1.5)):
        values = sparse.hstack([scaled_to(query.X, 1e4).log1p(), np.full((len(query), 3), level)], "csr")
        var = pd.DataFrame(index=[*query.var_names, "AB_CD4", "AB_CD14", "AB_IgG1"])
        anndata.AnnData(values, query.obs, var).write_h5ad(tmp_path / f"{name}.h5ad")
        assert cli.ingest(tmp_path / f"{name}.h5ad").manifest.files[0].values == "log1p"
