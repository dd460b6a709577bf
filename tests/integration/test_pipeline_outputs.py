"""The folders that counting pipelines write, and archives of them. Each sample's cells are read once."""

import gzip
import shutil
import tarfile

import anndata
import pandas as pd
import pytest
import yaml
from scipy import io, sparse

from tests.support import column, small_cells, stored_cells, write_10x_h5, write_mtx

A, B, RAW = small_cells(7, seed=1), small_cells(9, seed=2), small_cells(30, seed=3)
NOT_CELLS = "gene,p_value\nINS,0.5\nGCG,0.1\n"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())


def both_forms(cells, folder, name):
    write_mtx(cells, folder, name)
    write_10x_h5(cells, folder, f"{name}.h5")


def cells_in_rows(matrix, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    io.mmwrite(path, sparse.coo_matrix(matrix), symmetry="general")


def lines(names):
    return "".join(f"{name}\n" for name in names)


def count(folder):
    for name, cells in (("a", A), ("b", B)):
        both_forms(cells, outs := folder / name / "outs", "filtered_feature_bc_matrix")
        both_forms(RAW, outs, "raw_feature_bc_matrix")
        put(outs, {"analysis/diffexp/graphclust/differential_expression.csv": NOT_CELLS, "molecule_info.h5": ""})
        put(folder / name, {"SC_RNA_COUNTER_CS/fork0/chunk.h5": "", f"{name}.mri.tgz": ""})


def multi(folder):
    for name, cells in (("a", A), ("b", B)):
        both_forms(cells, own := folder / f"outs/per_sample_outs/{name}/count", "sample_filtered_feature_bc_matrix")
        both_forms(RAW, own, "sample_raw_feature_bc_matrix")
        put(own, {"sample_filtered_barcodes.csv": "GRCh38,AAAC-1\n"})
    both_forms(RAW, folder / "outs/multi/count", "raw_feature_bc_matrix")
    put(folder / "outs", {"config.csv": "[gene-expression]\nreference,/ref\n"})


def aggr(folder):
    cells = anndata.concat([A, B])
    cells.obs_names = [*A.obs_names, *B.obs_names.str.replace("-1", "-2")]
    both_forms(cells, folder / "outs/count", "filtered_feature_bc_matrix")
    put(folder / "outs", {"aggregation.csv": "sample_id,molecule_h5,condition\na,/a.h5,sick\nb,/b.h5,well\n"})


def space_ranger(folder):
    header = "barcode,in_tissue,array_row,array_col,pxl_row_in_fullres,pxl_col_in_fullres\n"
    for name, cells, table in (("a", A, "tissue_positions.csv"), ("b", B, "tissue_positions_list.csv")):
        both_forms(cells, folder / name, "filtered_feature_bc_matrix")
        both_forms(RAW, folder / name, "raw_feature_bc_matrix")
        rows = lines(f"{cell},1,{number},0,10,20" for number, cell in enumerate(cells.obs_names))
        put(folder / name, {f"spatial/{table}": header * (name == "a") + rows, "spatial_enrichment.csv": NOT_CELLS})


def cosmx(folder):
    for name, cells in (("a", A), ("b", B)):
        keys = pd.DataFrame({"fov": 1, "cell_ID": range(1, cells.n_obs + 1), "cell": cells.obs_names})
        keys["cell"] = "c_1_1_" + keys["cell_ID"].astype(str)
        matrix = pd.concat([keys, cells.to_df().reset_index(drop=True)], axis=1).assign(NegPrb1=3, SystemControl1=1)
        matrix = pd.concat([matrix[:1].assign(cell_ID=0), matrix])
        files = {
            "_exprMat_file.csv.gz": matrix.drop(columns="cell") if name == "a" else matrix,
            "_metadata_file.csv": keys.assign(CenterX_global_px=range(cells.n_obs))[::-1],
        }
        put(folder, {name + ending: table.to_csv(index=False) for ending, table in files.items()})
        put(folder, {name + ending: NOT_CELLS for ending in ("_fov_positions_file.csv", "-polygons.csv")})


def merscope(folder):
    for name, cells in (("a", A), ("b", B)):
        ids = pd.Index(range(2**61, 2**61 + cells.n_obs), name="cell")
        matrix = cells.to_df().set_axis(ids).assign(**{"Blank-1": 2})
        places = pd.DataFrame({"fov": 0, "center_x": range(cells.n_obs)}, ids.rename("EntityID"))[::-1]
        files = {"cell_by_gene.csv": matrix.to_csv(), "cell_metadata.csv": places.to_csv()}
        put(folder / name, files | {"detected_transcripts.csv": NOT_CELLS})


def xenium(folder):
    for name, cells in (("a", A), ("b", B)):
        both_forms(cells, folder / name, "cell_feature_matrix")
        table = pd.DataFrame({"cell_id": cells.obs_names, "x_centroid": range(len(cells))})[::-1].to_csv(index=False)
        others = ("transcripts.csv.gz", "cell_boundaries.csv.gz", "cell_feature_matrix.zarr.zip", "analysis.tar.gz")
        put(folder / name, {"cells.csv.gz": table} | dict.fromkeys(others, NOT_CELLS))


def rhapsody(folder):
    names = [f"{gene}|NM_{number:06}.1|Reference_end" for number, gene in enumerate(A.var_names)]
    table = A.to_df().set_axis(names, axis=1).assign(**{"CD3|CD3E|AHS0033|pAbO": 50}).rename_axis("Cell_Index")
    banner = "####################\n## Sample: a\n## Reference: one.fasta,two.fasta\n####################\n"
    kinds = (
        "RSEC_MolsPerCell.csv",
        "DBEC_MolsPerCell.csv",
        "RSEC_ReadsPerCell.csv",
        "RSEC_MolsPerCell_Unfiltered.csv.gz",
    )
    put(folder, {f"a_{kind}": banner + table.to_csv() for kind in kinds})
    for name, cells in (("b_RSEC_MolsPerCell_MEX", B), ("b_RSEC_MolsPerCell_Unfiltered_MEX", RAW)):
        shutil.make_archive(folder / name, "zip", plain := write_mtx(cells, folder, "plain"))
        shutil.rmtree(plain)
    put(folder, {"b_Seurat.rds": "", "b.h5mu": "", "b_Bioproduct_Stats.csv": NOT_CELLS})


def starsolo(folder):
    for prefix, cells in (("a/", A), ("b_", B)):
        for name in ("Gene/raw", "Gene/filtered", "GeneFull/raw", "GeneFull/filtered", "SJ/raw"):
            write_mtx(cells if name == "GeneFull/filtered" else RAW, folder, f"{prefix}Solo.out/{name}")
        put(folder, {f"{prefix}SJ.out.tab": NOT_CELLS, f"{prefix}Solo.out/Gene/Summary.csv": NOT_CELLS})


def kallisto(folder):
    for name, cells, total in (("a", A, ""), ("b", B, ".total")):
        for kind, own in (("filtered", cells), ("unfiltered", RAW)):
            cells_in_rows(own.X, (counts := folder / name / f"counts_{kind}") / f"cells_x_genes{total}.mtx")
            cells_in_rows(own.X * 0, counts / "cells_x_genes.nascent.mtx")
            put(
                counts,
                {"cells_x_genes.barcodes.txt": lines(own.obs_names), "cells_x_genes.genes.txt": lines(own.var_names)},
            )
        put(folder / name, {"transcripts.txt": "ENST1\n", "10x_version3_whitelist.txt": "AAAC\n"})


def alevin_fry(folder):
    for name, cells in (("a", A), ("b/af_quant", B)):
        cells_in_rows(cells.X, (own := folder / name / "alevin") / "quants_mat.mtx")
        put(own, {"quants_mat_rows.txt": lines(cells.obs_names), "quants_mat_cols.txt": lines(cells.var_names)})
        put(folder / name, {"featureDump.txt": NOT_CELLS})


def parse(folder):
    everything = anndata.concat({"a": A, "b": B}, label="sample")
    for name, cells in (("all-sample", everything), ("a", everything[:7]), ("b", everything[7:])):
        for kind in ("filtered", "unfiltered"):
            cells_in_rows(cells.X, (own := folder / name / f"DGE_{kind}") / "count_matrix.mtx")
            genes = pd.DataFrame({"gene_id": "", "gene_name": cells.var_names, "genome": "hg38"}).to_csv(index=False)
            put(
                own, {"all_genes.csv": genes, "cell_metadata.csv": cells.obs[["sample"]].to_csv(index_label="bc_wells")}
            )
        put(folder / name, {"report/analysis_summary.csv": NOT_CELLS})


def cellbender(folder):
    for name, cells in (("a", A), ("b", B)):
        for ending, own in (("_filtered.h5", cells), (".h5", RAW)):
            write_10x_h5(own, folder, f"{name}/{name}{ending}")
        write_10x_h5(RAW, folder, f"{name}/raw_feature_bc_matrix.h5")
        others = (f"{name}_posterior.h5", f"{name}_metrics.csv", f"{name}_cell_barcodes.csv", "ckpt.tar.gz")
        put(folder / name, dict.fromkeys(others, NOT_CELLS))


def geo(folder):
    """An archive for each sample, inside the series' archive."""
    write_mtx(A, folder / "plain")
    inner = shutil.make_archive(folder / "a", "gztar", folder / "plain")
    with gzip.open(folder / "b.h5.gz", "wb") as file:
        file.write(write_10x_h5(B, folder / "plain").read_bytes())
    with tarfile.open(folder / "GSE1_RAW.tar", "w") as archive:
        for path in (inner, folder / "b.h5.gz"):
            archive.add(path, str(path).rpartition("/")[2])
    shutil.rmtree(folder / "plain")
    for name in ("a.tar.gz", "b.h5.gz"):
        (folder / name).unlink()


def visium_hd_download(folder):
    """As 10x Genomics' site has it: the same spots in bins and as cells, each in an archive."""
    for name, cells in (("a", A), ("b", B)):
        write_10x_h5(cells, folder / "segmented_outputs", "filtered_feature_cell_matrix.h5")
        for size in ("002", "008", "016"):
            both_forms(RAW, folder / f"binned_outputs/square_{size}um", "filtered_feature_bc_matrix")
        for outputs in ("binned_outputs", "segmented_outputs"):
            shutil.make_archive(folder / f"{name}_{outputs}", "gztar", folder, outputs)
            shutil.rmtree(folder / outputs)
        put(folder, {f"{name}_feature_slice.h5": "", f"{name}_probe_set.csv": NOT_CELLS})


def rhapsody_with_sample_tags(folder):
    for name, cells in (("a", A), ("b", B)):
        cells.to_df().to_csv(folder / f"Combined_{name}_RSEC_MolsPerCell.csv", index_label="Cell_Index")
        calls = "Cell_Index,Sample_Tag\n" + lines(f"{cell},SampleTag01_hs" for cell in cells.obs_names)
        others = ("Sample_Tag_Metrics", "Sample_Tag_ReadsPerCell", "UMI_Adjusted_Stats", "Putative_Cells_Origin")
        put(folder, {f"{name}_Sample_Tag_Calls.csv": calls} | {f"{name}_{other}.csv": NOT_CELLS for other in others})


def cellbender_inside_outs(folder):
    count(folder)
    for name, cells, place in (("a", A, "outs"), ("b", B, "outs/cellbender")):
        write_10x_h5(RAW, folder / name / "outs", "filtered_feature_bc_matrix.h5")
        write_10x_h5(cells, folder / name / place, f"{name}_filtered.h5")
        write_10x_h5(RAW, folder / name / place, f"{name}.h5")
        put(folder / name, {"outs/analysis/umap/gene_expression_2_components/projection.csv": NOT_CELLS})


def cell_ranger_10(folder):
    """The content of outs/, copied into a folder of the sample's name."""
    for name, cells in (("a", A), ("b", B)):
        both_forms(cells, folder / name, "filtered_feature_bc_matrix")
        put(folder / name, dict.fromkeys(["qc_library_metrics.csv", "qc_sample_metrics.csv", "new.tsv"], NOT_CELLS))


DOWNLOADS = visium_hd_download, rhapsody_with_sample_tags, cellbender_inside_outs, cell_ranger_10
LAYOUTS = count, multi, aggr, space_ranger, xenium, rhapsody, starsolo, kallisto, alevin_fry, parse, cellbender, geo


@pytest.mark.parametrize("write", [*LAYOUTS, *DOWNLOADS, cosmx, merscope])
def test_each_sample_is_read_once_under_its_name(cli, tmp_path, write):
    (folder := tmp_path / "study").mkdir()
    write(folder)
    dataset = cli.ingest(folder)
    assert column(dataset, "sample") == ["a"] * 7 + ["b"] * 9
    stored = [cells.X for cells in (A, B)]
    assert (sparse.vstack([part.X for part in stored_cells(dataset, each=True)]) != sparse.vstack(stored)).nnz == 0
    told = {aggr: ("condition", "sick"), space_ranger: ("array_row", "1"), xenium: ("x_centroid", "1")}
    told |= {cosmx: ("CenterX_global_px", "1"), merscope: ("center_x", "1")}
    told[rhapsody_with_sample_tags] = ("Sample_Tag", "SampleTag01_hs")
    if write in told:
        assert column(dataset, told[write][0])[1] == told[write][1]


def test_what_is_not_read_is_listed(cli, tmp_path):
    multi(folder := tmp_path / "run")
    put(folder, {"notes.docx": ""})
    listed = cli("ingest", "cells", folder, "--name=x").err.partition("these are not read: ")[2].splitlines()[0]
    assert {"notes.docx", "outs/config.csv", "outs/multi/"} <= set(listed.split(", "))
    assert "a/count/sample_raw_feature_bc_matrix.h5" in listed and "filtered_feature_bc_matrix.h5" not in listed


def test_matrices_that_are_merely_called_sample_are_read(cli, tmp_path):
    write_10x_h5(A, tmp_path / "study", "sample_1.h5")
    B.to_df().to_csv(tmp_path / "study/sample_2.csv")
    put(tmp_path / "study", {"samples.csv": "sample,condition\n1,sick\n"})
    assert column(cli.ingest(tmp_path / "study"), "sample") == ["sample_1"] * 7 + ["sample_2"] * 9


def test_alevin_frys_three_kinds_of_counts_are_one_gene(cli, tmp_path):
    cells_in_rows(sparse.hstack([A.X] * 3), tmp_path / "alevin/quants_mat.mtx")
    names = [gene + kind for kind in ("", "-U", "-A") for gene in A.var_names]
    put(tmp_path / "alevin", {"quants_mat_rows.txt": lines(A.obs_names), "quants_mat_cols.txt": lines(names)})
    assert "24 duplicate genes are summed" in cli.ingest(tmp_path / "alevin").manifest.files[0].notes


@pytest.mark.parametrize(("write", "items"), [(multi, ["run/outs"]), (xenium, ["run/a", "run/b"]), (parse, ["run"])])
def test_a_run_in_the_inbox_is_one_item(cli, tmp_path, write, items):
    write(tmp_path / "lake/inbox/run")
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"kind": "annotate-new", "settle_seconds": 0}))
    planned = cli("submit", tmp_path / "job.yaml", "--dry-run").out
    assert [line.split()[0] for line in planned.splitlines() if "→" in line] == items
