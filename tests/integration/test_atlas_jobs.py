"""The shipped jobs on the atlases, from an empty lake. The stand-in has the real names and layouts."""

import csv
import gzip
import io
import re
import tarfile
import zipfile
from copy import deepcopy
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest

from benchmarks.speed.simulated_hcl import write_labels, write_whole_atlas
from lakeloc.cells.formats.atlases import MCA_TABLE, cell_type_of
from lakeloc.cells.formats.expression import MatrixFile
from lakeloc.cells.ingest.label_names import clean_label
from lakeloc.cells.store.vocabulary import read_terms
from lakeloc.lake.models.stored import StoredModel
from lakeloc.lake.records.datasets import LABEL, Dataset
from tests.support import BARELY_TRAINED_ON_IMAGES, ROOT, column, small_cells

BARELY_TRAINED = "--set=preset=tiny", "--set=settings.steps=3", "--set=settings.genes=256", "--engine=local"
HCL_FILES = {
    17727365: "HCL_Fig1_adata.h5ad",
    21758835: "HCL_Fig1_cell_Info.xlsx",
    22447898: "annotation_rmbatch_data_revised417.zip",
}
HCL_CLUSTERS = {"alpha": ["Alpha cell"], "beta": ["Beta cell \n"], "acinar": ["Acinar cell_CPA1 high", "Acniar cell"]}
MCA_SAMPLES = [  # the file, the prefix of its ids, and the table's prefix and tissue
    ("Stomach_dge.txt.gz", "Stomach_1", "Stomach_1", "Stomach"),
    ("NeontalBrain1_dge.txt.gz", "NeontalBrain_1", "NeonatalBrain_1", "Neonatal-Brain"),
    ("FetalFemaleGonad_dge.txt.gz", "Female(fetal)Gonad_1", "FetalFemaleGonad_1", "Fetal_Gonad"),
    ("NeonatalPancreas_dge.txt.zip", "NeonatalPancreas_1", "NeonatalPancreas_1", "Neonatal-Pancreas"),
    ("BoneMarrow2_dge.txt.gz", "BoneMarrow_2", None, None),
    ("human-293T_dge.txt.gz", "293T_1", None, None),
]
MCA_CLUSTERS = ["Pit cell_Gm26917 high", "Pit cell_Ifrd1 high", "Parietal cell ", "Dividng cell"]


def barcodes(n_cells, seed):
    return pd.Index(["".join(row) for row in np.random.default_rng(seed).choice(list("ACGT"), (n_cells, 18))])


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_train_hcl_and_the_papers_experiment(cli, publisher, baron, tmp_path):
    rows = (
        baron.obs.reset_index().groupby("cell_type", observed=True).head(40).query("cell_type in @HCL_CLUSTERS").index
    )
    cells = baron[rows, :6000].copy()
    labels = [np.resize(HCL_CLUSTERS[name], len(rows))[row] for row, name in enumerate(cells.obs["cell_type"])]
    samples = np.resize(["AdultPancreas_1", "FetalFemaleGonald_1"], len(rows))
    cells.obs = pd.DataFrame({"sample": samples, "celltype": "Fetal endocrine cell "}, samples + "." + barcodes(120, 0))
    write_whole_atlas(cells, folder := tmp_path / "figshare")
    of_tissues = cells.obs.assign(celltype=labels).rename(index=lambda cell: cell.replace("Gonald", "Gonad"))
    write_labels(of_tissues[:-1], tmp_path)
    for file_id, name in HCL_FILES.items():
        content = ((tmp_path if name.endswith(".zip") else folder) / name).read_bytes()
        publisher.add_to_figshare(7235471, file_id, name, content)

    publisher.breaks = [5000]
    assert "1 cells are not in" in cli("submit", "train-hcl", *BARELY_TRAINED).err
    assert StoredModel.open(cli.lake, "hcl").card.label_ids == {
        "acinar cell": "CL:0000622",
        "pancreatic A cell": "CL:0000171",
        "type B pancreatic cell": "CL:0000169",
    }
    assert len(cli.table("cell_predictions")) == 120 and len(cli.table("metrics"))
    assert column(Dataset.open(cli.lake, "hcl"), LABEL)[-1] == "Fetal endocrine cell"

    quicker = [flag.replace("--set=", "--set=train.") for flag in BARELY_TRAINED]
    printed = cli("submit", "sweep-hcl", *quicker, "--set=seeds=[0,1]").out
    assert re.search(r"accuracy: [\d.]+–[\d.]+ over 2 settings; published: 0.851–0.985", printed)
    accuracies = cli.sql("SELECT settings['tissue'] AS tissue, n FROM sweeps WHERE metric = 'accuracy' ORDER BY 1")
    assert accuracies == [{"tissue": "FetalFemaleGonald", "n": 2}, {"tissue": "Pancreas", "n": 2}]
    assert publisher.starts(17727365) == [0, 5000]


@pytest.fixture(scope="module")
def mca(data):
    """The archive of matrices and the table, with 40 real cells in each sample."""
    cells = anndata.read_h5ad(data / "cells/mca_stomach_intestine.h5ad")[:240, :2000]
    rows = []
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for number, (name, prefix, batch, tissue) in enumerate(MCA_SAMPLES):
            own = barcodes(40, number).where(np.arange(40) > 1, barcodes(40, 99))  # two are in every sample
            frame = cells[40 * number : 40 * number + 40].to_df().T.astype(int).set_axis(f"{prefix}." + own, axis=1)
            text = frame.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC).encode()
            content = zipped({name.removesuffix(".zip"): text}) if name.endswith(".zip") else gzip.compress(text, 1)
            (member := tarfile.TarInfo(f"500more_dge/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
            for barcode, cluster in zip(own, MCA_CLUSTERS * 10, strict=True) if batch else ():
                rows.append((f"{batch}.{barcode}", f"{tissue}_1", tissue, batch, barcode, f"{cluster}({tissue})"))
    table = pd.DataFrame(rows, columns=["Cell.name", "ClusterID", "Tissue", "Batch", "Cell.Barcode", "Annotation"])
    return {"MCA_500more_dge.tar.gz": packed.getvalue(), "MCA_CellAssignments.csv": table.to_csv().encode()}


def test_train_mca(cli, publisher, mca):
    for file_id, (name, content) in zip((10756798, 11083451), mca.items(), strict=True):
        publisher.add_to_figshare(5435866, file_id, name, content)
    cli("submit", "train-mca", *BARELY_TRAINED)
    assert Dataset.open(cli.lake, "mca").manifest.labels == {"Pit cell": 80, "Parietal cell": 40, "Dividng cell": 40}
    assert StoredModel.open(cli.lake, "mca").card.labels == ["foveolar cell of stomach", "parietal cell"]
    assert len(cli.table("cell_predictions")) == 200 and len(cli.table("metrics"))


def test_figshares_zip_of_all_files_gives_each_cell_once(cli, mca, tmp_path):
    copies = {
        "MCA_BatchRemove_dge.zip": zipped({"rmbatch_dge/Stomach_rm.batch_dge.txt": "unread"}),
        "MCA_BatchRemoved_Merge_dge.h5ad": "unread",
        "MCA_BatchRemoved_Merge_dge_cellinfo.csv": "index,tissue,batch,louvain\na,b,c,1\n",
        "MCA_Figure2-batch-removed.txt.tar.gz": "unread",
        "MCA_Figure2_Cell.Info.xlsx": "unread",
    }
    (tmp_path / "5435866.zip").write_bytes(zipped(mca | copies))
    manifest = cli.ingest(tmp_path / "5435866.zip").manifest
    assert manifest.n_rows == 200 and sum(manifest.labels.values()) == 160


def test_a_sample_of_mca_under_a_wholly_other_name_is_an_error(cli, mca):
    table = mca["MCA_CellAssignments.csv"].replace(b"NeonatalBrain_1", b"Cortex_1")
    cli.lake.write_new({f"raw/mca/{name}": content for name, content in mca.items()})
    cli.lake.write("raw/mca/MCA_CellAssignments.csv", table)
    message = cli.refuses("submit", "train-mca", "--dry-run")
    assert "NeontalBrain1_dge.txt.gz" in message and "matches no label" in message


def test_a_sample_of_any_reference_that_matches_no_label_is_an_error(cli, tmp_path):
    cells = small_cells(60)
    cells.obs_names = np.repeat(["ctrl_", "stim_"], 30) + cells.obs_names
    cells.obs[["cell_type"]].rename(index=lambda cell: cell.replace("stim", "treated"))[:40].to_csv(tmp_path / "l.csv")
    anndata.AnnData(cells.X, cells.obs[[]], cells.var).write_h5ad(tmp_path / "a.h5ad")
    training = "train", tmp_path / "a.h5ad", "--labels", tmp_path / "l.csv", "--model=m", "--dry-run"
    assert "30 cells are of a sample that matches no label" in cli.refuses(*training)
    assert "30 of 60 cells are not in" in cli(*training, "--set=require_labels=false").err


@pytest.mark.parametrize("atlas", ["hcl", "mca"])
def test_each_real_label_has_a_row_in_the_table_of_terms(data, atlas):
    clusters = pd.read_csv(data / f"ontology/{atlas}_labels.tsv", sep="\t", dtype=str)["source"].map(clean_label)
    item = MatrixFile("", "", labels=MCA_TABLE if atlas == "mca" else None)
    terms = read_terms(str(ROOT / f"jobs/terms/{atlas}.csv"))
    assert {cell_type_of(label, item) for label in clusters.dropna()} <= terms.keys() and all(terms.values())


def test_train_hpa(cli, publisher, data):
    atlas = ElementTree.parse(data / "hpa-tables/ENSG00000134057.xml").getroot()
    atlas.remove(template := atlas.find("entry"))
    cores = pd.read_csv(data / "images/single_label.csv").query("locations in ['Mitochondria', 'Vesicles']")
    for number, core in enumerate(cores.groupby("locations").head(2).itertuples()):
        atlas.append(gene := deepcopy(template))
        gene.find("name").text = f"GENE{number}"
        gene.find("cellExpression/data/location").text = core.locations.lower()
        for address in gene.iter("imageUrl"):  # each gene has one core, however often it is listed
            address.text = f"{publisher.address}/{number}.jpg"
        publisher.files[f"/{number}.jpg"] = (data / "images" / core.path).read_bytes()
    publisher.files["/v23.proteinatlas.org/download/proteinatlas.xml.gz"] = gzip.compress(
        ElementTree.tostring(atlas), 1
    )

    job = "submit", "train-hpa", "--set=ingest.quantity=[]", "--set=test_fraction=0.5", "--engine=local"
    assert "MB into" in cli(*job, "--dry-run").out
    cli(*job, *BARELY_TRAINED_ON_IMAGES)
    proteins = cli.table("protein_predictions")
    assert sorted(location for [location] in proteins["true_locations"]) == ["Mitochondria"] * 2 + ["Vesicles"] * 2
