"""A path wherever a dataset goes, and `--to`."""

import shutil
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import yaml

from lakeloc import storage
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from lakeloc.pipelines.inputs import ingest_of
from lakeloc.spec import Train
from tests.support import BARELY_TRAINED_ON_IMAGES, drawn, finished, write_10x_h5, write_mtx

WHAT_WAS_LOADED = """
import sys
from lakeloc.cli.main import app
app(sys.argv[1:], standalone_mode=False)
print("loaded:", *sorted({"torch", "ray", "matplotlib", "sklearn"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, islets):
    monkeypatch.chdir(tmp_path)
    islets[:60].copy().write_h5ad("Atlas 1.h5ad")


def stored(cli):
    return [row.split(",")[1] for row in cli("ls", "--format=csv").out.splitlines() if row.startswith("dataset")]


def test_a_file_becomes_a_copy_of_itself_with_labels_and_a_rerun_does_nothing(cli, islets, exported, tmp_path):
    mine = islets[:60].copy()
    mine.layers["other"], mine.uns["note"], mine.obs_names = mine.X * 2, "kept", ["same id"] * 60
    with pytest.warns(UserWarning, match="not unique"):
        mine.copy().write_h5ad("atlas.h5ad")
    annotate = "annotate", "atlas.h5ad", "--model", exported, "--to", "out/labelled.h5ad"
    out = cli(*annotate).out
    with pytest.warns(UserWarning, match="not unique"):
        back = anndata.read_h5ad("out/labelled.h5ad")
    assert list(back.obs["lakeloc_cell_type"]) == list(mine.obs["cell_type"])
    assert back.uns["note"] == "kept" and (back.layers["other"] != mine.layers["other"]).nnz == 0
    counts = back.obs.query("not lakeloc_is_unknown")["lakeloc_cell_type"].value_counts()
    table = [line.split() for line in out.partition("───\n")[2].splitlines()]
    assert {name: int(n) for name, n, _ in table if name != "unknown"} == counts.to_dict()

    def written():
        return [file for file in storage.files(str(tmp_path)) if "/tables/" not in file.url]

    before = written()
    assert cli(*annotate).out == out and written() == before
    (tmp_path / "out/labelled.h5ad").write_text("spoilt")
    cli(*annotate)
    assert (tmp_path / "out/labelled.h5ad").stat().st_size > 1000
    islets[:30].copy().write_h5ad("atlas.h5ad")
    assert "atlas@v2: 30 cells" in cli(*annotate).out and anndata.read_h5ad("out/labelled.h5ad").n_obs == 30


def test_labelling_a_file_loads_neither_torch_nor_ray(cli, exported):
    command = cli.command("annotate", "Atlas 1.h5ad", "--model", exported, "--to", "out.h5ad", "--device=cpu")[1:]
    assert subprocess.check_output([sys.executable, "-c", WHAT_WAS_LOADED, *command], text=True).endswith("loaded:\n")


def test_a_damaged_file_ends_the_process_with_its_message_and_status(cli, exported, tmp_path):
    (tmp_path / "cut.h5ad").write_bytes((tmp_path / "Atlas 1.h5ad").read_bytes()[:5000])
    assert "truncated" in finished(cli.start("annotate", "cut.h5ad", "--model", exported), status=2).err


def test_a_terminal_without_unicode_still_gets_the_table(cli, exported):
    assert "beta" in finished(cli.start("annotate", "Atlas 1.h5ad", "--model", exported, PYTHONIOENCODING="ascii")).out


def test_paths_get_distinct_names_and_the_other_commands_find_them(cli, islets, exported, tmp_path):
    for folder in ("a", "b", "lake/inbox/night", "P7/outs"):
        (tmp_path / folder).mkdir(parents=True)
    assert "no such file" in cli.refuses("annotate", "typo/x.h5ad", "--model", exported)
    for size, path in enumerate(("a/x.h5ad", "b/x.h5ad", "lake/inbox/night/x.h5ad"), start=10):
        islets[:size].copy().write_h5ad(path)
        cli("annotate", path, "--model", exported)
    cli(
        "annotate", write_10x_h5(islets[:9], tmp_path / "P7/outs", "filtered_feature_bc_matrix.h5"), "--model", exported
    )
    assert "a/x.h5ad" in cli("show", "x").out and len(names := stored(cli)) == 4
    assert names[:3] == ["night-x@v1", "p7@v1", "x@v1"]
    cli("export", "b/x.h5ad", "--model", "pancreas", "--to", "b.csv")
    assert len(pd.read_csv("b.csv")) == 11
    assert "beta" in cli("composition", "a/x.h5ad", "--model", "pancreas").out
    assert len(cli.table("cell_predictions", dataset="lake/inbox/night/x.h5ad")) == 12


def test_a_dataset_wins_over_a_folder_of_its_name(cli, islets, exported, tmp_path):
    write_mtx(islets[:7], tmp_path / "run")
    write_mtx(islets[:8], tmp_path / "Run 2")
    cli.ingest("Atlas 1.h5ad", name="run")
    for typed, found in (("run", ": 60 cells;"), ("./run", ": 7 cells;"), ("Run 2", ": 8 cells;")):
        assert found in cli("annotate", typed, "--model", exported).out
    assert "run@v1" in stored(cli)


def test_a_dataset_that_the_user_named_is_reused_only_if_it_was_read_the_same_way(cli, islets, exported):
    islets[:10].copy().write_h5ad("same.h5ad")
    cli.ingest("same.h5ad", name="same")
    cli.ingest("Atlas 1.h5ad", "--where", "donor=P1", name="atlas-1")
    assert "atlas-1@v1" in cli("show", "Atlas 1.h5ad").out and "No dataset is from" in cli.refuses("show", "a.h5ad")
    assert "stored already, as same@v1" in cli("annotate", "same.h5ad", "--model", exported).err
    assert ": 60 cells;" in cli("annotate", "Atlas 1.h5ad", "--model", exported).out and len(stored(cli)) == 3
    cli("rm", "Atlas 1.h5ad", "--yes")
    assert stored(cli) == ["atlas-1@v1", "same@v1"]


def test_a_name_beside_sources_stays_a_name_and_the_ingests_keys_need_no_prefix(cli, islets, exported, tmp_path):
    write_mtx(islets[:7], tmp_path / "lung")
    cli("annotate", "lung", "--set=ingest.sources=Atlas 1.h5ad", "--set=part_cells=25", "--model", exported)
    assert [part.n_rows for part in Dataset.open(cli.lake, "lung").manifest.parts] == [25, 25, 10]


def test_a_rebuilt_file_is_not_taken_for_the_copy(cli, islets, exported):
    mine = islets[:10].copy()
    mine.uns["note"] = "kept"
    mine.write_h5ad("mine.h5ad")
    for data, has_note in (("mine.h5ad", True), ("mine", False), ("mine.h5ad", True)):
        cli("annotate", data, "--model", exported, "--to", "out.h5ad")
        assert ("note" in anndata.read_h5ad("out.h5ad").uns) == has_note


def test_neither_the_result_nor_the_lake_may_lie_among_the_inputs(cli, islets, exported, tmp_path):
    write_mtx(islets[:7], tmp_path / "run")
    assert "outside that folder" in cli.refuses("annotate", "run", "--model", exported, "--to", "run/labels.csv")
    assert "holds the lake" in cli.refuses("annotate", ".", "--model", exported)


def test_the_protein_atlass_xml_beside_its_table_is_read_as_images(cli, data, tmp_path):
    (tmp_path / "hpa").mkdir()
    for name in ("ENSG00000134057.xml", "subcellular_location_2021.tsv.gz"):
        shutil.copy(data / "hpa-tables" / name, "hpa")
    assert ingest_of(cli.lake, Train(dataset=str(tmp_path / "hpa"), model="m")).family == "images"


def test_several_paths_a_sample_sheet_and_a_job_file(cli, islets, exported, tmp_path):
    islets[60:100].copy().write_h5ad("b.h5ad")
    cli("annotate", "Atlas 1.h5ad", "b.h5ad", "--model", exported, "--to", "both.h5ad")
    assert anndata.read_h5ad("both.h5ad").obs["sample"].value_counts().to_dict() == {"Atlas 1": 60, "b": 40}
    (tmp_path / "study.csv").write_text("path,sample\nb.h5ad,S1\n")
    cli("annotate", "--samples", "study.csv", "--model", exported, "--to", "study.parquet")
    assert len(pd.read_parquet("study.parquet")) == 40
    shutil.copy("b.h5ad", cli.lake.url("c.h5ad"))
    job = {"kind": "annotate", "engine": "local", "dataset": "c.h5ad", "model": str(exported), "to": "out/c.csv"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    cli("submit", "job.yaml")
    assert stored(cli) == ["atlas-1-and-1-more@v1", "c@v1", "study@v1"] and cli.lake.exists("out/c.csv")


def test_training_takes_the_ingests_options_and_writes_the_report(cli, islets, tmp_path):
    adata = islets[:300].copy()
    adata.layers["logged"], adata.obsm["X_umap"] = adata.X.log1p(), np.zeros((300, 2))
    adata.obs.pop("cell_type").rename("mine").to_csv("labels.csv")
    adata.write_h5ad("reference.h5ad")
    options = "--labels", "labels.csv", "--label-column", "mine", "--layer", "logged", "--values", "log1p"
    train = "train", "reference.h5ad", "--model=m", "--preset=tiny", "--to=report.html", *options
    assert "stored as the dataset reference" in cli(*train, "--dry-run").out and cli.lake.children("") == []
    assert "log1p values in logged" in cli(*train).err and cli.metric("accuracy", "test") > 0.9
    assert "INS" in (tmp_path / "report.html").read_text()
    assert cli(*train).err.count("already") == 4


def test_images_go_the_same_way(cli, synthetic, exported, tmp_path):
    (tmp_path / "cores").mkdir()
    for number, location in enumerate(["Nucleus", "Vesicles"] * 2):
        drawn([location], 384, number).save(f"cores/{number}.jpg")
    (tmp_path / "cores/4.jpg").write_bytes(b"")
    model = StoredModel.open(synthetic.lake, "demo-synthetic").folder
    assert "holds images" in cli.refuses("annotate", "cores", "--model", exported)
    out = cli("annotate", "cores", "--model", model, "--skip-bad", "--to", "cores.csv").out
    assert [line.split()[:2] for line in out.splitlines()[-2:]] == [["Nucleus", "2"], ["Vesicles", "2"]]
    rows = (f"{number}.jpg,P{number},{location}\n" for number, location in enumerate(["Nucleus", "Vesicles"] * 2))
    (tmp_path / "cores/manifest.csv").write_text("path,protein,locations\n" + "".join(rows))
    out = cli("train", "cores/manifest.csv", "--model=m", "--test-fraction=0", *BARELY_TRAINED_ON_IMAGES).out
    assert "Dataset cores-manifest@v1: 4 images" in out and len(pd.read_csv("cores.csv")) == 4
    assert "for images, give --to" in cli.refuses("annotate", "cores", "--model", model, "--to", "a.h5ad")
    assert "is for images" in cli.refuses("annotate", "Atlas 1.h5ad", "--model", model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--to", "labels.xlsx"], ".h5ad, .rds, .csv, .parquet, .delta, .html"),
        (["--to", "Atlas 1.h5ad"], "never changes"),
        (["--to", "link.h5ad"], "never changes"),
        (["--skip-bad"], "take no skip_bad"),
        (["--model", "absent"], "no model absent"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_ingested(cli, exported, tmp_path, options, cause):
    (tmp_path / "link.h5ad").symlink_to("Atlas 1.h5ad")
    assert cause in cli.refuses("annotate", "Atlas 1.h5ad", "--model", exported, *options)
    assert cli.lake.files("datasets") == []
