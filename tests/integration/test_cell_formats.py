"""Every format gives the cells that were saved in it."""

import gzip
import json

import anndata
import numpy as np
import pandas as pd
import pytest

from tests.support import WRITERS, column, small_cells, stored_cells, write_mtx

PUBLISHED = {
    "10x/v2_mtx": (12, 343), "10x/v2.h5": (12, 343), "10x/v2_multiple_genomes.h5": (12, 343),
    "10x/v3_mtx": (1107, 507), "10x/v3.h5": (1107, 507), "10x/v3_antibody.h5": (200, 50),
    "10x/v3_antibody_mtx.tar.gz": (1024, 100), "anndata/v0.5.0.h5ad": (700, 765),
    "cellxgene/example_valid.h5ad": (2, 7), "cellxgene/small_perturbations.h5ad": (500, 2000),
    "cellxgene/example_valid_320cells.h5ad": None, "hcl/FetalThymus2_dge.txt.gz": (10000, 17657),
    "loom/L1_DRG_20_example.loom": (20, 20), "scdeepsort/mouse_Testis199_data.gz": (199, 9339),
    "loom/SCENIC.loom": (200, 862), "loom/mouseBrain_toy.loom": (200, 862), "loom/SCope_Test.loom": (100, 100),
    "mudata/citeseq_demo.h5mu": (500, 2000), "r/sce_pbmc_small.rds": (80, 230), "r/sce_pbmc3k_90cells.rds": (90, 10249),
    "r/seurat_3.2_pbmc_small.rds": (80, 230), "r/seurat_4.0_pbmc_small.rds": (80, 230),
    "r/seurat_4.1_sct_no_counts.rds": (180, 152), "r/seurat_5.3_citeseq_v3assay.rds": (500, 2000),
    "scdeepsort/human_Pancreas11_data.csv": None, "text/sc_dropseq.count.csv.gz": (225, 15127),
}  # fmt: skip
STUDIES = {
    "hcl_cluster_profiles": (1393, 5467, "human"), "immune_tabula_muris_10x": (1000, 19371, "mouse"),
    "immune_zilionis_mouse_lung": (800, 24248, "mouse"), "mca_stomach_intestine": (1871, 14688, "mouse"),
    "pancreas_baron_human": (2142, 20125, "human"), "pancreas_baron_mouse": (1886, 14877, "mouse"),
    "pancreas_enge": (120, 23367, "human"), "pancreas_segerstolpe_2000genes": (702, 2000, "human"),
    "pancreas_xin_980genes": (674, 980, "human"), "pbmc_10x_3k": (2638, 13714, "human"),
    "pbmc_ding_dropseq_2000genes": (598, 2000, "human"), "pbmc_ding_indrops_2000genes": (644, 2000, "human"),
    "pbmc_zheng_sorted": (3774, 21952, "human"),
}  # fmt: skip


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_have_their_shape(cli, data, name):
    (file,) = cli.ingest(data / "cell-formats" / name).manifest.files
    assert (file.n_cells, file.n_genes) == PUBLISHED[name] if PUBLISHED[name] else file.species


@pytest.mark.parametrize("name", STUDIES)
def test_studies_have_their_shape_and_species(cli, data, name):
    (file,) = cli.ingest(data / f"cells/{name}.h5ad").manifest.files
    assert (file.n_cells, file.n_genes, file.species) == STUDIES[name]
    assert file.label_column == "cell_type"


@pytest.mark.parametrize("name", ["v0.7.0.h5ad", "v0.7.8.h5ad", "v0.7.0.zarr.zip", "v0.7.8.zarr.zip"])
def test_archives_with_made_up_genes_warn(cli, data, name):
    dataset = cli.ingest(data / "cell-formats/anndata" / name)
    assert dataset.manifest.n_rows == 30
    assert any("no gene is recognised" in warning for warning in dataset.manifest.warnings)


@pytest.mark.parametrize("name", ["v0.11.4.h5ad", "v0.11.4.zarr.zip"])
def test_a_file_without_a_matrix_is_refused(cli, data, name):
    message = cli.refuses("ingest", "cells", data / "cell-formats/anndata" / name, "--name", "x")
    assert name in message and "no expression matrix" in message


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["10x/v3.h5", "10x/v3_antibody.h5", "10x/v3_mtx", "anndata/v0.5.0.h5ad"])
def test_values_equal_those_that_scanpy_reads(cli, data, name):
    import scanpy

    path = data / "cell-formats" / name
    read = {
        ".h5": scanpy.read_10x_h5,
        "": scanpy.read_10x_mtx,
        ".h5ad": lambda path: scanpy.read_h5ad(path).raw.to_adata(),
    }
    expected, dataset = read[path.suffix](path), cli.ingest(path)
    stored = anndata.read_zarr(cli.lake.url(dataset.manifest.parts[0].path))
    assert (stored.X != expected.X).nnz == 0
    assert list(stored.obs_names) == list(expected.obs_names)
    assert stored.obs.astype(str).equals(expected.obs.astype(str)) or not expected.obs.shape[1]


def test_the_store_is_sharded_zarr_3_and_keeps_obs_and_obsm(cli, tmp_path):
    adata = small_cells()
    adata.obs["age"] = pd.array([None, *range(19)], "Int64")
    adata.obsm["X_umap"] = np.arange(40.0).reshape(20, 2)
    pd.DataFrame({"../b": "slash"}, adata.obs_names).to_csv(tmp_path / "more.csv")
    adata.write_h5ad(tmp_path / "a.h5ad")
    dataset = cli.ingest(tmp_path / "a.h5ad", "--labels", tmp_path / "more.csv", "--set", "part_cells=8")
    layout = json.loads(cli.lake.read(f"{dataset.manifest.parts[0].path}/X/data/zarr.json"))
    assert (layout["zarr_format"], layout["codecs"][0]["name"], len(dataset.manifest.parts)) == (
        3,
        "sharding_indexed",
        3,
    )
    stored = stored_cells(dataset)
    assert (stored.X != adata.X).nnz == 0 and np.array_equal(stored.obsm["X_umap"], adata.obsm["X_umap"])
    assert stored.obs["age"].equals(adata.obs["age"]) and set(column(dataset, "../b")) == {"slash"}


def test_a_sample_sheet_reaches_obs_and_keeps_repeated_barcodes_apart(cli, tmp_path):
    for name in ("a", "b"):
        write_mtx(small_cells(3), tmp_path / name)
    (tmp_path / "sheet.csv").write_text("Path;Sample;condition\na;001;sick\nb;002;well\n")
    dataset = cli.ingest("--samples", tmp_path / "sheet.csv")
    assert column(dataset, "sample") == ["001"] * 3 + ["002"] * 3
    assert column(dataset, "condition") == ["sick"] * 3 + ["well"] * 3


@pytest.mark.parametrize("writer", ["h5ad csr", "10x h5", "r tsv", "mtx"])
def test_a_truncated_file_is_named_and_leaves_nothing(cli, tmp_path, writer):
    path = WRITERS[writer](small_cells(200), tmp_path)
    broken = path / "matrix.mtx.gz" if path.is_dir() else path
    broken.write_bytes(broken.read_bytes()[:-300])
    message = cli.refuses("ingest", "cells", path, "--name", "x")
    assert broken.name in message and "truncated" in message
    assert cli.lake.files("datasets") == [] and cli.table("runs")["status"].tolist() == ["failed"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", ",one,two\nINS,1,2\nGCG,1,2\nTotal,2,4\n", "Total, is neither"),
        ("a.rds", "", "saveRDS"),
        ("a.csv", ",c1,c2\nINS,1,NA\nGCG,1,2\n", "line 2 holds 'NA'"),
        ("a.csv", ",c1,c2\nINS,1,2\nGCG,1\n", "line 3 has 1 values"),
        ("a.csv", ",c1,c2\nINS,1,inf\nGCG,1,2\n", "infinite"),
        ("a.csv", ",c1,c2\nINS,1,-2\nGCG,1,2\n", "negative"),
        ("a.csv", ",one,two\nfoo,1,2\nbaz,1,2\n", "genes_in"),
    ],
)
def test_bad_files_are_refused_with_the_cause(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    assert cause in cli.refuses("ingest", "cells", tmp_path / name, "--name", "x")


def test_a_matrix_over_the_limit_is_refused_before_it_is_read(cli, tmp_path):
    folder = write_mtx(small_cells(2), tmp_path)
    (folder / "features.tsv.gz").write_bytes(gzip.compress(b"peak\n" * 2_000_001))
    assert "over the limit" in cli.refuses("ingest", "cells", folder, "--name", "x")


def test_a_dry_run_tells_what_it_found_and_writes_nothing(cli, data):
    out = cli("ingest", "cells", data / "cells/pbmc_10x_3k.h5ad", "--name", "x", "--dry-run").out
    assert "2,638 cells × 13,714 genes; log1p values in X; symbols, human" in out and "1,451  T cell" in out
    assert cli.lake.children("") == []
