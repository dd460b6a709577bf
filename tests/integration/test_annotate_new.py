"""The scheduled job."""

import os
import shutil

import pytest
import yaml

from tests.simulated import as_mouse
from tests.support import BARELY_TRAINED_ON_IMAGES, write_mtx


@pytest.fixture
def nightly(cli, exported, tmp_path):
    """Runs the job, with a route for human/ and any others."""

    def run(*arguments, routes=(), status=0):
        job = {
            "kind": "annotate-new",
            "settle_seconds": 0,
            "routes": [*routes, {"match": "human/**", "model": str(exported)}],
        }
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        return cli("submit", tmp_path / "job.yaml", "--engine=local", *arguments, status=status)

    return run


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "lake/inbox/human").mkdir(parents=True)
    return tmp_path / "lake/inbox"


def counts(cli, table="cell_predictions"):
    return {
        row["name"]: row["n"]
        for row in cli.sql(f"SELECT dataset || '@v' || dataset_version AS name, count(*) AS n FROM {table} GROUP BY 1")
    }


def test_new_and_changed_items_are_annotated_once_and_removed_ones_stay_away(cli, nightly, inbox, islets):
    islets[:20].copy().write_h5ad(inbox / "human/Atlas 1.h5ad")
    write_mtx(islets[:30], inbox / "human/run/outs")
    assert "left for the next run" in nightly("--set", "settle_seconds=600").err and counts(cli) == {}
    nightly()
    assert counts(cli) == {"human-atlas-1@v1": 20, "human-run-outs@v1": 30}
    before = cli.lake.files("")
    assert "Nothing new" in nightly().out and cli.lake.files("") == before
    islets[:25].copy().write_h5ad(inbox / "human/Atlas 1.h5ad")
    islets[:10].copy().write_h5ad(inbox / "human/atlas-1.h5ad")
    cli("rm", "human-run-outs", "--yes")
    nightly("--set", "reannotate=true")
    assert sorted(counts(cli).values()) == [10, 25] and counts(cli)["human-atlas-1@v2"] == 25


def test_a_bad_item_fails_once_and_holds_up_no_other(cli, nightly, inbox, islets, exported):
    (inbox / "human/a-broken.h5ad").write_bytes(b"not HDF5")
    as_mouse(islets[:40]).write_h5ad(inbox / "human/mouse.h5ad")
    for path in ("human/good.h5ad", "stray.h5ad"):
        islets[:20].copy().write_h5ad(inbox / path)
    assert "2 item(s) failed" in nightly(status=1).err and counts(cli) == {"human-good@v1": 20}
    errors = cli.table("runs").query("kind == 'annotate-new' and status == 'failed'").sort_values("source")["error"]
    assert all(cause in error for cause, error in zip(("not an HDF5", "is mouse", "no route"), errors, strict=True))
    assert "Nothing new" in nightly().out
    nightly(routes=[{"match": "**/mouse.h5ad", "model": str(exported), "allow_other_species": True}])
    assert counts(cli)["human-mouse@v1"] == 40


def test_a_manifest_with_its_images_is_one_item_and_reannotating_is_opt_in(cli, nightly, inbox, synthetic, few_cores):
    shutil.copytree(f"{synthetic.root}/models", f"{cli.root}/models")
    for number in range(2):
        shutil.copy(f"{synthetic.root}/raw/demo/synthetic/synthetic-02-{number}.jpg", inbox / f"{number}.jpg")
    (inbox / "cores.csv").write_text("path,protein\n0.jpg,X\n1.jpg,X\n")
    routes = [{"match": "*.csv", "model": "demo-synthetic"}]
    nightly(routes=routes)
    assert counts(cli, "image_predictions") == {"cores@v1": 2}
    cli("train", few_cores, "--model", "demo-synthetic", "--from", "demo-synthetic", *BARELY_TRAINED_ON_IMAGES)
    for arguments, version in (((), 1), (("--set", "reannotate=true"), 2)):
        nightly(*arguments, routes=routes)
        assert set(cli.table("image_predictions", dataset="cores")["model_version"]) == {version}


def test_a_sample_sheet_makes_one_study_of_its_files_once_all_have_come(cli, nightly, inbox, islets):
    (inbox / "human/trial.csv").write_text("path,sample,condition\na.h5ad,s1,healthy\nb,s2,ill\n")
    islets[:20].copy().write_h5ad(inbox / "human/a.h5ad")
    islets[50:60].copy().write_h5ad(inbox / "human/other.h5ad")
    assert "human/b" in nightly(status=1).err and counts(cli) == {"human-other@v1": 10}
    write_mtx(islets[20:50], inbox / "human/b")
    nightly()
    assert counts(cli) == {"human-other@v1": 10, "human-trial@v1": 50}
    cells = cli.table("cell_predictions", dataset="human-trial")
    assert set(zip(cells["sample"], cells["obs"].str.get("condition"), strict=True)) == {
        ("s1", "healthy"),
        ("s2", "ill"),
    }
    assert "Nothing new" in nightly().out


def test_a_renamed_item_is_stored_again_only_if_another_takes_its_former_name(cli, nightly, inbox, islets):
    islets[:20].copy().write_h5ad(inbox / "human/latest.h5ad")
    nightly()
    (inbox / "human/latest.h5ad").rename(inbox / "human/monday.h5ad")
    assert "former name" in nightly().err and "Nothing new" in nightly().out
    assert counts(cli) == {"human-latest@v1": 20}
    islets[20:50].copy().write_h5ad(inbox / "human/latest.h5ad")
    nightly()
    assert counts(cli) == {"human-latest@v2": 30, "human-monday@v1": 20}


def test_a_name_in_another_script_is_kept_and_one_that_is_not_utf_8_fails_once(cli, nightly, inbox, islets):
    islets[:20].copy().write_h5ad(inbox / "human/пациент 1.h5ad")
    shutil.copy(inbox / "human/пациент 1.h5ad", inbox / os.fsdecode(b"human/caf\xe9.h5ad"))
    assert r"caf\xe9.h5ad is not UTF-8" in nightly(status=1).err
    assert "Nothing new" in nightly().out and counts(cli) == {"human-patsient-1@v1": 20}
