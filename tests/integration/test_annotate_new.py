"""The scheduled job."""

import os
import shutil
from pathlib import Path

import anndata
import pandas as pd
import pytest
import yaml

from lakeloc.pipelines.naming import name_for
from tests.simulated import as_mouse
from tests.support import BARELY_TRAINED_ON_IMAGES, released_lake, write_10x_h5, write_mtx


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
    assert counts(cli) == {"atlas-1@v1": 20, "run@v1": 30}
    before = cli.lake.files("")
    assert "Nothing new" in nightly().out and cli.lake.files("") == before
    islets[:25].copy().write_h5ad(inbox / "human/Atlas 1.h5ad")
    islets[:10].copy().write_h5ad(inbox / "human/atlas-1.h5ad")
    cli("rm", "run", "--yes")
    nightly("--set", "reannotate=true")
    assert sorted(counts(cli).values()) == [10, 25] and counts(cli)["atlas-1@v2"] == 25


def test_a_bad_item_fails_once_and_holds_up_no_other(cli, nightly, inbox, islets, exported):
    (inbox / "human/a-broken.h5ad").write_bytes(b"not HDF5")
    as_mouse(islets[:40]).write_h5ad(inbox / "human/mouse.h5ad")
    for path in ("human/good.h5ad", "stray.h5ad"):
        islets[:20].copy().write_h5ad(inbox / path)
    assert "2 item(s) failed" in nightly(status=1).err and counts(cli) == {"good@v1": 20}
    errors = cli.table("runs").query("kind == 'annotate-new' and status == 'failed'").sort_values("source")["error"]
    assert all(cause in error for cause, error in zip(("not an HDF5", "is mouse", "no route"), errors, strict=True))
    assert "Nothing new" in nightly().out
    (page,) = cli.lake.files("nights")
    failed, labelled, waiting = cli.lake.read(page).decode().split("<h2")[1:]
    assert all(text in failed for text in ("a-broken.h5ad", "not an HDF5", "is mouse")) and "good" not in failed
    commonest = cli.table("cell_predictions")["final_type"].value_counts(normalize=True)
    assert "good@v1" in labelled and "20 cells" in labelled
    assert f"{commonest.index[0]} {commonest.max():.1%}" in labelled
    assert "stray.h5ad" in waiting
    nightly(routes=[{"match": "**/mouse.h5ad", "model": str(exported), "allow_other_species": True}])
    assert counts(cli)["mouse@v1"] == 40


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
    assert "human/b" in nightly(status=1).err and counts(cli) == {"other@v1": 10}
    write_mtx(islets[20:50], inbox / "human/b")
    nightly()
    assert counts(cli) == {"other@v1": 10, "trial@v1": 50}
    cells = cli.table("cell_predictions", dataset="trial")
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
    assert counts(cli) == {"latest@v1": 20}
    islets[20:50].copy().write_h5ad(inbox / "human/latest.h5ad")
    nightly()
    assert counts(cli) == {"latest@v2": 30, "monday@v1": 20}


def test_a_name_in_another_script_is_kept_and_one_that_is_not_utf_8_fails_once(cli, nightly, inbox, islets):
    islets[:20].copy().write_h5ad(inbox / "human/пациент 1.h5ad")
    shutil.copy(inbox / "human/пациент 1.h5ad", inbox / os.fsdecode(b"human/caf\xe9.h5ad"))
    assert r"caf\xe9.h5ad is not UTF-8" in nightly(status=1).err
    assert "Nothing new" in nightly().out and counts(cli) == {"patsient-1@v1": 20}


def test_a_dataset_is_named_after_its_sample_and_samples_of_one_name_stay_apart(cli):
    names = {
        "human/breast/projA/P08/outs/raw_feature_bc_matrix.h5": "p08",
        "human/breast/projB/P08/outs": "projb-p08",
        "human/lung/projB/P08.h5ad": "lung-projb-p08",
        "GSM1_P9_filtered_feature_bc_matrix.h5": "gsm1_p9",
        "P10/outs/raw_gene_bc_matrices/GRCh38": "p10",
        "P11/Solo.out/Gene/raw": "p11",
        "trial/samples.csv": "trial",
        "samples.csv": "samples",
    }
    for claim in (True, False):
        assert {path: name_for(cli.lake, [f"{cli.root}/inbox/{path}"], claim=claim) for path in names} == names
    elsewhere = {name_for(cli.lake, [f"/{box}/P08.h5ad"], claim=True, inbox=f"/{box}") for box in "abc"}
    assert len(elsewhere - set(names.values())) == 3


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_an_item_of_an_earlier_release_keeps_its_dataset_and_is_delivered_from_it(format_version, tmp_path):
    cli = released_lake(format_version, tmp_path)
    datasets = cli.lake.children("datasets")
    route = {"match": "**", "model": "islets", "vote_by": "donor", "to": "out/{name}.csv"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"kind": "annotate-new", "settle_seconds": 0, "routes": [route]}))
    cli("submit", tmp_path / "job.yaml", "--engine=local")
    assert cli.lake.children("datasets") == datasets and len(pd.read_csv(f"{cli.root}/out/night-atlas.csv")) == 30


@pytest.fixture
def delivering(nightly, exported):
    """Runs the job with a route that delivers every item."""
    return lambda to, *arguments, **keys: nightly(
        *arguments, routes=[{"match": "**", "model": str(exported), "to": to}], **keys
    )


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_each_customer_gets_their_own_files_and_a_failed_delivery_is_made_up(cli, delivering, inbox, islets, tmp_path):
    (inbox / "acme").mkdir()
    mine = islets[:20].copy()
    mine.uns["note"] = "kept"
    mine.write_h5ad(inbox / "acme/P7.h5ad")
    write_10x_h5(islets[20:50], inbox / "globex {name}/P7/outs", "filtered_feature_bc_matrix.h5")
    out = tmp_path / "out"
    to = [f"{out}/{{folder}}/{{name}}.{suffix}" for suffix in ("html", "h5ad")]
    (out / "acme/p7.h5ad").mkdir(parents=True)

    assert f"{out}/acme/p7.html" in delivering(to, "--dry-run").out
    assert "1 item(s) failed: acme/P7.h5ad" in delivering(to, status=1).err
    theirs = [f"globex {{name}}/P7/globex-name-p7.{suffix}" for suffix in ("h5ad", "html")]
    assert files_in(out) == ["acme/p7.html", *theirs]
    assert "acme/p7.h5ad is not written" in cli.lake.read(*cli.lake.files("nights")).decode()
    assert b"globex" not in (out / "acme/p7.html").read_bytes()
    assert all(b"acme" not in (out / path).read_bytes() for path in theirs)
    assert anndata.read_h5ad(out / theirs[0]).n_obs == 30

    shutil.rmtree(out)
    assert "Annotated" not in delivering(to).out and files_in(out) == ["acme/p7.h5ad"]
    labelled = anndata.read_h5ad(out / "acme/p7.h5ad")
    assert labelled.uns["note"] == "kept" and labelled.obs["lakeloc_best_guess"].count() == 20
    assert "Wrote" not in delivering(to).err

    islets[:25].copy().write_h5ad(inbox / "acme/P7.h5ad")
    cli("rm", "globex-name-p7", "--yes")
    delivering(f"{out}/{{name}}.csv")
    assert len(pd.read_csv(out / "p7.csv")) == 25 and files_in(out) == ["acme/p7.h5ad", "p7.csv"]


def test_no_delivery_holds_or_replaces_what_is_anothers(cli, delivering, inbox, islets, tmp_path):
    for number, path in enumerate(("a/b-c.h5ad", "a-b/c.h5ad", "human/secret.h5ad")):
        (inbox / path).parent.mkdir(exist_ok=True)
        islets[: 20 + number].copy().write_h5ad(inbox / path)
    (inbox / "a/trial.csv").write_text("path,sample\n../human/secret.h5ad,s1\n")
    out = Path(cli.root, "out")
    err = delivering("out/{folder}-{name}.csv", status=1).err
    assert "another item has been delivered there" in err and "may hold only what lies in" in err
    assert files_in(out) == ["a-b-c.csv"] and len(pd.read_csv(out / "a-b-c.csv")) == 21

    (inbox / "a/trial.csv").unlink()
    (inbox / "a-b/c.h5ad").rename(inbox / "a/renamed.h5ad")
    cli.ingest(inbox / "human/secret.h5ad", name="b-c")
    assert "b-c@v2 has been replaced by other files" in delivering("out/{folder}-{name}.csv", status=1).err
    assert files_in(out) == ["a-b-c.csv", "a-renamed.csv", "human-secret.csv"]
    assert "a-b/" not in (out / "a-renamed.csv").read_text()


@pytest.mark.parametrize(
    ("to", "cause"),
    [
        ("out/report.html", "Put {name} in it"),
        ("out/{sample}/{name}.html", "only {name} and {folder}"),
        ("s3://{folder}/{name}.html", "cannot choose the bucket"),
        ("out/{name}.docx", "ends in one of"),
        ("inbox/{folder}/{name}.csv", "lies in the inbox"),
    ],
)
def test_a_wrong_place_is_refused_before_any_work(delivering, to, cause):
    assert cause in delivering(to, status=2).err


def test_a_folders_name_stays_text(delivering, inbox, islets, cli):
    for number, folder in enumerate(("~", "s3:", "a\\..", "tables")):
        (inbox / folder).mkdir()
        islets[:20].copy().write_h5ad(inbox / folder / f"p{number}.h5ad")
    assert "lies among the lake's own files" in delivering("{folder}/{name}.csv", status=1).err
    delivered = [path for path in files_in(Path(cli.root)) if path.endswith(".csv")]
    assert delivered == [
        "a_../p2.csv",
        "s3:/p1.csv",
        "~/p0.csv",
    ]
