"""Ordinary files whose zeros, matrices, orientation, species or numbers could be taken for something else."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lakeloc
from lakeloc.cells.biology.gene_tables import housekeeping_ranks
from tests.simulated import simulated_islets
from tests.support import column


@pytest.fixture
def cells():
    """Islet cells in which the 300 commonest genes after the hormones bear the names of housekeeping genes."""
    adata = simulated_islets(240, 1)
    names = adata.var_names.to_numpy().copy()
    commonest = 5 + np.argsort(-adata.X[:, 5:].getnnz(0))[:300]
    names[commonest] = [key for key in housekeeping_ranks() if key not in names][:300]
    adata.var_names = names
    return adata


def written(adata, tmp_path):
    adata.write_h5ad(tmp_path / "a.h5ad")
    return tmp_path / "a.h5ad"


def logs(counts):
    return sparse.csr_matrix(sparse.diags(1e4 / np.ravel(counts.sum(1))) @ counts).log1p()


def test_the_zeros_of_a_sparse_outer_join_are_unmeasured(cli, cells, tmp_path):
    panel = cells[120:, ::3]
    joined = anndata.concat({"whole": cells[:120], "panel": panel}, join="outer", label="assay")
    joined = joined[np.random.default_rng(0).permutation(240)].copy()
    dataset = cli.ingest(written(joined, tmp_path))
    assert {part.n_genes for part in dataset.manifest.parts} == {cells.n_vars, (panel.X.getnnz(0) > 0).sum()}
    assert "count as unmeasured" in dataset.manifest.files[0].notes[-1]
    assert sorted(column(dataset, "assay")) == sorted(joined.obs["assay"])


def test_they_stay_so_when_a_sheet_replaces_the_column_that_tells_the_assays_apart(cli, cells, tmp_path):
    joined = anndata.concat({"whole": cells[:120], "panel": cells[120:, ::3]}, join="outer", label="sample")
    (tmp_path / "samples.csv").write_text(f"path,sample\n{written(joined, tmp_path)},P7\n")
    assert len({part.n_genes for part in cli.ingest("--samples", tmp_path / "samples.csv").manifest.parts}) == 2


def test_zeros_by_chance_are_measured(cli, data, tmp_path):
    for name, rows in (("cells/pbmc_zheng_sorted", slice(12)), ("tissues/breast_gtex_nuclei", slice(None))):
        adata = anndata.read_h5ad(data / f"{name}.h5ad")[rows].copy()
        manifest = cli.ingest(written(adata, tmp_path)).manifest
        assert [part.n_genes for part in manifest.parts] == [manifest.files[0].n_genes]


def test_a_small_group_whose_cells_are_repeated_is_not_padded(cli, baron, tmp_path):
    repeated = anndata.concat([baron[:60]] * 20, index_unique="-")
    repeated.obs["group"] = (np.arange(repeated.n_obs) % 15).astype(str)
    assert {part.n_genes for part in cli.ingest(written(repeated, tmp_path)).manifest.parts} == {baron.n_vars}


def test_a_layer_that_lacks_a_small_sample_loses_to_a_whole_matrix(cli, tmp_path):
    adata = simulated_islets(1000, 1)
    is_lacking = np.isin(np.arange(1000), range(12, 32))  # between the cells that are sampled
    adata.layers["counts"] = sparse.csr_matrix(sparse.diags((~is_lacking).astype(np.float32)) @ adata.X)
    adata.layers["counts"].eliminate_zeros()
    adata.X = logs(adata.X)
    assert cli.ingest(written(adata, tmp_path)).manifest.files[0].slot == "X"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda values: logs(values), "logged twice"),
        (lambda values: values.log1p(), "logged twice"),
        (lambda values: sparse.csr_matrix(values.toarray() / (values.toarray().std(0) + 1e-9)), "scaled"),
    ],
    ids=["normalised and logged again", "logged again", "scaled"],
)
def test_a_spoilt_matrix_loses_to_a_sound_one_or_else_is_refused(cli, cells, tmp_path, spoil, cause):
    sound = anndata.AnnData(logs(cells.X), cells.obs, cells.var)
    spoilt = anndata.AnnData(spoil(sound.X), cells.obs, cells.var)
    for genes in (slice(None), slice(2000)):
        path = written(spoilt[:, genes].copy(), tmp_path)
        assert cause in cli.refuses("ingest", "cells", path, "--name=cells").partition(".h5ad")[2]
    spoilt.raw = sound
    manifest = cli.ingest(written(spoilt, tmp_path)).manifest
    assert manifest.files[0].slot == "raw.X" and not manifest.warnings


def test_a_file_of_another_package_of_r_gets_the_way_to_convert_it(cli, tmp_path):
    for name in ("a.qs", "a.qs2"):
        (tmp_path / name).write_bytes(b"\x0b\x0e\x0a\xc1\x01\x01\x01\x00\xff\xfe")
        assert "saveRDS" in cli.refuses("annotate", tmp_path / name, "--model=auto")


def test_decimal_commas_in_a_sheet_are_numbers_unless_they_may_mark_thousands(cli, tmp_path):
    for number in range(2):
        simulated_islets(10, number).write_h5ad(tmp_path / f"s{number}.h5ad")
    sheet = "path;sample;bmi;cells;note\ns0.h5ad;a;21,5;1,250;1,2,3\ns1.h5ad;b;30;2,500;4\n"
    (tmp_path / "samples.csv").write_text(sheet)
    said = cli("ingest", "cells", "--samples", tmp_path / "samples.csv", "--name=x", "--where=bmi<25")
    assert "10 cells" in said.out and "may mark decimals or thousands" in said.err
    dataset = cli.ingest("--samples", tmp_path / "samples.csv")
    assert [column(dataset, name)[0] for name in ("bmi", "cells", "note")] == ["21.5", "1,250", "1,2,3"]


def test_a_type_too_rare_for_the_smaller_samples_is_listed_and_not_tested(cli, exported):
    adata = simulated_islets(2000, 1)
    adata.obs = pd.DataFrame({"sample": np.repeat(list("abcdefgh"), [400] * 4 + [100] * 4)}, adata.obs_names)
    adata.obs["condition"] = np.where(adata.obs["sample"] < "e", "control", "case")
    lakeloc.annotate(adata, model=exported, lake=cli.root, quality=False)
    lakeloc.relabel(adata, pd.DataFrame({"new_label": "epsilon"}, adata.obs_names[:1]), lake=cli.root)
    rows = lakeloc.compare(adata, model=exported, by="condition", sample="sample", lake=cli.root).set_index("label")
    assert rows.loc["epsilon", "reference_mean"] > 0 and np.isnan(rows.loc["epsilon", "p_value"])
    assert rows["fdr"].min() > 0.05
