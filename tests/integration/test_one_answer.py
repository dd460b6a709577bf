"""Every reader gives a study's one answer, and no command but an explicit one loses a correction or a drop."""

import os
import random
import re
import time
from collections import Counter
from pathlib import Path

import anndata
import duckdb
import numpy as np
import pandas as pd
import pytest
import rdata
from scipy import sparse

import lakeloc
from tests.simulated import simulated_islets
from tests.support import Cli

BARCODES = [f"AAAC{number}-1" for number in range(8)]
EMPTY_BARCODE, FOREIGN_BARCODE = BARCODES[-2:]


def sample_cells(name, seed):
    """Six cells, an empty droplet and a cell of no known type. Every sample has the same barcodes."""
    adata = simulated_islets(len(BARCODES), seed)
    counts = adata.X.toarray()
    counts[-2] = 0
    counts[-1] = np.random.default_rng(seed).permutation(counts[-1])
    obs = pd.DataFrame({"sample": name, "leiden": np.resize(["0", "1"], len(BARCODES))}, BARCODES)
    return anndata.AnnData(sparse.csr_matrix(counts), obs, adata.var)


def two_samples():
    return anndata.concat([sample_cells("a", 1), sample_cells("b", 2)])


def touch(path):
    os.utime(path, ns=(time.time_ns(), time.time_ns() - 10**9))


def counted(samples, types):
    return Counter(pair for pair in zip(samples, types, strict=True) if isinstance(pair[1], str))


class Study:
    """A file in the inbox, what has been done to its study, and a plain account of what that should hold."""

    def __init__(self, folder, model, *, link=False):
        self.cli = Cli(folder / "lake")
        self.folder = folder
        self.model = model
        self.link = link
        self.path = folder / "lake/inbox/study.h5ad"
        self.path.parent.mkdir(parents=True)
        two_samples().write_h5ad(self.path)
        sample_cells("c", 3).write_h5ad(folder / "c.h5ad")
        self.cells = [(sample, barcode) for sample in "ab" for barcode in BARCODES]
        self.corrections = {}
        self.named = set()
        self.checked_run = None

    def annotate(self, _=None):
        self.cli("annotate", self.path, "--model", self.model, *(["--link"] if self.link else []))

    def touch(self, _=None):
        touch(self.path)
        self.annotate()

    def restore(self, _=None):
        self.path.write_bytes(self.path.read_bytes())
        self.annotate()

    def night(self, _=None):
        route = {"match": "**", "model": str(self.model), "ingest": {"link": self.link}}
        job = {"kind": "annotate-new", "settle_seconds": 0, "reannotate": True, "force": True, "routes": [route]}
        lakeloc.run(job, lake=self.cli.root)

    def clean(self, _=None):
        lakeloc.clean(lake=self.cli.root, keep_versions=1, keep_days=0)

    def append(self, _=None):
        if not any(sample == "c" for sample, _ in self.cells):
            self.cli.ingest(self.folder / "c.h5ad", "--append", name="study")
            self.cells += [("c", barcode) for barcode in BARCODES]

    def drop(self, cell):
        doomed = [other for other in self.cells if cluster_of(other) == cluster_of(cell)]
        if len({cluster_of(other) for other in self.cells if other[0] != "c"}) > 2 and cell[0] != "c":
            self.cli.ingest(f"--drop=sample={cell[0]}", f"--drop=leiden={cluster_of(cell)[1]}", name="study")
            self.cells = [other for other in self.cells if other not in doomed]

    def correct_cell(self, cell):
        label = f"named {len(self.corrections)}"
        self.relabel({"sample": cell[0], "cell": cell[1], "new_label": label})
        self.corrections[cell] = label
        self.named.add(cell)

    def correct_cluster(self, cell):
        label = f"cluster {len(self.corrections)}"
        self.relabel({"sample": cell[0], "leiden": cluster_of(cell)[1], "new_label": label})
        self.corrections |= {other: label for other in self.cells if cluster_of(other) == cluster_of(cell)}

    def relabel(self, row):
        lakeloc.relabel(self.path, pd.DataFrame([row]), lake=self.cli.root)

    def check(self):
        """Checks the table against the account, and every other reader against the table."""
        files = f"{self.cli.root}/tables/cell_predictions/*/*/*.parquet"
        rows = duckdb.sql(f"FROM '{files}'").df()
        assert list(zip(rows["sample"], rows["cell_id"], strict=True)) == self.cells
        for cell, row in zip(self.cells, rows.replace({np.nan: None}).itertuples(), strict=True):
            assert (row.cell_type is None) == (cell[1] == EMPTY_BARCODE)
            assert (row.cell_type == "unknown") == (cell[1] == FOREIGN_BARCODE)
            is_corrected = cell in self.corrections and (cell[1] != EMPTY_BARCODE or cell in self.named)
            assert row.final_type == (self.corrections[cell] if is_corrected else row.cell_type)
            assert row.is_corrected == is_corrected

        sql = f"SELECT sample, final_type, count(*) FROM '{files}' WHERE final_type IS NOT NULL GROUP BY ALL"
        expected = Counter({(sample, name): n for sample, name, n in duckdb.sql(sql).fetchall()})
        arguments = {"model": "pancreas", "lake": self.cli.root}
        shares = lakeloc.composition(self.path, by="sample", **arguments)
        assert +Counter(shares.set_index(["sample", "cell_type"])["n"].to_dict()) == expected
        if rows["run"][0] != self.checked_run:  # the files are written from the run alone
            self.check_files(expected, arguments)
            self.checked_run = rows["run"][0]

    def check_files(self, expected, arguments):
        def exported(suffix):
            return lakeloc.export(self.path, to=self.folder / f"out.{suffix}", **arguments)

        frames = [pd.read_csv(exported("csv")), pd.read_parquet(exported("parquet"))]
        for with_metadata in (anndata.read_h5ad(exported("h5ad")).obs, rdata.read_rds(exported("rds"))):
            frames.append(with_metadata.filter(like="lakeloc_"))
        for frame in frames:
            frame = frame.rename(columns=lambda name: name.removeprefix("lakeloc_"))
            assert counted(frame["sample"], frame["final_type"]) == expected

        page = Path(lakeloc.report(self.path, to=self.folder / "out.html", **arguments)).read_text()
        table = page.partition('id="composition"')[2].partition("</table>")[0]
        in_report = {name: int(n) for name, n in re.findall(r'●</span> ([^<]+)</td>.*?class="n">(\d+)<', table)}
        assert +Counter(in_report) == Counter(name for _, name in expected.elements())


def cluster_of(cell):
    return cell[0], str(BARCODES.index(cell[1]) % 2)


@pytest.mark.parametrize(("seed", "link"), [(0, False), (1, True)])
def test_all_readers_agree_after_each_step_and_no_edit_is_lost(exported, tmp_path, seed, link):
    rng = random.Random(seed)
    study = Study(tmp_path, exported, link=link)
    study.annotate()
    study.check()
    edits = ["correct_cell", "correct_cluster", "drop", "append"]
    others = ["annotate", "touch", "restore", "night", "clean"]
    for verb in [*rng.sample(edits, 2), *rng.sample(edits + others, 9), "clean", "touch"]:
        getattr(study, verb)(rng.choice(study.cells))
        study.check()
    assert lakeloc.verify(lake=study.cli.root) == []


@pytest.fixture
def edited(exported, tmp_path):
    study = Study(tmp_path, exported)
    study.annotate()
    study.correct_cluster(("a", EMPTY_BARCODE))
    study.correct_cell(("b", EMPTY_BARCODE))
    study.drop(("b", FOREIGN_BARCODE))
    return study


def test_only_a_cell_that_is_corrected_by_name_overrides_its_quality(edited):
    empty = edited.cli.table("cell_predictions").query("quality == 'empty'")
    assert empty["final_type"].fillna("").tolist() == ["", "named 4"]


def test_fresh_starts_a_study_anew(edited):
    edited.cli.ingest(edited.path, "--fresh", name="study")
    edited.touch()
    rows = edited.cli.table("cell_predictions")
    assert len(rows) == 16 and not rows["is_corrected"].any()


def test_edits_wait_for_cells_that_a_version_lacks(edited):
    two_samples()[8:].copy().write_h5ad(edited.path)
    edited.annotate()
    edited.clean()
    two_samples().write_h5ad(edited.path)
    edited.annotate()
    edited.check()


def test_verify_notices_that_the_edits_are_gone(edited):
    for path in Path(edited.cli.root).glob("datasets/study/data/*/edits.parquet"):
        path.unlink()
    assert "edits.parquet" in edited.cli("verify", status=1).out


def test_an_older_version_does_not_displace_the_current_result(edited):
    said = edited.cli("annotate", "study@v1", "--model", edited.model, "--to", edited.folder / "old.csv")
    assert "The current result stays" in said.err
    assert len(pd.read_csv(edited.folder / "old.csv")) == 16
    edited.check()


def test_a_reader_brings_a_result_up_to_date_that_a_killed_job_left_behind(edited, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr("lakeloc.pipelines.jobs.refresh_results", lambda *_: [])
        edited.append()
    assert "Bringing the result of pancreas up to date" in edited.cli("methods", "study", "--model=pancreas").err
    edited.check()


def test_a_path_means_the_corrected_study_that_a_user_has_named(cli, exported, tmp_path):
    two_samples().write_h5ad(path := tmp_path / "my.h5ad")
    cli.ingest(path, name="study")
    lakeloc.relabel("study", pd.DataFrame({"leiden": ["1"], "new_label": ["odd"]}), lake=cli.root)
    touch(path)
    cells = lakeloc.annotate(path, model=exported, lake=cli.root)
    assert cells.attrs["dataset"] == "study" and cells["is_corrected"].sum() == 8


def test_a_notebook_keeps_its_corrections_and_its_tissue_when_it_gains_columns(cli):
    adata = simulated_islets(40, 0)
    adata.obs = adata.obs[[]]
    arguments = {"model": "human-atlas", "lake": cli.root}
    lakeloc.annotate(adata, tissue="pancreas", **arguments)
    lakeloc.relabel(adata, pd.DataFrame({"new_label": "odd"}, adata.obs_names[:3]), lake=cli.root)

    adata.obs["sample"] = np.resize(["s1", "s2"], 40)
    shares = lakeloc.composition(adata, by="sample", **arguments)
    assert shares.query("cell_type == 'odd'")["n"].tolist() == [2, 1]
    assert "The tissue was given as pancreas" in " ".join(lakeloc.methods(adata, **arguments).split())
    assert len(adata.obs.join(lakeloc.annotate(adata, **arguments))) == 40


def test_a_broad_correction_leaves_another_models_finer_calls(cli, data, tmp_path):
    adata = anndata.read_h5ad(data / "cells/pbmc_zheng_sorted.h5ad")[::5].copy()
    adata.obs = pd.DataFrame({"leiden": adata.obs["cell_type"].str.contains("T cell").astype(int)})
    arguments = {"lake": cli.root, "quality": False}
    lakeloc.annotate(adata, model="human-blood", **arguments)
    lakeloc.relabel(adata, pd.DataFrame({"leiden": [1], "new_label": ["T cell"]}), lake=cli.root)
    is_t_cell = adata.obs["leiden"] == 1

    reviewed = lakeloc.annotate(adata, model="human-blood", **arguments)[is_t_cell]
    assert set(reviewed["final_type"]) == {"T cell"}
    fine = lakeloc.annotate(adata, model="human-blood-fine", **arguments)[is_t_cell]
    assert fine["final_type"].nunique() > 3
    assert fine["final_type"].str.contains("T").all() and set(fine["broad_type"]) == {"immune"}


def test_a_cluster_that_is_mostly_unknown_is_voted_unknown(exported):
    adata = simulated_islets(40, 0)
    counts = adata.X.toarray()
    counts[:30] = counts[:30, np.random.default_rng(0).permutation(adata.n_vars)]
    adata = anndata.AnnData(counts, adata.obs[[]].assign(leiden="0"), adata.var)
    assert set(lakeloc.load_model(exported).predict(adata, vote_by="leiden")["voted_type"]) == {"unknown"}


def test_annotate_prints_the_shares_of_composition_and_their_denominator(edited):
    said = edited.cli("annotate", "study", "--model", edited.model).out
    assert "Percentages are of the 11 good cells. Of the 12 barcodes, these are left out: 1 empty." in said
    for row in lakeloc.composition("study", model="pancreas", lake=edited.cli.root).query("n > 0").itertuples():
        assert re.search(rf"^{row.cell_type} +{row.n} +{100 * row.fraction:.1f}$", said, re.MULTILINE)
    assert edited.cli("methods", "study", "--model=pancreas").out.startswith("11 good cells were labelled")
