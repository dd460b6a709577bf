"""Derives what the search for changes of copy number knows of each gene: its arm, and its level in normal cells.

python scripts/make_copy_number_tables.py FOLDER_OF_GENES FOLDER_OF_PROFILES

The positions are those of hg38 and mm10, as numbat ships them (Gao et al. 2023, MIT). The profiles are of healthy
tissues: the Human Protein Atlas's cell types (Karlsson et al. 2021) and its copy of Monaco et al. 2019 (CC BY-SA);
Tabula Sapiens, Tabula Muris 2018 and Cao et al. 2020 (CC BY 4.0); Smillie et al. 2019, as means by Zanini et al. 2020;
Benayoun et al. 2019 and numbat's reference (MIT); and Habib et al. 2017, Zeisel et al. 2018 and Haber et al. 2017, as
means by Watanabe et al. 2019 (GPL-3).
"""

import re
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

from lakeloc.cells.biology.gene_tables import current_key, is_technical, key_of, orthologs
from lakeloc.cells.store.vocabulary import read_terms
from lakeloc.cells.taxonomy import ontology
from lakeloc.cells.taxonomy.lineages import HEMATOPOIETIC_CELL, is_kind_of, lineage_of
from lakeloc.pipelines.jobfile import SHIPPED

TARGET = Path(__file__).parents[1] / "lakeloc/cells/copy_number"
GENOMES = {"human": "hg38", "mouse": "mm10"}
CENTROMERES = (123, 94, 91, 50, 49, 60, 60, 45, 43, 40, 53, 36, 0, 0, 0, 37, 25, 18, 26, 28, 0, 0)
"""In megabases of hg38. The short arms of 13, 14, 15, 21 and 22 have next to no genes, nor have any of the mouse's."""
BASE_OF_LOGS = {
    "hpa_single_cell_types": None,
    "tabula_sapiens_v1": None,
    "colon_smillie": None,
    "hca_numbat": None,
    "monaco_immune": None,
    "fetal_descartes": None,
    "brain_nuclei_habib": 2,
    "mouse_nervous_system_zeisel2018": 2,
    "mouse_gut_haber": 2,
    "tabula_muris_organs": None,
    "mouse_rnaseq_celldex": 2,
}
UNDER_MOUSE_SYMBOLS = {"tabula_muris_organs", "mouse_rnaseq_celldex"}
REGULATED_TOGETHER = re.compile(r"HLA-.*|IG[HKL][VDJCAGM].*|H[1-4][ABC-].*|MT[12][A-X]|KRT\d+|S100A.*")
N_PROGRAMMES = 32
FAINT = 5  # in a million
COMMON = 8
MEGABASE = 1e6


def read_profiles(folder: Path, name: str) -> pd.DataFrame:
    """Returns types × genes in counts per million, under the keys of human genes."""
    adata = anndata.read_h5ad(folder / f"{name}.h5ad")
    profiles = adata.to_df().set_axis(adata.obs["cell_type"].astype(str))
    if base := BASE_OF_LOGS[name]:
        profiles = base**profiles - 1
    species = "mouse" if name in UNDER_MOUSE_SYMBOLS else "human"
    profiles.columns = [human_key(current_key(key_of(gene), species), species) for gene in profiles.columns]
    is_kept = [bool(key) and not is_technical(key) for key in profiles.columns] & ~profiles.columns.duplicated()
    profiles = profiles.loc[:, is_kept & profiles.any().to_numpy()]
    return 1e6 * profiles.div(profiles.sum(axis=1), axis=0)


def human_key(key: str, species: str) -> str:
    """Returns the key of the human gene that stands for a gene, or "" if none does."""
    if species == "human":
        return key
    candidates = orthologs(species).get(key, [""])
    return key if key in candidates else candidates[0]


def lineage_weights(profiles: pd.DataFrame) -> pd.DataFrame:
    """Returns how much the detection of each gene speaks for blood and for endothelium, against all other lineages."""
    known = read_terms(str(SHIPPED / "terms/whole-body.csv"))
    terms = [known.get(label) or ontology.match(label)[0] for label in profiles.index]
    lineages = ["blood" if is_kind_of(term, HEMATOPOIETIC_CELL) else lineage_of(term) for term in terms]
    kinds = pd.Series(lineages).map(lambda name: name if name in ("blood", "endothelial") else "other", "ignore")
    detected = -np.expm1(-profiles / 500)  # in a cell of 2,000 counts
    rates = detected.groupby(kinds.to_numpy()).mean()
    rates = np.log(rates.div(rates.sum(axis=1), axis=0) + 2e-6)
    return (rates.loc[["blood", "endothelial"]] - rates.loc["other"]).T.fillna(0)


def normal_expression(profiles: pd.DataFrame) -> pd.DataFrame:
    """Returns the common genes' mean log level, the main programmes of normal types, and the variance beyond those."""
    is_common = (profiles.median() > COMMON) & (profiles.notna().mean() > 0.5)
    logs = np.log(profiles.loc[:, is_common & ~profiles.columns.str.fullmatch(REGULATED_TOGETHER)] + FAINT)
    deviations = (logs - logs.mean()).fillna(0).to_numpy()
    axes = np.linalg.svd(deviations, full_matrices=False)[2][:N_PROGRAMMES]
    rest = deviations - deviations @ axes.T @ axes

    table = pd.DataFrame({"level": logs.mean(), "variance": (rest**2).sum(0) / logs.count()})
    programmes = np.round(127 * axes / np.abs(axes).max(1, keepdims=True))
    return table.assign(**{f"programme_{number}": weights for number, weights in enumerate(programmes)})


def positions(folder: Path, species: str) -> pd.DataFrame:
    """Returns each gene's arm, the log of its length, and the log of the number of genes around it."""
    genes = pd.read_csv(folder / f"positions_{GENOMES[species]}.csv.gz").sort_values(["chromosome", "start"])
    genes["key"] = [current_key(key_of(gene), species) for gene in genes["gene"]]
    genes["arm"] = genes["chromosome"].astype(str)
    if species == "human":
        genes["arm"] += np.where(genes["start"] < MEGABASE * np.take(CENTROMERES, genes["chromosome"] - 1), "p", "q")
    genes["length"] = np.log(genes["end"] - genes["start"] + 1)
    place = (1000 * genes["chromosome"] + genes["start"] / MEGABASE).to_numpy()
    genes["density"] = np.log(np.searchsorted(place, place + 1) - np.searchsorted(place, place - 1))
    return genes.drop_duplicates("key")[["key", "arm", "length", "density"]]


if __name__ == "__main__":
    of_genes, of_profiles = map(Path, sys.argv[1:])
    all_profiles = pd.concat(read_profiles(of_profiles, name) for name in BASE_OF_LOGS)
    all_profiles = all_profiles.loc[:, all_profiles.quantile(0.98) > 4 * COMMON]
    known_of_genes = lineage_weights(all_profiles).join(normal_expression(all_profiles))
    for name in GENOMES:
        table = positions(of_genes, name)
        table = table.assign(human=[human_key(key, name) for key in table["key"]])
        table = table.join(known_of_genes, "human", how="inner").drop(columns="human")
        table = table.round(2).astype(dict.fromkeys(table.select_dtypes("number"), "float32"))
        table.to_parquet(TARGET / f"{name}.parquet", index=False, compression="zstd", compression_level=19)
