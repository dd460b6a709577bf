"""lakeloc's own ways to write Zarr, to take columns and to parse counts, each against the library's."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from lakeloc.cells.formats import sparse_text
from lakeloc.cells.store import columns, parts, shards
from lakeloc.lake.root import Lake


def test_anndata_reads_a_part_with_every_kind_of_column(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "VALUES_PER_CHUNK", 4)
    obs = pd.DataFrame(
        {
            "text": pd.Categorical(["β", None, ""], ordered=True),
            "clusters": pd.Categorical([3, 1, 3]),
            "flag": [True, False, True],
            "depth": np.array([1.5, np.nan, 2], np.float32),
            "age": pd.array([7, None, 9], "Int64"),
        },
        ["a", "b", "ç"],
    )
    var = pd.DataFrame({"symbol": ["INS", "GCG", "SST"]}, ["i", "g", "s"])
    matrix = sparse.csr_matrix(np.array([[1, 0, 300], [0, 0, 0], [2, 5, 7]], np.float32))
    umap = np.asfortranarray(np.arange(6.0).reshape(3, 2))
    parts.write_part(Lake(str(tmp_path)), "part.zarr", parts.Cells(matrix, None), var, obs, {"X_umap": umap}, "counts")

    stored = anndata.read_zarr(tmp_path / "part.zarr")
    pd.testing.assert_frame_equal(stored.obs, obs)
    pd.testing.assert_frame_equal(stored.var, var)
    assert (matrix != stored.X).nnz == 0 and np.array_equal(stored.obsm["X_umap"], umap)
    assert stored.uns["lakeloc"] == {"format_version": 2, "values": "counts", "log_base": 0}


@given(seed=st.integers(0, 1000), density=st.sampled_from([0, 0.05, 0.5]), batch=st.integers(1, 40))
def test_moved_columns_are_scipys(seed, density, batch):
    rng = np.random.default_rng(seed)
    matrix = sparse.random(12, 15, density, "csr", np.float32, rng)
    positions = rng.integers(-1, 9, 15)  # some genes have no column, and some share one
    usual_batch, columns.VALUES_AT_ONCE = columns.VALUES_AT_ONCE, batch
    try:
        moved = parts.Cells(matrix, None).onto(positions, 9)
    finally:
        columns.VALUES_AT_ONCE = usual_batch
    assert np.allclose(moved.toarray(), matrix @ (positions[:, None] == np.arange(9)))
    assert moved.nnz == np.count_nonzero(moved.toarray())


@given(seed=st.integers(0, 1000), delimiter=st.sampled_from(", \t"))
def test_sparse_counts_are_parsed_as_they_were_written(seed, delimiter):
    rng = np.random.default_rng(seed)
    counts = rng.choice([1, 7, 10, 205, 100_000], (6, 50)) * (rng.random((6, 50)) < 0.05)
    lines = [delimiter.join(map(str, row)) for row in counts]
    found_columns, rows, values = sparse_text.parse_sparse_counts(lines, delimiter, 50)
    assert np.array_equal(sparse.coo_matrix((values, (rows, found_columns)), counts.shape).toarray(), counts)

    shifted = [f"{lines[0]}{delimiter}0", lines[1].partition(delimiter)[2]]
    for others in (shifted, [f"{lines[0]}.5"], [f"-{lines[0]}"], [lines[0] + "1" * 12], [""]):
        assert sparse_text.parse_sparse_counts(others, delimiter, 50) is None


@given(st.lists(st.integers(0, 9), unique=True), st.lists(st.integers(0, 9)))
def test_rows_are_found_by_number_as_arrow_finds_them(numbers, wanted):
    table = pa.table({"row": pa.array(numbers, pa.int64()), "place": np.arange(len(numbers))})
    expected = table.take(pc.index_in(pa.array(wanted, pa.int64()), table["row"]))
    assert parts.rows_of(table, np.array(wanted, int)).equals(expected)
