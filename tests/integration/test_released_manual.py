"""The examples of the last release's manual still run, on small simulated files and with short training."""

import re
import shlex
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import yaml

from lakeloc.images.ingest.synthetic import write_synthetic
from lakeloc.images.model import settings as image_settings
from tests.simulated import simulated_islets
from tests.slide_files import write_slide
from tests.support import ROOT, drawn, write_10x_h5

MANUAL = (ROOT / "tests/releases/manual.md").read_text()
PAGES = dict(section.split("\n", 1) for section in MANUAL.split("\n## ")[1:])
NEEDS_A_DOWNLOAD_OR_A_CLUSTER = re.compile(r"://|--celltypist|--no-wait|^jobs |^submit |census-|\bhpa\b")
CELLS_IN_A_SAMPLE = 60


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands_of(page):
    blocks = "".join(blocks_of(page, "sh"))
    return re.findall(r'^lakeloc ((?:"[^"]*"|[^"\n])*)', blocks, re.MULTILINE)


def run_commands(cli, commands):
    """Runs those that work here, and checks that each has written the file that it names."""
    for command in commands:
        if not NEEDS_A_DOWNLOAD_OR_A_CLUSTER.search(command):
            words = shlex.split(command, comments=True)
            cli(*words)
            assert "--to" not in words or Path(words[words.index("--to") + 1]).stat().st_size


def run_python(code, **names):
    exec(code, names)
    return names


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    cells = simulated_islets(7 * CELLS_IN_A_SAMPLE, seed=3)
    cells.obs["leiden"] = cells.obs["cell_type"].cat.codes.astype(str)
    for name in ("reference", "atlas", "my", "new-cells", "smith"):
        cells.write_h5ad(folder / f"{name}.h5ad")
    unlabelled = anndata.AnnData(cells.X, cells.obs[["leiden"]], cells.var)
    for number in range(7):
        unlabelled[number::7].copy().write_h5ad(folder / f"s{number + 1}.h5ad")
    (folder / "samples.csv").write_text(blocks_of("compare", "csv")[0])
    (folder / "more.csv").write_text("path,sample,condition,age\ns7.h5ad,s7,healthy,50\n")
    write_10x_h5(cells, folder, "raw_feature_bc_matrix.h5")

    (folder / "cores").mkdir()
    manifest = write_synthetic(folder / "cores", proteins_per_set=3, images_per_protein=1, size=256)
    cores = pd.read_csv(manifest).query("locations in ['Nucleus', 'Vesicles']")
    cores.assign(antibody="A1", condition="normal").to_csv(manifest, index=False)
    patients = {"protein": "X", "condition": ["normal", "cancer"] * 3, "patient": range(6)}
    cores.assign(**patients).to_csv(folder / "cores/patients.csv", index=False)
    for name in ("stains", "new-cores"):
        (folder / name).mkdir()
        drawn().save(folder / name / "a.jpg")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))
    for module in ("stage", "atlas.task"):
        monkeypatch.setattr(f"lakeloc.cells.training.{module}.FEWEST_STEPS", 60)
        monkeypatch.setattr(f"lakeloc.cells.training.{module}.STEPS_PER_TYPE", 1)
    barely_trained = image_settings.PRESETS["tiny"] | {"d_steps": 2, "p_steps": 2}
    monkeypatch.setitem(image_settings.PRESETS, "default", barely_trained)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_option_is_known(cli, page):
    for command in commands_of(page):
        cli(*shlex.split(command, comments=True), "--help")


def test_the_job_files_are_valid(cli):
    [training], [nightly] = blocks_of("jobs", "yaml"), blocks_of("cluster", "yaml")
    backbone = "kind: train\ndataset: cores\nmodel: locations\n" + blocks_of("images", "yaml")[0]
    for job in (training, nightly, backbone):
        Path("job.yaml").write_text(job)
        assert yaml.safe_load(cli("submit", "job.yaml", "--kuberay").out)["kind"] == "RayJob"


def test_the_readme_and_the_recipes_for_its_tables(cli):
    run_commands(cli, commands_of("README"))
    obs = anndata.read_h5ad("labelled.h5ad").obs
    assert (obs["lakeloc_cell_type"].astype(str) == obs["cell_type"].astype(str)).mean() > 0.9

    shares, changes = map(cli.sql, blocks_of("tables", "sql"))
    is_beta = (obs["lakeloc_cell_type"] == "beta") & ~obs["lakeloc_is_unknown"]
    expected = is_beta.groupby(obs["donor"], observed=True).mean().to_dict()
    assert {row["donor"]: row["beta_share"] for row in shares} == pytest.approx(expected)
    assert changes == []

    cli("export", "atlas", "--model=pancreas", "--to=cells.delta")
    for recipe in blocks_of("tables", "python"):
        assert sorted(run_python(recipe)["cells"]["row"]) == list(range(len(obs)))


def test_the_page_on_cells(cli):
    commands = commands_of("cells")
    run_commands(cli, commands[:2])
    cli("rm", "atlas", "--yes")  # the page gives that name to other files next
    run_commands(cli, commands[2:])
    assert cli.table("cell_predictions", dataset="atlas")["voted_type"].notna().all()


def test_the_page_on_celltypist(cli):
    shutil.copy(ROOT / "tests/files/celltypist-sklearn-0.24/selection.pkl", "ours.pkl")
    run_commands(cli, commands_of("celltypist"))
    assert "beta" in set(anndata.read_h5ad("labelled.h5ad").obs["lakeloc_cell_type"])


def test_the_pages_on_ready_made_models_quality_and_upkeep(cli):
    cells = anndata.read_h5ad("my.h5ad")
    doublets = anndata.AnnData(cells.X[:40] + cells.X[40:80], cells.obs[:40], cells.var)
    anndata.concat([cells[80:], doublets]).write_h5ad("study.h5ad")
    cli("annotate", "study.h5ad", "--model=auto")
    for page in ("no-reference", "quality", "cluster"):
        run_commands(cli, commands_of(page))


def test_the_page_on_comparing(cli):
    *on_cells, on_images, _, _ = commands_of("compare")
    run_commands(cli, on_cells)
    assert {"condition", "age"} <= set(anndata.read_h5ad("sums.h5ad").obs)

    cli("train", "cores/manifest.csv", "--model=locations")
    cli("ingest", "images", "cores/patients.csv", "--name=cores")
    cli("annotate", "cores", "--model=locations")
    run_commands(cli, [on_images])


def test_the_page_on_images(cli):
    shutil.copytree("cores", "screen")
    write_slide(Path("array.svs"), (6656, 1024), {(256, 256): drawn(size=512)}, mpp=1)
    commands = commands_of("images")
    run_commands(cli, commands[:1])
    cli("rm", "screen", "--yes")  # the page gives that name to a manifest next
    run_commands(cli, commands[1:])
    assert {"protein", "antibody", "shift"} == set(cli.sql(blocks_of("images", "sql")[0])[0])


def test_the_page_on_the_ontology(cli):
    cli("ingest", "cells", "reference.h5ad", "--name=reference")
    for seed, path in enumerate(["jones/cells.h5ad", "third.h5ad"]):
        Path(path).parent.mkdir(exist_ok=True)
        simulated_islets(200, seed).write_h5ad(path)
    cli("ingest", "cells", "third.h5ad", "--name=an-ingested-one")
    cells = anndata.read_h5ad("reference.h5ad")
    means = cells.to_df().groupby(cells.obs["cell_type"].astype(str) + "-" + cells.obs["donor"].astype(str)).mean()
    means.T.to_csv("cluster-means.csv")
    pd.DataFrame({"cell": means.index, "cell_type": means.index.str[:-3]}).to_csv("types.csv", index=False)

    run_commands(cli, commands_of("ontology"))
    assert len(cli.sql(blocks_of("ontology", "sql")[0])) == 1


def test_a_growing_study_in_the_shell(cli):
    commands = commands_of("living-study")
    correction = commands.index("relabel study --labels review.csv")
    run_commands(cli, commands[:correction])
    pd.read_csv("review.csv", dtype=str).assign(new_label=my_labels).to_csv("review.csv", index=False)
    run_commands(cli, commands[correction:])
    check_the_grown_study(anndata.read_h5ad("study.h5ad"))


def test_a_growing_study_in_python():
    names = run_python(blocks_of("living-study", "python")[0], my_labels=my_labels)
    check_the_grown_study(names["adata"])
    assert "regulatory T cell" in set(names["differences"]["label"])


def my_labels(sheet):
    return np.where(sheet["leiden"] == "0", "regulatory T cell", "B cell")


def check_the_grown_study(adata):
    assert set(adata.obs["sample"]) == {"s1", "s3", "s4", "s5", "s6", "s7"}
    assert (adata.obs["lakeloc_final_type"] == "regulatory T cell").equals(adata.obs["leiden"] == "0")


def test_the_page_on_python():
    names = run_python(blocks_of("python", "python")[0])
    assert list(names["cells"]["cell_type"]) == list(names["adata"].obs["predicted"])
    assert "p_beta" in names["labels"] and set(names["shares"]["donor"]) == {"P1", "P2", "P3"}
