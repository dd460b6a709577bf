"""From a file to labels by one path, and with no step that only the driver can do."""

import shutil
from importlib.resources import files
from unittest.mock import patch

import anndata
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import lakeloc
from lakeloc.cells.export import labelled_copy
from lakeloc.cells.ingest.ingestion import CellIngestion
from lakeloc.cells.quality.samples import SampleJudge
from lakeloc.cells.store import parts
from tests.support import Cli, column

OF_THE_RUN = ["run", "dataset", "source"]


def as_text(table):
    return table.drop(columns=OF_THE_RUN).astype(str)


@pytest.mark.parametrize("model", ["human-atlas", "auto"])
def test_a_file_the_lake_a_link_and_a_notebook_give_the_same_rows(cli, baron, tmp_path, model):
    adata = baron[::3].copy()
    adata.obs["sample"] = np.resize(["a", "a", "b"], adata.n_obs)
    adata.write_h5ad(source := tmp_path / "baron.h5ad")
    cli.ingest(source, "--set=part_cells=100", name="stored")
    cli.ingest(source, "--link", name="linked")
    for dataset in ("stored", "linked", source):
        cli("annotate", dataset, "--model", model)
    from_file = cli.table("cell_predictions", dataset="baron")
    assert (from_file["quality"] == "doublet").any()
    for dataset in ("stored", "linked"):
        assert as_text(cli.table("cell_predictions", dataset=dataset)).equals(as_text(from_file))

    predicted = lakeloc.load_model(model, lake=tmp_path / "no-lake").predict(adata, progress=False)
    same = ["final_type", "cell_type", "best_guess", "broad_type", "quality", "doublet_score", "confidence"]
    pd.testing.assert_frame_equal(predicted[same].reset_index(drop=True), from_file[same])
    assert cli.lake.files("work") == []


def test_a_sample_is_judged_once_for_all_models_and_forgotten_with_its_dataset(cli, islets, exported, tmp_path):
    islets.write_h5ad(source := tmp_path / "cells.h5ad")
    cli.ingest(source)
    cli("annotate", "cells", "--model", exported)
    first = cli.table("cell_predictions")
    with patch.object(SampleJudge, "verdicts", side_effect=AssertionError("judged again")):
        cli("annotate", "cells", "--model", exported, "--force")
    assert as_text(cli.table("cell_predictions")).equals(as_text(first))

    cli("annotate", "cells", "--model", exported, "--set=doublet_rate=0")
    assert cli.table("cell_predictions")["doublet_score"].isna().all()
    assert len(cli.lake.files("datasets/cells/cache")) == 2
    cli("rm", "cells", "--yes")
    assert cli.lake.files("datasets/cells/cache") == []


def test_a_task_reads_its_samples_once(cli, islets, exported, tmp_path):
    islets.write_h5ad(source := tmp_path / "cells.h5ad")
    cli.ingest(source, "--set=part_cells=400")
    with patch("lakeloc.cells.store.parts._read_shards", wraps=parts._read_shards) as read:
        cli("annotate", "cells", "--model", exported)
    assert read.call_count == 3
    assert cli.table("cell_predictions")["doublet_score"].notna().all()


def test_a_table_of_many_pieces_is_one_file_that_other_tools_read(cli, islets, exported, tmp_path):
    with_doublets = islets.copy()
    with_doublets.X = sparse.vstack([islets.X[:60] + islets.X[60:120], islets.X[60:]], "csr")
    with_doublets.write_h5ad(source := tmp_path / "cells.h5ad")
    whole = Cli(tmp_path / "whole")
    for lake, part_cells in ((cli, 60), (whole, 2000)):
        lake("annotate", source, "--model", exported, "--vote-by=donor", f"--set=ingest.part_cells={part_cells}")
    ours = cli.table("cell_predictions")
    assert as_text(ours).equals(as_text(whole.table("cell_predictions")))
    assert ours["doublet_types"].notna().any()

    path = cli.lake.url("tables/cell_predictions/dataset=cells/model=pancreas/data.parquet")
    assert pq.ParquetFile(path).num_row_groups == 5
    for other in (duckdb.sql(f"FROM '{path}'").df(), pl.read_parquet(path).to_pandas()):
        assert other[["row", "cell_type"]].equals(ours[["row", "cell_type"]])
    assert duckdb.sql(f"SELECT cell_id FROM '{path}' WHERE row = 1100").fetchall() == [(ours["cell_id"][1100],)]


def test_a_copy_of_the_source_gets_the_same_columns_without_matching_its_cells(cli, tmp_path, monkeypatch):
    source = files("lakeloc.cells") / "demo_cells.h5ad"
    annotate = "annotate", source, "--model=human-blood", "--to"
    with patch.object(labelled_copy, "dataset_rows", side_effect=AssertionError("read whole")):
        cli(*annotate, tmp_path / "appended.h5ad")
    monkeypatch.setattr(labelled_copy, "_has_the_same_cells", lambda *_: False)
    cli(*annotate, tmp_path / "rewritten.h5ad")
    appended, rewritten = (anndata.read_h5ad(tmp_path / f"{name}.h5ad").obs for name in ("appended", "rewritten"))
    pd.testing.assert_frame_equal(appended, rewritten)


@pytest.fixture
def no_work_in_the_driver(monkeypatch):
    monkeypatch.setattr(CellIngestion, "_store_in_driver", None)


def test_the_chunks_of_a_large_file_get_their_own_labels(cli, islets, tmp_path, monkeypatch, no_work_in_the_driver):
    monkeypatch.setattr("lakeloc.cells.ingest.ingestion.BYTES_WORTH_SPLITTING", 0)
    anndata.AnnData(islets.X, islets.obs[[]], islets.var).write_h5ad(tmp_path / "cells.h5ad")
    islets.obs[["cell_type"]][::-1].to_csv(tmp_path / "labels.csv")
    dataset = cli.ingest(tmp_path / "cells.h5ad", "--labels", tmp_path / "labels.csv", "--set=part_cells=100")
    assert column(dataset, "cell_type") == list(islets.obs["cell_type"])


def test_many_small_files_in_an_archive_are_read_by_processes(cli, islets, tmp_path, no_work_in_the_driver):
    (folder := tmp_path / "plates").mkdir()
    for number in range(80):
        plate = islets[5 * number : 5 * (number + 1)]
        anndata.AnnData(plate.X, plate.obs[[]], plate.var).write_h5ad(folder / f"plate-{number:02}.h5ad")
    islets.obs[["cell_type"]].to_csv(tmp_path / "labels.csv")
    dataset = cli.ingest(shutil.make_archive(folder, "zip", folder), "--labels", tmp_path / "labels.csv")
    assert column(dataset, "cell_type") == list(islets.obs["cell_type"][:400])
