"""Datasets whose values stay in the user's files."""

import os
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

from lakeloc import storage
from tests.support import WRITERS, Cli, stored_cells

CALLS = ["cell_id", "cell_type", "confidence", "quality", "is_unknown"]
LINKABLE = ["h5ad csr", "h5ad dense", "zarr", "10x h5"]


@pytest.fixture
def source(islets, tmp_path):
    islets[:300].copy().write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


@pytest.mark.parametrize("kind", LINKABLE)
def test_linked_cells_are_the_stored_ones_and_no_matrix_is_copied(lake, islets, exported, tmp_path, kind):
    cli = Cli(lake.root)
    written = WRITERS[kind](islets[:90], tmp_path)
    storage.filesystem(lake.root).mkdirs(lake.url("raw"), exist_ok=True)
    storage.filesystem(lake.root).put(str(written), url := lake.url(f"raw/{written.name}"), recursive=True)
    stored = cli.ingest(url, "--set=part_cells=50", name="stored")
    linked = cli.ingest(url, "--set=part_cells=50", "--link", name="linked")
    assert not [path for path in lake.files("datasets/linked") if "/X/" in path]
    assert (stored_cells(linked).X != stored_cells(stored).X).nnz == 0

    for name in ("stored", "linked"):
        cli("annotate", name, "--model", exported)
    assert cli.table("cell_predictions", dataset="linked")[CALLS].equals(
        cli.table("cell_predictions", dataset="stored")[CALLS]
    )


def test_chosen_cells_and_unmeasured_genes_are_linked_as_they_would_be_stored(cli, islets, tmp_path):
    adata = islets[:200].copy()
    adata.X = adata.X.toarray()
    adata.X[120:, ::3] = np.nan
    adata.write_h5ad(tmp_path / "joined.h5ad")
    options = tmp_path / "joined.h5ad", "--where=cell_type!=alpha", "--set=part_cells=70"
    stored = stored_cells(cli.ingest(*options, name="stored"), each=True)
    linked = stored_cells(cli.ingest(*options, "--link", name="linked"), each=True)
    assert len({part.n_vars for part in linked}) == 2
    for ours, theirs in zip(linked, stored, strict=True):
        assert (ours.X != theirs.X).nnz == 0 and ours.obs.equals(theirs.obs) and ours.var.equals(theirs.var)


def test_the_later_steps_work_on_linked_cells_and_leave_the_file_alone(cli, source, islets, tmp_path):
    content = source.read_bytes()
    cli("train", source, "--link", "--model=m", "--preset=tiny", "--set=settings.steps=30")
    islets[300:400].copy().write_h5ad(tmp_path / "more.h5ad")
    cli.ingest(tmp_path / "more.h5ad", "--append")
    assert "already" in cli.refuses(
        "ingest", "cells", shutil.copy(source, tmp_path / "copy.h5ad"), "--name=cells", "--append"
    )
    assert cli.ingest("--drop=cell_type=beta").manifest.parts[0].link
    cli("annotate", "cells", "--model=m")
    cli("export", "cells", "--model=m", "--to", tmp_path / "out.h5ad")
    expected = islets[:400][islets.obs["cell_type"][:400] != "beta"]
    assert (anndata.read_h5ad(tmp_path / "out.h5ad").X != expected.X).nnz == 0
    cli("pseudobulk", "cells", "--model=m", "--by=sample", "--to", tmp_path / "sums.h5ad")
    assert "linked to" in cli("show", "cells").out and "No damage" in cli("verify").out
    cli("rm", "cells", "--yes")
    assert source.read_bytes() == content


def change_one_value_unnoticed(path):
    before = os.stat(path)
    with h5py.File(path, "r+") as file:
        file["X/data"][1000] += 1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_a_gene(path):
    with h5py.File(path, "r+") as file:
        file["var/_index"][0] = "OTHER"


def swap_two_names_of_cells(path):
    with h5py.File(path, "r+") as file:
        file["obs/_index"][:2] = file["obs/_index"][:2][::-1]


@pytest.mark.parametrize("kind", ["h5ad csr", "zarr", "10x h5"])
def test_a_file_that_was_only_touched_stays_linked(cli, islets, exported, tmp_path, kind):
    path = WRITERS[kind](islets[:40], tmp_path)
    cli.ingest(path, "--link")
    for file in storage.files(str(path)):
        os.utime(file.url, (1, 1))
    cli("annotate", "cells", "--model", exported)
    assert len(cli.table("cell_predictions")) == 40 and "No damage" in cli("verify").out


def test_ingesting_again_mends_a_link_though_the_change_has_kept_the_size_and_the_time(cli, source):
    cli.ingest(source, "--link")
    change_one_value_unnoticed(source)
    assert (stored_cells(cli.ingest(source, "--link")).X != anndata.read_h5ad(source).X).nnz == 0


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (change_one_value_unnoticed, "changed"),
        (rename_a_gene, "changed"),
        (swap_two_names_of_cells, "changed"),
        (os.remove, "gone"),
    ],
)
def test_a_file_that_has_changed_or_gone_is_named_and_gives_no_labels(cli, source, exported, change, state):
    cli.ingest(source, "--link")
    change(source)
    assert f"{source} has {state}" in cli.refuses("annotate", "cells", "--model", exported)
    assert cli.table("cell_predictions").empty
    verified = cli("verify", status=1)
    assert f"{source} has {state}" in verified.out + verified.err


def test_a_file_inside_the_lake_stays_linked_when_the_lake_is_copied(cli, source, exported):
    Path(cli.root, "raw").mkdir(parents=True)
    cli.ingest(shutil.move(source, f"{cli.root}/raw/cells.h5ad"), "--link")
    copy = Cli(shutil.copytree(cli.root, f"{cli.root}-copy", copy_function=shutil.copyfile))
    shutil.rmtree(cli.root)
    copy("annotate", "cells", "--model", exported)
    assert len(copy.table("cell_predictions")) == 300


@pytest.mark.parametrize("kind", ["h5ad csc", "mtx", "pandas csv"])
def test_a_file_that_cannot_be_read_by_ranges_of_cells_is_not_linked(cli, islets, tmp_path, kind):
    path = WRITERS[kind](islets[:20], tmp_path)
    assert "Leave out --link" in cli.refuses("ingest", "cells", path, "--link", "--name=cells")


def test_gzipped_chunks_give_the_values_that_hdf5_gives(cli, islets, tmp_path, monkeypatch):
    monkeypatch.setattr("lakeloc.cells.store.in_place.VALUES_WORTH_UNPACKING", 1)
    islets.write_h5ad(tmp_path / "packed.h5ad", compression="gzip")
    linked = cli.ingest(tmp_path / "packed.h5ad", "--link", "--set=part_cells=500")
    assert (sparse.csr_matrix(islets.X) != stored_cells(linked).X).nnz == 0
