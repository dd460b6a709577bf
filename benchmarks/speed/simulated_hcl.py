"""Cells drawn from the Human Cell Landscape's mean profiles, and written in the layouts of its downloads."""

import gzip
import os
import zipfile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
from scipy import sparse

from benchmarks.cells.studies import study
from lakeloc.cells.biology.gene_tables import symbols_by_id

N_TYPES = 100
N_GENES = 27_341
MEDIAN_COUNTS = 1000
SHARE_OF_OTHER_GENES = 0.15
CELLS_IN_A_SAMPLE = 6000


def _profiles(rng):
    """Returns the commonest types' profiles, widened to the atlas's number of genes by genes that tell nothing."""
    profiles = study("hcl_cluster_profiles")
    commonest = profiles.obs["cell_type"].value_counts().index[:N_TYPES]
    profiles = profiles[profiles.obs["cell_type"].isin(commonest)]
    shares = sparse.csr_matrix(profiles.X).toarray().astype(float)
    shares *= (1 - SHARE_OF_OTHER_GENES) / shares.sum(1, keepdims=True)

    others = sorted(set(symbols_by_id("human").values()) - set(profiles.var_names))
    others = list(rng.choice(others, N_GENES - profiles.n_vars, replace=False))
    background = rng.lognormal(0, 1.5, len(others))
    background = np.tile(SHARE_OF_OTHER_GENES * background / background.sum(), (len(shares), 1))
    return np.hstack([shares, background]), profiles.obs["cell_type"].to_numpy(str), [*profiles.var_names, *others]


def draw_cells(n_cells):
    rng = np.random.default_rng(0)
    shares, types, genes = _profiles(rng)
    sizes = rng.multinomial(n_cells, np.full(len(shares), 1 / len(shares)))
    blocks = []
    for profile, size in zip(shares, sizes, strict=True):
        depths = np.rint(MEDIAN_COUNTS * rng.lognormal(0, 0.5, size)).astype(int)
        transcripts = rng.permutation(np.repeat(np.arange(N_GENES), rng.multinomial(depths.sum(), profile)))
        entries = np.ones(len(transcripts), np.float32), (np.repeat(np.arange(size), depths), transcripts)
        blocks.append(sparse.csr_matrix(entries, (size, N_GENES)))

    order = rng.permutation(n_cells)
    samples = [f"AdultTissue{row // CELLS_IN_A_SAMPLE}" for row in range(n_cells)]
    barcodes = np.frombuffer(b"ACGT", "S1")[rng.integers(4, size=(n_cells, 18))].view("S18").ravel().astype(str)
    names = [f"{sample}.{barcode}" for sample, barcode in zip(samples, barcodes, strict=True)]
    obs = pd.DataFrame({"sample": samples, "celltype": np.repeat(types, sizes)[order]}, names)
    return anndata.AnnData(sparse.vstack(blocks, "csr")[order], obs, pd.DataFrame(index=genes))


def write_whole_atlas(cells, folder):
    """Writes figshare's three files: the dense h5ad without labels, its workbook, and each tissue's own labels."""
    folder.mkdir(parents=True)
    with h5py.File(folder / "HCL_Fig1_adata.h5ad", "w") as file:
        matrix = file.create_dataset("X", cells.shape, np.float32, chunks=True, compression="gzip")
        for start in range(0, cells.n_obs, height := matrix.chunks[0]):
            matrix[start : start + height] = cells.X[start : start + height].toarray()
        write_names(file, cells.obs, cells.var)
    write_labels(cells.obs, folder)


def write_names(file, obs, var):
    """Writes obs and var as anndata did in 2019. Each cell's id ends in its sample's number."""
    codes, samples = pd.factorize(obs["sample"])
    ids = obs.index + "-" + codes.astype(str)
    file["obs"] = np.rec.fromarrays([ids.to_numpy("S"), codes], names="index,batch")
    file["uns/batch_categories"] = samples.to_numpy("S")
    file["var"] = np.rec.fromarrays([var.index.to_numpy("S")], names="index")


def write_labels(obs, folder):
    """Writes the workbook, and the archive that has a table for each sample."""
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["cellnames", "sample", "cluster", "stage", "batch", "donor", "celltype"])
    clusters, _ = pd.factorize(obs["celltype"])
    for cell, sample, cluster, label in zip(obs.index, obs["sample"], clusters.tolist(), obs["celltype"], strict=True):
        sheet.append([cell, sample, cluster, "Adult", sample, "Donor1", label])
    workbook.save(folder / "HCL_Fig1_cell_Info.xlsx")

    with zipfile.ZipFile(folder / "annotation_rmbatch_data_revised417.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for sample, cells in obs.groupby("sample"):
            table = pd.DataFrame({"Cell_id": cells.index, "Sample": sample, "Celltype": cells["celltype"].to_numpy()})
            archive.writestr(f"{sample}_rmbatchAnno.csv", table.to_csv())


def write_dge_files(folder, n_samples):
    """Writes one sample as a dge file with its table of labels, and links both under so many samples' names."""
    cells = draw_cells(CELLS_IN_A_SAMPLE)
    folder.mkdir(parents=True)
    first = folder / "AdultLung0_dge.txt.gz", folder / "AdultLung0_Anno.csv"
    counts = cells.X.T.tocsr()
    with gzip.open(first[0], "wt", compresslevel=4) as file:
        print(",".join(["", *cells.obs_names]), file=file)
        for gene, row in zip(cells.var_names, counts, strict=True):
            fields = np.full(cells.n_obs, "0", object)
            fields[row.indices] = row.data.astype(int).astype(str)
            print(gene, ",".join(fields), sep=",", file=file)
    cells.obs[["celltype"]].rename_axis("Cell_id").to_csv(first[1])
    for number in range(1, n_samples):
        for path in first:
            os.link(path, path.with_name(path.name.replace("0", str(number))))
