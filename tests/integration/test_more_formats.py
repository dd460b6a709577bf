"""A study gets the labels of its h5ad in every format, written by that format's own library wherever there is one."""

import shutil
import subprocess
import warnings

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
from scipy import io

import lakeloc
from lakeloc.cells.export.rds_file import write_frame
from lakeloc.lake.records.datasets import LABEL
from tests.support import ROOT, column, small_cells, stored_cells

pytestmark = pytest.mark.filterwarnings("ignore")
IN_SEURAT = """
suppressMessages({library(SeuratObject); library(Matrix)})
counts <- as(t(readMM("counts.mtx")), "CsparseMatrix")
meta <- read.csv("obs.csv", row.names = 1, stringsAsFactors = TRUE)
dimnames(counts) <- list(readLines("genes.txt"), rownames(meta))
umap <- matrix(seq_len(2 * ncol(counts)) / 2, ncol = 2, dimnames = list(colnames(counts), c("UMAP_1", "UMAP_2")))
for (version in c("v3", "v5")) {
  options(Seurat.object.assay.version = version)
  object <- CreateSeuratObject(counts, meta.data = meta)
  object[["umap"]] <- CreateDimReducObject(umap, key = "UMAP_", assay = "RNA")
  saveRDS(object, paste0(version, ".rds"))
}
object[["RNA"]] <- split(object[["RNA"]], f = object$donor)
saveRDS(object, "split.rds", compress = "xz")
save(object, file = "saved.RData")
antibodies <- counts[1:3, ] * 100
rownames(antibodies) <- c("CD3-TotalSeqB", "CD4-TotalSeqB", "CD8-TotalSeqB")
both <- list("Gene Expression" = counts, "Antibody Capture" = antibodies)
cite <- CreateSeuratObject(both, meta.data = meta)
cite[["umap"]] <- object[["umap"]]
saveRDS(cite, "cite.rds")
saveRDS(counts, "matrix.rds", compress = FALSE)
saveRDS(meta, "table.rds")
"""
BACK_IN_SEURAT = """
suppressMessages(library(SeuratObject))
object <- AddMetaData(readRDS("split.rds"), readRDS("labels.rds"))
stopifnot(is.logical(object$lakeloc_is_unknown), is.numeric(object$lakeloc_confidence), is.factor(object$cell_type))
table <- readRDS("labels.rds")
own <- readRDS("split.rds")
stopifnot(identical(table$age, c(NA, 0:58)), identical(table$donor, unname(own$donor)))
stopifnot(is.character(table$lakeloc_sample))
stopifnot(is.factor(table$lakeloc_cluster), all(table$lakeloc_umap_2 == Embeddings(own, "umap")[, 2]))
cat(object$lakeloc_cell_type)
"""


@pytest.fixture(scope="module")
def study(islets):
    cells = islets[:60].copy()
    cells.obs["age"] = pd.array([None, *range(59)], "Int64")
    return cells


@pytest.fixture(scope="module")
def expected(study, exported):
    return lakeloc.load_model(exported).predict(study)


def in_r(code, folder):
    outcome = subprocess.run(["Rscript", "-e", code], cwd=folder, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@pytest.fixture(scope="module")
def from_r(study, tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("it needs R with SeuratObject")
    folder = tmp_path_factory.mktemp("r")
    io.mmwrite(folder / "counts.mtx", study.X)
    study.obs.to_csv(folder / "obs.csv")
    (folder / "genes.txt").write_text("\n".join(study.var_names) + "\n")
    in_r(IN_SEURAT, folder)
    return folder


def check_labels(cli, path, exported, expected):
    cli("annotate", path, "--model", exported)
    found = cli.table("cell_predictions")
    assert found["cell_id"].tolist() == expected.index.tolist()
    assert np.allclose(found["confidence"], expected["confidence"], atol=1e-5)
    assert found["cell_type"].tolist() == expected["cell_type"].tolist()
    return found


@pytest.mark.parametrize("name", ["v3.rds", "v5.rds", "split.rds", "cite.rds", "saved.RData", "matrix.rds"])
def test_what_r_saves(cli, from_r, study, exported, expected, name):
    found = check_labels(cli, from_r / name, exported, expected)
    if name != "matrix.rds":
        stored = stored_cells(cli.ingest(from_r / name))
        assert found["true_type"].tolist() == study.obs["cell_type"].tolist()
        assert stored.obs["age"].isna().tolist() == [True] + [False] * 59 and stored.obsm["X_umap"][1, 0] == 1


def test_seurat_takes_the_exported_table_as_it_is(cli, from_r, exported, expected):
    cli("annotate", from_r / "split.rds", "--model", exported, "--to", from_r / "labels.rds")
    assert in_r(BACK_IN_SEURAT, from_r).split() == expected["cell_type"].tolist()
    assert "holds a data.frame" in cli.refuses("ingest", "cells", from_r / "table.rds", "--name=x")


def test_r_reads_every_kind_of_column_with_its_missing_values(from_r):
    columns = {
        "text": pd.Categorical(["β", None]),
        "factor": pd.Categorical([None, "b"], ["b", "a"], ordered=True),
        "flag": pd.array([True, None]),
        "whole": pd.array([None, -3]),
        "large": [2**40, 1],
        "real": np.array([np.nan, 0.5], np.float32),
    }
    write_frame(pd.DataFrame(columns, ["x", "y"]), from_r / "kinds.rds", not_factors=["text"])
    in_r(
        """
        expected <- data.frame(
          text = c("\\u03b2", NA), factor = ordered(c(NA, "b"), c("b", "a")), flag = c(TRUE, NA), whole = c(NA, -3L),
          large = c(2^40, 1), real = c(NA, 0.5), row.names = c("x", "y")
        )
        stopifnot(identical(readRDS("kinds.rds"), expected))
        """,
        from_r,
    )


@pytest.mark.parametrize("name", ["made_seurat_assay5.rds", "made_seurat_assay5_split.rds"])
def test_the_counts_of_joined_and_split_layers_are_those_that_r_reports(cli, data, name):
    counts = stored_cells(cli.ingest(data / "cell-formats/r" / name)).X
    assert (counts.sum(), counts.nnz, counts[:2].sum(1).A1.tolist()) == (429_507, 34_407, [18_830, 17_538])


def test_a_single_cell_experiment_keeps_its_metadata_and_embeddings(cli, data):
    experiment, seurat = (
        stored_cells(cli.ingest(data / "cell-formats/r" / name))
        for name in ("sce_pbmc_small.rds", "seurat_3.2_pbmc_small.rds")
    )
    assert (experiment.X != seurat[experiment.obs_names, experiment.var_names].X).nnz == 0
    assert np.array_equal(experiment.X.sum(1).A1, experiment.obs["nUMI"]) and "X_umap" in experiment.obsm


def as_mudata(study, path):
    import mudata

    antibodies = anndata.AnnData(np.full((70, 2), 500.0), var=pd.DataFrame(index=["INS", "GCG"]))
    antibodies.obs_names = [*(f"other-{number}" for number in range(10)), *study.obs_names[::-1]]
    whole = mudata.MuData({"prot": antibodies, "rna": anndata.AnnData(study.X, study.obs[[]], study.var)})
    whole.obs["cell_type"] = study.obs["cell_type"]
    whole.write(path)


def as_scope_loom(study, path):
    import loompy

    places = np.rec.fromarrays(np.ones((2, len(study))), names=["_X", "_Y"])
    of_cells = {"CellID": study.obs_names.to_numpy(), "cell_type": study.obs["cell_type"].to_numpy(str)}
    regulons = np.rec.fromarrays([np.ones(study.n_vars, int)], names=["PDX1(+)"])
    tables = {"col_attrs/Embedding": places, "row_attrs/Regulons": regulons}
    loompy.create(str(path), study.X.T.toarray(), {"Gene": study.var_names.to_numpy()}, of_cells)
    with h5py.File(path, "r+") as file:  # loompy 3 no longer writes these
        file.update(tables)


def with_blosc(study, path):
    """The matrix alone, since blosc crashes on strings."""
    study.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", study.X, dataset_kwargs=hdf5plugin.Blosc())


def as_feature_counts(study, path):
    about = pd.DataFrame({"Chr": "1;1", "Start": 100, "End": 200, "Strand": "+", "Length": 5000}, study.var_names)
    table = about.join(study.to_df().T.astype(int)).to_csv(sep="\t", index_label="Geneid")
    path.write_text(f'# Program:featureCounts v2.0.6; Command:"featureCounts" "-a" "genes.gtf"\n{table}')


def with_trailing_columns(study, path):
    about = {"gene_length": 5000, "biotype": "protein_coding", "description": ["", "kinase, type 1"] * 1300}
    study.to_df().T.assign(**about).to_csv(path)


WRITERS = {
    "a.h5mu": as_mudata,
    "scope.loom": as_scope_loom,
    "zstd.h5ad": lambda study, path: study.write_h5ad(path, compression=hdf5plugin.FILTERS["zstd"]),
    "blosc.h5ad": with_blosc,
    "featurecounts.txt": as_feature_counts,
    "trailing.csv": with_trailing_columns,
    "labelled.tsv": lambda study, path: study.to_df().join(study.obs["cell_type"]).to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(cli, study, exported, expected, tmp_path, name):
    WRITERS[name](study.copy(), tmp_path / name)
    found = check_labels(cli, tmp_path / name, exported, expected)
    if not name.endswith((".txt", ".csv")):
        assert found["true_type"].tolist() == study.obs["cell_type"].tolist()


def test_compression_needs_no_import_of_the_callers(cli, study, tmp_path):
    WRITERS["zstd.h5ad"](study.copy(), tmp_path / "a.h5ad")
    assert "60 cells" in subprocess.check_output(
        cli.command("ingest", "cells", tmp_path / "a.h5ad", "--name=x"), text=True
    )


@pytest.mark.parametrize("name", ["anndata-0.14.h5ad", "anndata-0.14.zarr.zip"])
def test_files_of_the_newest_anndata(cli, name):
    """It wrote `small_cells()`, with pandas 3's strings, and one label taken away."""
    cells, dataset = small_cells(), cli.ingest(ROOT / "tests/files" / name)
    stored = stored_cells(dataset)
    assert (stored.X != cells.X).nnz == 0 and stored.obs_names.tolist() == cells.obs_names.tolist()
    assert column(dataset, LABEL) == [None, *cells.obs["cell_type"][1:]]


def test_an_outer_join_is_read_as_its_samples_in_any_order_and_scattered_nan_is_refused(cli, study, exported, tmp_path):
    samples = [study[:25, :2000].copy(), study[25:, 600:].copy()]
    for sample in samples:
        sample.X = sample.X.toarray()
    model, joined = lakeloc.load_model(exported), anndata.concat(samples, join="outer")
    apart = pd.concat(map(model.predict, samples))["confidence"]
    joined = joined[np.random.default_rng(0).permutation(60)].copy()
    assert np.allclose(model.predict(joined)["confidence"], apart[joined.obs_names], atol=1e-5)
    joined.write_h5ad(tmp_path / "a.h5ad")
    cli("annotate", tmp_path / "a.h5ad", "--model", exported, "--set=part_cells=7", "--to", tmp_path / "b.h5ad")
    assert np.allclose(
        anndata.read_h5ad(tmp_path / "b.h5ad").obs["lakeloc_confidence"], apart[joined.obs_names], atol=1e-5
    )
    joined.X[40, joined.var_names.get_loc(study.var_names[1000])] = np.nan
    with warnings.catch_warnings(action="ignore"), pytest.raises(lakeloc.InputError, match=r"scattered NaN.*cell 41"):
        model.predict(joined)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.h5ad", b"<html>Please sign in</html>", "not an HDF5 file"),
        ("a.csv.gz", b",c1\nINS,1\n", "not packed as its name says"),
        ("a.tar.gz", b"<html>" * 200, "not packed as its name says"),
        ("a.h5seurat", b"", "saveRDS"),
    ],
)
def test_a_whole_file_is_not_called_damaged(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = cli.refuses("ingest", "cells", tmp_path / name, "--name=x")
    assert cause in message and "damaged" not in message.replace(str(tmp_path), "")
