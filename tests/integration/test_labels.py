"""Label tables as spreadsheets save them, the atlases' own layouts, and --where."""

import csv

import anndata
import pandas as pd
import pytest

from lakeloc import InputError
from lakeloc.lake.records.datasets import LABEL
from lakeloc.tabular.sheets import read_map
from tests.support import column, small_cells, write_10x_h5

CELLS = small_cells(6)
TRUTH = CELLS.obs["cell_type"].tolist()
PAIRS = list(zip(CELLS.obs_names, TRUTH, strict=True))[::-1]


def lines(pattern, pairs=PAIRS):
    return "".join(pattern.format(*pair) for pair in pairs)


TABLES = {
    "plain": "cell,cell_type\n" + lines("{},{}\n"),
    "semicolons and a byte-order mark": "\ufeffCell;Cell Type\r\n" + lines("{};{}\r\n"),
    "a title, empty rows and spaces": "My labels,\n,\n cell , CELL_TYPE \n" + lines(" {} , {} \n,\n"),
    "tabs, columns swapped": "celltype\tbarcode\n" + lines("{1}\t{0}\n"),
    "R's header, one field short": '"cell_type" \n' + lines('"{}","{}"\n'),
    "no header": lines("{}\t{}\n"),
    "one unnamed kind of label": "cell,mine\n" + lines("{},{}\n"),
    "ids without their suffix": "cell,cell_type\n" + lines("{:.16},{}\n"),
    "ids as R rewrites them": "cell,cell_type\n" + lines("{:.16}.1,{}\n"),
    "copied from a web page": "```csv\ncell,cell_type\n" + lines("{},{}\n") + "```\n",
    "a row twice": "cell,cell_type\n" + lines("{},{}\n", PAIRS + PAIRS[:1]),
}


@pytest.fixture
def matrix(tmp_path):
    return write_10x_h5(CELLS, tmp_path)


@pytest.mark.parametrize("name", TABLES)
def test_label_tables_are_joined_by_id(cli, matrix, tmp_path, name):
    (tmp_path / "labels.csv").write_text(TABLES[name], newline="")
    assert column(cli.ingest(matrix, "--labels", tmp_path / "labels.csv"), LABEL) == TRUTH


def test_a_workbook_with_a_title_row(cli, matrix, tmp_path):
    pd.DataFrame([["Labels", None], [None, None], ["Cell", "Cell type"], *PAIRS]).to_excel(
        tmp_path / "l.xlsx", header=False, index=False
    )
    assert column(cli.ingest(matrix, "--labels", tmp_path / "l.xlsx"), LABEL) == TRUTH


def test_ids_that_do_not_match_are_shown_and_position_is_used_only_on_request(cli, matrix, tmp_path):
    (table := tmp_path / "l.csv").write_text("cell,cell_type\n" + lines("other{},{}\n", enumerate(TRUTH)))
    message = cli.refuses("ingest", "cells", matrix, "--labels", table, "--name", "x")
    assert CELLS.obs_names[0] in message and "other0" in message and cli.lake.files("datasets") == []
    assert column(cli.ingest(matrix, "--labels", table, "--set", "labels_by=position"), LABEL) == TRUTH


def test_two_labels_for_one_cell_are_refused(cli, matrix, tmp_path):
    (table := tmp_path / "l.csv").write_text(TABLES["plain"] + f"{PAIRS[0][0]},delta\n")
    assert "line 8" in cli.refuses("ingest", "cells", matrix, "--labels", table, "--name", "x")


def test_barcodes_that_repeat_across_files_need_a_sample(cli, tmp_path):
    files = [write_10x_h5(CELLS, tmp_path, f"{sample}.h5") for sample in "ab"]
    (table := tmp_path / "l.csv").write_text(TABLES["plain"])
    assert "sample column" in cli.refuses("ingest", "cells", *files, "--labels", table, "--name", "x")
    table.write_text("cell,cell_type,sample\n" + lines("{},{},a\n") + lines("{},delta,b\n"))
    assert column(cli.ingest(*files, "--labels", table), LABEL) == TRUTH + ["delta"] * 6
    table.write_text("cell,cell_type\n" + lines("a_{},{}\n") + lines("b_{},delta\n"))
    assert column(cli.ingest(*files, "--labels", table), LABEL) == TRUTH + ["delta"] * 6


def test_a_sample_may_be_called_na_in_every_table(cli, tmp_path):
    for sample in ("NA", "EU"):
        write_10x_h5(CELLS, tmp_path, f"{sample}.h5")
    (samples := tmp_path / "samples.csv").write_text("path,sample\nNA.h5,NA\nEU.h5,EU\n")
    (table := tmp_path / "l.csv").write_text("cell,cell_type,sample\n" + lines("{},{},NA\n") + lines("{},delta,EU\n"))
    dataset = cli.ingest("--samples", samples, "--labels", table)
    assert dict(zip(column(dataset, LABEL), column(dataset, "sample"), strict=True))[TRUTH[0]] == "NA"
    assert sorted(column(dataset, LABEL)) == sorted(TRUTH + ["delta"] * 6)

    (sites := tmp_path / "sites.csv").write_text("sample,site\nNA,Boston\n")
    said = cli("relabel", "cells", "--labels", sites)
    assert "site of 6 cells" in said.out + said.err


def test_an_unknown_label_column_lists_the_known_ones(cli, tmp_path):
    CELLS.copy().write_h5ad(tmp_path / "a.h5ad")
    message = cli.refuses("ingest", "cells", tmp_path / "a.h5ad", "--name", "x", "--label-column", "kind")
    assert "a.h5ad" in message and "'kind'" in message and "cell_type, donor" in message


def test_where_reads_booleans_and_keeps_text_as_text(cli, tmp_path):
    adata = small_cells(40)
    adata.obs["is_primary_data"] = [True, False] * 20
    adata.write_h5ad(path := tmp_path / "a.h5ad")
    dataset = cli.ingest(path, "--where", "is_primary_data=true", "--where", "donor!=P7")
    assert column(dataset, "donor") == ["007"] * (adata.obs["is_primary_data"] & (adata.obs["donor"] == "007")).sum()
    assert "it has 007, P7" in cli.refuses("ingest", "cells", path, "--name", "x", "--where", "donor=7")


def test_unlabelled_empty_and_rare_cells_are_left_out_of_training_and_counted(cli, tmp_path):
    adata = small_cells(40)
    adata.obs["cell_type"] = ["unknown", None, "rare", *["alpha"] * 17, *["beta"] * 20]
    adata.X.data[adata.X.indptr[-2] :] = 0
    adata.write_h5ad(tmp_path / "a.h5ad")
    cli.ingest(tmp_path / "a.h5ad")
    outcome = cli("train", "cells", "--model", "m", "--test-fraction", "0", "--dry-run")
    for counted in (
        "2 cells without a label",
        "1 cells that show nothing",
        "fewer than 3 are left out of training: rare",
    ):
        assert counted in outcome.err
    assert "32 rows to train on, 4 to validate on, 0 to test on" in outcome.out


def test_scdeepsort_files_find_their_labels(cli, data):
    folder = data / "cell-formats/scdeepsort"
    dataset = cli.ingest(folder / "mouse_Testis199_data.gz")
    assert column(dataset, LABEL) == pd.read_csv(folder / "mouse_Testis199_celltype.csv")["Cell_type"].tolist()
    assert set(column(dataset, "tissue")) == {"Testis"}


def test_hcl_dge_files_with_their_annotation_tables(cli, tmp_path):
    for sample, n_genes in (("AdultLung1", 12), ("FetalLung2", 8)):
        frame = CELLS[:, :n_genes].to_df().T.rename(columns=lambda cell, sample=sample: f"{sample}.{cell[:16]}")
        frame.to_csv(tmp_path / f"{sample}_rmbatchdge.txt.gz", index_label=False)
        labels = pd.DataFrame({"Cell_id": frame.columns, "Celltype": [f" {label}\n" for label in TRUTH], "Batch": 1})
        labels[::-1].to_csv(tmp_path / f"{sample}_rmbatchAnno.csv")
    dataset = cli.ingest(tmp_path)
    assert column(dataset, LABEL) == TRUTH * 2 and [part.n_genes for part in dataset.manifest.parts] == [12, 8]
    assert column(dataset, "tissue") == ["Lung"] * 6 + ["FetalLung"] * 6


def test_mca_dge_files_share_one_table_that_covers_some_cells(cli, tmp_path):
    rows = []
    for sample in ("Bladder", "Kidney1"):
        frame = CELLS.to_df().T.rename(columns=lambda cell, sample=sample: f"{sample}_1.{cell[:16]}")
        frame.to_csv(tmp_path / f"{sample}_dge.txt.gz", sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)
        rows += [
            (cell, sample.rstrip("1"), cell[-16:], label) for cell, label in zip(frame.columns, TRUTH, strict=True)
        ][:5]
    pd.DataFrame(rows, columns=["Cell.name", "Tissue", "Cell.Barcode", "Annotation"]).to_csv(
        tmp_path / "MCA_CellAssignments.csv"
    )
    dataset = cli.ingest(tmp_path)
    assert column(dataset, LABEL) == [*TRUTH[:5], None] * 2
    assert column(dataset, "tissue") == ["Bladder"] * 6 + ["Kidney"] * 6


def test_the_hcl_sheet_is_joined_by_position_but_not_once_it_was_sorted(cli, tmp_path):
    anndata.AnnData(CELLS.X.toarray(), CELLS.obs[[]], CELLS.var).write_h5ad(tmp_path / "HCL_Fig1_adata.h5ad")
    sheet = pd.DataFrame(
        {"cellnames": [f"x.{cell[:16]}" for cell in CELLS.obs_names], "sample": "AdultLung", "celltype": TRUTH}
    )
    sheet.to_excel(tmp_path / "HCL_Fig1_cell_Info.xlsx", index=False)
    assert column(cli.ingest(tmp_path / "HCL_Fig1_adata.h5ad"), LABEL) == TRUTH
    sheet[::-1].to_excel(tmp_path / "HCL_Fig1_cell_Info.xlsx", index=False)
    assert "not in the order" in cli.refuses("ingest", "cells", tmp_path / "HCL_Fig1_adata.h5ad", "--name", "x")


def write_mca(folder, samples, listed):
    """`samples` has each one's barcodes, and `listed` the label of all cells of those that the table has."""
    rows = []
    for sample, barcodes in samples.items():
        names = [f"{sample}_1.{barcode}" for barcode in barcodes]
        frame = small_cells(len(names)).to_df().T.set_axis(names, axis=1)
        frame.to_csv(folder / f"{sample}_dge.txt.gz", sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)
        rows += [(name, sample, f"{sample}_1", name[-16:], listed[sample]) for name in names if sample in listed]
    columns = ["Cell.name", "Tissue", "Batch", "Cell.Barcode", "Annotation"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "MCA_CellAssignments.csv")


def test_mca_files_that_the_table_lacks_get_no_other_samples_labels_and_tissues_leave_the_labels(cli, tmp_path):
    barcodes = [name[:16] for name in small_cells(40).obs_names]
    samples = {"Arc": barcodes[:20], "Kidney": barcodes[:20], "Lung": barcodes[18:38], "Thymus": barcodes[38:]}
    write_mca(tmp_path, samples, {"Kidney": "B cell(Kidney)", "Lung": "B cell(Lung)"})
    dataset = cli.ingest(tmp_path)
    assert column(dataset, LABEL) == [None] * 20 + ["B cell"] * 40 + [None] * 2
    assert column(dataset, "Annotation")[20] == "B cell(Kidney)" and column(dataset, "tissue")[0] == "Arc"


def test_barcodes_that_two_samples_share_by_chance_give_no_label(cli, tmp_path):
    listed, other = small_cells(40, seed=1), small_cells(40, seed=2)
    other.obs_names = [*listed.obs_names[:2], *other.obs_names[2:]]
    files = [write_10x_h5(cells, tmp_path, f"GSM{number}.h5") for number, cells in enumerate([other, listed])]
    listed.obs[["cell_type"]].rename(index="ctrl_{}".format).to_csv(tmp_path / "l.csv")
    assert column(cli.ingest(*files, "--labels", tmp_path / "l.csv"), LABEL) == [None] * 40 + [*listed.obs["cell_type"]]


def test_an_hcl_table_with_a_tissue_in_its_labels_and_bytes_that_are_not_utf_8(cli, tmp_path):
    CELLS.to_df().T.to_csv(tmp_path / "AdultLung1.rawdge.txt.gz", sep=" ", index_label=False)
    labels = ["B cell(Adult-Lung)", "Endothelial cell (APC)", "β cell"] * 2
    table = pd.DataFrame({"Cell_id": "AdultLung_1." + CELLS.obs_names.str[:16], "Celltype": labels})
    table.to_csv(tmp_path / "Adult-Lung1_rmbatchAnno.csv", encoding="gbk")
    dataset = cli.ingest(tmp_path)
    assert column(dataset, LABEL)[:2] == ["B cell", "Endothelial cell (APC)"]
    assert "not UTF-8" in dataset.manifest.warnings[0]


def test_one_label_in_several_spellings(cli, tmp_path):
    adata = small_cells(8)
    adata.obs["cell_type"] = ["na\u00efve", "nai\u0308ve", "Beta", "beta", "beta.", "CD4+ T", "CD4- T", "-2147483648"]
    adata.write_h5ad(tmp_path / "a.h5ad")
    manifest = cli.ingest(tmp_path / "a.h5ad").manifest
    (warning,) = manifest.warnings
    assert manifest.labels["naïve"] == 2 and sum(manifest.labels.values()) == 7
    assert all(repr(name) in warning for name in ("Beta", "beta", "beta.")) and "CD4" not in warning


def test_a_map_may_have_more_columns_if_its_header_names_the_two(tmp_path):
    (path := tmp_path / "map.csv").write_text("note,To,From\nsure,beta,B cell\n,alpha,A cell\nopen,,C cell\n")
    assert read_map(str(path)) == {"B cell": "beta", "A cell": "alpha"}
    path.write_text("a,b,c\nB cell,beta,sure\n")
    with pytest.raises(InputError, match="`from` and `to`"):
        read_map(str(path))
