"""The CELLxGENE Census and other SOMA experiments, as the real tiledbsoma writes them."""

import json
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
import pytest
import tiledbsoma.io

from lakeloc.cells.formats import soma
from lakeloc.cells.ingest.census import scanning
from lakeloc.cells.ingest.census.vocabulary import census_tissues
from lakeloc.cells.taxonomy.tissues import TissueNames
from lakeloc.cells.training.atlas.groups import _attested_types
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import Dataset
from tests.census_builder import RELEASE, as_cellxgene, lung_metadata, sampled_rows, values_read, write_census
from tests.simulated import simulated_islets
from tests.support import Cli, column, stored_cells

HUMAN = "census://homo_sapiens"
QUICK = "--engine=local", "--set=settings.steps=120", "--set=settings.genes=1024"


def ingest(cli, folder, *arguments, source=HUMAN, name="cells"):
    return cli.ingest(source, f"--set=census={folder}", *arguments, name=name)


def assert_same_cells(dataset, other):
    assert dataset.manifest.labels == other.manifest.labels
    assert dataset.manifest.term_ids() == other.manifest.term_ids()
    for ours, theirs in zip(stored_cells(dataset, each=True), stored_cells(other, each=True), strict=True):
        assert ours.var.equals(theirs.var) and (ours.X != theirs.X).nnz == 0
        assert list(ours.obs["observation_joinid"]) == list(theirs.obs_names)


def test_cells_are_those_of_the_datasets_own_files_with_their_own_genes(cli, census, tmp_path):
    folder, datasets = census
    chosen = ["baron-1", "baron-diabetic", "segerstolpe", "enge"]
    for name in chosen:
        datasets[name].write_h5ad(tmp_path / f"{name}.h5ad")
    dataset = ingest(cli, folder, "--where=tissue_general=pancreas", "--where=dataset_id!=two-assays")
    assert_same_cells(dataset, cli.ingest(*(tmp_path / f"{name}.h5ad" for name in chosen), name="files"))
    assert not {"cell", "unknown"} & set(dataset.manifest.labels)
    assert len(ingest(cli, folder, "--where=is_primary_data=false", name="again").manifest.files) == 1


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (["cell_type=T cell,mast cell", "nnz>=900"], "cell_type in ('T cell', 'mast cell') and nnz >= 900"),
        (["Disease=type 2 diabetes mellitus", "n_genes<1000"], "disease != 'normal' and nnz < 1000"),
        (["assay!=inDrop", 'tissue=it\'s "x",cerebral cortex'], "tissue_general == 'brain'"),
    ],
)
def test_conditions_choose_what_pandas_does_across_windows(cli, census, monkeypatch, where, query):
    folder, datasets = census
    monkeypatch.setattr(scanning, "CELLS_IN_A_WINDOW", 333)
    obs = pd.concat([adata.obs.assign(nnz=adata.X.getnnz(1)) for adata in datasets.values()])
    dataset = ingest(cli, folder, *(f"--where={text}" for text in where))
    expected = obs[obs["is_primary_data"]].query(query)["observation_joinid"]
    assert sorted(column(dataset, "observation_joinid")) == sorted(expected) != []


def test_reads_and_umis_of_one_dataset_are_judged_apart(cli, census):
    ingest(cli, census[0], "--where=dataset_id=two-assays")
    cli("annotate", "cells", "--model=human-pancreas")
    rows = cli.table("cell_predictions")
    assert rows["source"].nunique() == 2 and not (rows["quality"] == "empty").any()


def test_an_interrupted_ingest_resumes_and_a_finished_one_reads_nothing(cli, census):
    arguments = "ingest", "cells", HUMAN, f"--set=census={census[0]}", "--name=c", "--where=dataset_id=baron-1"
    arguments += "--set=part_cells=100", "--set=workers=1"
    real = soma._SomaMatrix.rows
    starts = []

    def failing(matrix, start, stop):
        starts.append(start)
        with matrix.store.translating_errors():
            if starts.count(500) == 1 and start == 500:
                raise tiledbsoma.SOMAError("the connection broke")
        return real(matrix, start, stop)

    with patch.object(soma._SomaMatrix, "rows", failing):
        assert "run the command again" in cli(*arguments, status=1).err
        cli(*arguments)
        assert "stored already" in cli(*arguments).err
    assert sorted(starts) == sorted([*range(0, 922, 100), 500])
    assert (stored_cells(Dataset.open(cli.lake, "c")).X != census[1]["baron-1"].X).nnz == 0


def test_slips_are_named(cli, census):
    job = "submit", "train-census", f"--set=census={census[0]}", "--dry-run"
    assert "Did you mean pancreas?" in cli.refuses(*job, "--set=tissue=pancraes")
    assert "census://mus_musculus" in cli.refuses(*job, "--set=tissue=pancreas", "--set=species=rat")
    reading = "ingest", "cells", HUMAN, f"--set=census={census[0]}", "--name=c"
    assert "type 2 diabetes mellitus" in cli.refuses(*reading, "--where=disease=diabetes")
    assert "tissue_general" in cli.refuses(*reading, "--where=organ=lung")
    with patch.dict(sys.modules, {"tiledbsoma": None}):
        assert "[census]" in cli.refuses(*reading)


FILED_CELLS = pd.DataFrame(
    [
        ("intestine", "intestine", "normal", "adult stage"),
        ("sigmoid colon", "colon", "normal", "60-year-old stage"),
        ("ileum", "small intestine", "normal", "unknown"),
        ("rectum", "large intestine", "normal", "newborn stage (0-28 days)"),
        ("jejunum", "small intestine", "normal", "15th week post-fertilization stage"),
        ("hindgut", "digestive system", "normal", "Carnegie stage 22"),
        ("trachea", "respiratory system", "normal", "adult stage"),
        ("nasal cavity", "nose", "normal", "adult stage"),
        ("nasopharynx", "digestive system", "normal", "adult stage"),
        ("gastrocnemius", "musculature", "normal", "adult stage"),
        ("uterine cervix", "uterus", "normal", "adult stage"),
        ("endometrium", "uterus", "normal", "adult stage"),
        ("chorionic villus", "embryo", "normal", "fetal stage"),
        ("left lung", "lung", "COVID-19", "adult stage"),
        ("right lung", "lung", "COVID-19 || influenza", "adult stage"),
        ("lung", "lung", "long COVID-19", "adult stage"),
    ],
    columns=["tissue", "tissue_general", "disease", "development_stage"],
)


@pytest.fixture(scope="module")
def filed(tmp_path_factory):
    """A Census whose cells are filed as the real one's are."""
    cells = as_cellxgene(simulated_islets(len(FILED_CELLS), 0)[:, :300])
    cells.obs = cells.obs.assign(**FILED_CELLS.to_dict("list"))
    return write_census(tmp_path_factory.mktemp("filed") / "census", {"homo_sapiens": {"body": cells}})


@pytest.mark.parametrize(
    ("tissue", "where", "expected"),
    [
        ("intestine", [], {"intestine", "sigmoid colon", "ileum", "rectum"}),
        ("gut", ["development_stage!=unknown"], {"intestine", "sigmoid colon", "rectum", "jejunum", "hindgut"}),
        ("colon", [], {"sigmoid colon"}),
        ("airway", [], {"trachea", "nasal cavity", "nasopharynx"}),
        ("skeletal muscle", [], {"gastrocnemius"}),
        ("uterus", [], {"endometrium"}),
        ("placenta", [], {"chorionic villus"}),
        ("lung", ["disease=COVID-19"], {"left lung", "right lung"}),
        ("lung", ["disease!=influenza"], {"left lung", "lung"}),
    ],
)
def test_a_tissue_and_a_disease_take_all_their_values_and_no_fetus(cli, filed, tissue, where, expected):
    choice = f"--set=census_tissue={tissue}", "--set=cells_per_type=99", *(f"--where={text}" for text in where)
    said = cli("ingest", "cells", HUMAN, f"--set=census={filed}", "--name=c", *choice).err
    assert set(column(Dataset.open(cli.lake, "c"), "tissue")) == expected and "is never" not in said
    assert tissue != "airway" or "airway is tissue_general=nose,respiratory system or tissue=nasopharynx" in said


def test_every_tissue_has_its_values_in_the_census():
    assert set(census_tissues()) == set(TissueNames().names.values())


@pytest.mark.parametrize("shuffled", [True, False])
def test_a_sample_of_a_large_atlas_reads_few_tiles_and_keeps_its_types_and_donors(
    tmp_path, monkeypatch, capsys, shuffled
):
    monkeypatch.setattr(scanning, "CELLS_IN_A_WINDOW", 300_000)
    obs = lung_metadata(shuffled=shuffled)
    (rows,) = sampled_rows(obs, tmp_path / "census")
    sample = obs.iloc[rows]
    assert values_read(obs, [rows]) < 30 * sample["nnz"].sum()
    assert "Counting cells (windows of the metadata): 2/2" in capsys.readouterr().err

    kept, present = (cells["cell_type_ontology_term_id"].value_counts(sort=False) for cells in (sample, obs))
    assert (kept >= present.clip(upper=20)).all() and kept.max() == 200
    assert kept.sum() > 0.85 * present.clip(upper=200).sum()
    assert sample["donor_id"].nunique() >= 100 and sample["assay"].nunique() == 6


def test_a_dry_run_reads_no_values_and_tells_what_the_job_stores(cli, census):
    job = "submit", "train-census", f"--set=census={census[0]}", "--set=tissue=all", "--dry-run"
    with patch.object(soma._SomaMatrix, "rows", side_effect=AssertionError):
        said = cli(*job).out
    manifest = ingest(cli, census[0], "--set=census_tissue=all", "--set=cells_per_type=50").manifest
    assert f"{manifest.n_rows:,} cells of {len(manifest.labels)} types in 6 datasets" in said and " MB " in said


def test_the_stable_release_is_looked_up_by_the_real_client_and_names_the_run(cli, census, tmp_path):
    def release(date):
        return {"release_build": date, "release_date": None, "soma": {"uri": f"{census[0]}/", "s3_region": None}}

    directory = {date: release(date) for date in ("2025-11-08", "2026-06-01")}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/release.json"
        with patch("cellxgene_census._release_directory.CELL_CENSUS_RELEASE_DIRECTORY_URL", address):
            versions = []
            for stable, pin in (("2025-11-08", ""), ("2026-06-01", ""), ("2026-06-01", "2025-11-08")):
                (tmp_path / "release.json").write_text(json.dumps(directory | {"stable": stable}))
                dataset = ingest(cli, pin, "--where=dataset_id=enge")
                versions.append((dataset.number, dataset.manifest.census.release))
            assert "2026-06-01" in cli.refuses("ingest", "cells", HUMAN, "--name=c", "--set=census=1999")
        server.shutdown()
    assert versions == [(1, "2025-11-08"), (2, "2026-06-01"), (3, "2025-11-08")]


@pytest.fixture(scope="module")
def trained(census, tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("census-lake"))
    job = "submit", "train-census", f"--set=census={census[0]}", "--set=cells_per_type=60", *QUICK
    cli.printed = cli(*job, "--set=tissue=Pancreas").out
    return cli


def test_the_sample_is_healthy_capped_and_spread_over_donors(trained, census):
    obs = stored_cells(Dataset.open(trained.lake, "census-pancreas")).obs
    assert set(obs["disease"]) == {"normal"} and set(obs["tissue_general"]) == {"pancreas"}
    everything = pd.concat([adata.obs.assign(dataset_id=name) for name, adata in census[1].items()])
    sizes = obs.groupby(["dataset_id", "cell_type"], observed=True).size()
    assert sizes.to_dict() == everything.groupby(["dataset_id", "cell_type"]).size()[sizes.index].clip(0, 60).to_dict()
    beta = obs[(obs["dataset_id"] == "baron-1") & (obs["cell_type"] == "type B pancreatic cell")]
    assert beta["donor_id"].astype(str).value_counts().tolist() == [30, 30]


def test_whole_datasets_are_held_out_and_each_is_credited(trained, tmp_path):
    rows = trained.table("cell_predictions", dataset="census-pancreas")
    splits = rows.groupby(rows["obs"].str.get("dataset_id"))["split"].agg(lambda split: "test" in set(split))
    assert splits.sum() == 1 and (rows["split"] == "test").sum() == rows["source"].str.contains(splits.idxmax()).sum()
    assert "the linear path alone" in trained.printed
    assert trained.metric("accuracy", "test", dataset="census-pancreas") > 0.85

    trained("export", "--model=census-pancreas", "--to", tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    assert all(f"doi:10.1000/{name}" in card for name in splits.index) and RELEASE in card
    assert f"release {RELEASE}" in " ".join(
        trained("methods", "census-pancreas", "--model=census-pancreas").out.split()
    )


def test_auto_takes_the_lakes_model_for_its_tissue_alone(trained, data):
    assert "census-pancreas@v1 is chosen" in trained("annotate", data / "cells/pancreas_enge.h5ad", "--model=auto").err
    methods = trained("methods", "pancreas_enge", "--model=auto").out
    assert "were left to human-atlas" in " ".join(methods.split())
    assert "human-atlas is chosen" in trained("annotate", data / "cells/pbmc_10x_3k.h5ad", "--model=auto").err


def test_a_species_with_one_dataset_holds_out_a_donor(cli, census):
    cli("submit", "train-census", f"--set=census={census[0]}", "--set=tissue=pancreas", "--set=species=mouse", *QUICK)
    assert StoredModel.open(cli.lake, "census-mouse-pancreas").card.species == "mouse"
    rows = cli.table("cell_predictions")
    assert rows.loc[rows["split"] == "test", "obs"].str.get("donor_id").nunique() == 1


def test_a_primate_in_a_census_without_categories_trains_too(cli, tmp_path):
    datasets = {f"d{seed}": as_cellxgene(simulated_islets(150, seed)[:, :400]) for seed in range(4)}
    for adata in datasets.values():
        adata.var_names = adata.var_names.str.replace("ENSG", "ENSMMUG")
    folder = write_census(tmp_path / "census", {"macaca_mulatta": datasets}, categorical=False)
    cli("submit", "train-census", f"--set=census={folder}", "--set=tissue=all", "--set=species=Macaca mulatta", *QUICK)
    assert cli.metric("accuracy", "test", model="census-macaque-all") > 0.9


def test_labels_of_different_depths_meet_in_one_tree():
    ids = {
        "mature alpha-beta T cell": "CL:0000791",
        "CD8 T": "CL:0000625",
        "hematopoietic cell": "CL:0000988",
        "capillary": "CL:0002144",
        "blood vessel endothelium": "CL:0000071",
    }
    tree, type_of_label = _attested_types({label: {0, 1} for label in ids}, ids)
    assert type_of_label["mature alpha-beta T cell"] == tree.parents["CD8 T"] == "T cell"
    assert tree.parents["capillary"] == "blood vessel endothelium" and "hematopoietic cell" not in type_of_label


def test_any_experiment_that_tiledbsoma_writes_is_a_source(cli, tmp_path):
    adata = simulated_islets(300, 0)
    logs = anndata.AnnData(adata.X.log1p(), adata.obs, adata.var)
    logs.raw = adata
    tiledbsoma.io.from_anndata(str(tmp_path / "atlas.v2"), logs[:, :500].copy(), "RNA")
    stored = stored_cells(cli.ingest(tmp_path / "atlas.v2", "--where=donor=P1,P3"))
    expected = adata[adata.obs["donor"] != "P2"]
    assert (stored.X != expected.X).nnz == 0 and list(stored.obs_names) == list(expected.obs_names)

    cli("annotate", tmp_path / "atlas.v2", "--model=human-pancreas", "--to", tmp_path / "labelled.h5ad")
    assert np.array_equal(anndata.read_h5ad(tmp_path / "labelled.h5ad").obs_names, adata.obs_names)
