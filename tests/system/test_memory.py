"""Memory does not grow with the size of a file."""

import tracemalloc

import anndata


def test_ten_times_the_cells_take_about_the_same_memory(cli, islets, tmp_path):
    peaks = []
    for repeats in (1, 1, 10):  # the first pays for the imports
        path = tmp_path / f"{len(peaks)}.h5ad"
        anndata.concat([islets[:1000]] * repeats, index_unique="-").write_h5ad(path)
        tracemalloc.start()
        cli.ingest(path, "--set", "part_cells=1000", "--set", "workers=1")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
