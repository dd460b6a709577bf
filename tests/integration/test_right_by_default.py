"""Slips and spoilt files that get the right result, or a refusal that names the cause."""

import gzip
import os
import tracemalloc
from unicodedata import normalize

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import lakeloc
from lakeloc.cells.biology.gene_tables import known_keys, symbols_by_id
from lakeloc.cells.formats import r_objects
from lakeloc.cells.ingest.features import read_features
from lakeloc.cells.ingest.values import detect_values
from lakeloc.cells.store.vocabulary import build_vocabulary
from lakeloc.cells.taxonomy.tissues import TissueNames
from tests.support import column, small_cells, stored_cells


@pytest.mark.parametrize(
    ("text", "tissue"),
    [
        ("kidney left cortex", "kidney"),
        ("ovarian cortex", "ovary"),
        ("heart muscle", "heart"),
        ("lung (blood-depleted)", "lung"),
        ("AdultMuscle1", "skeletal muscle"),
        ("Bone_Marrow", "bone marrow"),
        ("dorsolateral prefrontal cortex", "brain"),
        ("basal ganglion", "brain"),
        ("pulmonary artery", "blood vessel"),
        ("UBERON:0001225", "kidney"),
        ("cortex", None),
        ("smooth muscle", None),
        ("colon cancer metastasis to the liver", None),
        ("UBERON:0000468", None),
    ],
)
def test_a_name_is_taken_only_if_it_means_one_tissue(text, tissue):
    assert TissueNames().find(text) == tissue
    if not tissue:
        with pytest.raises(lakeloc.InputError, match=r"not one tissue|unknown tissue"):
            TissueNames().require(text)


@pytest.mark.parametrize("species", ["human", "mouse"])
def test_the_genes_that_both_species_have_tell_one_by_their_case_whatever_a_stray_id_says(species):
    in_both = known_keys("human") & known_keys("mouse")
    symbols = [symbol for symbol in symbols_by_id(species).values() if symbol.upper() in in_both][:1100]
    for names in (symbols, [*symbols, "C7_ENSMUSG00000079105"]):
        assert read_features(pd.DataFrame(index=names)).species == species


def test_logs_of_tpm_are_read_unless_they_were_taken_twice_and_rounding_does_not_make_them_linear():
    rng = np.random.default_rng(0)
    tpm = sparse.csr_matrix(rng.lognormal(0, 2.2, (40, 4000)) * (rng.random((40, 4000)) < 0.5), dtype=np.float32)
    logs = (tpm * 40).log1p()
    assert detect_values(logs).kind == "log1p"
    with pytest.raises(lakeloc.InputError, match="logged twice"):
        detect_values((tpm * 0.5).log1p().log1p(), "log")
    rounded = sparse.csr_matrix((tpm * 0.5).log1p().toarray().round(2))
    with pytest.raises(lakeloc.InputError, match="State the kind with --values"):
        detect_values(rounded)


def in_chunks(adata, path):
    """Writes a Zarr folder whose matrix has several chunks, and returns their files."""
    adata.write_zarr(path)
    group = zarr.open_group(path, mode="r+", use_consolidated=False)
    chunks = (1000,) if sparse.issparse(adata.X) else (25, 100)
    anndata.io.write_elem(group, "X", adata.X, dataset_kwargs={"chunks": chunks})
    zarr.consolidate_metadata(path)
    return sorted(file for file in (path / "X").rglob("[0-9]*") if file.is_file())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
def test_a_zarr_folder_that_lacks_a_chunk_is_refused(cli, islets, tmp_path, layout):
    adata = anndata.AnnData(layout(islets.X[:100, :400]), islets.obs[:100], islets.var[:400])
    os.remove(in_chunks(adata, tmp_path / "a.zarr")[1])
    assert "it is incomplete: X" in cli.refuses("ingest", "cells", tmp_path / "a.zarr", "--name=a")


@pytest.mark.filterwarnings("ignore")
def test_chunks_of_zeros_that_zarr_never_wrote_are_no_damage(cli, islets, tmp_path):
    adata = anndata.AnnData(islets.X[:100, :400].toarray(), islets.obs[:100], islets.var[:400])
    adata.X[:, 260:] = 0
    adata.X[60:] = 0
    assert len(in_chunks(adata, tmp_path / "a.zarr")) == 9
    assert stored_cells(cli.ingest(tmp_path / "a.zarr")).X.sum() == adata.X.sum()


def test_an_r_file_that_unpacks_to_too_much_is_refused_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(r_objects, "BYTES_READ_UNCOUNTED", 1 << 20)
    monkeypatch.setattr(r_objects, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    (tmp_path / "a.rds").write_bytes(gzip.compress(b"X\n") + gzip.compress(bytes(1 << 24)) * 16)
    tracemalloc.start()
    with pytest.raises(lakeloc.InputError, match="over the limit"):
        r_objects.read_r_file(tmp_path / "a.rds")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


@pytest.fixture
def study(cli, islets, tmp_path):
    adata = islets[:240].copy()
    adata.obs = pd.DataFrame({"sample": np.repeat([f"P{number}" for number in range(1, 7)], 40)}, adata.obs_names)
    adata.obs["condition"] = np.repeat(["sain"] * 3 + ["traité"] * 2 + [normalize("NFD", "traité")], 40)
    adata.write_h5ad(tmp_path / "study.h5ad")
    cli.ingest(tmp_path / "study.h5ad", name="study")
    return cli


def test_a_mistyped_value_of_where_is_refused_and_one_that_is_only_absent_is_not(study, exported, tmp_path):
    annotate = "annotate", "study", "--model", exported, "--no-quality"
    for slip in ("sample!=p5", "sample!=P55", "sample=P1,P22"):
        assert "sample is never" in study.refuses(*annotate, "--where", slip)
    ingest = "ingest", "cells", tmp_path / "study.h5ad", "--name=other"
    assert "it has P5" in study.refuses(*ingest, "--where=sample!=p5")
    assert "is never P9" in study(*ingest, "--where=sample!=P9").err

    study(*annotate, "--where=sample!=P5")
    study("composition", "study", "--model", exported, "--where=quality!=doublet", "--where=sample!=P5")
    study.ingest("--drop=sample=P5,P6", name="study")
    assert len(study.table("cell_predictions")) == 160


def test_a_condition_in_two_unicode_forms_is_one(study, exported):
    study("annotate", "study", "--model", exported, "--no-quality")
    rows = lakeloc.compare("study", model=exported, by="condition", sample="sample", lake=study.root)
    assert set(rows["level"]) == {"traité"} and set(rows["n_samples"]) == {3}


def test_only_new_label_or_a_named_column_is_a_correction(study, islets, tmp_path):
    (table := tmp_path / "t.csv").write_text("sample,label,age\nP1,tumour,61\nP2,normal,47\n")
    study("relabel", "study", "--labels", table)
    dataset = study.ingest(tmp_path / "study.h5ad", name="study")
    assert not dataset.manifest.labels and column(dataset, "label")[::40][:3] == ["tumour", "normal", None]

    table.write_text(f"cell,cell_type\n{islets.obs_names[0]},odd\n")
    assert "--label-column cell_type" in study.refuses("relabel", "study", "--labels", table)
    study("relabel", "study", "--labels", table, "--label-column=cell_type")
    assert study.ingest(tmp_path / "study.h5ad", name="study").manifest.labels == {"odd": 1}


def test_rm_takes_the_data_frames_of_a_dataset_and_leaves_those_of_another(cli):
    adata = small_cells()
    labels = pd.DataFrame({"cell_type": "beta", "patient": "Doe"}, adata.obs_names)
    for name in "ab":
        lakeloc.ingest(adata, name=name, labels=labels, lake=cli.root)
    lakeloc.relabel("a", pd.DataFrame({"donor": ["P7"], "born": ["1950"]}), lake=cli.root)
    with pytest.raises(lakeloc.InputError):
        lakeloc.relabel("a", pd.DataFrame({"donor": ["P8"], "born": ["1960"]}), lake=cli.root)
    for name, n_left in (("a", 1), ("b", 0)):
        lakeloc.rm(name, lake=cli.root)
        assert len(cli.lake.files("seen/frames")) == n_left


def test_a_label_in_several_spellings_is_one_type_unless_it_is_an_abbreviation(cli, tmp_path):
    adata = small_cells(9)
    adata.obs["cell_type"] = ["B cell", "B cell", "b cell", "odd one", "odd one", "Odd_one", "xYZ", "xYZ", "XYZ"]
    adata.write_h5ad(tmp_path / "a.h5ad")
    names = build_vocabulary(cli.ingest(tmp_path / "a.h5ad").manifest, None, None).names
    assert set(names.values()) == {"B cell", "odd one", "xYZ", "XYZ"}


@pytest.fixture(scope="module")
def inputs(data):
    if not (data.parent / "inputs").is_dir():
        pytest.skip("there is no folder of reported inputs beside the public data")
    return data.parent / "inputs"


def test_the_reported_tissue_and_species(cli, inputs):
    calls = []
    for tissue in ("kidney left cortex", "kidney"):
        said = cli("annotate", inputs / "tissue_name.h5ad", "--model=auto", "--tissue", tissue)
        assert "The tissue was given as kidney" in said.err
        calls.append(cli.table("cell_predictions")["cell_type"])
    assert calls[0].equals(calls[1])
    assert "The cells are human" in cli("annotate", inputs / "common_genes.h5ad", "--model=auto").err


def test_the_reported_designs(cli, inputs):
    cli("annotate", inputs / "numeric_condition.h5ad", "--model=auto")
    by_age = "compare", "numeric_condition", "--model=auto", "--by=age", "--sample=donor"
    assert "--by takes groups and not numbers" in cli.refuses(*by_age)

    design = {"model": "auto", "by": "condition", "sample": "sample", "covariates": ["age"], "lake": cli.root}
    for name in ("clean", "two_forms", "error_cell"):
        cli("annotate", name, "--samples", inputs / f"sheets/{name}.csv", "--model=auto")
    clean, two_forms = (
        lakeloc.compare(name, **design)[["label", "level", "p_value"]] for name in ("clean", "two_forms")
    )
    assert clean.equals(two_forms)
    with pytest.raises(lakeloc.InputError, match="#DIV/0!"):
        lakeloc.compare("error_cell", **design)
