"""What makes large and many files fast must not change what is stored or said."""

import json
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import anndata
import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse

from lakeloc.cells.formats import anndata_file
from lakeloc.cells.ingest import choosing, ingestion, tasks
from lakeloc.cells.store import dense
from lakeloc.cells.store.links import checksum_of_span
from lakeloc.cells.store.parts import read_cells
from tests.support import WRITERS, small_cells, stored_cells


@pytest.mark.parametrize(
    ("largest", "stored_as"), [(255, "uint8"), (256, "uint16"), (70_000, "uint32"), (0.5, "float32")]
)
def test_counts_take_the_smallest_type_that_holds_them(cli, tmp_path, largest, stored_as):
    adata = small_cells(400)
    adata.X.data[-1] = largest
    adata.write_h5ad(tmp_path / "a.h5ad")
    [part] = (dataset := cli.ingest(tmp_path / "a.h5ad", "--values=counts")).manifest.parts
    layouts = {name: json.loads(cli.lake.read(f"{part.path}/X/{name}/zarr.json")) for name in ("data", "indices")}
    assert [each["data_type"] for each in layouts.values()] == [stored_as, "uint16"]
    for matrix in (
        read_cells(cli.lake, part, np.arange(400)).matrix,
        stored_cells(dataset).X,
        anndata.read_zarr(cli.lake.url(part.path)).X,
    ):
        assert np.array_equal(matrix.toarray(), adata.X.toarray())


@pytest.mark.parametrize("kind", ["h5ad csr", "h5ad csc", "zarr", "10x h5"])
def test_a_file_that_tasks_share_gives_the_dataset_that_one_task_does(cli, tmp_path, kind):
    source = WRITERS[kind](small_cells(95), tmp_path)
    alone = cli.ingest(source, "--set=part_cells=10", name="alone")
    with (
        patch.object(ingestion, "BYTES_WORTH_SPLITTING", 0),
        patch.object(tasks, "store_spans", wraps=tasks.store_spans) as task,
        patch.object(choosing, "sample_cells", wraps=choosing.sample_cells) as sampling,
        patch.object(anndata_file, "_csc_entries", wraps=anndata_file._csc_entries) as sorting,
    ):
        shared = cli.ingest(source, "--set=part_cells=10", name="shared")
    assert task.call_count == (0 if kind == "h5ad csc" else 4) and shared.manifest.files == alone.manifest.files
    assert stored_cells(shared).to_df().equals(stored_cells(alone).to_df())
    assert sampling.call_count == 1 and sorting.call_count == (kind == "h5ad csc")


@pytest.mark.parametrize("genes_in_rows", [False, True])
@pytest.mark.parametrize("chunks", [(7, 5), (1, 12), (95, 1), (40, 12)])
@pytest.mark.parametrize("layout", ["gzip", "gzip and shuffle", "zarr"])
def test_a_dense_matrix_gives_the_same_rows_in_any_chunks(tmp_path, monkeypatch, layout, chunks, genes_in_rows):
    for name, value in {"CHUNK_WORTH_UNPACKING": 1, "VALUES_AT_ONCE": 200, "MOST_CELLS_IN_A_CHUNK": 30}.items():
        monkeypatch.setattr(dense, name, value)
    expected = small_cells(95).X
    values, chunks = (expected.toarray().T, chunks[::-1]) if genes_in_rows else (expected.toarray(), chunks)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if layout == "zarr":
            array = zarr.create_array({}, data=values, chunks=chunks)
        else:
            array = file.create_dataset("X", data=values, chunks=chunks, compression="gzip", shuffle=layout != "gzip")
        for scratch in (None, tmp_path):  # a link reads without one, and compares checksums
            matrix = dense.Dense(array, genes_in_rows=genes_in_rows, scratch=scratch)
            for start, stop in ((0, 95), (13, 50)):
                assert checksum_of_span(matrix.rows(start, stop)) == checksum_of_span(expected[start:stop])
        assert (matrix.take(np.array([3, 5, 60, 94])) != expected[[3, 5, 60, 94]]).nnz == 0


@pytest.mark.parametrize("chunks", [(70, 5), (1400, 2)])
def test_an_ingest_unpacks_each_chunk_once_beside_its_sample(cli, tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(dense, "CHUNK_WORTH_UNPACKING", 1)
    monkeypatch.setattr(dense, "MOST_CELLS_IN_A_CHUNK", 100)
    monkeypatch.setattr(ingestion, "BYTES_WORTH_SPLITTING", 0)
    (adata := small_cells(1400)).write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "a") as file:
        del file["X"]
        array = file.create_dataset("X", adata.shape, np.float32, chunks=chunks, compression="gzip")
        array[:, :10] = adata.X[:, :10].toarray()  # the chunks of the last genes are never written
    with patch.object(dense, "read_gzipped_chunk", wraps=dense.read_gzipped_chunk) as reading:
        stored = stored_cells(cli.ingest(path, "--set=part_cells=200")).X.toarray()
    assert np.array_equal(stored[:, :10], adata.X[:, :10].toarray()) and not stored[:, 10:].any()
    assert set(Counter(call.args[1] for call in reading.call_args_list).values()) == {2}


def test_small_files_share_the_tasks_of_an_annotation(cli, islets, exported, tmp_path):
    (folder := tmp_path / "files").mkdir()
    for number in range(6):
        islets[20 * number : 20 * number + 20, : 2000 if number == 3 else None].copy().write_h5ad(
            folder / f"{number}.h5ad"
        )
    assert "Annotating (parts): 3/3" in cli("annotate", folder, "--model", exported).err
    cells = cli.table("cell_predictions")
    assert (
        cells["cell_id"].tolist() == list(islets.obs_names[:120]) and (cells["cell_type"] == cells["true_type"]).all()
    )
    assert [Path(source).stem for source in cells["source"][::20]] == list("012345")


@pytest.mark.parametrize("kind", ["10x h5", "mtx"])
def test_a_raw_matrix_has_few_parts_and_its_cells_keep_their_labels(cli, islets, exported, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("lakeloc.cells.ingest.one_file.ENTRIES_PER_PART", 3 * islets[:60].X.nnz // 4)
    rows = np.r_[100:130, 25_500:25_530]
    placing = sparse.csr_matrix((np.ones(60, np.float32), (rows, np.arange(60))), (40_000, 60))
    raw = WRITERS[kind](anndata.AnnData(placing @ islets[:60].X, var=islets.var), tmp_path)
    # All 60 cells have too many values for one part.
    assert [part.n_rows for part in cli.ingest(raw, name="raw").manifest.parts] == [24_576, 15_424]

    islets[:60].copy().write_h5ad(tmp_path / "filtered.h5ad")
    for dataset in ("raw", tmp_path / "filtered.h5ad"):
        cli("annotate", dataset, "--model", exported)
    found, expected = (cli.table("cell_predictions", dataset=name) for name in ("raw", "filtered"))
    assert list(found["cell_id"]) == list(map(str, range(40_000)))
    assert list(found["final_type"][rows]) == list(expected["final_type"])
    others = found.drop(rows)
    assert others["best_guess"].isna().all() and others["is_unknown"].all() and (others["quality"] == "empty").all()
